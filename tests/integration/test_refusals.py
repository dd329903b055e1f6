"""What the caller is shown of a run's refusals."""

from support.network import granting


def test_an_expected_refusal_is_audited_but_not_shown(unitbox, serve, ca, journal, run_name):
    server = serve("api.test")
    rules = ["Allow=GET api.test/ok", "ExpectRefusal=cleared.test", "ExpectRefusal=",
             "ExpectRefusal=POST *.stats.test/v1", "ExpectRefusal=POST api.test/events",
             "ExpectRefusal=tcp://api.test:81", "ExpectRefusal=api.test/ok"]
    result = unitbox("run", "-u", run_name, *granting(ca, *rules), "sh", "-c", """
        curl -s https://a.stats.test/ https://cleared.test/ http://api.test:81/ http://api.test:82/
        curl -s -d x https://api.test/events/7 https://api.test/other
        curl -s https://api.test/events https://api.test/ok""")
    assert len(server.requests) == 1
    assert [line.split(": ")[2] for line in result.stderr.splitlines()] == [
        "Refused look-up of cleared.test", "Refused tcp://api.test:82", "Refused POST https://api.test/other",
        "Refused GET https://api.test/events"]
    audited = " ".join(entry["MESSAGE"] for entry in journal(run_name))
    for refused in "look-up of a.stats.test", "tcp://api.test:81", "POST https://api.test/events/7":
        assert f"Refused {refused}" in audited
    assert "no conditions" in unitbox("run", "-p", "ExpectRefusal=api.test query.a=1", "true").stderr
