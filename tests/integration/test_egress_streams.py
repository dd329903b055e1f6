"""Bodies and tunnels that are long, slow, large or cut short."""

import hashlib
import itertools
import queue
import socket
import struct
import time

import pytest
from support.machine import SANITIZE
from support.network import granting, peak_own_memory, proxy_pid, python, tcp_server
from support.server import Response

VERSIONS = ["--http1.1", "--http2"]
MIB = 1 << 20


def abort(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


@pytest.mark.parametrize("version", VERSIONS)
def test_each_event_arrives_at_once_and_an_abort_is_an_error(unitbox, serve, ca, version):
    events = queue.Queue()

    def stream(request):
        request.connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for event in iter(events.get, None):
            request.connection.sendall(b"%x\r\n%b\r\n" % (len(event), event))

    serve("api.test", stream)
    run = unitbox.start("run", *granting(ca, "Allow=api.test"), "curl", "-sN", version, "https://api.test/")
    for event in "data: 1\n", "data: 2\n":
        events.put(event.encode())
        assert run.stdout.readline() == event
    events.put(None)
    assert run.wait(30) in (18, 56, 92)


@pytest.mark.parametrize("version", VERSIONS)
def test_large_bodies_pass_whole_in_flat_memory(unitbox, serve, ca, run_name, version):
    block = hashlib.shake_128(b"seed").digest(MIB)
    server = serve("api.test", lambda request: Response(200, itertools.repeat(block, 48) if
                                                        request.method == "GET" else "stored\n"))
    run = unitbox.start("run", "-u", run_name, *granting(ca, "Allow=api.test"), "sh", "-c", f"""
        curl -sS {version} https://api.test/ | (sleep 0.3; curl -sS {version} -T - https://api.test/)
        read -r _""")
    assert run.stdout.readline() == "stored\n"
    assert SANITIZE or peak_own_memory(proxy_pid(run_name)) < 12 * MIB
    run.communicate("\n", timeout=30)
    assert server.requests[1].body == block * 48


def test_a_server_may_answer_while_a_large_body_is_queued_for_it(unitbox, host, ca):
    """By then the HTTP/2 window has grown, so megabytes wait in the proxy."""
    def answer_late(connection):
        with context.wrap_socket(connection, server_side=True) as tls:
            reader = tls.makefile("rb")
            while reader.readline().strip():
                pass
            reader.read(16 * MIB)
            for _ in range(8):
                time.sleep(0.03)
                tls.sendall(b"HTTP/1.1 102 Processing\r\n\r\n")
                reader.read(2 * MIB)
            tls.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone")

    context = ca.issue("api.test").server_context()
    with tcp_server(host("api.test"), 443, answer_late):
        result = unitbox("run", *granting(ca, "Allow=api.test"), "sh", "-c",
                         "truncate -s 32M body; curl -sS --http2 -T body https://api.test/")
    assert result.stdout == "done", result.stderr


def test_continue_and_early_refusal(unitbox, serve, ca):
    server = serve("api.test")
    result = unitbox("run", *granting(ca, "Allow=POST api.test/yes"), *python("""
        def post(path, expect, body):
            s = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)),
                                                         server_hostname="api.test")
            s.sendall(b"POST %b HTTP/1.1\\r\\nHost: api.test\\r\\n%bContent-Length: %d\\r\\n\\r\\n"
                      % (path, b"Expect: 100-continue\\r\\n" * expect, len(body)))
            reply = s.makefile("rb")
            if expect:
                print(status := reply.readline().split()[1].decode())
                if status != "100":
                    return
                reply.readline()
            s.sendall(body)
            print(reply.readline().split()[1].decode())

        post(b"/yes", True, b"body")
        post(b"/no", True, b"body")
        post(b"/no", False, bytes(20 << 20))
    """))
    assert result.stdout.split() == ["100", "200", "403", "403"]
    assert [request.body for request in server.requests] == [b"body"]


def test_tunnels_keep_half_closes_and_aborts(unitbox, host, serve, ca):
    def converse(connection):
        connection.sendall(b"ready\n")
        heard = connection.makefile("rb").read()
        connection.sendall(hashlib.sha256(heard).digest() + heard)

    def break_off(connection):
        connection.recv(1)
        abort(connection)

    serve("plain.test", tls=False)
    rules = granting(ca, *(f"Allow=tcp://db.test:{port}" for port in (7, 8, 9)), "Allow=http://plain.test")
    with tcp_server(host("db.test"), 7, converse), tcp_server(host("db.test"), 8, break_off):
        result = unitbox("run", *rules, *python("""
            import hashlib

            def say(address, data, greeting=0):
                with socket.create_connection(address) as s:
                    reader = s.makefile("rb")
                    reader.read(greeting)
                    s.sendall(data)
                    s.shutdown(socket.SHUT_WR)
                    return reader.read()

            data = os.urandom(20 << 20)
            print(say(("db.test", 7), data, 6) == hashlib.sha256(data).digest() + data)
            request = b"GET / HTTP/1.1\\r\\nHost: plain.test\\r\\n\\r\\n"
            print(say(("plain.test", 80), request * 2).count(b"ok"))
            for port in 8, 9:
                try:
                    print(say(("db.test", port), b"x"))
                except OSError:
                    print("error")
        """))
    assert result.stdout.split() == ["True", "2", "error", "error"]
    assert "Connection refused" in result.stderr
