"""[Limits]: each holds, or the command does not start."""

import shutil

import pytest

from support import machine
from support.machine import output
from support.runs import start_ready, status

HOG = "dd if=/dev/zero of=/dev/null bs=200M count=1 status=none"


@pytest.mark.skipif(machine.KIND == "vm", reason="the vm has every controller")
@pytest.mark.parametrize("setting", ["MemoryMax=1G", "TasksMax=50", "CPUQuota=50%", "AllowedCPUs=0",
                                     "IOReadBandwidthMax=1M", "IOWriteBandwidthMax=1M"])
def test_limit_without_its_controller_is_125(unitbox, setting):
    result = unitbox("run", "-p", setting, "echo", "started")
    assert (result.status, result.stdout) == (125, "")
    assert f"{setting.split('=')[0]}= is not in force" in result.stderr


@pytest.mark.controllers
def test_default_limits_are_in_the_kernel_and_readable_inside(unitbox):
    result = unitbox("run", "sh", "-c", "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); "
                     "cat memory.max memory.swap.max pids.max; exec " + HOG)
    assert (result.status, result.stdout.split()) == (0, [str(4 << 30), "0", "1024"])


@pytest.mark.controllers
def test_out_of_memory_is_explained(unitbox, run_name):
    result = unitbox("run", "-u", run_name, "-p", "MemoryMax=64M", *HOG.split())
    assert result.status == 137 and "ran out of memory (MemoryMax=64M)" in result.stderr
    record = status(unitbox, run_name)
    assert record["cause"] == "out-of-memory" and 48 << 20 < record["memory_peak"] <= 64 << 20


@pytest.mark.controllers
def test_tool_that_runs_out_of_memory_dies_and_the_agent_lives(unitbox, journal, run_name):
    result = unitbox("run", "-u", run_name, "-p", "MemoryMax=64M", "sh", "-c", f"{HOG}; echo tool $?")
    assert (result.status, result.stdout) == (0, "tool 137\n") and "ran out of memory" in result.stderr
    entry, = journal(run_name, "exit")
    assert entry["UNITBOX_OOM_KILLS"] == "1" and "out of memory" in entry["MESSAGE"]


@pytest.mark.controllers
def test_tasks_are_limited(unitbox):
    script = "for i in $(seq 20); do sleep 100 & done; echo all"
    refused = unitbox("run", "-p", "TasksMax=10", "sh", "-c", script)
    assert refused.stdout == "" and "TasksMax=10" in refused.stderr
    assert unitbox("run", "-p", "TasksMax=30", "sh", "-c", script).stdout == "all\n"


@pytest.mark.controllers
def test_processor_and_disk_limits_are_in_the_kernel(unitbox):
    result = unitbox("run", "-p", "CPUQuota=80%", "-p", "AllowedCPUs=1", "-p", "IOReadBandwidthMax=50M",
                     "-p", "IOWriteBandwidthMax=20M", "sh", "-c",
                     "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); cat cpu.max io.max; "
                     "grep Cpus_allowed_list /proc/self/status")
    assert result.status == 0, result.stderr
    assert result.stdout.startswith("80000 100000\n") and result.stdout.endswith("Cpus_allowed_list:\t1\n")
    assert f"rbps={50 << 20} wbps={20 << 20}" in result.stdout
    assert "AllowedCPUs= is not in force" in unitbox("run", "-p", "AllowedCPUs=999", "true").stderr


@pytest.mark.everywhere
def test_scratch_max_bounds_home_and_workspace_together_and_tmp(unitbox, workspace):
    script = ("for f in ~/a ./b /tmp/c /dev/shm/d; do dd if=/dev/zero of=$f bs=1M count=20 2>/dev/null "
              "&& echo ok || echo full; done")
    options = "run", "--workspace", workspace, "--changes", "discard", "-p"
    small, large = (unitbox(*options, f"ScratchMax={size}", "sh", "-c", script) for size in ("32M", "64M"))
    assert small.stdout.split() == ["ok", "full", "ok", "full"] and "ScratchMax=32M" in small.stderr
    assert (large.stdout.split(), large.stderr) == (["ok"] * 4, "")


def test_runs_cannot_fill_a_small_disk(unitbox, folder):
    fill = "dd if=/dev/zero of=a bs=1M status=none"
    with machine.state_on_a_disk_of("1400M", folder):
        alone = unitbox("run", "sh", "-c", fill)
        assert alone.status == 1 and "No space left" in alone.stderr

        # Something else takes the room that the run's image was counting on.
        late = start_ready(unitbox, "sh", "-c", "echo ready; read go; while :; do "
                           "head -c 1M /dev/zero >>~/a; sleep 0.02; done")
        output("fallocate", "-l", shutil.disk_usage("/var/lib/unitbox").free - (900 << 20),
               "/var/lib/unitbox/other")
        assert "disk was nearly full" in late.communicate("go\n")[1] and late.returncode == 125

        refused = unitbox("run", "true")
        assert refused.status == 125 and "leave to the host" in refused.stderr
