"""What a capture says of itself: its length, its CPU time, its pauses, stacks and notices."""

import re
import signal

import pytest

from harness import wait_until
from harness.captures import Capture, JsonCapture, let_burn, start_daemon
from harness.reports import report
from harness.service import use_as_worker
from harness.synthetic import MS, Synthetic
from harness.unpack import page_description


@pytest.fixture
def session(anyone):
    """A flight recorder on one busy thread, which has run for a while."""
    start_daemon(anyone)
    target = anyone.start(anyone.workload("inlined_calls.c"), 60000)
    number = int(anyone.profctl("attach", target.pid, "--detach", "--keep", "1m").stdout)
    let_burn(target, 0.7)
    return number, target


def assert_cpu_time_is_that_of_the_samples(header):
    assert header["sampled_time_ns"] > 0
    assert header["cpu_time_ns"] == pytest.approx(header["sampled_time_ns"], rel=0.2, abs=30 * MS)


def test_a_late_watch_counts_from_its_own_start(anyone, session):
    number, target = session
    anyone.profctl("session", "drain", number)
    let_burn(target, 0.3)
    watch = Capture(anyone, "session", "watch", number, "-o", "late.profd")
    let_burn(target, 0.3)
    watch.finish(signal.SIGINT)

    stream, header = anyone.read("late.profd"), report(anyone, "late.profd")["recording"]
    features, opening = stream.events[:2]
    assert (features["type"], opening["type"]) == ("Features", "Epoch")
    assert 600 * MS < opening["time_ns"] <= stream.samples()[0].time_ns
    assert (header["start_ns"], header["end_ns"]) == (0, stream.end["time_ns"] - opening["time_ns"])
    assert_cpu_time_is_that_of_the_samples(header)
    text = anyone.profctl("report", "late.profd").stdout
    assert watch.stderr.splitlines()[0] in text

    middle = stream.samples()[len(stream.samples()) // 2].time_ns
    early = anyone.profctl("export", "late.profd", "--format", "json", "--to",
                           f"{(middle - opening['time_ns']) // 1000}us").stdout
    assert early.count('"Sample"') == pytest.approx(len(stream.samples()) // 2, abs=1)


def test_a_late_watch_and_a_window_hold_only_their_part_of_a_wait(anyone):
    start_daemon(anyone)
    sleeper, clock = anyone.start("sleep", 120), anyone.start(anyone.workload("shares.c"), 120)
    number = int(anyone.profctl("attach", f"{sleeper.pid},{clock.pid}", "--off-cpu", "--detach",
                                "--keep", "1m").stdout)
    let_burn(clock, 0.3)
    watch = Capture(anyone, "session", "watch", number, "-o", "late.profd")
    let_burn(clock, 0.1)
    watch.finish(signal.SIGINT)
    anyone.profctl("session", "save", number, "--last", "130ms", "-o", "window.profd")
    for name in "late.profd", "window.profd":
        found = report(anyone, name, "--event", "off-cpu", "--process", sleeper.pid)
        length_ns = found["recording"]["end_ns"]
        assert 0.8 * length_ns < found["tables"][0]["weight"] <= length_ns, name


def test_a_saved_window_states_its_own_cpu_time(anyone, session):
    number, target = session
    let_burn(target, 0.8)
    for last in "1m", "700ms":
        saved = anyone.profctl("session", "save", number, "--last", last, "-o", "window.profd")
        assert "CPU time unsampled" in saved.stderr
        header = report(anyone, "window.profd")["recording"]
        assert_cpu_time_is_that_of_the_samples(header)
    assert header["end_ns"] == 700 * MS


def test_pauses_reach_watchers_late_watchers_and_windows(anyone, session):
    number, _ = session
    early = JsonCapture(anyone, "session", "watch", number)
    early.await_samples(5)
    anyone.profctl("session", "pause", number)
    wait_until(lambda: early.events("Pause"))
    late = JsonCapture(anyone, "session", "watch", number)
    wait_until(lambda: late.events("Pause"))
    anyone.profctl("session", "resume", number)
    early.await_samples(5)
    late.await_samples(5)
    saved = anyone.profctl("session", "save", number, "-o", "window.profd")
    assert re.search(r", of which [\d.]+ m?s paused", saved.stderr)

    for stream in early.stream(), late.stream(), anyone.read("window.profd"):
        order = "".join({"Sample": "s", "Pause": "(", "Resume": ")"}.get(event["type"], "")
                        for event in stream.events)
        assert re.fullmatch(r"s*\(+\)s+", order), order
        times = [event["time_ns"] // 1000 for event in stream.events if "time_ns" in event]
        assert times == sorted(times)


def test_waits_without_stacks_come_with_the_remedy(anyone):
    forks = "for i in $(seq 20); do (:); done"
    result = anyone.profctl("run", "--off-cpu", "--", "sh", "-c", forks)
    assert ("For the stacks of waits, run as root" in result.stderr) != anyone.privileged


def test_a_worker_that_starts_late_keeps_the_waits_from_before(anyone):
    use_as_worker(anyone, f"/bin/sleep 0.5; exec {anyone.prefix}/libexec/profd/profd-worker")
    start_daemon(anyone)
    stream = anyone.record("run", "--capture", "perf", "--no-clock", "--off-cpu", "sleep",
                           0.1)
    assert stream.weight("off-cpu") >= 90 * MS


def test_a_capture_to_a_file_states_its_exact_totals(anyone):
    result = anyone.profctl("run", "-o", "faults.profd", "-e", "page-faults/period=1/", "true")
    [line] = re.findall(r"^page-faults\S*: [\d,]+ counted.*", result.stderr, re.M)
    assert line in anyone.profctl("report", "faults.profd").stdout


def test_each_event_has_its_own_share_of_whole_stacks(machine):
    recording = Synthetic()
    for index in range(100):
        event = "off-cpu" if index >= 4 else "cpu-clock"
        recording.sample(index * MS, ["main", "work"], event=event, whole=index >= 3)
    path = recording.save(machine.directory / "mixed.profd")

    text = machine.profctl("report", path).stdout
    assert "25.0% whole stacks for cpu-clock, 100% for off-cpu\n" in text
    assert "75.0% of cpu-clock stacks end in code without unwind rules" in text
    events = report(machine, path)["recording"]["events"]
    assert [(event["whole_stacks"], event["stack_ends"]["no-rule"]) for event in events] \
        == [(1, 3), (96, 0)]
    page = page_description(machine.profctl("export", path, "--format", "html").stdout.encode())
    assert [(event["wholeStacks"], event["stacks"]) for event in page["events"]] \
        == [(1, 4), (96, 96)]


def test_a_flood_of_one_notice_hides_no_other(machine):
    recording = Synthetic()
    for index in range(1000):
        recording.notice(f"cannot read /opt/lib{index}.so: it is damaged")
    recording.notice("the flight recorder is full")
    recording.sample(0, ["main"])
    path = recording.save(machine.directory / "notices.profd")

    text = machine.profctl("report", path).stdout
    assert "/opt/lib4.so: it is damaged\n      and 995 more like that\nNote: the flight" in text
    header = report(machine, path)["recording"]
    assert len(header["notices"]) + header["notices_left_out"] == 1001


def test_a_process_is_described_to_late_watchers_and_in_every_copy(anyone, session):
    number, target = session
    anyone.profctl("session", "save", number, "--last", "100ms", "-o", "window.profd")
    anyone.profctl("symbolize", "window.profd", "-o", "named.profd")
    anyone.profctl("export", "named.profd", "--format", "compact", "--process", target.pid,
                   "-o", "part")
    late = JsonCapture(anyone, "session", "watch", number)
    late.await_samples(1)
    for stream in late.stream(), *map(anyone.read, ("window.profd", "named.profd", "part")):
        assert {(event["pid"], event["executable"]) for event in stream.of_type("Process")} \
            == {(target.pid, str(target.args[0]))}
