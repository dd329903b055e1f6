"""The secrets that a run does not see, and git inside it."""

from pathlib import Path

import pytest
from support.sandbox import Sandbox

SEARCH = "grep -rl hunter2 . | LC_ALL=C sort"


@pytest.fixture
def box(unitbox, workspace, run_name):
    return Sandbox(unitbox, workspace, run_name)


def test_secrets_are_hidden_by_default(box):
    secrets = [".env", "a/.env.local", "a/.netrc", ".git-credentials", "a/b/terraform.tfstate", "conf/real",
               ".aws/credentials", "id_ed25519", "tls/server.pem", "odd[*/.env"]
    harmless = [".env.example", "tracked/.env", "inner/.env", "ca.pem", "venv/.env/lib"]
    box.host(f"set -f; for f in {' '.join(secrets + harmless)}; do mkdir -p $(dirname $f);"
             "echo hunter2 >$f; done;"
             "echo 'BEGIN PRIVATE KEY' | tee -a id_ed25519 tls/server.pem; ln -s ../conf/real a/.env;"
             "git init -q; git add tracked; git init -q inner; git -C inner add .env;"
             "git remote add origin https://me:hunter2@git.test/a;"
             "git remote add token https://hunter2@git.test/b;"
             "git remote add ssh ssh://git@git.test/c; git config http.extraHeader 'Authorization: hunter2'")

    result = box.run(f"{SEARCH}; git remote get-url origin; git remote get-url ssh")
    assert result.stdout.split() == [f"./{path}" for path in sorted(harmless)] + [
        "https://git.test/a", "ssh://git@git.test/c"]
    assert result.stderr.count("\n") == 1 and ".env, " in result.stderr and "and 6 more" in result.stderr
    assert not box.waiting()

    assert "./a/.netrc" in box.run(SEARCH, "-pShow=.netrc").stdout.split()
    result = box.run(SEARCH, "-pShow=*")
    assert len(result.stdout.split()) == len(secrets + harmless) + 1 and result.stderr == ""
    assert "./a/.netrc" not in box.run(SEARCH, "-pShow=*", "-pHide=.netrc").stdout
    assert box.run(SEARCH, f"-pReadOnly={box.path}/a {box.path}/.git").stdout.count("\n") == len(harmless)
    assert box.run("cat .env .git/config || :", "-pSnapshot=no").stdout.count("hunter2") == 0


def test_a_package_managers_settings_are_hidden_if_they_hold_a_login(box):
    names = ".npmrc", "npmrc", ".yarnrc.yml", ".pypirc"
    box.host(f"mkdir login plain; for f in {' '.join(names)}; do echo password=hunter2 >login/$f;"
             "echo name=hunter2 >plain/$f; done")
    assert box.run(SEARCH).stdout.split() == sorted(f"./plain/{name}" for name in names)
    assert len(box.run(SEARCH, "-pShow=*").stdout.split()) == 2 * len(names)


def test_apply_leaves_hidden_secrets_alone(box):
    box.host("mkdir a; echo hunter2 | tee .env a/.env a/plain $'\\xff.env'; git init -q;"
             "git remote add origin https://me:hunter2@git.test/a")
    box.run("rm -r a; echo mine | tee .env $'\\xff.env'; git remote add other https://git.test/b")
    assert "hunter2" not in box.verb("diff", ".env", ".git/config").stdout
    box.unitbox("apply", box.name, "--force", "--include-withheld")
    assert box.host("cat .env a/.env $'\\xff.env'") == "hunter2\n" * 3 and not box.has("a/plain")
    assert "hunter2" in box.read(".git/config")


@pytest.mark.parametrize("prepare", [":", "git init -q"])
def test_run_cannot_unhide_a_secret(box, prepare):
    box.host("git init -q; echo .env >.gitignore; git add -A; git commit -qm a; mkdir d;"
             "echo hunter2 >d/.env")
    box.run(f"cd d; {prepare}; echo DUMMY=1 >.env; git add -f .env; git commit -qm x; rm .env")
    box.apply("--include-withheld")
    assert box.host("cat d/.env; git -C d log -1 --format=%s") == "hunter2\nx\n"
    result = box.run(SEARCH)
    assert result.stdout == "" and "d/.env" in result.stderr


def test_edited_tracked_secret_is_seen_as_it_is_staged(box):
    box.host("git init -q; mkdir d; echo A= | tee d/a >d/.env; git add -A; git commit -qm a")
    inner = Sandbox(box.unitbox, box.path / "d", box.name)
    assert inner.run("cat .env").stdout == "A=\n"
    box.host("echo A=hunter2 >d/.env")
    assert inner.run("cat .env; git status --porcelain").stdout == "A=\n"
    for script in "touch b; git add b; git commit -qam b", "echo run >>d/.env", "rm -r d":
        result = box.run(f"{SEARCH}; git status --porcelain; cat d/.env; {script}")
        assert result.stdout == "A=\n" and "the unstaged edits of d/.env" in result.stderr
        box.unitbox("apply", box.name, "--force", "--include-withheld")
        assert box.host("cat d/.env; git show HEAD:d/.env HEAD:b") == "A=hunter2\nA=\n"
        box.host("git checkout -q d/a")
    box.run("test ! -e d/.env", "-pHide=.git")


def test_tracked_secret_that_git_converts(box):
    box.host(r"""git init -q; printf '*.env eol=crlf\nsealed.env filter=seal\n' >.gitattributes
        git config filter.seal.required true
        for way in clean smudge; do git config filter.seal.$way 'tr a-z n-za-m'; done
        printf 'A=1\r\n' >test.env; printf 'hunter2\r\n' >sealed.env; git add .; git commit -qm a""")
    result = box.run("test ! -e sealed.env; echo B=2 >>test.env")
    assert "hidden from it: sealed.env (" in result.stderr
    box.apply()
    assert box.host("cat test.env") == "A=1\nB=2\n"


def test_secret_is_found_beside_packs_that_were_searched(box):
    box.host("git init -q; git commit -qm a --allow-empty; git gc -q; echo A=1 >.env")
    box.run("true")
    assert list(Path("/var/lib/unitbox/snapshots").glob(f"*/*/searched-{box.path.stat().st_ino}"))
    box.host("git add .env; git commit -qm b; git reset -q HEAD~; echo A=2 >.env")
    for step in "true", "git repack -qd":
        box.host(step)
        assert "an older version of the secret .env" in box.run("true", status=125).stderr


def test_another_secret_is_searched_for_in_all_packs(box):
    box.host("git init -q; echo A=1 | tee .env >old.env; git add old.env; git commit -qm a;"
             "git rm -q old.env; git commit -qm b; git gc -q; echo A=2 >.env")
    box.run("true")
    box.host("echo A=3 >old.env")
    assert "an older version of the secret old.env" in box.run("true", status=125).stderr


def test_git_works_in_a_read_only_folder(box):
    box.host("mkdir work; git init -q other; git -C other commit -qm first --allow-empty")
    result = Sandbox(box.unitbox, box.path / "work", box.name).run(
        "git clone -q ../other; git -C other log --format=%s", f"-pReadOnly={box.path}/other")
    assert result.stdout == "first\n"


def test_backups_and_secrets_in_git_folders_are_hidden(box):
    box.host("git init -q; git commit -qm a --allow-empty; git branch prod.env; mkdir app.git;"
             "echo hunter2 | tee app.git/.env .git/.git-credentials .git/credentials .env~ .netrc.bak "
             "a.tfvars.orig .kubeconfig.swp '#.env#' .env.example~ notes.bak")
    assert box.run(f"git log prod.env >/dev/null; {SEARCH}").stdout == "./.env.example~\n./notes.bak\n"


@pytest.mark.parametrize("setup", [
    "git stash -qu; git stash apply -q",
    "git add .env; git reset -q",
    "git add .env; git commit -qm c; git rm -q --cached .env",
])
def test_secret_that_git_holds_refuses_the_run(box, setup):
    box.host("git init -q; echo A= | tee .env >.env.example; git add .env.example; git commit -qm a;"
             "echo B= >>.env.example; git commit -qam b")
    box.run("test ! -e .env")
    box.host(f"echo hunter2 >.env; {setup}")
    assert "git holds a copy of the secret .env" in box.run("true", status=125).stderr
    box.run("test ! -e .env", "-pHide=.git")
    box.run("test -e .env", "-pShow=.env")


READ_ALL = ("git cat-file --batch-all-objects --batch | grep -a hunter2 || :;"
            "grep -rl hunter2 $(git rev-parse --git-common-dir) || :")


@pytest.mark.parametrize("setup", [
    "git add d/.env; git commit -qm c; git rm -q --cached d/.env; git commit -qm d; git gc -q",
    "git stash -qu; git stash pop -q",
    "mv d/.env keep; echo A= >d/.env; git add d/.env; git commit -qm c; mv keep d/.env; git stash -q",
])
def test_older_version_of_a_secret_refuses_the_run(box, setup):
    box.host(f"git init -q; mkdir d; touch d/a; git add d; git commit -qm a; echo hunter2 >d/.env; {setup};"
             "echo changed >d/.env")
    for place in box, Sandbox(box.unitbox, box.path / "d", box.name):
        assert "an older version of the secret d/.env" in place.run("true", status=125).stderr
    seen = box.run(f"cat d/.env || :; {READ_ALL}", "-pShow=.git/objects").stdout
    assert "hunter2" in seen and "changed" not in seen


def test_committed_past_of_a_tracked_secret_refuses_nothing(box):
    box.host("git init -q; for v in A B; do echo $v= >.env; git add .; git commit -qm $v; done;"
             "echo hunter2 >.env")
    assert box.run("cat .env; git show HEAD~:.env").stdout == "B=\nA=\n"


@pytest.mark.parametrize("name, options", [(".env", []), ("token", ["-pHide=token"])])
def test_version_that_was_only_staged_is_absent(box, name, options):
    """Git LFS is played by a filter that stores and points as it does."""
    box.host(r"""git init -q main; cd main; cat >../clean <<'END'
        cat >../data; id=$(sha256sum <../data | cut -c-64); size=$(wc -c <../data)
        install -D ../data $(git rev-parse --git-common-dir)/lfs/objects/${id::2}/${id:2:2}/$id
        printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' $id $size
END
        echo '*.big filter=lfs' >.git/info/attributes; lfs="git -c filter.lfs.clean=../clean"
        chmod +x ../clean; sed -i '1i #!/bin/bash' ../clean
        echo large >a.big; echo 1 >a; $lfs add .; git commit -qm one; git gc -q
        echo 2 >a; git commit -qm two a; echo 3 >a; git commit -qm three a
        git worktree add -q ../linked; echo staged | tee a >../linked/b; git add a; git -C ../linked add b
        """ + f"""echo hunter2 >{name}; git add {name}; git rm -q --cached {name}
        echo '{name} filter=lfs' >>.git/info/attributes; echo hunter2 big >{name}; $lfs add {name}
        git rm -qf --cached {name}; echo +hunter2 >.git/COMMIT_EDITMSG; git fsck --lost-found >/dev/null
        echo changed | tee {name} >../linked/{name}""")
    for place in "main", "linked":
        inner = Sandbox(box.unitbox, box.path / place, box.name)
        assert inner.run(READ_ALL, "-pShow=*").stdout.count("\n") == 4
        result = inner.run(f"{READ_ALL}; git fsck --no-dangling; git show HEAD~:a;"
                           "cat $(git rev-parse --git-common-dir)/lfs/objects/*/*/*", *options)
        assert result.stdout == "2\nlarge\n" and not inner.waiting()
    inner.run("echo hunter2 >c; git add c; git commit -qm four c; git gc -q", *options)
    assert not inner.apply()["withheld"] and inner.host("git show HEAD:c") == "hunter2\n"


def test_logins_in_gits_files_are_hidden(box):
    box.host(r"""git init -q; url=http://u:hunter2@git.test/a
        GIT_REFLOG_ACTION="pull $url" git commit -qm a --allow-empty
        printf '%s\t\t%s\n' $(git rev-parse HEAD) $url >.git/FETCH_HEAD
        git config remote.o.url 'https://git.test/r?private_token=hunter2&a=b'
        git config http.proxy u:hunter2@proxy.test:80; git config include.path 'in c'
        printf '[include] path = ../more # a\n' >'.git/in c'
        printf '[http]\nextraheader = A: \\\n hunter2\n[a]\nb = c\n' >more
        echo '[http] extraheader = A: hunter2' >own; echo "[include] path = ~/../..$PWD/own" >>more
        echo '[http "https://git.test"] extraheader = A: hunter2' >>.git/config""")
    result = box.run(f"{SEARCH}; git config remote.o.url; git config http.proxy; git config a.b;"
                     "git reflog --format=%gs; git commit -qm b --allow-empty")
    assert result.stdout.splitlines() == [
        "https://git.test/r?private_token=&a=b", "proxy.test:80", "c", "pull http://git.test/a: a"]
    box.apply()
    assert box.host("git log --format=%s") == "b\na\n" and "hunter2" in box.read(".git/logs/HEAD")


@pytest.mark.parametrize("setup", [
    "git add -A; git commit -qm a; git rm -q --cached d/token; git commit -qm b",
    "git add -A; git commit -qm a; git reset -q HEAD~; git reflog expire --expire=now --all; echo b >d/token",
    "git stash -qu",
    "git add -A; git reset -q",
    "git add -A; git commit -qm a; git sparse-checkout set --cone --sparse-index other",
    "git add -A; git commit -qm a; git clone -q --bare . backup; rm -rf .git",
    "mv d/token real; ln -s ../real d/token; git add real",
    "git add -A; git commit -qm a; git reset -q --hard HEAD~; git gc -q",
    "git -C d init -q; git -C d add .; git -C d commit -qm a; git submodule -q add ./d d;"
    "git submodule -q absorbgitdirs; git commit -qm b; git submodule -q deinit -f d",
])
def test_hidden_file_cannot_be_had_from_git(box, setup):
    box.host("git init -q; echo a >example; git add -A; git commit -qm first; mkdir d; cp example d/token")
    box.run("test ! -e d/token; git log", "-pHide=token")
    box.host(f"echo hunter2 >d/token; {setup}")
    assert "hide .git as well" in box.run("true", "-pHide=token", status=125).stderr
    box.run("true", "-pHide=token .git backup")


def test_hide_follows_links_and_outlasts_the_hosts_edits(box):
    box.host("mkdir real d; echo hunter2 | tee real/a real/db; ln -s real/a token; ln -s real conf")
    assert box.run(SEARCH).stdout == "./real/a\n./real/db\n"
    process = box.unitbox.start("run", "--workspace", box.path, "-pHide=token conf/db *.late", "sh", "-c",
                                f"echo ready; cat; {SEARCH}")
    assert process.stdout.readline() == "ready\n"
    box.host("echo hunter2 >d/a.late")
    assert process.communicate()[0] == ""


def test_git_has_the_callers_settings_but_no_credentials(box, unitbox, policy, write_file):
    home = Path("~tester").expanduser()
    write_file("/etc/gitconfig", '[filter "upper"]\nclean = tr a-z A-Z\n[http]\nproxy = http://a:hunter2@b\n')
    write_file(home / ".gitconfig", f"""[user]
        name = "A \\"B\\" C"
        email = home@example.org
        [core]
        excludesFile = ~/ignored
        [credential]
        helper = !echo password=hunter2
        [includeIf "gitdir:{box.path}/"]
        path = work""")
    write_file(home / "work", "[user]\nemail = work@example.org\n")
    write_file(home / "ignored", "*.log\n")
    box.host("git init -q; echo '*.txt filter=upper' >.gitattributes")

    result = unitbox("run", "--policy", policy("[Policy]\nAllowUsers=tester\n").stem, "--workspace", box.path,
                     "--changes", "discard", "sh", "-ec", "echo a | tee a.txt >a.log; git add -A;"
                     "git commit -qm a; git log --format='%an %ae'; git ls-files; git show HEAD:a.txt;"
                     "! git config -l | grep hunter2", user="tester")
    assert (result.status, result.stdout) == (0, 'A "B" C work@example.org\n.gitattributes\na.txt\nA\n')


def test_clean_checkout_is_clean_inside(box):
    box.host("git init -q; echo a >a; touch -d yesterday a; git add -A; git commit -qm a")
    box.run("git diff-index --quiet HEAD")
    box.run("echo b >a; git diff-index --quiet HEAD", status=1)


@pytest.mark.parametrize("setup", ["chmod 2775 .; git init -q", "git init -q --shared=group"])
def test_workspace_shared_with_a_group(box, setup):
    box.host(f"{setup}; mkdir -m 2775 d; echo a >d/a")
    box.run("git add -A; git commit -qm a; cp -a d e; chmod 700 d; test -g d -a -g e")


def test_sharing_a_new_repository_needs_a_nested_sandbox(box):
    box.run("git init -q --shared", status=128)
    box.run("git init -q --shared; test -g .git/refs", "-pNestedSandbox=yes")


@pytest.mark.parametrize("setup, place", [
    (":", "main/part"),
    ("git -C main worktree add -q ../linked", "linked/part"),
    ("git init -q super; git -C super -c protocol.file.allow=always submodule -q add ../main sub",
     "super/sub"),
])
def test_git_works_in_a_subfolder_or_a_submodule(box, setup, place):
    box.host("git init -q main; (cd main; mkdir part; echo 1 | tee part/a other; echo '*.o' >.gitignore;"
             f"git add -A; git commit -qm one); {setup}")
    inner = Sandbox(box.unitbox, box.path / place, box.name)
    assert inner.run("test ! -e ../other; git status --porcelain").stdout == ""
    inner.run("echo 2 | tee new a.o; git add -A; git commit -qm two; rm a.o")
    inner.apply()
    assert inner.host("git status --porcelain; git log --format=%s; git ls-files -t :/ | cut -c1 | uniq") \
        == "two\none\nH\n"
    assert inner.host("git show --format= --name-status --relative") == "A\tnew\n"
    assert " new, so the run could read" in inner.run("true", "-pHide=./new", status=125).stderr


def test_repository_that_is_not_the_workspaces_stays_out_of_sight(box):
    box.host("git init -q; touch a; git add a; mkdir untracked impostor;"
             "echo 'gitdir: ../.git' >impostor/.git")
    for name in "untracked", "impostor":
        Sandbox(box.unitbox, box.path / name, box.name).run("test ! -e ../.git")
