"""Upgrades from the last release's package, which is built from the history, to the checkout's."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import pytest

from support.machine import output, wait_until
from support.packages import dpkg, systemctl, units_left
from support.runs import start_ready, status, unit_property
from support.tokens import CALL, OAUTH2, Issuer, results

pytestmark = pytest.mark.package

HELPERS = Path("/usr/libexec/unitbox")
# A run's work, of which half is done before the upgrade.
BEFORE, AFTER = "echo before >$UNITBOX_RUN", "echo after >>$UNITBOX_RUN"


def package(folder):
    [path] = Path("/opt", folder).glob("unitbox_*.deb")
    return path


def programs():
    """The helper programs on the disk. One that was replaced or put back, however briefly, differs."""
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in HELPERS.rglob("unitbox-*")
            if path.name not in ("unitbox-agent", "unitbox-complete")}


def packaged_programs():
    return programs().keys() & map(Path, output("dpkg-query", "--listfiles", "unitbox").split())


def sweep():
    """Return the helper programs that the sweep leaves."""
    output("systemctl", "reset-failed", "unitbox-sweep.*")  # Or it would soon reach its start limit.
    output("systemctl", "start", "unitbox-sweep.service")
    return programs().keys()


def run_units(state):
    listing = systemctl("list-units", "--plain", "--no-legend", f"--state={state}", "unitbox-run-*")
    return set(re.findall(r"unitbox-run-(\S+)\.service", listing))


def diversions():
    return output("dpkg-divert", "--list", "*unitbox*")


@contextlib.contextmanager
def new_helpers_disabled():
    """A run that executes one of the installed package's helper programs fails."""
    paths = [path for path in packaged_programs() if path.name not in ("unitbox-broker", "unitbox-verbs")]
    for path in paths:
        path.chmod(0o644)
    yield
    for path in paths:
        path.chmod(0o755)


@contextlib.contextmanager
def altered_package(path):
    """Gives the files of the checkout's package, and then packs them into `path`."""
    tree = path.with_suffix("")
    output("dpkg-deb", "--raw-extract", package("package"), tree)
    (tree / "DEBIAN/md5sums").unlink()
    yield tree
    output("dpkg-deb", "-Znone", "--build", tree, path)


def another_build(path):
    """The checkout's package as if built from other sources, under the same version."""
    with altered_package(path) as tree:
        helpers = tree / HELPERS.relative_to("/")
        [old] = [entry.name for entry in helpers.iterdir() if entry.is_dir()]
        new = old[:-5] + "other"
        (helpers / old).rename(helpers / new)
        (helpers / "unitbox-agent").unlink()
        for file in filter(Path.is_file, tree.rglob("*")):
            file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
        (helpers / "unitbox-agent").symlink_to(f"{new}/unitbox-agent")
    return path


def package_that_fails_to_unpack(path):
    with altered_package(path) as tree:
        (tree / "usr/bin/curl").write_text("This path belongs to another package.\n")
    return path


@pytest.fixture
def release():
    """The last release, installed."""
    assert not shutil.which("unitbox")
    dpkg("--install", package("release"))
    yield
    dpkg("--purge", "unitbox")
    shutil.rmtree("/var/lib/unitbox", ignore_errors=True)
    assert not HELPERS.exists() and not diversions()


@pytest.fixture
def ok(unitbox):
    """ok(verb, …): the output of a command that has to succeed."""
    def call(*arguments, **options):
        result = unitbox(*arguments, **options)
        assert result.status == 0, (arguments, result.stderr)
        return result.stdout

    return call


class Workers:
    """Runs that do half their work, wait, and do the rest, each in a file named after it."""

    def __init__(self, unitbox, ok, workspace):
        self._unitbox, self._ok, self._workspace = unitbox, ok, workspace
        self._attached = {}

    def start(self, name, *options, first=":", then=":", user=None):
        self._attached[name] = start_ready(
            self._unitbox, "-u", name, "--workspace", self._workspace, *options, "sh", "-ec",
            f"{first}; {BEFORE}; echo ready; read line; {then}; {AFTER}", user=user)

    def finish(self, name, user=None):
        _, errors = self._attached[name].communicate("\n", timeout=60)
        assert self._attached[name].returncode == 0, errors
        assert self.applied(name, user) == "before\nafter\n"

    def applied(self, name, user=None):
        assert "+before" in self._ok("diff", name, user=user)
        self._ok("apply", name, user=user)
        return (self._workspace / name).read_text()


@pytest.fixture
def workers(unitbox, ok, workspace):
    return Workers(unitbox, ok, workspace)


def test_libraries_of_the_release_stay_installed():
    """Its live runs load them, so `apt autoremove` must not take them."""
    old, new = ({item.split()[0] for item in output("dpkg-deb", "-f", package(name), "Depends").split(",")}
                for name in ("release", "package"))
    assert "libc6" in old and old <= new


def test_stored_work_is_whole(release, ok, policy, folder, workspace):
    cached = policy("[Policy]\nAllowUsers=tester\n[Cache c]\nPath=~/.cache/c\nAccess=write").stem
    callers = {"by-root": None, "by-user": "tester"}
    for name, user in callers.items():
        (workspace / f"{name}.old").write_text("old\n")
        ok("run", "-u", name, "--policy", cached, "--workspace", workspace, "sh", "-ec",
           f"echo {name} >~/.cache/c/file; {BEFORE}; rm {name}.old; ! curl -s https://denied.test", user=user)

    (folder / "base/bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "base/bin/sh")
    (folder / "base/mark").write_text("image\n")
    output("mksquashfs", folder / "base", folder / "image")
    digest = ok("image", "add", "tiny", folder / "image").strip()

    def reports():
        texts = [ok(verb, "--json", name, user=user)
                 for name, user in callers.items() for verb in ("status", "audit")]
        texts += [ok(*verb.split(), "--json") for verb in ("list --all", "cache list", "image list")]
        return [[json.loads(line) for line in text.splitlines()] for text in texts]

    def patches():
        return [ok("diff", name, user=user) for name, user in callers.items()]

    before = reports(), patches()
    assert "denied.test" in str(before) and digest in str(before)
    dpkg("--install", package("package"))
    assert_contains((reports(), patches()), before)

    for name, user in callers.items():
        assert ok("run", "-u", f"{name}-2", "--policy", cached, "--continue", name, "sh", "-ec",
                  f"cat ~/.cache/c/file {name}; echo more >~/.cache/c/more; echo more >{name}.more",
                  user=user) == f"{name}\nbefore\n"
        ok("apply", name, user=user)
        assert (workspace / name).read_text() == "before\n" and not (workspace / f"{name}.old").exists()
        ok("apply", f"{name}-2", user=user)
        assert (workspace / f"{name}.more").read_text() == "more\n"
    assert ok("run", "--policy", cached, "sh", "-c", "cat ~/.cache/c/*") == "by-root\nmore\n"
    for base in "tiny", digest:
        assert ok("run", "-p", f"Base={base}", "sh", "-c", "cat /mark") == "image\n"


def assert_contains(new, old):
    """A later version may say more in an object, but nothing else."""
    if isinstance(old, dict):
        for key in old:
            assert_contains(new[key], old[key])
    elif isinstance(old, (list, tuple)):
        assert len(new) == len(old)
        for pair in zip(new, old):
            assert_contains(*pair)
    else:
        assert new == old


def test_live_runs_end_with_their_own_programs(release, unitbox, ok, workers, policy, secret, serve, ca,
                                               workspace, journal):
    issuer = Issuer(secret("client"))
    serve("auth.test", issuer)
    api = serve("api.test", issuer.api)
    serve("gate.test")
    head = ("[Policy]\nAllowUsers=tester\nOperatorUsers=tester\n"
            f"[Network]\nAllowPrivate=127.0.0.0/8\nTrustCA={ca.path}\n")
    offline = policy(head).stem
    online = policy(f"{head}[Cache c]\nPath=~/.cache/c\nAccess=write\n[Credential main]"
                    + OAUTH2.replace("    ", "")).stem
    call, gate = f"{CALL} -f -o /dev/null", "curl -fs -o /dev/null https://gate.test/"
    callers = {"root": None, "user": "tester"}

    for who, user in callers.items():
        workers.start(f"{who}-attached", "--policy", online, user=user, first=call,
                      then=f"{call}; echo {who} >~/.cache/c/file; test $({gate} || echo denied)")
        for kind, rest in ("detached", f"until {gate}; do sleep 0.5; done"), ("stopped", "sleep infinity"):
            ok("run", "--detach", "-u", f"{who}-{kind}", "--policy", online, "--workspace", workspace,
               "sh", "-ec", f"{BEFORE}; {call}; {rest}; {call}; {AFTER}", user=user)
    workers.start("no-proxy", "--policy", offline, then=gate)
    wait_until(lambda: len(api.requests) == 6, 30)
    released = programs()

    dpkg("--install", package("package"))
    sweep()
    assert released.items() <= programs().items() and not diversions()
    assert len(issuer.live()) == 6 and unit_property("no-proxy", "ActiveState", "egress") == "inactive"
    assert [len(json.loads(ok("list", "--json", user=user))) for user in callers.values()] == [7, 3]

    with new_helpers_disabled():
        ok("allow", "no-proxy", "gate.test")
        workers.finish("no-proxy")
        for who, user in callers.items():
            attached, detached, stopped = (f"{who}-{kind}" for kind in ("attached", "detached", "stopped"))
            assert json.loads(ok("status", "--json", attached, user=user))["state"] == "running"
            refused = unitbox("reload", attached, user=user)
            assert refused.status == 1 and re.search("nothing has changed.*unitbox 0.1", refused.stderr)
            ok("allow", attached, "gate.test", user=user)
            ok("deny", attached, "gate.test", user=user)
            workers.finish(attached, user)

            ok("allow", detached, "gate.test", user=user)
            ok("wait", detached, user=user)
            assert workers.applied(detached, user) == "before\nafter\n"

            ok("stop", stopped, user=user)
            assert unitbox("wait", stopped, user=user).status == 143
            assert workers.applied(stopped, user) == "before\n"

            for name in attached, detached, stopped:
                assert results(journal(name, "token-revoke")) == ["revoked"]
                events = [json.loads(line)["UNITBOX_EVENT"]
                          for line in ok("audit", "--json", name, user=user).splitlines()]
                assert {"start", "token-issue", "request", "token-revoke", "changes", "exit"} <= set(events)
                assert ok("audit", "--verify", name, user=user).startswith("unsigned ")
        assert issuer.live() == []
        assert unitbox("run", "true").status == 125

    # The name of an old run brings back nothing of its version.
    wait_until(lambda: sweep() == packaged_programs())
    for who, user in callers.items():
        assert ok("run", "-u", f"{who}-attached", "--policy", online, "sh", "-ec",
                  f"{call}; cat ~/.cache/c/file", user=user) == f"{who}\n"
        assert ok("audit", "--verify", f"{who}-attached", user=user).startswith("Checked ")
    assert issuer.live() == []


def test_agents_go_on_and_pools_are_renewed(release, unitbox, ok, policy, write_file, workspace):
    write_file("/etc/unitbox/agents/steady.agent",
               f"[Agent]\nWorkspace={workspace}\nExecStart=sh -c 'echo work >file; sleep infinity'")
    write_file("/etc/unitbox/agents/daily.agent", "[Agent]\nExecStart=true\nOnCalendar=daily")
    pooled = policy("[Policy]\nPool=2").stem
    output("systemctl", "daemon-reload")
    steady = "unitbox-agent-steady.service"
    output("systemctl", "start", steady, "unitbox-agent-daily.timer", "unitbox-broker.service")
    [agent] = [run["run"] for run in json.loads(ok("list", "--json"))]
    wait_until(lambda: len(run_units("start-post")) == 2)
    claimed = unitbox.start("run", "--policy", pooled, "--workspace", workspace, "sh", "-c",
                            f"{BEFORE}; echo $UNITBOX_RUN; read line")
    warm = claimed.stdout.readline().strip()
    assert status(unitbox, warm)["warm"]
    wait_until(lambda: len(run_units("start-post") - {warm}) == 2)
    old_pool = run_units("start-post")
    watched = [steady, "unitbox-agent-daily.timer", "unitbox-broker.socket", "unitbox-broker.service"]
    before = [systemctl("show", "-p", "InvocationID", unit) for unit in watched]

    dpkg("--install", package("package"))
    after = [systemctl("show", "-p", "InvocationID", unit) for unit in watched]
    assert [a == b for a, b in zip(before, after)] == [True, True, True, False]
    wait_until(lambda: all(unit_property(run, "ActiveState") == "inactive" for run in old_pool))

    def starts_warm():
        return status(unitbox, ok("run", "--policy", pooled, "printenv", "UNITBOX_RUN").strip()).get("warm")

    wait_until(starts_warm, 30)
    with new_helpers_disabled():
        claimed.communicate("\n", timeout=60)
        assert claimed.returncode == 0 and "+before" in ok("diff", warm)
        assert status(unitbox, agent)["state"] == "running"
        output("systemctl", "stop", steady)
    ok("apply", agent)
    assert (workspace / "file").read_text() == "work\n"

    output("systemctl", "start", steady, "unitbox-agent-daily.service")
    wait_until(lambda: sweep() == packaged_programs())
    assert systemctl("is-active", steady) == "active"
    output(HELPERS / "unitbox-agent", "check")


def test_runs_of_three_builds_outlive_failed_and_repeated_upgrades(release, ok, workers, policy, folder):
    shared = policy("[Policy]\nAllowUsers=tester").stem
    broken, other = package_that_fails_to_unpack(folder / "broken.deb"), another_build(folder / "other.deb")
    workers.start("first")
    workers.start("ends-midway")
    released = programs()
    assert "trying to overwrite" in dpkg("--install", broken, status=1)
    assert programs() == released and not diversions()

    dpkg("--unpack", package("package"))
    workers.finish("ends-midway")
    workers.start("second")
    workers.start("by-old-broker", "--policy", shared, user="tester")
    dpkg("--configure", "unitbox")
    second = packaged_programs()
    dpkg("--install", package("package"))

    dpkg("--install", other)
    workers.start("third")
    assert "trying to overwrite" in dpkg("--install", broken, status=1)
    third = packaged_programs()
    assert sweep() == {*released, *second, *third} and not second & third and not diversions()
    with new_helpers_disabled():
        workers.finish("first")
        workers.finish("by-old-broker", "tester")
        workers.finish("second")
    workers.finish("third")
    wait_until(lambda: sweep() == third)


def test_sweep_keeps_only_the_builds_in_use(release, ok, folder):
    ok("run", "--detach", "-u", "old", "sleep", "infinity")
    released = packaged_programs()
    dpkg("--install", package("package"))
    dpkg("--install", another_build(folder / "other.deb"))
    wait_until(lambda: sweep() == released | packaged_programs())
    ok("stop", "old")
    wait_until(lambda: sweep() == packaged_programs())


def test_run_outlives_a_return_to_the_release(release, unitbox, workspace, ok):
    dpkg("--install", package("package"))
    process = start_ready(unitbox, "-u", "newer", "--workspace", workspace, "sh", "-c",
                          f"{BEFORE}; echo ready; read line")
    dpkg("--install", package("release"))
    _, errors = process.communicate("\n", timeout=60)
    assert process.returncode == 0, errors
    dpkg("--install", package("package"))
    assert "+before" in ok("diff", "newer")


@pytest.mark.parametrize("upgrade, removal", [("--install", "--purge"), ("--unpack", "--remove")])
def test_removal_keeps_the_work_of_an_older_run(release, workers, upgrade, removal):
    workers.start("old")
    dpkg(upgrade, package("package"))
    assert "stopping the runs" in dpkg(removal, "unitbox")
    assert not HELPERS.exists() and not diversions()
    dpkg("--purge", "unitbox")
    assert units_left() == []
    dpkg("--install", package("package"))
    assert workers.applied("old") == "before\n"
