"""The types that sign with a private key, checked by PyJWT, and Type=exec."""

import json
import os
import subprocess
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from support.machine import output
from support.server import Response
from support.tokens import CALL, basic, bearer, form, pem, results

pytest_plugins = ["support.tokens"]

RSA = rsa.generate_private_key(65537, 2048)
USED = "Variable=TOKEN\nAllow=GET api.test/v1/"
JWT = f"Type=jwt\nSecret=key\nAudience=ledger\nScope=read customer:${{TENANT}}\n{USED}"


@pytest.mark.parametrize("algorithm, key", [
    ("ES256", ec.generate_private_key(ec.SECP256R1())), ("RS256", RSA),
    ("EdDSA", ed25519.Ed25519PrivateKey.generate()),
])
def test_jwt_verifies_with_the_jwks(unitbox, shell, credential, secret, serve, journal, run_name, algorithm,
                                    key):
    secret("key", pem(key))
    api, path = serve("api.test"), credential(JWT)
    assert shell(path, CALL, "--tenant", "acme").stdout == "ok\n"

    token, [public] = bearer(api.requests[0]), json.loads(unitbox("jwks", path).stdout)["keys"]
    assert "d" not in public and public["kid"] == jwt.get_unverified_header(token)["kid"]
    claims = jwt.decode(token, jwt.PyJWK(public).key, [algorithm], audience="ledger", issuer="unitbox")
    assert (claims["scope"], claims["run"], claims["tenant"]) == ("read customer:acme", run_name, "acme")
    assert claims["exp"] - claims["iat"] in (60, 61)
    [end] = journal(run_name, "token-revoke")
    assert end["UNITBOX_RESULT"] == "irrevocable"
    assert end["UNITBOX_EXPIRES"] >= time.strftime("%FT%TZ", time.gmtime(claims["exp"]))


def test_jwks_of_encrypted_and_unusable_keys(unitbox, shell, credential, secret, write_file):
    secret("key", pem(RSA))
    path = credential(JWT)
    plain = unitbox("jwks", path, "main")

    secret("key", pem(rsa.generate_private_key(65537, 1024)))
    for result in unitbox("jwks", path), shell(path, "true", "--tenant", "acme"):
        assert result.status != 0 and "RSA of 2048" in result.stderr, result

    write_file("/etc/credstore.encrypted/key",
               output("systemd-creds", "encrypt", "--with-key=host", "--name=key", "-", "-", input=pem(RSA)))
    assert plain.status == 0 and unitbox("jwks", path).stdout == plain.stdout


def test_jwt_bearer_with_a_service_account_file(shell, credential, secret, serve):
    def issue(request):
        if request.path == "/revoke":
            return Response(200)
        assert form(request)["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        assertion = form(request)["assertion"]
        claims = jwt.decode(assertion, RSA.public_key(), ["RS256"], audience="https://auth.test/token",
                            issuer="robot@project.test")
        assert jwt.get_unverified_header(assertion)["kid"] == "key-1"
        assert claims["exp"] - claims["iat"] <= 3600
        return Response(200, {"access_token": f"for.{claims['scope']}", "expires_in": 3599,
                              "token_type": "Bearer"})

    secret("account", json.dumps({"type": "service_account", "client_email": "robot@project.test",
                                  "private_key_id": "key-1", "private_key": pem(RSA)}))
    auth, api = serve("auth.test", issue), serve("api.test")
    result = shell(credential(USED, """
        Type=oauth2
        Grant=jwt-bearer
        TokenURL=https://auth.test/token
        RevokeURL=https://auth.test/revoke
        Secret=account
        Scope=https://api.test/auth/read
    """), CALL)

    assert result.status == 0, result
    assert bearer(api.requests[0]) == form(auth.requests[1])["token"] == "for.https://api.test/auth/read"


class GitHub:
    """The installation token endpoints of the REST API, and git's smart HTTP for one repository."""

    def __init__(self, folder):
        self.folder, self.tokens, self.extra = folder, {}, {}

    def api(self, request):
        if (request.method, request.path) == ("POST", "/app/installations/42/access_tokens"):
            return self.create(request)
        if bearer(request) not in self.tokens:
            return Response(401, {"message": "Bad credentials"})
        if (request.method, request.path) == ("DELETE", "/installation/token"):
            del self.tokens[bearer(request)]
            return Response(204)
        return Response(200, self.tokens[bearer(request)])

    def create(self, request):
        claims = jwt.decode(bearer(request), RSA.public_key(), ["RS256"], issuer="Iv1.app")
        assert claims["exp"] <= time.time() + 600 and request.headers["User-Agent"]
        asked, token = json.loads(request.body), f"ghs_{os.urandom(18).hex()}"
        self.tokens[token] = asked
        return Response(201, {
            "token": token, "expires_at": time.strftime("%FT%TZ", time.gmtime(time.time() + 3600)),
            "permissions": asked["permissions"] | {"metadata": "read"}, "repository_selection": "selected",
            "repositories": [{"name": name.title()} for name in asked["repositories"]]} | self.extra)

    def git(self, request):
        if basic(request).removeprefix("x-access-token:") not in self.tokens:
            return Response(401, "", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        command = ["git", "upload-pack", "--stateless-rpc", self.folder]
        if request.method == "GET":
            body = b"001e# service=git-upload-pack\n0000"
            body += subprocess.check_output([*command, "--advertise-refs"])
            return Response(200, body, {"Content-Type": "application/x-git-upload-pack-advertisement"})
        return Response(200, subprocess.check_output(command, input=request.body),
                        {"Content-Type": "application/x-git-upload-pack-result"})


def test_github_app(shell, credential, secret, serve, folder):
    output("git", "init", "-qb", "main", folder)
    output("git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@test", "commit", "-qm", "First",
           "--allow-empty")
    github = GitHub(folder)
    serve("api.test", github.api)
    serve("git.test", github.git)
    secret("app", pem(RSA))
    path = credential(USED, """
        Type=github-app
        URL=https://api.test
        ClientID=Iv1.app
        Installation=42
        Secret=app
        Repositories=billing
        Permissions=contents:read issues:write
        Allow=GET,POST git.test/acme/billing.git/
    """)
    result = shell(path, f"""git clone -q "https://x-access-token:$TOKEN@git.test/acme/billing.git"
        git -C billing log --format=%s; {CALL}""")

    assert result.status == 0, result
    subject, asked = result.stdout.splitlines()
    assert (subject, github.tokens) == ("First", {})
    assert json.loads(asked) == {"repositories": ["billing"],
                                 "permissions": {"contents": "read", "issues": "write"}}

    for github.extra, reason in [({"permissions": {"contents": "write"}}, "'contents:write'"),
                                 ({"repository_selection": "all"}, "did not narrow"),
                                 ({"repositories": [{"name": "payroll"}]}, "'payroll'")]:
        result = shell(path, "true")
        assert result.status == 125 and reason in result.stderr and not github.tokens, result


def test_exec(shell, credential, secret, serve, write_file, folder, ca, journal, run_name):
    api, auth, key = serve("api.test"), serve("auth.test"), secret("key")

    def run(script, *lines):
        program = write_file(folder / "mint", f"#!/bin/sh\n{script}\n", 0o755)
        return shell(credential(USED, f"Type=exec\nSecret=key\nCommand={program}", *lines), CALL)

    result = run("""printf '{"token": "%s", "expires_at": "%s"}' \
        "$(cat) $UNITBOX_RUN $(id -u) $(awk '/CapBnd|NoNewPrivs/ {printf $2}' /proc/self/status)" \
        "$(TZ=Etc/GMT+5 date -Iseconds -d '1 hour')" """,
                 f"RevokeCommand=/usr/bin/curl -fsS --cacert {ca.path} --data-binary @- https://auth.test/")
    assert result.status == 0, result
    given, name, user, confinement = bearer(api.requests[0]).split()
    assert (given, name, confinement) == (key, run_name, "0" * 16 + "1") and user != "0"
    assert auth.requests[0].body.decode() == f"{bearer(api.requests[0])}\n{key}"
    assert results(journal(run_name, "token-revoke")) == ["revoked"]

    assert run("echo plain-line", "Lifetime=1h").status == 0 and bearer(api.requests[1]) == "plain-line"
    for script, reason in [("echo plain-line", "gave no expiry"),
                           ('echo "no luck with $(cat)" >&2; exit 3', "status 3: no luck with [hidden]"),
                           (r"""printf %s '{"token": "12345678\r\nX: y", "expires_in": 9}'""", "one line"),
                           ("yes", "ended with status")]:
        result = run(script)
        assert result.status == 125 and reason in result.stderr, result
