"""The proxy beside one-thread HAProxy, between h2load or curl and nginx.

HAProxy does the same work: TLS on both sides, a method and path rule, a header swap, and a line
in the journal for each request. It does not scrub replies.
"""

import contextlib
import json
import re
import subprocess
import tempfile
from pathlib import Path

from harness import in_turns
from many_rules import measure_rules
from support.certificates import Authority
from support.machine import output
from support.network import daemon, nginx, peak_memory, peak_own_memory, proxy_pid

SERVER, PEER = "127.1.0.1", "127.2.0.1"
REQUESTS, ROUNDS, BULK = 15_000, 5, 256 << 20

POLICY = """
[Network]
Allow=tcp://api.test:80
AllowPrivate={server}
TrustCA={ca}
[Filesystem]
ReadOnly={root}
[Credential api]
Type=static
Secret={secret}
Variable=KEY
Allow=GET api.test/v1/
Allow=POST api.test/refunds body.amount<=10000
[Budget refunds]
Match=POST api.test/refunds
RequestsMax=100000000
"""

HAPROXY = """
global
    nbthread 1
    log /dev/log local0
defaults
    log global
    timeout connect 10s
    timeout client 60s
    timeout server 60s
listen requests
    mode http
    option httplog
    bind {peer}:443 ssl crt {identity} alpn h2,http/1.1
    acl key hdr(authorization) "Bearer\\ placeholder"
    acl amount req.body,json_query('$.amount','int') -m int le 10000
    http-request wait-for-body time 10s if METH_POST
    http-request deny unless METH_GET {{ path_beg /v1/ }} key || METH_POST {{ path /refunds }} key amount
    http-request set-header Authorization "Bearer the-real-token-of-the-benchmark"
    http-reuse always
    use-server two if {{ fc_http_major 2 }}
    server one {server}:443 ssl verify required ca-file {ca} verifyhost api.test alpn http/1.1
    server two {server}:443 ssl verify required ca-file {ca} verifyhost api.test alpn h2 weight 0
listen tunnel
    mode tcp
    option splice-request
    option splice-response
    bind {peer}:80
    server one {server}:80
"""


class Side:
    """A shell whose traffic passes through one proxy."""

    def __init__(self, shell, host):
        self.shell, self.host, self.pid = shell, host, None

    def cpu(self):
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e9

    def ask(self, command):
        self.shell.stdin.write(f"echo $({command.replace('HOST', self.host)} 2>&1)\n")
        self.shell.stdin.flush()
        return self.shell.stdout.readline()

    def requests(self, options, count=REQUESTS):
        """Requests a second, and the proxy's CPU microseconds for each."""
        before = self.cpu()
        said = self.ask(f'h2load -n {count} -H "Authorization: Bearer $KEY" {options}')
        assert f"status codes: {count} 2xx" in said, said
        return float(re.search(r"([\d.]+) req/s", said)[1]), (self.cpu() - before) * 1e6 / count

    def download(self, options):
        """MiB a second, and the proxy's CPU milliseconds for a GiB."""
        before = self.cpu()
        said = self.ask('curl -sSk -o /dev/null -w "%{size_download} %{speed_download}" '
                        f'-H "Authorization: Bearer $KEY" {options}')
        assert said.startswith(f"{BULK} "), said
        return float(said.split()[1]) / (1 << 20), (self.cpu() - before) * 1e3 * (1 << 30) / BULK


def _shell(*command):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@contextlib.contextmanager
def _sides():
    with contextlib.ExitStack() as stack:
        root, private = (Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/srv"))) for _ in "ab")
        root.chmod(0o755)
        (root / "v1").mkdir()
        (root / "v1/small").write_bytes(b"." * 1024)
        with open(root / "v1/large", "wb") as large:
            large.truncate(BULK)
        for name, size, amount in ("1k", 1000, 500), ("10m", 10**7, 500), ("refused", 1000, 10001):
            (root / name).write_text(json.dumps({"note": "." * size, "amount": amount}))
        for host in "api.test", PEER:
            (root / host).write_text("".join(f"https://{host}/v1/item/{n}\n" for n in range(REQUESTS)))

        ca = Authority(private)
        identity = ca.issue("api.test")
        (private / "both").write_text(identity.certificate.read_text() + identity.key.read_text())
        (private / "secret").write_text("the-real-token-of-the-benchmark")
        names = {"server": SERVER, "peer": PEER, "ca": ca.path, "root": root,
                 "secret": private / "secret", "identity": private / "both"}
        (private / "policy").write_text(POLICY.format(**names))
        (private / "haproxy").write_text(HAPROXY.format(**names))
        hosts = Path("/etc/hosts")
        stack.callback(hosts.write_text, hosts.read_text())
        hosts.write_text(f"{hosts.read_text()}{SERVER} api.test\n")

        stack.enter_context(nginx(root, identity, SERVER, settings="""
            keepalive_requests 1000000; sendfile on; open_file_cache max=9;
            client_max_body_size 0; location = /refunds { return 200 ok; }
            location /v1/item/ { rewrite ^ /v1/small break; }"""))
        # As a unit without journald's rate limit, which would drop most of its lines.
        stack.enter_context(daemon(PEER, 443, "systemd-run", "-q", "--wait", "-G", "-uhaproxy-peer",
                                   "-pLogRateLimitIntervalSec=1s", "-pLogRateLimitBurst=100000000",
                                   "haproxy", "-q", "-db", "-f", private / "haproxy"))
        stack.callback(output, "systemctl", "stop", "haproxy-peer")

        ours = Side(stack.enter_context(_shell("unitbox", "run", "-q", "-u", "bench-egress", "--policy",
                                               private / "policy", "sh")), "api.test")
        theirs = Side(stack.enter_context(_shell("env", "KEY=placeholder", "sh")), PEER)
        ours.ask("getent hosts api.test")
        ours.pid = proxy_pid("bench-egress")
        theirs.pid = int(output("systemctl", "show", "--value", "-pMainPID", "haproxy-peer"))
        yield root, ours, theirs


def _compare(report, title, sides, method, options, units, **target):
    ours, theirs = in_turns(ROUNDS, *(lambda side=side: method(side, options) for side in sides),
                            warm_up=1, pause=0.3)
    (our_speed, our_cost), (their_speed, their_cost) = zip(*ours), zip(*theirs)
    report.ratio(f"{title}, to HAProxy", our_speed, their_speed, units[0], at_least=target.get("speed"))
    report.ratio(f"{title}: the proxy's CPU", our_cost, their_cost, units[1], at_most=target.get("cost"))


def _measure_rules(report):
    hosts = Path("/etc/hosts")
    with tempfile.TemporaryDirectory(dir="/srv") as folder, contextlib.ExitStack() as stack:
        ca = Authority(Path(folder))
        stack.callback(hosts.write_text, hosts.read_text())
        hosts.write_text(f"{hosts.read_text()}{SERVER} api.test\n")
        stack.enter_context(nginx(Path(folder), ca.issue("api.test"), SERVER, settings="""
            keepalive_requests 1000000; large_client_header_buffers 4 32k; return 200 ok;"""))
        measure_rules(report, Path(folder), [f"AllowPrivate={SERVER}", f"TrustCA={ca.path}"], Side)


def _measure_content(report, root, sides):
    """HAProxy checks the same field, and keeps no budget."""
    headers = '-H "Content-Type: application/json"'

    def post(side, name):
        return side.ask(f'curl -sk --http1.1 -o /dev/null -w "%{{http_code}}" {headers} '
                        f'-d @{root}/{name} -H "Authorization: Bearer $KEY" https://HOST/refunds').strip()

    assert [post(side, name) for side in sides for name in ("1k", "refused")] == ["200", "403"] * 2
    for title, options in [("HTTP/1.1, 16 connections", "--h1 -c 16"),
                           ("HTTP/2, 4 connections of 16 streams", "-c 4 -m 16")]:
        _compare(report, f"1 KB of JSON under a condition and a budget, {title}", sides, Side.requests,
                 f"{options} {headers} -d {root}/1k https://HOST/refunds", ("requests/s", "µs"), speed=1)

    Path(f"/proc/{sides[0].pid}/clear_refs").write_text("5")  # Resets the peak.
    before = peak_own_memory(sides[0].pid)
    assert post(sides[0], "10m") == "200"
    report.figure("The proxy's memory for judging a body of 10 MB",
                  (peak_own_memory(sides[0].pid) - before) / 1e6, "MB", at_most=30)


def measure(report):
    _measure_rules(report)
    with _sides() as (root, *sides):
        units = "MiB/s", "ms/GiB"
        _compare(report, "Bulk through a tunnel", sides, Side.download, "http://HOST/v1/large", units,
                 speed=1, cost=0.5)
        for name, option in ("HTTP/1.1", "--http1.1"), ("HTTP/2", "--http2"):
            _compare(report, f"Bulk over {name}, scrubbed", sides, Side.download,
                     f"{option} https://HOST/v1/large", units)
        report.figure("The proxy's peak memory (RSS) after 4.5 GiB of bulk",
                      peak_memory(sides[0].pid) / 1e6, "MB", at_most=16)

        for title, options in [
            ("HTTP/1.1, 16 connections", "--h1 -c 16 https://HOST/v1/small"),
            ("HTTP/1.1, 16 connections, changing paths", f"--h1 -c 16 -i {root}/HOST"),
            ("HTTP/1.1, one connection", "--h1 -c 1 https://HOST/v1/small"),
            ("HTTP/2, 4 connections of 16 streams", "-c 4 -m 16 https://HOST/v1/small"),
        ]:
            _compare(report, f"Requests with swap and audit, {title}", sides, Side.requests, options,
                     ("requests/s", "µs"), speed=1)
        _measure_content(report, root, sides)
