#!/usr/bin/python3
"""Runs a command through the broker, with the standard library alone.

Usage: run.py POLICY COMMAND [ARG...]
"""

import json
import os
import shutil
import socket
import sys
from typing import Any


def call(method: str, **parameters: Any) -> tuple[dict[str, Any], dict[str, int]]:
    """Returns the reply, and the descriptors that came with it by name."""
    with socket.socket(socket.AF_UNIX) as broker:
        broker.connect("/run/unitbox/io.unitbox.Broker")
        request = {"method": f"io.unitbox.Broker.{method}", "parameters": parameters}
        broker.sendall(json.dumps(request).encode() + b"\0")
        text, fds = b"", []
        while not text.endswith(b"\0"):
            data, more_fds, _, _ = socket.recv_fds(broker, 65536, 8)
            if not data:
                sys.exit("the broker hung up")
            text += data
            fds += more_fds

    reply = json.loads(text[:-1])
    if "error" in reply:
        sys.exit(f"{reply['error']}: {reply['parameters']}")
    indexes = reply["parameters"].get("fds", {})
    return reply["parameters"], {name: fds[index] for name, index in indexes.items()}


def main(policy: str, *command: str) -> int:
    # The run lives for as long as fds["control"] stays open.
    started, fds = call("Start", policy=policy, command=command, streams="merged")
    os.close(fds["stdin"])
    with open(fds["stdout"], "rb", buffering=0) as output:
        shutil.copyfileobj(output, sys.stdout.buffer)

    ended, _ = call("Wait", run=started["run"]["invocation"])
    print(f"run {ended['run']['run']}: {ended['run']['reason']}", file=sys.stderr)
    return int(ended["run"]["status"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
