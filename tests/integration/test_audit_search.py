"""Questions across runs: selections, auditors, and OCSF."""

import json
import re

from support.machine import output
from support.network import granting


def entries(unitbox, *options, **how):
    result = unitbox("audit", *options, *([] if "--output=ocsf" in options else ["--json"]), **how)
    assert result.status == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_who_saw_a_record(unitbox, serve, ca, policy, run_name, write_file):
    output("systemctl", "start", "unitbox-broker.socket")
    serve("fhir.test"), serve("docs.fhir.test")
    name = policy(f"""
        [Policy]
        AllowUsers=tester
        Parameters=WARD
        [Network]
        Allow=GET fhir.test
        Allow=GET docs.fhir.test
        AllowPrivate=127.1.0.0/16
        TrustCA={ca.path}
    """).stem
    ours = f"--policy={name}"
    # So many that they share entries.
    unitbox("run", ours, "-u", run_name + "-a", "--set=WARD=a", "curl", "-sZ",
            "https://fhir.test/Patient/[1-600]")
    unitbox("run", ours, "-u", run_name + "-b", "--set=WARD=b", "curl", "-s",
            "https://fhir.test//patient/%35%39%30", "https://fhir.test/Patient/590/_history/2",
            "https://fhir.test/Patient/5900", "https://docs.fhir.test/Patient/590", user="tester")

    def paths(*options, **how):
        found = [entry.get("__PATH", entry["UNITBOX_PATH"])
                 for entry in entries(unitbox, ours, "--match=event=request", *options, **how)]
        return sorted(path for one in found for path in (one if isinstance(one, list) else [one]))

    seen = ["//patient/%35%39%30", "/Patient/590", "/Patient/590/_history/2"]
    assert paths("--host=FHIR.test.", "--path=/Patient/590") == seen
    assert paths("--host=*.fhir.test") == paths("--path=Patient/590", "--set=ward=a") == ["/Patient/590"]
    assert paths("--path=/*/7", "--path=/Patient/5900") == ["/Patient/5900", "/Patient/7"]
    assert paths("--match=UNITBOX_PATH=*_hist*/2", "--match=STATUS=200", "--match=STATUS=404") == seen[2:]
    assert paths("--match=PATH=/Patient/59*", "--set=WARD=a") == [
        f"/Patient/59{digit}" for digit in ("", *range(10))]
    assert paths("--match=POLICY=default") == paths("--refusals") == paths("--set=WARD=c") == []

    question = ours, "--host=fhir.test", "--path=/Patient/590"
    text = unitbox("audit", *question).stdout
    assert re.search(rf"^{run_name}-a +\w{{32}} +machine +root +- +1 ", text, re.M), text
    assert re.search(rf"^{run_name}-b +\w{{32}} +machine +tester +- +2 ", text, re.M), text
    events = entries(unitbox, ours, "--output=ocsf", "--match=EVENT=request", "--set=WARD=a")
    assert sorted(event["http_request"]["url"]["path"] for event in events) == sorted(
        f"/Patient/{number}" for number in range(1, 601))

    # An owner's entries outlive the run's record.
    invocation = json.loads(unitbox("status", "--json", run_name + "-b", user="tester").stdout)["invocation"]
    output("mv", f"/var/lib/unitbox/records/{invocation}.json", "/srv/record")
    assert paths(*question, user="tester") == [seen[0], seen[2]]
    output("mv", "/srv/record", f"/var/lib/unitbox/records/{invocation}.json")

    assert paths(*question, user="neighbour") == []
    assert unitbox("audit", invocation, user="neighbour").status == 1
    write_file("/etc/unitbox/broker.conf", "[Callers]\nAuditorGroups=nobody-has-it neighbour\n")
    assert paths(*question, user="neighbour") == seen
    assert paths(*question, user="tester") == [seen[0], seen[2]]
    for run in invocation, run_name + "-b":
        assert entries(unitbox, run, user="neighbour")[-1]["UNITBOX_EVENT"] == "exit"
    for verb in "status", "logs", "diff", "stop", "discard", "wait":
        assert "no run named" in unitbox(verb, invocation, user="neighbour").stderr, verb
    assert run_name not in unitbox("list", "--all", user="neighbour").stdout
    assert unitbox("run", ours, "--set=WARD=a", "true", user="neighbour").status == 125


def test_a_selection_that_could_never_match_is_an_error(unitbox):
    for option, remedy in [
        ("--host=https://a.test/", "a name alone"), ("--host=a.test:443", "PORT="),
        ("--path=https://a.test/b", "--host"), ("--path=/a?b=1", "RECORD="), ("--path=/a*", "whole segment"),
        ("--path=/a/../b", "'..'"), ("--match=PATH", "NAME=VALUE"), ("--match=_PID=1", "_HOSTNAME"),
        ("--set=A", "NAME=VALUE"), ("--output=xml", "ocsf"),
    ]:
        result = unitbox("audit", option)
        assert result.status == 1 and remedy in result.stderr, option


# By class of OCSF 1.6.0: the attributes that it requires beyond those of all events, and its activities.
CLASSES = {
    1001: ({"actor", "device", "file"}, 14), 1007: ({"actor", "device", "process"}, 5), 4001: (set(), 7),
    4002: (set(), 9), 4003: (set(), 2), 6003: ({"actor", "api", "src_endpoint"}, 4),
}


def test_ocsf(unitbox, serve, host, ca, policy, secret, workspace, run_name):
    serve("api.test"), secret("key"), host("closed.test")
    path = policy("""
        [Filesystem]
        Home=persistent
        [Network]
        Allow=GET closed.test
        [Cache c]
        Path=~/cache
        Access=write
        [Credential api]
        Type=static
        Secret=key
        Variable=KEY
        Allow=GET,PROPFIND api.test
    """)
    unitbox("run", "-u", run_name, "--policy", path, "--tenant=acme", "--workspace", workspace, *granting(ca),
            "sh", "-c", """
        for m in GET PROPFIND PUT; do curl -sX $m -H "Authorization: Bearer $KEY" https://api.test/a; done
        curl -s https://closed.test/; echo >~/kept
        getent hosts denied.test; touch new more; mkdir ~/cache/d; echo >~/cache/d/f""")
    unitbox("apply", run_name)
    events = entries(unitbox, "--output=ocsf", run_name)
    assert [event["unmapped"] for event in events] == [
        {name: value for name, value in entry.items() if name.startswith("UNITBOX_")}
        for entry in entries(unitbox, run_name)]
    for event in events:
        required, activities = CLASSES[event["class_uid"]]
        assert required | {"time", "severity_id", "metadata"} <= event.keys(), event
        assert event["activity_id"] in (*range(1, activities + 1), 99)
        assert divmod(event["type_uid"], 100) == (event["class_uid"], event["activity_id"])
        assert event["category_uid"] == event["class_uid"] // 1000
        assert (event["actor"]["user"], event["metadata"]["tenant_uid"]) == ({"uid": "0"}, "acme")
    assert {(event["type_name"], event.get("action")) for event in events} >= {
        ("Process Activity: Launch", "Allowed"), ("Process Activity: Terminate", "Allowed"),
        ("HTTP Activity: Get", "Allowed"), ("HTTP Activity: Other", "Allowed"),
        ("HTTP Activity: Put", "Denied"), ("DNS Activity: Query", "Denied"),
        ("Network Activity: Close", "Allowed"), ("API Activity: Create", "Allowed"),
        ("API Activity: Update", "Allowed"), ("File System Activity: Update", "Allowed"),
        ("HTTP Activity: Get", None), ("API Activity: Read", "Allowed")}
    by_code = {event["metadata"]["event_code"]: event for event in events}
    assert by_code["home-write"]["file"]["name"] == "kept"
    assert [resource["type"] for resource in by_code["apply"]["resources"]] == ["file", "file"]
    reply = next(event for event in events if event["metadata"]["event_code"] == "reply")
    assert (reply["http_request"], reply["http_response"], reply["status"]) == (
        {"http_method": "GET", "url": {"scheme": "https", "hostname": "api.test", "port": 443, "path": "/a"}},
        {"code": 200}, "Success")
