"""unitbox secret, and user:NAME."""

import json
import shutil
import signal
import time

import pytest

from support import journal
from support.machine import output, wait_until
from support.network import tcp_server
from support.terminal import Terminal
from support.tokens import CALL
from support.users import SECRETS

pytest_plugins = ["support.tokens", "support.users"]

STATIC = "Type=static\nSecret=user:key\nVariable=TOKEN\nAllow=GET api.test/v1/"
BOTH = "[Policy]\nAllowUsers=tester neighbour"


def stored(user, name="key"):
    """The file of a secret, and the name that it is encrypted under."""
    folder, = SECRETS.glob(output("id", "-u", user).strip() + "-*")
    return folder / name, f"unitbox-{folder.name}-{name}"


def decrypted(user="tester"):
    path, name = stored(user)
    return output("systemd-creds", "decrypt", f"--name={name}", path, "-")


def names(unitbox, user="tester"):
    return [secret["name"] for secret in json.loads(unitbox("secret", "list", "--json", user=user).stdout)]


def test_each_user_gets_its_own_key_and_no_other(unitbox, user_secret, credential, serve):
    start, api, name = time.time(), serve("api.test"), credential(STATIC, BOTH).stem

    def run(user):
        return unitbox("run", "--policy", name, "sh", "-c", f"env; {CALL}", user=user)

    user_secret("key", "\ufeff  first-0123456789 \r\n")
    assert "first-" not in run("tester").stdout
    for user, command in ("neighbour", ": unitbox"), (None, ": sudo unitbox"):
        missing = run(user)
        assert missing.status == 125 and missing.stderr.endswith(f"{command} secret set key\n")
        assert names(unitbox, user) == [] and unitbox("secret", "remove", "key", user=user).status == 1

    user_secret("key", "second-0123456789", "neighbour")
    user_secret("key", "root-0123456789\n", None)
    user_secret("key", "third-0123456789")
    assert [run(user).status for user in ("neighbour", None, "tester")] == [0] * 3
    assert [request.headers["Authorization"] for request in api.requests] == [
        f"Bearer {word}-0123456789" for word in ("first", "second", "root", "third")]

    path, _ = stored("tester")
    assert b"third" not in path.read_bytes() and path.parent.stat().st_mode & 0o77 == 0
    shutil.copy(path, stored("neighbour")[0])
    copied = run("neighbour")
    assert copied.status == 125
    assert "another user; store it again with: unitbox secret set key" in copied.stderr
    assert "-0123456789" not in journal.since(start) and len(api.requests) == 4

    assert names(unitbox) == ["key"] and unitbox("secret", "remove", "key", user="tester").status == 0
    assert names(unitbox) == [] and run("tester").status == 125


@pytest.mark.once
def test_pooled_sandbox_gets_the_key_of_whoever_claims_it(unitbox, user_secret, credential, serve):
    api, name = serve("api.test"), credential(STATIC, BOTH, "Pool=1").stem
    keys = {user: user_secret("key", f"{user}-0123456789", user) for user in ("tester", "neighbour")}
    output("systemctl", "restart", "unitbox-broker.service")
    try:
        for user, key in keys.items():
            wait_until(lambda: json.loads(unitbox("pool", "--json").stdout)[0]["ready"] == 1)
            run = unitbox("run", "--policy", name, "sh", "-c", f"echo $UNITBOX_RUN; {CALL}", user=user)
            assert json.loads(unitbox("status", "--json", run.stdout.split()[0], user=user).stdout)["warm"]
            assert api.requests[-1].headers["Authorization"] == f"Bearer {key}"
    finally:
        output("systemctl", "stop", "unitbox-broker.service")


@pytest.mark.once
def test_login_for_an_upstream_proxy(unitbox, user_secret, policy, host):
    heads = []
    name = policy(f"{BOTH}\n[Network]\nAllow=tcp://db.test:7\nAllowPrivate=127.0.0.0/8\n"
                  f"UpstreamProxy=http://{host('proxy.test')}:3128\nUpstreamProxySecret=user:login").stem
    user_secret("login", "me:sesame\n")
    host("db.test")
    with tcp_server(host("proxy.test"), 3128, lambda connection: heads.append(connection.recv(4096))):
        unitbox("run", "--policy", name, "bash", "-c", "cat </dev/tcp/db.test/7", user="tester")
    assert b"Basic bWU6c2VzYW1l\r\n" in heads[0]


@pytest.mark.once
def test_prompt_takes_what_is_typed_or_pasted_and_shows_none_of_it(unitbox, user_secret):
    def prompt(*pieces):
        terminal = Terminal(unitbox, "set", "key", verb="secret", user="tester")
        terminal.expect("not shown: ")
        for piece in pieces:
            terminal.type(piece)
            time.sleep(0.3 * (piece != pieces[-1]))
        return terminal

    key = "-----BEGIN KEY-----\n" + "a" * 5000 + "\nb\n-----END KEY-----"
    for pieces, wanted in ((["wrong\x15\x1b[200~ sk-1é\x7f2 \x1b[201~\r"], "sk-12"),
                           ([key[:20], key[20:].replace("\n", "\r\n") + "\r"], key)):
        terminal = prompt(*pieces)
        assert terminal.expect("Stored").strip() == "" and terminal.end() == 0 and decrypted() == wanted
    assert prompt("half\x03").end() == -signal.SIGINT and decrypted() == key


@pytest.mark.once
def test_bad_input_is_refused_and_not_repeated(unitbox, user_secret):
    def refusal(*arguments, input="text"):
        result = unitbox("secret", *arguments, input=input, user="tester")
        assert result.status == 1 and "sk-ant" not in result.stderr
        return result.stderr

    largest = user_secret("key", "k" * 32768 + "\n").strip()
    assert "give only the name" in refusal("set", "key", "sk-ant-1")
    assert "give only the name" in refusal("set", "key=sk-ant-1")
    for name in "../sk-ant", ".new", "sk-ant" * 20, "":
        assert "a secret's name has" in refusal("set", name) and "name has" in refusal("remove", name)
    assert "empty" in refusal("set", "key", input=" \r\n")
    assert "UTF-16" in refusal("set", "key", input="s\0k\0")
    for size in 32769, 1 << 20:
        assert "larger than 32K" in refusal("set", "key", input="k" * size)
    assert decrypted() == largest

    for number in range(127):
        stored("tester", f"filler-{number}")[0].touch()
    assert "may keep 128 secrets" in refusal("set", "another")
    user_secret("key", "replaced")
    user_secret("another", "text", "neighbour")


@pytest.mark.once
def test_changes_are_audited_without_the_value(unitbox, user_secret, run_name):
    def entries():
        return output("journalctl", "--output=json", f"UNITBOX_SECRET={run_name}")

    user_secret(run_name, "first-0123456789")
    assert [unitbox("secret", "remove", run_name, user="tester").status for _ in range(2)] == [0, 1]
    wait_until(lambda: "removed" in entries())
    assert [[json.loads(line)[f"UNITBOX_{name}"] for name in ("EVENT", "CALLER", "RESULT")]
            for line in entries().splitlines()] == [["secret", "1000", "set"], ["secret", "1000", "removed"]]
    assert "first-" not in entries()
