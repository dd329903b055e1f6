"""Import=, ReadOnly=~/, Templates= and the caller's own programs."""

import json
import os
import socket
import tomllib
from pathlib import Path

import pytest

from support.homes import Home
from support.machine import output

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nSECRET\n"
PRIVATE = {".ssh/id_ed25519": KEY, ".npmrc": "_authToken=SECRET", ".cargo/credentials.toml": "token='SECRET'",
           "diary": "SECRET", ".local/share/keyrings/login": "SECRET", ".local/bin/other": "#!/bin/SECRET"}


@pytest.fixture
def home():
    home = Home("tester")
    yield home
    home.clear()


@pytest.fixture
def run(unitbox, policy):
    """run(settings, command…) as `tester`, under an installed policy with these lines in [Filesystem]."""
    def start(settings, *command, user="tester", path=(), **options):
        policy(f"[Policy]\nAllowUsers=tester neighbour\n[Filesystem]\n{settings}\n", "own-files")
        folders = [str(Path("/home", user, folder)) for folder in path]
        return unitbox("run", "--policy=own-files", *command, user=user,
                       env={"PATH": ":".join([*folders, "/usr/bin"]), "HOME": f"/home/{user}"}, **options)

    return start


def test_import_copies_without_secrets(run, home, journal, run_name):
    home.write(PRIVATE | {
        ".tool/skills/a/SKILL.md": "a\n", ".tool/skills/a/run": "#!/bin/sh\necho ran",
        ".tool/skills/a/.env": "SECRET", ".tool/skills/a/deploy.pem": KEY, ".tool/skills/a/x.log": "SECRET",
        ".tool/skills/a/.git/config": "[remote]\nurl = https://me:SECRET@git.test/a\n",
        ".tool/skills/a/planted": home / "diary", ".tool/skills/all": home.path,
        ".tool/skills/b": Path("../../dotfiles/b"), "dotfiles/b/SKILL.md": "b\n",
        ".tool/skills/roots": Path("/etc/shadow"), ".tool/skills/closed": "SECRET"})
    os.chown(home / ".tool/skills/closed", 0, 0)
    os.mkfifo(home / ".tool/skills/pipe")
    settings = "Import=-~/.tool/skills -~/.npmrc -~/.cargo -~/absent/too\nHide=*.log"
    script = "cd ~/.tool/skills && ls && cat ?/SKILL.md && a/run && echo x >>a/run && ! grep -Rs SECRET ~"

    result = run(settings, "-u", run_name, "sh", "-c", script + " | grep .")

    assert (result.status, result.stdout) == (0, "a\nb\na\nb\nran\n"), result.stderr
    assert "secrets were hidden from it: /home/tester/.tool/skills/a/.env" in result.stderr
    assert (home / ".tool/skills/a/run").read_text().endswith("ran")
    assert [(entry["UNITBOX_ACTION"], entry["UNITBOX_DETAIL"]) for entry in journal(run_name, "access")] \
        == [("import", str(home / name)) for name in (".tool/skills", ".npmrc", ".cargo")]
    assert run(settings, "find", "/home/agent", "-mindepth", "1", user="neighbour").stdout == ""
    assert run(settings + "\nShow=.npmrc", "cat", ".npmrc").stdout == "_authToken=SECRET"


IN_STRINGS = ["DB_TOKEN=my-SECRET", "Authorization: Bearer SECRET-6", "Bash(PGPASSWORD='my-SECRET' psql:*)",
              "x-api-key: SECRET-7", "notify --token SECRET-8", '{"token": "SECRET-9"}']
HARMLESS = ["Read(./secrets/**)", "Bash(gh auth token:*)", "Authorization: Bearer ${TOKEN_1}",
            "KEY_TOKEN=$MY_TOKEN", "Never print a token: anything else is fine"]


def test_keys_in_imported_settings_stay_outside(run, home):
    home.write({
        "settings.json": json.dumps({
            "model": "opus", "apiKeyHelper": "echo SECRET-1", "env": {
                "ANTHROPIC_API_KEY": 'SECRET"-2', "MAX_TOKENS": "32000", "DB": "postgres://me:SECRET@db/x"},
            "allow": ["Bash(curl -H 'x: sk-ant-SECRET0123456789012345')"],
            "args": ["--api-key", "SECRET-3", "-v", *IN_STRINGS, *HARMLESS], "X-Auth": "SECRET-5"}, indent=1),
        "config.toml": "# don't\nenv_key = 'OPENAI_API_KEY'\nenv = { GH_TOKEN = 'SECRET-4', A = 'b' }\n"})

    result = run("Import=~/settings.json ~/config.toml", "sh", "-c", "cat *.json; echo @; cat *.toml")

    as_json, as_toml = result.stdout.split("@")
    assert json.loads(as_json) == {
        "model": "opus", "hidden_apiKeyHelper": "hidden", "allow": ["hidden"],
        "env": {"hidden_ANTHROPIC_API_KEY": "hidden", "MAX_TOKENS": "32000", "DB": "hidden"},
        "args": ["--api-key", "hidden", "-v", *["hidden"] * len(IN_STRINGS), *HARMLESS],
        "hidden_X-Auth": "hidden"}
    assert tomllib.loads(as_toml) == {"env_key": "OPENAI_API_KEY",
                                      "env": {"hidden_GH_TOKEN": "hidden", "A": "b"}}
    assert "the keys in ~/settings.json" in result.stderr


def test_what_cannot_be_given_is_named(run, home, unitbox):
    home.write({"all": Path("."), "roots": Path("/root/."), "big/file": ""})
    os.truncate(home / "big/file", 257 << 20)
    for settings, words in [("Import=~/absent", "No such file"), ("ReadOnly=~/all", "whole home"),
                            ("Import=~/big", "at most 20000 files and 256M"),
                            ("ReadOnly=~/roots/x", "Permission denied")]:
        result = run(settings, "true")
        assert result.status == 125 and settings in result.stderr and words in result.stderr, result
    result = run("Import=-~/big -~/all", "ls", "-A")
    assert (result.status, result.stdout) == (0, "") and result.stderr.count("it went without ~/") == 2
    for setting in "Import=/etc/passwd", "Import=~/", "ReadOnly=~", "ReadOnly=~/../x", "Programs=a/b":
        assert unitbox("check", "-p", setting, "default").status != 0


def test_read_only_shows_the_callers_own(run, home):
    home.write(PRIVATE | {"notes/a": "a\n", "lib/b": "b\n", "lib/deep/.env": "SECRET", "one": "one\n",
                          "lib/roots": "SECRET"})
    os.chown(home / "lib/roots", 0, 0)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(home / "notes/socket"))
        listener.listen()
        output("chown", "tester:", home / "notes/socket")
        result = run("ReadOnly=~/notes ~/lib ~/one ~/.ssh ~/.npmrc -~/absent", "sh", "-c", """
            cat ~/notes/a /home/tester/lib/b ~/one; grep -Rs SECRET /home; touch ~/notes/a ~/lib/new
            curl -sm1 --unix-socket ~/notes/socket http://x; echo $?""")
    assert result.stdout == "a\nb\none\n7\n" and result.stderr.count("cannot touch") == 2, result
    assert "/home/tester/lib/deep/.env" in result.stderr
    home.write({"notes/deep/app/file": ""})
    inner = run("ReadOnly=~/notes", "-d", "sh", "-c", "rm file && cat ../../a", cwd=home / "notes/deep/app")
    assert inner.stdout == "a\n", inner


def test_templates_fill_in_what_is_lacking(run, home, folder, workspace):
    for name in "home/.tool/trusted", "home/own", "etc/tool/trusted":
        (folder / "t" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "t" / name).write_text('path = "@WORKSPACE@"\n')
    home.write({"own": "mine\n"})
    command = ["-d", "cat", "/home/agent/own", "/home/agent/.tool/trusted", "/etc/tool/trusted"]

    result = run(f"Templates={folder}/t\nImport=~/own", *command, cwd=workspace)

    assert result.stdout == "mine\n" + f'path = "{workspace}"\n' * 2, result
    (folder / "t/etc/ld.so.preload").touch()
    assert "ld.so.preload: a template for /etc" in run(f"Templates={folder}/t", "true").stderr


def say(text):
    return f"#!/bin/sh\necho {text}\n"


SHELL = Path("/bin/sh").read_bytes()
NVM = ".nvm/versions/node/v22.0.0"
UV = ".local/share/uv"
# Each installer's layout, in small. A program prints its name only if it has reached all that it needs.
INSTALLED = {
    f"{NVM}/bin/node": SHELL, ".nvm/.git/HEAD": "", ".git/HEAD": "", f"{NVM}/etc/npmrc": "_auth=SECRET",
    f"{NVM}/lib/node_modules/npm/.env": "SECRET",
    f"{NVM}/bin/from-nvm": Path("../lib/node_modules/@a/b/cli.js"),
    f"{NVM}/lib/node_modules/@a/b/cli.js": "#!/usr/bin/env node\necho from-nvm",
    ".npm-global/bin/from-prefix": Path("../lib/node_modules/c/bin/c"), ".npm-global/etc/npmrc": "SECRET",
    ".npm-global/lib/node_modules/c/bin/c":
        '#!/usr/bin/env -S node\ncat "$(dirname "$(realpath "$0")")/../x"',
    ".npm-global/lib/node_modules/c/x": "from-prefix\n", ".npm-global/lib/node_modules/d/x": "SECRET",
    ".pyenv/shims/from-pyenv": '#!/bin/sh\nexec /home/tester/.pyenv/libexec/pyenv exec "${0##*/}"',
    ".pyenv/libexec/pyenv": '#!/bin/sh\ncd "${0%/*}/.."; exec "versions/$(cat version)/bin/$2"',
    ".pyenv/version": "3.12", ".pyenv/versions/3.12/bin/from-pyenv": say("from-pyenv"),
    ".cargo/bin/rustup": '#!/bin/sh\ncd "${RUSTUP_HOME:-$HOME/.rustup}"; mkdir -p update-hashes; '
                         'exec "toolchains/$(cat settings.toml)/bin/${0##*/}"',
    ".cargo/bin/from-rustup": Path("rustup"), ".rustup/settings.toml": "stable",
    ".rustup/update-hashes/stable": "",
    ".rustup/toolchains/stable/bin/from-rustup": say("from-rustup"),
    ".cargo/bin/from-cargo": say("from-cargo"),
    ".local/bin/native": Path("/home/tester/.local/share/native/versions/2"),
    ".local/share/native/versions/2": say("native"),
    ".local/bin/from-uv": Path(f"/home/tester/{UV}/tools/t/bin/from-uv"),
    f"{UV}/tools/t/bin/from-uv": f"#!/home/tester/{UV}/tools/t/bin/python\nimport tool",
    f"{UV}/tools/t/bin/python": Path(f"/home/tester/{UV}/python/3/bin/python3"),
    f"{UV}/tools/t/pyvenv.cfg": "home = /usr/bin\n", f"{UV}/credentials/store": "SECRET",
    f"{UV}/python/3": Path("3.1"), f"{UV}/python/3.1/bin/python3": Path("/usr/bin/python3").read_bytes(),
    f"{UV}/python/3.1/lib/x": "", "in-home": say("in-home"), "bin/in-bin": say("in-bin"), "lib/x": "SECRET",
}
PATH = [f"{NVM}/bin", ".npm-global/bin", ".pyenv/shims", ".cargo/bin", ".local/bin", "bin", "."]
PROGRAMS = ("from-nvm from-prefix from-pyenv from-rustup from-cargo native from-uv in-home in-bin").split()


def test_callers_programs_run_and_bring_nothing_else(run, home, journal, run_name):
    packages = f"{UV}/tools/t/lib/{Path('/usr/bin/python3').resolve().name}/site-packages"
    home.write(PRIVATE | INSTALLED | {f"{packages}/tool.py": "print('from-uv')"})

    for name in "from-prefix", "from-uv", "from-rustup":
        result = run("", name, path=PATH)
        assert (result.stdout, result.stderr) == (f"{name}\n", ""), result.stderr
    assert run("", home / ".local/bin/native", path=PATH).stdout == "native\n"
    script = "; ".join([*PROGRAMS, "grep -Rs SECRET /home", f"touch /home/tester/{NVM}/bin/node"])
    result = run(f"Programs=absent {' '.join(PROGRAMS)}", "-u", run_name, "sh", "-c", script, path=PATH)
    assert result.stdout.split() == PROGRAMS and "cannot touch" in result.stderr, result
    assert str(home / ".rustup/toolchains") in [one["UNITBOX_DETAIL"] for one in journal(run_name, "access")]

    assert run("FindCommand=no", "native", path=PATH).status == 127
    assert run("", home / ".local/bin/native").status == 127
    assert run("", "native", user="neighbour", path=[home / ".local/bin"]).status == 127


def test_no_project_passes_for_an_installation(run, home):
    home.write({
        "dotfiles/.git/HEAD": "", "dotfiles/bin/linked": say("linked"), "dotfiles/bin/other": "SECRET",
        "dotfiles/lib/x": "SECRET", ".local/bin/linked": Path("../../dotfiles/bin/linked"),
        "work/.git/HEAD": "", "work/a/bin/built": SHELL, "work/a/lib/source.c": "SECRET",
        "bin/built": home / "work/a/bin/built",
        "scripts/bin/plain": say("plain"), "scripts/lib/x": "SECRET",
        "gradle/bin/gradle": "#!/bin/sh\ncat /home/tester/gradle/lib/a.jar", "gradle/lib/a.jar": "gradle\n",
        # What a repository could hold.
        "private/diary": "SECRET", "private/deploy": say("SECRET"), "private/backup": say("SECRET"),
        "private/bin/jq": say("SECRET"), "app/bin": home / "private/bin",
        "old/.env": "SECRET", "old/.venv/pyvenv.cfg": "", "old/.venv/share": home / "private",
        "old/.venv/bin/tool": say("tool"), "old/.venv/bin/python": home / "private/deploy",
        "old/.venv/bin/pip": "#!/home/tester/private/backup\n",
        "skills/.git/HEAD": "", "skills/out": home / "private", "skills/in": Path("a"), "skills/a": "in\n"})
    script = "linked; built -c 'echo built'; plain; gradle; tool; cat ~/skills/in; grep -rs SECRET /home"
    settings = "Programs=linked built plain gradle tool python pip jq\nImport=~/skills"
    path = [".local/bin", "bin", "scripts/bin", "gradle/bin", "old/.venv/bin", "app/bin"]

    result = run(settings, "-d", "sh", "-c", script, cwd=home / "app", path=path)

    assert result.stdout.split() == ["linked", "built", "plain", "gradle", "tool", "in"], result
    assert "~/skills/out, a link out of its repository" in result.stderr


def test_program_in_opt_shows_only_what_is_public(unitbox, run, write_file):
    write_file("/opt/tool/bin/tool", "#!/bin/sh\ncat /opt/tool/data /opt/tool/closed /opt/tool/.env", 0o755)
    for name, mode in ("data", 0o644), ("closed", 0o600), (".env", 0o644):
        write_file(f"/opt/tool/{name}", name, mode)
    assert unitbox("run", "tool", env={"PATH": "/usr/bin:/opt/tool/bin"}).stdout == "data"
    output("chown", "-R", "tester:", "/opt/tool")
    assert run("", "tool", path=["/opt/tool/bin"]).stdout == "data"


def test_what_a_workspaces_program_lacks_is_named(run, home):
    loader = b"/lib64/ld-linux-x86-64.so.2"
    home.write({
        "python/bin/python3": say("ran"), "python/lib/x": "",
        "app/.venv/bin/python": home / "python/bin/python3",
        "app/.venv/bin/check": "#!/home/tester/app/.venv/bin/python\n", "app/gone": Path("/nix/x"),
        "app/foreign": Path("/usr/bin/true").read_bytes().replace(loader, loader.replace(b"linux", b"other")),
        "app/windows": "#!/bin/sh\r\n"})
    link = f"is a link to {home.path}/python/bin/python3, which the run does not see: add ReadOnly=~/python "

    for command, words in [(".venv/bin/python", link), ("check", link), ("./gone", "a link to /nix/x"),
                           ("./foreign", "its loader /lib64/ld-other-x86-64.so.2 is missing"),
                           ("./windows", "LF line ends")]:
        result = run("", "-d", command, cwd=home / "app", path=["app/.venv/bin"])
        assert result.status == 127 and words in result.stderr, result
    assert run("ReadOnly=~/python", "-d", ".venv/bin/check", cwd=home / "app").stdout == "ran\n"


def test_persistent_home_keeps_templates_and_not_imports(run, home, folder, unitbox):
    (folder / "home/.tool").mkdir(parents=True)
    (folder / "home/.tool/state").write_text("new\n")
    home.write({"skills/a": "a\n", "skills/gone": "gone\n"})
    settings = f"Home=persistent\nImport=~/skills\nTemplates={folder}"

    run(settings, "sh", "-c", "echo edited >>skills/a; echo made >skills/b; echo used >>.tool/state")
    (home / "skills/gone").unlink()
    result = run(settings, "sh", "-c", f"cat skills/* .tool/state; rm -r .tool; ln -s {folder} .tool")

    assert result.stdout == "a\nmade\nnew\nused\n", result
    assert run(settings, "true").status == 0 and not (folder / "state").exists()
    unitbox("home", "clear", "--all", user="tester")
