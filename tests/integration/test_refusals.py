"""What the caller is shown of a run's refusals."""

import pytest
from support.machine import output, wait_until
from support.network import granting, python
from support.terminal import Terminal

REFUSAL = "Refused look-up of {0}: no rule allows it; add Allow={0}"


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


@pytest.mark.parametrize("user", [None, "tester"])
def test_a_refusal_shows_at_once_and_once_for_each_kind(unitbox, policy, serve, ca, run_name, user):
    address = serve("api.test").address
    name = policy(f"""
        [Policy]
        AllowUsers=tester
        [Network]
        Allow=api.test/ok
        AllowPrivate={address}
        TrustCA={ca.path}
        ExpectRefusal=quiet.test""").stem
    terminal = Terminal(unitbox, "--policy", name, "-u", run_name, "sh", "-c", """
        stty -echo; getent hosts quiet.test a.test a.test; read _; printf half; read _
        curl -s https://api.test/items/1 https://api.test/items/2 >/dev/null; echo ' a line'; read _
        getent hosts $(seq -f n%g.test 50); read _""", user=user)
    line = f"\runitbox: run {run_name}: "
    assert terminal.expect(line + REFUSAL.format("a.test")) == ""
    terminal.type("\r")
    assert "Refused" not in terminal.expect("half")
    terminal.type("\r")
    assert " a line\r\n" in terminal.expect(line + "Refused GET https://api.test/items/1: no rule allows it")
    terminal.type("\r")
    before = terminal.expect(line + "Further refusals are only in `unitbox audit`")
    assert before.count(line) == 30 and "items/2" not in before
    terminal.type("\r")
    assert "a.test" not in terminal.expect("more refusals are in")
    terminal.end()


def test_the_agents_text_stays_text(unitbox):
    terminal = Terminal(unitbox, "-pAllow=http://api.test/ok", "-pRecord=query.q", *python(r"""
        print("\033[?1049h", end="")
        server = socket.create_connection(("api.test", 80))
        server.sendall(b"GET /?q=%07%1b[2J%c2%9c%e2%80%9c HTTP/1.1\r\nHost: api.test\r\n\r\n")
        input()"""))
    terminal.expect("\033]2;Refused ")
    title = terminal.expect("\a")
    assert r"[query.q=\x07\x1b[2J\xc2\x9c???]" in title
    assert title.isascii() and title.isprintable()
    terminal.type("\r")
    terminal.end()


@pytest.mark.once
def test_a_log_gets_it_while_the_run_lasts(unitbox):
    run = unitbox.start("run", "sh", "-c", "printf out; getent hosts a.test; read _; printf put")
    assert run.stderr.readline().endswith(REFUSAL.format("a.test") + "\n")
    assert run.communicate("\n", timeout=30)[0] == "output"


def test_exec_and_attach_show_them_too(unitbox, run_name):
    script = "echo ready; read _; getent hosts b.test; read _"
    assert unitbox("run", "-u", run_name, "-t", "--detach", "sh", "-c", script).status == 0
    for _ in range(2):
        terminal = Terminal(unitbox, run_name, "getent", "hosts", "a.test", verb="exec")
        terminal.expect(REFUSAL.format("a.test"))
        terminal.end()
    assert unitbox("exec", run_name, "getent", "hosts", "a.test").stderr == ""
    terminal = Terminal(unitbox, run_name, verb="attach")
    terminal.expect("ready")
    terminal.type("\r")
    terminal.expect(f"unitbox: run {run_name}: {REFUSAL.format('b.test')}")
    terminal.type("\r")
    terminal.end()


INLINE = r"""
print("\033[?25l\033]2;mine\aframe 1\nfooter", flush=True)
input()
print("\033[3A\033[J\033]2;still mine\aframe 2\nfooter", flush=True)
input()
print("\033[?25hdone")
"""


@pytest.mark.clients
def test_programs_that_draw_are_not_spoiled(unitbox, folder, run_name):
    (folder / "inline.py").write_text(INLINE)
    (folder / "text").write_text("".join(f"line {n}\n" for n in range(100)))

    def tmux(*words):
        return output("tmux", "-S", folder / "tmux", *words)

    def screen():
        return tmux("capture-pane", "-p")

    def title():
        return tmux("display-message", "-p", "#{pane_title}").strip()

    def enter(keys, text):
        tmux("send-keys", keys, "Enter")
        return wait_until(lambda: text in screen() and screen())

    def refuse(name, before):
        unitbox("exec", run_name, "getent", "hosts", name)
        wait_until(lambda: title() == REFUSAL.format(name))
        assert screen() == before

    tmux("new-session", "-d", "-x140", "-y30", "printf '\\033]2;first\\a'; "
         f"unitbox run -u {run_name} -pReadOnly={folder} -E PS1='inner> ' bash --norc; "
         "echo Left; sleep 600")
    try:
        refuse("prompt.test", wait_until(lambda: "inner>" in screen() and screen()))
        enter("echo o''k", f"echo o''k\nunitbox: run {run_name}: {REFUSAL.format('prompt.test')}\nok\ninner>")
        assert title() == "first"

        refuse("full.test", enter(f"less {folder}/text", f"line 28\n{folder}/text"))
        tmux("send-keys", "q")
        wait_until(lambda: "line 28" not in screen() and screen().rstrip().endswith("inner>"))
        enter("", f"\nunitbox: run {run_name}: {REFUSAL.format('full.test')}\n")

        refuse("inline.test", enter(f"python3 {folder}/inline.py", "frame 1\nfooter"))
        assert "inline.py\nframe 2\nfooter\n" in enter("", "frame 2\nfooter")
        wait_until(lambda: title() == REFUSAL.format("inline.test"))
        enter("", "done")
        enter("", REFUSAL.format("inline.test"))
        wait_until(lambda: title() == "still mine")
        assert enter("exit", "Left").count("Refused") == 3
    finally:
        tmux("kill-server")
