"""Whole stacks and named frames in each runtime, beside both of perf's modes."""

import contextlib
import signal
import subprocess
from pathlib import Path
from typing import Callable, NamedTuple

from harness.captures import let_burn
from harness.servers import Postgres, Redis
from harness.symbols import WORKLOADS, build_go

from .profilers import DWARF, Perf, Profd, clock
from .stack_quality import go_entries, judge, perf_stacks, profd_stacks

PERF_MODES = {"-g": ("-g",), "dwarf": DWARF}


class Subject(NamedTuple):
    pid: int
    work: Callable
    entry_addresses: frozenset = frozenset()


@contextlib.contextmanager
def command(machine, *words, **options):
    """Held until all are attached, so that start-up and warm-up count.

    It is held after its exec: perf's DWARF unwinding suffers from one that follows the attach.
    """
    process = machine.start(*words, **options)
    process.send_signal(signal.SIGSTOP)

    def work():
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0, words

    try:
        yield Subject(process.pid, work)
    finally:
        Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)


@contextlib.contextmanager
def redis(machine, seconds):
    server = Redis(machine)

    def work():
        load = server.load()
        let_burn(server.process, seconds)
        load.kill()

    yield Subject(server.pid, work)


@contextlib.contextmanager
def postgres(machine, seconds):
    with Postgres(machine) as server:
        yield Subject(server.pid,
                      lambda: server.client("pgbench", "-c", 2, "-t", round(1000 * seconds)))


def cpp(machine, seconds):
    return command(machine, machine.workload("word_index.cpp"), seconds, 2)


def rust(machine, seconds):
    subprocess.run(["rustc", "-O", "-g", WORKLOADS / "orders.rs", "--out-dir", machine.directory],
                   check=True)
    return command(machine, "./orders", seconds)


@contextlib.contextmanager
def go(machine, seconds, stripped=False):
    program = build_go(machine, "go", "orders.go")
    entries = go_entries(machine, program)
    if stripped:
        machine.run("strip", program)
    with command(machine, program, seconds) as subject:
        yield subject._replace(entry_addresses=entries)


def node(machine, seconds):
    return command(machine, "node", "--perf-basic-prof", WORKLOADS / "orders.js", seconds)


def jvm(machine, seconds):
    machine.run("javac", "-d", ".", WORKLOADS / "Orders.java")
    return command(machine, "java", "-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions",
                   "-XX:+DumpPerfMapAtExit", "Orders", seconds)


def cpython(machine, seconds):
    return command(machine, "/usr/bin/python3", WORKLOADS / "orders.py", seconds)


def make(machine, seconds):
    sources = {f"part{number}": "word_index.cpp" if number % 8 == 0 else "chain.c"
               for number in range(round(3 * seconds))}
    for name, source in sources.items():
        (machine.directory / name).with_suffix(Path(source).suffix).symlink_to(WORKLOADS / source)
    return command(machine, "make", "-s", "-B", "-j2", "CFLAGS=-O2", "CXXFLAGS=-O2",
                   "CPPFLAGS=-D_GNU_SOURCE", *sources, env={"PATH": "/usr/bin:/bin"})


SUBJECTS = {"redis": redis, "PostgreSQL": postgres, "C++": cpp, "Rust": rust, "Go": go,
            "stripped Go": lambda machine, seconds: go(machine, seconds, stripped=True),
            "Node.js": node, "JVM": jvm, "CPython": cpython, "make -j2": make}


def start_perf(machine, pid, mode):
    """With rings large enough that it loses no mapping."""
    path = machine.directory / f"perf{mode}.data"
    perf = Perf(machine, pid, *clock(), *PERF_MODES[mode], "-m", "32M", "-o", path)
    perf.path = path
    return perf


def record(machine, subject):
    ours = Profd(machine, subject.pid, "--capture", "bpf")
    perfs = {mode: start_perf(machine, subject.pid, mode) for mode in PERF_MODES}
    subject.work()
    for recorder in (ours, *perfs.values()):
        recorder.stop(after_s=1)
    machine.profctl("import", perfs["dwarf"].path, "-o", "imported.profd")
    return {"profd": profd_stacks(machine, ours.path),
            **{mode: perf_stacks(machine, perf.path) for mode, perf in perfs.items()},
            "dwarf, imported": profd_stacks(machine, "imported.profd")}


def runtimes(machine, seconds):
    """profd with BPF, `perf record -g` and `--call-graph dwarf`, all on the same run, at 999 Hz.

    A stack is whole if it holds a routine in which threads or goroutines begin. A frame is named
    if it has a function's name. Only user space counts, without inlined calls, and samples inside
    exit or exec are left out. "imported" is profd reading the very samples that perf took.
    """
    rows = {}
    for name, prepare in SUBJECTS.items():
        with prepare(machine, seconds) as subject:
            verdicts = {tool: judge(stacks, subject.entry_addresses)
                        for tool, stacks in record(machine, subject).items()}
        rows[name] = {f"{figure}: {tool}": verdict[figure]
                      for figure in verdicts["profd"] for tool, verdict in verdicts.items()}
    return rows
