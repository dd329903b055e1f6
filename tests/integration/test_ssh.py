"""Type=ssh-key, against OpenSSH's server."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.machine import output, wait_until
from support.network import daemon, python
from support.terminal import Terminal
from support.tokens import Session

pytestmark = pytest.mark.clients
pytest_plugins = ["support.users"]

GIT = "git -c user.name=a -c user.email=a@git.test"
# Name, address, port and host key. All take the same keys; the one on 2222 has its host key certified.
SERVERS = [("git.test", "127.5.0.1", 22, "git.test"), ("other.test", "127.5.0.2", 22, "other.test"),
           ("a.corp.test", "127.5.0.3", 2222, "a.corp.test"), ("a.corp.test", "127.5.0.3", 2200, "second")]
UNCHECKED = "ssh -oBatchMode=yes -oStrictHostKeyChecking=no"


@pytest.fixture(scope="module")
def keys():
    """The folder with all keys and the repository `origin.git`, while the servers run."""
    with tempfile.TemporaryDirectory(dir="/srv") as name, contextlib.ExitStack() as servers:
        folder = Path(name)
        folder.chmod(0o755)
        output("sh", "-ec", """
            for key in user second authority git.test other.test a.corp.test; do
                ssh-keygen -q -t ed25519 -N '' -f $key
            done
            ssh-keygen -q -t ecdsa -m PEM -N '' -f pem; ssh-keygen -q -t ed25519 -a1 -N passphrase -f locked
            ssh-keygen -q -t ecdsa -m PEM -N passphrase -f locked.pem
            ssh-keygen -q -s authority -h -I a -n a.corp.test a.corp.test.pub
            cat user.pub second.pub pem.pub >authorized
            git init -q --bare -b main origin.git; chown -R tester origin.git; mkdir -p /run/sshd
            printf '%s:*:1::::::\\n' root tester >shadow
            { grep -v ^root: /etc/passwd; echo root:x:0:0::/:/bin/sh; echo sshd:x:999:999::/:; } >passwd
        """, cwd=folder)
        # sshd wants a user of its own, and accounts that are not locked.
        accounts = ["unshare", "--mount", "sh", "-ec", f"""
            for file in passwd shadow; do mount --bind {folder}/$file /etc/$file; done; exec "$@" """, "sh"]
        for _, address, port, key in SERVERS:
            certificate = [f"-oHostCertificate={folder}/{key}-cert.pub"] * (port == 2222)
            servers.enter_context(daemon(
                address, port, *accounts, shutil.which("sshd"), "-D", "-f/dev/null", f"-h{folder}/{key}",
                *certificate, "-oStrictModes=no", f"-oListenAddress={address}:{port}", "-oPidFile=none",
                f"-oAuthorizedKeysFile={folder}/authorized"))
        yield folder


@pytest.fixture
def ssh_policy(keys, policy, secret, host):
    """ssh_policy(text): the name of a policy that goes on with [Credential deploy], for git.test."""
    for name, address, *_ in SERVERS:
        host(name, address)
    secret("deploy", (keys / "user").read_text())
    return lambda text="": policy(f"""
[Policy]
AllowUsers=tester
[Network]
AllowPrivate=127.5.0.0/24
[Credential deploy]
Type=ssh-key
Secret=deploy
User=tester
Allow=tcp://git.test:22
HostKey=git.test {(keys / "git.test.pub").read_text()}
{text}""").stem


def test_key_may_be_a_secret_of_the_callers(unitbox, keys, ssh_policy, user_secret):
    user_secret("mine", (keys / "second").read_text().replace("\n", "\r\n"))
    result = unitbox("run", "--policy", ssh_policy("Secret=user:mine"), "sh", "-c",
                     "ssh git.test whoami; ssh-add -l", user="tester")
    assert result.stdout.startswith("tester\n") and fingerprint(keys / "second.pub") in result.stdout


def fingerprint(path):
    return output("ssh-keygen", "-lf", path).split()[1]


def test_push_works_and_the_socket_opens_nothing_else(unitbox, keys, ssh_policy, run_name, journal):
    name = ssh_policy("[Network]\nAllow=tcp://other.test:22")
    result = unitbox("run", "-u", run_name, "--policy", name, "sh", "-c", f"""
        git clone -q git.test:{keys}/origin.git 2>/dev/null; cd origin
        {GIT} commit -q --allow-empty -m pushed; git push -q origin HEAD:main; echo push $?
        {UNCHECKED} tester@other.test true; echo other $?
        ssh -oBatchMode=yes root@git.test true; echo root $?
        ssh-add -L >key.pub; echo text | ssh-keygen -Y sign -n git -f key.pub; echo sign $?
        ssh-keygen -q -N '' -t ed25519 -f own; ssh-add own; echo add $?
        ssh-add -D; env -i ssh git.test echo still""", user="tester")

    assert result.stdout == "push 0\nother 255\nroot 255\nsign 255\nadd 1\nstill\n", result
    assert "tester@other.test: Permission denied" in result.stderr
    assert output("git", "log", "--format=%s", cwd=keys / "origin.git", user="tester") == "pushed\n"
    assert [[entry[f"UNITBOX_{field}"] for field in ("CREDENTIAL", "USER", "HOST", "HOST_KEY")]
            for entry in journal(run_name, "ssh-sign")] == [
                ["deploy", "tester", "git.test", fingerprint(keys / "git.test.pub")]] * 3
    assert journal(run_name, "token-issue")[0]["UNITBOX_FINGERPRINT"] == fingerprint(keys / "user.pub")
    refusals = unitbox("audit", "--refusals", run_name, user="tester").stdout
    for reason in "no HostKey=", "a login to root@git.test", "signs only logins", "cannot be added to":
        assert reason in refusals and reason in result.stderr
    assert "3 logins signed" in unitbox("audit", "--summary", run_name, user="tester").stdout

    answer = json.loads(unitbox("why", "--json", name, "tcp://git.test:22").stdout)
    assert answer["credential"] == "deploy" and "signs logins as tester" in unitbox("check", name).stdout
    draft = keys / "draft.policy"
    draft.write_text(unitbox("learn", run_name, user="tester").stdout)
    assert json.loads(unitbox("why", "--json", draft, "tcp://git.test:22").stdout)["credential"] == "deploy"


def test_a_refusal_shows_while_the_run_lasts(unitbox, ssh_policy):
    terminal = Terminal(unitbox, "--policy", ssh_policy(), "sh", "-c",
                        "for n in $(seq 20); do ssh-add -qD 2>/dev/null; done; read _; echo over")
    terminal.expect("Refused a request to ssh-agent: the run's keys cannot be")
    terminal.type("\r")
    assert "Refused" not in terminal.expect("over")
    terminal.end()


def test_several_keys_and_their_forms(unitbox, keys, ssh_policy, secret, write_file, run_name, journal):
    """The logins that the test above is refused work once they are granted."""
    pasted = (keys / "user.pub").read_text() + (keys / "user").read_text()
    secret("deploy", "\ufeff" + pasted.replace("\n", " \r\n  ").strip())
    sealed = subprocess.run(["systemd-creds", "encrypt", "--name=sealed", keys / "pem", "-"], check=True,
                            capture_output=True).stdout
    write_file("/etc/credstore.encrypted/sealed", sealed, 0o600)
    section = "[Credential {}]\nType=ssh-key\nSecret={}\nUser={}\nAllow=tcp://{}\nHostKey={} {}".format
    name = ssh_policy(
        section("admin", "deploy", "root", "git.test:22", "git.test", (keys / "git.test.pub").read_text()) +
        section("own", "caller:key", "tester", "other.test:22", "other.test",
                (keys / "other.test.pub").read_text()) +
        section("corp", "sealed", "tester", "a.corp.test:2222", "@cert-authority *.corp.test",
                (keys / "authority.pub").read_text()))
    result = unitbox("run", "-u", run_name, "--policy", name, f"--secret=key={keys}/second", "sh", "-ec", """
        ssh git.test whoami; ssh root@git.test whoami; ssh other.test whoami; ssh -p 2222 a.corp.test whoami
        ssh -A git.test ssh -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null \\
            other.test true || echo not forwarded
        ssh -J git.test tester@127.5.0.2 -oHostKeyAlias=other.test whoami""")

    assert result.stdout == "tester\nroot\ntester\ntester\nnot forwarded\ntester\n", result
    logins = journal(run_name, "ssh-sign")
    assert [(entry["UNITBOX_CREDENTIAL"], entry["UNITBOX_HOST"]) for entry in logins] == [
        ("deploy", "git.test"), ("admin", "git.test"), ("own", "other.test"), ("corp", "a.corp.test"),
        ("deploy", "git.test"), ("deploy", "git.test"), ("own", "other.test")]


def test_each_port_of_a_host_has_its_own_account(unitbox, keys, ssh_policy):
    """The server on 2222 has a certificate, but is pinned by its key, as ssh-keyscan prints it."""
    scanned = output("ssh-keyscan", "-p2222", "a.corp.test")
    name = ssh_policy(f"""
Allow=tcp://a.corp.test:2222
HostKey={scanned}
[Credential admin]
Type=ssh-key
Secret=deploy
User=root
Allow=tcp://a.corp.test:2200
HostKey=[a.corp.test]:2200,[2001:db8::1]:2200 {(keys / "second.pub").read_text()}""")
    result = unitbox("run", "--policy", name, "sh", "-c", """
        mkdir ~/.ssh; printf 'Host short\\nHostName git.test\\n' >~/.ssh/config; ssh short whoami
        for port in 2222 2200; do
            for user in "" tester@ root@; do ssh -p $port ${user}a.corp.test whoami || echo refused; done
        done""")
    assert result.stdout.split() == "tester tester tester refused root refused root".split(), result


def test_server_with_another_key_gets_no_login(unitbox, keys, ssh_policy):
    name = ssh_policy(f"HostKey=\nHostKey=git.test {(keys / 'other.test.pub').read_text()}")
    result = unitbox("run", "--policy", name, "sh", "-c",
                     f"ssh git.test true; {UNCHECKED} -oGlobalKnownHostsFile=/dev/null git.test true")
    assert result.status == 255 and "Host key verification failed" in result.stderr, result
    assert "Permission denied" in result.stderr


def test_pooled_run_and_exec(unitbox, ssh_policy):
    name = ssh_policy("User=tes${TENANT}\n[Policy]\nPool=1")
    output("systemctl", "restart", "unitbox-broker.service")
    try:
        wait_until(lambda: any(pool["ready"] for pool in json.loads(unitbox("pool", "--json").stdout)))
        run = unitbox("run", "--detach", "--policy", name, "--tenant", "ter", user="tester").stdout.strip()
        result = unitbox("exec", run, "sh", "-c", "ssh-add -l | wc -l; ssh git.test whoami", user="tester")
        warm = json.loads(unitbox("status", "--json", run, user="tester").stdout)["warm"]
        units = output("systemctl", "list-units", "--plain", "--no-legend", f"unitbox-*-{run}.service")
        users = {output("systemctl", "show", "-PUID", f"unitbox-{role}-{run}") for role in ("run", "ssh")}
        unitbox("stop", run, user="tester")
    finally:
        output("systemctl", "stop", "unitbox-broker.service")
    assert (result.stdout, warm, len(users)) == ("1\ntester\n", True, 2), result
    assert "unitbox-token" not in units


def test_only_a_run_with_a_key_has_the_helper(unitbox, ssh_policy):
    assert "unitbox-ssh-" in unitbox("run", "--dry-run", "--policy", ssh_policy(), "true").stdout
    assert "unitbox-ssh-" not in unitbox("run", "--dry-run", "true").stdout
    assert unitbox("run", "sh", "-c", 'test ! -e /etc/ssh -a -z "$SSH_AUTH_SOCK"').status == 0


def test_bad_key_stops_the_run(unitbox, keys, ssh_policy, secret, write_file):
    def start(text=""):
        result = unitbox("run", "--policy", ssh_policy(text), "echo", "started")
        assert (result.status, result.stdout) == (125, "")
        return result.stderr

    for file in "locked", "user.pub", "locked.pem":
        secret("bad", (keys / file).read_text())
        assert "the secret 'bad' must be a private key without a passphrase" in start("Secret=bad")
    write_file("/etc/credstore.encrypted/broken", "bm90IGEgY3JlZGVudGlhbA==", 0o600)
    assert "systemd could not decrypt an SSH key" in start("Secret=broken")
    secret("copy", (keys / "user").read_text())
    assert "give both one Secret=" in start(
        "[Credential copy]\nType=ssh-key\nSecret=copy\nUser=root\nAllow=tcp://git.test:22\n"
        f"HostKey=git.test {(keys / 'git.test.pub').read_text()}")


def test_bad_requests_hold_up_no_other_and_cannot_fill_the_journal(unitbox, ssh_policy):
    result = unitbox("run", "--policy", ssh_policy("[Network]\nAuditMax=1M"), *python("""
        def connect(data):
            client = socket.socket(socket.AF_UNIX)
            client.connect(os.environ["SSH_AUTH_SOCK"])
            client.sendall(data)
            return client

        unfinished, too_long, empty = connect(b"\\0\\0\\1\\0x"), connect(b"\\1\\0\\0\\0"), connect(bytes(4))
        print(too_long.recv(5), empty.recv(5))
        os.system("ssh git.test whoami")
        while empty.send(bytes(4)) and empty.recv(5):
            pass
        time.sleep(30)"""))
    assert (result.status, result.stdout) == (125, "b'' b'\\x00\\x00\\x00\\x01\\x05'\ntester\n"), result
    assert "have filled its audit (AuditMax=)" in result.stderr


def test_reload_rotates_a_key_and_takes_it_away(unitbox, keys, ssh_policy, secret, run_name):
    path = Path(f"/etc/unitbox/policies/{ssh_policy()}.policy")
    shell = Session(unitbox.start("run", "-u", run_name, "--policy", path, "sh"))
    for name, status, held in [("user", 0, "user"), ("locked", 1, "user"), ("second", 0, "second"),
                               ("user", 0, "user")]:
        secret("deploy", (keys / name).read_text())
        assert unitbox("reload", run_name).status == status
        said = shell.ask("ssh git.test whoami; ssh-add -l | cut -d' ' -f2")
        assert said.split() == ["tester", fingerprint(keys / f"{held}.pub")]

    path.write_text(path.read_text().split("[Credential")[0] + "Allow=tcp://git.test:22\n")
    assert "[Credential deploy] is removed" in unitbox("reload", run_name).stderr
    assert "Permission denied" in shell.ask("ssh -oBatchMode=yes git.test whoami 2>&1")
    assert shell.end()[0] == 0


def test_reload_takes_a_server_from_a_key_and_spares_other_keys(unitbox, keys, ssh_policy, secret, run_name):
    """The network still reaches that server."""
    other = f"Allow=tcp://other.test:22\nHostKey=other.test {(keys / 'other.test.pub').read_text()}"
    secret("second", (keys / "second").read_text())
    path = Path("/etc/unitbox/policies", ssh_policy(f"""{other}
[Credential second]
Type=ssh-key
Secret=second
User=tester
Allow=tcp://a.corp.test:2200
HostKey=a.corp.test {(keys / "second.pub").read_text()}
[Network]
Allow=tcp://other.test:22""") + ".policy")
    shell = Session(unitbox.start("run", "-u", run_name, "--policy", path, "sh"))
    logins = "".join(f"ssh -oBatchMode=yes {place} true 2>>errors; echo $?; "
                     for place in ("git.test", "other.test", "-p2200 a.corp.test"))
    shell.ask(" (ssh -n other.test 'echo in; sleep 20'; echo out) >open 2>&1 & "
              "until [ -s open ]; do sleep 0.02; done")

    secret("deploy", (keys / "second").read_text())
    result = unitbox("reload", run_name)
    assert result.status == 1 and "the key of another credential" in result.stderr
    assert shell.ask(logins) == "0 0 0"

    secret("deploy", "A note above the same key.\n" + (keys / "user").read_text())
    assert "is up to date" in unitbox("reload", run_name).stderr
    path.write_text(path.read_text().replace(other, ""))
    result = unitbox("reload", run_name)
    assert result.status == 0 and "cut 1 transfer" in result.stderr, result
    assert shell.ask(logins) == "0 255 0"
    assert "no longer allows" in shell.end()[1]
