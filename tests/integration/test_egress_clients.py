"""Real programs, with no proxy variables and no set-up, against real servers."""

import asyncio
import concurrent.futures
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import threading
import zipfile

import pytest
from support.github import git_backend
from support.machine import output
from support.network import CLIENTS, count, daemon, granting, nginx, peak_own_memory, proxy_pid

pytestmark = pytest.mark.clients

GIT = "git -c user.name=Test -c user.email=test@example.test -c init.defaultBranch=main"
POSTGRES = "/usr/lib/postgresql/15/bin"
AS_TESTER = {"user": "tester", "group": "tester", "extra_groups": [], "cwd": "/"}


def publish_wheel(root):
    (root / "simple/demo").mkdir(parents=True)
    name = "demo-1.0-py3-none-any.whl"
    (root / "simple/demo/index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(root / "simple/demo" / name, "w") as wheel:
        wheel.writestr("demo.py", "print('wheel')\n")
        wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("demo-1.0.dist-info/RECORD", "")


def publish_npm(root):
    manifest = {"name": "@scope/demo", "version": "1.0.0"}
    with tarfile.open(root / "demo.tgz", "w:gz") as archive:
        for name, text in ("package.json", json.dumps(manifest)), ("index.js", "console.log('npm')"):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    manifest["dist"] = {"tarball": "https://site.test/demo.tgz",
                        "shasum": hashlib.sha1((root / "demo.tgz").read_bytes()).hexdigest()}
    (root / "@scope").mkdir()
    (root / "@scope/demo").write_text(json.dumps(
        {"name": "@scope/demo", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}))


@pytest.fixture
def site(folder, host, ca):
    """nginx at site.test. It takes 8 streams at a time, and retires a connection after 100 requests."""
    (folder / "hello").write_text("hello\n")
    (folder / "Packages").write_text("Package: demo\nVersion: 1\nArchitecture: all\nFilename: demo.deb\n")
    publish_wheel(folder)
    publish_npm(folder)
    settings = """keepalive_requests 100; http2_max_concurrent_streams 8;
                  location /version { return 200 $server_protocol\\n; }"""
    with nginx(folder, ca.issue("site.test"), host("site.test"), settings=settings):
        yield granting(ca, "Allow=site.test", "Allow=http://site.test")


def test_everyday_clients(unitbox, site):
    url, plain = "https://site.test/version", "http://site.test/version"
    apt = "-o Dir::State=$PWD -o Dir::Cache=$PWD -o Dir::Etc=$PWD -o Dir::State::status=/dev/null"
    clients = {
        f"curl -sS {url}": "HTTP/2.0\n",
        f"env -i curl -sS --http1.1 --cacert /etc/pki/tls/certs/ca-bundle.crt {url}": "HTTP/1.1\n",
        "openssl s_client -quiet -verify_quiet -verify_return_error -x509_strict -no-CAfile -no-CAstore "
        "-CApath /etc/ssl/certs -verify_hostname site.test site.test:443 <<<$'GET /hello HTTP/1.0\\r\\n"
        "Host: site.test\\r\\n\\r' | tail -n 1": "hello\n",
        f"env -i wget -qO- {url}": "HTTP/1.1\n",
        f"python3 -c 'import requests; print(requests.get(\"{url}\").text, end=\"\")'": "HTTP/1.1\n",
        f"node -e 'fetch(\"{url}\").then(r => r.text()).then(t => process.stdout.write(t))'": "HTTP/1.1\n",
        f"java -XX:TieredStopAtLevel=1 {CLIENTS}/Fetch.java {url} {plain}":
            "HTTP_2 HTTP/2.0\nHTTP_1_1 HTTP/1.1\n",
        f"go run {CLIENTS}/fetch.go {url} {plain}": "HTTP/2.0 HTTP/2.0\nHTTP/1.1 HTTP/1.1\n",
        "python3 -m pip -q install --disable-pip-version-check -i https://site.test/simple -t . demo"
        " && python3 -m demo": "wheel\n",
        "npm i -s --no-audit --no-update-notifier --registry https://site.test @scope/demo"
        " && node -r @scope/demo -e ''": "npm\n",
        f"echo 'deb [trusted=yes] https://site.test ./' >sources.list; mkdir -p lists/partial;"
        f" apt-get {apt} -qq update && apt-cache {apt} pkgnames": "demo\n",
    }

    def run(script):
        return unitbox("run", *site, "bash", "-c", script, timeout=60)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for (script, expected), result in zip(clients.items(), pool.map(run, clients)):
            assert result.stdout == expected, f"{script}\n{result.stderr}"


def test_uv(unitbox, site, conda):
    result = unitbox("run", *site, "-pReadOnly=/opt/conda", "sh", "-c", "/opt/conda/bin/uv pip install -q "
                     "--index-url https://site.test/simple --target . demo && python3 -m demo")
    assert result.stdout == "wheel\n", result.stderr


def test_no_request_is_lost_when_the_server_retires_connections(unitbox, site, journal, run_name):
    result = unitbox("run", "-u", run_name, *site, "sh", "-c", """
        echo body >body
        h2load -n 2000 -c 4 -m 20 -d body https://site.test/version
        h2load -n 2000 -c 8 --h1 https://site.test/version""")
    assert result.stdout.count("status codes: 2000 2xx") == 2, result.stdout + result.stderr
    assert count(journal(run_name, "request")) == 4000


def test_a_server_without_http1(unitbox, host, ca):
    identity, address = ca.issue("two.test"), host("two.test")
    script = """const [cert, key] = process.argv.slice(1, 3).map(path => fs.readFileSync(path))
        http2.createSecureServer({cert, key}, (request, reply) => request.pipe(reply))
            .listen(443, process.argv[3])"""
    with daemon(address, 443, "node", "-e", script, identity.certificate, identity.key, address):
        result = unitbox("run", *granting(ca, "Allow=two.test"), "sh", "-c", """
            head -c 20M /dev/urandom >sent
            for version in --http1.1 --http2; do
                curl -sS $version -T sent https://two.test/ | cmp - sent && echo same
            done""")
    assert result.stdout == "same\nsame\n", result.stderr


def test_git_and_cargo_over_https(unitbox, serve, ca, folder, run_name):
    for name in "big", "crate":
        output(*GIT.split(), "init", "-q", "--bare", folder / name)
    output("git", "-C", folder / "big", "config", "core.compression", "0")
    server = serve("git.test", git_backend(folder))
    run = unitbox.start("run", "-u", run_name, *granting(ca, "Allow=git.test"), "sh", "-ec", f"""
        push() {{ {GIT} init -q; {GIT} -c core.compression=0 add .; {GIT} commit -qm one
                 {GIT} -c core.compression=0 push -q https://git.test/$1 main; }}
        (mkdir big; cd big; head -c 50M /dev/urandom >data; push big)
        cargo new -q --vcs none --lib demo; (cd demo; push crate)
        cargo new -q --vcs none user; cd user
        echo 'demo = {{ git = "https://git.test/crate" }}' >>Cargo.toml
        cargo -q fetch; grep -c git.test Cargo.lock; read -r _""")
    assert run.stdout.readline() == "1\n", run.stderr.read()
    assert peak_own_memory(proxy_pid(run_name)) < 12 << 20
    run.communicate("\n", timeout=30)
    assert output("git", "-C", folder / "big", "cat-file", "-s", "main:data") == f"{50 << 20}\n"
    assert any(len(r.body) > 50 << 20 and "Content-Length" not in r.headers for r in server.requests)


def test_git_over_ssh_and_psql(unitbox, host, ca, workspace):
    address = host("inner.test")
    subprocess.run(["sh", "-ec", f"""
        cd {workspace}; {POSTGRES}/initdb -N -A trust -D data >/dev/null
        ssh-keygen -q -t ed25519 -N '' -f key; {GIT} init -q source
        {GIT} -C source commit -q --allow-empty -m 'over ssh'"""], check=True, **AS_TESTER)
    sshd = [shutil.which("sshd"), "-D", "-f/dev/null", f"-h{workspace}/key", "-oStrictModes=no",
            f"-oListenAddress={address}:2222", f"-oAuthorizedKeysFile={workspace}/key.pub", "-oPidFile=none"]
    postgres = [f"{POSTGRES}/postgres", "-D", workspace / "data", "-h", address, "-k", "", "-F"]
    script = f"""
        (umask 77; cat >key); export GIT_SSH_COMMAND='ssh -i key -o StrictHostKeyChecking=no'
        git clone -q ssh://tester@inner.test:2222{workspace}/source && git -C source log --format=%s
        {POSTGRES}/psql -h inner.test -U tester -At -c 'select 6 * 7' postgres"""

    with daemon(address, 2222, *sshd, **AS_TESTER), daemon(address, 5432, *postgres, **AS_TESTER):
        results = [unitbox("run", *granting(ca, f"Allow=tcp://inner.test:{port}"), "sh", "-c", script,
                           input=(workspace / "key").read_text()) for port in (2222, 5432)]
    assert [result.stdout for result in results] == ["over ssh\n", "42\n"], results


@pytest.fixture
def chat(host, ca):
    """gRPC on rpc.test's ports 443 and 80, and WebSocket on 8443. Yields the keys that they saw."""
    import grpc
    import websockets
    address, identity, keys = host("rpc.test"), ca.issue("rpc.test"), []

    def echo(messages, context):
        keys.append(dict(context.invocation_metadata()).get("authorization"))
        context.set_trailing_metadata([("heard", str(keys[-1]))])
        yield from messages

    async def echo_frames(connection):
        keys.append(connection.request_headers["Authorization"])
        async for message in connection:
            await connection.send(message)

    async def serve_frames():
        async with websockets.serve(echo_frames, address, 8443, ssl=identity.server_context()):
            ready.set()
            await asyncio.to_thread(done.wait)

    service = grpc.method_handlers_generic_handler("Chat", {
        "Echo": grpc.stream_stream_rpc_method_handler(echo),
        "Fail": grpc.unary_unary_rpc_method_handler(
            lambda _, call: call.abort(grpc.StatusCode.NOT_FOUND, "gone"))})
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(4), [service])
    pair = identity.key.read_bytes(), identity.certificate.read_bytes()
    server.add_secure_port(f"{address}:443", grpc.ssl_server_credentials([pair]))
    server.add_insecure_port(f"{address}:80")
    server.start()
    ready, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve_frames()])
    thread.start()
    assert ready.wait(10)
    yield keys
    done.set()
    thread.join()
    server.stop(0).wait()


def test_grpc_and_websockets_with_a_credential(unitbox, chat, policy, secret, ca):
    token = secret("rpc")
    path = policy("""
        [Network]
        Allow=POST http://rpc.test/Chat/
        [Credential rpc]
        Type=static
        Secret=rpc
        Variable=KEY
        Allow=POST rpc.test/Chat/
        Allow=GET https://rpc.test:8443/echo
    """)
    result = unitbox("run", "--policy", path, *granting(ca),
                     "sh", "-c", f"echo $KEY; python3 {CLIENTS}/chat.py")
    placeholder, *lines = result.stdout.splitlines()
    assert lines[:3] == [f"True True True [] OK Bearer {placeholder}", "True True True [] OK None",
                         "NOT_FOUND gone"], result.stderr
    assert lines[3].startswith("PERMISSION_DENIED unitbox refused")
    assert lines[3].endswith("add Allow=POST rpc.test/Admin/Drop to [Credential rpc]")
    assert lines[4:] == ["True True 1000"], result.stderr
    assert chat == [f"Bearer {token}", None, f"Bearer {token}"]
