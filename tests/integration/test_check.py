"""`unitbox check`, and what else explains a policy. The language itself is tested in tests/unit."""

import json
import re
from pathlib import Path

import pytest


def test_anyone_can_check_a_policy(unitbox, policy):
    path = policy("[Network]\nAllow=get https://Docs.Example.com/\n")
    text = unitbox("check", path.stem, "-p", "TasksMax=10", user="tester")
    assert text.status == 0 and "GET docs.example.com" in text.stdout
    sections = json.loads(unitbox("check", "--json", path, "-p", "TasksMax=10").stdout)["sections"]
    assert (sections["Network"]["Allow"], sections["Limits"]["TasksMax"]) == (["GET docs.example.com"], "10")


def test_grants_are_in_plain_words(unitbox, policy):
    path = policy("""
        [Policy]
        OperatorGroups=oncall
        [Network]
        Allow=GET,HEAD docs.test/v1/
        Allow=tcp://db.test:5432
        Deny=docs.test/v1/admin
        [Credential pay]
        Type=static
        Secret=key
        Variable=KEY
        Allow=api.test
    """)
    lines = [line.strip() for line in unitbox("check", path).stdout.splitlines()]
    assert set(lines) >= {
        "May GET, HEAD docs.test/v1/ and all below it.",
        "May connect to tcp://db.test:5432, and exchange anything unread.",
        "May never send any request to docs.test/v1/admin and all below it.",
        "The agent holds a placeholder in $KEY; the proxy swaps it in the header Authorization.",
        "May send any request to api.test, on any path.",
        "These groups may change the rules of their own runs: oncall."}
    assert "\nAllow=GET,HEAD docs.test/v1/\n" in unitbox("check", "--settings", path).stdout


def test_error_has_file_and_line_and_is_escaped(unitbox, policy, write_file):
    path = policy("[Network]\n\nAlow=a.test\n")
    result = unitbox("check", path)
    assert (result.status, result.stdout) == (1, "")
    assert result.stderr == f"unitbox: {path}:3: unknown key Alow=; did you mean Allow=?\n"
    assert "\\x1b" in unitbox("check", policy("[Network]\nAllow=\033[2J")).stderr
    assert "save it as UTF-8" in unitbox("check", write_file(path, "[Network]\n".encode("utf-16"))).stderr


@pytest.mark.parametrize("path", sorted(Path("/usr/share/unitbox/policies").rglob("*.policy")),
                         ids=lambda path: path.stem)
def test_shipped_policy_is_valid(unitbox, path):
    result = unitbox("check", path)
    assert result.status == 0, result.stderr


def test_program_that_the_run_cannot_see_is_explained(unitbox, folder):
    for name, text in ("tool", "#!/usr/bin/env my-shell\necho ran"), ("my-shell", '#!/bin/sh\nexec sh "$1"'):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    (folder / "shortcut").symlink_to("tool")
    environment = {"PATH": f"{folder}:/usr/bin"}

    hidden = unitbox("run", "-pFindCommand=no", "shortcut", env=environment)
    assert hidden.status == 127 and f"shortcut is {folder}/tool on the host" in hidden.stderr
    lines = re.findall(r"add (ReadOnly=\S+) to", hidden.stderr)
    assert lines == [f"ReadOnly={folder}/tool", f"ReadOnly={folder}/my-shell"]
    shown = unitbox("run", *[f"-p{line}" for line in lines], f"-pEnvironment=PATH={folder}:/usr/bin",
                    folder / "tool")
    assert (shown.status, shown.stdout) == (0, "ran\n")
    assert "on the host" not in unitbox("run", "sh", "-c", "shortcut", env=environment).stderr
