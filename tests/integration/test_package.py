"""The Debian package, on machines that have nothing but its dependencies and what the tests need."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support import machine
from support.machine import output
from support.packages import dpkg, systemctl, units_left
from support.runs import start_ready

pytestmark = pytest.mark.package

BUILT = Path("/opt/package")
STATE = Path("/var/lib/unitbox")


@pytest.fixture
def deb():
    """The package, installed."""
    [path] = BUILT.glob("unitbox_*.deb")
    assert not shutil.which("unitbox")
    dpkg("--install", path)
    yield path
    dpkg("--purge", "unitbox")
    shutil.rmtree(STATE, ignore_errors=True)


@pytest.fixture
def agent(deb, write_file):
    """A permanent agent and a scheduled one, both started."""
    write_file("/etc/unitbox/agents/steady.agent", "[Agent]\nExecStart=sleep infinity")
    write_file("/etc/unitbox/agents/daily.agent", "[Agent]\nExecStart=true\nOnCalendar=daily")
    output("systemctl", "daemon-reload")
    output("systemctl", "start", "unitbox-agent-steady.service", "unitbox-agent-daily.timer")


def test_lintian_finds_nothing():
    findings = (BUILT / "lintian.txt").read_text().splitlines()
    assert [line for line in findings if re.match("[EW]: ", line)] == []


def test_installed_package_is_healthy(deb, unitbox):
    checks = json.loads(unitbox("doctor", "--json").stdout)["checks"]
    lacking = {"memory", "tasks", "cpu"} | (set() if Path("/usr/bin/ssh-agent").exists() else {"ssh"})
    assert {name for name, check in checks.items() if check["state"] != "ok"} == lacking
    assert systemctl("is-enabled", "unitbox-broker.socket", "unitbox-sweep.timer").split() == ["enabled"] * 2
    assert unitbox("--version").stdout == "unitbox " + output("dpkg-deb", "--field", deb, "Version")
    assert output("getent", "group", "unitbox").startswith("unitbox:")
    assert "unitbox" in output("journalctl", "--dump-catalog", "ac46d6006e644347a5e1f9389835a827")
    compiled_in = output("dpkg-deb", "--field", deb, "Built-Using").strip()
    assert bool(compiled_in) == (machine.KIND == "clean12")


def test_purge_leaves_nothing(deb, agent):
    assert units_left()
    said = dpkg("--purge", "unitbox")
    assert "stopping the runs" in said and "keeping" not in said
    assert units_left() == []
    assert not [path for path in (STATE, "/var/cache/unitbox", "/run/unitbox", "/usr/libexec/unitbox")
                if Path(path).exists()]


def test_purge_keeps_homes_and_secrets(deb, unitbox):
    run = "run", "-pHome=persistent"
    assert unitbox(*run, "sh", "-c", "echo said >talk").status == 0
    assert "persistent homes" in dpkg("--purge", "unitbox")
    dpkg("--install", deb)
    assert unitbox(*run, "cat", "talk").stdout == "said\n"

    assert unitbox("home", "clear", "--all").status == 0
    assert unitbox("secret", "set", "mine", input="value").status == 0
    assert "own secrets" in dpkg("--purge", "unitbox")
    dpkg("--install", deb)
    assert "mine" in unitbox("secret", "list").stdout


def test_purge_keeps_changes_even_of_a_live_run(deb, unitbox, workspace):
    process = start_ready(unitbox, "-u", "last", "--workspace", workspace, "sh", "-c",
                          "echo work >file; echo ready; cat")
    assert "keeping /var/lib/unitbox" in dpkg("--purge", "unitbox")
    assert process.wait(10) == 143 and units_left() == []
    dpkg("--install", deb)
    assert unitbox("apply", "last").status == 0 and (workspace / "file").read_text() == "work\n"
