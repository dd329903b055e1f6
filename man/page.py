#!/usr/bin/python3
"""Usage: page.py LOWDOWN VERSION PAGE SUMMARY SOURCE [FILE.md=PAGE…]

Prints a page of docs/ as a man page. The pairs say which links have a man page to point to.
"""

import re
import subprocess
import sys
from pathlib import Path

CODE_BLOCK = re.compile(r"(^```.*?^```$)", re.M | re.S)
TABLE = re.compile(r"(?:^\|.*\n)+", re.M)
LINK = re.compile(r"\[([^]\n]+)\]\(([\w./-]*)(?:#[\w-]+)?\)")


def cite(page: str) -> str:
    name, _, section = page.rpartition(".")
    return f"**{name}**({section})"


def table_as_list(table: re.Match[str]) -> str:
    """Cells of running text do not fit side by side in a terminal."""
    titles, _, *rows = ([cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
                        for line in table[0].splitlines())
    entries = []
    for term, *cells in rows:
        labelled = [cell if len(cells) == 1 or title in ("", "Meaning") else f"*{title}:* {cell}"
                    for title, cell in zip(titles[1:], cells) if cell]
        entries.append(f"{term or '-'}\n: " + "  \n  ".join(labelled or ["-"]) + "\n")
    plain = len(titles) > 2 or not all(titles) or titles[1] in ("Meaning", "Does", "Value", "Run")
    heading = "" if plain and "`" not in "".join(titles) else " / ".join(filter(None, titles)) + ":\n\n"
    return heading + "\n".join(entries)


def convert(text: str, pages: dict[str, str]) -> str:
    def link(found: re.Match[str]) -> str:
        if found[2] in pages:
            return f"{found[1]} in {cite(pages[found[2]])}"
        return f"{found[1]} (`{found[2]}`)" if found[2] else found[1]

    text = TABLE.sub(table_as_list, LINK.sub(link, text))
    text = re.sub(r"^# .*", "## Description", text, flags=re.M)
    return re.sub(r"^#(#+ )", r"\1", text, flags=re.M)


def main(lowdown: str, version: str, page: str, summary: str, source: str, *pairs: str) -> None:
    pages = dict(pair.split("=") for pair in pairs)
    name, _, section = page.rpartition(".")
    parts = CODE_BLOCK.split(Path(source).read_text(encoding="utf-8"))
    text = "".join(part if index % 2 else convert(part, pages) for index, part in enumerate(parts))
    text += "\n# See also\n\n" + ", ".join(cite(other) for other in pages.values() if other != page) + "\n"

    body = subprocess.run([lowdown, "-Tman", "--out-no-smarty", "--parse-no-autolink", "--parse-no-super",
                           "--parse-no-metadata"], input=text, stdout=subprocess.PIPE, encoding="utf-8",
                          check=True).stdout
    # A terminal has no other typeface to show code in; and a dash in code must stay one when it is copied.
    body = re.sub(r"\\f(C|\(C[RBI]|\[C[RBI]*\])", r"\\fB", body)
    body = re.sub(r"^[^.].*", lambda line: re.sub(r"(?<!\\)-", r"\\-", line[0]), body, flags=re.M)
    head = (f'.nr HY 0\n.ds AD l\n.TH "{name.upper()}" {section} "" "unitbox {version}"\n.nh\n.ad l\n'
            f".SH NAME\n{name} \\- {summary}\n")
    sys.stdout.buffer.write((head + body).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
