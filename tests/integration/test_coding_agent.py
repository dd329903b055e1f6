"""docs/coding-agent.md, typed into tmux by a user without root, with each of the three real agents."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import machine
from support.github import GitHub
from support.homes import Home
from support.machine import output, wait_until
from support.model import gemini_api, messages_api, responses_api
from support.server import Response
from support.tmux import Tmux

PAGE = Path("/src/docs/coding-agent.md").read_text()
AS_ROOT = re.findall(r"^# ([a-z].*)$", PAGE, re.M)
ROWS = {row[2]: row for row in re.findall(r"^\| .*? \|" + r" `(.*?)` \|" * 4 + "$", PAGE, re.M)}
KEY, TOKEN = "sk-" + "0a" * 40, "github_pat_" + "1b" * 20
NODE = ".nvm/versions/node/v20"
PACKAGES = Path("/opt/npm/lib/node_modules")
# The host, the mock, and what shows when the agent waits for a first message.
AGENTS = {
    "claude": ("api.anthropic.com", messages_api, "❯"),
    "codex": ("api.openai.com", responses_api, "for shortcuts"),
    "gemini": ("generativelanguage.googleapis.com", gemini_api, "Type your message"),
}
# Only by these settings do two of them run a command unasked. Two choose what cannot work in a run.
OWN_FILES = {
    ".claude/settings.json": json.dumps({"permissions": {"defaultMode": "default", "allow": ["Bash"]},
                                         "env": {"ANTHROPIC_API_KEY": KEY}}),
    ".codex/config.toml": 'sandbox_mode = "workspace-write"\n',
    ".gemini/settings.json": json.dumps({
        "tools": {"allowed": ["run_shell_command"]}, "model": {"name": "gemini-2.5-flash"},
        "security": {"auth": {"selectedType": "oauth-personal"}}}),
    **{name: "Answer in the style of my house.\n"
       for name in (".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md")},
    ".gitconfig": "[user]\nname = Tess Tester\nemail = tess@example.test\n",
}
WORK = "#!/bin/sh\nnode -p 6*7 >answer; git add .; git commit -qm answer; env | grep _KEY=; echo done-$0"


def install_agents(home):
    """Claude Code as its installer leaves it, Gemini CLI and Node under nvm, and Codex in /opt."""
    home.write({
        ".local/share/claude/versions/2": Path("/opt/npm/bin/claude").read_bytes(),
        ".local/bin/claude": home / ".local/share/claude/versions/2",
        f"{NODE}/bin/node": Path("/opt/node").read_bytes(),
        f"{NODE}/bin/gemini": Path("../lib/node_modules/@google/gemini-cli/bundle/gemini.js")})
    shutil.copytree(PACKAGES / "@google", home / NODE / "lib/node_modules/@google", symlinks=True)


class Developer:
    """Takes the page's commands in turn, in the words of one agent's row."""

    def __init__(self, tmux, agent):
        self.tmux, self.agent = tmux, agent
        words = dict(zip(ROWS["claude"], ROWS[agent]))
        pattern = "|".join(sorted(words, key=len, reverse=True))
        self.commands = [re.sub(pattern, lambda old: words[old[0]], block)
                         for block in re.findall(r"^```sh\n(.*?)\n```", PAGE, re.M | re.S)]

    def begin(self, run=""):
        command = self.commands.pop(0).replace("RUN", run).replace("\n", " && ")
        self.tmux.enter(rf"printf '\ec'; {command}; echo Left with $? of {len(self.commands)}")

    def end(self):
        wait_until(lambda: re.search(rf"Left with \d+ of {len(self.commands)}", self.tmux.screen()), 90)
        screen = self.tmux.screen()
        assert "Left with 0" in screen and "Refused" not in screen and KEY not in screen, screen
        return screen

    def do(self, run=""):
        self.begin(run)
        return self.end()

    def store(self, secret):
        name = self.commands[0].split()[-1]
        self.begin()
        wait_until(lambda: re.search(rf"{name}.*:", self.tmux.screen()))
        self.tmux.enter(secret)
        self.end()

    def work_for_two_days(self):
        self.store(KEY)
        self.begin()
        self.tmux.expect(AGENTS[self.agent][2])
        self.tmux.say("compute the answer")
        self.tmux.expect("The shell said")
        self.tmux.say("/quit")
        run = re.search(r"unitbox diff (\w+),", self.end())[1]
        assert "+42" in self.do(run)
        self.do(run)

        self.begin()
        self.tmux.expect("compute the answer")
        # The others first show a list.
        if self.agent != "gemini":
            self.tmux.say("")
        self.tmux.expect("The shell said")
        self.tmux.say("/quit")
        self.end()

    def push(self):
        self.store(TOKEN)
        self.do()
        self.do()
        assert self.commands == []


def follow(unitbox, serve, ca, write_file, folder):
    home = Home("tester")
    install_agents(home)
    home.write(OWN_FILES | {f"{agent}/work": WORK for agent in AGENTS})
    output("git", "init", "-q", "--bare", folder / "example/shop.git")
    for agent in AGENTS:
        output("sh", "-ec", f"git init -qb {agent}; git add .; git commit -qm start; "
               "git remote add origin git@github.com:example/shop.git",
               cwd=home / agent, user="tester", group="tester", env={"HOME": home.path, "PATH": "/usr/bin"})

    defaults = Path("/etc/unitbox/defaults.policy")
    write_file(defaults, f"{defaults.read_text()}[Network]\nAllowPrivate=127.0.0.0/8\nTrustCA={ca.path}\n")
    write_file("/etc/unitbox/broker.conf", "")
    GitHub(serve, folder, TOKEN)
    serve("platform.claude.com")
    serve("raw.githubusercontent.com", lambda request: Response(404))
    models = [serve(name, api(KEY, "./work")) for name, api, _ in AGENTS.values()]
    join, allow_own_policies = AS_ROOT
    output("sh", "-c", join.replace("alice", "tester"))

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        developers = [Developer(stack.enter_context(Tmux(folder / agent, (
            f"setpriv --reuid=tester --regid=tester --init-groups env -i -C {home / agent} HOME={home.path} "
            f"TERM=$TERM PAGER=cat PATH={home / '.local/bin'}:{home / NODE}/bin:/usr/bin:/opt/npm/bin "
            "bash --norc"))), agent) for agent in AGENTS]
        list(pool.map(Developer.work_for_two_days, developers))
        output("sh", "-c", allow_own_policies)
        list(pool.map(Developer.push, developers))

    for agent, model in zip(AGENTS, models):
        said = b"".join(request.body for request in model.requests).decode()
        assert "style of my house" in said and "done-./work" in said and KEY not in said
        assert output("git", "-C", folder / "example/shop.git", "log", "--format=%an: %s", agent) \
            == "Tess Tester: answer\nTess Tester: start\n"
    # An own policy has the home of the shipped one.
    assert len(json.loads(unitbox("home", "list", "--json", user="tester").stdout)) == len(AGENTS)


@pytest.mark.package
@pytest.mark.skipif(machine.KIND != "clean12", reason="only clean12 is lent the agents")
def test_tutorial_with_the_package(unitbox, serve, ca, write_file, folder):
    output("dpkg", "--install", *Path("/opt/package").glob("unitbox_*.deb"))
    try:
        follow(unitbox, serve, ca, write_file, folder)
    finally:
        output("usermod", "-G", "", "tester")
        output("dpkg", "--purge", "unitbox")
        shutil.rmtree("/var/lib/unitbox", ignore_errors=True)
        Home("tester").clear()
