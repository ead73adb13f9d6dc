"""Captures that a test starts, steers while they run, and ends."""

import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from .machine import wait_until
from .stream import Stream

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

on_few_cpus = pytest.mark.skipif(
    os.sysconf("SC_NPROCESSORS_CONF") > 8,
    reason="on more than 8 CPUs, mappings are followed on each CPU instead of in each thread")


def stat_fields(pid):
    """The fields of /proc/PID/stat from the state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def let_burn(process, seconds):
    """Waits until the process has used that much more CPU time."""
    def used():
        return sum(map(int, stat_fields(process.pid)[11:13])) / 100

    until = used() + seconds
    wait_until(lambda: used() >= until, timeout=120)


def descendants(pid):
    try:
        children = [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children")
                    for child in path.read_text().split()]
    except (FileNotFoundError, ProcessLookupError):
        return []
    return children + [below for child in children for below in descendants(child)]


def threads_of(pid):
    """The state of each, by its id."""
    return {int(tid): stat_fields(f"{pid}/task/{tid}")[0]
            for tid in os.listdir(f"/proc/{pid}/task")}


def is_asleep(pid):
    """Whether none of its threads has work, not even one that is waiting for a CPU."""
    try:
        return all(state == "S" for state in threads_of(pid).values())
    except (FileNotFoundError, ProcessLookupError):
        return False


def start_daemon(machine):
    """Starts a profd that the machine's later commands use."""
    socket = machine.directory / "profd.sock"
    daemon = machine.start("profd", "--socket", socket)
    machine.env["PROFD_SOCKET"] = str(socket)
    wait_until(lambda: machine.profctl("session", "list", status=None).returncode == 0)
    return daemon


def await_greeting(profctl):
    """Returns when it says that it is profiling. On a slow machine it first says that it waits."""
    for line in profctl.stderr:
        if "profd is still working" not in line and "waiting for profd, which" not in line:
            assert "profiling" in line, line
            return
    raise AssertionError("profctl ended without a word")


class Capture:
    """A running profctl, from the moment that it says it is profiling."""

    def __init__(self, machine, *arguments, **options):
        self.process = machine.start("profctl", *arguments, **{**PIPES, **options})
        await_greeting(self.process)

    def finish(self, number=None, status=0):
        if number:
            self.process.send_signal(number)
        self.stdout, self.stderr = self.process.communicate(timeout=60)
        assert self.process.returncode == status, self.stderr
        return self


class JsonCapture(Capture):
    """One whose events are gathered as they come."""

    def __init__(self, machine, *arguments):
        super().__init__(machine, *arguments, "--format", "json")
        self.lines = []
        self.reader = threading.Thread(target=self._gather, daemon=True)
        self.reader.start()

    def _gather(self):
        for line in self.process.stdout:
            self.lines.append(line)

    def events(self, kind):
        return [event for event in map(json.loads, self.lines[:]) if event["type"] == kind]

    def await_samples(self, count):
        """Waits for that many more."""
        wanted = len(self.events("Sample")) + count
        wait_until(lambda: len(self.events("Sample")) >= wanted)

    def stream(self, number=signal.SIGINT):
        """Ends it, and returns all that it gave."""
        if number:
            self.process.send_signal(number)
        self.reader.join(60)
        assert self.process.wait(60) == 0, self.process.stderr.read()
        return Stream("".join(self.lines))
