"""Threads, descendants, execs and mappings are followed, and nothing is given to the wrong code."""

import collections
import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import Stream, wait_until
from harness.captures import descendants, is_asleep
from harness.plugins import PluginHost, build_plugin

STINT_NS = 150e6


def start_stream(machine, pid, *options):
    """Attaches, and returns once sampling has begun."""
    profctl = machine.start("profctl", "attach", pid, "--format", "json", *options,
                            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    head = profctl.stdout.readline()
    assert json.loads(head)["type"] == "Features"
    return profctl, head


def install_twins(machine):
    """Two programs with different names for the code at one address."""
    for name in ("red", "blue"):
        shutil.copy(machine.workload("lifecycle.c", "-no-pie", f"-Dafter_exec=in_{name}"),
                    machine.directory / name)


def test_a_family_is_followed_through_rename_and_exec(anyone):
    parent = anyone.start(anyone.workload("lifecycle.c"), "family",
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    parent.stdout.readline()
    # Root's clock is fast enough for samples to fall inside exec, while the thread changes its id.
    # An ordinary user's never samples there, and is slow enough for its ring to hold a whole stint.
    profctl, head = start_stream(anyone, parent.pid, "-F", 9999 if anyone.privileged else 199)
    parent.stdin.write(b"\n")
    stream = Stream(head + profctl.stdout.read())

    def owners(function):
        assert stream.weight(within=function) == pytest.approx(STINT_NS, rel=0.35)
        return {(s.pid, s.tid == s.pid, s.thread) for s in stream.samples(within=function)}

    child, = {e["pid"] for e in stream.of_type("ThreadStart")} - {parent.pid}
    assert owners("in_parent") == {(parent.pid, True, "lifecycle")}
    assert owners("in_renamed_thread") == {(parent.pid, False, "new name")}
    assert owners("in_child") == owners("after_exec") == {(child, True, "lifecycle")}
    assert [e["pid"] for e in stream.of_type("Command") if e["exec"]] == [child]
    assert len(stream.of_type("ThreadStart")) == len(stream.of_type("ThreadEnd"))
    assert stream.end["reason"] == "target-exited"
    times = [event["time_ns"] for event in stream.events if "time_ns" in event]
    assert times == sorted(times)


def test_plugins_at_one_address_keep_their_own_names(anyone):
    plugins = [anyone.workload("lifecycle.c", "-shared", "-fPIC", f"-DPLUGIN={name}_plugin")
               for name in ("first", "second")]
    stream = anyone.record("run", "-F", 4000, "--", anyone.workload("lifecycle.c"), "plugins",
                           *plugins)

    addresses = collections.defaultdict(set)
    for line in stream.stdout.splitlines():
        name, address = line.split()
        addresses[name].add(address)
    assert addresses["first_plugin"] & addresses["second_plugin"]
    for name in ("first", "second"):
        samples = stream.samples(within=f"{name}_plugin")
        assert len(samples) > 200
        assert [sample for sample in samples if f"use_{name}" not in sample.names] == []


def test_a_fork_storm_misattributes_nothing(anyone):
    install_twins(anyone)
    stream = anyone.record("run", "-F", 4000, "--", anyone.workload("lifecycle.c"), "storm",
                           "./red", "./blue", 300)

    for name in ("red", "blue"):
        samples = stream.samples(within=f"in_{name}")
        assert len(samples) > 200
        assert {sample.thread for sample in samples} == {name}
    assert len(stream.of_type("ThreadEnd")) == 301
    assert stream.whole_share() > 0.98


def test_brief_programs_leave_no_thread_behind(root):
    stream = root.record("run", "--", "sh", "-c", "for i in $(seq 1000); do /bin/true; done")
    assert len(stream.of_type("ThreadStart")) == len(stream.of_type("ThreadEnd")) == 1002


def test_a_reused_pid_gets_its_new_program(root):
    install_twins(root)
    root.run("unshare", "-pf", "--mount-proc", "profctl", "run", "-o", "reused.profd", "--",
             root.workload("lifecycle.c"), "as-pid-500", "./red", "./blue")
    stream = root.read("reused.profd")

    for name in ("red", "blue"):
        assert {(s.pid, s.thread) for s in stream.samples(within=f"in_{name}")} == {(500, name)}


def children_of(pid):
    return [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children")
            for child in path.read_text().split()]


@contextlib.contextmanager
def worker_stopped(profctl):
    broker, = children_of(profctl.pid)
    worker, = (pid for pid in children_of(broker)
               if Path(f"/proc/{pid}/comm").read_text() == "profd-worker\n")
    os.kill(worker, signal.SIGSTOP)
    yield
    os.kill(worker, signal.SIGCONT)


@pytest.mark.parametrize("returns", [False, True])
def test_code_that_was_swapped_while_records_were_lost_gets_no_wrong_name(anyone, returns):
    """The second plugin runs unseen. Afterwards it stays, or the first one returns."""
    old, new = (build_plugin(anyone, name) for name in ("in_old", "in_new"))
    host = PluginHost(anyone, "taskset", "-c", min(os.sched_getaffinity(0)))
    profctl, head = start_stream(anyone, host.pid, "-F", 499)
    lines = [head]

    def now_ns():
        return time.monotonic_ns() - int(json.loads(head)["start_monotonic_ns"])

    def catch_up():
        until_ns = now_ns()
        while json.loads(lines[-1]).get("time_ns", 0) < until_ns:
            lines.append(profctl.stdout.readline())
        return now_ns()

    def swap_to(plugin, microseconds):
        host.do("unload")
        assert host.use(plugin, microseconds) == address

    address = host.use(new if returns else old, 0)
    swap_to(old, 60_000)
    stopped_ns = catch_up()
    with worker_stopped(profctl):
        host.do("flood")
        swap_to(new, 200_000)
        if returns:
            swap_to(old, 0)
    caught_up_ns = catch_up()
    host.do("burn", "first", 60_000)
    profctl.send_signal(signal.SIGINT)
    stream = Stream("".join(lines) + profctl.stdout.read())

    def leaves(from_ns, to_ns):
        return collections.Counter(sample.names[-1] for sample in stream.samples()
                                   if from_ns <= sample.time_ns < to_ns)

    during = leaves(stopped_ns, caught_up_ns)
    # On a machine with many CPUs, the broker keeps the records while the worker is stopped.
    lost = any(loss["cause"] == "sideband" for loss in stream.of_type("Lost"))
    assert during["in_old"] == 0 and during[None if lost else "in_new"] >= 30
    assert not (lost and during["in_new"])
    assert leaves(0, stopped_ns)["in_old"] >= 10
    assert leaves(caught_up_ns, now_ns())["in_old" if returns else "in_new"] >= 10
    # The code that stayed where it was keeps its names.
    assert all(abs(frame.address - int(address, 16)) < 1 << 19 for sample in stream.samples()
               for frame in sample.frames if frame.binary == "[unknown]")


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))


def test_samples_that_overflow_the_ring_are_counted(anyone):
    """The worker is stopped for a while, so that the kernel has nowhere to write."""
    # It makes no system calls, whose time an ordinary user's clock would not sample.
    target = anyone.start("sh", "-c", "while :; do :; done")
    # At a much higher rate, a busy virtual machine misses many ticks altogether.
    profctl, head = start_stream(anyone, target.pid, "-F", 2500)
    with worker_stopped(profctl):
        start = cpu_ticks(target.pid)
        wait_until(lambda: cpu_ticks(target.pid) > start + 200)
    target.kill()
    stream = Stream(head + profctl.stdout.read())

    end = stream.end
    assert end["lost_samples"] > 0
    assert sum(lost["count"] for lost in stream.of_type("Lost")
               if lost["cause"] == "ring-full") == end["lost_samples"]
    # Without BPF, the clock keeps one period, which is near to the one that was asked for.
    period_ns = 4e5 if anyone.privileged else stream.samples()[0].weight
    assert end["samples"] + end["lost_samples"] == pytest.approx(end["cpu_time_ns"] / period_ns,
                                                                 rel=0.1)


@pytest.mark.parametrize("cp", ["cp", "cp -p"])
def test_a_program_overwritten_after_it_ran_never_gets_the_new_names(root, cp):
    """The worker is stopped, so that it first sees the file when that holds the other program."""
    install_twins(root)
    script = f"read go; {cp} red twin; ./twin execed 50000; {cp} blue twin; echo done; read go"
    shell = root.start("sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    profctl, head = start_stream(root, shell.pid)
    with worker_stopped(profctl):
        shell.stdin.write(b"\n")
        shell.stdout.readline()
    shell.stdin.close()
    stream = Stream(head + profctl.stdout.read())

    assert len([sample for sample in stream.samples() if sample.thread == "twin"]) > 20
    assert not stream.samples(within="in_blue")
    assert any("not the file that ran" in error["message"] for error in stream.of_type("Error"))


def test_a_program_overwritten_between_two_runs_gets_the_names_of_each(anyone):
    """The first run leaves the file open in the worker, and cp keeps its inode."""
    install_twins(anyone)
    script = "while read name; do cp $name twin; ./twin execed 100000; done"
    shell = anyone.start("sh", "-c", script, stdin=subprocess.PIPE, bufsize=0)
    profctl, head = start_stream(anyone, shell.pid, "-F", 199)
    lines = [head]
    shell.stdin.write(b"red\n")
    while '"in_red"' not in lines[-1]:
        lines.append(next(profctl.stdout))
    shell.stdin.write(b"blue\n")
    shell.stdin.close()
    stream = Stream("".join(lines) + profctl.stdout.read())

    red, blue = ({sample.pid for sample in stream.samples(within=f"in_{name}")}
                 for name in ("red", "blue"))
    assert len(red) == len(blue) == 1 and red != blue


def test_builds_that_differ_only_in_their_bytes_keep_their_own_names(anyone):
    """With -o, samples are handled only after several builds have taken each other's place."""
    names = ["aaa", "bbb", "ccc", "ddd"]
    for name in names:
        shutil.copy(anyone.workload("lifecycle.c", f"-Dafter_exec={name}"), anyone.directory / name)
        os.utime(anyone.directory / name, (1e9, 1e9))
    assert len({(anyone.directory / name).stat().st_size for name in names}) == 1
    script = 'for name; do cp -p $name twin; ./twin execed 200000; echo; read go; done'
    profctl = anyone.start("profctl", "run", "-o", "twins.profd", "-F", 199, "--", "sh", "-c",
                           script, "-", *names, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                           bufsize=0)
    for _ in names:
        profctl.stdout.readline()
        # A worker that has yet to open this build would rightly give it no names.
        wait_until(lambda: all(map(is_asleep, descendants(profctl.pid))))
        profctl.stdin.write(b"\n")
    assert profctl.wait(60) == 0
    stream = anyone.read("twins.profd")

    runs = collections.defaultdict(set)
    for sample in stream.samples():
        for frame in sample.frames:
            if frame.name in names:
                runs[sample.pid].add((frame.name, sample.end, bool(frame.line)))
    assert list(runs.values()) == [{(name, "root", True)} for name in names]


FAULT_BURST = """
import mmap, sys
print(flush=True)
sys.stdin.read()
memory = mmap.mmap(-1, 50_000 * mmap.PAGESIZE)
memory.madvise(mmap.MADV_NOHUGEPAGE)
memory[::mmap.PAGESIZE] = bytes(50_000)
"""


def test_delivered_and_lost_add_up_to_the_kernels_own_count(anyone):
    target = anyone.start("/usr/bin/python3", "-c", FAULT_BURST, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE)
    target.stdout.readline()
    wait_until(lambda: Path(f"/proc/{target.pid}/stat").read_text().split()[2] == "S")
    profctl, head = start_stream(anyone, target.pid, "--no-clock", "-e", "page-faults/period=1/")
    with worker_stopped(profctl):
        target.communicate()
    stream = Stream(head + profctl.stdout.read())

    counted = stream.of_type("Counter")[-1]["value"]
    assert counted >= 50_000 and stream.end["lost_samples"] > 0
    assert len(stream.all_samples) + stream.end["lost_samples"] == counted


def test_a_fork_storm_delivers_every_traced_fork(root):
    install_twins(root)
    stream = root.record("run", "-F", 20000, "-e", "sched:sched_process_fork", "--",
                         root.workload("lifecycle.c"), "storm", "./red", "./blue", 300)
    missing = 300 - len(stream.samples("sched:sched_process_fork"))
    assert 0 <= missing <= stream.end["lost_samples"]


def test_a_program_is_not_named_after_the_file_that_takes_its_inode_at_once(anyone):
    """Both files are born within one tick of the kernel's clock, so their times look alike."""
    ran, successor = (anyone.workload("chain.c", "-static", f"-DLEAF={name}")
                      for name in ("alpha", "beta"))
    script = """if True:
        import os, sys
        ran, successor = (open(path, "rb").read() for path in sys.argv[1:])
        def write(path, image):
            fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o755)
            os.write(fd, image)
            os.close(fd)
        print(flush=True)
        input()
        for path in (f"./try{turn}" for turn in range(40)):
            write(path, ran)
            os.waitpid(os.posix_spawn(path, [path, "plain", "1"], {}), 0)
            os.unlink(path)
            write(path, successor)
        print(flush=True)
        input()"""
    host = anyone.start("/usr/bin/python3", "-c", script, ran, successor, stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE, bufsize=0)
    host.stdout.readline()
    profctl, head = start_stream(anyone, host.pid, "-F", 1999)
    with worker_stopped(profctl):
        host.stdin.write(b"\n")
        host.stdout.readline()
    host.stdin.write(b"\n")
    samples = [sample for sample in Stream(head + profctl.stdout.read()).samples()
               if sample.thread.startswith("try")]
    assert len(samples) >= 20
    assert not [sample.names for sample in samples if "beta" in sample.names]
