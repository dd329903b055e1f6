"""Draws docs/performance.svg from the first table in docs/performance.md."""

import html
import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
ROW = re.compile(r"\| (.+?) \| .+? \| .+? \| ([\d.e+]+) \(.*\) \| ([≤≥]) ([\d.]+), (met|missed) \|")
LEFT, MIDDLE, PER_DOUBLING, HEIGHT = 560, 700, 60, 22


def position(ratio, sign):
    """Better is to the right, whichever way the ratio counts."""
    return MIDDLE + PER_DOUBLING * math.log2(float(ratio)) * (1 if sign == "≥" else -1)


def main():
    rows = ROW.findall((DOCS / "performance.md").read_text().partition("\n## ")[0])
    bottom = 40 + HEIGHT * len(rows)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="980" height="{bottom + 30}" '
             'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>']
    for power in range(-2, 5):
        x = MIDDLE + PER_DOUBLING * power
        label = f"1/{2 ** -power}" if power < 0 else f"{2 ** power}×"
        parts.append(f'<path d="M{x} 30V{bottom}" stroke="#ddd"/><text x="{x}" y="22" '
                     f'text-anchor="middle">{label}</text>')
    for index, (title, ratio, sign, target, verdict) in enumerate(rows):
        y, end = 40 + HEIGHT * index, position(ratio, sign)
        parts.append(f'<text x="{LEFT}" y="{y + 11}" '
                     f'text-anchor="end">{html.escape(title.replace("`", ""))}</text>'
                     f'<path d="M{MIDDLE} {y + 7}H{end:.0f}" stroke-width="12" '
                     f'stroke="{"#2a7ab0" if verdict == "met" else "#d9822b"}"/>'
                     f'<path d="M{position(target, sign):.0f} {y - 2}v18" stroke="black" stroke-width="2"/>')
    parts.append(f'<text x="970" y="{bottom + 20}" text-anchor="end">Times better than the peer. '
                 'The mark is the target: blue has met it, orange has not.</text></svg>')
    (DOCS / "performance.svg").write_text("\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
