"""Grant=refresh-token, against an issuer that replaces the token at each use."""

import os
import threading
import time
from pathlib import Path

import pytest

from support.machine import output, wait_until
from support.server import Response
from support.tokens import CALL, OAUTH2, Issuer, require
from support.users import SECRETS

pytest_plugins = ["support.tokens", "support.users"]

REFRESH = OAUTH2 + "RevokeURL=\nGrant=refresh-token\nRefreshToken=refresh\n"
STORE = Path("/var/lib/unitbox/refresh-tokens")


class RotatingIssuer(Issuer):
    """A refresh token that comes a second time ends all that descend from it (RFC 9700, section 4.14)."""

    def __init__(self, secret):
        super().__init__(secret)
        self.families, self.lock, self.rotates, self.delay = [], threading.Lock(), True, 0

    def authorize(self):
        self.families.append([f"refresh/{os.urandom(16).hex()}"])
        return self.families[-1][0]

    def authenticate(self, request, fields):
        if self.secret:
            super().authenticate(request, fields)
        else:
            require(fields.get("client_id") == "agent" and "Authorization" not in request.headers,
                    "invalid_client")

    def check_grant(self, fields):
        require(fields.get("grant_type") == "refresh_token", "unsupported_grant_type")

    def issue(self, fields):
        token = fields.get("refresh_token")
        with self.lock:
            family = next((family for family in self.families if token in family), None)
            require(family, "invalid_grant", f"{token} is unknown")
            if token != family[-1]:
                family.clear()
            require(family, "invalid_grant", "reused")
            reply = super().issue(fields)
            if self.rotates:
                family.append(f"refresh/{os.urandom(16).hex()}")
                reply.body["refresh_token"] = family[-1]
        time.sleep(self.delay)
        return reply


@pytest.fixture
def issuer(serve, secret):
    issuer = RotatingIssuer(secret("client"))
    issuer.server = serve("auth.test", issuer)
    serve("api.test", issuer.api)
    secret("refresh", issuer.authorize())
    return issuer


def test_parallel_runs_and_credentials_share_one_token(unitbox, credential, issuer):
    issuer.delay = 0.05
    path = credential(REFRESH, "[Credential second]", REFRESH,
                      "Variable=SECOND\nRefreshToken=/etc/credstore/refresh\n[Policy]\nAllowUsers=tester")
    runs = [unitbox.start("run", "-q", "--policy", path.stem, "sh", "-c", f"{CALL}; env", user=user)
            for user in (None, "tester") * 3]
    seen = [run.communicate(timeout=60) for run in runs]

    assert [stdout.split()[:1] for stdout, _ in seen] == [["ok"]] * 6, seen
    assert len(issuer.families[0]) == 13 and "refresh/" not in str(seen)
    assert not any(b"refresh/" in file.read_bytes() for file in STORE.iterdir())
    assert {path.stat().st_mode & 0o077 for path in [STORE, *STORE.iterdir()]} == {0}


def test_token_outlives_refusals_and_crashes(unitbox, shell, session, run_name, credential, issuer):
    path = credential(REFRESH)
    issuer.extra = {"scope": "admin"}
    assert "granted the scope 'admin'" in unitbox("run", "--policy", path, "true").stderr
    issuer.extra = {}

    running = session(path)
    output("systemctl", "kill", "--signal=KILL", f"unitbox-token-{run_name}")
    assert running.end()[0] == 125

    # This one dies with the lock, before the issuer has acted.
    asked, release = threading.Event(), threading.Event()
    issuer.server.handler = lambda request: (asked.set(), release.wait(30), Response(503))[-1]
    doomed = unitbox.start("run", "-u", f"{run_name}-2", "--policy", path, "true")
    assert asked.wait(30)
    issuer.server.handler = issuer
    waiting = unitbox.start("run", "-q", "--policy", path, "sh", "-c", CALL)
    output("systemctl", "kill", "--signal=KILL", "--kill-whom=main", f"unitbox-token-{run_name}-2")
    release.set()
    assert (doomed.wait(30), waiting.communicate(timeout=30)[0]) == (125, "ok\n")
    assert len(issuer.families[0]) == 4


def test_newly_stored_secret_takes_over(unitbox, session, credential, issuer, secret):
    def call():
        return unitbox("run", "-q", "--policy", path, "sh", "-c", CALL)

    issuer.secret, issuer.lifetime = None, 2
    path = credential(REFRESH, "Secret=\nClientAuth=none")
    earlier = session(path)
    Path("/etc/credstore/refresh").unlink()
    secret("refresh", f"\ufeff{issuer.authorize()}\r\n")
    old, new = issuer.families

    # The run that has the old secret renews in between.
    assert call().stdout == "ok\n"
    uses = len(old)
    wait_until(lambda: len(old) > uses)
    issuer.lifetime = 600
    assert (call().stdout, earlier.ask(CALL), earlier.end()[0]) == ("ok\n", "ok", 0) and len(new) >= 3

    issuer.rotates = False
    assert [call().stdout, call().stdout] == ["ok\n"] * 2
    new.clear()
    refused = call()
    assert refused.status == 125 and "the secret 'refresh' needs a new refresh token" in refused.stderr
    assert "[hidden] is unknown" in refused.stderr


def test_file_of_another_tool_is_not_sent(unitbox, credential, issuer, secret):
    secret("refresh", f'{{"refresh_token": "{issuer.authorize()}"}}')
    result = unitbox("run", "--policy", credential(REFRESH), "true")
    assert result.status == 125 and "must be the refresh token alone" in result.stderr
    assert issuer.server.requests == []


@pytest.mark.once
def test_slow_issuer_does_not_cost_the_grant(shell, credential, issuer):
    issuer.delay = 10.5
    assert shell(credential(REFRESH), CALL).stdout == "ok\n" and len(issuer.families[0]) == 2


@pytest.mark.once
def test_users_keep_their_refresh_tokens_apart(unitbox, credential, issuer, user_secret):
    name = credential(REFRESH, "RefreshToken=user:refresh\n[Policy]\nAllowUsers=tester neighbour").stem

    def run(user):
        return unitbox("run", "--policy", name, "sh", "-c", CALL, user=user)

    first = user_secret("refresh", issuer.authorize())
    assert [run("tester").status for _ in range(2)] == [0, 0]
    # Even the same text does not lead to the other's current token.
    user_secret("refresh", first, "neighbour")
    assert "invalid_grant" in run("neighbour").stderr
    assert len(list(SECRETS.glob("*/.refresh.refresh"))) == 2
    unitbox("secret", "remove", "refresh", user="tester")
    assert len(list(SECRETS.glob("*/.refresh.refresh"))) == 1
