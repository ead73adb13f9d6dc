"""profd and its peers, each recording a process until it is told to stop."""

import json
import os
import re
import signal
import time
from pathlib import Path

from harness import wait_until

from .measure import Measured, measure

PERFPARSER = next(Path("/usr/lib").glob("*/libexec/hotspot-perfparser"), "hotspot-perfparser")
DWARF = ("--call-graph", "dwarf")
# perf needs tracefs for tracepoints; this leaves the machine's mounts alone.
WITH_TRACEFS = ("unshare", "--mount", "sh", "-c",
                'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec "$@"', "-")


def clock(hz=999):
    return ("-e", "cpu-clock", "-F", hz)


class Recorder:
    """It is recording once it has been made."""

    def stop(self, after_s=0):
        signal.signal(signal.SIGALRM, lambda *_: os.kill(self.running.process.pid, signal.SIGINT))
        signal.setitimer(signal.ITIMER_REAL, max(after_s, 1e-6))
        try:
            self.cost = self.running.finish()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        self.bytes = self.path.stat().st_size
        self.count()
        return self


class Profd(Recorder):
    def __init__(self, machine, pid, *options, name="bench.profd"):
        self.machine = machine
        self.path = machine.directory / name
        self.running = Measured(machine, "profctl", "attach", pid, "-o", self.path, *options)
        wait_until(lambda: os.fstat(self.running.stderr.fileno()).st_size)

    def count(self):
        self.end = last_event(self.machine, self.path)
        self.samples, self.lost = self.end["samples"], self.end["lost_samples"]

    def decode(self):
        return measure(self.machine, "profctl", "export", self.path, "--format", "folded")


class Perf(Recorder):
    def __init__(self, machine, pid, *options, wrapper=()):
        self.machine = machine
        self.path = machine.directory / "perf.data"
        self.path.unlink(missing_ok=True)
        orders, self.order = os.pipe()
        answer, answers = os.pipe()
        self.running = Measured(machine, *wrapper, "perf", "record", "--no-buildid-cache", "-p",
                                pid, "-o", self.path, "--control", f"fd:{orders},{answers}",
                                *options, pass_fds=(orders, answers))
        os.close(orders)
        os.close(answers)
        os.write(self.order, b"ping\n")
        assert os.read(answer, 16).startswith(b"ack"), self.running.finish()
        os.close(answer)

    def count(self):
        os.close(self.order)
        listing = self.machine.run("perf", "script", "-i", self.path, "-G", "-F", "tid",
                                   "--show-lost-events", timeout=600).stdout
        self.samples = len(re.findall(r"^\s*-?\d+\s*$", listing, re.M))
        self.lost = sum(map(int, re.findall(r"PERF_RECORD_LOST lost (\d+)", listing)))

    def script(self, *options, **limit):
        return measure(self.machine, "perf", "script", "-i", self.path, *options, **limit)

    def perfparser(self):
        return measure(self.machine, PERFPARSER, "--input", self.path)


def last_event(machine, recording):
    script = 'profctl export "$1" --format json | tail -n 1'
    return json.loads(machine.run("sh", "-c", script, "-", recording, timeout=600).stdout)


def lost_percent(recorder):
    return 100 * recorder.lost / (recorder.samples + recorder.lost)


def warm_up(machine, pid):
    """Brings both profilers, and the debug files that they read, into the page cache."""
    time.sleep(0.3)
    Profd(machine, pid).stop(0.2)
    Perf(machine, pid, *clock(), *DWARF).stop(0.1).perfparser()
