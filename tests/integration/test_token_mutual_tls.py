"""ClientCertificate= and ClientKey=, towards APIs and towards issuers."""

import json
import shutil
import ssl

import pytest

from support.certificates import Authority, Identity
from support.machine import output, wait_until
from support.network import nginx
from support.server import Response
from support.tokens import CALL, OAUTH2, Issuer, require

pytest_plugins = ["support.tokens"]

CERTIFICATE = "Type=client-certificate\nClientCertificate=bank\nAllow=GET api.test/v1/\n"


def both(identity):
    return identity.key.read_text() + identity.certificate.read_text()


def serial(identity):
    return int(identity.certificate.stem, 16)


class Demanding(Identity):
    """A server's identity that takes only clients with a certificate from `authority`."""

    def __init__(self, identity, authority):
        super().__init__(identity.certificate, identity.key)
        self.authority = authority

    def server_context(self):
        context = super().server_context()
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(self.authority.path)
        return context


def shown(request):
    return int(request.connection.getpeercert()["serialNumber"], 16)


@pytest.mark.clients
def test_nginx_sees_each_certificate_only_on_its_own_requests(unitbox, shell, credential, secret, host, ca,
                                                              folder, journal, run_name):
    first, second = ca.issue("first"), ca.issue("second")
    # As exported on Windows, with the chain first.
    secret("bank", "\ufeff" + (ca.path.read_text() + both(first)).replace("\n", "\r\n"))
    secret("second-key", second.key.read_text())
    key = secret("key")
    path = credential(CERTIFICATE, f"""
        Allow=POST api.test/pay body.amount<=10
        [Credential second]
        Type=static
        Secret=key
        Variable=TOKEN
        ClientCertificate={second.certificate}
        ClientKey=second-key
        Allow=GET api.test/v2/
        Allow=GET api.test/v1/shared
        [Network]
        Allow=api.test/open
        Allow=POST api.test/pay
    """)
    settings = f"""
        ssl_client_certificate {ca.path}; ssl_verify_client optional;
        if ($http_authorization = "Bearer {key}") {{ set $keyed keyed; }} uninitialized_variable_warn off;
        return 200 "$connection 0$ssl_client_serial $keyed\\n";"""
    own = '-H "Authorization: Bearer $TOKEN"'
    requests = [("/v1/a", "", first), ("/open", "", None), ("/v2/a", own, second), ("/v2/a", "", second),
                ("/v1/shared", own, second), ("/v1/shared", "", first), ("/pay", "-d amount=10", first),
                ("/pay", "-d amount=11", None), ("/open", "", None)]
    # One connection of the agent's carries them all.
    script = "".join("curl " + " --next ".join(f"-sS {version} {options} https://api.test{place}"
                                               for place, options, _ in requests) + "\n"
                     for version in ("--http1.1", "--http2"))

    with nginx(folder, ca.issue("api.test"), host("api.test"), settings=settings):
        result = shell(path, script + "curl -sS https://api.test/v3/; env >&2")
    *lines, refusal = result.stdout.split("\n", 2 * len(requests))
    seen = [line.split(" ") for line in lines]
    expected = [(serial(identity) if identity else 0, options == own) for _, options, identity in requests]
    assert [(int(number, 16), bool(keyed)) for _, number, keyed in seen] == expected * 2, result
    assert len({connection for connection, _, _ in seen}) == 6
    assert "no rule allows it" in refusal and "PRIVATE KEY" not in result.stderr

    used = {(entry["UNITBOX_PATH"], entry.get("UNITBOX_CREDENTIAL"))
            for entry in journal(run_name, "request")}
    assert {("/v1/a", "main"), ("/v2/a", "second"), ("/open", None)} <= used
    assert "client certificate bank" in unitbox("check", path).stdout
    assert [json.loads(unitbox("why", "--json", path, f"api.test{place}").stdout).get("certificate")
            for place in ("/v1/a", "/v2/a", "/open")] == ["main", "second", None]


@pytest.mark.clients
def test_nginx_demands_a_certificate(unitbox, credential, secret, host, ca, folder):
    secret("bank", both(ca.issue("client")))
    path = credential(CERTIFICATE, "[Network]\nAllow=api.test/open\n[Policy]\nAllowUsers=tester")
    settings = f"ssl_client_certificate {ca.path}; ssl_verify_client on; return 200 $ssl_client_verify;"

    with nginx(folder, ca.issue("api.test"), host("api.test"), settings=settings):
        result = unitbox("run", "--policy", path.stem, "curl", "-sS", "https://api.test/v1/a",
                         "https://api.test/open", user="tester")
    assert result.stdout.startswith("SUCCESS<html>") and "No required SSL certificate" in result.stdout


def test_token_is_bound_to_the_certificate(session, credential, secret, serve, ca, run_name, journal):
    """RFC 8705. The stop stage has to show the certificate too."""
    client = ca.issue("client")

    class BindingIssuer(Issuer):
        def authenticate(self, request, fields):
            require(shown(request) == serial(client) and fields.get("client_id") == "agent" and
                    "Authorization" not in request.headers, "invalid_client")

    issuer = BindingIssuer(None)
    serve("auth.test", issuer, identity=Demanding(ca.issue("auth.test"), ca))
    serve("api.test",
          lambda request: issuer.api(request) if shown(request) == serial(client) else Response(401),
          identity=Demanding(ca.issue("api.test"), ca))
    secret("bank", ca.path.read_text().strip() + both(client))
    running = session(credential(OAUTH2, "Secret=\nClientAuth=tls\nClientCertificate=bank",
                                 "[Network]\nAllow=api.test/open"))

    assert running.ask(CALL) == "ok"
    assert "the server wants a client certificate" in running.ask("curl -sS https://api.test/open")
    output("systemctl", "kill", "--signal=KILL", f"unitbox-token-{run_name}")
    assert running.end()[0] == 125 and issuer.live() == []
    loaded = journal(run_name, "token-issue")[0]
    digest = output("openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", client.certificate)
    assert loaded["UNITBOX_FINGERPRINT"] == digest.split("=")[1].strip().replace(":", "").lower()


def test_bad_certificates_are_explained(unitbox, credential, secret, serve, ca, folder):
    def call(*lines):
        result = unitbox("run", "--policy", credential(CERTIFICATE, *lines), "curl", "-sS",
                         "https://api.test/v1/")
        return result.status, result.stdout + result.stderr

    serve("api.test", identity=Demanding(ca.issue("api.test"), ca))
    good = ca.issue("client")
    output("sh", "-ec", f"""
        openssl pkey -in {good.key} -aes128 -passout pass:word -out locked
        openssl ec -in {good.key} -aes128 -passout pass:word -out locked-old
        openssl pkcs12 -export -inkey {good.key} -in {good.certificate} -passout pass:word -out p12
        openssl req -new -key {good.key} -subj /CN=old | openssl x509 -req -key {good.key} -days 0 -out old
    """, cwd=folder)
    made = {name: (folder / name).read_text() for name in ("locked", "locked-old", "old")}
    for text, status, expected in [
        (both(good).replace("-\n-", "--").replace("\n", "\n  "), 0, "ok\n"),
        (made["old"] + both(good) + made["old"], 0, "ok\n"),
        (made["locked"] + good.certificate.read_text(), 125, "the private key has a passphrase"),
        (made["locked-old"] + good.certificate.read_text(), 125, "the private key has a passphrase"),
        ((folder / "p12").read_bytes(), 125, "`openssl pkcs12 -in FILE -noenc` converts"),
        (both(Authority(folder).issue("stranger")), 0, "the server refused the client certificate"),
        (both(ca.issue("client", expired=True)), 125, "its client certificate expired at"),
        (good.certificate.read_text(), 125, "ClientKey= names one in another file"),
        (good.key.read_text() + ca.path.read_text(), 125, "no PEM certificate that belongs to the key"),
    ]:
        secret("bank", text)
        found = call()
        assert found[0] == status and expected in found[1], found

    shutil.copyfile(good.key, folder / "key")
    status, said = call(f"ClientCertificate={good.certificate}\nClientKey={folder}/key")
    assert status == 125 and "ClientKey=: every user of this host can read" in said


def test_second_method_gets_no_certificate_beyond_its_rules(shell, credential, secret, serve, ca):
    """Neither by a rule whose condition fails, nor while the request waits for its budget."""
    secret("bank", both(ca.issue("client")))
    api = serve("api.test", identity=Demanding(ca.issue("api.test"), ca))
    path = credential(CERTIFICATE, """
        Allow=POST api.test/
        Allow=POST,DELETE api.test/own
        Allow=POST,DELETE api.test/draft header.X-Draft=yes
        [Network]
        Allow=api.test
        [Budget calls]
        Match=api.test/counted
        RequestsMax=9
        Per=policy
        Window=1d""")
    shell(path, """for version in --http1.1 --http2; do for place in own draft counted; do
        curl -sS $version --json '{"_method": "DELETE"}' "https://api.test/$place"; done; done""")
    assert [request.path for request in api.requests if b"DELETE" in request.body] == ["/own"] * 2


def test_certificate_keeps_to_its_rules(unitbox, session, credential, secret, serve, ca):
    """An approval, a second method in the body, and two credentials in one request."""
    first, second = ca.issue("first"), ca.issue("second")
    secret("bank", both(first))
    secret("second", both(second))
    secret("key")
    api = serve("api.test", lambda request: Response(200, str(shown(request))),
                identity=Demanding(ca.issue("api.test"), ca))
    keyed = ("[Credential {0}]\nType=static\nSecret=key\nVariable={0}\nHeader=X-{0}\nClientCertificate={1}\n"
             "Allow=GET api.test/both").format
    running = session(credential(
        CERTIFICATE, "Allow=POST api.test/post\nAllow=POST,DELETE api.test/delete\nAsk=PUT api.test/ask",
        keyed("A", "second"), keyed("B", "second"), keyed("C", "bank"), "[Network]\nAllow=api.test/post"))

    override = """curl -sS --json '{"_method": "DELETE"}' https://api.test"""
    assert running.ask(f"{override}/delete") == str(serial(first))
    running.ask(f"{override}/post")
    assert not any(request.path == "/post" and b"DELETE" in request.body for request in api.requests)

    two = 'curl -sS -H "X-A: $A" -H "X-{0}: ${0}" https://api.test/both'.format
    assert running.ask(two("B")) == str(serial(second))
    assert "different client certificates" in running.ask(two("C"))

    running.ask("curl -sS -X PUT https://api.test/ask >answer 2>&1 &")
    question = wait_until(lambda: json.loads(unitbox("pending", "--json").stdout))[0]["id"]
    assert unitbox("approve", question).status == 0
    assert wait_until(lambda: running.ask("cat answer")) == str(serial(first))
    assert running.end()[0] == 0


def test_reload_rotates_a_certificate(unitbox, session, credential, secret, serve, ca, run_name):
    first, second = ca.issue("first"), ca.issue("second")
    serve("api.test", lambda request: Response(200, f"{shown(request)}\n"),
          identity=Demanding(ca.issue("api.test"), ca))
    secret("bank", both(first))
    shell = session(credential(CERTIFICATE))
    mismatched = first.key.read_text() + second.certificate.read_text()
    for text, status, held in (both(first), 0, first), (mismatched, 1, first), (both(second), 0, second):
        secret("bank", text)
        assert unitbox("reload", run_name).status == status
        assert shell.ask("curl -sS https://api.test/v1/a") == str(serial(held))
    assert shell.end()[0] == 0
