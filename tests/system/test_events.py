"""Counters, tracepoints, system calls, interrupts and waiting, against known numbers."""

import errno
import json
import os
import signal
import socket
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import wait_until
from harness.captures import JsonCapture, start_daemon, stat_fields

AMOUNTS = {"first": 6000, "second": 9000, "third": 12000}
CALLS = {function: amount // 3 for function, amount in AMOUNTS.items()}
FOUR_COUNTERS = ("-e", "page-faults/period=29/,minor-faults/period=31/", "-e",
                 "faults:u/period=37/,faults/period=41,name=other/")
HAS_PMU = any(Path("/sys/bus/event_source/devices").glob("*/events/cpu[-_]cycles"))


@pytest.fixture
def known(machine):
    return machine.workload("known_events.c")


def totals(stream):
    names = {event["id"]: event["name"] for event in stream.of_type("Attributes")}
    return {names[event["attributes"]]: event["value"] for event in stream.of_type("Counter")}


def test_four_counters_add_up_in_each_function(anyone, known):
    periods = {"page-faults": 29, "minor-faults": 31, "faults:u": 37, "other": 41}
    stream = anyone.record("run", *FOUR_COUNTERS, "--", known, "faults")
    for name, period in periods.items():
        assert {sample.weight for sample in stream.samples(name)} == {period}
        assert sum(AMOUNTS.values()) <= totals(stream)[name] <= sum(AMOUNTS.values()) + 300
        assert stream.whole_share(name) > 0.99
        for function, faults in AMOUNTS.items():
            assert stream.weight(name, function) == pytest.approx(faults, rel=0.02)


def test_bursts_of_faults_add_up_at_the_default_rate(anyone, known):
    stream = anyone.record("run", "--no-clock", "-e", "page-faults", "--", known, "faults")
    assert not stream.samples()
    assert ("counted in user code" in stream.stderr) == (
        stream.of_type("Attributes")[0]["exclude_kernel"])
    assert len(stream.samples("page-faults")) < sum(AMOUNTS.values()) / 4
    assert stream.weight("page-faults") == pytest.approx(totals(stream)["page-faults"], rel=0.2)
    assert stream.weight("page-faults") <= totals(stream)["page-faults"]
    for function, faults in AMOUNTS.items():
        assert stream.weight("page-faults", function) == pytest.approx(faults, rel=0.2)


def test_the_closing_table_keeps_what_a_counter_finds_among_busier_functions(root):
    burners = "".join(f"BURN({number})" for number in range(30))
    calls = "".join(f"burn{number}();" for number in range(30))
    (root.directory / "many.c").write_text(f"""
        #include <sys/mman.h>
        #define BURN(n) void burn##n(void) {{ for (long i = 0; i < 2e7; i++); }}
        {burners}
        #define TOUCH(name, pages) void name(char *at) \\
            {{ for (int i = 0; i < pages; i++) at[i << 16] = 1; }}
        TOUCH(most, 400) TOUCH(some, 50) TOUCH(few, 10)
        int main(void) {{
            char *at = mmap(0, 460 << 16, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(at, 460 << 16, MADV_NOHUGEPAGE);
            {calls} most(at); some(at + (400 << 16)); few(at + (450 << 16));
        }}""")
    root.run("gcc", "many.c", "-o", "many")
    table = root.profctl("run", "-e", "page-faults/period=5/", "--", "./many").stderr
    assert " most " in table and " some " in table and " few " not in table
    assert 10 < table.count(" burn") < 30


def test_only_small_perf_rings_lengthen_the_default_period_of_faults(anyone, known):
    anyone.run("prlimit", f"--memlock={1 << 20}", "profctl", "run", "-o", "small.profd", "-e",
               "page-faults,minor-faults/period=101/", "--", known, "faults")
    stream = anyone.read("small.profd")
    assert {s.weight for s in stream.samples("page-faults")} == {101 if anyone.privileged else 503}
    assert {s.weight for s in stream.samples("minor-faults")} == {101}


def test_a_counter_at_a_frequency_weighs_its_samples(anyone, known):
    stream = anyone.record("run", "--no-clock", "-e", "page-faults/freq=999/", "--", known,
                           "faults")
    weights = [sample.weight for sample in stream.samples("page-faults")]
    assert len(weights) < sum(AMOUNTS.values()) / 4
    assert len(set(weights)) > 1 and max(weights) > 10


@pytest.mark.parametrize("event", ["task-clock:pp", "task-clock/freq=999/P"])
def test_a_precise_event_has_the_same_stacks(anyone, known, event):
    stream = anyone.record("run", "--no-clock", "-e", event, "--", known, "work")
    samples = stream.samples(stream.of_type("Attributes")[0]["name"], "work")
    assert samples and {sample.end for sample in samples} == {"root"}
    if anyone.privileged:
        faults = [sample for sample in samples if "handle_mm_fault" in sample.names]
        assert faults and all(sample.names[-1] != "[kernel]" for sample in faults)


def test_threads_born_during_the_attach_count_once(anyone, known):
    target = anyone.start(known, "churn", stdout=-1)
    wait_until(lambda: len(list(Path(f"/proc/{target.pid}/task").iterdir())) > 20)
    capture = JsonCapture(anyone, "attach", target.pid, "--no-clock", "-e",
                          "page-faults/period=50/")
    target.send_signal(signal.SIGUSR1)
    threads = int(target.communicate()[0])
    stream = capture.stream(None)
    doubtful = any("began while" in event["message"] for event in stream.of_type("Error"))
    assert totals(stream)["page-faults"] <= threads * 104 + 50
    assert totals(stream)["page-faults"] >= threads * (90 if doubtful else 100)


@pytest.mark.skipif(not HAS_PMU, reason="needs a PMU")
def test_hardware_counters_add_up(anyone, known):
    stream = anyone.record("run", "-e", "instructions:u/period=1000003/,cycles/period=2000003/",
                           "-e", "branches:u/period=500009/,cycles:u/period=1500007/", "--", known,
                           "loops")
    total = totals(stream)["instructions:u"]
    assert stream.weight("instructions:u") == pytest.approx(total, rel=0.02)
    for name in ("cycles", "branches:u", "cycles:u"):
        assert stream.weight(name) == pytest.approx(totals(stream)[name], rel=0.05)
    for function, amount in AMOUNTS.items():
        assert stream.weight("instructions:u", function) == pytest.approx(
            total * amount / sum(AMOUNTS.values()), rel=0.02)


def test_system_calls_are_counted_by_caller(root, known):
    stream = root.record("run", "--syscalls", *FOUR_COUNTERS, "--", known, "calls")
    assert stream.whole_share("syscalls") > 0.999
    for function, count in CALLS.items():
        samples = stream.samples("syscalls", function)
        assert Counter(sample.label for sample in samples) == {"getppid": count,
                                                               "close": count // 2}
        assert {sample.result for sample in samples if sample.label == "close"} == {-errno.EBADF}


def test_system_calls_have_their_durations(root, known):
    stream = root.record("run", "--syscalls", "--", known, "sleeps")
    for function, away_ns in zip(AMOUNTS, map(int, stream.stdout.split())):
        sleeps = [sample.weight for sample in stream.samples("syscalls", function)
                  if sample.label == "clock_nanosleep"]
        assert len(sleeps) == 10
        assert AMOUNTS[function] * 10_000 <= sum(sleeps) <= away_ns * 1.05


def test_a_system_call_that_spans_the_capture_is_charged_for_all_of_it(root):
    sleeper, stopped = root.start("sleep", 120), root.start("sleep", 120)
    for process in sleeper, stopped:
        wait_until(lambda: "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text())
    stopped.send_signal(signal.SIGSTOP)
    wait_until(lambda: stat_fields(stopped.pid)[0] == "T")
    began_ns = time.monotonic_ns()
    stream = root.record("attach", f"{sleeper.pid},{stopped.pid}", "--syscalls", "-d", "300ms")
    [call] = stream.samples("syscalls")
    assert (call.pid, call.label, call.end) == (sleeper.pid, "clock_nanosleep", "root")
    assert any("nanosleep" in name for name in call.names if name)
    assert 0.9 * call.time_ns < call.weight < time.monotonic_ns() - began_ns


def test_a_system_call_that_began_before_the_capture_has_its_result(root):
    reader = root.start("cat", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    wait_until(lambda: "pipe_read" in Path(f"/proc/{reader.pid}/wchan").read_text())
    capture = JsonCapture(root, "attach", reader.pid, "--syscalls")
    wait_until(lambda: capture.events("Progress"))
    os.write(reader.stdin.fileno(), b"hello")
    reader.stdin.close()
    first = capture.stream(None).samples("syscalls")[0]
    assert (first.label, first.result) == ("read", 5)


def test_a_system_call_that_an_exit_cuts_short_has_not_failed(root):
    sleeper = root.start("sleep", 120)
    wait_until(lambda: "nanosleep" in Path(f"/proc/{sleeper.pid}/wchan").read_text())
    capture = JsonCapture(root, "attach", sleeper.pid, "--syscalls")
    wait_until(lambda: capture.events("Progress"))
    sleeper.kill()
    [call] = capture.stream(None).samples("syscalls")
    assert (call.label, call.result) == ("clock_nanosleep", 0)


def test_sleeps_are_charged_to_their_stacks(root, known):
    stream = root.record("run", "--off-cpu", *FOUR_COUNTERS, "--", known, "sleeps")
    assert stream.whole_share("off-cpu") == 1
    for function, away_ns in zip(AMOUNTS, map(int, stream.stdout.split())):
        blocked = stream.weight("off-cpu", function)
        assert blocked >= AMOUNTS[function] * 10_000 * 0.98
        assert blocked + stream.weight("runnable", function) >= away_ns * 0.98
        assert blocked <= away_ns * 1.02
    assert {sample.names[-1] for sample in stream.samples("off-cpu", "nap")} == {"__schedule"}


def test_time_on_and_off_the_cpu_adds_up_to_each_threads_life(root, known):
    stream = root.record("run", "--off-cpu", "-F", 4999, "--", "sh", "-c",
                         f"{known} sleeps; {known} loops; true")
    born = {event["tid"]: event["time_ns"] for event in stream.of_type("ThreadStart")
            if not event.get("existing")}
    lives = {event["tid"]: event["time_ns"] - born[event["tid"]]
             for event in stream.of_type("ThreadEnd") if event["tid"] in born}
    accounted = Counter()
    for sample in stream.all_samples:
        accounted[sample.tid] += sample.weight
    assert len(lives) == 6
    # No tick comes while a hypervisor has taken the CPU away. The summary reports that time.
    unsampled_ns = max(stream.end["cpu_time_ns"] - stream.end["sampled_time_ns"], 0)
    for tid, life_ns in lives.items():
        margin_ns = max(0.05 * life_ns, 5e6)
        assert life_ns - unsampled_ns - margin_ns < accounted[tid] < life_ns + margin_ns
    assert len(stream.of_type("ContextSwitch")) >= 2 * 30


def test_a_hung_process_shows_its_time_and_with_bpf_its_stacks(anyone, known):
    target = anyone.start(known, "hang")
    wait_until(lambda: [path.read_text().split()[2] for path in
                        Path(f"/proc/{target.pid}/task").glob("*/stat")] == ["S", "S"])
    stream = anyone.record("attach", target.pid, "--off-cpu", "-d", "300ms")
    by_thread = Counter()
    for sample in stream.samples("off-cpu"):
        by_thread[sample.tid] += sample.weight
    assert len(by_thread) == 2
    assert all(250e6 <= weight <= stream.end["time_ns"] for weight in by_thread.values())
    if anyone.privileged:
        assert stream.whole_share("off-cpu") == 1
        assert stream.samples("off-cpu", "hang") and stream.samples("off-cpu", "stuck_on_lock")
    else:
        assert {sample.end for sample in stream.samples("off-cpu")} == {"partial"}


def test_an_idle_process_gets_a_pointer_to_off_cpu(anyone):
    pid = anyone.start("sleep", "1d").pid
    wait_until(lambda: Path(f"/proc/{pid}/stat").read_text().split()[1:3] == ["(sleep)", "S"])
    assert "--off-cpu" in anyone.record("attach", pid, "-d", "500ms").stderr
    assert "--off-cpu" not in anyone.record("attach", pid, "--off-cpu", "-d", "500ms").stderr


def test_a_tracepoint_has_fields_and_stacks(root, known):
    stream = root.record("run", "-e", "sched:sched_process_exec,syscalls:sys_enter_close/period=2/",
                         "--", known, "calls")
    (started,) = stream.samples("sched:sched_process_exec")
    assert str(known) in started.values and started.pid in started.values
    assert totals(stream)["syscalls:sys_enter_close"] >= sum(CALLS.values()) // 2
    for function, count in CALLS.items():
        assert stream.weight("syscalls:sys_enter_close", function) == count // 2


def test_others_on_the_same_tracepoint_are_not_disturbed(root, known):
    event = "syscalls:sys_enter_getppid"
    mounts = Path("/proc/self/mounts").read_text()
    idle = JsonCapture(root, "attach", root.start("sleep", "100").pid, "-e", event)
    assert Path("/proc/self/mounts").read_text() == mounts
    script = (f"mount -t tracefs none /sys/kernel/tracing; perf stat -x, -o counted -e {event} "
              f"profctl run -o capture.profd -e {event} -- {known} calls")
    root.run("unshare", "-m", "sh", "-c", script)
    counted = int((root.directory / "counted").read_text().splitlines()[-1].split(",")[0])
    assert 0 <= counted - sum(CALLS.values()) < 10
    assert root.read("capture.profd").weight(event, "call") == sum(CALLS.values())
    assert not idle.stream().samples(event)


def test_interrupts_have_names_and_the_interrupted_stack(root, known):
    stream = root.record("run", "--irqs", "--", known, "loops")
    interrupts = stream.samples("hardirqs", "loop")
    # The clock is itself a timer interrupt.
    assert sum("timer" in sample.label for sample in interrupts) >= 0.9 * len(
        stream.samples(within="loop")) > 0
    assert all(sample.weight > 0 and sample.end == "root" for sample in interrupts)
    assert {sample.label for sample in stream.samples("softirqs")} & {"TIMER", "SCHED", "RCU"}


@pytest.mark.parametrize("option", ["--user-only", "--kernel-only"])
def test_one_side_of_the_kernel(root, known, option):
    stream = root.record("run", option, "-F", 4999, "--", known, "faults")
    in_kernel = {not sample.frames[-1].binary.startswith(("/", "[vdso"))
                 for sample in stream.samples(within="main")}
    assert in_kernel == {option == "--kernel-only"}


REFUSALS = [
    ("cs,faults,migrations,minor-faults,major-faults", 8, "at most 4"),
    ("page-fualts", 7, "did you mean 'page-faults'"),
    ("sched:sched_wakup", 7, "did you mean 'sched:sched_wakeup'"),
    ("sched_switch", 7, "did you mean 'sched:sched_switch'"),
    ("page-faults/period=0/", 6, "is zero"),
    ("page-faults/freq=100000000/", 5, "out of range"),
    ("page-faults/period=10", -32602, "closing slash"),
    ("page-faults,page-faults", -32602, "twice"),
    ("software/config=2/", -32602, "must be a PMU of the CPU's cores"),
    ("sched:sched_switch/filter=1/", -32602, "other than period, freq and name"),
    ("{cs,faults}", 11, "braces"),
] + ([] if HAS_PMU else [("page-faults,cycles", 9, "no PMU"), ("r11", 9, "no PMU")])


def test_bad_events_are_refused_by_name_and_leave_nothing_open(root):
    daemon = start_daemon(root)
    target = root.start("sleep", "100")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(root.env["PROFD_SOCKET"])
        answers = connection.makefile()

        def ask(method, **parameters):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.loads(answers.readline())

        def descriptors():
            return len(list(Path(f"/proc/{daemon.pid}/fd").iterdir()))

        ask("hello")
        before = descriptors()
        for events, code, words in REFUSALS:
            error = ask("start", pids=[target.pid], events=[events])["error"]
            assert error["code"] == code and words in error["message"], (events, error)
        wait_until(lambda: descriptors() <= before)


@pytest.mark.parametrize("anyone", ["ordinary"], indirect=True)
@pytest.mark.parametrize("options", [["--syscalls"], ["--irqs"], ["-e", "sched:sched_switch"],
                                     ["--kernel-only"], ["-e", "context-switches"]])
def test_what_needs_privileges_says_so(anyone, options):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 2:
        options = ["--syscalls"]
    result = anyone.profctl("run", *options, "--", "true", status=1)
    assert "run as root" in result.stderr and len(result.stderr.splitlines()) == 1
