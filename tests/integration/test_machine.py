"""The machine and the checks that all other tests rely on."""

import socket
import urllib.request
from pathlib import Path

import pytest

from support import leftovers
from support.machine import output
from support.server import Response

pytestmark = pytest.mark.everywhere


def test_systemd_booted_without_failures():
    assert Path("/proc/1/comm").read_text() == "systemd\n"
    assert output("systemctl", "is-active", "multi-user.target", "dbus.socket") == "active\n" * 2
    assert list(Path("/var/log/journal").glob("*/system.journal"))


def test_loopback_is_the_only_interface():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]


@pytest.mark.controllers
def test_cgroup_controllers_are_there():
    present = set(Path("/sys/fs/cgroup/cgroup.controllers").read_text().split())
    assert present >= {"memory", "pids", "cpu", "cpuset", "io"}


def test_server_records_and_streams(serve, ca):
    server = serve("api.test", lambda request: Response(201, iter([b"got ", request.body])))
    with urllib.request.urlopen("https://api.test/a?b", iter([b"x", b"y"]),
                                context=ca.client_context()) as response:
        assert (response.status, response.read()) == (201, b"got xy")
    assert [(request.method, request.path) for request in server.requests] == [("POST", "/a?b")]


def test_journal_finds_a_runs_entries(journal, run_name):
    output("logger", "--journald", input=f"MESSAGE=hi\nUNITBOX_RUN={run_name}\nUNITBOX_EVENT=x")
    assert [entry["MESSAGE"] for entry in journal(run_name, "x")] == ["hi"]
    assert journal(run_name, "y") == []


def test_leftovers_are_noticed(folder):
    before = leftovers.mounts()
    output("systemd-run", "--quiet", "--unit=unitbox-run-stray", "sleep", "infinity")
    output("mke2fs", "-q", "-t", "ext4", folder / "image", "8M")
    output("mount", "-o", "loop", folder / "image", "/mnt")
    found = leftovers.find(before, timeout=0)
    output("umount", "/mnt")
    leftovers.remove()
    assert [line.split()[0].rstrip("0123456789") for line in found] == [
        "unitbox-run-stray.service", "process", "/mnt", "/dev/loop"]
