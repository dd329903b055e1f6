"""The files of docs/fleet.md, with a real Nomad and a real journal collector on loopback."""

import json
import os
import re
import subprocess
import urllib.request
from pathlib import Path

import pytest

from support.machine import output, wait_until

pytestmark = pytest.mark.clients

EXAMPLES = Path("/src/examples")
# Left to itself, Nomad looks for updates, Consul, Vault and the metadata services of clouds.
STAY_AT_HOME = """
    disable_update_check = true
    consul {
      auto_advertise   = false
      server_auto_join = false
      client_auto_join = false
    }
    client {
      cpu_total_compute = 2000
      options = {
        "driver.allowlist"     = "raw_exec"
        "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
      }
    }
"""


def api(path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:4646/v1/{path}", timeout=10) as reply:
            return json.load(reply)
    except OSError:
        return []


@pytest.fixture
def nomad(conda, folder):
    (folder / "home.hcl").write_text(STAY_AT_HOME)
    output("install", "-d", "-m710", "-gtester", folder / "data")
    output("systemd-run", "--quiet", "--collect", "--unit=nomad", conda / "nomad", "agent", "-dev",
           "-bind=127.0.0.1", "-log-level=warn", f"-data-dir={folder}/data", f"-config={folder}/home.hcl",
           f"-config={EXAMPLES}/nomad/client.hcl")
    try:
        wait_until(lambda: any(node["Status"] == "ready" for node in api("nodes")), 30)
        yield lambda *arguments, **options: output(conda / "nomad", *arguments, **options)
    finally:
        output("systemctl", "stop", "nomad")


def test_nomad_dispatches_runs(nomad, policy, journal):
    name = policy("[Policy]\nAllowUsers=tester").stem
    nomad("job", "run", "-detach", f"-var=policy={name}", "-var=user=tester", '-var=command=["sh"]',
          EXAMPLES / "nomad/agent.nomad.hcl")

    def dispatch(script, tenant="acme"):
        said = nomad("job", "dispatch", "-detach", "-meta", f"tenant={tenant}", "agent", "-", input=script)
        job = re.search(r"Job ID += (\S+)", said)[1]
        return job, wait_until(lambda: api(f"job/{job}/allocations"))[0]["ID"]

    def status(allocation):
        def ended():
            task = (api(f"allocation/{allocation}").get("TaskStates") or {}).get("run", {})
            return task.get("State") == "dead" and task

        events = wait_until(ended, 30)["Events"]
        assert [event["ExitCode"] for event in events if event["Type"] == "Terminated"], events
        [code] = [event["ExitCode"] for event in events if event["Type"] == "Terminated"]
        return code

    _, good = dispatch("echo out $USER")
    failed_job, failed = dispatch("echo trouble >&2; exit 7")
    _, refused = dispatch("true", tenant='x" -p "Allow=a.test')
    cancelled_job, cancelled = dispatch("exec sleep 600")

    assert [status(allocation) for allocation in (good, failed, refused)] == [0, 7, 125]
    assert nomad("alloc", "logs", "-stdout", good) == "out agent\n"
    assert nomad("alloc", "logs", "-stderr", failed) == "trouble\n"
    assert "is not a tenant's name" in nomad("alloc", "logs", "-stderr", refused)
    assert len(api(f"job/{failed_job}/allocations")) == 1

    [start] = wait_until(lambda: journal(cancelled, "start"))
    assert (start["UNITBOX_CALLER"], start["UNITBOX_TENANT"]) == ("1000", "acme")
    nomad("job", "stop", "-detach", cancelled_job)
    assert status(cancelled) == 143
    assert journal(cancelled, "exit")[0]["UNITBOX_CAUSE"] == "stopped"


@pytest.fixture
def collector(write_file, host, ca):
    """The collector and one node that uploads to it. Yields the node's Identity."""
    example, units = EXAMPLES / "central-audit", Path("/etc/systemd/system")
    server, node = ca.issue("audit.example.com"), ca.issue("node.test")
    host("audit.example.com", "127.0.0.1")
    write_file("/etc/ssl/journal/ca.pem", ca.path.read_text())
    write_file("/etc/ssl/journal/collector.pem", server.certificate.read_text() + server.key.read_text(),
               0o600)
    write_file("/etc/ssl/journal/node.pem", node.certificate.read_text())
    write_file("/etc/ssl/journal/node.key", node.key.read_text(), 0o600)
    for file in example.glob("*.conf"):
        write_file(re.search(rf"{units}\S+", file.read_text())[0], file.read_text())
    output("systemd-sysusers", "--inline", "u haproxy -", stderr=subprocess.DEVNULL)
    output("systemctl", "daemon-reload")
    output("systemctl", "start", "systemd-journal-remote.socket")
    output("systemd-run", "--quiet", "--collect", "--unit=front", "--service-type=notify", "haproxy",
           "-Ws", "-f", example / "haproxy.cfg")
    output("systemctl", "start", "systemd-journal-upload")
    yield node
    output("systemctl", "stop", "systemd-journal-upload", "front", "systemd-journal-remote.socket",
           "systemd-journal-remote")


def test_central_audit(collector, unitbox, ca, write_file, run_name):
    def central(*options):
        return unitbox("audit", "--directory", "/var/log/journal/remote", *options, run_name)

    assert unitbox("run", "-u", run_name, "curl", "-s", "https://refused.test/").status == 6
    local = unitbox("audit", "--json", run_name).stdout
    wait_until(lambda: "exit" in central().stdout, 20)
    assert [*map(json.loads, central("--json").stdout.splitlines())] == [*map(json.loads, local.splitlines())]
    assert "dns-deny" in local and f'"{os.uname().nodename}"' in local

    keys = write_file("/srv/nodes.keys", unitbox("audit", "--public-key").stdout)
    assert central("--verify", "--keys", keys).status == 0

    def upload(*identity):
        return subprocess.run(
            ["curl", "-fsS", "--cacert", ca.path, *identity, "--data-binary", "MESSAGE=hello\n\n",
             "-H", "Content-Type: application/vnd.fdo.journal", "https://audit.example.com:19532/upload"],
            capture_output=True).returncode

    assert upload() != 0 and upload("--cert", collector.certificate, "--key", collector.key) == 0
