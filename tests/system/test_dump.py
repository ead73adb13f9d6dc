"""profctl dump."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import wait_until
from harness.captures import threads_of
from harness.service import ALICE, BOB, Service, Subject

# It ends as soon as every thread has shown a stack, however loaded the machine is.
PATIENT = ("-d", "100s")


def count_sleepers(pid):
    """One that was preempted as it went to sleep has the state S, but no wchan yet."""
    return sum(state == "S" and Path(f"/proc/{pid}/task/{tid}/wchan").read_text() != "0"
               for tid, state in threads_of(pid).items())


def start(machine, *command, sleepers):
    process = machine.start(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    wait_until(lambda: count_sleepers(process.pid) == sleepers)
    return process


def dump(machine, *arguments, **options):
    return json.loads(machine.profctl("dump", "--json", *arguments, **options).stdout)["groups"]


def tids(groups):
    return sorted(thread["tid"] for group in groups for thread in group["threads"])


def check_hung(groups, pid):
    assert tids(groups) == sorted(threads_of(pid))
    seen = {}
    for group in groups:
        own = next(frame for frame in group["stack"] if frame.get("file", "").endswith("/hung.c"))
        assert own["function"] in Path(own["file"]).read_text() and own["line"]
        key = (group["threads"][0]["thread"], own["function"], group["state"])
        seen[key] = len(group["threads"])
    assert list(seen.items())[:2] == [
        (("spinner", "spin", "running"), 1), (("pool", "await_job", "blocked"), 8)]
    # Groups of one size go by their ids, which may have wrapped around since the process began.
    assert sorted(list(seen.items())[2:]) == [
        (("hung", "main", "blocked"), 1), (("writer", "append", "blocked"), 1)]
    assert len(groups) == 4 and tids(groups[2:3]) < tids(groups[3:])


def test_every_thread_is_listed_once_with_its_stack(anyone):
    hung = start(anyone, anyone.workload("hung.c"), sleepers=10)
    check_hung(dump(anyone, hung.pid, *PATIENT), hung.pid)
    result = anyone.profctl("dump", hung.pid, *PATIENT)
    assert result.stdout.startswith("11 threads: 1 running, 10 blocked\n")
    assert re.search(r"^8 threads blocked: pool \((\d+, ){7}\d+\)\n(    .*\n)*"
                     r"    await_job  workloads/hung.c:14\n", result.stdout, re.M)
    assert ("sys_pause  [kernel]" in result.stdout) == anyone.privileged
    assert ("without BPF" in result.stderr) != anyone.privileged


def test_a_large_pool_lists_only_its_first_ids(machine):
    hung = start(machine, machine.workload("hung.c", "-DPOOL=20"), sleepers=22)
    text = machine.profctl("dump", hung.pid, *PATIENT).stdout
    assert re.search(r"^20 threads blocked: pool \((\d+, ){11}\d+ and 8 more\)$", text, re.M), text


def test_blocked_threads_have_whole_stacks_while_another_keeps_mapping(root):
    hung = start(root, root.workload("hung.c", "-DPOOL=100", "-DMAPS"), sleepers=102)
    pool = [group for group in dump(root, hung.pid, *PATIENT)
            if group["threads"][0]["thread"] == "pool"]
    assert len(tids(pool)) == 100 and {group["end"] for group in pool} == {"root"}


def test_blocked_threads_are_not_woken(anyone):
    def switches():
        return {tid: re.findall(r"ctxt_switches:\s+(\d+)", Path(f"/proc/{tid}/status").read_text())
                for tid, state in threads_of(hung.pid).items() if state == "S"}

    hung = start(anyone, anyone.workload("hung.c"), sleepers=10)
    # A thread is marked as asleep a moment before it leaves its CPU, which a dump waits for.
    dump(anyone, hung.pid, *PATIENT)
    before = switches()
    dump(anyone, hung.pid, *PATIENT)
    assert switches() == before


def test_a_stopped_process_stays_stopped(root):
    hung = start(root, root.workload("hung.c"), sleepers=10)
    hung.send_signal(signal.SIGSTOP)
    wait_until(lambda: set(threads_of(hung.pid).values()) == {"T"})
    groups = dump(root, hung.pid, *PATIENT)
    assert tids(groups) == sorted(threads_of(hung.pid))
    assert all(group["state"] == "blocked" and group["stack"] for group in groups)
    assert set(threads_of(hung.pid).values()) == {"T"}


def test_a_thread_without_a_stack_is_listed_with_the_reason(anyone):
    hung = start(anyone, anyone.workload("hung.c"), sleepers=10)
    assert tids(dump(anyone, hung.pid, "-d", "1ms")) == sorted(threads_of(hung.pid))
    groups = anyone.profctl("dump", hung.pid, "-d", "1ms").stdout.split("\n\n")[1:]
    assert sum(int(group.split()[0]) for group in groups) == 11
    assert all(re.match(r".*\n    (\(no stack: \w|[^(])", group) for group in groups)


# Each thread arrives on the line where it stays, so the output means that all are in place.
PYTHON = """import os, threading
def await_order():
    arrived.append(1); gate.acquire()
def crunch():
    while True: len(arrived) == 4 and arrived.append(os.write(1, b"ready\\n"))
arrived, gate = [], threading.Lock()
gate.acquire()
for work in await_order, await_order, await_order, crunch:
    threading.Thread(target=work).start()
arrived.append(1); os.read(0, 1)
"""


def test_python_frames_have_their_lines(root):
    (root.directory / "shop.py").write_text(PYTHON)
    python = start(root, "/usr/bin/python3", "-S", "shop.py", sleepers=4)
    groups = dump(root, python.pid, *PATIENT)
    assert tids(groups) == sorted(threads_of(python.pid))
    *blocked, running = sorted((frame["function"], frame.get("line"))
                               for group in groups for _ in group["threads"]
                               for frame in group["stack"]
                               if frame["binary"].endswith("shop.py"))
    assert blocked == [("<module>", 10), *3 * [("await_order", 3)]], groups
    # CPython gives the jump that closes this loop no line.
    assert running in [("crunch", 5), ("crunch", None)], groups


def test_descendants_are_included_and_names_stay_text(machine):
    script = r'printf "a\033[2J" >/proc/self/comm; cat <&3 & echo; wait'
    shell = start(machine, "sh", "-c", f"exec 3<&0; {script}", sleepers=1)
    text = machine.profctl("dump", shell.pid, *PATIENT).stdout
    assert text.startswith("2 threads") and "\033" not in text
    assert rf"a\x1b[2J ({shell.pid} of pid {shell.pid})" in text


def test_the_service_dumps_only_a_users_own_process(root):
    with Service(root) as service:
        hung = Subject(root, ALICE, program=root.workload("hung.c"))
        wait_until(lambda: list(threads_of(hung.pid).values()).count("S") == 10)
        arguments = hung.pid, "--socket", service.path, *PATIENT
        check_hung(dump(root, *arguments, **ALICE.options), hung.pid)
        assert not root.profctl("dump", *arguments, status=1, **BOB.options).stdout


@pytest.mark.parametrize("words, status, said", [
    ([], 2, "give one name"), (["a", "b"], 2, "give one name"),
    (["no-such-program"], 1, "no-such-program")])
def test_bad_targets_are_explained(machine, words, status, said):
    assert said in machine.profctl("dump", *words, status=status).stderr
