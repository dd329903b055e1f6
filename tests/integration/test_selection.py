"""Verbs that select runs by policy and tenant, and the bound on a tenant's runs."""

import json

from support.runs import WAITING, start_ready


def test_one_command_acts_on_a_tenants_runs(unitbox, policy, run_name, journal):
    mine, other = (policy("[Policy]\nAllowUsers=tester\n").stem for _ in range(2))
    # Each outlives SIGTERM until the test ends its input.
    script = "trap 'echo term; cat; exit' TERM; echo ready; while :; do sleep 0.05; done"
    starts = {"a": (mine, "acme", "tester"), "b": (other, "acme", None), "c": (mine, "acme-eu", "tester")}
    runs = {name: start_ready(unitbox, "-u", f"{run_name}-{name}", "--policy", chosen, "--tenant", tenant,
                              "sh", "-c", script, user=user)
            for name, (chosen, tenant, user) in starts.items()}

    def listed(*options, state=None, user=None):
        records = json.loads(unitbox("list", "--json", *options, user=user).stdout)
        return "".join(record["run"][-1] for record in records
                       if record["run"].startswith(run_name) and state in (None, record["state"]))

    assert [listed("--tenant", "acme"), listed("--policy", mine), listed("--tenant", "acme", user="tester"),
            listed("--policy", mine, "--tenant", "acme-eu"), listed("--tenant", "ac")] == [
        "ab", "ac", "a", "c", ""]
    assert unitbox("pause", "--tenant", "acme", user="tester").status == 0
    assert listed(state="paused") == "a"
    assert unitbox("pause", "--tenant", "acme").status == 0
    assert listed(state="paused") == "ab"
    assert unitbox("resume", "--tenant", "acme").status == 0
    assert listed(state="paused") == ""

    refused = unitbox("deny", "--policy", mine, "api.test", user="tester")
    assert refused.status == 1 and refused.stderr.count("OperatorUsers=") == 2, refused
    denied = unitbox("deny", "--policy", mine, "POST", "api.test")
    assert denied.status == 0 and denied.stderr.count("Deny=POST api.test is in force") == 2, denied
    assert [len(journal(f"{run_name}-{name}", "policy-change")) for name in "abc"] == [1, 0, 1]

    for words, reason in [(["stop"], "usage"), (["stop", "--tenant", "acme", run_name], "usage"),
                          (["stop", "--tenant", ""], "not a tenant's name"), (["deny", "api.test"], "usage"),
                          (["stop", "--policy", "./x.policy"], "not a policy's name")]:
        result = unitbox(*words)
        assert result.status == 1 and reason in result.stderr, result
    assert "no such run" in unitbox("stop", "--tenant", "acme", user="neighbour").stderr

    stop = unitbox.start("stop", "--tenant", "acme")
    assert [runs[name].stdout.readline() for name in "ab"] == ["term\n"] * 2
    assert listed("--tenant", "acme", state="running") == "ab"
    for name in "ab":
        runs[name].stdin.close()
    assert stop.communicate()[1].count("is stopped") == 2 and stop.returncode == 0
    assert listed(state="running") == "c"
    runs["c"].stdin.close()
    assert unitbox("stop", "--policy", mine, user="tester").status == 0
    assert listed(state="running") == ""


def test_a_tenants_runs_are_bounded_across_callers(unitbox, policy, write_file):
    name = policy("[Policy]\nAllowUsers=tester neighbour\n").stem
    write_file("/etc/unitbox/broker.conf",
               "[Tenant big]\nRunsMax=2\n[Tenant closed]\nRunsMax=0\n[Tenants]\nRunsMax=1\n")
    racers = {tenant: [unitbox.start("run", "--policy", name, "--tenant", tenant, *WAITING, user=user)
                       for user in ("tester", "neighbour", None)] for tenant in ("small", "big", "closed")}
    assert [sum(racer.stdout.readline() == "ready\n" for racer in group)
            for group in racers.values()] == [1, 2, 0]
    assert [sum(f"tenant {tenant} has reached its RunsMax=" in racer.communicate()[1] for racer in group)
            for tenant, group in racers.items()] == [2, 1, 3]
    assert unitbox("run", "--tenant", "small", "true").status == 0

    write_file("/etc/unitbox/broker.conf", "[Tenants]\nKeptMax=1G\n")
    assert "broker.conf:2: unknown key" in unitbox("run", "--tenant", "small", "true").stderr
