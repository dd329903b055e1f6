"""How the proxy finds servers: DNS, the address guard, a company proxy, and ports of the loopback."""

import contextlib
import re
import socket
import urllib.request
from pathlib import Path

import pytest
from support.machine import output
from support.name_server import serving_names
from support.network import daemon, granting, listens, python, tcp_server
from support.runs import start_ready
from support.server import Server, answer_ok
from support.tokens import CALL, OAUTH2, Issuer

pytest_plugins = ["support.tokens"]


@pytest.fixture
def name_server(write_file):
    """The host's DNS server. It has `addresses` for each name, and notes what it is `asked`."""
    def find(name, kind):
        find.asked.append(name := name.lower())
        return [socket.inet_aton(address) for address in find.addresses.get(name, []) if kind == 1]

    find.asked, find.addresses = [], {}
    switch = Path("/etc/nsswitch.conf")
    write_file(switch, re.sub("(?m)^hosts:.*", "hosts: files dns", switch.read_text()))
    with serving_names(write_file, find):
        yield find


def test_only_allowed_names_are_looked_up(unitbox, name_server, serve, ca):
    server = serve("real.test", identity=ca.issue("api.test"))
    name_server.addresses["api.test"] = [server.address]
    result = unitbox("run", *granting(ca, "Allow=*.wild.test", "Allow=api.test"), "sh", "-c", """
        getent hosts secret-data.evil.test; RES_OPTIONS=use-vc getent hosts secret-data.api.test
        getent hosts unused.wild.test; RES_OPTIONS=use-vc getent hosts api.test
        curl -sS https://api.test/ https://missing.wild.test/""")
    assert result.stdout.split()[:5] == ["198.18.0.1", "unused.wild.test", "198.18.0.2", "api.test", "ok"]
    assert "cannot resolve the name" in result.stdout
    assert set(name_server.asked) == {"api.test", "missing.wild.test"}


@pytest.mark.parametrize("target", ["../run/resolver/conf", "/var/run/resolver/conf", "/run/resolver.conf",
                                    "/run/a/b"])
def test_resolv_conf_may_be_a_link_out_of_etc(unitbox, name_server, serve, ca, write_file, target):
    name_server.addresses["api.test"] = [serve("real.test", identity=ca.issue("api.test")).address]
    link, middle = Path("/etc/resolv.conf"), write_file("/run/a/b", "")
    middle.unlink()
    middle.symlink_to("../resolver/conf")
    write_file((link.parent / target).resolve(), link.read_text())
    link.unlink()
    link.symlink_to(target)
    result = unitbox("run", *granting(ca, "Allow=api.test"), "curl", "-sS", "https://api.test/")
    link.unlink()
    link.touch()
    assert result.stdout == "ok\n"


def test_resolvers_folder_may_be_made_anew(unitbox, name_server, serve, secret, credential, ca, run_name):
    issuer = Issuer(secret("client"))
    name_server.addresses["auth.test"] = [serve("a.test", issuer, identity=ca.issue("auth.test")).address]
    name_server.addresses["api.test"] = [serve("b.test", issuer.api, identity=ca.issue("api.test")).address]
    remake = "sh", "-ec", "rm -rf /run/made; mkdir /run/made; echo nameserver 127.0.0.9 >/run/made/conf"
    output(*remake)
    output("ln", "-sf", "/run/made/conf", "/etc/resolv.conf")
    process = start_ready(unitbox, "-u", run_name, "--policy", credential(OAUTH2), "sh", "-c",
                          f"getent hosts denied.test; echo ready; read go; {CALL}; cat")
    output(*remake)
    print(file=process.stdin, flush=True)
    reply, held = process.stdout.readline(), issuer.live()
    # libcurl would read it again only after a minute; the stop stage does at once.
    helper = output("systemctl", "show", "-PMainPID", f"unitbox-token-{run_name}.service").strip()
    in_sight = Path(f"/proc/{helper}/root/run/made/conf").exists()
    output("systemctl", "kill", "-sKILL", "--kill-who=main", f"unitbox-token-{run_name}.service")
    process.wait(60)
    output("sh", "-ec", "rm -r /run/made /etc/resolv.conf; touch /etc/resolv.conf")
    assert (reply, in_sight, len(held), issuer.live()) == ("ok\n", True, 1, [])


def test_host_ca_may_lie_outside_usr(unitbox, serve, secret, policy, ca, write_file):
    issuer = Issuer(secret("client"))
    serve("auth.test", issuer)
    serve("api.test", issuer.api)
    run = "run", "--policy", policy(f"[Network]\nAllowPrivate=127.0.0.0/8\n[Credential main]\n{OAUTH2}")
    assert unitbox(*run, "sh", "-c", CALL).status == 125

    # As update-ca-certificates leaves it.
    hashed = output("openssl", "x509", "-noout", "-subject_hash", "-in", ca.path).strip()
    target = write_file("/srv/pki/company.crt", ca.path.read_bytes())
    for link in "/usr/local/share/ca-certificates/company.crt", "/etc/ssl/certs/company.pem", \
            f"/etc/ssl/certs/{hashed}.0":
        write_file(link, "").unlink()
        Path(link).symlink_to(target)
        target = link
    result = unitbox(*run, "sh", "-c", CALL)
    assert (result.status, result.stdout) == (0, "ok\n")


def test_the_next_address_is_tried(unitbox, host, ca, write_file):
    # The c-ares of Debian 13 would file the last line under the name that ::1 has already.
    write_file("/etc/hosts", "127.0.0.1 localhost\n")
    for address in "127.1.200.1", "127.1.200.2", "::1":
        host("api.test", address)
    rules = granting(ca, "Allow=https://api.test:8443", "AllowPrivate=::1")
    # The first refuses; the second, with its queue full, stays silent.
    with socket.create_server(("127.1.200.2", 8443), backlog=0) as silent, \
            socket.create_connection(silent.getsockname()), \
            contextlib.closing(Server("::1", 8443, answer_ok, ca.issue("api.test").server_context())):
        assert unitbox("run", *rules, "curl", "-sS", "https://api.test:8443/").stdout == "ok\n"


def test_private_and_own_addresses_need_a_grant(unitbox, host, serve):
    output("ip", "address", "add", "11.0.0.1/32", "dev", "lo")
    try:
        host("own.test", "11.0.0.1")
        servers = serve("own.test", tls=False), serve("inner.test", tls=False)
        rules = ["-pAllow=http://*.test", "-pAllow=http://11.0.0.1"]
        command = ["curl", "-sS", "http://own.test", "http://inner.test", "http://11.0.0.1"]

        refused = unitbox("run", *rules, *command).stdout.splitlines()
        assert "this host's own. To allow it, add AllowPrivate=11.0.0.1" in refused[0]
        assert f"private. To allow it, add AllowPrivate={servers[1].address}" in refused[1]
        assert refused[2] == refused[0]
        assert [server.connections for server in servers] == [0, 0]

        rules.append(f"-pAllowPrivate=11.0.0.1 {servers[1].address}")
        assert unitbox("run", *rules, *command).stdout == "ok\n" * 3
        assert unitbox("run", *rules, "-pDeny=11.0.0.1", *command[:3]).stdout.endswith("forbids it.\n")
    finally:
        output("ip", "address", "delete", "11.0.0.1/32", "dev", "lo")


def test_every_way_of_asking_gets_the_address(unitbox):
    result = unitbox("run", "-pAllow=api.test", *python("""
        for family in socket.AF_UNSPEC, socket.AF_INET:
            for flags in 0, socket.AI_ADDRCONFIG:
                print(*{a[4][0] for a in socket.getaddrinfo("api.test", 1, family, flags=flags)})
        print(socket.getaddrinfo("api.test", 1, socket.AF_INET6, flags=socket.AI_V4MAPPED)[0][4][0])
    """))
    assert (result.stdout.split(), result.stderr) == (["198.18.0.1"] * 4 + ["::ffff:198.18.0.1"], "")


def test_the_made_up_addresses_can_be_moved(unitbox, serve, ca):
    serve("api.test")
    result = unitbox("run", *granting(ca, "Allow=api.test", "AddressRange=11.22.0.0/16"),
                     "curl", "-sS", "-w", "%{remote_ip}", "https://api.test/")
    assert result.stdout == "ok\n11.22.0.1"


def test_only_named_ports_cross_the_loopback(unitbox):
    def greet(connection):
        connection.sendall(b"host")

    with tcp_server("127.0.0.1", 7001, greet), tcp_server("::1", 7002, greet), \
            tcp_server("127.0.0.1", 7003, greet):
        run = unitbox.start("run", "-pHostPort=7001 7002:7102", "-pPublish=7005:8000", *python("""
            for port in 7001, 7102, 7002, 7003:
                try:
                    print(socket.create_connection(("localhost", port)).recv(4).decode(), end=" ")
                except ConnectionRefusedError:
                    print("closed", end=" ")
            server, unpublished = (socket.create_server(("127.0.0.1", port)) for port in (8000, 8001))
            print(socket.socket().connect_ex(("127.0.0.1", 8001)))
            with server.accept()[0] as connection:
                connection.recv(999)
                connection.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\ninside")
            input()
        """))
        assert run.stdout.readline() == "host host closed closed 0\n"
        assert urllib.request.urlopen("http://127.0.0.1:7005/", timeout=20).read() == b"inside"
        assert not listens("127.0.0.1", 8000) and not listens("127.0.0.1", 8001)
        run.communicate("\n", timeout=30)
        assert run.returncode == 0

        taken = unitbox("run", "-pPublish=7003", "true")
        assert taken.status == 125 and "7003" in taken.stderr


def test_a_host_port_answers_at_both_addresses_of_localhost(unitbox):
    with tcp_server("127.0.0.1", 7001, lambda connection: connection.sendall(b"host")):
        result = unitbox("run", "-pHostPort=7001", *python("""
            for address in "127.0.0.1", "::1":
                print(socket.create_connection((address, 7001)).recv(4).decode())
        """))
    assert result.stdout == "host\nhost\n", result.stderr


@pytest.mark.clients
def test_company_proxy(unitbox, serve, host, ca, secret, folder, journal, run_name):
    for name in "api.test", "direct.test":
        serve(name)
    serve("plain.test", tls=False)
    host("private.test", "127.2.0.1")
    log = folder / "log"
    (folder / "conf").write_text(f'Listen 127.3.0.1\nPort 3128\nBasicAuth robot open-sesame\n'
                                 f'LogFile "{log}"\nLogLevel Connect\n')
    rules = granting(ca, "Allow=GET *.test/yes", "Allow=http://plain.test", "Allow=tcp://db.test:7",
                     "Deny=denied.test", "UpstreamProxy=http://127.3.0.1:3128",
                     "UpstreamProxyExcept=direct.test", "UpstreamProxySecret=company")

    with daemon("127.3.0.1", 3128, "tinyproxy", "-d", "-c", folder / "conf"), \
            tcp_server(host("db.test"), 7, lambda connection: connection.sendall(b"first\n")):
        secret("company", "robot:open-sesame\n")
        result = unitbox("run", "-u", run_name, *rules, "bash", "-c", """
            c() { curl -s -o /dev/null -w "%{http_code}\\n" "$@"; }
            for name in api direct denied private; do c https://$name.test/yes; done
            c https://other.test/no; c http://plain.test/; head -n 1 </dev/tcp/db.test/7""")
        assert result.stdout.split() == ["200", "200", "000", "403", "403", "200", "first"]
        asked = [line.split("CONNECT ")[-1].split()[0] for line in log.read_text().splitlines()
                 if "Request (" in line]
        assert asked == ["api.test:443", "plain.test:80", "db.test:7"]
        assert "sesame" not in str(journal(run_name))

        secret("company", "robot:wrong")
        wrong = unitbox("run", *rules, "curl", "-s", "https://api.test/yes")
        assert "UpstreamProxy=: it answered CONNECT with 40" in wrong.stdout


def test_name_that_a_reset_tunnel_sent_out_is_audited(unitbox, name_server, ca, journal, run_name):
    unitbox("run", "-u", run_name, *granting(ca, "Allow=tcp://*.raw.test:9"), *python("""
        import socket, struct, time
        for number in range(40):
            with socket.create_connection((f"name-{number}.raw.test", 9)) as connection:
                time.sleep(number * 0.00003)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    """))
    asked = {name for name in name_server.asked if name.endswith(".raw.test")}
    assert asked and asked <= {entry.get("UNITBOX_HOST") for entry in journal(run_name)}


def test_denial_of_part_of_an_address_covers_its_names(unitbox, serve, host, ca):
    output("ip", "address", "add", "10.9.9.9/32", "dev", "lo")
    try:
        host("own.test", "10.9.9.9")
        serve("own.test")
        assert [unitbox("run",
                        *granting(ca, "Allow=own.test", "AllowPrivate=10.9.9.9", f"Deny={address}/admin"),
                        "curl", "-so/dev/null", "-w%{http_code}", "https://own.test/admin").stdout
                for address in ("10.9.9.8", "10.9.9.9")] == ["200", "403"]
    finally:
        output("ip", "address", "delete", "10.9.9.9/32", "dev", "lo")
