"""`unitbox metrics`, and examples/monitoring."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from support.content import pending
from support.machine import output, wait_until
from support.server import Response
from support.tokens import OAUTH2, Session

pytest_plugins = ["support.tokens"]

EXAMPLES = Path(__file__).parents[2] / "examples/monitoring"


@pytest.fixture
def scrape(unitbox):
    """scrape(): {sample without its prefix: value}, once the counters have caught up."""
    def read():
        result = unitbox("metrics")
        assert (result.status, result.stderr) == (0, "") and result.stdout.endswith("\n# EOF\n")
        lines = re.findall(r"^unitbox_(\S+) (\S+)$", result.stdout, re.M)
        samples = {name: float(value) for name, value in lines}
        return samples["audit_lag_seconds"] == 0 and samples

    # So that the policies of earlier tests use up no labels.
    Path("/run/unitbox/metrics").mkdir(parents=True)
    Path("/run/unitbox/metrics/counters.json").write_text(
        json.dumps({"since": time.time_ns() // 1000, "policies": {}, "samples": {}}))
    yield lambda: wait_until(read)
    shutil.rmtree("/run/unitbox/metrics")
    Path("/run/unitbox/live/.start-times").unlink(missing_ok=True)
    output("systemctl", "stop", "unitbox-broker.service")


@pytest.fixture
def busy(unitbox, scrape, policy, secret, serve, ca, workspace, run_name):
    """A host on which something of each kind has happened. Gives the policy's name and a live run."""
    scrape()
    serve("api.test")
    secret("client")
    name = policy(f"""
        [Policy]
        Pool=1
        [Network]
        AllowPrivate=127.0.0.0/8
        TrustCA={ca.path}
        Allow=GET api.test/paid
        Ask=GET api.test/asked
        [Budget calls]
        Match=api.test/paid
        RequestsMax=4
        Per=tenant
    """, run_name).stem
    output("systemctl", "restart", "unitbox-broker.service")
    wait_until(lambda: json.loads(unitbox("pool", "--json").stdout)[0]["ready"])
    paid = "curl -so /dev/null https://api.test/paid; "
    assert unitbox("run", "--policy", name, "--tenant", "b", "sh", "-c", paid + "exit 3").status == 3
    assert unitbox("run", "-u", f"{run_name}-kept", "--workspace", workspace, "touch", "new").status == 0
    shell = Session(unitbox.start("run", "-u", run_name, "--policy", name, "--tenant", "a", "sh"))
    shell.ask(paid * 3 + "curl -so /dev/null https://api.test/no; "
              "curl https://api.test/asked >/dev/null 2>&1 &")
    question = pending(unitbox)[0]
    yield name, shell
    unitbox("reject", question["id"])
    shell.end()
    unitbox("discard", f"{run_name}-kept")


def test_metrics_tell_what_happened_and_counters_never_fall(unitbox, scrape, busy, credential, serve):
    name, shell = busy
    own = f'policy="{name}"'
    samples = wait_until(lambda: (found := scrape())[f'refusals_total{{{own},kind="request"}}'] and found)
    expected = {
        f'runs{{{own},state="running"}}': 1, f"runs_outdated{{{own}}}": 0, f"runs_started_total{{{own}}}": 2,
        f"runs_failed_total{{{own}}}": 1, 'runs_ended_total{cause="exited"}': 2,
        'start_duration_seconds_count{start="warm"}': 1,
        'start_duration_seconds_bucket{start="cold",le="+Inf"}': 2,
        f'refusals_total{{{own},kind="request"}}': 1, f'refusals_total{{{own},kind="budget"}}': 0,
        f"approvals_waiting{{{own}}}": 1, f'budget_spent_ratio{{{own},budget="calls"}}': 0.75,
        f"pool_size{{{own}}}": 1, f"pool_served_total{{{own}}}": 1}
    assert {key: samples.get(key) for key in expected} == expected
    assert 0 < samples['start_duration_seconds_sum{start="cold"}'] < 60
    assert samples["approval_wait_seconds"] > 0
    assert samples["kept_runs"] >= 1 and samples["kept_bytes"] > 0
    state = "/var/lib/unitbox"
    assert samples[f'disk_size_bytes{{folder="{state}"}}'] == shutil.disk_usage(state).total
    assert all(value == 1 for key, value in samples.items() if "source_up" in key)

    serve("auth.test", lambda request: Response(400, {"error": "invalid_client"}))
    failing = credential(OAUTH2)
    assert unitbox("run", "--policy", failing, "true").status == 125
    shell.ask("curl -s https://api.test/paid https://api.test/paid >/dev/null")
    wait_until(lambda: scrape()[f'refusals_total{{{own},kind="budget"}}'] == 1)
    assert scrape()[f'token_failures_total{{policy="{failing.stem}",action="issue"}}'] == 1

    def counters():
        return {key: value for key, value in scrape().items() if "_total" in key}

    before = counters()
    output("logger", "--journald", user="tester",
           input=f"SYSLOG_IDENTIFIER=unitbox\nUNITBOX_EVENT=start\nUNITBOX_POLICY={name}\n")
    output("journalctl", "--sync"), output("journalctl", "--rotate")
    assert counters() == before
    # As if they were vacuumed, but later tests get them back.
    archived = [path for top in ("/var/log", "/run/log") for path in Path(top).glob("journal/*/*@*.journal")]
    assert archived
    try:
        for path in archived:
            path.rename(path.with_suffix(".away"))
        assert counters() == before
        shell.ask("curl -s https://api.test/other >/dev/null")
        before[f'refusals_total{{{own},kind="request"}}'] += 1
        wait_until(lambda: counters() == before)
    finally:
        for path in archived:
            path.with_suffix(".away").rename(path)
    assert counters() == before
    assert "needs root" in unitbox("metrics", user="tester").stderr


def test_labels_stay_bounded(unitbox, scrape, folder):
    state = Path("/run/unitbox/metrics/counters.json")
    known = {f"p{number}": True for number in range(63)}
    state.write_text(json.dumps(json.loads(state.read_text()) | {"policies": known}))
    for name in "last", "further", 'odd"\\ name', "last":
        (folder / f"{name}.policy").touch()
        assert unitbox("run", "--policy", folder / f"{name}.policy", "true").status == 0
    assert {key: value for key, value in scrape().items() if "started" in key} == {
        'runs_started_total{policy="last"}': 2, 'runs_started_total{policy="_other"}': 2}


@pytest.mark.clients
def test_promtool_accepts_the_metrics_and_the_alerts(unitbox, busy, folder, write_file):
    from prometheus_client.openmetrics.parser import text_string_to_metric_families

    Path("/run/unitbox/metrics/counters.json").unlink()
    both, typed = unitbox("metrics").stdout, unitbox("metrics", "--format", "openmetrics").stdout
    write_file("/var/lib/prometheus/node-exporter/unitbox.prom", "")
    write_file("/run/systemd/system/unitbox-metrics.service",
               (EXAMPLES / "unitbox-metrics.service").read_text())
    output("systemd-analyze", "verify", EXAMPLES / "unitbox-metrics.timer")
    output("systemctl", "start", "unitbox-metrics.service")
    written = Path("/var/lib/prometheus/node-exporter/unitbox.prom").read_text()
    assert "# TYPE unitbox_refusals_total counter\n" in written
    for text in both, written:
        checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
        assert (checked.returncode, checked.stderr) == (0, "")

    for text, kind in (both, "unknown"), (typed, "counter"):
        families = list(text_string_to_metric_families(text))
        assert all(family.samples for family in families)
        assert [family.type for family in families if "refusals" in family.name] == [kind]
    # Only this verb of promtool has the parser for OpenMetrics, and it wants a time on each sample.
    (folder / "timed").write_text(re.sub(r"^(unitbox_.*)$", rf"\1 {int(time.time())}", typed, flags=re.M))
    output("promtool", "tsdb", "create-blocks-from", "openmetrics", folder / "timed", folder / "blocks")

    alerts = EXAMPLES / "alerts.yml"
    assert "SUCCESS: 12 rules" in output("promtool", "check", "rules", "--lint-fatal", alerts)
    for name in re.findall(r"unitbox_\w+", alerts.read_text()):
        assert re.search(rf"^{name}[{{ ]", both, re.M), name
