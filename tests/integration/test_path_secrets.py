"""A secret in a URL's path, as webhooks have, is in nothing that unitbox records or shows."""

import json
import os
import time

import pytest
from support import journal as journal_reader
from support.machine import output, wait_until
from support.terminal import Terminal


def test_a_marked_segment_shows_nowhere(unitbox, policy, serve, ca, secret, journal, run_name):
    fixed, free, asked, live = secrets = [f"S{os.urandom(12).hex()}" for _ in range(4)]
    server, other = serve("hooks.test"), serve("other.test")
    secret("key")
    name = policy(f"""
        [Process]
        Environment=HOOK=https://hooks.test/services/T1/{fixed}
        [Network]
        AllowPrivate=127.1.0.0/16
        TrustCA={ca.path}
        Record=query.next
        Allow=POST hooks.test/services/T1/{{secret:{fixed}}} query.next?=https*
        Allow=GET hooks.test/channels/
        Allow=GET other.test
        Ask=POST hooks.test/ask/{{secret:{asked}}}
        [Credential key]
        Type=static
        Secret=key
        Variable=KEY
        Allow=POST hooks.test/bots/{{secret:*}}/send
        [Budget posts]
        Match=hooks.test/services/T1/{{secret:{fixed}}}
        RequestsMax=1""").stem
    start = time.time()
    near_misses = " ".join(f"https://hooks.test{path}" for path in (
        f"/services/T2/{fixed}", f"/Services/T1/{fixed.lower()}/", f"/services//T1/%53{fixed[1:]}",
        f"/services/T1/{fixed[:-1]}", f"/services/T1/x/../{fixed}", f"/bot/{free}/send", f"/bots/{free}/edit",
        f"/bots//{free}/send", f"/ask/{asked}x"))
    terminal = Terminal(unitbox, "--policy", name, "-u", run_name, "sh", "-c", f"""
        : {fixed} https://hooks.test/bots/{free}/send
        c() {{ curl -s --path-as-is "$@" >/dev/null; }}
        c -XPOST "$HOOK?next=no" "$HOOK?next=$HOOK" $HOOK; c $HOOK
        c -d a -H "Authorization: Bearer $KEY" https://hooks.test/bots/{free}/send
        c -d a {near_misses}
        c https://hooks.test/channels/general-discussion "https://other.test/7;{fixed[:-2]}?{fixed}=1"
        c -d "$HOOK" -e "$HOOK" https://hooks.test/ask/{asked}
        c -d a https://hooks.test/live/{live}; getent hosts {fixed}.test {live}.test; echo over; read _""")

    question = wait_until(lambda: json.loads(unitbox("pending", "--json").stdout))[0]["id"]
    results = [unitbox("pending", "--json"), unitbox("pending"), unitbox("status", run_name), unitbox("list"),
               unitbox("status", "--json", run_name),
               unitbox("allow", run_name, f"POST hooks.test/live/{{secret:{live}}}"),
               unitbox("deny", run_name, f"PUT hooks.test/services/T1/{{secret:{fixed}}}")]
    assert "https://hooks.test/ask/{secret}" in results[1].stdout
    unmarked = unitbox("deny", run_name, f"hooks.test/services/T1/{fixed}")
    assert "write it as {secret:VALUE} here too" in unmarked.stderr
    results.append(unitbox("approve", question))
    shown = terminal.expect("over") + output("systemctl", "show", f"unitbox-*{run_name}*")
    terminal.type("\r")
    shown += terminal.expect("more refusals")
    terminal.end()
    results += [unitbox("audit", run_name), unitbox("audit", "--json", run_name), unitbox("learn", run_name)]

    assert [result.stderr for result in results if result.status != 0] == []
    assert [request.path.split("?")[0] for request in server.requests] == [
        f"/services/T1/{fixed}", f"/bots/{free}/send", "/channels/general-discussion", f"/ask/{asked}",
        f"/live/{live}"]
    assert len(other.requests) == 1
    shown += "".join(result.stdout + result.stderr for result in [*results, unmarked])
    shown += journal_reader.since(start)
    for value in secrets:
        assert not [line for line in shown.splitlines() if value[4:-4] in line.lower()]

    assert [entry["UNITBOX_PATH"] for entry in journal(run_name, "request")] == [
        "/services/T1/{secret}", "/bots/{secret}/send", "/channels/general-discussion", "/7;{secret}",
        "/ask/{secret}", "/live/{secret}"]
    found = unitbox("audit", run_name, "--match=EVENT=request", f"--path=/bots/{free}/send").stdout
    assert "/bots/{secret}/send" in found and "/ask/" not in found
    assert "budget 'posts'" in shown and "Refused POST https://hooks.test/services/T2/{secret}" in shown
    draft = results[-1].stdout
    for line in ("Allow=POST hooks.test/services/T1/{secret} query.next?=https*",
                 "Allow=POST hooks.test/bots/{secret:*}/send", "Deny=PUT hooks.test/services/T1/{secret}",
                 "#Allow=POST hooks.test/live/{secret}"):
        assert f"\n{line}\n" in draft
    assert "put it back" in unitbox("check", policy(draft)).stderr


@pytest.mark.parametrize("rule, error", [
    ("a.test/bot{secret:0123456789}", "one whole segment"),
    ("a.test/{secret:0123456789/a}", "one whole segment"),
    ("a.test/{secret:0123456789", "one whole segment"),
    ("a.test/{secret:0123}", "at least 8"),
    ("a.test/{secret:${TENANT}}", "none can be secret"),
    ("a.test/a query.key={secret:0123456789}", "belongs in the path"),
    ("a.test/{secret:0123456789}/a*", "must be a whole segment"),
    ("POTS a.test/{secret:0123456789}", "did you mean POST"),
])
def test_a_bad_mark_is_refused_without_its_secret(unitbox, rule, error):
    message = unitbox("run", f"-pAllow={rule}", "true").stderr
    assert error in message and "0123" not in message
