"""`unitbox reload`."""

import json
import os
import shutil
import threading

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from support.content import pending
from support.machine import output, wait_until
from support.network import python, tcp_server
from support.runs import status
from support.server import Response
from support.tokens import CALL, OAUTH2, Issuer, Session, bearer, form, pem, results

pytest_plugins = ["support.tokens", "support.users"]

STATIC = "Type=static\nSecret=key\nVariable=TOKEN\nAllow=api.test\n"


def code(url, options=""):
    return f"curl -so /dev/null -w '%{{http_code}} ' {options} https://{url}; "


def edit(path, old, new=""):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def reload(unitbox, *words, **options):
    result = unitbox("reload", *words, **options)
    assert result.status == 0, result
    return result.stderr


def replace_secret(name, value, encrypted=False):
    """As a new file, which a descriptor of the old one does not show."""
    path = f"/etc/credstore{'.encrypted' * encrypted}/{name}"
    if encrypted:
        value = output("systemd-creds", "encrypt", "--with-key=host", f"--name={name}", "-", "-", input=value)
    with open(os.open(path + ".new", os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(value)
    os.rename(path + ".new", path)


def test_a_run_keeps_what_both_policies_allow(unitbox, policy, serve, ca, run_name, journal):
    for name in "api", "gone", "new", "live", "given":
        serve(f"{name}.test")
    path = policy(f"""
        [Limits]
        UploadMax=1G
        [Network]
        AllowPrivate=127.0.0.0/8
        TrustCA={ca.path}
        Allow=api.test
        Allow=gone.test
        Deny=api.test/v1/old
    """)
    shell = Session(unitbox.start("run", "-u", run_name, "--policy", path.name, "-pAllow=given.test", "sh",
                                  cwd=path.parent))
    assert unitbox("allow", run_name, "live.test").status == 0
    probes = (code("api.test/v1/a") + code("api.test/v2") + code("api.test/v1/denied") + code("gone.test") +
              code("api.test/v1/old") + code("new.test") + code("live.test") + code("given.test") +
              code("api.test/pay", "-d amount=10") + code("api.test/pay", "-d amount=11"))
    before, after = "200 200 200 200 403 000 200 200 200 200", "200 403 403 000 403 000 200 200 200 403"
    assert shell.ask(probes) == before
    assert "policy_state" not in status(unitbox, run_name)
    assert "is up to date" in reload(unitbox, run_name)

    original = path.read_text()
    narrowed = original.split("Allow=api")[0].replace("1G", "2G") + (
        "Allow=GET api.test/v1/\nAllow=POST api.test/pay body.amount<=10\nAllow=new.test\n"
        "Deny=api.test/v1/denied\nAsk=GET api.test/v1/asked\n")
    path.write_text(narrowed + "Alow=typo.test\n")
    broken = unitbox("reload", run_name)
    assert broken.status == 1 and "nothing has changed" in broken.stderr and "Alow=" in broken.stderr
    assert shell.ask(probes) == before

    path.write_text(narrowed)
    assert "(changed)" in unitbox("list").stdout and "has changed" in unitbox("status", run_name).stdout
    [report] = json.loads(unitbox("reload", "--json", "--policy", path.stem).stdout)
    assert report["applied"] == ["Allow=api.test is removed", "Allow=gone.test is removed",
                                 "Deny=api.test/v1/denied is added", "Ask=GET api.test/v1/asked is added"]
    assert [line.split(" ")[0] for line in report["unapplied"]] == [
        "UploadMax=", "Allow=new.test", "Deny=api.test/v1/old", "the"]
    assert "`unitbox allow` stay" in report["unapplied"][-1]
    assert shell.ask(probes) == after
    assert status(unitbox, run_name)["policy_state"] == "partly-reloaded"
    entry = journal(run_name, "policy-change")[-1]
    assert [entry[f"UNITBOX_{name}"] for name in ("KEY", "CALLER", "APPLIED")] == [
        "Reload", "0", report["applied"]]

    shell.ask(f" ({code('api.test/v1/asked')} echo) >asked &")
    assert unitbox("approve", pending(unitbox)[0]["id"]).status == 0
    assert shell.ask("until [ -s asked ]; do sleep 0.02; done; cat asked") == "200"

    path.write_text(original)
    assert "not applied: Allow=gone.test is new" in reload(unitbox)
    assert shell.ask(probes) == after
    assert unitbox("allow", run_name, "gone.test").status == 0
    assert shell.ask(code("gone.test")) == "200"

    path.unlink()
    assert "is gone, so the run loses its network" in reload(unitbox, run_name)
    assert set(shell.ask(probes).split()) == {"000"}
    assert "lost its policy" in unitbox("allow", run_name, "api.test").stderr
    assert shell.end()[0] == 0


def test_what_is_under_way_is_cut_if_it_is_no_longer_allowed(unitbox, policy, serve, host, ca, run_name):
    over = threading.Event()

    def drip():
        yield "first\n"
        over.wait(30)
        yield "second\n"

    def greet(link):
        link.sendall(b"first\n")
        over.wait(30)
        link.sendall(b"second\n")

    serve("api.test", lambda request: Response(200, drip()))
    host("private.test", "127.6.0.1")
    serve("private.test", lambda request: Response(200, drip()))
    kept = "Allow=private.test\nAllow=tcp://raw.test:7\nAllow=api.test/if query.a=1\n"
    lost = "Allow=api.test\nAllow=tcp://raw.test:8\nHostPort=4007\nAllowPrivate=127.6.0.0/16\n"
    path = policy(f"[Network]\nAllowPrivate=127.1.0.0/16\nTrustCA={ca.path}\n{kept}{lost}")
    curl = "curl -sN https://"
    fetches = {"spared": curl + "api.test/v1/a", "if": curl + "api.test/if?a=1",
               "removed": curl + "api.test/v2", "denied": curl + "api.test/v1/denied",
               "private": curl + "private.test",
               **{name: f"bash -c 'cat </dev/tcp/{place}'" for name, place in [
                   ("tunnel", "raw.test/7"), ("closed", "raw.test/8"), ("port", "127.0.0.1/4007")]}}

    with tcp_server(host("raw.test"), 7, greet), tcp_server(host("raw.test"), 8, greet), \
            tcp_server("127.0.0.1", 4007, greet):
        shell = Session(unitbox.start("run", "-u", run_name, "--policy", path, "sh"))

        def fetch(name):
            return f" ({fetches[name]} 2>/dev/null; echo end) >./{name} 2>&1 & "

        shell.ask("".join(map(fetch, fetches)) +
                  f"for f in {' '.join(fetches)}; do until [ -s $f ]; do sleep 0.02; done; done")
        edit(path, lost, "Allow=api.test/v1/\nDeny=api.test/v1/denied\n")
        assert "cut 5 transfers" in reload(unitbox, run_name)
        over.set()
        for _ in "under way", "new":
            whole = [name for name in fetches if "second" in shell.ask(
                f"until grep -q end ./{name}; do sleep 0.02; done; cat ./{name}")]
            assert whole == ["spared", "if", "tunnel"]
            shell.ask("rm ./*; " + "".join(map(fetch, fetches)))
        shell.end()


def test_a_changed_secret_in_a_path_closes_the_old_one(unitbox, policy, serve, ca, run_name):
    serve("hooks.test")
    path = policy(f"[Network]\nAllowPrivate=127.0.0.0/8\nTrustCA={ca.path}\nAllow=hooks.test/"
                  "{secret:first-value}\n")
    shell = Session(unitbox.start("run", "-u", run_name, "--policy", path, "sh"))
    assert shell.ask(code("hooks.test/first-value")) == "200"
    edit(path, "first-value", "other-value")
    said = reload(unitbox, run_name)
    assert "the secret in the path" in said and "-value" not in said
    assert shell.ask(code("hooks.test/first-value") + code("hooks.test/other-value")) == "403 403"
    shell.ask("getent hosts other-value.test; echo asked")
    shell.end()
    audit = unitbox("audit", run_name).stdout
    assert "look-up of {secret}.test" in audit and "-value" not in audit


def test_a_static_key_is_rotated_under_load(unitbox, credential, secret, serve, run_name, journal):
    keys = [secret("key")]
    valid = set(keys)
    server = serve("api.test",
                   lambda request: Response(200 if bearer(request) in valid else 401, " ".join(keys)))
    process = unitbox.start("run", "-u", run_name, "--policy", credential(STATIC), *python("""
        import http.client, threading
        statuses, bodies, going = set(), set(), True

        def load():
            link = http.client.HTTPSConnection("api.test")
            while going:
                link.request("POST", "/", "x", {"Authorization": "Bearer " + os.environ["TOKEN"]})
                reply = link.getresponse()
                statuses.add(reply.status)
                bodies.add(reply.read().decode())

        threads = [threading.Thread(target=load) for _ in range(8)]
        for thread in threads:
            thread.start()
        input()
        alive, going = sum(thread.is_alive() for thread in threads), False
        for thread in threads:
            thread.join()
        print(alive, *statuses, *bodies)"""))

    def await_requests():
        count = len(server.requests) + 40
        wait_until(lambda: len(server.requests) > count)

    for length in 12, 40, 8, 12, 20:
        await_requests()
        key = f"secret-{os.urandom(length).hex()}"
        valid.add(key)
        replace_secret("key", key)
        assert "[Credential main] has its new secrets" in reload(unitbox, run_name)
        keys.append(key)
        wait_until(lambda: {bearer(request) for request in server.requests[-40:]} == {key})
    await_requests()
    said = process.communicate("\n")[0]
    assert said.split()[:2] == ["8", "200"] and "401" not in said.split() and "secret-" not in said
    assert results(journal(run_name, "token-issue")) == ["issued"] + ["rotated"] * 5


def test_secrets_of_each_origin_and_their_failures(unitbox, policy, secret, user_secret, write_file, serve,
                                                   ca, folder, run_name):
    server = serve("api.test")
    sealed = write_file("/etc/credstore.encrypted/sealed", "", 0o600)
    replace_secret("sealed", "sealed-value-1", encrypted=True)
    secret("plain", "plain-value-1"), secret("renamed", "renamed-value"), user_secret("mine", "user-value-1")
    names = {"A": "plain", "B": "sealed", "C": "user:mine", "D": "caller:given"}
    head = f"[Policy]\nAllowUsers=tester\n[Network]\nAllowPrivate=127.0.0.0/8\nTrustCA={ca.path}\n"
    path = policy(head + "".join(
        f"[Credential {key}]\nType=static\nSecret={name}\nVariable={key}\nAllow=api.test\n"
        for key, name in names.items()))
    given = write_file(folder / "given", "given-value")
    shell = Session(unitbox.start("run", "-u", run_name, "--policy", path.stem, f"--secret=given={given}",
                                  "sh", user="tester"))

    def sent():
        server.requests.clear()
        shell.ask("".join(code("api.test", f'-H "Authorization: Bearer ${key}"') for key in names))
        return [bearer(request) for request in server.requests]

    first = ["plain-value-1", "sealed-value-1", "user-value-1", "given-value"]
    assert sent() == first
    user_secret("mine", "user-value-2")
    edit(path, "Secret=plain", "Secret=renamed")
    sealed.write_text("damaged")
    result = unitbox("reload", run_name, user="tester")
    assert result.status == 1 and "cannot decrypt" in result.stderr and sent() == first
    assert "no run named" in unitbox("reload", run_name, user="neighbour").stderr

    replace_secret("sealed", "sealed-value-2", encrypted=True)
    assert reload(unitbox, run_name, user="tester").count("has its new secrets") == 3
    second = ["renamed-value", "sealed-value-2", "user-value-2", "given-value"]
    assert sent() == second and "policy_state" not in json.loads(unitbox("list", "--json").stdout)[-1]

    replace_secret("renamed", "x")
    result = unitbox("reload", "--policy", path.stem)
    assert result.status == 1 and "[Credential A] keeps its old secrets" in result.stderr and sent() == second

    replace_secret("renamed", "for-another-header")
    edit(path, "Variable=A", "Variable=A\nHeader=X-Key")
    edit(path, "[Credential C]\nType=static\nSecret=user:mine\nVariable=C\nAllow=api.test\n")
    said = reload(unitbox, user="tester")
    assert "[Credential A] has other settings" in said and "[Credential C] is removed" in said
    assert sent() == [*second[:2], "given-value"]

    edit(path, "AllowUsers=tester", "AllowUsers=neighbour")
    assert "no longer names user" in reload(unitbox, "--policy", path.stem) and sent() == []
    assert shell.end()[0] == 0


@pytest.mark.once
def test_a_new_secret_is_held_back_where_the_policy_would_not_send_it(unitbox, credential, secret, serve, ca,
                                                                      session, folder, run_name):
    def key_after_reload(words):
        assert words in reload(unitbox, run_name)
        shell.ask(CALL)
        return bearer(server.requests[-1])

    server = serve("api.test")
    first, other = secret("key"), secret("other")
    text = credential(STATIC).read_text()
    path = folder / "temporary.policy"
    path.write_text(text)
    shell = session(path)

    path.unlink()
    result = unitbox("reload", run_name)
    assert result.status == 1 and "nothing has changed" in result.stderr and "is gone" in result.stderr
    os.mkfifo(path)
    assert "policy_state" not in status(unitbox, run_name)
    assert "cannot be read again" in unitbox("reload", run_name).stderr

    path.unlink()
    renamed = text.replace("Secret=key", "Secret=other")
    path.write_text(renamed)
    shutil.chown(path, "tester")
    assert key_after_reload("only a new run can take") == first
    shutil.chown(path, "root")
    path.write_text(renamed + "[Budget calls]\nMatch=api.test\nRequestsMax=1\n")
    assert key_after_reload("only a new run can take") == first
    path.write_text(renamed.replace(f"TrustCA={ca.path}", ""))
    assert key_after_reload("a TrustCA= that is removed") == first
    path.write_text(renamed)
    assert key_after_reload("has its new secrets") == other
    shell.end()


@pytest.mark.once
def test_a_program_mints_with_the_new_secret_while_the_run_is_paused(unitbox, credential, secret, serve,
                                                                     session, run_name):
    server = serve("api.test")
    secret("key")
    shell = session(credential(STATIC.replace("static", "exec"), "Command=/bin/sed s/^/from-/\nLifetime=1h"))
    assert unitbox("pause", run_name).status == 0
    replace_secret("key", "second-value")
    assert "has its new secrets" in reload(unitbox, run_name)
    assert unitbox("resume", run_name).status == 0
    shell.ask(CALL)
    shell.end()
    assert bearer(server.requests[0]) == "from-second-value"


def test_a_token_is_minted_with_the_new_secret_and_revoked_with_its_credential(
        unitbox, credential, secret, serve, session, run_name, journal):
    issuer = Issuer(secret("client"))
    serve("auth.test", issuer)
    api = serve("api.test", issuer.api)
    path = credential(OAUTH2)
    shell = session(path)
    assert "up to date" in reload(unitbox, run_name) and len(issuer.live()) == 1

    replace_secret("client", "not-known-to-the-issuer")
    result = unitbox("reload", run_name)
    assert result.status == 1 and "invalid_client" in result.stderr and shell.ask(CALL) == "ok"
    issuer.secret = "known-to-the-issuer"
    replace_secret("client", issuer.secret)
    reload(unitbox, run_name)
    assert shell.ask(CALL) == "ok" and [bearer(request) for request in api.requests] == issuer.live()

    path.write_text(path.read_text().split("[Credential")[0] + "Allow=api.test\n")
    reload(unitbox, run_name)
    assert issuer.live() == [] and "no longer has credential 'main'" in shell.ask(CALL)
    assert shell.end()[0] == 0
    assert results(journal(run_name, "token-issue")) == ["issued", "failed", "rotated"]
    assert results(journal(run_name, "token-revoke")) == ["unconfirmed"] * 2


def test_a_signing_key_and_a_refresh_token_are_rotated(unitbox, credential, secret, serve, session, run_name):
    sent = []

    def refresh(request):
        sent.append(form(request)["refresh_token"])
        return Response(200, {"access_token": f"access-token-{len(sent)}", "token_type": "Bearer",
                              "refresh_token": f"successor-{len(sent)}", "expires_in": 600})

    serve("auth.test", refresh)
    api = serve("api.test")
    keys = [ec.generate_private_key(ec.SECP256R1()) for _ in range(2)]
    secret("signing", pem(keys[0])), secret("refresh", "first-refresh-token")
    path = credential("Type=jwt\nSecret=signing\nKeyID=one\nIssuer=us\nAudience=api\nVariable=TOKEN\n"
                      "Allow=api.test/v1/\n[Credential user]\nType=oauth2\nGrant=refresh-token\n"
                      "TokenURL=https://auth.test/token\nClientID=agent\nClientAuth=none\n"
                      "RefreshToken=refresh\nVariable=OTHER\nAllow=api.test/v2/\n")
    shell = session(path)
    replace_secret("signing", pem(keys[1])), replace_secret("refresh", "second-refresh-token")
    edit(path, "KeyID=one", "KeyID=two")
    assert reload(unitbox, run_name).count("has its new secrets") == 2
    shell.ask(CALL + "; " + code("api.test/v2/", '-H "Authorization: Bearer $OTHER"'))
    shell.end()
    signed, access = map(bearer, api.requests)
    assert jwt.get_unverified_header(signed)["kid"] == "two"
    assert jwt.decode(signed, keys[1].public_key(), ["ES256"], audience="api")["iss"] == "us"
    assert access == "access-token-2" and sent == ["first-refresh-token", "second-refresh-token"]


def test_the_login_to_a_company_proxy_is_rotated(unitbox, policy, secret, host, run_name):
    heads = []

    def refuse(link):
        heads.append(link.recv(4096))
        link.sendall(b"HTTP/1.1 407 No\r\n\r\n")

    host("api.test")
    secret("company", "robot:old")
    path = policy("[Network]\nAllowPrivate=127.0.0.0/8\nAllow=api.test\nUpstreamProxy=http://127.3.0.2:3128\n"
                  "UpstreamProxySecret=company\n")
    with tcp_server("127.3.0.2", 3128, refuse):
        shell = Session(unitbox.start("run", "-u", run_name, "--policy", path, "sh"))
        shell.ask(code("api.test"))
        replace_secret("company", "robot:new")
        assert "UpstreamProxySecret= has its new secret" in reload(unitbox, run_name)
        shell.ask(code("api.test"))
        shell.end()
    assert b"Basic cm9ib3Q6b2xk" in heads[0] and b"Basic cm9ib3Q6bmV3" in heads[-1]


@pytest.mark.once
def test_pools_hand_out_no_stale_secret(unitbox, credential, write_file, serve):
    server = serve("api.test")
    write_file("/etc/credstore.encrypted/key", "", 0o600)
    replace_secret("key", "pooled-value-1", encrypted=True)
    name = credential(STATIC, "[Policy]\nPool=1\n").stem

    def start_warm():
        """It may miss the pool first, which that then replaces."""
        wait_until(lambda: json.loads(unitbox("pool", "--json").stdout)[0]["ready"])
        shell = Session(unitbox.start("run", "--policy", name, "--tenant", "acme", "-pDeny=x.test", "sh"))
        shell.ask(CALL)
        if json.loads(unitbox("list", "--json", "--policy", name).stdout)[0].get("warm"):
            return shell
        shell.end()

    output("systemctl", "restart", "unitbox-broker.service")
    try:
        shell = wait_until(start_warm)
        wait_until(lambda: json.loads(unitbox("pool", "--json").stdout)[0]["ready"])
        server.requests.clear()
        replace_secret("key", "pooled-value-2", encrypted=True)
        assert unitbox("run", "--policy", name, "sh", "-c", CALL).status == 0
        assert reload(unitbox, "--tenant", "acme").endswith("[Credential main] has its new secrets\n")
        shell.ask(CALL)
        shell.end()
        wait_until(start_warm).end()
        assert {bearer(request) for request in server.requests} == {"pooled-value-2"}
    finally:
        output("systemctl", "stop", "unitbox-broker.service")
