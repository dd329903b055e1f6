"""Real agent programs under their shipped policies, against mocks of their model APIs."""

import shlex
import subprocess
import threading

import pytest

from support.machine import output, wait_until
from support.model import gemini_api, messages_api, responses_api
from support.sandbox import Sandbox
from support.server import Response
from support.tmux import Tmux

pytestmark = pytest.mark.clients

AGENTS = {
    "claude-code": ("api.anthropic.com", "anthropic-api-key", "ANTHROPIC_API_KEY", messages_api,
                    "claude -p go --dangerously-skip-permissions"),
    "codex": ("api.openai.com", "openai-api-key", "CODEX_API_KEY", responses_api,
              "codex exec --dangerously-bypass-approvals-and-sandbox go"),
    "gemini-cli": ("generativelanguage.googleapis.com", "gemini-api-key", "GEMINI_API_KEY", gemini_api,
                   "gemini -m gemini-2.5-flash --yolo --skip-trust -p go"),
}
EDIT = "expr 7 '*' 6 >answer; sed -i s/hello/goodbye/ greeting; grep -H . answer; printenv {} || true"


@pytest.fixture
def stage(secret, serve, ca, workspace, run_name):
    """stage(agent) gives the real key, the mock, and the arguments of `unitbox` up to the command."""
    def prepare(agent):
        name, secret_name, variable, api, _ = AGENTS[agent]
        key = secret(secret_name)
        server = serve(name, api(key, EDIT.format(variable)))
        output("sh", "-ec", "echo hello >greeting; git init -q; git add .; "
               "git -c user.name=t -c user.email=t@example.test commit -qm start",
               cwd=workspace, user="tester", group="tester", env={"PATH": "/usr/bin"})
        return key, server, ["run", "-u", run_name, "--policy", agent, "--workspace", str(workspace),
                             "-pReadOnly=/opt/npm", f"-pTrustCA={ca.path}",
                             f"-pAllowPrivate={server.address}"]

    return prepare


def review_and_apply(unitbox, run, workspace):
    assert (workspace / "greeting").read_text() == "hello\n" and not (workspace / "answer").exists()
    diff = unitbox("diff", run).stdout
    assert "-hello\n+goodbye\n" in diff and "+42\n" in diff, diff
    assert unitbox("apply", run).status == 0
    assert [(workspace / name).read_text() for name in ("greeting", "answer")] == ["goodbye\n", "42\n"]


def test_claude_code_fetches_an_allowed_page(unitbox, secret, serve, ca):
    fetch = {"url": "https://docs.example.com/page", "prompt": "Summarise"}
    api = serve("api.anthropic.com", messages_api(secret("anthropic-api-key"), fetch, "WebFetch"))
    serve("docs.example.com", lambda _: Response(200, "words of the page", {"Content-Type": "text/plain"}))

    result = unitbox("run", "--policy=claude-code", f"-pTrustCA={ca.path}", "-pAllowPrivate=127.0.0.0/8",
                     "-pAllow=GET docs.example.com", *AGENTS["claude-code"][-1].split(), "--tools=WebFetch",
                     timeout=120)

    assert (result.status, result.stderr) == (0, "")
    assert any(b"words of the page" in request.body for request in api.requests), result.stdout


def test_codex_starts_a_session_without_signing_in(unitbox, stage, folder, run_name):
    _, _, arguments = stage("codex")
    command = ["unitbox", *arguments, "/opt/npm/bin/codex", "--dangerously-bypass-approvals-and-sandbox"]
    with Tmux(folder / "tmux", f"{shlex.join(command)}; echo Left with $?; sleep 600") as tmux:
        tmux.expect("for shortcuts")
        tmux.say("compute")
        tmux.expect("answer:42")
        tmux.say("/quit")
        tmux.expect("Left with 0")
        assert "Refused" not in tmux.screen()


def test_three_agents_at_once_in_one_checkout(unitbox, secret, serve, ca, workspace, run_name):
    box = Sandbox(unitbox, workspace, run_name)
    box.host("git init -qb main; seq 50 >file; git add .; git commit -qm start")
    asking, host_is_done, processes = set(), threading.Event(), {}

    def held(agent, handler):
        def handle(request):
            asking.add(agent)
            host_is_done.wait(120)
            return handler(request)
        return handle

    for n, (agent, (name, secret_name, _, api, command)) in enumerate(AGENTS.items(), 1):
        edit = (f"git status -s; sed -i s/^{n}0$/{agent}/ file; "
                f"git -c user.name=t -c user.email=t@example.test commit -am {agent}")
        server = serve(name, held(agent, api(secret(secret_name), edit)))
        processes[agent] = unitbox.start(
            "run", "-u", f"{run_name}-{agent}", "--policy", agent, "--workspace", workspace,
            "-pReadOnly=/opt/npm", f"-pTrustCA={ca.path}", f"-pAllowPrivate={server.address}",
            "sh", "-c", f"exec /opt/npm/bin/{command} </dev/null")
    try:
        wait_until(lambda: len(asking) == len(AGENTS), 90)
        box.host("sed -i s/^40$/host/ file; git commit -qam host; git gc -q --prune=now")
    finally:
        host_is_done.set()

    for agent, process in processes.items():
        said = process.communicate(timeout=120)
        assert process.returncode == 0, said
        Sandbox(unitbox, workspace, f"{run_name}-{agent}").apply()
        assert box.host(f"git log --format=%s unitbox/{run_name}-{agent}") == f"{agent}\nstart\n"
    assert box.read("file").split()[9:40:10] == [*AGENTS, "host"]
    assert box.host("git fsck --strict 2>&1; git status --porcelain; git log --format=%s") \
        == " M file\nhost\nstart\n"


def test_claude_code_works_in_tmux(unitbox, stage, serve, workspace, folder, run_name):
    _, _, arguments = stage("claude-code")
    arguments.append(f"-pAllowPrivate={serve('platform.claude.com').address}")
    tmux = ["tmux", "-S", folder / "tmux"]
    # What each question on the screen gets for an answer.
    dialogue = {
        "Choose the text style": ["Enter"],
        "use this API key": ["Up", "Enter"],
        "Press Enter to continue": ["Enter"],
        "trust this folder": ["Down", "Enter"],
        "Yes, I accept": ["Down", "Enter"],
        "bypass permissions on": ["go", "Enter"],
    }

    def converse():
        screen = output(*tmux, "capture-pane", "-p")
        assert "Left with" not in screen, screen
        for question in [question for question in dialogue if question in screen][:1]:
            type_in(*dialogue.pop(question))
        return "The shell said" in screen

    def pane(command):
        """tmux can miss the exit of a pane's own process, so a shell reports it."""
        return f"{command}; echo Left with $?; sleep 600"

    def type_in(*keys):
        for key in keys:
            output(*tmux, "run-shell", "-d", "0.3", ";", "send-keys", key)

    def screen_has(text):
        return wait_until(lambda: text in output(*tmux, "capture-pane", "-p"), 30)

    started = unitbox(*arguments, "-t", "--detach", "/opt/npm/bin/claude", "--dangerously-skip-permissions")
    assert started.status == 0, started.stderr
    output(*tmux, "new-session", "-d", "-x120", "-y50", pane(f"unitbox attach {run_name}"))
    try:
        wait_until(converse, 90)
        output(*tmux, "send-keys", "C-]", "C-]", "C-]")
        screen_has("Left with 0")

        output(*tmux, "respawn-pane", "-k", pane(f"unitbox exec -t {run_name} bash"))
        screen_has("$")
        type_in("echo beside $(pgrep -c claude) $(cat answer) | tee note", "Enter")
        screen_has("beside 1 42")
        type_in("exit", "Enter")
        screen_has("Left with 0")
        review_and_apply(unitbox, run_name, workspace)
        assert (workspace / "note").read_text() == "beside 1 42\n"

        output(*tmux, "respawn-pane", "-k", pane(f"unitbox attach {run_name}"))
        screen_has("The shell said")
        type_in("!", "echo went on $(cat answer) | tee -a greeting", "Enter")
        screen_has("went on 42")
        type_in("/exit", "Enter")
        assert unitbox("wait", run_name).status == 0
    finally:
        print(output(*tmux, "capture-pane", "-p"))
        subprocess.run([*tmux, "kill-server"])
        unitbox("stop", run_name)
    assert Sandbox(unitbox, workspace, run_name).changes() == {"greeting": "modified"}
    assert unitbox("apply", run_name).status == 0
    assert (workspace / "greeting").read_text() == "goodbye\nwent on 42\n"
