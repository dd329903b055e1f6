"""The group unitbox, and OwnPolicies=yes."""

import fcntl
import grp
import os
import pwd
import shutil
import signal
import textwrap
from pathlib import Path

import pytest

from support.machine import output
from support.runs import WAITING, start_ready
from support.tokens import CALL, OAUTH2, Issuer

pytest_plugins = ["support.users"]

OWN = Path("/home/tester/.config/unitbox")
SHIPPED = Path("/usr/share/unitbox/policies")
STATIC = "[Credential api]\nType=static\nVariable=TOKEN\nAllow=GET api.test/v1/\n"


def member(user="tester"):
    """Options for a process of that user in the group."""
    account, group = pwd.getpwnam(user), grp.getgrnam("unitbox").gr_gid
    return {"preexec_fn": lambda: (os.setgroups([group]), os.setgid(account.pw_gid),
                                   os.setuid(account.pw_uid))}


@pytest.fixture
def own(write_file, user_secret):
    """own(text) or own(text, name): writes a policy of tester's, who may have such."""
    write_file("/etc/unitbox/broker.conf", "[Caller tester]\nOwnPolicies=yes\nImages=open-*\n")
    output("mkdir", "-p", OWN, user="tester")

    def write(text, name="mine"):
        path = OWN / f"{name}.policy"
        path.write_text(textwrap.dedent(text))
        shutil.chown(path, "tester", "tester")
        return path

    yield write
    shutil.rmtree(OWN)


@pytest.fixture
def site(write_file):
    """site(text): what own policies start from."""
    return lambda text: write_file("/etc/unitbox/own.policy", textwrap.dedent(text))


@pytest.fixture
def attempt(unitbox, own):
    """attempt(text, option…): why tester cannot run that policy, or "" if it can."""
    def run(text, *options):
        own(text)
        result = unitbox("run", "--dry-run", "--policy", "mine", *options, "true", user="tester")
        assert (result.status == 0) == (result.stderr == ""), result
        return result.stderr

    return run


def test_first_run_names_the_command_that_mends_it(unitbox, write_file, user_secret):
    assert unitbox("run", "true", user="tester").stderr.endswith(
        ": sudo usermod -aG unitbox tester && newgrp unitbox\n")
    groups = Path("/etc/group")
    write_file(groups, "".join(line + "tester" * line.startswith("unitbox:") + "\n"
                               for line in groups.read_text().splitlines()))
    assert unitbox("run", "true", user="tester").stderr.endswith("log in again, or run: newgrp unitbox\n")
    assert unitbox("run", "echo", "started", **member()).stdout == "started\n"


@pytest.mark.once
def test_member_borrows_no_secret_and_writes_no_policy(unitbox, policy, secret, user_secret, write_file):
    def refusal(name, *options, **who):
        return unitbox("run", "--dry-run", "--policy", name, *options, "true", **who or member()).stderr

    secret("anthropic-api-key")
    assert refusal("claude-code", user=None) == ""
    assert refusal("claude-code").endswith("store it with: unitbox secret set anthropic-api-key\n")
    user_secret("anthropic-api-key", "mine-0123456789")
    assert refusal("claude-code") == ""
    assert "caller's own secret" in unitbox("check", "claude-code", **member()).stdout
    assert refusal(policy("[Policy]\nAllowUsers=neighbour\nInclude=claude-code").stem, user="neighbour") == ""

    assert "OwnPolicies=yes" in refusal("default", "-pAllow=a.test")
    write_file("/etc/unitbox/broker.conf", "[Callers]\nOwnPolicies=yes\n[Caller neighbour]\nOwnPolicies=no\n")
    assert refusal("default", "-pAllow=a.test") == ""
    assert "members of the group" in refusal("default", "-pAllow=a.test", user="tester")
    assert "OwnPolicies=yes" in refusal("default", "-pAllow=a.test", **member("neighbour"))
    policy("", "default")
    assert "does not name user" in refusal("default")


def test_own_policy_runs_with_its_own_files_and_key(unitbox, own, site, user_secret, serve, ca, workspace,
                                                    journal, run_name):
    api, key = serve("api.test"), user_secret("key", "mine-0123456789")
    site("[Network]\nAllowPrivate=127.0.0.0/8\nDeny=api.test/v1/admin")
    (workspace / "notes").write_text("noted\n")
    own(f"[Network]\nTrustCA={ca.path}\n{STATIC}Secret=user:key", "part")
    own("[Policy]\nInclude=default part", "default")
    result = unitbox("run", "-u", run_name, "-pReadOnly=notes", "sh", "-c",
                     f"cat {workspace}/notes; {CALL}; curl -s https://api.test/v1/admin", user="tester",
                     cwd=workspace)
    assert result.stdout.startswith("noted\n") and "admin forbids it" in result.stdout
    assert [request.headers["Authorization"] for request in api.requests] == [f"Bearer {key}"]
    assert {entry["UNITBOX_POLICY"] for entry in journal(run_name)} == {"default@1000"}

    assert "default@1000 is valid" in unitbox("check", "default", user="tester").stdout
    assert [unitbox("why", "part", f"https://api.test/v1/{path}", user="tester").status
            for path in ("things", "admin")] == [0, 1]
    offered = output("env", "HOME=/home/tester", "/src/completion/unitbox-complete", "check", "")
    assert "part" in offered.split()
    assert "does not load" in unitbox("run", "--policy", "part", "true", **member("neighbour")).stderr


@pytest.mark.once
def test_roots_files_are_out_of_reach(unitbox, attempt, own, site, folder, ca):
    closed = folder / "closed"
    closed.mkdir(0o700)
    (closed / "text.policy").write_text("[Policy]\nDescription=confidential\n")
    shutil.copy(ca.path, closed / "ca.pem")
    (OWN / "link").symlink_to(closed)
    (OWN / "linked.policy").symlink_to(closed / "text.policy")
    lines = [line for top in (closed, OWN / "link") for line in (
        f"[Policy]\nInclude={top}/text.policy", f"[Filesystem]\nReadOnly={top}/text.policy",
        f"[Network]\nTrustCA={top}/ca.pem")]
    for line in lines:
        refusal = attempt(line)
        assert "Permission denied" in refusal or "closed to them" in refusal, line
    assert "Permission denied" in attempt("", f"-pReadOnly={closed}")
    for name in "linked", closed / "text.policy":
        assert unitbox("run", "--dry-run", "--policy", name, "true", user="tester").status == 125
    site(f"[Filesystem]\nReadOnly={closed}/text.policy\n[Network]\nTrustCA={closed}/ca.pem")
    assert attempt("") == ""
    site("")
    closed.chmod(0o755)
    assert [attempt(line) for line in lines] == [""] * 6

    assert "only through /proc" in attempt("[Policy]\nInclude=/proc/self/maps")
    assert "not a regular file" in attempt("[Policy]\nInclude=/usr")
    assert "no folder" in attempt(f"[Filesystem]\nBase={closed}")
    assert "not among the Images=" in attempt("[Filesystem]\nBase=closed")
    assert "no image" in attempt("[Filesystem]\nBase=open-1")
    own("").chmod(0o666)
    assert "any user can change" in attempt("")


@pytest.mark.once
def test_the_sites_secrets_are_out_of_reach(unitbox, attempt, policy, secret, site, user_secret, ca):
    secret("key")
    user_secret("key", "mine-0123456789")
    oauth2 = "[Credential api]\n" + textwrap.dedent(OAUTH2) + "Secret=user:key\n"
    for text in (STATIC + "Secret=%s", STATIC + "Secret=user:key\nClientCertificate=%s",
                 STATIC + "Secret=user:key\nClientCertificate=user:key\nClientKey=%s",
                 oauth2 + "Grant=refresh-token\nRefreshToken=%s",
                 oauth2 + "Grant=token-exchange\nSubjectToken=%s"):
        for name in "key", "/etc/credstore/key":
            assert "a secret of the site's" in attempt(text % name), text
        assert attempt(text % "user:key") == ""
    assert "a secret of the site's" in attempt(STATIC + "Secret=k${TENANT}", "--tenant=ey")

    lent = policy(f"[Policy]\nAllowUsers=tester\n{STATIC}Secret=key").stem
    assert "a secret of the site's" in attempt(f"[Policy]\nInclude={lent}")
    assert attempt(f"[Policy]\nInclude={lent}\n[Credential api]\nSecret=user:key") == ""
    assert [unitbox("run", "--dry-run", "--policy", lent, option, "true", user="tester").status
            for option in ("-pDeny=a.test", "-pAllow=a.test")] == [0, 125]

    site(f"[Network]\nUpstreamProxy=http://proxy.test:3128\n{STATIC}Secret=key")
    assert attempt("[Network]\nUpstreamProxySecret=user:key") == ""
    assert "a secret of the site's" in attempt("[Network]\nUpstreamProxySecret=key")
    assert "is the site's" in attempt("[Credential api]\nAllow=mine.test")
    assert "only the site names CAs" in attempt("", f"-pTrustCA={ca.path}")


@pytest.mark.once
@pytest.mark.parametrize("address", ["10.9.0.7", "11.0.0.7"], ids=["private", "the host's own"])
def test_issuer_is_held_to_the_sites_ranges(unitbox, own, site, user_secret, serve, ca, host, address,
                                            request):
    output("ip", "address", "add", host("auth.test", address), "dev", "lo")
    request.addfinalizer(lambda: output("ip", "address", "delete", f"{address}/32", "dev", "lo"))
    issuer = Issuer(user_secret("client", "mine-0123456789"))
    server = serve("auth.test", issuer)
    serve("api.test", issuer.api)
    own(f"[Network]\nTrustCA={ca.path}\n[Credential api]\n{textwrap.dedent(OAUTH2)}Secret=user:client")

    def run(lines):
        site("[Network]\n" + lines)
        return unitbox("run", "-q", "--policy", "mine", "sh", "-c", CALL, user="tester")

    for route in "", f"UpstreamProxy=http://{host('proxy.test')}:3128":
        assert "only within the site's AllowPrivate=" in run(route).stderr
    granted = f"AllowPrivate=127.0.0.0/8 {address}"
    assert "cannot be an issuer" in run(f"{granted}\nDeny=auth.test").stderr
    assert "denies" in run(f"{granted}\nDeny={address}").stderr
    assert not server.requests
    assert run(granted).status == 0 and server.requests


# The site's part, a line of the caller's, a word of its refusal, and a site's part that lets it pass, if any.
BOUNDS = [
    ("[Network]\nAllowPrivate=127.1.0.0/16", "AllowPrivate=127.0.0.0/8", "site's ranges",
     "[Network]\nAllowPrivate=127.0.0.0/8"),
    ("", "HostPort=5432:1234", "loopback", "[Network]\nHostPort=5432"),
    ("", "HostPort=5432", "loopback", "[Network]\nAllowPrivate=127.0.0.1"),
    ("", "Publish=80:3000", "below 1024", "[Network]\nPublish=80:3000"),
    ("", "ScratchMax=11G", "site's limit", "[Limits]\nScratchMax=11G"),
    ("[Limits]\nUploadMax=1M", "UploadMax=", "site's limit", ""),
    ("[Filesystem]\nChanges=discard", "Changes=keep", "discards", ""),
    ("[Filesystem]\nBase=/usr/share", "Base=host", "the site sets it", ""),
    ("[Filesystem]\nBase=/usr/share", "WritableBase=yes", "the base is the site's", ""),
    ("[Process]\nNestedSandbox=no", "NestedSandbox=yes", "the site sets it", ""),
    ("", "SystemCallFilter=@keyring", "may allow only", "[Process]\nSystemCallFilter=@keyring"),
    ("[Process]\nSystemCallFilter=~ptrace", "SystemCallFilter=@debug", "only deny more", ""),
    ("[Process]\nSystemCallFilter=~ptrace", "SystemCallFilter=", "the site sets it", ""),
    ("[Network]\nRecord=query.id", "Record=", "the site sets it", ""),
    ("[Filesystem]\nHome=empty", "Home=persistent", "the site sets it", ""),
    ("[Filesystem]\nHomeMax=1G", "HomeMax=2G", "the site's 1G", ""),
    ("[Network]\nAsk=a.test", "[Policy]\nApproverUsers=tester", "chooses who answers", ""),
    ("[Network]\nAsk=POST a.test", "[Network]\nAllow=\nAllow=tls://a.test", "tunnelled unread", ""),
    ("[Network]\nDeny=*.a.test", "AllowLookup=_db._tcp.b.a.test", "the site restricts", ""),
    *[(bound, "Deny=a.test/{secret:*}", "out of the audit", "")
      for bound in ("[Network]\nAsk=b.test", "[Network]\nRecord=query.id", STATIC + "Secret=caller:key")],
    ("[Budget b]\nMatch=a.test\nRequestsMax=1", "[Budget b]\nMatch=a.test\nRequestsMax=9",
     "is the site's", ""),
    ("", "[Cache c]\nPath=~/c\nSizeMax=11G", "ScratchMax=", "[Limits]\nScratchMax=11G"),
    ("", "[Cache c]\nPath=~/c\nShare=callers", "other callers", None),
    ("", "[Credential x]\nType=exec\nCommand=/bin/true\nVariable=X\nAllow=a.test", "only root", None),
    *[("", line, "only root may set that", None) for line in (
        "AskCommand=/bin/true", "AppArmorProfile=a", "SELinuxContext=a", "UpstreamProxy=http://a.test:1",
        "UpstreamProxyExcept=a.test", "AuditMax=1G", "[Policy]\nPool=1", "[Policy]\nAllowUsers=neighbour",
        "[Policy]\nOperatorUsers=neighbour")],
]


@pytest.mark.once
def test_own_policy_stays_within_the_sites_bounds(attempt, site):
    for bound, line, word, grant in BOUNDS:
        given = [line] if line.startswith("[") else ["", "-p", line]
        site(bound)
        assert word in attempt(*given), line
        if grant is not None:
            site(grant)
            assert attempt(*given) == "", line


@pytest.mark.once
def test_every_shipped_policy_can_be_widened(unitbox, own):
    for path in SHIPPED.glob("*.policy"):
        own(f"[Policy]\nInclude={path.stem}\n[Network]\nAllow=a.test")
        assert unitbox("check", "mine", user="tester").status == 0, path


@pytest.mark.once
def test_new_name_brings_no_new_budget_and_widening_keeps_the_cache(unitbox, own, site, policy, serve):
    serve("plain.test", tls=False)
    site("[Network]\nAllowPrivate=127.0.0.0/8\nAllow=http://plain.test\n"
         "[Budget all]\nMatch=http://plain.test\nRequestsMax=1\nPer=policy")
    fetch = "curl", "-fs", "http://plain.test"
    assert [unitbox("run", "--policy", own("", name).stem, *fetch, user="tester").status
            for name in ("one", "two")] == [0, 22]
    shutil.rmtree("/var/lib/unitbox/budgets/@1000")

    name = policy("[Policy]\nAllowUsers=tester\n[Cache kept]\nPath=~/c\nAccess=write").stem
    unitbox("run", "--policy", name, "sh", "-c", "echo kept >c/a", user="tester")
    assert unitbox("run", "--policy", name, "-pAllow=a.test", "cat", "c/a", user="tester").stdout == "kept\n"
    unitbox("cache", "clear", "kept")


@pytest.mark.once
def test_policy_in_a_workspace_is_loaded_only_by_its_path(unitbox, own, workspace):
    def run(name):
        return unitbox("run", "--dry-run", "-d", "--policy", name, "true", user="tester", cwd=workspace,
                       env=dict(os.environ, HOME=str(workspace), XDG_CONFIG_HOME=str(workspace / ".config")))

    for path in workspace / "project.policy", workspace / ".config/unitbox/project.policy":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("[Limits]\nTasksMax=77\n")
    assert "missing" in run("project").stderr
    (OWN / "project.policy").symlink_to(workspace / "project.policy")
    assert "lies in the workspace" in run("project").stderr
    assert "TasksMax=77" in run("./project.policy").stdout


@pytest.mark.once
def test_allow_saves_the_rule(unitbox, own, site, policy, secret, serve, run_name, write_file):
    def allow(*words, verb="allow", run=run_name):
        return unitbox(verb, "--save", run, *words, user="tester")

    serve("plain.test", tls=False)
    secret("key")
    site(f"[Network]\nAllowPrivate=127.0.0.0/8\n{STATIC}Secret=key")
    fetch, saved = ["curl", "-fs", "http://plain.test"], OWN / "default.policy"
    alive = start_ready(unitbox, "-u", run_name, *WAITING, user="tester")
    assert unitbox("exec", run_name, *fetch, user="tester").status != 0
    assert [allow("http://plain.test").status for _ in range(2)] == [0, 0]
    assert unitbox("exec", run_name, *fetch, user="tester").status == 0
    assert "is the site's" in allow("-c", "api", "api.test/v2").stderr
    assert "out of the audit" in allow("api.test/v1/{secret:*}/x", verb="deny").stderr
    unitbox("stop", run_name, user="tester")
    alive.wait(30)

    assert allow("b.test", verb="deny").status == 0
    wanted = "[Policy]\nInclude=default\n\n[Network]\nAllow=http://plain.test\nDeny=b.test\n"
    for words in ["not a rule"], ["a.test\nHostPort=1"], ["-c", "api", "api.test/v2"]:
        assert "not saved" in allow(*words).stderr and saved.read_text() == wanted
    assert unitbox("run", "-u", run_name, *fetch, user="tester").status == 0
    assert "Allow=GET http://plain.test" in unitbox("learn", run_name, user="tester").stdout
    assert run_name in unitbox("list", "--all", "--policy", "default").stdout
    assert [run_name in unitbox("audit", "--policy", name, "--host", "plain.test").stdout
            for name in ("default", "default@1000", "defaul")] == [True, True, False]
    assert saved.stat().st_mode & 0o77 == 0

    sites = policy("[Policy]\nAllowUsers=tester").stem
    alive = start_ready(unitbox, "--policy", sites, "-u", run_name, *WAITING, user="tester")
    assert "OperatorUsers=" in allow("a.test").stderr and not (OWN / f"{sites}.policy").exists()
    unitbox("stop", run_name, user="tester")
    alive.wait(30)
    write_file("/etc/unitbox/broker.conf", "")
    assert "OwnPolicies=yes" in allow("a.test").stderr


def test_reload_takes_an_own_policy_but_never_in_place_of_the_sites(unitbox, own, policy, run_name):
    def reload(run):
        result = unitbox("reload", run, user="tester")
        return result.status, result.stderr

    mine = own("[Network]\nAllow=a.test\nAllow=b.test\n")
    sites = policy("[Policy]\nAllowUsers=tester\n[Network]\nAllow=a.test\n")
    runs = [start_ready(unitbox, "-u", f"{run_name}-{name}", "--policy", name, *WAITING, user="tester")
            for name in ("mine", sites.stem)]
    assert "changed" not in unitbox("list").stdout

    own("[Network]\nAllow=a.test\n", sites.stem)
    sites.write_text(sites.read_text() + "Deny=a.test/admin\n")
    assert "Deny=a.test/admin is added" in reload(f"{run_name}-{sites.stem}")[1]

    own("[Network]\nAlow=a.test\n")
    assert reload(f"{run_name}-mine")[0] == 1
    own("[Network]\nAllow=a.test\n")
    mine.chmod(0)
    assert "Permission denied" in unitbox("reload", "--policy", "mine").stderr
    mine.chmod(0o600)
    assert reload(f"{run_name}-mine") == (0, f"unitbox: run {run_name}-mine: Allow=b.test is removed\n")
    mine.unlink()
    assert "policy mine is gone" in reload(f"{run_name}-mine")[1]
    for run in runs:
        run.communicate()


@pytest.mark.once
def test_reload_brings_an_own_run_no_secret_of_the_sites(unitbox, own, site, policy, secret, user_secret,
                                                         serve, ca, run_name):
    def key_after_reload():
        result = unitbox("reload", run_name, user="tester")
        unitbox("exec", run_name, "sh", "-c", CALL, user="tester")
        return result.status, api.requests.pop().headers["Authorization"]

    api = serve("api.test")
    secret("key")
    user_secret("key", "first-0123456789")
    site("[Network]\nAllowPrivate=127.0.0.0/8")
    name = policy(f"[Policy]\nAllowUsers=tester\n{STATIC}Secret=key").stem
    mine = own(f"[Network]\nTrustCA={ca.path}\n{STATIC}Secret=user:key", name)
    alive = start_ready(unitbox, "--policy", name, "-u", run_name, *WAITING, user="tester")
    user_secret("key", "second-0123456789")
    assert key_after_reload() == (0, "Bearer second-0123456789")
    mine.unlink()
    assert key_after_reload() == (1, "Bearer second-0123456789")
    unitbox("stop", run_name, user="tester")
    alive.wait(30)


@pytest.mark.once
def test_caller_keeps_nothing_out_of_the_audit(unitbox, policy):
    name = policy("[Policy]\nAllowUsers=tester\n[Network]\nAllow=a.test/Patient/").stem

    def refusal(rule, user="tester"):
        return unitbox("run", "--dry-run", "--policy", name, f"-pDeny={rule}", "true", user=user).stderr

    for rule in "a.test/Patient/{secret:*}/x", "b.test/{secret:12345678}":
        assert "out of the audit" in refusal(rule) and refusal(rule, None) == ""
    assert refusal("a.test/Patient/*/x") == ""


@pytest.mark.once
def test_shipped_policy_does_not_open_one_that_the_site_has_replaced(unitbox, attempt, policy):
    for users, wanted in ("neighbour", 125), ("neighbour tester", 0):
        policy(f"[Policy]\nAllowUsers={users}\n[Limits]\nTasksMax=9999", "node")
        assert ("does not name user" in attempt("[Policy]\nInclude=developer")) == bool(wanted)
        assert [unitbox("run", "--dry-run", "--policy", "developer", "true", **member(user)).status
                for user in ("tester", "neighbour")] == [wanted, 0]


@pytest.mark.once
def test_mount_behind_a_closed_folder_stays_closed(unitbox, own, folder, request):
    inner = folder / "closed/disk"
    inner.mkdir(parents=True)
    output("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", inner)
    request.addfinalizer(lambda: output("umount", inner))
    (inner / "file").write_text("confidential\n")
    own(f"[Filesystem]\nReadOnly={folder}\n[Cache cover]\nPath={inner.parent}")

    for mode, wanted in (0o700, (1, "")), (0o755, (0, "confidential\n")):
        inner.parent.chmod(mode)
        result = unitbox("run", "--policy", "mine", "cat", inner / "file", user="tester")
        assert (result.status, result.stdout) == wanted, result


@pytest.mark.once
def test_name_brings_no_other_callers_cache_and_caches_are_bounded(unitbox, own, policy, write_file, request):
    def run(name, script, user="tester"):
        return unitbox("run", "--policy", name, "sh", "-c", script, user=user)

    request.addfinalizer(lambda: unitbox("cache", "clear", "common"))
    defaults = Path("/etc/unitbox/defaults.policy")
    before = defaults.read_text() if defaults.exists() else ""
    write_file(defaults, before + "\n[Cache common]\nPath=~/c\nAccess=write\nShare=callers")
    name = policy("[Policy]\nAllowUsers=neighbour").stem
    assert run(name, "echo confidential >c/a", None).status == 0
    assert run(own("", name).stem, "ls c; echo planted >c/b").stdout == ""
    assert run(name, "cat c/*", "neighbour").stdout == "confidential\n"

    write_file("/etc/unitbox/broker.conf", "[Caller tester]\nOwnPolicies=yes\nKeptMax=1M")
    assert "in caches, which reaches its KeptMax=" in run(own("").stem, "true").stderr
    unitbox("cache", "clear", "--all", user="tester")
    assert run("mine", "true").status == 0


@pytest.mark.once
def test_lease_on_an_own_policy_holds_nobody_up(unitbox, attempt, own, request):
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGIO, before))
    with own("").open("r+") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        result = unitbox("run", "--dry-run", "--policy", "mine", "true", user="tester")
    assert "temporarily unavailable" in result.stderr and attempt("") == ""


@pytest.mark.once
def test_own_file_keeps_no_credential_that_the_site_took_back(unitbox, own, site, secret, user_secret, serve,
                                                              ca, run_name):
    def reaches():
        return unitbox("exec", run_name, "sh", "-c", CALL + " -f", user="tester").status == 0

    serve("api.test")
    secret("key"), user_secret("key", "mine-0123456789")
    network = f"[Network]\nAllowPrivate=127.0.0.0/8\nTrustCA={ca.path}\n"
    site(f"{network}{STATIC}Secret=key")
    own("")
    alive = start_ready(unitbox, "--policy", "mine", "-u", run_name, *WAITING, user="tester")
    assert reaches()
    site(network)
    own(f"{STATIC}Secret=user:key")
    assert "no longer the site's" in unitbox("reload", run_name, user="tester").stderr and not reaches()
    alive.communicate()
