"""Type=vault against Vault, whose leased secrets are users of a real PostgreSQL."""

import json
import subprocess
import urllib.error
import urllib.request

import pytest

from support.machine import wait_until
from support.network import python
from support.postgres import DRIVERS, DRIVERS_NEED, DRIVERS_SAY, PROGRAMS, postgres
from support.tokens import CALL, bearer, big_daemon, results

pytest_plugins = ["support.tokens"]
pytestmark = [pytest.mark.clients, pytest.mark.usefixtures("conda")]

ADDRESS, DATABASE = "127.4.0.2", "127.4.0.3"
VAULT = f"Type=vault\nURL=https://{ADDRESS}:8200\nSecret=parent\nVariable=TOKEN"
# All that the helper's own token needs, as docs/tokens.md lists it.
PARENT = ["auth/token/create", "auth/token/create/*", "auth/token/renew-accessor",
          "auth/token/revoke-accessor",
          "sys/leases/renew", "sys/leases/revoke"]


class Vault:
    def __init__(self, ca):
        self.context = ca.client_context()

    def __call__(self, path, body=None, token="root"):
        """The reply's JSON, or the status of a refusal."""
        request = urllib.request.Request(f"https://{ADDRESS}:8200/v1/{path}",
                                         body and json.dumps(body).encode(),
                                         {"X-Vault-Token": token})
        try:
            return json.loads(urllib.request.urlopen(request, context=self.context).read() or "{}")
        except urllib.error.HTTPError as error:
            return error.code

    def allow(self, name, paths):
        rules = {"path": {path: {"capabilities": ["read", "update"]} for path in paths}}
        assert self(f"sys/policies/acl/{name}", {"policy": json.dumps(rules)}) == {}

    def tokens(self):
        return len(self("auth/token/accessors?list=true")["data"]["keys"])


@pytest.fixture(scope="module")
def server(conda, ca, tmp_path_factory):
    identity, vault = ca.issue(ADDRESS, "vault.test"), Vault(ca)
    home = tmp_path_factory.mktemp("vault")
    listener = {"address": f"{ADDRESS}:8200", "tls_cert_file": str(identity.certificate),
                "tls_key_file": str(identity.key)}
    (home / "tls.json").write_text(json.dumps({"listener": {"tcp": listener}}))
    command = [conda / "vault", "server", "-dev", "-dev-root-token-id=root", "-dev-no-store-token",
               "-log-level=error", f"-dev-listen-address={ADDRESS}:8100", f"-config={home}/tls.json"]
    with big_daemon(command, ADDRESS, 8200, env={"HOME": home}):
        wait_until(lambda: isinstance(vault("secret/data/billing", {"data": {"word": "hello"}}), dict), 60)
        vault("secret/data/payroll", {"data": {"word": "private"}})
        vault.allow("billing", ["secret/data/billing"])
        vault.allow("parent", [*PARENT, "secret/data/*", "database/creds/*"])
        yield vault


@pytest.fixture
def vault(server, secret, host):
    host("vault.test", ADDRESS)
    secret("parent", server("auth/token/create", {"policies": ["parent", "billing"]})["auth"]["client_token"])
    return server


@pytest.fixture(scope="module")
def database(server, ca):
    with postgres(DATABASE, ca, "db.test", "warehouse.corp.example") as sql:
        sql("CREATE TABLE sales ()", "CREATE TABLE stock AS SELECT 5 AS n")
        server("sys/mounts/database", {"type": "database"})
        wait_until(lambda: isinstance(server("database/config/main", {
            "plugin_name": "postgresql-database-plugin", "allowed_roles": "*",
            "connection_url": f"postgresql://admin@{DATABASE}/postgres?sslmode=disable"}), dict))
        for role, ttl, max_ttl in ("brief", "2s", "1h"), ("long", "2h", "2h"), ("capped", "3s", "4s"):
            server(f"database/roles/{role}", {
                "db_name": "main", "default_ttl": ttl, "max_ttl": max_ttl, "renew_statements": "SELECT 1",
                "creation_statements": """CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}'
                                          IN ROLE pg_read_all_data"""})
        yield PROGRAMS


def can_log_in(programs, user, password):
    return subprocess.run([programs / "psql", "-wh", DATABASE, "-U", user, "-c", "", "postgres"],
                          env={"PGPASSWORD": password}).returncode == 0


def test_child_token(session, credential, vault, journal, run_name):
    before = vault.tokens()
    agent = session(credential(VAULT, "Policies=billing\nLifetime=2s\nAllow=GET https://vault.test:8200/v1/"))
    read = 'curl -sS -H "X-Vault-Token: $TOKEN" https://vault.test:8200/v1/'

    assert "hello" in agent.ask(f"{read}secret/data/billing")
    assert "permission denied" in agent.ask(f"{read}secret/data/payroll")
    # The default policy would allow this.
    assert "permission denied" in agent.ask(f"{read}auth/token/lookup-self")
    assert "hello" in agent.ask(f"sleep 2.1; {read}secret/data/billing")
    assert vault.tokens() == before + 1
    assert agent.end()[0] == 0 and vault.tokens() == before
    assert set(results(journal(run_name, "token-issue"))) == {"issued", "extended"}
    assert results(journal(run_name, "token-revoke")) == ["revoked"]


def test_reload_rotates_the_parent_token(unitbox, session, credential, vault, secret, run_name):
    def parent():
        made = vault("auth/token/create", {"policies": ["parent", "billing"]})
        return secret("parent", made["auth"]["client_token"])

    old = parent()
    agent = session(credential(VAULT, "Policies=billing\nAllow=GET https://vault.test:8200/v1/"))
    parent()
    assert "has its new secrets" in unitbox("reload", run_name).stderr
    # That takes its children with it.
    vault("auth/token/revoke", {"token": old})
    before = vault.tokens()
    read = 'curl -sS -H "X-Vault-Token: $TOKEN" https://vault.test:8200/v1/secret/data/billing'
    assert "hello" in agent.ask(read)
    assert agent.end()[0] == 0 and vault.tokens() == before - 1


def test_policies_are_read_as_vault_reads_them(shell, credential, vault):
    result = shell(credential(VAULT, "Policies=Billing default\nAllow=GET https://vault.test:8200/v1/"),
                   'curl -sS -H "X-Vault-Token: $TOKEN" https://vault.test:8200/v1/auth/token/lookup-self')
    assert result.status == 0 and json.loads(result.stdout)["data"]["policies"] == ["billing", "default"]


def test_batch_token_is_refused_and_audited_with_its_expiry(shell, credential, vault, journal, run_name):
    vault("auth/token/roles/batch", {"token_type": "batch", "orphan": True, "renewable": False})
    result = shell(credential(VAULT, "Policies=billing\nRole=batch\nAllow=GET api.test/v1/"), "true")

    assert result.status == 125 and "batch token" in result.stderr, result
    [entry] = journal(run_name, "token-revoke")
    assert results([entry]) == ["irrevocable"] and entry["UNITBOX_EXPIRES"] in entry["MESSAGE"]


def test_child_token_is_dead_afterwards_and_never_wider(shell, credential, vault, serve):
    lives = []

    def probe(request):
        lives.append(vault("secret/data/billing", token=bearer(request)) != 403)

    api = serve("api.test", probe)
    lines = "Policies=billing\nHeader=Authorization\nAllow=GET api.test/v1/"
    shell(credential(VAULT, lines), CALL)
    probe(api.requests[0])
    assert (lives[0], lives[-1]) == (True, False)

    before = vault.tokens()
    result = shell(credential(VAULT, lines, "Policies=payroll"), "true")
    assert result.status == 125 and "child policies must be subset of parent" in result.stderr, result
    assert vault.tokens() == before


def test_exposed_database_password(session, credential, vault, database, host, journal, run_name):
    host("db.test", DATABASE)
    agent = session(credential(VAULT, """
        Path=database/creds/brief
        Field=password
        Expose=yes
        Variable=PGPASSWORD
        ExtraVariables=PGUSER=username
        Allow=tcp://db.test:5432
    """))
    user, password = agent.ask("echo $PGUSER $PGPASSWORD").split()

    assert agent.ask(f"sleep 2.5; {database}/psql -Ath db.test -c 'select current_user' postgres") == user
    assert can_log_in(database, user, password)
    assert agent.end()[0] == 0 and not can_log_in(database, user, password)
    entries = journal(run_name, "token-issue")
    assert entries[0]["UNITBOX_EXPOSED"] == "yes" and password not in str(journal(run_name))
    # Vault answers the same for an engine that can revoke nothing.
    assert results(journal(run_name, "token-revoke")) == ["unconfirmed"]


LEASED = "Field=password\nVariable=PGPASSWORD\nAllow=postgres://db.test/postgres\n"
LEASED_ENVIRONMENT = "[Process]\nEnvironment=PGHOST=db.test PGDATABASE=postgres\n"


def test_drivers_on_a_lease(shell, credential, vault, database, host, journal, run_name):
    host("db.test", DATABASE)
    result = shell(credential(VAULT, "Path=database/creds/long", LEASED, LEASED_ENVIRONMENT, DRIVERS_NEED),
                   DRIVERS)
    assert (result.status, result.stdout) == (0, DRIVERS_SAY), result.stderr
    [user] = {entry["UNITBOX_DATABASE_USER"] for entry in journal(run_name, "request")}
    assert user.startswith("v-token-long-") and "UNITBOX_EXPOSED" not in journal(run_name, "token-issue")[0]


def test_session_ends_between_transactions_when_its_lease_is_replaced(unitbox, credential, vault, database,
                                                                      host):
    host("db.test", DATABASE)
    path = credential(VAULT, "Path=database/creds/capped", LEASED, LEASED_ENVIRONMENT)
    result = unitbox("run", "--policy", path, *python("""
        import psycopg
        db = psycopg.connect(autocommit=True)
        try:
            while user := db.execute("SELECT current_user, pg_sleep(0.05)").fetchone()[0]:
                pass
        except psycopg.OperationalError as error:
            print(error)
            print(psycopg.connect().execute("SELECT current_user").fetchone()[0] != user)
    """))
    assert "has been replaced" in result.stdout and result.stdout.endswith("\nTrue\n"), result


def test_only_short_leases_are_exposed(shell, credential, vault, database, serve):
    api, lines = serve("api.test"), "Path=database/creds/long\nField=password\nAllow=GET api.test/v1/"
    result = shell(credential(VAULT, lines), f"{CALL}; echo $TOKEN")
    assert result.status == 0 and bearer(api.requests[0]) not in result.stdout, result

    for extra, reason in ("", "too long-lived"), ("Path=secret/data/billing", "has no lease"):
        result = shell(credential(VAULT, lines, "Expose=yes", extra), "echo $TOKEN")
        assert (result.status, result.stdout) == (125, "") and reason in result.stderr, result
    assert vault("sys/leases/lookup/database/creds/long/?list=true") == 404
