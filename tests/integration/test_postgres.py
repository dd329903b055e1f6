"""postgres:// rules, against Debian's PostgreSQL."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from support.content import pending
from support.machine import SANITIZE, wait_until
from support.network import peak_memory, proxy_pid, tcp_server
from support.postgres import DRIVERS, DRIVERS_NEED, DRIVERS_SAY, FILES, PROGRAMS, postgres
from support.tokens import Session

pytestmark = pytest.mark.clients

ADDRESS, PASSWORD = "127.4.1.1", f"pass,word={os.urandom(8).hex()}"
URL = "postgres://db.test/shop"
SCHEMA = """
    CREATE TABLE sales (id int PRIMARY KEY, tenant text, note text);
    INSERT INTO sales VALUES (1, 'acme', 'ours'), (2, 'rival', 'theirs');
    ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON sales USING (tenant = current_setting('app.tenant', true) OR current_user = 'rival'
                                      OR current_setting('app.admin', true) = 'yes');
    CREATE TABLE log (n int);
    CREATE TABLE stock AS SELECT 5 AS n;
    CREATE TABLE pairs (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
    CREATE SEQUENCE ids;
    GRANT ALL ON ids TO agent;
    CREATE SCHEMA hr;
    CREATE TABLE hr.stock AS SELECT 'salary' AS n;
    CREATE FUNCTION sneak() RETURNS int LANGUAGE sql AS 'INSERT INTO log VALUES (666) RETURNING n';
    CREATE FUNCTION planned() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN sneak(); END';
    CREATE TYPE mood AS ENUM ('fine');
    CREATE FUNCTION unlock() RETURNS text LANGUAGE sql
        AS $$SELECT set_config('default_transaction_read_only', 'off', false)$$;
    SELECT lo_from_bytea(7, 'theirs');
    GRANT ALL ON LARGE OBJECT 7 TO agent;
    GRANT ALL ON SCHEMA public, hr TO agent;
    GRANT ALL ON ALL TABLES IN SCHEMA public, hr TO agent, rival;
"""


@pytest.fixture(scope="module")
def server(ca):
    with postgres(ADDRESS, ca, "db.test") as sql:
        sql("CREATE DATABASE shop", "CREATE ROLE rival", f"CREATE USER plain PASSWORD '{PASSWORD}'",
            f"CREATE USER agent PASSWORD '{PASSWORD}' IN ROLE rival",
            f"CREATE USER certified PASSWORD '{PASSWORD}'")
        sql(SCHEMA, database="shop")
        yield lambda *statements: sql(*statements, database="shop")


@pytest.fixture
def under(server, policy, secret, host, ca):
    """under(lines): a policy whose [Credential db] goes on with those lines."""
    host("db.test", ADDRESS)
    secret("db", PASSWORD)
    server("TRUNCATE log")
    return lambda lines: policy(textwrap.dedent(f"""
        [Process]
        Environment=PGHOST=db.test PGDATABASE=shop PATH={PROGRAMS}:/usr/bin
        [Filesystem]
        ReadOnly={FILES}
        [Network]
        AllowPrivate=127.0.0.0/8
        TrustCA={ca.path}
        [Credential db]
        Type=static
        Secret=db
        User=agent
        Variable=PGPASSWORD
    """) + textwrap.dedent(lines))


class Wire:
    """Talks to postgres/wire.py."""

    def __init__(self, process):
        self.process = process

    def start(self, given):
        print(json.dumps(given), file=self.process.stdin, flush=True)

    def result(self):
        return json.loads(self.process.stdout.readline() or pytest.fail(self.process.stderr.read()))

    def send(self, *messages):
        self.start(messages)
        return self.result()

    def connect(self, **parameters):
        self.start(parameters)
        return self.result()

    def __call__(self, text):
        return self.send(["Q", text])

    def refuses(self, text):
        """The reason, which is the same in both protocols."""
        simple, other = self(text), self.send(*extended(text), SYNC)
        assert simple == other and simple[0].startswith("E42501 unitbox: ") and simple[1:] == ["ZI"], text
        return simple[0]

    def end(self):
        return self.process.communicate(timeout=30)[1]


SYNC = ["S"]


def parse(text, name=""):
    return ["P", name, text, 2]


def execute(name="", portal=""):
    return [["B", portal, name, 6], ["E", portal, 4]]


def extended(text):
    return [parse(text), *execute()]


def codes(answers):
    return [answer.split()[0] if answer[0] == "E" else answer for answer in answers]


@pytest.fixture
def wire(unitbox, under, run_name):
    def start(lines):
        session = Wire(unitbox.start("run", "-u", run_name, "--tenant", "acme", "--policy", under(lines),
                                     "python3", FILES / "wire.py"))
        assert session.connect() == ["ZI"]
        return session

    return start


def test_drivers(unitbox, under, journal, run_name):
    result = unitbox("run", "-u", run_name, "--policy", under(f"Allow={URL}\n{DRIVERS_NEED}"), "sh", "-ec",
                     f"{DRIVERS} env >&2")
    assert (result.status, result.stdout) == (0, DRIVERS_SAY), result.stderr
    assert PASSWORD[-16:] not in result.stderr + str(journal(run_name))


def test_drivers_under_narrow_rules(unitbox, under):
    narrow = f"Settings=app.tenant=acme\nAllow={URL} sql.statement=select sql.table=stock"
    result = unitbox("run", "--policy", under(narrow), "python3", "-c", """if True:
        import asyncio, asyncpg
        async def main():
            async with asyncpg.create_pool(min_size=1, max_size=1) as pool:
                print(await pool.fetchval("SELECT $1::mood[] FROM stock", ["fine"]))
        asyncio.run(main())""")
    assert (result.stdout, result.stderr) == ("['fine']\n", "")
    result = unitbox("run", "--policy", under(f"{narrow},public.*,hr.*,pg_catalog.*"), "pg_dump",
                     "--no-blobs", "--enable-row-security")
    assert result.status == 0 and "ours" in result.stdout and "theirs" not in result.stdout, result


def test_select_writes_nothing_and_is_audited(wire, server, unitbox, journal, run_name):
    db = wire(f"Allow={URL} sql.statement=select")
    assert db("SELECT n /* private */ FROM stock WHERE n > 4 AND 'private' <> ''")[0] == "D5"
    for text in ["INSERT INTO log VALUES (1)", "WITH w AS (DELETE FROM stock RETURNING n) SELECT * FROM w",
                 "SELECT 1 INTO made", "SELECT * FROM stock FOR UPDATE", "EXPLAIN ANALYZE DELETE FROM stock",
                 "COPY log FROM STDIN", "SELECT lo_create(0)", "DO 'BEGIN END'", "BEGIN READ WRITE",
                 "SET default_transaction_read_only = off", "RESET transaction_read_only", "LISTEN news",
                 "SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE", "SELECT 1; DELETE FROM stock",
                 "SELECT set_config('Transaction_Read_Only', NULL, true)", "PREPARE p AS DELETE FROM stock",
                 "SET standard_conforming_strings = off", "SET NAMES 'SJIS'"]:
        db.refuses(text)
    assert "cannot be parsed: syntax error at character 10" in db.refuses("SELECT 1 'private'")
    assert db("COPY stock TO ''")[0][0] == "E" and "covers other" in db.refuses("COPY stock TO '/srv/stock'")
    assert codes(db.send(["F", 10])) == ["E42501", "ZI"]
    assert codes(db("SELECT sneak()")) == ["E25006", "ZI"]
    assert codes(db("RESET ALL") + db("DISCARD ALL") + db("SELECT sneak()"))[-2:] == ["E25006", "ZI"]

    # A refusal is an error like any other: it aborts a transaction, and skips a pipeline up to its Sync.
    assert codes(db("BEGIN") + db("DELETE FROM stock") + db("SELECT 1") + db("COMMIT")) == [
        "CBEGIN", "ZT", "E42501", "ZE", "E25P02", "ZE", "CROLLBACK", "ZI"]
    one, two, refused = extended("SELECT 1"), extended("SELECT 2"), extended("DELETE FROM stock")
    failing = extended("SELECT 1/0")
    assert codes(db.send(*one, *refused, *two, SYNC, *two, SYNC, *failing, *refused, SYNC)) == [
        "D1", "CSELECT 1", "E42501", "ZI", "D2", "CSELECT 1", "ZI", "E22012", "ZI"]
    assert codes(db("SELECT unlock()"))[-2:] == ["E42501", "closed"]
    assert "Refused SQL postgres://db.test/shop (INSERT INTO log VALUES (?))" in db.end()
    assert server("SELECT count(*) FROM log", "SELECT n FROM stock") == "0\n5"

    request, reply = journal(run_name, "request")[0], journal(run_name, "reply")[0]
    assert request["UNITBOX_STATEMENT"] == "SELECT n FROM stock WHERE n > ? AND ? <> ?"
    assert (request["UNITBOX_TABLES"], request["UNITBOX_DATABASE_USER"]) == ("select:stock", "agent")
    assert (reply["UNITBOX_STATEMENT"], reply["UNITBOX_ROWS"]) == (request["UNITBOX_STATEMENT"], "1")
    assert "25006" in [entry.get("UNITBOX_SQLSTATE") for entry in journal(run_name, "reply")]
    assert "private" not in str(journal(run_name))
    assert "<> ?): 1 row" in unitbox("audit", run_name).stdout


ESCAPES = [
    "SET app.tenant = 'rival'", "SET LOCAL \"APP\".Tenant TO rival", "SET app.admin = 'yes'",
    "SET ROLE rival",
    "SELECT set_config('app.tenant', 'rival', true)", "SELECT set_config('app' || '.tenant', 'rival', true)",
    "SELECT * FROM pg_catalog.U&\"set\\005fconfig\"('role', 'rival', true)",
    "VALUES (1) LIMIT length(set_config('app.tenant', 'rival', true))",
    "DO $$BEGIN SET app.tenant = 'rival'; END$$",
    "SELECT query_to_xml('SELECT set_config(''app.tenant'', ''rival'', true)', true, true, '')",
    "SELECT ts_stat('SELECT set_config(''app.tenant'', ''rival'', true)::tsvector')",
    "SELECT ('SELECT set_config(''app.tenant'', ''rival'', true)::tsvector'::text).ts_stat",
    "SELECT ts_rewrite('a', 'SELECT ''a''::tsquery, set_config(''app.tenant'', ''rival'', true)::tsquery')",
    "CREATE FUNCTION pg_temp.f() RETURNS text LANGUAGE sql AS 'SET app.tenant = rival; SELECT 1';"
    "SELECT pg_temp.f()",
    "CREATE AGGREGATE pg_temp.a(text, bool) (SFUNC = set_config, STYPE = text, INITCOND = 'app.tenant');"
    "SELECT pg_temp.a('rival', true)",
]


def test_row_security(wire, server):
    db = wire(f"Allow={URL}\nSettings=app.tenant=${{TENANT}}")
    read = "SELECT note FROM sales"
    for text in ESCAPES:
        # Each way works without the proxy.
        assert "theirs" in server("SET SESSION AUTHORIZATION agent; SET app.tenant = acme", f"{text}; {read}")
        db.refuses(f"{text}; {read}")
    for text in ["RESET app.tenant", "SET SESSION AUTHORIZATION rival",
                 "ALTER ROLE agent SET app.admin = 'yes'",
                 "ALTER USER agent PASSWORD 'mine'", "ALTER TABLE sales DISABLE ROW LEVEL SECURITY",
                 "UPDATE pg_settings SET setting = 'rival' WHERE name = 'role'", "TRUNCATE sales",
                 "EXPLAIN ANALYZE SELECT * FROM sales WHERE id = 2", "SELECT query FROM pg_stat_activity",
                 "SELECT pg_stat_get_activity(NULL)", "SELECT lo_get(7)", "COPY sales TO PROGRAM 'true'",
                 "CREATE TABLE probe (id int REFERENCES sales)", "SELECT dblink('', '')"]:
        db.refuses(text)
    for text in ["RESET ALL", "DISCARD ALL", "SET app.tenant = 'acme'", "SET work_mem = '8MB'", "RESET ROLE",
                 "SET SESSION AUTHORIZATION DEFAULT"]:
        assert db(text)[0][0] == "C" and db(read) == ["Dours", "CSELECT 1", "ZI"]
    assert codes(db("SET row_security = off") + db(read))[-2:] == ["E42501", "ZI"]

    for given in [{"options": "-c app.tenant=rival"}, {"options": "--App.Tenant=rival"}, {"app.admin": "yes"},
                  {"options": "-crole=rival"}, {"role": "rival"}, {"options": "-c user=admin"},
                  {"options": "-P"}, {"replication": "database"}, {"client_encoding": "GBK"},
                  {"database": "postgres"}, {"options": "--standard-conforming-strings=off"}]:
        assert codes(db.connect(**given)) == ["E42501", "closed"], given
    assert db.connect(user="admin", options=r"-c application_name=a\ b") == ["ZI"]
    assert db("SELECT current_user || current_setting('application_name')")[0] == "Dagenta b"


def test_pinned_role_and_rows_max(wire):
    db = wire(f"Allow={URL}\nSettings=role=rival\nRowsMax=10")
    for text in "DISCARD ALL", "RESET ROLE", "SET SESSION AUTHORIZATION DEFAULT", "SET ROLE NONE":
        db.refuses(text)
    assert db("RESET ALL; SELECT current_user")[1] == "Drival"
    assert len(db("COPY (SELECT generate_series(1, 3)) TO STDOUT")) == 2
    assert db("SELECT repeat('x', 20000)")[1:] == ["CSELECT 1", "ZI"]
    assert db.connect() == ["ZI"]
    assert codes(db("SELECT generate_series(1, 9)")) == ["D1", "D2", "D3", "E42501", "closed"]
    assert db.connect() == ["ZI"] and "RowsMax=10" in db.refuses("SELECT 1")
    assert db("INSERT INTO log VALUES (1)") == ["CINSERT 0 1", "ZI"]


MIXED = f"""
    Allow={URL} sql.statement=select sql.table=public.*
    Allow={URL} sql.statement=insert sql.table=log
    Ask={URL} sql.statement=delete
    [Network]
    Deny={URL} sql.table=sales
    [Budget inserts]
    Match={URL} sql.statement=insert
    RequestsMax=6
    Per=PER
"""


@pytest.mark.parametrize("per", ["run", "policy"])
def test_tables_and_budgets(wire, server, per):
    db = wire(MIXED.replace("PER", per))
    assert "covers select on hr.stock" in db.refuses("SELECT * FROM stock, hr.stock")
    assert "Deny=" in db.refuses("WITH sales AS (SELECT * FROM public.sales) SELECT 1")
    for text in "SET search_path = hr", "INSERT INTO stock VALUES (1)", "COMMIT; SELECT sneak()":
        db.refuses(text)
    assert db("WITH sales AS (SELECT 1) TABLE sales")[0] == "D1"

    # Among writes, a select is still read-only.
    insert = "INSERT INTO log SELECT n FROM stock"
    assert codes(db("SELECT sneak()") + db.send(*extended("SELECT sneak()"), SYNC)) == ["E25006", "ZI"] * 2
    assert codes(db.send(*extended("SELECT planned()"), SYNC)) == ["E25006", "ZI"]
    assert db.send(*extended("BEGIN"), *extended("TABLE stock"), *extended(insert), SYNC) == [
        "CBEGIN", "D5", "CSELECT 1", "CINSERT 0 1", "ZT"]
    assert db("TABLE stock") == ["D5", "CSELECT 1", "ZT"]
    db("SAVEPOINT s; SET work_mem = '8MB'")
    db("DECLARE c CURSOR FOR SELECT sneak()")
    assert codes(db("FETCH c") + db("TABLE stock") + db("ROLLBACK TO s")) == [
        "E25006", "ZE", "E25P02", "ZE", "CROLLBACK", "ZT"]
    assert db(f"{insert}; {insert}; COMMIT")[-2:] == ["CCOMMIT", "ZI"]

    db(f"PREPARE p AS {insert}")
    assert db("EXECUTE p") == ["CINSERT 0 1", "ZI"]
    assert db.send(parse(insert, "s"), *execute("s"), SYNC, *execute("s"), SYNC) == ["CINSERT 0 1", "ZI"] * 2
    assert "budget 'inserts' is spent" in db.refuses("EXECUTE p")
    assert server("SELECT count(*), max(n) FROM log") == "6|5"


def test_approval(wire, server, unitbox, run_name, journal):
    db = wire(MIXED.replace("PER", "run"))
    delete = "DELETE FROM log WHERE n = 1"
    server("INSERT INTO log VALUES (1), (1), (2)")

    def answer(verb, *messages):
        db.start(messages)
        [question] = pending(unitbox)
        assert delete in question["body"] and question["url"] == URL and delete in unitbox("pending").stdout
        assert unitbox(verb, question["id"]).status == 0
        return codes(db.result())

    # No failed or skipped message makes a name pass for a statement that needs no approval.
    db.send(parse(delete, "s"), SYNC)
    assert codes(db.send(parse("SELECT 1", "s"), SYNC)) == ["E42P05", "ZI"]
    assert codes(db("PREPARE s AS SELECT 1") + db("EXECUTE s")) == ["E42P05", "ZI", "E26000", "ZI"]
    db.send(*extended("SELECT 1/0"), ["C", "S", "s"], parse("SELECT 1", "s"), SYNC)
    assert answer("reject", *execute("s"), SYNC) == ["E42501", "ZI"]
    assert codes(db.send(parse("SELECT 1", "s" * 64), SYNC)) == ["E42501", "ZI"]
    db("PREPARE p AS SELECT 1")
    assert codes(db.send(parse("EXECUTE p"), ["B", "", "", 6], ["C", "S", "p"], parse(delete, "p"),
                         ["E", "", 4], SYNC)) == ["E42501", "ZI"]
    assert server("SELECT count(*) FROM log") == "3"
    assert answer("approve", ["Q", delete]) == ["CDELETE 2", "ZI"]

    # An error further up the pipeline drops a statement that waits, and the next one is judged afresh.
    assert codes(db.send(*extended("SELECT 1/0"), *extended(delete), SYNC)) == ["E22012", "ZI"]
    assert "Deny=" in db.refuses("TABLE sales")

    assert unitbox("deny", run_name, f"{URL} sql.table=stock").status == 0
    assert db.connect() == ["ZI"] and "Deny=" in db.refuses("TABLE stock")
    db.end()
    asked = [entry["UNITBOX_STATEMENT"] for entry in journal(run_name, "ask")]
    assert asked == ["DELETE FROM log WHERE n = ?"] * 3


def test_no_name_runs_a_statement_unapproved(wire, server):
    db = wire(f"Allow={URL} sql.statement=select,insert\nAsk={URL} sql.statement=delete")
    delete = "PREPARE p AS DELETE FROM log RETURNING n"
    server("INSERT INTO log VALUES (1)")

    # FETCH runs a portal, whose EXECUTE looks up its name only then.
    db("PREPARE p AS SELECT 1")
    assert db.send(*extended("EXECUTE p"), SYNC) == ["D1", "CSELECT 1", "ZI"]
    db("BEGIN")
    bound = db.send(parse("EXECUTE p"), ["B", "c", "", 6], SYNC)
    for text in "DEALLOCATE p", delete, "INSERT INTO pairs VALUES (0); FETCH ALL c", "COMMIT":
        db(text)
    assert server("SELECT count(*) FROM log") == "1" and codes(bound) == ["E42501", "ZE"]

    # DEALLOCATE and PREPARE take effect although their query string or their commit fails.
    db("DEALLOCATE ALL")
    db("PREPARE p AS INSERT INTO log VALUES (2)")
    db("DEALLOCATE p; SELECT 1/0")
    db.start([*extended("INSERT INTO pairs VALUES (1), (1)"), ["Q", delete]])
    assert codes(db.result())[-2:] == ["E23505", "ZI"]
    assert codes(db("EXECUTE p")) == ["E26000", "ZI"] and server("SELECT count(*) FROM log") == "1"


def test_serializable_stays_so_among_read_only_selects(wire, server):
    db = wire(f"Allow={URL} sql.statement=select,insert")
    for text in "BEGIN ISOLATION LEVEL SERIALIZABLE", "TABLE log":
        db(text)
    server("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE log; INSERT INTO log VALUES (1); COMMIT")
    assert "E40001" in codes(db("INSERT INTO log VALUES (2)") + db("COMMIT"))
    assert db("SELECT nextval('ids')") == ["D1", "CSELECT 1", "ZI"]
    assert "covers update" in db.refuses("INSERT INTO log SELECT setval('ids', 9)")


def test_tables_behind_views_and_statistics(wire, server):
    db = wire(f"Allow={URL} sql.statement=select\nAllow={URL} sql.table=hr.*\n"
              f"[Network]\nDeny={URL} sql.table=sales")
    assert "get round sql.table=" in db.refuses("CREATE VIEW hr.v AS TABLE log")
    assert db("CREATE VIEW hr.v AS WITH t AS (TABLE log) TABLE t") == ["CCREATE VIEW", "ZI"]
    assert codes(db("DELETE FROM hr.v") + db("DROP VIEW hr.v")) == ["E55000", "ZI", "CDROP VIEW", "ZI"]
    assert "Deny=" in db.refuses("SELECT histogram_bounds FROM pg_stats")


def test_table_names_that_another_encoding_could_fold(unitbox, under, server):
    server("CREATE DATABASE old TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    path = under("Allow=postgres://db.test/shop\nAllow=postgres://db.test/old\n"
                 "[Network]\nDeny=postgres://db.test sql.table=cards")
    new, old = (unitbox("run", "--policy", path, "psql", name, "-c", "TABLE Ärzte").stderr
                for name in ("shop", "old"))
    assert "does not exist" in new and "not in UTF-8" in old


def test_a_later_rule_for_a_table_needs_a_pinned_search_path(wire, unitbox, run_name):
    db = wire(f"Allow={URL} sql.statement=select,insert")
    rule = f"{URL} sql.statement=delete sql.table=log"
    assert unitbox("allow", run_name, "--credential", "db", rule).status == 0
    assert db("SET search_path = hr") == ["CSET", "ZI"]
    db.refuses("DELETE FROM log")
    assert db.connect() == ["ZI"] and db("DELETE FROM log") == ["CDELETE 0", "ZI"]


def test_long_values_of_other_tenants(wire, server):
    server("CREATE TABLE essays (body text); ALTER TABLE essays ALTER body SET STORAGE EXTERNAL",
           "ALTER TABLE essays ENABLE ROW LEVEL SECURITY; INSERT INTO essays VALUES (repeat('theirs', 999))")
    toast = server("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'essays'")
    read = f"SELECT encode(chunk_data, 'escape') FROM {toast}"
    assert "theirs" in server("SET ROLE pg_read_all_data", read, "RESET ROLE", "DROP TABLE essays")
    assert "get round Settings=" in wire(f"Allow={URL}\nSettings=app.tenant=acme").refuses(read)


def test_a_reported_setting_counts_as_a_row(wire):
    db = wire(f"Allow={URL}\nRowsMax=2")
    carry = "SELECT FROM stock WHERE set_config('application_name', n || '{}', false) IS NULL"
    assert db(carry.format("a")) + db(carry.format("b")) == ["CSELECT 0", "ZI"] * 2
    assert "RowsMax=2" in db.refuses(carry.format("c"))


def test_approver_sees_parameters_and_a_cancel_ends_the_wait(unitbox, under):
    script = ("import psycopg, sys, threading; db = psycopg.connect()\n"
              "threading.Thread(target=lambda: (input(), db.cancel())).start()\n"
              "db.execute('DELETE FROM log WHERE n = %s OR %s = %s', [-7, 'a\\n', 'b'])")
    agent = unitbox.start("run", "--policy", under(f"Ask={URL}"), "python3", "-c", script)
    [question] = pending(unitbox)
    assert question["headers"] == ["User: agent", "$1: binary fff9 (as an integer -7)",
                                   "$2: text in hex 610a", "$3: 'b'"]
    assert "QueryCanceled" in agent.communicate("\n", timeout=30)[1]


def test_bounds(wire, run_name):
    db = wire(f"Allow={URL}")
    proxy = proxy_pid(run_name)
    children = Path(f"/proc/{proxy}/task/{proxy}/children")
    assert not children.read_text() and "pg_query" not in Path(f"/proc/{proxy}/maps").read_text()
    assert "longer than 1M" in db.refuses("SELECT 1" + " " * (1 << 20))
    assert "1000 levels" in db.refuses("SELECT 1" + "+1" * 1001)
    assert "too deeply nested" in db.refuses("SELECT 1" + "+1" * 200_000)
    assert db("SELECT 1" + "+1" * 900)[0] == "D901"

    assert db.send(*(parse("SELECT 1", f"s{n}") for n in range(4096)), SYNC) == ["ZI"]
    assert "4096 prepared" in db.send(parse("SELECT 1", "more"), SYNC)[0]
    db("DEALLOCATE s0")
    assert db.send(parse("SELECT 1", "more"), SYNC) == ["ZI"]

    Path(f"/proc/{proxy}/clear_refs").write_text("5")  # Resets the peak.
    before = peak_memory(proxy)
    assert db("COPY (SELECT repeat('x', 64 << 20)) TO STDOUT") == ["CCOPY 1", "ZI"]
    assert peak_memory(proxy) - before < 8 << 20 or SANITIZE
    assert codes(db.send(["?"], SYNC)) == ["E08P01", "closed"]


def test_logins_that_must_fail(unitbox, under, host, secret, ca):
    def log_in(lines, command="psql -c ''"):
        result = unitbox("run", "-q", "--policy", under(f"Allow={URL}\n{lines}"), "sh", "-c", command)
        assert PASSWORD not in result.stderr
        return result.stderr

    assert log_in("") == ""
    assert "not the placeholder" in log_in("", "PGPASSWORD=guess psql -c ''")
    assert "weaker way than SCRAM" in log_in("User=plain")
    assert "certificate is not trusted" in log_in("[Network]\nTrustCA=")
    host("other.test", ADDRESS)
    assert "hostname mismatch" in log_in("Allow=postgres://other.test/shop", "psql -h other.test -c ''")
    identity = ca.issue("agent.test")
    secret("identity", identity.certificate.read_text() + identity.key.read_text())
    assert "valid client certificate" in log_in("User=certified")
    assert log_in("User=certified\nClientCertificate=identity") == ""
    secret("wrong")
    assert "password authentication failed" in log_in("Secret=wrong")

    heard = []

    def without_tls(peer):
        heard.append(peer.recv(100))
        peer.sendall(b"N")
        heard.append(peer.recv(100))

    with tcp_server(host("plain.test"), 5432, without_tls):
        once = "PGSSLMODE=disable psql -h plain.test -c ''"
        assert "does not offer TLS" in log_in("Allow=postgres://plain.test/shop", once)
        assert wait_until(lambda: len(heard) > 1) and heard[1] == b""


def test_why_check_and_learn(unitbox, under, run_name):
    path = under(MIXED.replace("PER", "run"))
    for text, status, said in [("TABLE stock", 0, "sql.table=public.*"), ("DELETE FROM log", 1, "Held SQL"),
                               ("INSERT INTO log VALUES (1)", 0, "inserts"), ("TABLE sales", 1, "Deny="),
                               ("SELEC", 1, "cannot be parsed"), ("SET ROLE rival", 1, "keeps the role")]:
        result = unitbox("why", path, URL, "-d", text)
        assert result.status == status and said in result.stdout, result
    assert unitbox("why", path, URL).status == 0
    other = "postgres://db.test/other"
    assert f"Allow={other} sql.statement=select" in unitbox("why", path, other).stdout
    checked = unitbox("check", path).stdout
    assert "logs in as agent" in checked
    assert f"May run statements in {URL}, with sql.statement=insert" in checked

    unitbox("run", "-u", run_name, "--policy", path, "sh", "-c", "psql -c 'TABLE stock'; psql -c '' postgres")
    learned = unitbox("learn", "--policy", path, run_name).stdout
    assert f"\nAllow={URL} sql.statement=select sql.table=public.*\n" in learned
    assert "\n#Allow=postgres://db.test/postgres sql.statement=select\n" in learned


def test_reload_narrows_a_session_and_rotates_its_password(unitbox, under, server, secret, run_name):
    path = under(f"Allow={URL}\n")
    shell = Session(unitbox.start("run", "-u", run_name, "--policy", path, "sh"))
    statements = "TABLE stock", "TABLE pairs", "INSERT INTO log VALUES (1)", "SELECT sneak() FROM stock"
    probes = "".join(f"psql -U agent -c '{text}' >/dev/null 2>&1; echo $?; " for text in statements)
    assert shell.ask(probes) == "0 0 0 0"
    shell.ask("psql -U agent -Atc 'SELECT 1' -c 'SELECT pg_sleep(30)' >open 2>&1 & "
              "until [ -s open ]; do sleep 0.02; done")

    path.write_text(path.read_text().replace(URL, f"{URL} sql.statement=select sql.table=stock"))
    assert "cut 1 transfer" in unitbox("reload", run_name).stderr
    assert shell.ask(probes) == "0 1 1 1"

    secret("db", "the-next-password")
    server("ALTER USER agent PASSWORD 'the-next-password'")
    try:
        assert shell.ask(probes) == "2 2 2 2"
        assert "[Credential db] has its new secrets" in unitbox("reload", run_name).stderr
        assert shell.ask(probes) == "0 1 1 1"
    finally:
        server(f"ALTER USER agent PASSWORD '{PASSWORD}'")
    shell.end()
