"""Every command of docs/tutorial.md runs, and prints what the page says."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.machine import output

BLOCKS = re.findall(r"^```(sh|text)\n(.*?)^```", Path("/src/docs/tutorial.md").read_text(), re.M | re.S)


def follow(write_file):
    for name in ("/etc/unitbox/payments-ca.pem", "/etc/credstore/payments-client", "/srv/draft.policy",
                 "/etc/unitbox/policies/refunds.policy"):
        write_file(name, "", 0o600)
    write_file("/etc/hosts", Path("/etc/hosts").read_text())
    script = "echo NEXT\n".join(text for kind, text in BLOCKS if kind == "sh")
    try:
        result = subprocess.run(["/src/examples/refund/with-payments", "bash", "-eo", "pipefail", "-c",
                                 script],
                                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                text=True, timeout=120)
    finally:
        output("systemctl", "stop", "payments")
        shutil.rmtree("/srv/refunds")
    print(result.stdout)
    assert result.returncode == 0
    promises = [text for kind, text in BLOCKS if kind == "text"]
    for printed, promised in zip(result.stdout.split("NEXT\n"), promises, strict=True):
        assert [line for line in promised.splitlines() if line not in printed] == []


def test_tutorial(write_file):
    follow(write_file)


@pytest.mark.package
def test_tutorial_with_the_package(write_file):
    output("dpkg", "--install", *Path("/opt/package").glob("unitbox_*.deb"))
    try:
        follow(write_file)
    finally:
        output("dpkg", "--purge", "unitbox")
        shutil.rmtree("/var/lib/unitbox", ignore_errors=True)
