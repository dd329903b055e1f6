"""The man pages, and completion as typed into real shells."""

import os
import pty
import re
import select
from pathlib import Path

import pytest

from support.machine import output

pytestmark = pytest.mark.clients

# Ctrl-T prints the line as it stands and clears it.
SHELLS = {
    "bash": (["bash", "--norc"], r""". /usr/share/bash-completion/bash_completion
        show() { echo "<$?:$READLINE_LINE>"; READLINE_LINE=; }; bind -x '"\C-t": show'"""),
    "zsh": (["zsh", "-f"], r"""autoload compinit; compinit -D
        show() { print -r "<0:$BUFFER>"; BUFFER=; }; zle -N show; bindkey -e; bindkey '^T' show"""),
}


def verbs_and_options():
    verbs = re.findall(r"^  (\w+) ", output("unitbox", "--help"), re.M)
    assert len(verbs) > 10
    return {verb: re.findall(r"^  .{4}(--[\w-]+)", output("unitbox", verb, "--help"), re.M) for verb in verbs}


@pytest.fixture(params=SHELLS)
def complete(request):
    """complete(text): the line after typing that and a tab."""
    command, setup = SHELLS[request.param]
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvpe(command[0], command, os.environ | {"TERM": "dumb"})

    def type_until(keys, pattern):
        os.write(terminal, keys.encode())
        seen = ""
        while not (found := re.search(pattern, seen)):
            assert select.select([terminal], [], [], 20)[0], seen
            seen += os.read(terminal, 65536).decode(errors="replace")
        return found

    # The line editor has the terminal once the new prompt shows.
    type_until(f"{setup}; PS1=re''ady\n", "ready")
    yield lambda text: type_until(f"{text}\t\x14", r"<\d+:(.*?)>")[1].rstrip()
    os.close(terminal)
    os.waitpid(pid, 0)


def test_completion(complete, unitbox, policy, folder):
    policy("", "warehouse")
    unitbox("run", "-u", "finished-one", "true")
    (folder / "a folder").mkdir()
    (folder / "a file").touch()
    for typed, added in [
        ("doc", "tor"), ("run --ten", "ant"), ("run --policy ware", "house"), ("run --policy=ware", "house"),
        ("check ware", "house"), ("run --changes di", "scard"), ("status finished-o", "ne"),
        ("audit --json finished-o", "ne"), ("image rem", "ove"), ("run -p TasksMax=9 -q whoam", "i"),
        ("run true --ten", ""), (f"run --workspace {folder}/a", "\\ folder/"),
        (f"image add name {folder}/a\\ fi", "le"), ("nonsense --he", ""),
    ]:
        assert complete(f"unitbox {typed}").rstrip("/") == f"unitbox {typed}{added}".rstrip("/")


def test_every_verb_and_option_is_offered():
    def offered(*words):
        lines = output("/usr/libexec/unitbox/unitbox-complete", *words).splitlines()
        return [line.partition(":")[0] for line in lines]

    known = verbs_and_options()
    assert {verb: offered(verb, "-") for verb in offered("")} == known


def test_man_pages_render_and_hold_all_that_their_sources_do(write_file):
    write_file("/etc/manpath.config", "MANDATORY_MANPATH /usr/share/man\n")
    pages = re.findall(r"'([\w-]+\.md)': \['(.*?)'", Path("/src/man/meson.build").read_text())
    assert len(pages) >= 5
    for source, page in pages:
        shown = "".join(output("man", page, env=os.environ | {"MANWIDTH": "80"}).split())
        text = re.sub(r"^```.*?^```", "", Path("/src/docs", source).read_text(), flags=re.M | re.S)
        terms = {"".join(term.replace("\\|", "|").split()) for term in re.findall(r"`([^`]+)`", text)}
        assert [term for term in terms if term not in shown] == [], page
