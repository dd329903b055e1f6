"""`audit --verify` on a collector's journal of a million entries, and on one of signed entries alone."""

import subprocess
import tempfile
import time
from pathlib import Path

from harness import in_turns, timed
from support import chain

ENTRIES, SIGNED_ENTRIES = 1_000_000, 40_000
# What a real request has besides, of journald's and of unitbox's.
FIELDS = ["UNITBOX_HOST=api.test", "UNITBOX_PORT=443", "UNITBOX_METHOD=GET", "UNITBOX_RULE=GET api.test",
          "_PID=4711", "_GID=61500", "_COMM=unitbox-egress", "_SYSTEMD_SLICE=unitbox.slice"]


def collect(folder, count, requests):
    """Returns the command that verifies `count` entries, in runs with that many requests."""
    node = chain.Node("node", int(time.time() - 86400) * 10**6)
    folder.mkdir()
    (folder / "keys").write_text(node.line)
    chain.store((entry for _ in range(count // (requests + 2)) for entry in node.run(requests, FIELDS)),
                folder / "fleet.journal")
    return ["unitbox", "audit", "--verify", "--directory", folder, "--keys", folder / "keys"]


def watch(command, peaks):
    """Like timed(). It notes the most memory that the command had, less the journal's mapped files."""
    def run():
        start, peak = time.perf_counter(), 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
                time.sleep(0.01)
        assert process.returncode == 0
        peaks.append(peak / 1024)
        return time.perf_counter() - start

    return run


def measure(report):
    peaks = {}
    with tempfile.TemporaryDirectory(dir="/srv") as root:
        for count, requests, rounds in (SIGNED_ENTRIES, 0, 3), (ENTRIES, 98, 1):
            folder = Path(root, str(count))
            verify = watch(collect(folder, count, requests), peaks.setdefault(count, []))
            ours, peer = in_turns(rounds, verify, timed("journalctl", "-oexport", "-D", folder), warm_up=0)
            report.ratio(f"`audit --verify` of {count:,} entries in runs of {requests + 2}, "
                         "to `journalctl -o export`", ours, peer, at_most=2)
    report.ratio(f"Its memory for {ENTRIES:,} entries, to that for {SIGNED_ENTRIES:,}", peaks[ENTRIES],
                 peaks[SIGNED_ENTRIES], unit="MiB", at_most=1.5)
