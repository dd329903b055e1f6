"""A command in a tmux of its own."""

import subprocess

from .machine import output, wait_until


class Tmux:
    def __init__(self, socket, command):
        self._tmux = ["tmux", "-S", socket]
        output(*self._tmux, "new-session", "-d", "-x160", "-y70", command)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.screen().rstrip())
        subprocess.run([*self._tmux, "kill-server"])

    def screen(self):
        return output(*self._tmux, "capture-pane", "-pJ")

    def expect(self, text):
        wait_until(lambda: text in self.screen(), 60)

    def enter(self, line):
        output(*self._tmux, "send-keys", "-l", f"{line}\r")

    def say(self, line):
        """To a full-screen program, which takes an Enter that comes with the text for part of a paste."""
        output(*self._tmux, "send-keys", "-l", line)
        self.expect(line)
        output(*self._tmux, "run-shell", "-d", "0.3", ";", "send-keys", "Enter")
