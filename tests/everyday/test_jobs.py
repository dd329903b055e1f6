"""Popular tools do inside a run what they do outside. tests/tools runs this."""

import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from jobs import JOBS
from support.server import Response

NPM = "/opt/npm-tools"
PATH = f"/usr/bin:/usr/sbin:{NPM}/bin:/opt/npm/bin"
ARCHIVES = {}  # A lock file holds each one's digest.


@pytest.fixture
def outside(folder, ca):
    """Runs a script as `tester`."""
    def run(script, cwd, home=None):
        if not home:
            home = folder / "home"
            home.mkdir()
            shutil.chown(home, "tester")
        result = subprocess.run(
            ["sh", "-ec", script], cwd=cwd, user="tester", group="tester", extra_groups=[], text=True,
            env={"PATH": PATH, "HOME": str(home), "LANG": "C.UTF-8", "npm_config_cafile": str(ca.path)},
            stdin=subprocess.DEVNULL, capture_output=True, timeout=180)
        assert result.returncode == 0, "outside: " + result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture
def inside(unitbox, policy, workspace, ca):
    def run(script, settings="", changes="discard"):
        path = policy(f"[Policy]\nAllowUsers=tester\n[Process]\nEnvironment=PATH={PATH}\n"
                      f"[Filesystem]\nReadOnly={NPM}\n{settings}")
        result = unitbox("run", "--policy", path.stem, "--workspace", workspace, "--changes", changes,
                         "sh", "-ec", script, user="tester", timeout=180)
        assert result.status == 0, "inside: " + result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture
def site(ca):
    return f"[Network]\nAllow=GET site.test\nAllowPrivate=127.0.0.0/8\nTrustCA={ca.path}\n"


@pytest.mark.parametrize("tool", JOBS)
def test_job(tool, inside, outside, workspace):
    script, wanted = JOBS[tool]
    # Inside first, since that leaves the folder empty.
    try:
        printed = inside(script, "[Process]\nSystemCallFilter=ptrace\n" if tool == "strace" else "")
    finally:
        assert outside(script, workspace).splitlines()[-1].strip() == wanted, "outside"
    assert printed.splitlines()[-1].strip() == wanted


BROWSERS = {
    "chromium": "chromium --headless --no-sandbox --dump-dom https://site.test/",
    "playwright": f"""node -e '(async () => {{
        const browser = await require("{NPM}/lib/node_modules/playwright-core").chromium.launch(
            {{executablePath: "/usr/bin/chromium"}}), page = await browser.newPage();
        await page.goto("https://site.test/");
        await page.screenshot({{path: "a.png"}});
        console.log(await page.content());
        await browser.close();
    }})()'""",
}


@pytest.mark.parametrize("browser", BROWSERS)
def test_browser_trusts_the_run(browser, inside, serve, site):
    serve("site.test", lambda request: Response(200, "<p>from the site"))
    assert "from the site" in inside(BROWSERS[browser], site)


def test_chromiums_own_sandbox_is_named(unitbox):
    command = "chromium", "--headless", "--dump-dom", "data:text/html,<p>inside"
    assert "set NestedSandbox=yes" in unitbox("run", *command, timeout=180).stderr
    assert "<p>inside" in unitbox("run", "-p", "NestedSandbox=yes", *command, timeout=180).stdout


def test_certutil_reads_and_extends_the_database(inside, site):
    listed = inside("""
        certutil -d ~/.pki/nssdb -L; certutil -d /etc/pki/nssdb -L -n unitbox
        openssl req -x509 -newkey ec -pkeyopt group:P-256 -nodes -keyout key -out own -subj /CN=own
        certutil -d ~/.pki/nssdb -A -n own -t C,, -i own; certutil -d ~/.pki/nssdb -L""", site)
    assert {tuple(line.split()) for line in listed.splitlines()} >= {("unitbox", "C,,"), ("own", "C,,")}


def registry(request):
    """Every name is a package that prints its name."""
    name = request.path.strip("/").removesuffix(".tgz")
    manifest = {"name": name, "version": "1.0.0"}
    if not request.path.endswith(".tgz"):
        version = manifest | {"dist": {"tarball": f"https://site.test/{name}.tgz"}}
        return Response(200, json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"},
                                         "versions": {"1.0.0": version}}))
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for file, text in ("package.json", json.dumps(manifest)), ("index.js", f"console.log('{name}')"):
            member = tarfile.TarInfo(f"package/{file}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return Response(200, ARCHIVES.setdefault(name, archive.getvalue()))


@pytest.mark.parametrize("sides", ["host run host", "run host run"])
def test_pnpm_goes_on_from_the_other_side(sides, inside, outside, workspace, serve, site):
    serve("site.test", registry)
    (workspace / "package.json").write_text("{}")
    shutil.chown(workspace / "package.json", "tester")
    home = os.path.expanduser("~tester")
    for number, side in enumerate(sides.split()):
        script = f"pnpm add --registry https://site.test --config.update-notifier=false p{number}"
        if side == "run":
            inside(script, site, "apply")
        else:
            outside(script, workspace, home)
    assert outside("node -r p0 -r p1 -r p2 -e ''", workspace, home) == "p0\np1\np2\n"
