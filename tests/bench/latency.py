"""How soon a client has a sample: the first one, and each one after."""

import json
import re
import statistics
import subprocess
import time

from .cost import busy_redis
from .profilers import warm_up
from .target import start_spinner

LINES = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}


def arrivals(machine, *command):
    """Each line of a command, with the ns from its start. Parsing waits, so as to delay none."""
    began_ns = time.monotonic_ns()
    process = machine.start(*command, **LINES)
    lines = [(time.monotonic_ns(), line) for line in process.stdout]
    assert process.wait() == 0, command
    return began_ns, lines


def figures(began_ns, first_named_ns, ages_ns):
    percentiles = statistics.quantiles(ages_ns, n=100, method="inclusive")
    return {"first named sample, ms": (first_named_ns - began_ns) / 1e6,
            "median age, ms": percentiles[49] / 1e6,
            "99th percentile of age, ms": percentiles[98] / 1e6}


def ours(machine, pid, seconds, *options):
    began_ns, lines = arrivals(machine, "profctl", "attach", pid, "-d", seconds, "--format", "json",
                               *options)
    named, leaves, ages_ns, first_named_ns = set(), {}, [], None
    for arrived_ns, line in lines:
        event = json.loads(line)
        if event["type"] == "Features":
            origin_ns, attached_ns = int(event["start_monotonic_ns"]), arrived_ns
        elif event["type"] == "Location" and event["symbol"]:
            named.add(event["id"])
        elif event["type"] == "Stack":
            leaves[event["id"]] = event["frames"][:1]
        elif event["type"] == "Sample":
            ages_ns.append(arrived_ns - origin_ns - event["time_ns"])
            if not first_named_ns and named.intersection(leaves[event["stack"]]):
                first_named_ns = arrived_ns
    return {"attached, ms": (attached_ns - began_ns) / 1e6,
            **figures(began_ns, first_named_ns, ages_ns)}


def perfs(machine, pid, seconds):
    began_ns, lines = arrivals(
        machine, "sh", "-c",
        f"perf record -e cpu-clock -F 999 --call-graph dwarf -k mono -p {pid} -o - sleep {seconds}"
        " | stdbuf -oL perf script -i - --ns --no-inline -F time,ip,sym")
    stamps = [(arrived_ns, int(match[1] + match[2])) for arrived_ns, line in lines
              if (match := re.match(rb"\s*(\d+)\.(\d{9}):", line))]
    return figures(began_ns, stamps[0][0], [arrived - taken for arrived, taken in stamps])


def compare(machine, pid, seconds):
    return {"profctl attach --format json": ours(machine, pid, seconds),
            "the same with --capture perf": ours(machine, pid, seconds, "--capture", "perf"),
            "perf record \\| perf script": perfs(machine, pid, seconds)}


def redis(machine, seconds):
    """From starting the command to a line on its stdout, and from a sample to its line; redis."""
    pid = busy_redis(machine)
    warm_up(machine, pid)
    return compare(machine, pid, seconds)


def many_threads(machine, seconds):
    """The same for a process of 2,000 threads, one of them busy."""
    spinner = start_spinner(machine, 4, 1e6, idle_threads=1999)
    spinner.stdin.close()
    ours(machine, spinner.pid, 0.5)
    return compare(machine, spinner.pid, seconds)
