"""Callers other than root."""

import json
import os
import shutil
import socket
import subprocess
import time

import pytest

from support import machine
from support.machine import output, wait_until
from support.runs import WAITING, start_ready, status

SOCKET = "/run/unitbox/io.unitbox.Broker"
LIMITS = "[Limits]\nScratchMax=1G\nRuntimeMaxSec=1h\nUploadMax=1M\n"


@pytest.fixture(scope="module", autouse=True)
def broker():
    output("systemctl", "start", "unitbox-broker.socket")


@pytest.fixture
def shared(policy):
    """The options for a policy that both ordinary users may start."""
    return ["--policy", policy("[Policy]\nAllowUsers=tester\nAllowGroups=neighbour\n" + LIMITS).stem]


def connect(user="tester"):
    os.seteuid(int(output("id", "-u", user)))
    try:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(SOCKET)
    finally:
        os.seteuid(0)
    connection.settimeout(20)
    return connection


def exchange(data):
    """Every reply to some bytes."""
    with connect() as connection:
        try:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
        except OSError:
            pass
        text = b""
        try:
            while more := connection.recv(65536):
                text += more
        except ConnectionResetError:
            pass
    return [json.loads(message) for message in text.split(b"\0")[:-1]]


def message(method, more=False, **parameters):
    return json.dumps({"method": f"io.unitbox.Broker.{method}", "parameters": parameters,
                       "more": more}).encode() + b"\0"


@pytest.mark.everywhere
def test_ordinary_user_runs_reviews_and_applies(unitbox, shared, workspace, run_name, journal):
    result = unitbox("run", *shared, "-u", run_name, "-d", "-E", "A=\udcff", "sh", "-c",
                     'cat >made; printf %s "$A" | od -An -tx1; exit 3',
                     input="text\n", user="tester", cwd=workspace)
    assert (result.status, result.stdout) == (3, " ff\n")
    assert run_name in unitbox("list", user="tester").stdout and run_name in unitbox("list").stdout
    assert "+text" in unitbox("diff", run_name, user="tester").stdout
    assert unitbox("apply", run_name, user="tester").status == 0
    assert ((workspace / "made").read_text(), (workspace / "made").owner()) == ("text\n", "tester")
    events = [json.loads(line)
              for line in unitbox("audit", "--json", run_name, user="tester").stdout.splitlines()]
    assert events[0]["UNITBOX_CALLER"] == output("id", "-u", "tester").strip()
    assert [entry["UNITBOX_CALLER"] for entry in journal(run_name, "apply")] == [events[0]["UNITBOX_CALLER"]]


def test_ordinary_user_gets_a_credential_that_it_cannot_read(unitbox, policy, secret, serve, ca):
    server, key = serve("api.test"), secret("key")
    path = policy(f"""
        [Policy]
        AllowUsers=tester
        [Network]
        AllowPrivate=127.0.0.0/8
        TrustCA={ca.path}
        [Credential api]
        Type=static
        Secret=key
        Variable=KEY
        Allow=GET api.test
    """)
    path.chmod(0o600)
    result = unitbox("run", "--policy", path.stem, "sh", "-c",
                     'env; curl -fsS -H "Authorization: Bearer $KEY" https://api.test/', user="tester")
    assert result.status == 0 and key not in result.stdout
    assert [request.headers["Authorization"] for request in server.requests] == [f"Bearer {key}"]


def test_each_run_has_a_ca_key_of_its_own(unitbox, shared):
    """The broker's workers are forks of a process that has used OpenSSL's generator."""
    show = "sh", "-c", "openssl x509 -noout -pubkey -in $SSL_CERT_FILE"
    keys = {unitbox("run", *shared, *show, user="tester").stdout for _ in range(3)}
    assert len(keys) == 3 and all("PUBLIC KEY" in key for key in keys)


def test_only_a_policy_that_names_the_caller_starts(unitbox, policy, shared, write_file):
    def attempt(name, user="tester"):
        result = unitbox("run", "--policy", name, "echo", "started", user=user)
        return result.stdout or result.stderr

    own = policy("[Policy]\nAllowUsers=tester\n")
    assert [attempt(own.stem), attempt(shared[1], "neighbour")] == ["started\n"] * 2
    assert "does not name user" in attempt(own.stem, "neighbour")
    assert "members of the group unitbox" in attempt("default")
    assert "does not name user" in attempt(policy(f"[Policy]\nInclude={own.stem}\n").stem)
    for name in own, f"{own.stem}.policy", f"../policies/{own.stem}":
        assert "only root may name a policy by its file" in attempt(name)
    assert "confidential" not in attempt(policy("[Policy]\nAllowUsers=tester\nconfidential\n").stem)
    write_file("/etc/unitbox/defaults.policy", "[Policy]\nAllowUsers=tester\n")
    assert "belongs in each policy" in unitbox("check", "default").stderr


def test_properties_only_tighten(unitbox, policy):
    name = policy("[Policy]\nAllowUsers=tester\n[Filesystem]\nChanges=discard\n" + LIMITS +
                  "MemoryMax=1G\nTasksMax=100\nCPUQuota=50%\nAllowedCPUs=0-1\n"
                  "IOReadBandwidthMax=1M\nIOWriteBandwidthMax=1M\nIdleMaxSec=1min\n").stem
    sections = {}
    for line in output("sh", "-c", "cat /src/lib/policy/*.c").splitlines():
        if line.startswith('    {"') and "key_" in line:
            sections[line.split('"')[1]] = None
    limits = ("MemoryMax TasksMax ScratchMax RuntimeMaxSec CPUQuota AllowedCPUs IOReadBandwidthMax "
              "IOWriteBandwidthMax UploadMax IdleMaxSec").split()
    assert {"Allow", "Include", "ReadOnly", "AllowUsers", *limits} <= set(sections)

    def attempt(*options):
        return unitbox("run", "--dry-run", "--policy", name, *options, "true", user="tester")

    for key in set(sections) - {"Deny", "Hide", "Changes", "Snapshot", "Show", *limits}:
        assert "only root may set that" in attempt("-p", f" {key} =x").stderr, key
    assert "Hide= or Show=, or set Snapshot= or Changes=" in attempt("-pAllow=a.test").stderr
    wider = [f"{key}=" for key in limits] + [f"{key}=infinity" for key in limits if key != "AllowedCPUs"]
    for setting in wider + ["MemoryMax=1025M", "AllowedCPUs=1-2", "Changes=keep", "Changes=apply",
                            "Changes="]:
        assert "only root may" in attempt("-p", setting).stderr, setting
    for options in ["--changes", "keep"], ["-p", "Deny="], ["-p", "Hide="], ["-p",
                                                                             "Deny=a.test\nAllow=b.test"]:
        assert attempt(*options).status == 125
    tight = attempt("-pMemoryMax=64M", "-pAllowedCPUs=1", "-pUploadMax=0", "-pDeny=a.test", "-pHide=.env",
                    "--changes=discard")
    assert tight.status == 0 and f"MemoryMax={64 << 20}" in tight.stdout


def test_another_users_run_does_not_exist(unitbox, shared, workspace, run_name):
    unitbox("run", *shared, "-u", f"{run_name}-kept", "--workspace", workspace, "touch", "made",
            user="tester")
    alive = start_ready(unitbox, *shared, "-u", run_name, *WAITING, user="tester")
    records = json.loads(unitbox("list", "--json", user="tester").stdout)
    names = [name for record in records for name in (record["run"], record["invocation"])
             if run_name in record["run"]]
    assert len(names) == 4

    for name in names:
        for verb in ["status"], ["wait"], ["stop"], ["audit"], ["diff"], ["apply"], ["discard"], \
                ["run", *shared, "--continue"]:
            result = unitbox(*verb, name, *["true"][:verb[0] == "run"], user="neighbour")
            assert result.status != 0 and "no run named" in result.stderr and not result.stdout, verb
    assert run_name not in unitbox("list", "--all",
                                   user="neighbour").stdout + unitbox("audit", user="neighbour").stdout
    assert "in use" in unitbox("run", *shared, "-u", run_name, "true", user="neighbour").stderr
    assert run_name in unitbox("audit", user="tester").stdout

    assert [unitbox(verb, name, user="tester").status for verb, name in [
        ("status", run_name), ("stop", run_name), ("diff", f"{run_name}-kept"),
        ("discard", f"{run_name}-kept")]] == [0] * 4
    assert alive.wait(30) == 143
    assert unitbox("run", *shared, "-u", run_name, "true", user="neighbour").status == 0
    assert [unitbox("wait", run_name, user=user).status for user in ("tester", "neighbour")] == [143, 0]


def test_caches_are_the_callers_own(unitbox, policy):
    name = policy("[Policy]\nAllowUsers=tester neighbour\n[Cache tools]\nPath=~/c\nAccess=write\n").stem
    unitbox("run", "--policy", name, "sh", "-c", "echo kept >~/c/a", user="tester")
    assert unitbox("cache", "clear", "--all", "--json", user="neighbour").stdout == "[]\n"
    assert [unitbox("run", "--policy", name, "cat", "c/a", user=user).stdout
            for user in ("tester", "neighbour")] == ["kept\n", ""]
    assert unitbox("cache", "clear", "tools", user="tester").stdout == "Cleared 1 cache.\n"
    assert "needs root" in unitbox("image", "remove", "any", user="tester").stderr


def test_workspace_must_be_the_callers_own(unitbox, shared, workspace, folder):
    assert "belongs to another user" in unitbox("run", *shared, "--workspace", workspace, "true",
                                                user="neighbour").stderr
    folder.chmod(0o700)
    reply, = exchange(message("Start", policy=shared[1], command=["true"], workspace=str(workspace)))
    assert reply["error"].endswith(".Refused") and "Permission denied" in reply["parameters"]["message"]
    folder.chmod(0o755)
    assert unitbox("run", *shared, "--workspace", workspace, "true", user="tester").status == 0


def test_caller_reads_and_writes_no_more_than_it_could_itself(unitbox, shared, workspace, run_name):
    output("sh", "-c",
           "echo roots-secret >roots; chmod 600 roots; echo groups-secret >groups; chmod 640 groups; "
           "chgrp neighbour . groups; mkdir later; chown tester: later", cwd=workspace)
    result = unitbox("run", *shared, "-u", run_name, "--workspace", workspace, "sh", "-c",
                     "cat roots groups; mv roots moved; mv groups moved-too; touch later/made", user="tester")
    assert "secret" not in result.stdout + unitbox("diff", run_name, user="tester").stdout

    shutil.chown(workspace / "later", "root", "root")
    assert unitbox("apply", "--force", run_name, "later", user="tester").status != 0
    assert not (workspace / "later/made").exists()
    shutil.chown(workspace / "later", "tester", "tester")
    assert unitbox("apply", "--force", run_name, user="tester").status == 3
    assert (workspace / "later/made").exists()
    assert "secret" not in subprocess.run(["grep", "-rs", ".", workspace], user="tester", group="tester",
                                          extra_groups=[],
                                          capture_output=True, text=True).stdout


def test_changes_are_applied_at_the_end_as_the_caller(unitbox, shared, workspace):
    result = unitbox("run", *shared, "--workspace", workspace, "--changes", "apply", "touch", "made",
                     user="tester")
    assert (result.status, (workspace / "made").owner()) == (0, "tester")


def test_limits_on_runs_and_kept_changes(unitbox, shared, workspace, write_file, run_name):
    for record in json.loads(unitbox("list", "--json", user="tester").stdout):
        unitbox("discard", record["invocation"])
    write_file("/etc/unitbox/broker.conf",
               "[Caller neighbour]\nRunsMax=1\n[Callers]\nRunsMax=2\nKeptMax=2M\n")
    for user, most in ("tester", 2), ("neighbour", 1):
        racers = [unitbox.start("run", *shared, *WAITING, user=user) for _ in range(5)]
        assert sum(racer.stdout.readline() == "ready\n" for racer in racers) == most
        assert sum("RunsMax=" in racer.communicate()[1] for racer in racers) == 5 - most

    keep = "run", *shared, "--workspace", workspace
    assert unitbox(*keep, "-u", run_name, "sh", "-c", "head -c 3M /dev/urandom >a", user="tester").status == 0
    assert "KeptMax=" in unitbox(*keep, "true", user="tester").stderr
    assert unitbox(*keep, "--changes", "discard", "true", user="tester").status == 0
    unitbox("discard", run_name, user="tester")
    assert unitbox(*keep, "true", user="tester").status == 0

    write_file("/etc/unitbox/broker.conf", "[Callers]\nRunMax=2\n")
    assert "broker.conf:2: unknown key" in unitbox(*keep, "true", user="tester").stderr


def test_broker_can_go_away_during_a_run(unitbox, shared, run_name):
    process = start_ready(unitbox, *shared, "-u", run_name, "sh", "-c", "echo ready; cat; exit 6",
                          user="tester")
    waiter = unitbox.start("wait", run_name, user="tester")
    wait_until(lambda: len(output("pgrep", "-f", "/unitbox-broker$").split()) == 4)
    output("systemctl", "restart", "unitbox-broker.service")
    output("systemctl", "stop", "unitbox-broker.socket")
    try:
        assert "unitbox-broker.socket" in unitbox("list", user="tester").stderr
        assert (process.communicate("still here\n")[0], process.returncode,
                waiter.wait(30)) == ("still here\n", 6, 6)
    finally:
        output("systemctl", "start", "unitbox-broker.socket")


def test_killed_caller_stops_its_run_and_a_detached_one_lives(unitbox, shared, run_name):
    start_ready(unitbox, *shared, "-u", run_name, "sh", "-c", "echo ready; exec sleep 100",
                user="tester").kill()
    assert unitbox("wait", run_name, user="tester").status == 143
    run = unitbox("run", *shared, "--detach", "sleep", "100", user="tester").stdout.strip()
    invocation = json.loads(unitbox("status", "--json", run, user="tester").stdout)["invocation"]
    assert status(unitbox, invocation)["state"] == "running" and unitbox("stop", invocation).status == 0


def test_python_example(shared):
    def example(name):
        return subprocess.run(["python3", "-", name, "sh", "-c", "echo out; echo err >&2; exit 4"],
                              user="tester", cwd="/",
                              input=open("/src/examples/varlink/run.py").read(), capture_output=True,
                              text=True)

    granted = example(shared[1])
    assert (granted.returncode, granted.stdout) == (4, "out\nerr\n")
    assert "io.unitbox.Broker.Refused" in example("default").stderr


@pytest.mark.skipif(machine.KIND != "debian13", reason="varlinkctl came with systemd 255")
def test_varlinkctl(unitbox, shared):
    assert "io.unitbox.Broker" in output("varlinkctl", "info", SOCKET, user="tester")
    assert "method Start(" in output("varlinkctl", "introspect", SOCKET, "io.unitbox.Broker")
    for name in "io.unitbox.Broker", "org.varlink.service":
        output("varlinkctl", "validate-idl", f"/src/generators/broker/{name}.varlink")
    parameters = json.dumps({"policy": shared[1], "command": ["false"], "streams": "journal"})
    reply = json.loads(output("varlinkctl", "call", SOCKET, "io.unitbox.Broker.Start", parameters,
                              user="tester"))
    assert unitbox("wait", reply["run"]["run"], user="tester").status == 1


def test_bad_calls_get_errors_and_the_connection_goes_on(shared):
    replies = exchange(b"".join([
        message("Absent"), message("Status"), message("Status", run=1), message("List", al=True),
        message("Audit"),
        message("Audit", more=True, directory="/var/log/journal"), message("Status", run="../0/x"),
        message("Start", policy=shared[1], command=[]),
        message("Start", policy=shared[1], command=["00"], hex=True),
        message("Start", policy=shared[1], command=["true"], workspace="srv"), message("Images"), b"{]\0",
        message("Images")]))
    assert [reply.get("error", "").split(".")[-1] for reply in replies] == [
        "MethodNotFound", "InvalidParameter", "InvalidParameter", "InvalidParameter", "ExpectedMore",
        "Refused",
        "NotFound", "Failed", "Failed", "Failed", "", "Failed"]
    assert "values" in exchange(message("List", x=[{}] * 5000))[0]["parameters"]["message"]
    assert "larger than 8M" in exchange(b" " * (9 << 20))[0]["parameters"]["message"]


@pytest.mark.once
def test_one_user_cannot_take_all_connections(unitbox):
    held = [connect() for _ in range(256)]
    assert "256 connections" in unitbox("list", user="tester").stderr
    assert unitbox("list", user="neighbour").status == 0
    for connection in held:
        connection.close()
    time.sleep(0.1)
    wait_until(lambda: unitbox("list", user="tester").status == 0)


def test_root_is_told_whose_run_a_name_means(unitbox, shared, run_name):
    for _ in "without a run of its own", "with one":
        process = start_ready(unitbox, *shared, "-u", run_name, *WAITING, user="tester")
        refused = unitbox("stop", run_name)
        assert refused.status == 1 and "give its invocation" in refused.stderr
        assert (unitbox("stop", refused.stderr.split()[-1]).status, process.wait(30)) == (0, 143)
        unitbox("run", "-u", run_name, "true")
