"""Reads the machine's journal."""

import json

from .machine import output


def entries(*matches):
    """All entries so far that fit journalctl's arguments, each a dict of its fields."""
    output("journalctl", "--sync")
    lines = output("journalctl", "--quiet", "--all", "--output=json", *matches)
    return [json.loads(line) for line in lines.split("\n") if line]


def of_run(run, event=None):
    """The audit entries of a run, or those of one UNITBOX_EVENT."""
    return entries(f"UNITBOX_RUN={run}", *[f"UNITBOX_EVENT={event}"] * bool(event))


def since(start):
    """What was logged since a time.time(), as text for people."""
    output("journalctl", "--sync")
    return output("journalctl", "--quiet", "--all", "--output=short-precise",
                  f"--since=@{start:.6f}", errors="replace")
