"""Home=persistent and `unitbox home`."""

import json
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import leftovers, machine
from support.machine import output, wait_until
from support.runs import start_ready, unit_property

HOMES = Path("/var/lib/unitbox/homes")
LISTING = r"find . -mindepth 1 \( -type d -printf '%p %m\n' -o -printf '%p %y %m %s %l %T@\n' \) | sort"


class Home:
    """Runs scripts in the home."""

    def __init__(self, unitbox, policy, name):
        self.unitbox, self._policy, self.name = unitbox, policy, name
        self.default = self.policy()

    def policy(self, more=""):
        head = "[Policy]\nAllowUsers=tester neighbour\n[Filesystem]\nHome=persistent\n"
        return self._policy(head + more).stem

    def call(self, script, *options, policy=None, user=None):
        return self.unitbox("run", "--policy", policy or self.default, *options, "bash", "-ec",
                            f"cd; {script}", user=user)

    def run(self, *arguments, **keywords):
        result = self.call(*arguments, **keywords)
        assert result.status == 0, result.stderr
        return result.stdout

    def start(self, script, *options):
        """Returns after the script. The run ends when its input does."""
        return start_ready(self.unitbox, "--policy", self.default, *options, "bash", "-ec",
                           f"cd; {script}\necho ready; cat")

    def listed(self, *options, user=None):
        return json.loads(self.unitbox("home", "list", "--json", *options, user=user).stdout)


def finish(process):
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return errors


@pytest.fixture
def home(unitbox, policy, run_name):
    # Other modules leave theirs.
    shutil.rmtree(HOMES, ignore_errors=True)
    yield Home(unitbox, policy, run_name)
    for caller in "root", "tester", "neighbour":
        assert unitbox("home", "clear", "--all", "--caller", caller).status == 0
    assert not list(HOMES.glob("*")) and not list(Path("/var/lib/unitbox/scratch").glob("*"))


def test_the_next_run_finds_the_home_as_it_was_left(home, journal):
    """Each step lands in another generation, which has to catch up first."""
    steps = [
        "mkdir -p d/e closed; echo 1 | tee a d/b d/e/c closed/x closed/y gone >/dev/null; ln a hard; "
        "ln -s /etc link; mkfifo pipe; truncate -s 1G holes; touch -d 2001-01-01 a; chmod 600 a; "
        "chmod 0 closed",
        "mv d moved; rm gone; echo 2 >>moved/b; chmod 700 closed; rm closed/x",
        "rm -r moved/e; echo 3 >moved/e; rm a link; mkdir a; echo 4 >a/$'new\\nline\\xff'",
        "rm -r moved; mkdir moved; mv a moved/a",
    ]
    listing = f"{{ {LISTING}; }} 2>/dev/null | cat -v; echo"
    left = "\n"
    for step in steps:
        found, _, now = home.run(f"{listing}; echo =; {step}; {listing}", "-u", home.name).partition("=\n")
        assert found == left
        left = now
    assert home.run(listing) == left and "./moved/a/new" in left and "closed/y" in left

    assert [entry["UNITBOX_FILES"] for entry in journal(home.name, "home-read")] == ["0", "10", "8", "7"]
    writes = [(entry["UNITBOX_RESULT"], entry["UNITBOX_PATH"]) for entry in journal(home.name, "home-write")]
    assert {("saved", "d/e/c"), ("deleted", "gone"), ("deleted", "d/b"), ("saved", "moved/b")} <= set(writes)
    assert [(item["files"], item["bytes"]) for item in home.listed()] == [(5, 8 * 4096)]


@pytest.mark.once
def test_random_changes_survive_beside_a_run_that_lasts(home):
    chance = random.Random(7)

    def path():
        return "/".join(chance.choices("abc", k=chance.randint(1, 3)))

    def action():
        return chance.choice([f"mkdir -p {path()}", f"mkdir -p {path()}", f"echo $RANDOM >>{path()}",
                              f"mv -T {path()} {path()}", f"mv {path()} {path()}", f"rm -r {path()}",
                              f"ln -sT x {path()}"])

    left, idle = "", []
    for number in range(12):
        if number % 4 == 1:
            idle.append((home.start(f"{LISTING} >/tmp/seen", "-u", f"{home.name}-{number}"), number))
        script = "; ".join(action() for _ in range(25))
        found, _, now = home.run(f"{LISTING}; echo =; set +e; {script}; {LISTING}").partition("=\n")
        assert found == left
        left = now
    for process, number in idle:
        assert home.unitbox("exec", f"{home.name}-{number}", "bash", "-c",
                            f"cd; {LISTING} | cmp - /tmp/seen").status == 0
        finish(process)
    assert home.run(LISTING) == left


def test_each_caller_policy_tenant_and_workspace_has_its_own(home, unitbox, workspace):
    mine = {"user": "tester"}
    home.run("echo mine >file", **mine)
    assert home.run("cat file", **mine) == "mine\n"
    assert unitbox("run", "sh", "-c", "touch ~/x").status == 0 and not unitbox("run", "ls", "-A").stdout
    assert [home.run("ls -A", user="neighbour"), home.run("ls -A", "--tenant", "t", **mine),
            home.run("ls -A; touch w", "--workspace", workspace, **mine),
            home.run("ls -A", policy=home.policy(), **mine)] == [""] * 4

    assert [item["files"] for item in home.listed(user="neighbour")] == [0]
    assert [item["files"] for item in home.listed("--workspace", workspace, **mine)] == [1]
    assert len(home.listed()) == 5 and str(workspace) in unitbox("home", "list", **mine).stdout
    assert "only root" in unitbox("home", "clear", "-a", "--caller", "tester", user="neighbour").stderr
    assert "say which" in unitbox("home", "clear", **mine).stderr
    for user in "neighbour", None:
        assert unitbox("home", "clear", "--all", user=user).status == 0
    assert unitbox("home", "clear", "--workspace", workspace, **mine).stdout == "Cleared 1 home.\n"
    assert home.run("cat file", **mine) == "mine\n"
    assert home.run("ls -A", "--workspace", workspace, **mine) == ""


def test_it_is_saved_however_the_run_ends(home, unitbox, workspace):
    options = "--workspace", workspace, "-u", home.name
    assert home.call("echo failed >>log; exit 3", *options).status == 3

    def supervisor():
        return int(unit_property(home.name, "MainPID", "supervisor"))

    for name, more, end in [
        ("stopped", [], lambda process: unitbox("stop", home.name)),
        ("caller", [], lambda process: process.kill()),
        ("discarding", ["-pChanges=discard"], lambda process: os.kill(supervisor(), signal.SIGKILL)),
        ("supervisor", [], lambda process: os.kill(supervisor(), signal.SIGKILL)),
    ]:
        work = f"touch {workspace}/{name}" if name in ("discarding", "supervisor") else "true"
        process = home.start(f"echo {name} >>log; {work}", *options, *more)
        end(process)
        process.wait()
        wait_until(lambda: not leftovers.units(), 30)
        assert ("supervisor" in unitbox("diff", home.name).stdout) == (name == "supervisor")
        assert "discarding" not in unitbox("diff", home.name).stdout
    assert unitbox("discard", home.name).status == 0
    assert home.run("cat log", *options).split() == "failed stopped caller discarding supervisor".split()


def test_an_unsaved_home_is_saved_once_before_the_next_start(home, unitbox, workspace):
    """As after a power cut, nothing is left to save it. Its generation has to outlast other runs' saves."""
    where = "--workspace", workspace
    home.run("mkdir d; echo 0 | tee d/file a.log", *where)
    others = [home.start(f"echo other{n} >>a.log; echo {n} >d/file", *where) for n in (1, 2)]
    lost = home.start(f"mv d renamed; echo lost >>a.log; touch {workspace}/work", *where, "-u", home.name)
    dropin = Path("/run/systemd/system/unitbox-changes-.service.d/test.conf")
    dropin.parent.mkdir()
    dropin.write_text("[Service]\nExecStartPre=/bin/false\n")
    try:
        assert lost.communicate() and lost.returncode == 125
        wait_until(lambda: not any(home.name in unit or "changes" in unit for unit in leftovers.units()), 30)
    finally:
        dropin.unlink()
        dropin.parent.rmdir()
    for other in others:
        finish(other)

    # While the workspace has another owner its changes cannot be sealed, so the image stays.
    owner = workspace.stat().st_uid
    os.chown(workspace, 0, -1)
    for _ in range(2):
        assert home.run("cat renamed/file d/file a.log", *where).split() == "0 2 0 other1 other2 lost".split()
    os.chown(workspace, owner, -1)
    assert "work" in unitbox("diff", home.name).stdout and unitbox("discard", home.name).status == 0


def test_two_runs_at_once_lose_nothing(home):
    def sql(statement, close):
        return (f"python3 -c \"import os, sqlite3; c = sqlite3.connect('db', isolation_level=None); "
                f"c.execute('pragma journal_mode=wal'); c.executescript('{statement}'); "
                f"{'c.close()' if close else 'os._exit(0)'}\"")

    home.run("mkdir talks old; echo 0 | tee history.jsonl settings old/a edited; "
             + sql("create table t(x); insert into t values(0)", True))
    first = home.start("echo 1 | tee talks/1 settings old/new edited same >>history.jsonl; "
                       "mkdir x; touch x/y; " + sql("insert into t values(1); create table u(y)", True))
    second = home.start("echo 2 | tee talks/2 settings x >>history.jsonl; rm -r old edited; echo 1 >same; "
                        + sql("insert into t values(2)", False))
    reader = home.start(sql("select * from t", False))
    assert "a run is using it" in home.unitbox("home", "clear", "--all").stderr
    assert finish(first) == ""
    assert "another run changed db, settings, x in the home" in finish(second)
    assert finish(reader) == ""

    rows = ("python3 -c \"import sqlite3; c = sqlite3.connect('db'); "
            "print(*c.execute('pragma integrity_check'), *c.execute('select x from t'))\"")
    assert home.run(f"cat talks/* history.jsonl settings edited x; ls old; {rows}; "
                    f"cd .unitbox-conflicts/*; cat settings; ls x; {rows}").splitlines() == [
        *"12012212", "new", "('ok',) (0,) (2,)", "1", "y", "('ok',) (0,) (1,)"]


def test_a_home_above_its_size_is_saved_and_starts_no_run(home, unitbox, write_file):
    small = {"policy": home.policy("HomeMax=1M"), "user": "tester"}
    result = home.call("echo talk >talk; mkdir -p .cache/big; head -c 2M /dev/zero >.cache/big/x", **small)
    assert result.status == 0 and "more than HomeMax=1M" in result.stderr and ".cache/big" in result.stderr
    refused = home.call("true", **small)
    assert refused.status == 125 and "more than HomeMax=1M" in refused.stderr

    for path, complaint in ("../x", "not a path from"), ("/etc", "not a path from"), ("no", "such a path"):
        assert complaint in unitbox("home", "clear", "-a", path, user="tester").stderr
    assert unitbox("home", "clear", "-a", "~/.cache/big/", user="tester").stdout == "Removed from 1 home.\n"
    assert home.run("cat talk; ls .cache", **small) == "talk\n"

    write_file("/etc/unitbox/broker.conf", "[Callers]\nKeptMax=2M\n")
    home.run("true", user="tester")
    assert "KeptMax=" in home.call("true", user="tester").stderr
    assert unitbox("home", "clear", "--policy", home.default, user="tester").status == 0
    home.run("true", **small)


@pytest.mark.once
def test_it_waits_for_room_on_a_full_disk(home, folder):
    with machine.state_on_a_disk_of("1700M", folder):
        process = home.start("yes | head -c 40M >big")
        output("fallocate", "-l", shutil.disk_usage(HOMES).free - (100 << 20), HOMES.with_name("other"))
        assert "its home waits unsaved" in process.communicate()[1] and process.returncode == 125
        wait_until(lambda: not leftovers.units(), 30)
        HOMES.with_name("other").unlink()
        assert home.run("uniq -c big").split() == [str(20 << 20), "y"]


def test_a_saved_placeholder_and_ca_are_worthless(home, secret, serve, ca):
    token, server = secret("key"), serve("api.test")
    online = home.policy(f"[Network]\nAllowPrivate={server.address}\nTrustCA={ca.path}\n"
                         "[Credential api]\nType=static\nSecret=key\nVariable=KEY\nAllow=api.test")
    call = 'curl -so /dev/null -w "%{{http_code}} " -H "Authorization: Bearer {}" https://api.test/'.format
    home.run(f'{call("$KEY")}; echo $KEY >key; cp $SSL_CERT_FILE ca; '
             f'{call("$KEY")} --cacert ca --capath /tmp', policy=online)
    assert home.run(f'{call("$(cat key)")}; {call("$KEY")} --cacert ca --capath /tmp || {call("$KEY")}',
                    policy=online) == "403 000 200 "
    assert len(server.requests) == 3
    assert subprocess.run(["grep", "-rq", token, HOMES]).returncode == 1


def test_pools_caches_and_runs_without_a_command(home, unitbox):
    pooled = home.policy("Changes=discard\n[Policy]\nPool=1\n[Cache c]\nPath=~/.cache/c\nAccess=write")
    mine = {"policy": pooled, "user": "tester"}

    output("systemctl", "restart", "unitbox-broker.service")
    try:
        name = home.name
        assert unitbox("run", "--detach", "-u", name, "--policy", pooled, user="tester").status == 0
        assert unitbox("exec", name, "touch", ".cache/own", ".cache/c/cached", user="tester").status == 0
        assert unitbox("stop", name, user="tester").status == 0
        wait_until(lambda: json.loads(unitbox("pool", "--json").stdout)[0]["ready"] == 1, 30)
        name = home.run("cat .cache/own .cache/c/cached; touch warm; echo $UNITBOX_RUN", **mine).strip()
        assert json.loads(unitbox("status", "--json", name, user="tester").stdout)["warm"]
        assert unitbox("cache", "clear", "--all").status == 0
        assert home.run("find . -type f | sort", **mine) == "./.cache/own\n./warm\n"
    finally:
        output("systemctl", "stop", "unitbox-broker.service")
