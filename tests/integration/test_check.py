"""`unitbox check`. The language itself is tested in tests/unit."""

import json
from pathlib import Path

import pytest


def test_anyone_can_check_a_policy(unitbox, policy):
    path = policy("[Network]\nAllow=get https://Docs.Example.com/\n")
    text = unitbox("check", path.stem, "-p", "TasksMax=10", user="tester")
    assert text.status == 0 and "GET docs.example.com" in text.stdout
    sections = json.loads(unitbox("check", "--json", path, "-p", "TasksMax=10").stdout)["sections"]
    assert (sections["Network"]["Allow"], sections["Limits"]["TasksMax"]) == (["GET docs.example.com"], "10")


def test_error_has_file_and_line_and_is_escaped(unitbox, policy, write_file):
    path = policy("[Network]\n\nAlow=a.test\n")
    result = unitbox("check", path)
    assert (result.status, result.stdout) == (1, "")
    assert result.stderr == f"unitbox: {path}:3: unknown key Alow=; did you mean Allow=?\n"
    assert "\\x1b" in unitbox("check", policy("[Network]\nAllow=\033[2J")).stderr
    assert "save it as UTF-8" in unitbox("check", write_file(path, "[Network]\n".encode("utf-16"))).stderr


@pytest.mark.parametrize("path", sorted(Path("/usr/share/unitbox/policies").rglob("*.policy")), ids=lambda path: path.stem)
def test_shipped_policy_is_valid(unitbox, path):
    result = unitbox("check", path)
    assert result.status == 0, result.stderr
