"""The shipped examples and profiles, against local servers under the names that they use."""

import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from support.github import GitHub, git_backend
from support.machine import output
from support.packages import make_wheel
from support.server import Response
from support.tokens import bearer, form, pem
from test_egress_clients import GIT
from test_token_vault import ADDRESS, DATABASE, database, server, vault  # noqa: F401

EXAMPLES = Path("/usr/share/unitbox/policies/examples")
STATUS = "curl -so /dev/null -w '%{http_code} ' "


@pytest.fixture
def shell(unitbox, ca, run_name):
    def run(policy, script, *options):
        result = unitbox("run", "-u", run_name, "--policy", policy, "-pAllowPrivate=127.0.0.0/8",
                         f"-pTrustCA={ca.path}", *options, "sh", "-ec", script, timeout=90)
        assert result.status == 0, result
        return result

    return run


def issuer(request):
    return Response(200, {"access_token": "real-token-0123456789", "token_type": "Bearer", "expires_in": 300})


def test_payments(shell, serve, secret):
    secret("payments-client")
    auth, api = serve("auth.payments.example", issuer), serve("api.payments.example")
    call = STATUS + '-d "" -H "Authorization: Bearer $PAYMENTS_TOKEN" https://api.payments.example/v1/'
    paths = ["customers/cus_1/charges/ch_1/refunds", "customers/cus_2/charges/ch_2/refunds", "payouts"]

    result = shell(EXAMPLES / "payments.policy", "\n".join(call + path for path in paths), "--tenant=cus_1")

    assert result.stdout == "200 403 403 "
    assert [(one.path, bearer(one)) for one in api.requests] == [(f"/v1/{paths[0]}", "real-token-0123456789")]
    assert "customer:cus_1" in form(auth.requests[0])["scope"] and auth.requests[-1].path == "/revoke"


def test_gemini_takes_no_other_key(shell, serve, secret):
    key, api = secret("gemini-api-key"), serve("generativelanguage.googleapis.com")
    call = STATUS + '-d "" https://generativelanguage.googleapis.com/v1beta/models/m:generateContent'
    endings = [' -H "x-goog-api-key: $GEMINI_API_KEY"', ' -H "x-goog-api-key: other"', "?key=other"]

    assert shell("gemini-cli", "\n".join(call + ending for ending in endings)).stdout == "200 403 403 "
    assert [one.headers["x-goog-api-key"] for one in api.requests] == [key]


LINK = "https://elsewhere.test/?secret"
IMAGE = {"type": "image", "source": {"type": "url", "url": LINK}}
FETCH = {"tool": {"definition": {"type": "web_fetch_20260318"}}}
FILE = {"functionResponse": {"parts": [{"fileData": {"fileUri": LINK}}]}}


@pytest.mark.parametrize("name, url, plain, linking", [
    ("claude-code", "api.anthropic.com/v1/messages",
     {"messages": [{"content": LINK}, {"content": [{"tool": {"definition": {"name": "own"}}}]},
                   {"content": [{"source": {"type": "base64", "data": "AA=="}}]}]},
     [{"mcp_servers": [{"url": LINK}]}, {"tools": [{"type": "web_fetch_20250910"}]},
      {"messages": [{"content": [IMAGE]}]}, {"messages": [{"content": [{"content": [IMAGE]}]}]},
      {"messages": [{"content": [FETCH]}]}, {"messages": [{"content": [{"tool_changes": [FETCH]}]}]},
      {"messages": [{"content": [{"content": {"content": {"source": {"content": [IMAGE]}}}}]}]}]),
    ("codex", "api.openai.com/v1/responses",
     {"input": [{"content": [{"image_url": "data:image/png;base64,AA=="}]}, {"output": LINK}]},
     [{"tools": [{"type": "mcp", "server_url": LINK}]}, {"input": [{"content": [{"image_url": LINK}]}]},
      {"input": [{"output": {"image_url": LINK}}]}, {"input": [{"content": [{"file_url": LINK}]}]},
      {"input": [{"outputs": [{"url": LINK}]}]}]),
    ("gemini-cli", "generativelanguage.googleapis.com/v1beta/models/m:generateContent",
     {"contents": [{"parts": [{"text": LINK}]}]},
     [{"tools": [{"urlContext": {}}]}, {"contents": {"parts": {"file_data": {"file_uri": LINK}}}},
      {"systemInstruction": {"parts": [FILE]}}, {"requests": [{"content": {"parts": [FILE]}}]},
      {"tools": [{"retrieval": {"externalApi": {"endpoint": LINK}}}]}]),
], ids=["claude-code", "codex", "gemini-cli"])
def test_no_provider_is_given_a_url_to_contact(unitbox, name, url, plain, linking):
    statuses = [unitbox("why", "-d", json.dumps(body), name, url).status for body in [plain, *linking]]
    assert statuses == [0] + [1] * len(linking)


def test_github_profile_carries_no_key(shell, serve):
    api = serve("api.github.com")
    call = STATUS + "https://api.github.com/repos/example/shop"
    assert shell("github", f"{call}; {call} -H 'Authorization: token theirs'").stdout == "200 403 "
    assert len(api.requests) == 1


def test_fhir(shell, serve, secret):
    key = rsa.generate_private_key(65537, 2048)
    secret("fhir-client-key", pem(key))
    auth, api = serve("auth.hospital.example", issuer), serve("fhir.hospital.example")
    call = STATUS + '-H "Authorization: Bearer $FHIR_TOKEN" https://fhir.hospital.example/r4/'
    sent = ["Patient/p1/Observation?code=8867-4", "Observation?patient=Patient/p1&_count=50&page=2"]
    refused = ["Patient/p2", "Observation?patient=p2", "Observation?patient=p1,p2", "Observation?page=2",
               "Patient/p1/Observation?_revinclude=Provenance:target", "Patient/p1 -X DELETE"]
    words = [word.replace("&", "\\&") for word in sent + refused]

    result = shell(EXAMPLES / "fhir.policy", "\n".join(call + word for word in words), "--tenant=p1")

    assert result.stdout == "200 " * len(sent) + "403 " * len(refused)
    assert [one.path for one in api.requests] == [f"/r4/{word}" for word in sent]
    claims = jwt.decode(form(auth.requests[0])["client_assertion"], key.public_key(), ["RS256", "RS384"],
                        audience="https://auth.hospital.example/token")
    assert claims["sub"] == "chart-summary"


@pytest.mark.clients
def test_warehouse(shell, vault, database, secret, host, folder):  # noqa: F811
    host("warehouse.corp.example", DATABASE)
    secret("warehouse-vault-token", Path("/etc/credstore/parent").read_text())
    psql = [database / "psql", "-At", "-h", DATABASE, "-U", "admin", "-c"]
    output(*psql, "CREATE DATABASE analytics", "postgres")
    output(*psql, """CREATE TABLE sales (tenant, total) AS VALUES ('acme', 42), ('rival', 7);
                     ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
                     CREATE POLICY own ON sales USING (tenant = current_setting('app.tenant'))""",
           "analytics")
    vault("database/roles/analyst", {
        "db_name": "main", "default_ttl": "1h",
        "creation_statements": """CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}'
                                  IN ROLE pg_read_all_data"""})
    # That Vault's certificate has another name.
    path = folder / "warehouse.policy"
    path.write_text(f"[Policy]\nInclude={EXAMPLES}/warehouse.policy\n"
                    f"[Credential warehouse]\nURL=https://{ADDRESS}:8200\n")

    result = shell(path, f"PATH={database}; psql -Atc 'SELECT total FROM sales'; "
                   "! psql -c 'DELETE FROM sales'; ! psql -p 5433 -c ''", "--tenant=acme")

    assert result.stdout == "42\n" and "covers delete on sales" in result.stderr
    assert "Refused tcp://warehouse.corp.example:5433" in result.stderr
    assert output(*psql, "SELECT count(*) FROM pg_roles WHERE rolname LIKE 'v-%'", "postgres") == "0\n"


def files(contents):
    return lambda request: contents.get(request.path, Response(404))


def tarball(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return data.getvalue()


def fetches_once(shell, policy, script, origin, path):
    for _ in range(2):
        shell(policy, script)
    assert [request.path for request in origin.requests].count(path) == 1


@pytest.mark.clients
def test_python_profile(shell, serve, folder):
    wheel = make_wheel(folder)
    path = f"/packages/{wheel.name}"
    serve("pypi.org", files({"/simple/hello/": Response(
        200, f'<a href="https://files.pythonhosted.org{path}">{wheel.name}</a>',
        {"Content-Type": "text/html"})}))
    origin = serve("files.pythonhosted.org", lambda request: Response(
        200, wheel.read_bytes(), {"Cache-Control": "max-age=3600", "Date": output("date", "-Ru").strip()}))
    fetches_once(shell, "python", "python3 -m pip download -q hello", origin, path)


@pytest.mark.clients
def test_node_profile_with_a_mirror(shell, serve, policy):
    path, manifest = "/npm/hello/-/hello-1.0.0.tgz", {"name": "hello", "version": "1.0.0"}
    origin = serve("mirror.example.com", files({
        "/npm/hello": Response(200, {"name": "hello", "versions": {
            "1.0.0": manifest | {"dist": {"tarball": f"https://mirror.example.com{path}"}}}}),
        path: Response(200, tarball({"package/package.json": json.dumps(manifest)}),
                       {"Cache-Control": "max-age=3600"})}))
    lines = [line[4:] for line in (
        EXAMPLES.parent / "node.policy").read_text().splitlines() if line.startswith("#   ")]
    fetches_once(shell, policy("\n".join(["[Policy]", "Include=node", *lines])), "npm install hello", origin,
                 path)


@pytest.mark.clients
def test_go_profile(shell, serve):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("example.com/hello@v1.0.0/go.mod", "module example.com/hello\n")
    stem = "/example.com/hello/@v/v1.0.0"
    origin = serve("proxy.golang.org", files({
        f"{stem}.info": Response(200, {"Version": "v1.0.0"}), f"{stem}.zip": Response(200, data.getvalue()),
        f"{stem}.mod": Response(200, "module example.com/hello\n")}))
    fetches_once(shell, "go", "GOSUMDB=off go mod download example.com/hello@v1.0.0", origin, f"{stem}.zip")


@pytest.mark.clients
def test_rust_profile(shell, serve):
    path = "/crates/hello/1.0.0/download"
    crate = tarball({"hello-1.0.0/Cargo.toml": '[package]\nname="hello"\nversion="1.0.0"\n',
                     "hello-1.0.0/src/lib.rs": ""})
    entry = {"name": "hello", "vers": "1.0.0", "deps": [], "features": {},
             "cksum": hashlib.sha256(crate).hexdigest()}
    serve("index.crates.io", files({"/config.json": Response(200, {"dl": "https://static.crates.io/crates"}),
                                    "/he/ll/hello": Response(200, entry)}))
    origin = serve("static.crates.io", files({path: Response(200, crate)}))
    # Debian 12's cargo has the sparse protocol only as a preview.
    fetches_once(shell, "rust", "cargo new -q --vcs none app; cd app; echo 'hello = \"1\"' >>Cargo.toml; "
                 "RUSTC_BOOTSTRAP=1 cargo -Z sparse-registry fetch", origin, path)


@pytest.mark.clients
def test_github_profile_clones_and_never_pushes(shell, serve, folder):
    shop = folder / "example/shop"
    output(*GIT.split(), "init", "-q", shop)
    output(*GIT.split(), "-C", shop, "commit", "-qm", "first", "--allow-empty")
    serve("github.com", git_backend(folder))
    script = ("git clone -q https://github.com/example/shop; cd shop; git log --format=%s; "
              "git push -q origin HEAD:new")
    result = shell("github", script + " || echo refused")
    assert result.stdout == "first\nrefused\n" and "git-receive-pack" in result.stderr
    assert shell("github", script,
                 "-pAllow=POST github.com/example/shop/git-receive-pack").stdout == "first\n"


@pytest.mark.clients
def test_github_token_pushes_and_opens_a_pull_request(shell, serve, folder, unitbox, request):
    token = "github_pat_" + "0a" * 20
    output("git", "init", "-q", "--bare", "-b", "main", folder / "example/shop.git")
    github = GitHub(serve, folder, token)
    assert unitbox("secret", "set", "github-token", input=token).status == 0
    request.addfinalizer(lambda: unitbox("secret", "remove", "github-token"))

    result = shell("github-token", f"""
        git lfs install >&2; git clone -q git@github.com:example/shop.git; cd shop
        git lfs track '*.bin' >&2; echo large >a.bin; git add .; {GIT} commit -qm first
        git push -q origin HEAD:main HEAD:topic
        gh pr create --head topic --title Title --body Body
        gh release download v1; cat tool
        ! gh api -X DELETE repos/example/shop >&2
        ! gh api graphql -f query='mutation {{ mergePullRequest {{ id }} }}' >&2; printenv GH_TOKEN >&2""")
    public = shell("github", """
        git lfs install >&2; git clone -q https://github.com/example/shop.git; cat shop/a.bin
        curl -fsSL https://github.com/example/shop/releases/download/v1/tool""")

    assert result.stdout.endswith("https://github.com/example/shop/pull/1\nreleased\n")
    assert token not in result.stderr and result.stderr.count("HTTP 403") == 2
    assert [(pull["title"], pull["headRefName"]) for pull in github.pulls] == [("Title", "topic")]
    assert public.stdout == "large\nreleased\n"
