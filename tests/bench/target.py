"""What being profiled costs the target, and its neighbours."""

import os
import subprocess
import time

from harness.servers import Redis

from .measure import cpu_so_far_s
from .profilers import DWARF, WITH_TRACEFS, Perf, Profd, clock, lost_percent

# Far above the scheduler's tick, so that the median interruption is a sample.
DOMINANT_HZ = 4999


def start_spinner(machine, kib, seconds, idle_threads=0):
    spinner = machine.start(machine.workload("interruptions.c"), kib, seconds, idle_threads,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={})
    spinner.stdout.readline()
    return spinner


def spin(spinner):
    """The median interruption in µs, and the percentage of time that interruptions took."""
    median_ns, share = spinner.communicate(b"\n")[0].split()
    return int(median_ns) / 1e3, 100 * float(share)


def time_taken(machine, seconds):
    """Time that one sample takes from the target: the median jump of its clock, at 4,999 Hz."""
    ways = {"address only (perf record)": (Perf, *clock(DOMINANT_HZ)),
            "perf record, 8 KiB of stack at most": (Perf, *clock(DOMINANT_HZ), *DWARF),
            "profd, BPF": (Profd, "-F", DOMINANT_HZ, "--capture", "bpf"),
            "profd, plain perf events": (Profd, "-F", DOMINANT_HZ, "--capture", "perf")}
    rows = {name: {} for name in ways}
    for kib in (4, 250):
        floor_us = None
        for name, (kind, *options) in ways.items():
            spinner = start_spinner(machine, kib, seconds)
            recorder = kind(machine, spinner.pid, *options)
            taken_us, _ = spin(spinner)
            recorder.stop(after_s=60)
            floor_us = floor_us or taken_us
            rows[name].update({f"{kib} KiB: µs": taken_us,
                               f"{kib} KiB: times the floor": taken_us / floor_us,
                               f"{kib} KiB: lost, %": lost_percent(recorder)})
            if kind is Profd:
                whole = recorder.end["whole_stacks"] / recorder.samples
                rows[name][f"{kib} KiB: whole, %"] = 100 * whole
    return rows


def bystander(machine, seconds):
    """A busy process that is not profiled, while a sleeping one is, with BPF at 999 Hz."""
    def observe():
        median_us, percent = spin(start_spinner(machine, 4, seconds))
        return {"median interruption, µs": median_us, "time interrupted, %": percent}

    alone = observe()
    recorder = Profd(machine, machine.start("sleep", "1d").pid, "--capture", "bpf")
    beside = observe()
    recorder.stop()
    beside["points more"] = beside["time interrupted, %"] - alone["time interrupted, %"]
    return {"no session": alone, "beside a session": beside}


def serve(machine, seconds, ours, perfs):
    """The same requests, 20,000 for each second given, without a profiler and under each."""
    server = Redis(machine)
    requests = int(20000 * seconds)

    def load():
        began, before_s = time.monotonic(), cpu_so_far_s(server.pid)
        assert server.load("-n", requests, "-c", 4, "-t", "get").wait() == 0
        used_s = cpu_so_far_s(server.pid) - before_s
        return {"requests a second": requests / (time.monotonic() - began),
                "redis, µs a request": 1e6 * used_s / requests}

    def under(recorder, decode):
        row = load()
        recorder.stop()
        row["recording, µs a request"] = 1e6 * recorder.cost.cpu_s / requests
        row["decoding, µs a request"] = 1e6 * decode(recorder).cpu_s / requests
        row["all three"] = sum(value for name, value in row.items() if "µs" in name)
        row.update({"records": recorder.samples, "lost, %": lost_percent(recorder),
                    "bytes a request": recorder.bytes / requests})
        os.unlink(recorder.path)
        return row

    load()
    return {"no profiler": load(),
            "profctl attach, export": under(Profd(machine, server.pid, "--no-clock", ours),
                                            Profd.decode),
            "perf record, script --no-inline": under(
                Perf(machine, server.pid, *perfs, wrapper=WITH_TRACEFS),
                lambda perf: perf.script("--no-inline"))}


def off_cpu(machine, seconds):
    """--off-cpu on a busy redis, beside perf recording each switch with a stack."""
    return serve(machine, seconds, "--off-cpu",
                 ("-e", "sched:sched_switch", "--switch-events", *DWARF))


def syscalls(machine, seconds):
    """--syscalls on a busy redis, beside perf recording entries with a stack, and exits."""
    return serve(machine, seconds, "--syscalls",
                 ("-e", "raw_syscalls:sys_enter/call-graph=dwarf/", "-e", "raw_syscalls:sys_exit"))
