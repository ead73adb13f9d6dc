"""What --off-cpu records of wakers and --syscalls of files, on a program with known answers."""

import collections
import os
import subprocess
from pathlib import Path

import pytest

from harness import Machine, wait_until
from harness.captures import JsonCapture, await_greeting, descendants
from harness.service import ALICE, BOB, ROOT, Service

ROUNDS = 20
STALL_NS = 300_000_000


def start_reader(machine, user, source, *wrapper):
    """A process that is blocked in a read of one byte."""
    process = machine.start(*wrapper, machine.workload("causes.c"), "input", stdin=source,
                            **user.options)
    wait_until(lambda: "pipe" in Path(f"/proc/{process.pid}/wchan").read_text())
    return process


def ended_wait(stream, function):
    """The cause of the last wait in that function."""
    return stream.samples("off-cpu", function)[-1].cause


def test_a_locks_holder_has_its_whole_stack_and_every_waiters_wait(root):
    stream = root.record("run", "--off-cpu", "--no-clock", "--", root.workload("causes.c"), "lock")
    first, *later = [wait for wait in stream.samples("off-cpu", "lookup")
                     if wait.cause and "futex_wait" in wait.names][:3]
    waker = first.cause
    # The holder woke only the first. A busy machine may have made the others wait far longer.
    assert len(later) == 2 and all(wait.cause.id == waker.id for wait in later
                                   if wait.time_ns - first.time_ns < STALL_NS)
    assert (waker.kind, waker.thread, waker.end) == ("thread", "janitor", "root")
    assert waker.tid == stream.samples("off-cpu", "rebuild_cache")[0].tid
    assert waker.names[waker.names.index("tidy") + 1] == "rebuild_cache"
    assert waker.frames[-1].binary == "[kernel]"

    naps = [sample.cause for sample in stream.samples("off-cpu", "nap")
            if sample.cause and "hrtimer_nanosleep" in sample.names]
    assert {(cause.kind, cause.thread, cause.stack) for cause in naps} == {("timer", None, 0)}
    assert not any(sample.cause for sample in stream.samples("runnable"))


@pytest.mark.slow
def test_a_waker_has_the_name_that_its_runtime_gives_it(root):
    program = ("import queue, threading, time\njobs = queue.SimpleQueue()\n"
               "def feed():\n  while True: time.sleep(0.02); jobs.put(1)\n"
               "threading.Thread(target=feed, name='feeder-of-the-queue').start()\n"
               "print(flush=True)\nwhile True: jobs.get()")
    target = root.start("/usr/bin/python3", "-S", "-c", program, stdout=subprocess.PIPE)
    target.stdout.readline()
    capture = JsonCapture(root, "attach", target.pid, "--off-cpu", "--no-clock")

    def wakers():
        names = {cause.get("name") for cause in capture.events("Cause")}
        return [text["text"] for text in capture.events("String") if text["id"] in names]
    wait_until(lambda: "feeder-of-the-queue" in wakers())
    capture.stream()


def test_a_packet_is_an_interrupts_work_and_not_its_senders(root):
    stream = root.record("run", "--off-cpu", "--no-clock", "--", root.workload("causes.c"),
                         "loopback")
    waker = ended_wait(stream, "receive")
    assert (waker.kind, waker.thread, waker.stack) == ("interrupt", "NET_RX", 0)


@pytest.mark.parametrize("caller, writer, expected", [
    (ALICE, ALICE, ("outsider", "echo")), (ALICE, BOB, ("hidden", None)),
    (ROOT, BOB, ("outsider", "echo"))], ids=["own", "another user's", "for root"])
def test_a_waker_outside_the_session(root, caller, writer, expected):
    with Service(root) as service:
        reader = start_reader(root, ALICE, subprocess.PIPE)
        client = service.connect(caller)
        client.start(reader.pid, off_cpu=True)
        client.read_until('"Stack"')
        root.run("echo", stdout=reader.stdin, **writer.options)
        stream = client.read_to_end()
    waker = ended_wait(stream, "receive")
    assert (waker.kind, waker.thread, waker.stack) == (*expected, 0)
    if waker.kind == "hidden":
        assert (waker.pid, waker.tid) == (0, 0)
        assert "echo" not in [event["text"] for event in stream.of_type("String")]


def test_a_session_can_do_without_wakers(root):
    with Service(root) as service:
        reader = start_reader(root, ROOT, subprocess.PIPE)
        client = service.connect()
        client.start(reader.pid, off_cpu=True, wakers=False)
        reader.communicate(b"\n")
        stream = client.read_to_end()
    assert stream.samples("off-cpu", "receive") and not stream.of_type("Cause")


def test_a_caller_in_a_pid_namespace_is_told_no_name_from_outside_it(root):
    with Service(root) as service:
        script = (f"exec 3<&0; {root.workload('causes.c')} input <&3 & "
                  f"exec profctl attach $! --socket {service.path} --off-cpu -o inside.profd")
        capture = root.start("unshare", "-pf", "--mount-proc", "sh", "-c", script, text=True,
                             stdin=subprocess.PIPE, stderr=subprocess.PIPE,
                             stdout=subprocess.DEVNULL)
        await_greeting(capture)
        wait_until(lambda: reader_is_blocked(capture.pid))
        capture.communicate("\n", 60)
    assert ended_wait(root.read("inside.profd"), "receive").kind == "hidden"


def reader_is_blocked(ancestor):
    return any("pipe" in Path(f"/proc/{pid}/wchan").read_text() for pid in descendants(ancestor))


@pytest.fixture(scope="module")
def calls(prefix):
    """By path: the name and the result of each call, and whether that is bytes."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    with Machine(prefix) as machine:
        stream = machine.record("run", "--syscalls", "--no-clock", "--",
                                machine.workload("causes.c"), "files")
        assert b"confidential" not in machine.run("zstd", "-dc", "capture.profd", text=False).stdout
    found = collections.defaultdict(list)
    for sample in stream.samples("syscalls"):
        if cause := sample.cause:
            found[cause.thread.removeprefix(f"{machine.directory}/")].append(
                (sample.label, sample.result if cause.moves_bytes else None))
    return found


def test_a_reused_descriptor_names_the_file_that_it_has_then(calls):
    assert calls["big.dat"] == ROUNDS * [("openat", None), ("write", 1 << 16), ("close", None)]
    assert calls["small.log"] == (ROUNDS * [("openat", None), ("write", 100), ("close", None)]
                                  + [("openat", None), ("sendfile", 7)])


def test_a_call_keeps_its_file_though_the_descriptor_is_replaced_meanwhile(calls):
    assert calls["ledger.db"].count(("flock", None)) == 3
    assert ("flock", None) not in calls["decoy"]


def test_a_file_that_is_renamed_has_its_new_path_at_once(calls):
    assert calls["draft"][1:] == [("write", 1)] and calls["final"] == [("write", 2)]


def test_a_file_without_a_path_has_its_kind(calls):
    assert [calls[name] for name in ("[pipe]", "[eventfd]", "[memfd:scratch]", "[socket UNIX]")] \
        == [[("write", 12)], [("write", 8)], [("write", 9)], [("sendto", 10)]]
    assert ("flock", None) in calls["ledger.db"] and ("write", 13) in calls[r"odd\x1b[2J\x0a<b>"]


def test_a_path_crosses_mounts_and_a_very_long_one_loses_its_start(calls):
    assert calls["/dev/zero"] == [("openat", None), ("read", 11)]
    [long] = [name for name in calls if name.endswith("/deep")]
    assert long == "/".join(["...", *(200 * letter for letter in "cdef"), "deep"])


def test_a_call_that_is_blocked_throughout_has_its_path(root):
    os.mkfifo(root.directory / "orders")
    with open(root.directory / "orders", "r+b", buffering=0) as fifo:
        reader = start_reader(root, ROOT, fifo)
        stream = root.record("attach", reader.pid, "--syscalls", "-d", "10ms")
    [call] = stream.samples("syscalls")
    assert (call.label, call.cause.thread) == ("read", f"{root.directory}/orders")
