"""What a credential costs: at the start of a run, and in scrubbing a download."""

import base64
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from harness import in_turns, timed
from support.certificates import Authority
from support.network import nginx, proxy_pid
from support.tokens import pem

SERVER, SIZE = "127.1.0.2", 64 << 20
NETWORK = """
[Network]
Allow=api.test
Allow=plain.test
AllowPrivate={server}
TrustCA={ca}
"""
CREDENTIAL = """
[Credential main]
Variable=TOKEN
Allow=GET api.test/v1/
"""
TYPES = {
    "oauth2": "TokenURL=https://api.test/token\nRevokeURL=https://api.test/revoke\n"
              "ClientID=c\nSecret={root}/secret",
    "static": "Secret={root}/secret",
    "jwt": "Audience=api\nSecret={root}/key",
}
# nginx stands in for the issuer, so that the time is unitbox's and not an interpreter's.
ISSUER = """
location = /token { return 200 '{"access_token": "$request_id", "token_type": "Bearer", "expires_in": 600}'; }
location = /revoke { return 200; }
"""


@contextlib.contextmanager
def _policies():
    hosts = Path("/etc/hosts")
    with tempfile.TemporaryDirectory(dir="/srv") as folder, contextlib.ExitStack() as stack:
        root = Path(folder)
        ca = Authority(root)
        stack.callback(hosts.write_text, hosts.read_text())
        hosts.write_text(f"{hosts.read_text()}{SERVER} api.test plain.test\n")
        (root / "secret").write_text(os.urandom(20).hex())
        (root / "key").write_text(pem(ec.generate_private_key(ec.SECP256R1())))
        network = NETWORK.format(server=SERVER, ca=ca.path)
        (root / "none").write_text(network)
        for name, lines in TYPES.items():
            (root / name).write_text(f"{network}{CREDENTIAL}Type={name}\n{lines.format(root=root)}")
        stack.enter_context(nginx(root, ca.issue("api.test", "plain.test"), SERVER, settings=ISSUER))
        yield root


def _download(shell, host, name):
    """A function that gives the seconds of one download, and the proxy's CPU seconds for it."""
    statistics = Path(f"/proc/{proxy_pid('bench-tokens')}/schedstat")

    def download():
        before = int(statistics.read_text().split()[0])
        print("curl -fsSk --http1.1 -o/dev/null -w '%{size_download} %{time_total} %{time_starttransfer}\\n'",
              f"https://{host}/v1/{name}", file=shell.stdin, flush=True)
        size, end, start = map(float, shell.stdout.readline().split())
        assert size == SIZE
        return end - start, (int(statistics.read_text().split()[0]) - before) / 1e9

    return download


def _measure_scrubbing(report, root):
    (root / "v1").mkdir()
    with subprocess.Popen(["unitbox", "run", "-u", "bench-tokens", "--policy", root / "oauth2", "sh"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        print("echo", file=shell.stdin, flush=True)
        shell.stdout.readline()
        # Base64 is the worst case: every byte could be part of a token.
        for name, encode in ("binary", bytes), ("base64", base64.b64encode):
            (root / "v1" / name).write_bytes(encode(os.urandom(SIZE))[:SIZE])
            sides = in_turns(50, *(_download(shell, host, name) for host in ("api.test", "plain.test")))
            times, costs = zip(*(zip(*side) for side in sides))
            report.ratio(f"Download of {SIZE >> 20} MiB of {name}, scrubbed to not", *times, at_most=1.1)
            report.ratio("The same: the proxy's CPU", *costs)


def _measure_start(report, root):
    starts = (timed("unitbox", "run", "--policy", root / name, "true") for name in ["none", *TYPES])
    without, *others = in_turns(60, *starts, pause=0.1)
    for name, figures in zip(TYPES, others):
        report.ratio(f"Start with `Type={name}`, to one without a credential", figures, without, at_most=1.6)


def measure(report):
    with _policies() as root:
        _measure_scrubbing(report, root)
        _measure_start(report, root)
