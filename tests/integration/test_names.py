"""Names below localhost, SRV and TXT records, and the way to the host's own ports."""

import struct

import pytest
from support.name_server import serving_names
from support.network import CLIENTS, granting, python, tcp_server

SRV, TXT = 33, 16
SERVICE = "_mongodb._tcp.cluster.db.test"
OPTIONS = "authSource=admin&replicaSet=set"


def encode(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


@pytest.fixture
def asked(write_file):
    """The (name, type) of each query that the host's name server gets. It knows one cluster."""
    # The targets end in a pointer to the question's "db.test". Written out, they need more than 512 bytes.
    domain = b"\xc0" + bytes([12 + SERVICE.index("db.test")])
    known = {(SERVICE, SRV): [struct.pack("!3H", 0, 0, 27017) + b"\3n%02d" % n + domain for n in range(18)],
             ("cluster.db.test", TXT): [bytes([len(OPTIONS)]) + OPTIONS.encode()]}
    seen = []

    def find(*question):
        seen.append(question)
        return known.get(question, [])

    with serving_names(write_file, find):
        yield seen


def test_names_below_localhost_lead_to_an_inner_server(unitbox, journal, run_name):
    result = unitbox("run", "-u", run_name, *python("""
        import subprocess
        for port, family, address in (3000, socket.AF_INET, "127.0.0.1"), (3001, socket.AF_INET6, "::1"):
            with socket.create_server((address, port), family=family):
                print(socket.create_connection(("a.App.localhost", port)).getpeername()[0])
        subprocess.run(["node", "-e", "dns.resolve4('app.localhost', (_, a) => console.log(a[0]))"])"""))
    assert (result.stdout.split(), result.stderr) == (["127.0.0.1", "::1", "127.0.0.1"], "")
    assert not journal(run_name, "dns-deny")


def test_a_cluster_is_found_through_its_records(unitbox, asked, host, ca, journal, run_name):
    script = f"""
        const dns = require('dns').promises, code = error => error.code;
        (async () => {{
            const [services, texts] = await Promise.all(
                [dns.resolveSrv('{SERVICE.upper()}').catch(code),
                 dns.resolveTxt('cluster.db.test').catch(code)]);
            if (typeof services == 'string') return console.log(services, texts);
            console.log(services.length, (await dns.resolveSrv('{SERVICE}')).length, texts[0][0]);
            for (const name of ['_data._tcp.cluster.db.test', '_https._tcp.n00.db.test',
                                '_a._tcp.denied.test'])
                await dns.resolveSrv(name).catch(code);
            await dns.resolveTxt('data.db.test').catch(code);
            await dns.resolveMx('cluster.db.test').catch(code);
            require('net').connect(services[0].port, services[0].name).pipe(process.stdout);
        }})()"""
    rules = granting(ca, "Allow=tcp://*.db.test:27017", "Deny=denied.test")
    refused = unitbox("run", "-u", f"{run_name}-a", *rules, "node", "-e", script)
    assert (refused.stdout, asked) == ("ENODATA ENODATA\n", [])
    assert f"no AllowLookup= names its SRV records; add AllowLookup={SERVICE}\n" in refused.stderr
    assert f"#AllowLookup={SERVICE}\n" in unitbox("learn", f"{run_name}-a").stdout

    with tcp_server(host("n00.db.test"), 27017, lambda peer: peer.sendall(b"hello")):
        result = unitbox("run", "-u", run_name, *rules, f"-pAllowLookup={SERVICE}. _a._tcp.denied.test",
                         "node", "-e", script)
    assert result.stdout == f"18 18 {OPTIONS}\nhello", result.stderr
    assert sorted(asked) == [(SERVICE, SRV), ("cluster.db.test", TXT)]
    assert {entry["UNITBOX_HOST"]: entry.get("UNITBOX_STATE") for entry in journal(run_name, "dns-deny")} == {
        "_data._tcp.cluster.db.test": None, "_https._tcp.n00.db.test": "routine", "_a._tcp.denied.test": None,
        "data.db.test": None, "cluster.db.test": None}
    assert "_https" not in result.stderr and "Deny=denied.test" in result.stderr
    assert "could carry data out" in unitbox("run", "-pAllowLookup=*.db.test", "true").stderr


def test_records_come_over_tcp_too(unitbox, asked):
    query = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + encode(SERVICE) + struct.pack("!2H", SRV, 1)
    result = unitbox("run", f"-pAllowLookup={SERVICE}", *python(f"""
        server = socket.create_connection((open("/etc/resolv.conf").read().split()[1], 53))
        server.sendall({struct.pack("!H", len(query)) + query!r})
        server.shutdown(socket.SHUT_WR)
        print(server.makefile("rb").read().count({encode("n17.db.test")!r}))"""))
    assert result.stdout == "1\n", result.stderr


@pytest.mark.clients
def test_go_finds_them_too(unitbox, asked):
    result = unitbox("run", f"-pAllowLookup={SERVICE}", f"-pReadOnly={CLIENTS}", "-E", "CGO_ENABLED=0",
                     "go", "run", f"{CLIENTS}/lookup.go", "app.localhost", "cluster.db.test", timeout=90)
    assert result.stdout == f"[127.0.0.1 ::1] 18 [{OPTIONS}]\n", result.stderr


def test_whoever_seeks_the_hosts_port_is_told_of_host_port(unitbox, host):
    for url in "http://localhost:3002", "localhost:3002", "tcp://127.0.0.1:3002", "http://[::1]:3002/a":
        assert "HostPort=3002 reaches" in unitbox("run", f"-pAllow={url}", "true").stderr
    assert "HostPort=3002 reaches" in unitbox("why", "default", "http://localhost:3002").stderr
    host("dev.test", "127.0.0.1")
    result = unitbox("run", "-pAllow=http://dev.test:3002", "curl", "-s", "http://host.docker.internal:3002",
                     "http://dev.test:3002")
    assert ["HostPort=" in line for line in result.stderr.splitlines()] == [True, True]


def test_a_closed_inner_port_that_the_host_serves_gets_a_hint(unitbox):
    curl = ["curl", "-sS", "http://localhost:3002"]
    assert "HostPort" not in unitbox("run", *curl).stderr
    with tcp_server("127.0.0.1", 3002, lambda peer: peer.recv(999) and peer.sendall(b"HTTP/1.0 200\n\nok")):
        for command in curl, ["node", "-e", "net.connect(3002, '127.0.0.1')"]:
            assert unitbox("run", *command).stderr.endswith("add HostPort=3002\n")
        granted = unitbox("run", "-pHostPort=3002", *curl)
    assert (granted.stdout, granted.stderr) == ("ok", "")
