"""A perf map or jitdump file names only the code that it was written for."""

import shutil
import subprocess

import pytest

from harness import wait_until
from harness.captures import JsonCapture
from harness.fuse import OPEN, READ, Fuse

NEW_PIDS = ["unshare", "--mount", "--pid", "--fork"]


def command(root, steps, before="", namespaces=(), flags=(), restarted=False, name="jit"):
    """The program is pid 1, and has a /tmp of its own. If restarted, it is younger than that."""
    shutil.copy(root.workload("scripted_jit.c", *flags), root.directory / name)
    again = "unshare --pid --fork " if restarted else ""
    return [*NEW_PIDS, *namespaces, "sh", "-c",
            f"mount -t tmpfs none /tmp\n{before}\nexec {again}./{name} {steps}"]


def names(stream):
    """What each thread name's generated code was called."""
    seen = {}
    for sample in stream.samples():
        if sample.frames and sample.frames[-1].binary == "[jit]":
            seen.setdefault(sample.thread, set()).add(sample.names[-1])
    return seen


def run(root, *arguments, **options):
    return names(root.record("run", "--", *command(root, *arguments, **options)))


@pytest.mark.parametrize("steps", ["", "append=other"], ids=["silent", "appending"])
def test_a_map_does_not_name_the_next_program(root, steps):
    seen = run(root, f"emit=1 write=old run=old exec emit=2 {steps} run=new")
    assert seen["old"] <= {"old", None} and seen["new"] == {None}


def test_the_next_programs_map_does_not_name_the_first(root):
    seen = run(root, "emit=1 run=old exec emit=2 write=new run=new")
    assert seen["old"] == {None} and seen["new"] <= {"new", None}


@pytest.mark.parametrize("step", ["append", "replace"])
def test_an_earlier_pids_lines_stay_unused_when_the_map_changes(root, step):
    stale = "echo 200000000 1000 stale >/tmp/perf-1.map; touch -d yesterday /tmp/perf-1.map"
    steps = f"emit=1 pause run=a pause {step}=other run=b append=own run=c pause"
    process = start_paused(root, *command(root, steps, stale))
    capture = JsonCapture(root, "attach", process.pid)
    proceed(process)
    # A line that comes before profd's first look is passed over with the old ones.
    wait_until(lambda: any('"[jit]"' in line for line in capture.lines[:]))
    proceed(process)
    seen = names(capture.stream())
    assert seen["a"] | seen["b"] | seen["c"] <= {"own", None} and seen["c"] == {"own"}


LEFT_OVER = "echo 200000000 1000 stale >/tmp/perf-1.map; sleep 2.2"


def test_a_map_that_was_added_to_before_the_capture_gives_no_old_name(root):
    process = start_paused(root, *command(root, "emit=1 append=other pause run=a pause", LEFT_OVER,
                                          restarted=True))
    capture = JsonCapture(root, "attach", process.pid)
    proceed(process)
    stream = capture.stream()
    assert names(stream) == {"a": {None}}
    assert any("older than its process" in event["message"] for event in stream.of_type("Error"))


def test_a_runtime_that_empties_an_old_map_keeps_its_names(root):
    process = start_paused(root, *command(root, "emit=1 write=own pause run=a pause", LEFT_OVER,
                                          restarted=True, name="luajit"))
    capture = JsonCapture(root, "attach", process.pid)
    proceed(process)
    assert names(capture.stream()) == {"a": {"own"}}


def test_a_child_runs_its_parents_code_until_it_maps_its_own(root):
    seen = run(root, "emit=1 write=shared fork fork run=inherited emit=2 run=replaced")
    assert seen == {"inherited": {"shared"}, "replaced": {None}}


TURNS = "emit=1 load=a run=a emit=2 load=b run=b"


@pytest.mark.parametrize("offset", [86400, -1])
def test_a_jitdump_from_a_time_namespace(root, offset):
    seen = run(root, f"dump=monotonic {TURNS}", namespaces=["--time", f"--monotonic={offset}"])
    assert seen == {"a": {"a"}, "b": {"b"}}


@pytest.mark.parametrize("clock", ["realtime", "tsc"])
def test_a_jitdump_with_another_clock_is_read_like_a_map(root, clock):
    seen = run(root, f"dump={clock} {TURNS} run=b run=b")
    assert seen["a"] <= {"a", None} and seen["b"] - {None} == {"b"}


def start_paused(machine, *words):
    process = machine.start(*words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    process.stdout.readline()
    return process


def proceed(process):
    process.stdin.write(b"\n")
    process.stdout.readline()


def start_jvm(root, steps):
    """Any process that maps a libjvm.so is taken to write its maps whole."""
    library = root.directory / "libjvm.so"
    root.run("gcc", "-shared", "-xc", "/dev/null", "-o", library)
    return start_paused(root, *command(root, steps, "export LD_PRELOAD=./libjvm.so"))


def test_a_jvms_second_map_corrects_its_first(root):
    process = start_jvm(root, "emit=1 write=unloaded emit=2 pause run=a pause write=loaded pause")
    capture = JsonCapture(root, "attach", process.pid)
    proceed(process)
    wait_until(lambda: any("unloaded" in line for line in capture.lines[:]))
    proceed(process)
    assert names(capture.stream()) == {"a": {"loaded"}}


def test_a_jvms_map_does_not_name_code_that_was_replaced_before_it(root):
    process = start_jvm(root, "emit=1 pause run=a pause emit=2 write=later pause")
    capture = JsonCapture(root, "attach", process.pid)
    proceed(process)
    seen_ns = wait_until(lambda: capture.events("Sample"))[-1]["time_ns"]
    wait_until(lambda: any(event["time_ns"] > seen_ns + 1.5e9
                           for event in capture.events("Progress")))
    proceed(process)
    assert names(capture.stream()) == {"a": {None}}


@pytest.mark.parametrize("operation", [OPEN, READ], ids=["opening", "reading"])
def test_a_map_that_hangs_holds_up_no_samples(root, operation):
    shutil.copy(root.workload("scripted_jit.c"), root.directory / "jit")
    with Fuse(root, {"perf-1.map": b"200000000 1000 late\n"}) as fuse:
        fuse.modified = 2**32
        fuse.hang(operation, "perf-1.map")
        script = f"mount --bind {fuse.path} /tmp; exec ./jit emit=1 pause run=a pause"
        process = start_paused(fuse, *NEW_PIDS, "sh", "-c", script)
        capture = JsonCapture(root, "attach", process.pid)
        proceed(process)
        fuse.await_unanswered()
        wait_until(lambda: len(capture.events("Sample")) > 100)
        fuse.recover()
        wait_until(lambda: any('"late"' in line for line in capture.lines[:]))
        assert names(capture.stream()) == {"a": {"late"}}
