"""What a command costs, together with every process that it starts."""

import contextlib
import math
import os
import re
import resource
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.captures import descendants


@dataclass
class Cost:
    cpu_s: float
    wall_s: float
    rss_mb: float  # the sum of the processes' peaks, so a page that they share counts in each
    pss_mb: float  # the peak of their sum, with a shared page divided among its users
    stderr: str

    def then(self, later):
        return Cost(self.cpu_s + later.cpu_s, self.wall_s + later.wall_s,
                    max(self.rss_mb, later.rss_mb), max(self.pss_mb, later.pss_mb), self.stderr)


def family(pid):
    return [pid, *descendants(pid)]


def megabytes(pid, file, field):
    with contextlib.suppress(OSError):
        if match := re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/{file}").read_text(),
                              re.M):
            return int(match[1]) * 1024 / 1e6
    return 0


def memory_mb(pid):
    members = family(pid)
    return (sum(megabytes(member, "status", "VmHWM") for member in members),
            sum(megabytes(member, "smaps_rollup", "Pss") for member in members))


def cpu_so_far_s(pid):
    """Of a running process and its descendants, with their threads that have ended."""
    process_clock = 2  # CPUCLOCK_SCHED, as clock_getcpuclockid() encodes it
    return sum(time.clock_gettime(~member << 3 | process_clock) for member in family(pid))


class Measured:
    """A command under way. Its CPU time includes the children that it waits for, and theirs."""

    def __init__(self, machine, *command, **options):
        self.command = command
        self.stderr = tempfile.TemporaryFile("w+", errors="replace")
        self.began = time.monotonic()
        options = {"stdout": subprocess.DEVNULL, "stderr": self.stderr, **options}
        self.process = machine.start(*command, **options)

    def finish(self, limit_s=math.inf):
        """None if it had to be stopped at the limit."""
        rss_mb = pss_mb = 0
        pidfd = os.pidfd_open(self.process.pid)
        # Reading a process's memory map slows it, so look less often as time passes.
        while not select.select([pidfd], [], [], self._pause_s())[0]:
            rss_mb, pss_mb = map(max, (rss_mb, pss_mb), memory_mb(self.process.pid))
            if time.monotonic() - self.began > limit_s:
                os.killpg(self.process.pid, signal.SIGKILL)
                os.close(pidfd)
                return None
        wall_s = time.monotonic() - self.began
        os.close(pidfd)
        _, status, usage = os.wait4(self.process.pid, 0)
        # This figure misses no peak, but starts from our own, which the child had before its exec.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            rss_mb = max(rss_mb, usage.ru_maxrss * 1024 / 1e6)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        with self.stderr:
            self.stderr.seek(0)
            stderr = self.stderr.read()
        # perf record ends by raising the signal that stopped it.
        assert self.process.returncode in (0, -2), f"{self.command}:\n{stderr}"
        return Cost(usage.ru_utime + usage.ru_stime, wall_s, rss_mb, pss_mb, stderr)

    def _pause_s(self):
        return min(0.25, 0.01 + (time.monotonic() - self.began) / 20)


def measure(machine, *command, limit_s=math.inf):
    return Measured(machine, *command).finish(limit_s)
