"""`unitbox doctor`, on a sound host and on hosts that really lack something."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from support import machine
from support.machine import output


def examine(*options, prefix=()):
    result = subprocess.run([*prefix, "unitbox", "doctor", "--json", *map(str, options)], capture_output=True,
                            text=True, timeout=60 * machine.SLOWNESS)
    report = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0 if report["healthy"] else 1, "")
    return report["checks"]


def failures(checks):
    return {name: f"{check['detail']} -> {check['remedy']}" for name, check in checks.items()
            if check["state"] == "failed"}


@contextlib.contextmanager
def moved_away(*paths):
    for path in paths:
        Path(path).rename(f"{path}.away")
    try:
        yield
    finally:
        for path in paths:
            Path(f"{path}.away").rename(path)


@pytest.mark.everywhere
def test_sound_host(unitbox, workspace):
    result = unitbox("doctor", "--workspace", workspace)
    states = {line.split()[1]: line.split()[0] for line in result.stdout.splitlines() if line[0] != " "}
    lifted = set() if machine.KIND == "vm" else {"memory", "tasks", "cpu"}
    lifted |= set() if Path("/usr/bin/ssh-agent").exists() else {"ssh"}
    assert result.status == 0 and {"sandbox", "workspace", "journal"} <= set(states)
    assert {name: state for name, state in states.items() if state != "ok"} == dict.fromkeys(
        lifted | {"units"}, "warning"), result.stdout
    assert "unitbox-sweep.timer is inactive" in result.stdout
    assert not list(workspace.iterdir())
    assert "needs root" in unitbox("doctor", user="tester").stderr


def test_last_step_of_meson_install_starts_the_units():
    output("systemctl", "disable", "--quiet", "--now", "unitbox-broker.socket", "unitbox-broker.service")
    output("/src/units/activate")
    try:
        assert examine()["units"]["state"] == "ok"
        assert output("systemctl", "is-enabled", "unitbox-broker.socket") == "enabled\n"
    finally:
        output("systemctl", "disable", "--quiet", "--now", "unitbox-sweep.timer")


def test_several_faults_are_all_named(write_file, folder):
    (folder / "inner").mkdir()
    output("mount", "-t", "ramfs", "none", folder / "inner")
    write_file("/etc/unitbox/defaults.policy", "")
    volatile = write_file("/run/systemd/journald.conf.d/zz.conf", "[Journal]\nStorage=volatile")
    output("systemctl", "restart", "systemd-journald")
    try:
        found = failures(examine("--workspace", folder, prefix=["setarch", "--uname-2.6"]))
    finally:
        output("umount", folder / "inner")
        volatile.write_text("")
        output("systemctl", "restart", "systemd-journald")
    assert set(found) == {"kernel", "memory", "tasks", "workspace", "journal"}
    assert "Linux 2.6" in found["kernel"] and "Storage=persistent" in found["journal"]
    assert "lacks the memory controller" in found["memory"] and "list pids" in found["tasks"]
    assert "is another mount" in found["workspace"]


def test_no_systemd_and_no_cgroups():
    checks = examine(prefix=["unshare", "--mount", "sh", "-ec", """
        mount -t tmpfs none /run/systemd; mount -t tmpfs none /sys/fs/cgroup; exec "$@" """, "-"])
    assert set(failures(checks)) == {"systemd", "cgroups"} and checks["sandbox"]["state"] == "skipped"


def test_broken_defaults(write_file):
    write_file("/etc/unitbox/defaults.policy", "[Limits]\nMemoryMx=1G")
    assert "defaults.policy:2: unknown key" in failures(examine())["defaults"]


def test_no_loop_devices():
    with moved_away("/dev/loop-control"):
        assert "modprobe loop" in failures(examine())["sandbox"]


def test_no_mke2fs():
    for template in Path("/var/cache/unitbox").glob("scratch-*"):
        template.unlink()
    with moved_away("/usr/sbin/mke2fs"):
        assert "install e2fsprogs" in failures(examine())["sandbox"]


@pytest.mark.controllers
@pytest.mark.parametrize("module, check", [("nft_tproxy", "sandbox"), ("overlay", "sandbox")])
def test_kernel_module_that_may_not_load(write_file, module, check):
    write_file("/etc/modprobe.d/deny.conf", f"install {module} /bin/false\n")
    machine.wait_until(lambda: subprocess.run(["modprobe", "--remove", module]).returncode == 0)
    assert module in failures(examine())[check].partition("-> ")[2]


@pytest.mark.once
def test_ubuntus_restriction_of_user_namespaces_is_named(write_file):
    """Only Ubuntu's kernel has the setting, so both it and the refusal are imitated."""
    write_file("/usr/local/bin/unshare", "#!/bin/sh\necho unshare failed; exit 1", 0o755)
    nesting = examine(prefix=["/usr/bin/unshare", "--mount", "sh", "-ec", """
        mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        exec "$@" """, "-"])["nesting"]
    assert nesting["state"] == "warning" and "unshare failed" in nesting["detail"]
    assert "sysctl kernel.apparmor_restrict_unprivileged_userns=0" in nesting["remedy"]
