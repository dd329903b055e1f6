"""`audit`, `learn` and `list` on a journal of a million entries."""

import contextlib
import json
import socket
import subprocess
from pathlib import Path

from harness import in_turns, timed
from support.machine import output
from world import world

ENTRIES, ROUNDS = 1_000_000, 11
REQUESTS = {"short": 20, "long": 3000}
# At most 200 requests a second get an entry each.
AGENT = """
import http.client, os, sys, time
link = http.client.HTTPSConnection("api.test")
for number in range(int(sys.argv[1])):
    link.request("GET", f"/v1/orders/{1000 + number}", None, {"Authorization": "Bearer " + os.environ["KEY"]})
    link.getresponse().read()
    time.sleep(0.01)
"""


@contextlib.contextmanager
def roomy_journal():
    settings = Path("/etc/systemd/journald.conf.d/zz-benchmark.conf")
    settings.write_text("[Journal]\nSystemMaxUse=4G\nSystemKeepFree=0\nRateLimitIntervalSec=0\n")
    output("systemctl", "restart", "systemd-journald")
    try:
        yield
    finally:
        settings.unlink()
        output("systemctl", "restart", "systemd-journald")
        output("journalctl", "-q", "--rotate", "--vacuum-size=1")


def fill(numbers):
    """Entries as other runs of the same policy would leave them, a hundred to a run."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.connect("/run/systemd/journal/socket")
        for number in numbers:
            journal.send(f"SYSLOG_IDENTIFIER=unitbox\nUNITBOX_RUN=other-{number // 100}\n"
                         "UNITBOX_POLICY=bench-orders\nUNITBOX_EVENT=request\nUNITBOX_HOST=api.test\n"
                         f"UNITBOX_INVOCATION={number // 100:032x}\n"
                         f"MESSAGE=GET https://api.test/v1/orders/{number % 100}: 200\n".encode())


def count_entries(*matches):
    return output("journalctl", "-q", "-ocat", "--output-fields=_TRANSPORT", *matches).count("\n")


def compare(report, name):
    match = "UNITBOX_INVOCATION=" + json.loads(output("unitbox", "status", "--json", name))["invocation"]
    size = f"a run of {count_entries(match):,} entries"
    audit, learn, listing, peer, as_json, json_peer = in_turns(
        ROUNDS, timed("unitbox", "audit", name), timed("unitbox", "learn", name), timed("unitbox", "list"),
        timed("journalctl", match), timed("unitbox", "audit", "--json", name),
        timed("journalctl", "-ojson", match))
    report.ratio(f"`audit` of {size}, to `journalctl`", audit, peer, at_most=2)
    report.ratio(f"`audit --json` of {size}, to `journalctl -o json`", as_json, json_peer, at_most=2)
    report.ratio(f"`learn` of {size}, to `journalctl`", learn, peer, at_most=2)
    if name == "short":
        report.ratio(f"`list`, to `journalctl` for {size}", listing, peer, at_most=2)


def measure(report):
    with roomy_journal(), world() as place:
        start = place.policy("orders", place.credential)
        fill(range(ENTRIES // 2))
        runs = [subprocess.Popen([*start, "-u", name, "python3", "-c", AGENT, str(count)],
                                 stdin=subprocess.DEVNULL)
                for name, count in REQUESTS.items()]
        fill(range(ENTRIES // 2, ENTRIES))
        assert [run.wait() for run in runs] == [0, 0]

        output("journalctl", "--sync")
        report.figure("Entries in the journal", count_entries(), "entries", at_least=ENTRIES)
        for name in REQUESTS:
            compare(report, name)
