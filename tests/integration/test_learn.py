"""`unitbox learn` and `unitbox why`."""

import json
import random
import string
from urllib.parse import quote

import pytest

from support.network import granting, python, tcp_server

# Reads "METHOD URL [KEY'S VARIABLE]" lines, and prints each status; 0 if there was no connection.
CLIENT = python("""
    import http.client
    context = ssl.create_default_context()
    for line in sys.stdin:
        method, url, *key = line.split()
        scheme, _, host, path = url.split("/", 3)
        link = (http.client.HTTPSConnection(host, context=context)
                if scheme == "https:" else http.client.HTTPConnection(host))
        try:
            link.request(method, "/" + path, None, {"Authorization": "Bearer " + os.environ[k] for k in key})
            print(link.getresponse().status)
        except OSError:
            print(0)
""")
STATIC = "[Credential {0}]\nType=static\nSecret=key\nVariable={0}\n"


@pytest.fixture
def send(unitbox, run_name):
    def run(path, requests, *options, **settings):
        result = unitbox("run", "-u", run_name, "--policy", path, *options, *CLIENT,
                         input="\n".join(requests), **settings)
        assert result.status == 0, result
        return [int(word) for word in result.stdout.split()]

    return run


@pytest.fixture
def learn(unitbox, run_name):
    def run(*arguments, **settings):
        result = unitbox("learn", "--json", *arguments, run_name, **settings)
        assert result.status == 0, result
        return json.loads(result.stdout)

    return run


@pytest.fixture
def frame(ca, secret):
    secret("key")
    return f"[Network]\nAllowPrivate=127.1.0.0/16\nTrustCA={ca.path}\n"


def accept(draft):
    return draft["policy"].replace("\n#Allow", "\nAllow")


def test_from_the_default_policy_to_a_tight_one(send, learn, policy, serve, ca):
    server = serve("api.test")
    serve("other.test")
    work = ["GET https://api.test/v1/orders/1042", "POST https://api.test/v1/orders/1042/notes"]
    outside = ["DELETE https://api.test/v1/orders/1042", "GET https://api.test/v1/users",
               "GET https://other.test/"]
    trust = f"-pTrustCA={ca.path}"

    assert send("default", work, trust) == [0, 0]
    draft = learn(trust)
    assert (draft["granted"], draft["refused"]) == ([], ["Allow=api.test"])
    assert send(policy(draft["policy"]), work) == [0, 0]

    assert send(policy(accept(draft)), work) == [403, 403]
    draft = learn()
    assert draft["granted"] == ["Allow=GET api.test/v1/orders/*", "Allow=POST api.test/v1/orders/*/notes"]
    assert draft["refused"] == [f"AllowPrivate={server.address}"]

    path = policy(accept(draft))
    assert send(path, work) == [200, 200]
    tight = learn()["policy"]
    assert "\nRuntimeMaxSec=5min\n" in tight and "\nUploadMax=1M\n" in tight and "other settings" not in tight
    assert send(policy(tight), [*work, "GET https://api.test/v1/orders/7", *outside]) == [200, 200, 200, 403,
                                                                                          403, 0]


def test_ids_are_folded_and_words_are_not(send, learn, policy, serve, frame):
    serve("api.test", tls=False)
    ids = ["17", "ch_1", "cus_NffrFeUfNV2Hib", "3f2504e0-4f89-11d3-9a0c-0305e82c3301", "9fceb02",
           "INV-2027-001"]
    words = ["v2", "oauth2", "v1beta1", "payment_intents", "sha256", "face", "model-2.5-001:generate",
             "@a%2Fb"]
    send(policy(frame + "Allow=http://api.test"),
         [f"GET http://api.test/id/{one}/{number}x" for number, one in enumerate(ids)]
         + [f"GET http://api.test/word/{one}" for one in words]
         + [f"{method} http://api.test/{method}/{name}" for name in string.ascii_lowercase
            for method in ("GET", "PUT")]
         + [f"{method} http://api.test/2/both" for method in ("POST", "GET")])
    assert set(learn()["granted"]) == {
        *[f"Allow=GET http://api.test/id/*/{number}x" for number in range(len(ids))],
        *[f"Allow=GET http://api.test/word/{one}" for one in words],
        *[f"Allow=PUT http://api.test/PUT/{name}" for name in string.ascii_lowercase],
        "Allow=GET http://api.test/GET/*", "Allow=GET,POST http://api.test/2/both"}


def test_learning_never_widens_and_lists_what_was_unused(unitbox, send, learn, policy, serve, frame,
                                                         run_name):
    for name in "api.test", "docs.test":
        serve(name)
    base = policy("[Policy]\nAllowUsers=tester\n[Filesystem]\nHide=.env\n" + frame
                  + "Allow=GET docs.test\nAllow=idle.test\nDeny=api.test/v1/admin\n"
                  + STATIC.format("A")
                  + "Allow=GET api.test/v1/accounts/1001/\nAllow=api.test/v1/t/${TENANT}/\n"
                  + STATIC.format("B") + "Allow=unused.test\n" + STATIC.format("C")
                  + "Allow=POST docs.test/edit\n")
    work = ["GET https://api.test/v1/accounts/1001/cards/55 A", "PUT https://api.test/v1/t/acme/notes/3 A",
            "GET https://docs.test/guide", "POST https://api.test/v1/refunds A",
            "GET https://api.test/v1/admin A"]
    assert send(base.stem, work, "--tenant=acme", user="tester") == [200, 200, 200, 403, 403]

    draft = learn(user="tester")
    assert draft["granted"] == ["Allow=GET docs.test/guide", "Allow=GET api.test/v1/accounts/1001/cards/*",
                                "Allow=PUT api.test/v1/t/${TENANT}/notes/*",
                                "Allow=HEAD docs.test/unitbox-unused"]
    assert draft["refused"] == ["Allow=POST api.test/v1/refunds"]
    assert draft["unused"][0] == f"Allow=idle.test ({base}:9)" and "[Credential B]" in draft["unused"]
    assert "no run named" in unitbox("learn", run_name, user="neighbour").stderr

    path = policy(accept(draft))
    sections = json.loads(unitbox("check", "--json", path).stdout)["sections"]
    assert (sections["Filesystem"]["Hide"], sections["Network"]["Deny"]) == ([".env"], ["api.test/v1/admin"])
    assert send(path.stem, work, "--tenant=acme", user="tester") == [200, 200, 200, 200, 403]
    assert send(path, [*work[:2], "GET https://api.test/v1/accounts/1002/cards/55 A"],
                "--tenant=zeta") == [200, 403, 403]


def test_a_token_is_never_offered_to_another_host(send, learn, policy, serve, frame, journal, run_name):
    for name in "api.test", "docs.test":
        serve(name)
    base = policy(frame + "Allow=GET docs.test\n" + STATIC.format("A") + "Allow=GET api.test/a\n")
    assert send(base, ["GET https://api.test/b A", "GET https://docs.test/b A"]) == [403, 403]

    assert learn()["refused"] == ["Allow=GET api.test/b"]
    assert [entry.get("UNITBOX_SUGGESTION") for entry in journal(run_name, "request-deny")] == [
        "Allow=GET api.test/b to [Credential A]", None]


def test_a_refusal_does_not_keep_an_unused_grant_alive(send, learn, policy, serve, frame):
    serve("api.test")
    base = policy(frame + "Allow=GET api.test/docs\n" + STATIC.format("A") + "Allow=POST api.test\n")
    assert send(base, ["POST https://api.test/refunds A"]) == [200]
    assert send(base, ["GET https://api.test/docs", "GET https://api.test/a A"]) == [200, 403]

    assert send(policy(learn()["policy"]), ["GET https://api.test/docs", "POST https://api.test/refunds A",
                                            "GET https://api.test/docs HOME"]) == [200, 403, 403]


def test_the_agents_text_is_at_most_one_inert_rule(unitbox, send, learn, policy, serve, frame):
    serve("api.test", tls=False)
    texts = ["*", "${TENANT}", "%0aAllow=evil.test", "a\\", "a,b;c", "'\"", "[Network]",
             "AllowPrivate=10.0.0.1",
             "%1b[2J", "x" * 300]
    chance = random.Random(1)
    texts += [quote("".join(chance.choices("\n\r\\#*$%{}[]=/ ab.", k=5)), safe="\\*${}[]=")
              for _ in range(12)]
    requests = [f"GET http://api.test/{place}/{letter}/{text}"
                for letter, text in zip(string.ascii_lowercase, texts) for place in ("open", "shut")]
    base = policy(frame + "Allow=GET http://api.test/open/")
    before = send(base, requests)

    draft = learn()
    assert len(draft["granted"]) <= before.count(200) and len(draft["refused"]) <= before.count(403)
    assert all(line.isprintable() for line in draft["policy"].split("\n"))
    assert all(rule.startswith("Allow=GET http://api.test/shut/") for rule in draft["refused"])
    assert "Allow=GET http://api.test/open/a/%2A" in draft["granted"]
    learned, original = [json.loads(unitbox("check", "--json", path).stdout)["sections"]
                         for path in (policy(draft["policy"]), base)]
    assert all(rule.startswith("GET http://api.test/open/") for rule in learned["Network"].pop("Allow"))
    del original["Network"]["Allow"]
    assert learned == original
    assert send(policy(draft["policy"]), requests) == before
    assert unitbox("check", policy(accept(draft))).status == 0


def test_tunnels_relative_paths_and_several_runs(unitbox, learn, host, folder, ca, run_name):
    (folder / "my tools").mkdir()
    path = folder / "own.policy"
    path.write_text('[Filesystem]\nReadOnly="my tools"\n[Network]\nAllow=tcp://*.db.test:5432\n')
    options = granting(ca)
    with tcp_server(host("one.db.test"), 5432, lambda link: link.sendall(b"hi")):
        for name, port in (f"{run_name}-b", 5432), (run_name, 22):
            unitbox("run", "-u", name, "--policy", path, *options,
                    *python(f"socket.create_connection(('one.db.test', {port})).recv(2)"))

    assert "--policy" in unitbox("learn", run_name).stderr
    draft = learn("--policy", path, f"{run_name}-b")
    assert (draft["granted"], draft["refused"]) == (["Allow=tcp://one.db.test:5432"],
                                                    ["Allow=tcp://one.db.test:22"])
    assert f"\nReadOnly={folder}/my\\ tools\n" in draft["policy"] and "had other settings" in draft["policy"]


def test_a_permanent_agents_file_with_and_without_its_tenant(unitbox, send, learn, serve, frame, folder):
    serve("api.test")
    path = folder / "clerk.agent"
    text = frame + "Allow=api.test/${TENANT}/\n[Agent]\nExecStart=true\n"
    path.write_text(text)
    assert "needs Tenant=" in unitbox("check", path).stderr

    path.write_text(text + "Tenant=acme\n")
    assert send(path, ["GET https://api.test/acme/17"], "--tenant=acme") == [200]
    draft = learn("--policy", path)
    assert draft["granted"] == ["Allow=GET api.test/acme/*"]
    path.write_text(draft["policy"])
    assert unitbox("check", path).status == 0


def test_why_agrees_with_the_proxy(unitbox, send, policy, serve, frame):
    serve("api.test")
    serve("api.test", tls=False)
    path = policy(frame + "Allow=GET api.test/docs/\nAllow=http://api.test/plain\nDeny=api.test/docs/secret\n"
                  + STATIC.format("A") + "Allow=GET,POST api.test/v1/*/refunds\nAllow=api.test/any\n")
    requests = [f"{line}{key}" for key in ("", " A") for line in [
        "GET https://api.test/docs/a?b=c", "PUT https://api.test/docs/a",
        "GET https://api.test/docs/SECRET/x",
        "GET https://api.test/docs/../v1", "GET https://api.test/./docs/a",
        "POST https://api.test/v1/7/refunds",
        "POST https://api.test/v1/7/refunds?_method=delete", "POST https://api.test/v1/a%2Fb/refunds",
        "TRACE https://api.test/any", "PATCH https://api.test/any", "GET http://api.test/plain",
        "GET http://api.test:443/docs/a", "GET https://api.test:8443/docs/a", "GET https://other.test/"]]

    statuses = send(path, requests)
    assert statuses.count(200) == 7
    for request, status in zip(requests, statuses, strict=True):
        method, url, *key = request.split()
        assert unitbox("why", path, method, url,
                       *[f"-c{name}" for name in key]).status == (status != 200), request


def test_why_names_line_and_credential(unitbox, policy):
    path = policy("[Network]\nDeny=api.test/v1/admin\nAllow=tls://pinned.test\n"
                  + STATIC.format("pay") + "Allow=GET api.test/v1/\n")

    def why(*words):
        answer = json.loads(unitbox("why", "--json", path, *words, user="tester").stdout)
        return [answer.get(name) for name in ("allowed", "origin", "credential", "suggestion")]

    assert why("api.test/v1/a") == [True, f"{path}:8", "pay", None]
    assert why("api.test/v1/admin/x") == [False, f"{path}:2", None, None]
    assert why("post", "api.test/v1/a") == [False, None, "pay",
                                            "Allow=POST api.test/v1/a to [Credential pay]"]
    assert why("https://pinned.test/x") == [True, f"{path}:3", None, None]
    assert why("tcp://db.test:5432") == [False, None, None, "Allow=tcp://db.test:5432"]
    assert "\\x1b" in unitbox("why", path, "api.test/\033[2J").stdout
    for bad in ["*.test"], ["ftp://a.test"], ["G3T", "a.test"], ["-cnone", "a.test"], [""]:
        result = unitbox("why", path, *bad)
        assert (result.status, result.stdout) == (2, "") and result.stderr, bad
