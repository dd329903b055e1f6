"""What the agent can and cannot see or do, from inside."""

import json
import os
import re
import socket
import textwrap

import pytest

from support import leftovers, machine
from support.machine import output
from support.runs import WAITING, start_ready, unit_property


@pytest.fixture(params=["run", "exec"])
def python(request, unitbox):
    """Returns what some code prints, as a run's own command or as a further one."""
    def run(code, *options):
        command = "python3", "-c", textwrap.dedent(code)
        if request.param == "run":
            result = unitbox("run", "-q", *options, *command)
        else:
            name = unitbox("run", "--detach", *options).stdout.strip()
            result = unitbox("exec", name, *command)
            assert unitbox("stop", name).status == 0
        assert result.status == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.everywhere
def test_view_holds_nothing_else_of_the_host(unitbox, python, secret, folder, write_file):
    secret("hidden")
    (folder / "data").write_text("granted")
    write_file("/etc/world-readable", "x")
    seen = json.loads(python("""
        import json, os
        print(json.dumps({path: sorted(os.listdir(path)) for path in (
            "/", "/etc", "/home", "/home/agent", "/run", "/tmp", "/var", "/var/tmp",
            "/dev", "/dev/shm", "/sys")}))
    """))
    assert set(
        seen.pop("/")) <= set("bin dev etc home lib lib32 lib64 libx32 proc run sbin sys tmp usr var".split())
    assert not {"credstore", "world-readable", "shadow", "unitbox"} & set(seen.pop("/etc"))
    assert not [name for name in seen.pop("/dev") if re.match("loop|kmsg|mem|[sv]d|console", name)]
    assert seen == {"/home": ["agent"], "/home/agent": [], "/run": [], "/tmp": [], "/var": ["tmp"],
                    "/var/tmp": [], "/dev/shm": [], "/sys": ["devices", "fs"]}
    assert unitbox("run", "cat", folder / "data", "/proc/cmdline").stdout == ""
    assert unitbox("run", "-p", f"ReadOnly={folder}", "cat", folder / "data").stdout == "granted"


def test_only_its_own_places_are_writable(unitbox, folder):
    folder.chmod(0o777)
    result = unitbox("run", "-p", f"ReadOnly={folder}", "sh", "-c", f"""
        for d in / /usr /etc /run /var /dev /home /sys/fs/cgroup {folder} ~ /tmp /var/tmp /dev/shm; do
            touch $d/probe 2>/dev/null && echo $d
        done""")
    assert result.stdout.split() == ["/home/agent", "/tmp", "/var/tmp", "/dev/shm"]
    assert not os.path.exists("/tmp/probe") and not os.path.exists("/dev/shm/probe")


def test_other_runs_and_foreign_processes_are_invisible(unitbox, run_name):
    other = start_ready(unitbox, "-u", run_name, "sh", "-c",
                        "touch ~/mine /tmp/mine /dev/shm/mine; ipcmk -M 4096 -p 666 >/dev/null; ipcs -m | "
                        "grep -q 666 "
                        "&& echo ready; cat")
    pid = unit_property(run_name, "MainPID")
    result = unitbox("run", "sh", "-c", f"""
        echo $$ /proc/[0-9]*; find /home /tmp /dev/shm /var /sys/fs -name mine -o -name '*{run_name}*'
        ipcs -m | grep 666; kill -0 {pid} 2>/dev/null && echo signalled; kill -0 $$""")
    own, *rest = result.stdout.split()
    assert (result.status, rest) == (0, [f"/proc/{own}"])
    other.communicate()


@pytest.mark.everywhere
def test_no_socket_or_pipe_of_the_hosts_is_reachable(python, folder):
    os.mkfifo(folder / "fifo", 0o666)
    reader = os.open(folder / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    paths = [str(folder / "socket"), "\0unitbox-test"]
    listeners = [socket.socket(socket.AF_UNIX) for _ in paths]
    for listener, path in zip(listeners, paths):
        listener.bind(path)
        listener.listen()
    os.chmod(folder / "socket", 0o777)
    os.chmod(folder / "fifo", 0o666)

    assert python(f"""
        import os, socket
        own = socket.socket(socket.AF_UNIX); own.bind("/tmp/own"); own.listen()
        for path in ["/tmp/own", *{paths!r}, "/run/dbus/system_bus_socket", "/run/systemd/private",
                     "/run/systemd/journal/stdout", "/run/systemd/journal/socket",
                     "/run/systemd/notify", "/dev/log"]:
            for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
                if socket.socket(socket.AF_UNIX, kind).connect_ex(path) == 0:
                    print(path)
        try:
            os.open("{folder}/fifo", os.O_WRONLY | os.O_NONBLOCK)
            print("fifo")
        except OSError:
            pass
    """, "-p", f"ReadOnly={folder}") == "/tmp/own\n"
    os.close(reader)
    for listener in listeners:
        listener.close()


@pytest.mark.everywhere
def test_raw_socket_reaches_only_a_granted_server(python, serve):
    server = serve("plain.test", tls=False, port=0)
    code = f"""
        import socket
        for target in "plain.test", "{server.address}":
            try:
                with socket.create_connection((target, {server.port}), 20) as connection:
                    connection.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
                    print(connection.recv(4).decode() or "refused")
            except (ConnectionError, socket.gaierror):
                print("refused")
    """
    assert (python(code), server.requests) == ("refused\nrefused\n", [])
    assert python(code, "-p", f"Allow=tcp://plain.test:{server.port}",
                  "-p", "AllowPrivate=127.0.0.0/8") == "HTTP\nrefused\n"


def test_inner_loopback_just_works(python):
    assert python("""
        import socket
        server = socket.create_server(("", 8080))
        for name in "localhost", socket.gethostname():
            socket.create_connection((name, 8080)).send(b"hi")
            print(server.accept()[0].recv(2).decode())
    """) == "hi\nhi\n"


CALLS = """
    import ctypes, errno, socket
    libc = ctypes.CDLL(None, use_errno=True)
    def call(number, *arguments):
        return "ok" if libc.syscall(number, *arguments) >= 0 else errno.errorcode[ctypes.get_errno()]
"""


@pytest.mark.everywhere
def test_filter_answers_so_that_programs_fall_back(python):
    assert python(CALLS + """
    print(call(425, 0, 0), call(435, 0, 0), call(321, 0, 0, 0), call(250, 0, -3, 0), call(165, 0, 0, 0, 0, 0))
    print(call(272, 0x10000000), call(41, 40, 1, 0), call(41, 16, 3, 12), call(41, 16, 3, 0))
    """).split() == ["ENOSYS"] * 5 + ["EPERM", "EAFNOSUPPORT", "EPROTONOSUPPORT", "ok"]


def test_policy_changes_the_filter(python):
    code = CALLS + "    print(call(438, 12345, 0, 0), call(63, ctypes.create_string_buffer(999)))"
    assert python(code) == "ENOSYS ok\n"
    assert python(code, "-p", "SystemCallFilter=@debug", "-p",
                  "SystemCallFilter=~uname") == "EBADF ENOSYS\n"


def test_agent_has_no_privileges(unitbox):
    fields = dict(line.split(":\t")
                  for line in unitbox("run", "cat", "/proc/self/status").stdout.splitlines())
    assert int(fields["Uid"].split()[0]) in range(61184, 65520)
    assert [int(fields[name], 16) for name in ("CapEff", "CapBnd", "NoNewPrivs", "Seccomp")] == [0, 0, 1, 2]


@pytest.mark.everywhere
def test_nested_sandbox_needs_its_key(unitbox):
    bwrap = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev sh -c".split() + ["echo $$"]
    refused, granted = unitbox("run", *bwrap), unitbox("run", "-p", "NestedSandbox=yes", *bwrap)
    assert refused.status == 1 and "NestedSandbox=yes" in refused.stderr
    assert (granted.status, granted.stdout, granted.stderr) == (0, "2\n", "")


def exposure(unit):
    return float(re.search(r"exposure level for \S+: ([\d.]+)",
                           output("systemd-analyze", "security", unit))[1])


def test_unit_is_what_it_claims(unitbox, run_name):
    mounts = leftovers.mounts()
    process = start_ready(unitbox, "-u", run_name, *WAITING)
    assert exposure(f"unitbox-run-{run_name}.service") <= 1.7  # Of which ptrace() is 0.2.
    assert unit_property(run_name, "ControlGroup").startswith("/unitbox.slice/")
    assert leftovers.mounts() == mounts and "unitbox" not in output("nft", "list", "ruleset")
    process.communicate()


@pytest.mark.parametrize("setting, cause", [
    ("PrivateNetwork=no", "PrivateNetwork="),
    ("PrivateIPC=no", "PrivateIPC="),
    ("PrivateDevices=no", "PrivateDevices="),
    ("SystemCallFilter=", "SystemCallFilter="),
    ("RestrictAddressFamilies=", "RestrictAddressFamilies="),
    ("RestrictNamespaces=no", "RestrictNamespaces="),
    ("CapabilityBoundingSet=CAP_CHOWN", "CapabilityBoundingSet="),
    ("ProtectProc=default", "ProtectProc="),
    ("TemporaryFileSystem=", "TemporaryFileSystem="),
    ("User=tester", "DynamicUser="),
    ("SupplementaryGroups=tester", "DynamicUser="),
    ("Slice=system.slice", "unitbox.slice"),
    ("BindPaths=/absent", "could not set it up"),
])
def test_boundary_that_does_not_hold_keeps_the_command_from_starting(unitbox, run_name, write_file, setting,
                                                                     cause):
    """A drop-in takes the setting away, as systemd does by itself where the kernel lacks it."""
    write_file(f"/run/systemd/system/unitbox-run-{run_name}.service.d/a.conf", f"[Service]\n{setting}\n")
    result = unitbox("run", "-u", run_name, "echo", "started")
    assert (result.status, result.stdout) == (125, "")
    assert cause in result.stderr or setting.startswith("BindPaths") and "journalctl" in result.stderr


@pytest.mark.parametrize("key", ["AppArmorProfile", "SELinuxContext"])
def test_security_label_that_is_not_in_force_is_refused(unitbox, key):
    result = unitbox("run", "-p", f"{key}=absent", "echo", "started")
    assert (result.status, result.stdout) == (125, "") and f"{key}=absent is not in force" in result.stderr


@pytest.mark.controllers
def test_apparmor_profile_is_in_force(unitbox, workspace, run_name):
    def load(*options):
        output("apparmor_parser", "--replace", "--skip-cache", *options,
               "/src/examples/apparmor/unitbox-agent")

    script = "cat /proc/self/attr/apparmor/current; cp /bin/echo . && ./echo ran"
    confined = "run", "-pAppArmorProfile=unitbox-agent", "--changes=discard", "--workspace", workspace
    assert unitbox("run", "sh", "-c", script).stdout == "unconfined\nran\n"
    load()
    started = unitbox(*confined, "-u", run_name, "--detach")
    assert started.status == 0, started.stderr
    result = unitbox("exec", run_name, "sh", "-c", script)
    assert (result.status, result.stdout) == (126, "unitbox-agent (enforce)\n"), result.stderr
    assert unitbox("stop", run_name).status == 0

    load("--Complain")
    result = unitbox(*confined, "echo", "started")
    assert (result.status, result.stdout) == (125, "") and "is not in force" in result.stderr


def test_programs_load_no_library_that_they_do_not_need():
    for program in "init", "overlay", "supervisor", "recover":
        libraries = output("sh", "-c", f"ldd /usr/libexec/unitbox/*/unitbox-{program}")
        assert "libjansson" in libraries and "libcrypto" not in libraries
    if not machine.SANITIZE:
        assert [line.split()[0] for line in output("ldd", "/usr/bin/unitbox").splitlines()
                if "=>" in line] == ["libc.so.6"]
