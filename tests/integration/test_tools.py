"""What everyday tools need of a run. tests/tools tries the tools themselves."""

import hashlib
import json
import os
import re
import shutil
import sqlite3
import ssl
from pathlib import Path

import pytest

from support.machine import output, wait_until
from support.runs import start_sandbox

COPIES = Path("/run/unitbox/etc")
SHOW = "cd /etc/demo; find . ! -type d | sort | while read -r f; do echo \"$f=$(cat \"$f\")\"; done"


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


@pytest.fixture
def install(write_file):
    """install(conffiles, others): records a package as dpkg does, and writes its conffiles to /etc/demo."""
    def record(conffiles, others=()):
        for name, text in conffiles.items():
            write_file(f"/etc/demo/{name}", text)
        write_file("/var/lib/dpkg/info/demo.md5sums",
                   "".join(f"{md5(text)}  usr/share/demo/{number}\n" for number, text in enumerate(others)))
        lines = "".join(f" /etc/demo/{name} {md5(text)}\n" for name, text in conffiles.items())
        write_file("/var/lib/dpkg/status", f"Package: demo\nConffiles:\n{lines}Description: demo\n")

    yield record
    shutil.rmtree("/etc/demo")


def seen(unitbox, *options):
    result = unitbox("run", *options, "sh", "-c", SHOW)
    assert result.status == 0, result.stderr
    return dict(line.removeprefix("./").split("=", 1) for line in result.stdout.splitlines())


def test_run_sees_what_packages_shipped_and_nothing_that_the_site_wrote(unitbox, install, write_file):
    template = "extension=ctype.so ; copied here by ucf"
    install({"plain": "a", "with blank": "b", "edited": "user=", "closed": "c", "private/inner": "d",
             "key": "-----BEGIN PRIVATE KEY-----"}, [template, "admin"])
    write_file("/etc/demo/edited", "user=s3cret")
    write_file("/etc/demo/mods/copied", template)
    generated = write_file("/etc/demo/generated", "a script wrote this, and s3cret with it")
    write_file("/var/lib/ucf/hashfile", f"{md5(generated.read_text())}  {generated}\n")
    write_file("/etc/demo/weak", "admin")
    os.chmod("/etc/demo/closed", 0o640)
    os.chmod("/etc/demo/private", 0o750)
    for name, target in ("enabled", "mods/copied"), ("to-edited", "edited"), ("dangling", "s3cret"):
        os.symlink(target, f"/etc/demo/{name}")

    wanted = {"plain": "a", "with blank": "b", "mods/copied": template, "enabled": template}
    assert seen(unitbox) == wanted
    assert seen(unitbox, "-p", "ReadOnly=/etc/demo/edited") == wanted | {"edited": "user=s3cret"}


@pytest.mark.once
def test_writable_base_changes_only_the_runs_own_settings(unitbox, install):
    install({"a": "1"})
    changed = unitbox("run", "-p", "WritableBase=yes", "sh", "-ec", "cd /etc/demo; sed -i s/1/2/ a; cat a")
    assert (changed.stdout, seen(unitbox)) == ("2", {"a": "1"})


def test_file_or_folder_that_the_site_closes_is_gone_from_the_next_run(unitbox, install):
    install({"a": "1", "b": "2", "outer/inner/c": "3"})
    assert len(seen(unitbox)) == 3
    os.chmod("/etc/demo/a", 0o640)
    assert list(seen(unitbox)) == ["b", "outer/inner/c"]
    os.chmod("/etc/demo/outer", 0o750)
    assert list(seen(unitbox)) == ["b"]


def test_failed_command_is_told_which_edited_file_it_lacked(unitbox, install, write_file, policy):
    write_file("/var/lib/dpkg/info/demo.conffiles", "/etc/demo/edited\n/etc/demo/plain\n")
    write_file("/var/lib/dpkg/info/demo.list", "/.\n/usr/bin\n/usr/bin/grep\n")
    install({"edited": "a", "plain": "b"})
    write_file("/etc/demo/edited", "site")
    name = policy("[Policy]\nAllowUsers=tester\n").stem
    failed = unitbox("run", "--policy", name, "grep", "site", "/etc/demo/edited", user="tester")
    line, = re.findall(r"add (\S+) to \[Filesystem\]", failed.stderr)
    assert unitbox("run", "-p", line, "grep", "site", "/etc/demo/edited").stdout == "site\n"
    assert "ReadOnly=" not in unitbox("run", "-p", line, "grep", "other", "/etc/demo/edited").stderr
    assert "ReadOnly=" not in unitbox("run", "false").stderr


def test_secrets_are_cut_from_what_is_shown(unitbox, install, write_file):
    cases = {
        "//r.test/:_authToken=s3cret": "//r.test/:_authToken=",
        "url = https://me:s3@cret@r.test/a@b": "url = https://r.test/a@b",
        '{"apiKey": "s3 cret", "a": 1}': '{"apiKey": "", "a": 1}',
        "<a><password>s3cret</password></a>": "<a><password></password></a>",
        "# db_password: s3 cret": "# db_password: ",
        '<a url="db?password=s3cret" b="1"/>': '<a url="db?password=" b="1"/>',
        '{"token": "s3cret", "secret": "$3cret"}': '{"token": "", "secret": ""}',
    }
    for harmless in "tokens=3 ${TOKEN:-none} token == 1", 'token="$TOKEN"', '<a b="-sPDFPassword=%a -q"/>':
        cases[harmless] = harmless
    install({str(number): text for number, text in enumerate(cases)})
    assert list(seen(unitbox).values()) == list(cases.values())


def test_edited_settings_that_java_needs_are_shown_without_their_secrets(unitbox, write_file):
    write_file("/etc/java-0/net.properties", "http.proxyPort=1\nhttp.proxyPassword=s3cret\n")
    write_file("/etc/java-0/jmxremote.password", "monitor s3cret")
    write_file("/etc/java-0/site.jks", b"\0s3cret")
    os.utime("/usr/bin")
    assert unitbox("run", "sh", "-c", "cat /etc/java-0/*").stdout == "http.proxyPort=1\nhttp.proxyPassword=\n"
    write_file("/etc/java-0/net.properties", "http.proxyPort=2\n")
    assert unitbox("run", "sh", "-c", "cat /etc/java-0/*").stdout == "http.proxyPort=2\n"
    shutil.rmtree("/etc/java-0")


def test_copy_is_shared_until_the_host_changes_and_outlasts_its_runs(unitbox, install, run_name):
    install({"a": "1"})
    start_sandbox(unitbox, run_name)
    first = (COPIES / "current").resolve()
    assert (seen(unitbox), (COPIES / "current").resolve()) == ({"a": "1"}, first)
    install({"a": "2"})
    assert seen(unitbox) == {"a": "2"}
    assert unitbox("exec", run_name, "cat", "/etc/demo/a").stdout == "1"
    assert unitbox("stop", run_name).status == 0

    def is_removed():
        install({"a": "3"})
        return seen(unitbox) == {"a": "3"} and not first.exists()

    wait_until(is_removed)


def test_each_run_has_a_machine_id_of_its_own(unitbox):
    ids = [unitbox("run", "systemd-id128", "machine-id").stdout for _ in range(2)]
    assert all(re.fullmatch("[0-9a-f]{32}\n", found) for found in ids)
    assert len({*ids, Path("/etc/machine-id").read_text()}) == 3


def test_nss_database_trusts_this_runs_ca_also_in_a_kept_home(unitbox, folder, policy):
    path = policy("[Filesystem]\nHome=persistent\n[Network]\nAllow=site.test\n")
    assert unitbox("run", "--policy", path, "sh", "-ec", "cd; touch kept .pki/nssdb/key4.db "
                   ".pki/nssdb/cert9.db; cp -r .pki/ old; rm .pki; mv old .pki").status == 0
    result = unitbox("run", "--policy", path, "sh", "-ec",
                     'cd; cat kept .pki/nssdb/cert9.db "$SSL_CERT_FILE"', text=False)
    wait_until(lambda: unitbox("home", "clear", "--all").status == 0)
    database, mark, rest = result.stdout.partition(b"-----BEGIN")
    certificate = ssl.PEM_cert_to_DER_cert((mark + rest).decode())
    (folder / "cert9.db").write_bytes(database)
    query = sqlite3.connect(folder / "cert9.db").execute
    assert query("pragma integrity_check").fetchall() == [("ok",)]
    assert query("select c.a11, t.ace5363b4, hex(t.ace536358) from nssPublic c join nssPublic t "
                 "using (a81, a82) where c.id < t.id").fetchall() == [
        (certificate, hashlib.sha1(certificate).digest(), "CE534352")]


def test_chromiums_complaint_names_the_line(unitbox):
    complain = "sh", "-c", "echo '[1:ERROR:zygote_host_impl_linux.cc:130] No usable sandbox! If' >&2; exit 1"
    assert "set NestedSandbox=yes" in unitbox("run", *complain).stderr


def test_own_processes_can_be_traced_but_not_init_nor_past_the_filter(unitbox):
    line, = re.findall(r"add (SystemCallFilter=\S+)", unitbox("run", "strace", "true").stderr)
    result = unitbox("run", "-p", line, "sh", "-c", """
        strace -qq -e trace=write echo traced
        strace -p $PPID
        strace -qq -e trace=reboot python3 -c 'import ctypes; ctypes.CDLL(None).syscall(169, 0, 0, 0, 0)'""")
    assert result.stdout == "traced\n" and 'write(1, "traced\\n", 7)' in result.stderr
    assert re.search("PTRACE_(SEIZE|ATTACH).*Operation not permitted", result.stderr)
    assert re.search("reboot.*ENOSYS", result.stderr)
    assert "not implemented" in unitbox("run", "-p", "SystemCallFilter=~ptrace", "strace", "true").stderr


def test_tracer_cannot_swap_a_call_for_a_refused_one_or_suspend_the_filter(unitbox):
    assert unitbox("run", "python3", "-c", """if True:
        import ctypes, errno, os, signal
        libc = ctypes.CDLL(None, use_errno=True)
        def ptrace(*arguments):
            return libc.syscall(101, *map(ctypes.c_long, arguments))
        child = os.fork()
        if child == 0:
            ptrace(0, 0, 0, 0)
            os.kill(os.getpid(), signal.SIGSTOP)
            libc.syscall(110, 0, 0, 0, 0)
            os._exit(ctypes.get_errno())
        os.wait()
        print(ptrace(0x4200, child, 0, 1 << 21))  # PTRACE_O_SUSPEND_SECCOMP
        print(*(ptrace(call, child, 0, option) for option in (0x41, 1) for call in (0x4200, 21)))  # TRACEEXIT
        number = ctypes.c_long()
        while number.value != 110:
            ptrace(24, child, 0, 0)
            os.wait()
            ptrace(3, child, 15 * 8, ctypes.addressof(number))
        ptrace(6, child, 15 * 8, 169)  # getppid() becomes reboot(), to which the kernel would say EPERM
        ptrace(17, child, 0, 0)
        print(errno.errorcode[os.WEXITSTATUS(os.wait()[1])])
    """).stdout == "-1\n-1 -1 0 0\nENOSYS\n"


@pytest.mark.once
def test_tracer_cannot_hold_up_a_time_out(unitbox, run_name):
    start_sandbox(unitbox, run_name)
    result = unitbox("exec", "--timeout", "1s", run_name, "python3", "-uc", """if True:
        import ctypes, os, time
        libc, command = ctypes.CDLL(None), os.getpid()
        libc.prctl(0x59616d61, ctypes.c_long(-1))  # PR_SET_PTRACER_ANY
        libc.prctl(36, 0)  # PR_SET_CHILD_SUBREAPER, so that the tracer is not killed too
        if os.fork() == 0:
            os.setsid()
            if os.fork() > 0:
                os._exit(0)
            print(libc.syscall(101, *map(ctypes.c_long, (0x4206, command, 0, 0))))
        time.sleep(100)""")
    assert result.status == 124 and result.stdout in ("0\n", "")
    assert unitbox("stop", run_name).status == 0


def test_command_that_asks_init_to_trace_it_goes_on(unitbox):
    result = unitbox("run", "python3", "-c", """if True:
        import ctypes, os
        assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0
        os.execlp("sh", "sh", "-c", "echo on; exit 7")""")
    assert (result.status, result.stdout) == (7, "on\n")


@pytest.mark.clients
def test_program_built_with_asan(unitbox, folder):
    output("gcc", "-fsanitize=address", "-xc", "-o", folder / "program", "-", input="int main(void) {}")
    result = unitbox("run", "-p", f"ReadOnly={folder}", folder / "program")
    assert (result.status, result.stderr) == (0, "")


def test_pnpm_gets_an_empty_store_at_the_hosts_path(unitbox, workspace, folder):
    def store(noted=None, *options):
        if noted:
            (workspace / "node_modules/.modules.yaml").write_text(noted)
        result = unitbox("run", "--workspace", workspace, "--changes=discard", *options, "sh", "-ec", """
            echo $npm_config_store_dir; cd "${npm_config_store_dir:-/none}"; ls; touch a; echo ok""")
        return result.stdout.split()

    (workspace / "node_modules").mkdir()
    (folder / "store/v10").mkdir(parents=True)
    assert store() == []
    (workspace / "package.json").write_text("{}")
    assert store() == ["/root/.local/share/pnpm/store", "ok"]
    assert store(f"layoutVersion: 5\nstoreDir: {folder}/store/v10\n") == [f"{folder}/store", "ok"]
    as_json = json.dumps({"storeDir": "/a b/.pnpm-store/v10", "z": 1}, indent=2)
    assert store(as_json) == ["/a", "b/.pnpm-store", "ok"]
    assert store("storeDir: /usr/bin/v10\n") == store("storeDir: /usr/../store/v10\n") == []
    for taken in "/usr/store", "/usr/lib/git-core/git-credential-store":
        assert store(f"storeDir: {taken}/v10\n") == [taken]
    (folder / "a.store").touch()
    assert store(f"storeDir: {folder}/a.store/v10\n", f"-pReadOnly={folder}") == [f"{folder}/a.store"]
    assert store(f"storeDir: {folder}/store/v10\n", f"-pReadOnly={folder}/store")[1:] == ["v10"]
    assert os.listdir(folder / "store") == ["v10"]
