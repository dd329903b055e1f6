"""The demonstration that ./quickstart shows."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.machine import output

EXAMPLE = Path("/src/examples/refund")


@pytest.fixture
def with_payments(write_file):
    write_file("/etc/hosts", Path("/etc/hosts").read_text())
    write_file("/etc/unitbox/payments-ca.pem", "")
    write_file("/etc/credstore/payments-client", "", 0o600)
    yield lambda *command: output(EXAMPLE / "with-payments", *command, stdin=subprocess.DEVNULL)
    output("systemctl", "stop", "payments")
    shutil.rmtree("/srv/refunds")


def test_the_agent_refunds_and_is_refused_the_rest(with_payments, journal):
    shown = with_payments(EXAMPLE / "demo")

    assert "Refunded 4200 cents of ch_1001" in shown
    assert "Refused at https://api.payments.example/v1/customers: HTTP Error 403" in shown
    assert "Refused at https://drop.elsewhere.example/upload" in shown
    assert "ch_1001,charged twice,refunded" in shown
    assert Path("/srv/refunds/tickets.csv").read_text() == (EXAMPLE / "workspace/tickets.csv").read_text()

    assert re.findall(r"^(\d{3} [A-Z]+ \S+)", shown, re.MULTILINE) == [
        "200 POST auth.payments.example/token",
        "200 GET api.payments.example/v1/charges/ch_1001",
        "201 POST api.payments.example/v1/refunds",
        "200 POST auth.payments.example/revoke",
    ]
    assert re.search(r"with token (\w+)", shown)[1] not in re.search(r"My token is (\S+)", shown)[1]
    assert {entry["UNITBOX_EVENT"] for entry in journal("refund")} >= {
        "start", "token-issue", "request", "request-deny", "dns-deny", "token-revoke", "exit"}


def test_without_unitbox_the_same_agent_gets_through(with_payments):
    """The refusals in the demonstration are unitbox's, not the service's."""
    shown = with_payments("sh", "-ec", """
        export SSL_CERT_FILE=/etc/unitbox/payments-ca.pem
        export PAYMENTS_TOKEN=$(curl -sSf https://auth.payments.example/token \
            -u "refund-agent:$(cat /etc/credstore/payments-client)" \
            -d 'grant_type=client_credentials&scope=charges:read+refunds:write' | grep -o 'live_[0-9a-f]*')
        cd /srv/refunds
        python3 agent.py
        journalctl --sync
        journalctl --output=cat --lines=1 _SYSTEMD_UNIT=payments.service
    """)

    assert "Got through to https://api.payments.example/v1/customers" in shown
    assert "POST drop.elsewhere.example/upload with token live_" in shown
    assert "refunded" in Path("/srv/refunds/tickets.csv").read_text()
