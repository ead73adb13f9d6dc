"""A terminal to type into and read from: a shell in a tmux server of its own."""

import re
import shlex

from .machine import wait_until


class Tmux:
    def __init__(self, machine, width=80, height=24):
        self.machine = machine
        self.socket = machine.directory / "tmux"
        machine.start("tmux", "-u", "-f", "/dev/null", "-S", self.socket, "-D")
        wait_until(self.socket.exists)
        self.command("new-session", "-d", "-x", width, "-y", height,
                     "env", "PS1=ready$ ", "bash", "--norc", "--noediting")
        self.command("set", "-g", "status", "off")
        self.resize(width, height)
        self.wait_for(r"ready\$")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.command("kill-server")

    def command(self, *words):
        return self.machine.run("tmux", "-u", "-S", self.socket, *words).stdout

    def start(self, *words):
        self.shell(shlex.join(map(str, words)))

    def shell(self, line):
        self.command("send-keys", "-l", line)
        self.press("Enter")

    def press(self, *keys):
        self.command("send-keys", *keys)

    def resize(self, width, height):
        self.command("resize-window", "-x", width, "-y", height)

    def screen(self, styled=False):
        return self.command("capture-pane", "-p", *(["-e"] if styled else []))

    def property(self, name):
        return self.command("display-message", "-p", f"#{{{name}}}").strip()

    def wait_for(self, pattern):
        """Waits until the screen matches, and returns the match."""
        try:
            return wait_until(lambda: re.search(pattern, self.screen(), re.MULTILINE))
        except AssertionError:
            raise AssertionError(f"no {pattern!r} in:\n{self.screen()}") from None

    def modes(self):
        """All that a full-screen program changes, and must change back."""
        return (self.machine.run("stty", "-g", "-F", self.property("pane_tty")).stdout,
                *map(self.property, ("alternate_on", "cursor_flag", "keypad_cursor_flag")))
