"""What perf's users type works where it has a meaning, and otherwise names profctl's way."""

import pytest


@pytest.fixture
def busy(machine):
    return machine.start(machine.workload("shares.c"), 120)


def rates(stream):
    return {event["name"]: (event["frequency_hz"], event["period"])
            for event in stream.of_type("Attributes")}


def test_record_runs_a_command(anyone):
    stream = anyone.record("record", "-g", "--call-graph", "dwarf,8192", "-F", "1.5k",
                           anyone.workload("shares.c"), 0.1)
    assert stream.samples(within="burn_half") and rates(stream)["cpu-clock"][0] == 1500


def test_record_takes_the_time_of_a_sleep_beside_its_target(machine, busy):
    stream = machine.record("record", "-p", busy.pid, "--", "sleep", "0.1")
    assert stream.end["reason"] == "duration"
    assert {event["pid"] for event in stream.of_type("ThreadStart")} == {busy.pid}


def test_attach_takes_its_target_after_p(machine, busy):
    stream = machine.record("attach", "-p", busy.pid, "-d", "0S10MS")
    assert {event["pid"] for event in stream.of_type("ThreadStart")} == {busy.pid}


def test_a_count_is_the_period_of_events_without_a_rate(machine):
    stream = machine.record("record", "-c", 50, "-e", "page-faults,major-faults/period=7/",
                            "-e", "minor-faults/name=minor/", "true")
    periods = {name: period for name, (_, period) in rates(stream).items() if name != "cpu-clock"}
    assert periods == {"page-faults": 50, "major-faults": 7, "minor": 50}
    assert rates(machine.record("record", "-c", 4_000_000, "true"))["cpu-clock"][0] == 250


def test_readers_take_the_options_of_perf_report(machine):
    machine.profctl("run", "-e", "page-faults/period=1/", "-o", "a.profd",
                    machine.workload("shares.c"), 0.1)
    machine.profctl("run", "true")
    for theirs, ours in [
            ("report -i a.profd --stdio -e page-faults", "report a.profd --event page-faults"),
            ("report --no-children -i a.profd", "report a.profd"),
            ("annotate --stdio burn_half --input=a.profd", "annotate a.profd burn_half"),
            ("script -i a.profd", "export a.profd --format text")]:
        expected = machine.profctl(*ours.split()).stdout
        assert expected and machine.profctl(*theirs.split()).stdout == expected


def test_top_attaches_to_a_pid(machine, busy):
    for target in ([busy.pid], ["-p", busy.pid]):
        assert f"shares ({busy.pid})" in machine.profctl("top", *target, "-d", "50ms").stderr


def test_help_takes_a_command(machine):
    assert machine.profctl("help", "attach").stdout == machine.profctl("attach", "-h").stdout


@pytest.mark.parametrize("arguments, advice", [
    (["trace", "ls"], "--syscalls"),
    (["record", "-t", "12"], "report --thread"),
    (["record", "--no-inherit", "true"], "always followed"),
    (["record"], "one target"),
    (["record", "-p", "4194303", "--", "make"], "cannot follow the target"),
    (["record", "-F", "99", "-c", "1000000", "true"], "choose one of -F and -c"),
    (["attach", "-a"], "profctl system"),
    (["report", "-i", "a", "b"], "'b' is a second"),
    (["report", "--children"], "--sort total"),
    (["report", "--sort", "overhead,comm,dso,sym"], "--by command,binary,function"),
    (["annotate", "-s", "main"], "name without an option"),
    (["report", "--dsos=libc.so.6"], "--binary"),
])
def test_what_has_no_meaning_here_gets_advice(machine, arguments, advice):
    assert advice in machine.profctl(*arguments, status=2).stderr
