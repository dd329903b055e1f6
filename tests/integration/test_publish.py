"""Publish=: who may connect to a run's port, and what the audit says of it."""

import contextlib
import json
import os
import pwd
import signal
import socket
import struct

import pytest
from support.machine import output, wait_until
from support.network import count, python
from support.runs import start_ready

PORT = 7005


def uid(user):
    return pwd.getpwnam(user).pw_uid


def inner_server(address="127.0.0.1", reply="private"):
    """Answers each connection, and at its end prints all that it was sent."""
    return python(f"""
        import threading
        server = socket.create_server(("{address}", 8000), family=socket.AF_INET{"6" * (":" in address)})
        heard = []
        def serve():
            while True:
                with server.accept()[0] as connection:
                    heard.append(connection.recv(99).decode())
                    connection.sendall(b"{reply}")
        threading.Thread(target=serve, daemon=True).start()
        print("ready")
        sys.stdin.read()
        print(*heard)
    """)


def connect(user, address="127.0.0.1"):
    """A socket belongs to whoever made it."""
    os.seteuid(uid(user))
    try:
        connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    finally:
        os.seteuid(0)
    connection.settimeout(60)
    with contextlib.suppress(ConnectionResetError):
        connection.connect((address, PORT))
    return connection


def ask(user, address="127.0.0.1"):
    """The reply, or None after a reset."""
    with connect(user, address) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(user.encode())
        return connection.makefile().read() or None


def finish(run):
    stdout, stderr = run.communicate("", timeout=60)
    assert run.returncode == 0, stderr
    return stdout.split(), stderr


@pytest.mark.everywhere
def test_only_root_and_the_caller_connect(unitbox, policy, journal, run_name):
    name = policy(f"[Policy]\nAllowUsers=tester\n[Network]\nPublish={PORT}:8000\n").stem
    run = start_ready(unitbox, "-u", run_name, "--policy", name, *inner_server(), user="tester")
    for address in "127.0.0.1", "::1", "::ffff:127.0.0.1":
        assert [ask(user, address) for user in ("neighbour", "tester", "root")] == [None, *["private"] * 2]
    heard, stderr = finish(run)
    assert heard == ["tester", "root"] * 3
    assert f"user {uid('neighbour')} to the published port {PORT}" in stderr and "(3 times)" in stderr

    closed = [(entry["UNITBOX_PEER_UID"], entry["UNITBOX_PORT"], entry["UNITBOX_BYTES_SENT"],
               entry["UNITBOX_BYTES_RECEIVED"])
              for entry in journal(run_name, "connect") if entry["UNITBOX_STATE"] == "closed"]
    assert sorted(closed) == sorted(3 * [(str(uid(user)), str(PORT), "7", str(len(user)))
                                         for user in ("root", "tester")])
    event = json.loads(unitbox("audit", "--output=ocsf", "--match=STATE=closed", "--match=PEER_UID=0",
                               run_name).stdout.splitlines()[0])
    assert (event["src_endpoint"]["owner"], event["dst_endpoint"]["name"], event["traffic"]) == (
        {"uid": "0"}, run_name, {"bytes_out": len("root"), "bytes_in": len("private")})
    refused = journal(run_name, "connect-deny")
    assert count(refused) == 3 and {entry["UNITBOX_PEER_UID"] for entry in refused} == {str(uid("neighbour"))}


@pytest.mark.parametrize("line", ["PublishUsers=neighbour", "PublishGroups=neighbour"])
def test_the_policy_names_others(unitbox, line):
    run = start_ready(unitbox, f"-pPublish={PORT}:8000", f"-p{line}", *inner_server())
    assert [ask("neighbour"), ask("tester")] == ["private", None]
    assert finish(run)[0] == ["neighbour"]


def test_check_says_who_may_connect(unitbox, policy):
    said = unitbox("check", policy(f"[Network]\nPublish={PORT}\nPublishUsers=neighbour")).stdout
    assert "Root and the caller may reach" in said and "also open to the users neighbour" in said


def test_another_run_counts_as_its_caller(unitbox, policy):
    callers = "[Policy]\nAllowUsers=tester neighbour\n[Network]\n"
    server, client = (policy(callers + line).stem for line in (f"Publish={PORT}:8000", f"HostPort={PORT}"))
    run = start_ready(unitbox, "--policy", server, *inner_server(), user="tester")
    script = f"exec 3<>/dev/tcp/127.0.0.1/{PORT}; echo $0 >&3; cat <&3"
    assert [unitbox("run", "--policy", client, "bash", "-c", script, user, user=user).stdout
            for user in ("neighbour", "tester")] == ["", "private"]
    assert finish(run)[0] == ["tester"]


def test_a_peer_that_has_closed_does_not_pass_for_root(unitbox, journal, run_name):
    run = start_ready(unitbox, "-u", run_name, f"-pPublish={PORT}:8000", *inner_server())
    publisher = int(output("systemctl", "show", "-PMainPID", "unitbox-publish-*"))
    assert publisher > 0
    os.kill(publisher, signal.SIGSTOP)
    try:
        for reset in 0, 1:
            with connect("neighbour") as connection:
                connection.sendall(b"neighbour")
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
                source = connection.getsockname()
        # Root happens to get the port that the reset has freed.
        successor = socket.create_connection(("127.0.0.1", PORT), 60, source)
        successor.sendall(b"root")
        successor.shutdown(socket.SHUT_WR)
    finally:
        os.kill(publisher, signal.SIGCONT)
    with successor:
        assert successor.recv(99) == b"private"
    assert finish(run)[0] == ["root"]
    refused = journal(run_name, "connect-deny")
    assert count(refused) == 2 and {entry["UNITBOX_PEER_UID"] for entry in refused} == {"unknown"}


def test_a_flood_of_refusals_is_counted_and_harms_nothing(unitbox, journal, run_name):
    run = start_ready(unitbox, "-u", run_name, f"-pPublish={PORT}:8000", "-pAuditMax=64K", *inner_server())
    assert {ask("neighbour") for _ in range(2000)} == {None}
    assert ask("root") == "private"
    finish(run)
    refused = journal(run_name, "connect-deny")
    assert count(refused) == 2000 and len(refused) < 12


def test_what_leaves_counts_towards_the_upload_budget(unitbox):
    run = start_ready(unitbox, f"-pPublish={PORT}:8000", "-pUploadMax=1K", *inner_server(reply="x" * 1024))
    assert [ask("root"), ask("root")] == ["x" * 1024, None]
    assert "UploadMax=1K" in finish(run)[1]


def test_an_inner_server_on_ipv6_is_reached(unitbox):
    run = start_ready(unitbox, f"-pPublish={PORT}:8000", *inner_server("::1"))
    assert ask("root") == "private"
    finish(run)


def test_a_pooled_sandbox_takes_the_port_when_it_is_claimed(unitbox, policy, journal):
    def waiting():
        return output("systemctl", "list-units", "--plain", "--no-legend", "--state=start-post",
                      "unitbox-run-*")

    name = policy(f"[Policy]\nPool=1\nAllowUsers=tester\n[Network]\nPublish={PORT}:8000\n").stem
    output("systemctl", "restart", "unitbox-broker.service")
    try:
        pooled = wait_until(waiting).split()[0].removeprefix("unitbox-run-").removesuffix(".service")
        socket.create_server(("127.0.0.1", PORT)).close()
        run = start_ready(unitbox, "--policy", name, *inner_server(), user="tester")
        assert [ask("neighbour"), ask("tester")] == [None, "private"]
        finish(run)
        assert count(journal(pooled, "connect-deny")) == 1
    finally:
        output("systemctl", "stop", "unitbox-broker.service")


def test_nobody_else_answers_for_localhost(unitbox):
    with socket.create_server(("::1", PORT), family=socket.AF_INET6):
        taken = unitbox("run", f"-pPublish={PORT}", "echo", "started")
    assert (taken.status, taken.stdout) == (125, "") and f"port {PORT}" in taken.stderr

    run = start_ready(unitbox, f"-pPublish={PORT}:8000", *inner_server())
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("::1", PORT), family=socket.AF_INET6)
    finish(run)
    wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", PORT)))
