"""The Debian package, on machines that have nothing but its dependencies and what the tests need."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import machine
from support.machine import output
from support.runs import start_ready

pytestmark = pytest.mark.package

BUILT = Path("/opt/package")
STATE = Path("/var/lib/unitbox")


def dpkg(*arguments):
    result = subprocess.run(["dpkg", *arguments], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stderr


def systemctl(*arguments):
    return subprocess.run(["systemctl", *arguments], capture_output=True, text=True).stdout.strip()


def units_left():
    files = output("find", "/etc/systemd", "/usr/lib/systemd", "/run/systemd", "/var/lib/systemd",
                   "-iname", "*unitbox*", "-not", "-path", "/run/systemd/journal.unitbox*",
                   "-not", "-path", "/run/systemd/propagate/*")
    return systemctl("list-units", "--all", "--no-legend", "*unitbox*").splitlines() + files.splitlines()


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


def later_version(deb, folder):
    output("dpkg-deb", "--raw-extract", deb, folder / "tree")
    control = folder / "tree/DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+1", control.read_text()))
    output("dpkg-deb", "-Znone", "--build", folder / "tree", folder / "later.deb")
    return folder / "later.deb"


def test_lintian_finds_nothing():
    findings = (BUILT / "lintian.txt").read_text().splitlines()
    assert [line for line in findings if re.match("[EW]: ", line)] == []


def test_installed_package_is_healthy(deb, unitbox):
    checks = json.loads(unitbox("doctor", "--json").stdout)["checks"]
    assert {name for name, check in checks.items() if check["state"] != "ok"} == {"memory", "tasks", "cpu"}
    assert systemctl("is-enabled", "unitbox-broker.socket", "unitbox-sweep.timer").split() == ["enabled"] * 2
    assert unitbox("--version").stdout == "unitbox " + output("dpkg-deb", "--field", deb, "Version")
    assert "unitbox" in output("journalctl", "--dump-catalog", "ac46d6006e644347a5e1f9389835a827")
    compiled_in = output("dpkg-deb", "--field", deb, "Built-Using").strip()
    assert bool(compiled_in) == (machine.KIND == "clean12")


def test_upgrade_disturbs_no_run(deb, agent, unitbox, policy, secret, serve, ca, folder, workspace, journal):
    server, key = serve("api.test"), secret("api")
    name = policy(f"""
        [Policy]
        AllowUsers=tester
        [Network]
        AllowPrivate=127.0.0.0/8
        TrustCA={ca.path}
        [Credential api]
        Type=static
        Secret=api
        Variable=KEY
        Allow=GET api.test
    """).stem
    call = 'curl -fsS -o /dev/null -H "Authorization: Bearer $KEY" https://api.test/'
    process = start_ready(unitbox, "--policy", name, "-u", "across", "--workspace", workspace, "sh", "-ec",
                          f"{call}; echo ready; read line; {call}; echo $line >result", user="tester")
    watched = ["unitbox-agent-steady", "unitbox-broker.socket", "unitbox-broker.service"]
    before = [systemctl("show", "-p", "InvocationID", unit) for unit in watched]

    dpkg("--install", later_version(deb, folder))
    after = [systemctl("show", "-p", "InvocationID", unit) for unit in watched]
    assert [a == b for a, b in zip(before, after)] == [True, True, False]
    _, errors = process.communicate("done\n", timeout=30)
    assert process.returncode == 0, errors
    assert [request.headers["Authorization"] for request in server.requests] == [f"Bearer {key}"] * 2
    assert unitbox("apply", "across", user="tester").status == 0
    assert (workspace / "result").read_text() == "done\n"
    assert journal("across", "exit")[0]["UNITBOX_RESULT"] == "succeeded"


def test_purge_leaves_nothing(deb, agent):
    assert units_left()
    said = dpkg("--purge", "unitbox")
    assert "stopping the runs" in said and "keeping" not in said
    assert units_left() == []
    assert not [path for path in (STATE, "/var/cache/unitbox", "/run/unitbox") if Path(path).exists()]


def test_purge_keeps_changes_even_of_a_live_run(deb, unitbox, workspace):
    process = start_ready(unitbox, "-u", "last", "--workspace", workspace, "sh", "-c",
                          "echo work >file; echo ready; cat")
    assert "keeping /var/lib/unitbox" in dpkg("--purge", "unitbox")
    assert process.wait(10) == 143 and units_left() == []
    dpkg("--install", deb)
    assert unitbox("apply", "last").status == 0 and (workspace / "file").read_text() == "work\n"
