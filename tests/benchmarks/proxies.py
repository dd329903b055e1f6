"""Requests with a token swap, beside the proxies that are written in Python and JavaScript."""

import re
import time

from harness import in_turns
from support.machine import output
from support.network import daemon
from world import TOKEN, alive, world

PEER = "127.2.0.3"


def h2load(prefix, host, count, options):
    def rate():
        said = output(*prefix, "sh", "-c",
                      f'h2load -n {count} {options} -H "Authorization: Bearer $KEY" https://{host}/v1/thing')
        assert f"status codes: {count} 2xx" in said, said
        return float(re.search(r"([\d.]+) req/s", said)[1])

    return rate


def curl(prefix, count, option):
    """h2load cannot use srt's proxy, so here both sides get the slower client."""
    script = (f'echo ready; read go; curl -fsS --no-progress-meter -Z --parallel-max 16 {option} '
              f'-H "Authorization: Bearer $KEY" "https://api.test/v1/[1-{count}]" | wc -c')

    def rate():
        with alive(*prefix, "-c", script) as process:
            time.sleep(0.3)
            start = time.perf_counter()
            print(file=process.stdin, flush=True)
            assert int(process.stdout.readline()) == 1024 * count
            return count / (time.perf_counter() - start)

    return rate


def measure(report):
    with world() as place:
        run = place.policy("proxies", place.credential)
        mitmproxy = daemon(
            PEER, 443, "mitmdump", "-q", "--mode", "reverse:https://api.test", "--listen-host", PEER, "-p",
            443,
            "--set", f"confdir={place.root}/mitmproxy", "--set",
            f"ssl_verify_upstream_trusted_ca={place.ca.path}",
            "--modify-headers", f"/~q/Authorization/Bearer {TOKEN}")
        with mitmproxy:
            for name, options in ("HTTP/1.1", "--h1 -c 16"), ("HTTP/2", "-c 4 -m 16"):
                figures = in_turns(3, h2load(run, "api.test", 30000, options),
                                   h2load([], PEER, 1500, options), warm_up=1)
                report.ratio(f"Requests with swap and audit, {name}, to mitmproxy", *figures, "requests/s",
                             at_least=25)
        for name, option in ("HTTP/1.1", "--http1.1"), ("HTTP/2", "--http2"):
            figures = in_turns(3, curl([*run, "sh"], 10000, option), curl(place.srt(True), 3000, option),
                               warm_up=0)
            report.ratio(f"The same by curl, {name}, to srt", *figures, "requests/s", at_least=2)
