"""The audit's hash chains, and `unitbox audit --verify`."""

import copy
import fcntl
import json
import os
import random
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from support import chain
from support.chain import get, put, without
from support.machine import output, wait_until
from support.network import granting
from support.runs import WAITING, start_ready, status

KEY = Path("/var/lib/unitbox/audit/key")
ASK = "getent hosts a.test b.test c.test; true"


def kinds(result):
    """The status, and the kinds of finding but for the note on how far a collector's journal reaches."""
    assert result.stdout, result.stderr
    return result.status, {finding["kind"] for finding in json.loads(result.stdout)["findings"]} - {"reach"}


@pytest.fixture
def since():
    """An option that leaves out other tests' entries, and their losses. It counts in seconds."""
    time.sleep(1 - time.time() % 1)
    return "--since=" + time.strftime("%F %T", time.localtime(time.time()))


def test_ordinary_life_raises_no_alarm(unitbox, since, serve, ca, workspace, policy, run_name):
    def verify(*options):
        return kinds(unitbox("audit", "--verify", "--json", since, *options))

    serve("api.test")
    live = start_ready(unitbox, "-u", run_name, "sh", "-c",
                       f"{ASK}; echo ready; read x; getent hosts d.test; true")
    unitbox("run", "-u", f"{run_name}-a", "--workspace", workspace, *granting(ca, "Allow=GET api.test"), "sh",
            "-c", "curl -s 'https://api.test/[1-600]' https://api.test/1; touch a")
    homely = policy("[Filesystem]\nHome=persistent").stem
    unitbox("run", "-u", f"{run_name}-b", "--policy", homely, "sh", "-c", "cd; touch a b c")
    assert '"UNITBOX_HEAD":"writes 3 ' in unitbox("audit", "--json", f"{run_name}-b").stdout
    assert unitbox("home", "clear", "--policy", homely).status == 0
    output("systemctl", "restart", "systemd-journald")
    assert unitbox("apply", f"{run_name}-a").status == 0
    assert verify() == (0, {"live"}) and verify(f"{run_name}-a") == (0, set())

    # A new key and a new name, while a run is alive.
    keys, name = unitbox("audit", "--public-key").stdout, socket.gethostname()
    KEY.unlink()
    try:
        socket.sethostname("renamed")
        wait_until(lambda: output("logger", "x") + output("journalctl", "-qn1", "_HOSTNAME=renamed"))
        live.communicate("\n")
        now = unitbox("audit", "--public-key").stdout
        assert now.startswith(keys) and now.removeprefix(keys).split()[0] == "renamed"
    finally:
        socket.sethostname(name)
    assert verify() == verify(run_name) == (0, set())

    # Anyone can send these fields.
    for entry in chain.export(f"UNITBOX_RUN={run_name}"):
        output("logger", "--journald", input="\n".join(f for f in entry if f[0] != "_"), user="tester")
    text = unitbox("audit", "--verify", run_name)
    assert text.status == 0 and "of 1 run: none was found missing" in text.stdout
    assert unitbox("audit", run_name).stderr == unitbox("audit", since).stderr == ""

    # With root's user ID, it counts.
    output("logger", "--journald", input="\n".join(f for f in entry if f[0] != "_"))
    assert verify() == verify(run_name) == (1, {"added"})


@pytest.mark.parametrize("victim, found", [("egress", set()), ("supervisor", {"crashed"})])
def test_a_kill_is_no_tampering(unitbox, journal, run_name, victim, found):
    process = start_ready(unitbox, "-u", run_name, "sh", "-c", f"{ASK}; echo ready; read x")
    wait_until(lambda: journal(run_name, "dns-deny"))
    output("systemctl", "kill", "-sKILL", "--kill-who=main", f"unitbox-{victim}-{run_name}")
    assert process.wait() == 125
    assert kinds(unitbox("audit", "--verify", "--json", run_name)) == (0, found)
    [end] = journal(run_name, "exit")
    assert end.get("UNITBOX_HEAD", "").startswith("egress ") == (victim == "egress")


def test_helpers_finish_while_journald_is_away(unitbox, journal, run_name):
    process = start_ready(unitbox, "-u", run_name, "sh", "-c",
                          "getent hosts a.test; echo ready; read x; getent hosts b.test; echo done")
    output("systemctl", "kill", "-sSTOP", "systemd-journald")
    try:
        process.stdin.write("\n")
        process.stdin.flush()
        assert process.stdout.readline() == "done\n"
        time.sleep(0.2)
    finally:
        output("systemctl", "kill", "-sKILL", "systemd-journald")
    assert process.wait() == 0
    assert kinds(unitbox("audit", "--verify", "--json", run_name)) == (0, set())
    assert "b.test" in unitbox("audit", run_name).stdout


def test_an_exit_that_could_not_be_signed(unitbox, run_name):
    process, key = start_ready(unitbox, "-u", run_name, *WAITING), KEY.read_bytes()
    try:
        KEY.write_bytes(b"damaged")
        process.communicate("\n")
    finally:
        KEY.write_bytes(key)
    assert kinds(unitbox("audit", "--verify", "--json", run_name)) == (1, {"missing"})


def test_ctrl_z_does_not_stop_the_holder_of_the_chain(unitbox):
    """It waits for the lock here, with the signals that it has while it holds it."""
    unitbox("audit", "--public-key")
    with open("/run/unitbox/audit-head") as head:
        fcntl.flock(head, fcntl.LOCK_EX)
        process = subprocess.Popen(["unitbox", "audit", "--public-key"], stdout=subprocess.DEVNULL)
        wait_until(lambda: f" {process.pid} " in Path("/proc/locks").read_text())
        blocked = re.search(r"SigBlk:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    assert process.wait() == 0 and int(blocked, 16) >> signal.SIGTSTP - 1 & 1


def test_no_helper_can_read_the_key(unitbox, journal, run_name):
    process = start_ready(unitbox, "-u", run_name, "sh", "-c", f"{ASK}; echo ready; read x")
    secret = KEY.read_bytes()[16:48]
    assert KEY.stat().st_mode & 0o777 == 0o600 and KEY.parent.stat().st_mode & 0o777 == 0o700
    assert not any(secret.hex() in str(entry) for entry in journal(run_name))
    for unit, sees in ("supervisor", True), ("egress", False), ("run", False):
        pid = output("systemctl", "show", "-PMainPID", f"unitbox-{unit}-{run_name}").strip()
        assert Path(f"/proc/{pid}/root{KEY}").exists() == sees
    process.communicate("\n")
    assert unitbox("run", "-p", f"ReadOnly={KEY.parent}", "cat", KEY).stdout == ""
    assert "needs root" in unitbox("audit", "--public-key", user="tester").stderr


@pytest.mark.once
def test_a_lost_journal_file(unitbox, since, policy, run_name):
    def lose(action):
        """Removes the file that has all that `action` wrote."""
        output("journalctl", "--sync")
        output("journalctl", "--rotate")
        before = set(Path("/").glob("*/log/journal/*/system@*"))
        action()
        output("journalctl", "--sync")
        output("journalctl", "--rotate")
        [file] = set(Path("/").glob("*/log/journal/*/system@*")) - before
        file.unlink()

    def verify(*options, **who):
        return kinds(unitbox("audit", "--verify", "--json", since, *options, **who))

    shared = ["--policy", policy("[Policy]\nAllowUsers=tester neighbour").stem]
    unitbox("run", *shared, "-u", "intact", "--tenant=a", "sh", "-c", ASK, user="neighbour")
    middle = start_ready(unitbox, "-u", run_name, "--tenant=b", "sh", "-c",
                         "echo ready; read x; getent hosts secret.test; echo done; read x")
    lose(lambda: (middle.stdin.write("\n"), middle.stdin.flush(), middle.stdout.readline()))
    middle.communicate("\n")
    assert verify() == verify(run_name) == verify("--host=secret.test") == (1, {"missing"})
    assert verify("--tenant=a") == verify(user="neighbour") == (0, set())
    for selection in run_name, "--tenant=b":
        plain = unitbox("audit", since, selection)
        assert plain.status == 0 and "entries of source 'egress'" in plain.stderr

    ending = start_ready(unitbox, "-u", f"{run_name}-end", *WAITING)
    lose(lambda: ending.communicate("\n"))
    assert "signed entries: exit" in unitbox("audit", "--verify", f"{run_name}-end").stdout

    # The newest run, whole.
    lose(lambda: unitbox("run", *shared, "-u", "gone", "--tenant=c", "true", user="tester"))
    gone = json.loads(unitbox("status", "--json", "gone", user="tester").stdout)["invocation"]
    for options, user in [(["--tenant=c"], None), (["--path=/patients"], None), ([], "tester"),
                          (["gone"], "tester")]:
        result = unitbox("audit", "--verify", since, *options, user=user)
        assert result.status == 1 and gone in result.stdout and "start, exit" in result.stdout
        assert (run_name in result.stdout) <= (user is None)
    assert gone in unitbox("audit", since, "--tenant=c").stderr
    assert verify(user="neighbour") == verify("intact", user="neighbour") == (0, set())
    own = unitbox("audit", "--json", since, user="neighbour")
    assert own.stderr == "" and "UNITBOX_SIGNATURE" in own.stdout and "UNITBOX_LINK" not in own.stdout
    assert status(unitbox, run_name)["status"] == 0

    # Without its record, it could have been anyone's.
    Path(f"/var/lib/unitbox/records/{gone}.json").unlink()
    result = unitbox("audit", "--verify", since, user="tester")
    assert result.status == 1 and "no longer known" in result.stdout and gone not in result.stdout


def rewrite(entries, index, chooser):
    """Changes a helper's entry as one who knows the format would: with all the digests after it."""
    def key(entry):
        return get(entry, "UNITBOX_INVOCATION"), get(entry, "UNITBOX_SOURCE")

    first = entries[index] = put(entries[index], "MESSAGE", "Nothing to see")
    _, before, digest, _ = get(first, "UNITBOX_CHAIN").split()
    head = int(before), bytes.fromhex(digest)
    for number in range(index, len(entries)):
        if key(entries[number]) == key(first):
            written = int(get(entries[number], "UNITBOX_CHAIN").split()[0])
            entries[number], head = chain.chained(entries[number], written, head)


def remove(entries, index, chooser):
    del entries[index:index + chooser.choice([1, 1, 2, 5])]


def change(entries, index, chooser):
    fields = [field for field in entries[index] if field.startswith((*chain.COVERED, "_HOSTNAME", "_UID"))]
    field = chooser.choice(fields)
    at = chooser.randrange(field.index("=") + 1, len(field))
    entries[index] = [other for other in entries[index] if other != field] + chooser.choice([
        [], [field[:at] + ("1" if field[at] != "1" else "2") + field[at + 1:]] * (field[:4] != "_UID"),
        [field, field + "0"], [field, "UNITBOX_PATH=/more"]])


def redate(entries, index, chooser):
    moved = int(get(entries[index], "__REALTIME_TIMESTAMP")) + chooser.choice([-2, -86400, 600]) * 10**6
    entries[index] = put(entries[index], "__REALTIME_TIMESTAMP", moved)


def reorder(entries, index, chooser):
    other = chooser.choice([number for number in range(1, len(entries)) if number != index])
    entries[index], entries[other] = entries[other], entries[index]


def add(entries, index, chooser):
    entry = entries[index]
    written, before, previous, _ = get(entry, "UNITBOX_CHAIN").split()
    made_up = put(entry, "UNITBOX_INVOCATION", chooser.randbytes(16).hex())
    entries.insert(index + 1, chooser.choice([
        put(entry, "__REALTIME_TIMESTAMP", int(get(entry, "__REALTIME_TIMESTAMP")) + 1), made_up,
        without(entry, "UNITBOX_CHAIN", "UNITBOX_SIGNATURE"), without(made_up, "UNITBOX_CHAIN"),
        chain.chained(made_up, int(written), (int(before), bytes.fromhex(previous)))[0]]))


@pytest.mark.clients
def test_random_tampering_is_noticed(unitbox, since, workspace, folder, run_name):
    output("logger", "-t", run_name, "older than the runs")
    outer = start_ready(unitbox, "--tenant=a", "sh", "-c", f"{ASK}; echo ready; read x; getent hosts d.test")
    unitbox("run", "-u", run_name, "--workspace", workspace, "sh", "-c", f"{ASK}; touch a")
    unitbox("apply", run_name)
    unitbox("run", "--tenant=b", "true")
    outer.communicate("\n")
    entries = chain.export(since, f"SYSLOG_IDENTIFIER={run_name}", "SYSLOG_IDENTIFIER=unitbox")
    (folder / "keys").write_text(unitbox("audit", "--public-key").stdout)
    own = folder / "journal" / Path("/etc/machine-id").read_text().strip()
    own.mkdir(parents=True)

    def statuses(entries):
        """On the node, where these files stand in for its own, and on a collector."""
        chain.store(entries, own / "system.journal")
        script = f'mount --bind {own.parent} /var/log/journal; mount -t tmpfs none /run/log; exec "$@"'
        results = [subprocess.run(words, capture_output=True, text=True) for words in (
            ["unshare", "-m", "sh", "-ec", script, "-", "unitbox", "audit", "--verify", since],
            ["unitbox", "audit", "--verify", since, "-D", own, "--keys", folder / "keys"])]
        assert all("Checked" in result.stdout for result in results), results
        return [result.returncode for result in results]

    Path("/var/log/journal").mkdir(exist_ok=True)
    assert len(entries) > 12 and statuses(entries) == [0, 0]
    for seed in range(1200 if os.environ.get("LONG") else 60):
        chooser, tampered = random.Random(seed), copy.copy(entries)
        tamper = [remove, change, reorder, add, rewrite, redate][seed % 6]
        index = chooser.choice([number for number in range(1, len(entries))
                                if tamper != rewrite or get(entries[number], "_UID") != "0"])
        tamper(tampered, index, chooser)
        assert statuses(tampered) == [1, 1], (seed, tamper, index, [e for e in tampered if e not in entries])


@pytest.mark.clients
def test_what_a_collector_knows(unitbox, folder):
    def verify(entries, keys, *options):
        chain.store(entries, folder / "fleet.journal")
        (folder / "keys").write_bytes(keys.encode())
        return kinds(again("--json", *options))

    def again(*options):
        return unitbox("audit", "--verify", "-D", folder, "--keys", folder / "keys", *options)

    def clock(usec):
        return time.strftime("%F %T", time.localtime(usec // 10**6))

    start = int(time.time() - 9000) * 10**6
    a, b = chain.Node("a", start), chain.Node("b", start)
    old = [a.plain("0" * 32, source, number, event) for source, number, event in [
        ("overlay", 1, "start"), ("egress", 1, "request"), ("egress", 2, "request"), ("finish", 1, "exit")]]
    first, backup = a.run(), copy.copy(a)
    a.time += 100 * 10**6
    second, third, other = a.run(), a.run(), b.run()
    whole, keys = first + second + third + other, a.line + b.line
    second_run = get(second[0], "UNITBOX_INVOCATION")

    assert verify(whole, keys) == (0, set())
    assert verify(whole, f"\ufeff# nodes\r\n{a.name}\t{a.public.upper()}\r\n\r\n{b.line}") == (0, set())
    assert verify(whole, a.line) == (1, {"foreign"})
    assert verify(first + third + other, keys) == (1, {"missing"})
    assert verify(first + third, keys, "--tenant=x") == (1, {"missing"})
    assert "lacks 2 of the signed entries" in unitbox("audit", "-D", folder, "--path=/x").stderr
    assert verify(first + second + third[:-1], keys) == (1, {"unfinished"})
    assert verify(first + second + third[:-1], keys, "--until", clock(start + 50 * 10**6)) == (0, set())
    # Only the node knows of its newest run.
    assert verify(first + second + other, keys) == (0, set())
    assert "only the node itself" in again().stdout

    assert verify(first[2:] + second, keys) == verify(second + third, keys) == (1, {"rotated"})
    assert verify(first[2:] + second, keys, "--since", clock(start + 50 * 10**6)) == (0, set())
    assert verify(first[2:] + second, keys, second_run) == (0, set())

    # A run of 0.1 that lives through the upgrade.
    late = [put(put(entry, "__REALTIME_TIMESTAMP", a.time + 9), "__MONOTONIC_TIMESTAMP", a.time + 9)
            for entry in old[2:]]
    assert verify(old[:2] + whole + late, keys) == (0, {"unsigned"})
    assert verify(old[:1] + whole + late, keys) == (1, {"unsigned", "missing"})
    assert verify(whole + late, keys) == (1, {"added"})

    # What node b can do in a's name, with its own key.
    forger = copy.copy(b)
    forger.name = "a"
    assert verify(whole + forger.run(0), keys) == (1, {"foreign"})
    relabelled = [put(entry, "_HOSTNAME", "a") for entry in copy.copy(b).run()]
    assert verify(whole + relabelled, keys) == (1, {"changed"})
    assert verify(whole + [copy.copy(b).signed(second_run, "apply", 1, "apply")], keys, second_run) == (
        1, {"foreign"})

    forger, invocation, head, chained = copy.copy(b), "f" * 32, chain.NOTHING, []
    for number, name in enumerate("ab", 1):
        entry = put(forger.plain(invocation, "egress", number, "request"), "_HOSTNAME", name)
        entry, head = chain.chained(entry, forger.time, head)
        chained.append(entry)
    heads = f"UNITBOX_HEAD=egress 2 {head[0]} {head[1].hex()}"
    end = forger.signed(invocation, "supervisor", 2, "exit", heads)
    assert verify(whole + chained + [end], keys) == (1, {"changed"})

    # Made-up entries within --since, of a run whose true ones are before it.
    slow = chain.Node("a", start)
    *early, end = slow.run(3, lasting=100 * 10**6)
    invocation, window = get(end, "UNITBOX_INVOCATION"), ["--since", clock(start + 50 * 10**6)]
    slow.time -= 10**6
    plain = slow.plain(invocation, "egress", 1, "request")
    made_up = chain.chained(plain, slow.time, chain.NOTHING)[0]
    assert verify([*early, end], slow.line, *window) == (0, set())
    assert verify([early[0], made_up, end], slow.line, *window) == (1, {"missing"})
    assert verify([made_up, *early, end], slow.line, *window)[0] == 1
    primer = put(early[0], "UNITBOX_EVENT", "exec")
    assert verify([without(primer, "UNITBOX_CHAIN"), *early, without(plain, "UNITBOX_SEQUENCE"), end],
                  slow.line, *window) == (1, {"added"})

    # What the verifier passes over is not shown, and a false date hides nothing.
    odd = put(put(plain, "UNITBOX_RUN", "\\x7f"), "_SYSTEMD_UNIT", "unitbox-egress-\x7f.service")
    assert verify([*early, odd, without(plain, "SYSLOG_IDENTIFIER"), end], slow.line) == (0, set())
    assert len(unitbox("audit", "--json", "-D", folder, invocation).stdout.splitlines()) == 5
    verify([early[0], made_up, *early[1:], end], slow.line)
    assert len(unitbox("audit", "--json", "-D", folder, "--until", window[1]).stdout.splitlines()) == 4

    # Nothing passes for 0.1 once its host has rebooted, or by its place alone.
    slow.time, slow.new_boot = slow.time + 10**6, True
    assert verify(old[:2] + early + [end] + slow.run() + late, slow.line) == (1, {"unsigned", "added"})
    postdated = [put(entry, "__REALTIME_TIMESTAMP", start + 10**9) for entry in old]
    assert verify(postdated + whole, keys) == (1, {"unsigned", "added"})

    # False signatures on a chain that is otherwise sound.
    forger = copy.copy(a)
    forger.key, forger.__class__ = b.key, type("Forger", (chain.Node,), {"public": a.public})
    assert verify(whole + forger.run(), keys) == (1, {"changed"})
    assert "its start entry has a false signature" in again().stdout

    # A restored node, whose last run went down with it; then its key is replaced.
    backup.time, backup.new_boot = a.time + 10**6, True
    restored = backup.run()
    assert verify(first + second + third[:-1] + restored, keys) == (0, {"restored", "crashed"})
    backup.key = chain.Node("", 0).key
    assert verify(first + restored + backup.run(), keys + backup.line) == (0, set())

    (folder / "keys").write_text(a.line + "b\n")
    assert "--keys: line 2 is not" in again().stderr
