"""One daemon and one session for a long time: nothing may grow, and no sample may go uncounted."""

import collections
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

from harness import wait_until
from harness.captures import descendants, start_daemon
from harness.symbols import WORKLOADS, build_id

from .measure import cpu_so_far_s, megabytes

HZ = 999
MARK = "syscalls:sys_enter_getpriority"
LOOKS = 30
SHOWN = {"a tenth": 3, "a third": 10, "half": 15, "two thirds": 20, "the end": LOOKS}
STALL_FROM, STALL_UNTIL = 10, 20
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def start_live_view(machine, session):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (40, 140))
    view = machine.start("profctl", "session", "watch", session, stdin=terminal, stdout=terminal,
                         stderr=terminal, env={**machine.env, "TERM": "xterm-256color"})
    os.close(terminal)

    def discard_output():
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as output:
            while output.read(1 << 16):
                pass

    threading.Thread(target=discard_output, daemon=True).start()
    return view


def sessions(machine):
    return json.loads(machine.profctl("session", "list", "--json").stdout)


def visitors(machine, pid, session):
    """Clients that come and go, politely or not."""
    def cut_off(number, *arguments):
        client = machine.start("profctl", *arguments, "--format", "json", **QUIET)
        time.sleep(0.7)
        client.send_signal(number)
        client.wait(120)

    return itertools.cycle([
        lambda: machine.profctl("attach", pid, "-d", "500ms", "-o", "short.profd"),
        lambda: cut_off(signal.SIGINT, "session", "watch", session),
        lambda: machine.profctl("session", "save", session, "--last", "10s", "-o", "saved.profd"),
        lambda: cut_off(signal.SIGKILL, "attach", pid, "--capture", "perf"),
        lambda: cut_off(signal.SIGKILL, "session", "watch", session),
        lambda: machine.profctl("session", "mappings", session)])


def look(processes):
    return {name: figure for role, pid in processes.items() for name, figure in {
        f"{role}: RSS, MB": megabytes(pid, "status", "VmRSS"),
        f"{role}: descriptors": len(os.listdir(f"/proc/{pid}/fd"))}.items()}


def tally(machine, recording, pid):
    """Counts the events themselves, and checks that the totals at the end say the same."""
    export = machine.start("profctl", "export", recording, "--format", "json",
                           stdout=subprocess.PIPE)
    counts, threads = collections.Counter(), set()
    for event in map(json.loads, export.stdout):
        counts[event["type"]] += 1
        if event["type"] == "Lost":
            counts[event["cause"]] += event["count"]
        elif event["type"] == "TracePoint" and event["pid"] == pid:
            counts["marks"] += 1
        elif event["type"] == "ThreadStart":
            threads.add(event["tid"])
        elif event["type"] == "ThreadEnd":
            threads.discard(event["tid"])
    counts["threads left"] = len(threads - {pid})
    assert export.wait() == 0 and event["type"] == "End"
    counts["delivered"] = counts["Sample"] + counts["TracePoint"]
    counts["lost"] = counts["ring-full"] + counts["slow-client"] + counts["damaged"]
    assert (counts["delivered"], counts["lost"]) == (event["samples"], event["lost_samples"])
    return counts, event


def balance(machine, pid, marks, cpu_s):
    counts, end = tally(machine, "whole.profd", pid)
    with open(machine.directory / "stalled.json", "rb") as stream:
        stalled = json.loads(collections.deque(stream, maxlen=1)[0])
    assert 0 <= marks - counts["marks"] <= counts["lost"]
    assert stalled["samples"] + stalled["lost_samples"] == counts["delivered"] + counts["lost"]
    return {"marked calls made": marks, "marked calls delivered": counts["marks"],
            "clock ticks in the targets' CPU time": cpu_s * HZ,
            "clock samples delivered": counts["Sample"],
            "all samples delivered": counts["delivered"], "all samples lost": counts["lost"],
            "stalled client: delivered": stalled["samples"],
            "stalled client: lost": stalled["lost_samples"],
            "whole stacks, %": 100 * end["whole_stacks"] / end["samples"],
            "named frames, %": 100 * end["named_frames"] / end["frames"],
            "threads started": counts["ThreadStart"],
            "threads never seen to end": counts["threads left"], "epochs": counts["Epoch"]}


def watch_over(processes, visits, stalled, seconds):
    """Looks at even steps, each time after a pause in which the last visitor's session ends."""
    began, looks = time.monotonic(), []
    for number in range(1, LOOKS + 1):
        due = began + seconds * number / LOOKS
        while time.monotonic() < due - min(2, seconds / LOOKS / 2):
            next(visits)()
            time.sleep(min(2, max(0, due - time.monotonic())))
        time.sleep(max(0, due - time.monotonic()))
        looks.append(look(processes))
        print(f"{time.monotonic() - began:.0f} s:",
              *(f"{figure:.4g}" for figure in looks[-1].values()), file=sys.stderr)
        if number in (STALL_FROM, STALL_UNTIL):
            stalled.send_signal(signal.SIGSTOP if number == STALL_FROM else signal.SIGCONT)
    return {name: {**{when: looks[number - 1][name] for when, number in SHOWN.items()},
                   "most": max(each[name] for each in looks)} for name in looks[0]}


def soak(machine, seconds):
    """A long session at 999 Hz over ever new processes, binaries, Python and JavaScript.

    It keeps a fifteenth of its length as a flight recorder. A live view and a recording follow it
    throughout, a third client is stopped for the middle third, and every few seconds another
    subscriber or a short session comes and goes. The target counts its own calls of getpriority(),
    which are traced, and the kernel accounts for its CPU time: both are set beside the samples.
    """
    chain = machine.workload("chain.c")
    target = machine.start(sys.executable, WORKLOADS / "churn.py", chain, build_id(machine, chain),
                           seconds + 2, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    target.stdout.readline()
    daemon = start_daemon(machine)
    session = int(machine.profctl("attach", target.pid, "-F", HZ, "-e", MARK, "--detach",
                                  "--keep", f"{seconds / 15:.0f}s").stdout)
    helpers = {Path(f"/proc/{pid}/comm").read_text().strip().removeprefix("profd-"): pid
               for pid in descendants(daemon.pid)}
    watch = ("profctl", "session", "watch", session)
    view = start_live_view(machine, session)
    recorder = machine.start(*watch, "-o", "whole.profd", **QUIET)
    stalled = machine.start(*watch, "--format", "json", "-o", "stalled.json", **QUIET)
    wait_until(lambda: sessions(machine)[0]["subscribers"] == 3)
    processes = {"broker": daemon.pid, **helpers, "live view": view.pid,
                 "recording client": recorder.pid}

    target.stdin.write(b"\n")
    rows = watch_over(processes, visitors(machine, target.pid, session), stalled, seconds)
    marks, cpu_s = map(float, target.stdout.readline().split())
    totals = {"worker, % of one core": 100 * cpu_so_far_s(helpers["worker"]) / seconds,
              "live view, % of one core": 100 * cpu_so_far_s(view.pid) / seconds}
    machine.profctl("session", "stop", session)
    assert recorder.wait(120) == 0 and stalled.wait(120) == 0
    totals.update(balance(machine, target.pid, marks, cpu_s))
    return {**rows, **{name: {"the end": figure} for name, figure in totals.items()}}
