"""diff, apply and discard."""

import contextlib
import fcntl
import json
import os
import pty
import re
import shutil
import struct
import subprocess

import pytest
from support import trees
from support.machine import output, wait_until
from support.sandbox import Sandbox

EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2


@pytest.fixture
def box(unitbox, workspace, run_name):
    return Sandbox(unitbox, workspace, run_name)


@contextlib.contextmanager
def mounted(image, path):
    subprocess.run(["mount", "-o", "loop", image, path], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "-l", path], check=True)


def make_disk(folder, size):
    subprocess.run(["mke2fs", "-qt", "ext4", "-m0", "-Elazy_journal_init", folder / "disk.img", size],
                   check=True, capture_output=True)
    return folder / "disk.img"


@pytest.fixture
def small_disk(folder, workspace):
    with mounted(make_disk(folder, "8M"), workspace):
        shutil.chown(workspace, "tester", "tester")
        yield


def on_terminal(*command, **environment):
    reader, terminal = pty.openpty()
    subprocess.run(command, stdin=terminal, stdout=terminal, check=True,
                   env={**os.environ, "TERM": "xterm", **environment})
    os.close(terminal)
    with open(reader, "rb", 0) as shown:
        return shown.read(65536).decode()


def test_git_accepts_the_patch(box, folder):
    box.host("seq 40 >long; printf 'a\\r\\nb\\r\\n' >dos; mkdir old; echo m >old/moved; echo g >gone;"
             "echo x >'a b'; echo t >type; echo s >script; echo ignored >.gitignore; echo i >ignored")
    subprocess.run(["cp", "-a", box.path, folder / "copy"], check=True)
    box.run("sed -i '3s/.*/three/; 30d' long; sed -i s/b/c/ dos; mv old new; rm gone type ignored;"
            "printf y >'a b'; ln -s long type; chmod +x script; touch empty; echo é >$'q\"\\n'")

    assert box.changes() == {
        "long": "modified", "dos": "modified", "new/moved": "renamed", "gone": "deleted",
        "a b": "modified", "type": "modified", "script": "modified", "empty": "added",
        'q"\n': "added", "ignored": "deleted"}
    assert box.changes("long", box.path / "new") == {"long": "modified", "new/moved": "renamed"}
    assert "nothing at 'typo'" in box.verb("diff", "typo", status=1).stderr
    assert re.search(r"modified +\+1 +-2  long", box.verb("diff", "--stat").stdout)
    assert box.read("ignored") == "i\n"

    patch = box.unitbox("diff", box.name, text=False).stdout
    subprocess.run(["git", "apply"], input=patch, cwd=folder / "copy", check=True, umask=0o022)
    box.apply()
    assert trees.describe(box.path) == trees.describe(folder / "copy")


def test_nothing_from_the_run_reaches_the_terminal(box):
    box.run(r"""printf 'a\033]0;title\007\rb\302\233\342\200\256\n' >$'\033[31mname\302\233'
                ln -s $'\033[2J' link; mkdir .vscode; touch .vscode/$'\033c'; printf '\0\033' >bin""")
    shown = [box.verb("diff", *option).stdout for option in ([], ["--stat"], ["--json"])]
    coloured = on_terminal("unitbox", "diff", box.name, PAGER="sed s/^/paged:/")

    assert "paged:\x1b[32m+a\\x1b]0;title" in coloured
    assert "paged:" not in on_terminal("unitbox", "diff", "--no-pager", box.name, PAGER="sed s/^/paged:/")
    for text in *shown, re.sub(r"\x1b\[\d*m|\r(?=\n)", "", coloured), box.verb("apply", status=3).stderr:
        assert re.fullmatch(r"[ -~\n\t]+", text), text


def test_lifecycle(box, unitbox, journal):
    box.host("echo old >kept; echo s >same")
    box.run("exec 3<>same; touch gone; rm gone")
    assert not box.waiting()

    assert "unitbox diff" in box.run("echo new >kept; head -c 100000 /dev/urandom >big").stderr
    assert box.waiting()["files"] == 2 and box.waiting()["bytes"] > 100000
    assert re.search(rf"{box.name} .* 2 files, 9\d\.\dK", unitbox("list").stdout)
    assert box.store().stat().st_mode & 0o777 == 0o600

    assert box.apply("kept")["waiting"] == 1
    assert box.read("kept") == "new\n" and not box.has("big")
    box.verb("discard")
    assert box.name not in unitbox("list").stdout and not box.has("big")
    assert "no changes" in box.verb("discard", status=1).stderr
    kept, *later = [(entry["UNITBOX_RESULT"], entry.get("UNITBOX_PATH")) for entry in journal(box.name)
                    if entry["UNITBOX_EVENT"] in ("changes", "apply")]
    # The journal does not keep the order of an entry's fields.
    assert (kept[0], sorted(kept[1])) == ("kept", ["big", "kept"])
    assert later == [("applied", "kept"), ("discarded", None)]


def test_changes_apply_acts_only_on_success(box):
    box.run("echo 1 >file; exit 3", "--changes", "apply", status=3)
    assert not box.has("file") and box.waiting()
    box.run("echo 2 >file", "--changes", "discard")
    assert not box.has("file") and not box.waiting()
    assert "withheld: .envrc" in box.run("echo 3 | tee file .envrc", "--changes", "apply", status=3).stderr
    assert "withheld" in box.run("echo 3 >.envrc", "-q", "--changes", "apply", status=3).stderr
    assert box.read("file") == "3\n" and not box.has(".envrc")

    status, errors = box.run_while("echo 4 >file", "echo mine >file", "--changes", "apply")
    assert status == 125 and "conflict: file" in errors
    assert box.read("file") == "mine\n" and box.waiting()


@pytest.mark.parametrize("when", ["during", "after"])
def test_conflicts(box, when):
    box.host("mkdir deleted renamed parent swapped outside; for f in edited removed vanished "
             "untouched both deleted/old renamed/old swapped/file; do echo old >$f; done;"
             "echo mine >outside/file")
    inside = ("for f in edited vanished created both parent/new calm swapped/file; do echo run >$f; done;"
              "rm -r removed deleted; mv renamed elsewhere")
    outside = ("for f in edited removed created untouched deleted/new renamed/old; do echo host >$f; done;"
               "echo run >both; rm vanished; mv swapped was; mv outside swapped")
    if when == "during":
        assert box.run_while(inside, outside)[0] == 0
    else:
        box.run(inside)
        box.host(outside)
    box.host("rmdir parent")

    before = trees.describe(box.path)
    assert box.apply(status=1)["conflicts"] - {"deleted"} == {
        "edited", "removed", "vanished", "created", "deleted/new", "renamed/old", "parent",
        "swapped/file"}
    assert "# edited: conflict: changed on the host" in box.verb("diff").stdout
    assert trees.describe(box.path) == before

    box.apply("calm")
    box.apply("--force")
    assert {box.read(path) for path in ["edited", "vanished", "created", "parent/new"]} == {"run\n"}
    assert not box.has("deleted") and not box.has("removed") and box.read("untouched") == "host\n"


@pytest.mark.parametrize("options", [[], ["-pHide=other"], ["-pHide=.env"], ["--continue"],
                                     ["-pSnapshot=no"]])
def test_folder_that_the_host_moves_in_is_a_conflict(box, options):
    box.host("mkdir a b used calm; echo mine | tee a/file a/lock b/file; echo old | tee used/file calm/file;"
             "touch calm/.env used/.env")
    if options == ["--continue"]:
        box.run("echo first | tee used/file calm/file")
        options = ["--continue", box.name]
    box.run_while("mkdir made; echo run | tee used/file >calm/file",
                  "mv a made; rm made/lock; mv used was; mv b used; touch used/new calm/new", *options)
    assert box.apply(status=1)["conflicts"] == {"used/file", *["made/file"] * ("-pSnapshot=no" in options)}
    assert box.read("made/file") == box.read("used/file") == "mine\n"


def test_work_in_a_folder_that_both_renamed_can_be_forced(box):
    box.host("mkdir a; echo old >a/old")
    box.run_while("mv a b; echo run >b/new", "mv a c")
    assert box.apply(status=1)["conflicts"] == {"b/old"}
    box.apply("--force")
    assert box.read("b/new") == "run\n" and box.read("c/old") == "old\n"


def test_conflicts_outlast_continue(box, unitbox):
    box.host("echo old >file")
    box.run("echo run >file", "--tenant", "a")
    box.host("echo host >file")
    assert "--tenant a" in box.run("true", "--continue", box.name, status=125).stderr
    result = unitbox("run", "-u", box.name, "--continue", box.name, "--tenant", "a", "cat", "file")
    assert result.stdout == "run\n"
    assert box.apply(status=1)["conflicts"] == {"file"}


def test_kept_changes_survive_a_power_cut(box, folder):
    disk, state = make_disk(folder, "4G"), "/var/lib/unitbox"
    os.makedirs(state, exist_ok=True)
    with mounted(disk, state):
        box.run("echo new >file")
        root = os.open(state, os.O_RDONLY)
        fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
        os.close(root)
    shutil.rmtree("/run/unitbox/live")
    wait_until(lambda: not output("losetup", "-j", disk))

    with mounted(disk, state):
        box.apply()
    assert box.read("file") == "new\n"


def test_full_disk(box, small_disk):
    box.host("echo old >a; echo old >z; head -c 4M /dev/zero >ballast")
    before = trees.describe(box.path)
    box.run("echo new | tee a z; head -c 4M /dev/urandom >big")

    assert "No space left" in box.verb("apply", status=1).stderr
    assert trees.describe(box.path) == before
    box.host("rm ballast")
    box.apply()
    assert box.read("a") == box.read("z") == "new\n" and (box.path / "big").stat().st_size == 4 << 20


def test_store_is_checked(box):
    box.run("echo new >file")
    whole = box.store().read_bytes()
    box.store().write_bytes(whole[:8] + b"\x63" + whole[9:])
    assert "format 99" in box.verb("apply", status=1).stderr
    box.store().write_bytes(whole[:-20])
    assert "damaged" in box.verb("apply", status=1).stderr
    box.verb("discard")
    assert not box.has("file") and not box.waiting()


def test_apply_stays_in_the_workspace(box, folder):
    outside = folder / "outside"
    subprocess.run(["install", "-d", "-o", "tester", outside], check=True)
    box.host(f"echo safe >{outside}/file; ln -s {outside} link; ln -s {outside}/file direct;"
             f"ln {outside}/file hard; mkdir later; echo x >tool; chmod 4755 tool")
    os.mknod(box.path / "null", 0o20666, os.makedev(1, 3))
    subprocess.run(["chown", "tester:", box.path / "null"], check=True)
    box.run("rm link direct; mkdir link; for f in link/file direct hard later/file; do echo run >$f; done;"
            "mv tool moved-tool; mv null moved-null", "-p", "SystemCallFilter=@chown", "-pSnapshot=no")
    box.host(f"rmdir later; ln -s {outside} later")

    assert box.apply(status=1)["conflicts"] == {"later"}
    assert box.apply("--force", "--include-withheld")["withheld"] == {"moved-null"}
    assert os.listdir(outside) == ["file"] and (outside / "file").read_text() == "safe\n"
    assert box.read("later/file") == "run\n" and not box.has("moved-null")
    assert (box.path / "moved-tool").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("make, change, result", [("echo old >record", "echo new >record", "record"),
                                                  ("mkdir record", "mv record renamed", "renamed")])
def test_what_is_replaced_or_renamed_is_open_to_the_same_people(box, make, change, result):
    acl = bytes.fromhex("02000000" "01000700ffffffff" "0200040039300000" "04000000ffffffff"
                        "10000400ffffffff" "20000000ffffffff")
    box.host(make)
    os.setxattr(box.path / "record", "system.posix_acl_access", acl)
    os.chown(box.path / "record", -1, 4242)
    box.run(change, "--changes", "apply")
    assert os.getxattr(box.path / result, "system.posix_acl_access") == acl
    assert (box.path / result).stat().st_gid == 4242
    assert (box.path / result).is_dir() or box.read(result) == "new\n"


def test_renaming_uncovers_nothing(box):
    box.host("mkdir mine around")
    subprocess.run("mkdir -m700 closed around/closed; echo secret | tee key closed/file around/closed/file;"
                   "chmod 600 key", shell=True, cwd=box.path, check=True, stdout=subprocess.DEVNULL)
    search = "grep -rs secret . || true"
    for script in "mv key renamed", "rmdir mine; mv closed mine; mv around moved":
        box.run(script)
        assert b"secret" not in box.store().read_bytes()
        assert box.apply("--force", "--include-withheld")["withheld"]
        assert box.host(search) == box.run(search, "--continue", box.name).stdout == ""
    assert box.read("key") == box.read("closed/file") == box.read("around/closed/file") == "secret\n"


@pytest.mark.parametrize("group_may_read", [False, True])
def test_renaming_gets_past_no_acl(box, group_may_read):
    acl = bytes.fromhex("02000000" "01000600ffffffff" "0200040039300000"
                        f"04000{4 * group_may_read}00ffffffff" "10000400ffffffff" "20000000ffffffff")
    (box.path / "record").write_text("secret\n")
    shutil.chown(box.path / "record", "neighbour", "tester")
    os.setxattr(box.path / "record", "system.posix_acl_access", acl)

    assert ("secret" in box.run("cat record || true; mv record renamed").stdout) == group_may_read
    assert (b"secret" in box.store().read_bytes()) == group_may_read
    box.apply()
    assert box.read("renamed" if group_may_read else "record") == "secret\n"


def test_what_the_host_would_run_is_withheld(box):
    box.host("git init -q; mkdir scripts tools; git config core.hooksPath tools; touch scripts/check;"
             "ln -s ../../scripts/check .git/hooks/pre-push; mkdir -p .claude old/.vscode;"
             "touch .claude/settings.json old/.vscode/tasks.json")
    withheld = {".git/hooks/pre-commit", ".git/config", ".git/modules/m/config",
                "app.pyc", "deep/er/.envrc", ".vscode/tasks.json", ".mcp.json",
                "deep/.codex/config.toml", "sub/.git", "bare/config", "scripts/check",
                "tools/lint", "x.code-workspace"}
    harmless = {"config", "hooks/use.js", "scripts/other", "bare/HEAD",
                "bare/objects/x"}
    never = {".git/commondir", ".git/objects/info/alternates", ".git/refs/heads/config"}
    box.run(f"""for f in {" ".join(withheld | harmless | never)}; do
                    mkdir -p $(dirname $f); echo '#run' >>$f
                done
                mkdir plain; echo '#run' >plain/tasks.json; mv plain .zed; rm -r .claude old""")
    withheld.add(".zed/tasks.json")

    assert box.apply()["withheld"] == withheld | {".claude/settings.json", ".git/modules/m"}
    assert all(box.has(path) for path in harmless) and not box.has("old")
    assert not any(box.has(path) and "#run" in box.read(path) for path in withheld)
    assert "+#run" in box.verb("diff", ".git/config").stdout

    box.apply("--include-withheld", ".mcp.json")
    assert box.has(".mcp.json") and not box.has(".vscode")
    box.apply("--include-withheld")
    assert all("#run" in box.read(path) for path in withheld) and not box.waiting()
    assert not any(map(box.has, never))


def test_posing_as_gits_own_data_gets_nothing_through(box):
    box.host("git init -q; mkdir -p .git/hooks/pre-commit.d .githooks .claude/hooks")
    withheld = {"logs/.envrc", "refs/app/.vscode/tasks.json", ".githooks/x.sample", ".claude/hooks/x.sample",
                ".git/hooks/pre-commit.d/x.sample", "lefthook-local.toml", "lefthook.yaml"}
    harmless = {"HEAD", "objects/x"}
    box.run(f"for f in {' '.join(withheld | harmless)}; do mkdir -p $(dirname $f); echo run >$f; done")

    assert box.apply()["withheld"] == withheld
    assert all(map(box.has, harmless)) and not any(map(box.has, withheld))


def test_included_settings_and_submodules_lead_to_hooks(box):
    box.host("git init -q; mkdir tools .git/modules; git config -f team.cfg core.hooksPath tools;"
             "git config include.path ../team.cfg; git init -q --separate-git-dir .git/modules/m m;"
             "echo 'gitdir: ../.git/modules/m' >m/.git; git -C m config core.hooksPath own; mkdir m/own")
    box.run("touch tools/lint m/own/lint m/plain")
    assert box.apply()["withheld"] == {"tools/lint", "m/own/lint"} and box.has("m/plain")


def test_renaming_cannot_plant_or_lose_a_hook(box):
    box.host("mkdir plain; echo task >plain/tasks.json")
    box.run("mv plain .vscode")
    assert ".vscode/tasks.json" in box.apply()["withheld"]
    box.verb("discard")
    assert box.read("plain/tasks.json") == "task\n" and not box.has(".vscode")


def test_hostile_layer(box):
    box.run("""truncate -s 1T sparse; echo end >>sparse; head -c 1M /dev/urandom >one
               python3 -ISc 'import os
for n in range(500): os.link("one", f"link{n}")
for n in range(100): os.mkdir("d" * 200); os.chdir("d" * 200)
open("leaf", "w").write("deep")'""")
    assert box.waiting()["bytes"] < 1.2 * 2**20
    assert "+deep" in box.verb("diff").stdout
    box.apply()
    assert (box.path / "one").stat().st_nlink == 501
    assert (box.path / "sparse").stat().st_size == 2**40 + 4
    assert box.host("find . -name leaf -execdir cat {} +; tail -c4 sparse; rm -r d*") == "deepend\n"


def test_long_paths_do_not_swell_the_report(box):
    box.run("""mkdir .vscode; cd .vscode; python3 -ISc 'import os
for n in range(200): os.mkdir("d" * 250); os.chdir("d" * 250)
for n in range(400): open(str(n), "w")'""")
    shown = box.verb("apply", "--json", status=3).stdout
    assert len(shown) < 2**20 and not box.has(".vscode")
    assert re.match(r"\d+ more", json.loads(shown)["withheld"][-1]["reason"])


def test_repository(box):
    box.host("git init -q; echo 'int main(void) { return 1; }' >main.c; echo main >.gitignore;"
             "mkdir docs; echo text >docs/page; git add -A; git commit -qm one")
    box.run("sed -i s/1/0/ main.c; make -s main; ./main; git mv docs manual; git add -A;"
            "git commit -qm two; git gc -q")

    shown = box.verb("diff").stdout
    assert re.search(r"# .git: commit \w+ by t <t@example.org>: two", shown) and "objects" not in shown
    assert json.loads(box.verb("diff", "--json").stdout)["git"][0]["path"] == ".git"
    assert box.apply("--include-ignored")["waiting"] == 0
    assert box.host("git fsck --strict 2>&1; git status --porcelain; ./main; git log --format=%s") \
        == "two\none\n"


def test_hooks_by_name_and_open_git_folders_are_withheld(unitbox, workspace, run_name):
    (workspace / ".git").mkdir()
    shutil.chown(workspace / ".git", "tester", "tester")
    unitbox("run", "-u", run_name, "--workspace", workspace, "sh", "-c",
            r"chmod 777 .git; mkdir any; printf '#\0\nshown\n' >any/pre-push; touch any/plain")
    assert "+shown" in unitbox("diff", run_name).stdout
    assert unitbox("apply", run_name).status == 3
    assert (os.listdir(workspace / "any"), (workspace / ".git").stat().st_mode & 0o22) == (["plain"], 0)
    assert unitbox("apply", "--include-withheld", run_name).status == 0
    assert (workspace / "any/pre-push").exists()
