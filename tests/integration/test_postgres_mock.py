"""postgres:// rules against a scripted server: on every machine, and with what a real one never sends."""

import base64
import hashlib
import hmac
import json
import struct

import pytest

from support.network import tcp_server
from support.postgres import FILES

pytest_plugins = ["support.users"]

PASSWORD = "the-real-password"


def message(kind, body):
    return kind + struct.pack("!I", len(body) + 4) + body


def authentication(code, body=b""):
    return message(b"R", struct.pack("!I", code) + body)


def receive(file, typed=True):
    kind, length = file.read(typed), file.read(4)
    return kind, length and file.read(struct.unpack("!I", length)[0] - 4)


def trusting(peer, file, heard):
    peer.sendall(authentication(0) + message(b"Z", b"I"))
    while (packet := receive(file))[0] == b"Q":
        heard.append(packet[1])
        answer = (b"E", b"C42601\0Mbad\0\0") if b"refused" in packet[1] else (b"C", b"SELECT 0\0")
        peer.sendall(message(*answer) + message(b"Z", b"I"))


def impostor(last):
    def serve(peer, file, heard):
        peer.sendall(authentication(10, b"SCRAM-SHA-256\0\0"))
        heard.append(receive(file)[1])
        peer.sendall(authentication(11, b"r=" + heard[0].rpartition(b"r=")[2] + b"x,s=c2FsdA==,i=4096"))
        heard.append(receive(file)[1])
        peer.sendall(last + authentication(0) + message(b"Z", b"I"))
        heard.append(file.read())

    return serve


@pytest.fixture
def talk(unitbox, policy, secret, host, ca):
    """talk(serve, line…): the answers to the lines of postgres/wire.py, and what the server heard."""
    secret("db", PASSWORD)
    context = ca.issue("db.test").server_context()
    path = policy(f"""
        [Process]
        Environment=PGHOST=db.test PGDATABASE=shop
        [Filesystem]
        ReadOnly={FILES}
        [Network]
        Allow=api.test
        AllowPrivate=127.0.0.0/8
        TrustCA={ca.path}
        [Credential db]
        Type=static
        Secret=db
        User=agent
        Variable=PGPASSWORD
        Allow=postgres://db.test/shop sql.statement=select
    """)

    def run(serve, *lines, greeting=b"S"):
        heard = []

        def accept(plain):
            plain.recv(8)
            plain.sendall(greeting)
            if greeting == b"S":
                with context.wrap_socket(plain, server_side=True) as peer, peer.makefile("rb") as file:
                    receive(file, typed=False)
                    serve(peer, file, heard)

        with tcp_server(host("db.test"), 5432, accept):
            result = unitbox("run", "--policy", path, "python3", FILES / "wire.py",
                             input="".join(f"{json.dumps(line)}\n" for line in ({}, *lines)))
        assert result.status == 0, result
        return [json.loads(line) for line in result.stdout.splitlines()], heard

    run.policy = path
    return run


def test_only_allowed_statements_arrive_and_the_parser_is_replaced(talk, unitbox):
    texts = ["SELECT 1", "DELETE FROM t", "SELECT 1" + "+1" * 100_000, "SELECT * FROM t"]
    answers, heard = talk(trusting, *([["Q", text]] for text in texts))
    assert [answer[0][:6] for answer in answers] == ["ZI", "CSELEC", "E42501", "E42501", "CSELEC"]
    assert heard == [b"SELECT 1\0", *[b"unitbox refused a statement\0"] * 2, b"SELECT * FROM t\0"]

    lines = unitbox("audit", "--output=ocsf", "--policy", talk.policy.stem, "--match=TABLES=*:t").stdout
    events = [json.loads(line) for line in lines.splitlines()]
    assert [(event["query_info"]["query_string"], event["action"]) for event in events][:2] == [
        ("DELETE FROM t", "Denied"), ("SELECT * FROM t", "Allowed")]
    for event in events:
        assert (event["type_uid"], event["database"]) == (600504, {"name": "shop", "type_id": 1})
        assert event["query_info"]["uid"] and {"actor", "src_endpoint"} <= event.keys()


@pytest.mark.parametrize("last", [b"", authentication(12, b"v=AAAA"), authentication(3)])
def test_server_must_prove_that_it_knows_the_password(talk, last):
    [[error, end]], heard = talk(impostor(last))
    assert "did not prove" in error and end == "closed" and PASSWORD not in str(heard)


@pytest.mark.once
def test_password_may_be_a_secret_of_the_callers(talk, user_secret):
    user_secret("db", "stored-0123456789\n", None)
    talk.policy.write_text(talk.policy.read_text().replace("Secret=db", "Secret=user:db"))
    first, last = talk(impostor(b""))[1][:2]

    # The client's proof, as in RFC 5802.
    unproven, _, proof = last.partition(b",p=")
    challenge = b"r=" + first.rpartition(b"r=")[2] + b"x,s=c2FsdA==,i=4096"
    key = hmac.digest(hashlib.pbkdf2_hmac("sha256", b"stored-0123456789", b"salt", 4096), b"Client Key",
                      "sha256")
    signature = hmac.digest(hashlib.sha256(key).digest(),
                            b",".join([first.partition(b",,")[2], challenge, unproven]), "sha256")
    assert base64.b64decode(proof) == bytes(a ^ b for a, b in zip(key, signature))


def test_nothing_counts_that_comes_before_tls(talk):
    [[error, end]], _ = talk(trusting, greeting=b"S" + authentication(0) + message(b"Z", b"I"))
    assert "does not offer TLS" in error and end == "closed"


def test_placeholder_opens_no_web_server(talk, unitbox, serve):
    api = serve("api.test")
    script = 'curl -s https://api.test/; curl -s -H "Authorization: Bearer $PGPASSWORD" https://api.test/'
    result = unitbox("run", "--policy", talk.policy, "sh", "-c", script)
    assert "is only for its database" in result.stdout and len(api.requests) == 1
