"""A small recording costs little to read, whatever it holds."""

import resource

import pytest

from harness import expanding
from harness.reports import report
from harness.service import SANITIZED

REFUSAL = "expands far more than a real recording"


def within_limits():
    resource.setrlimit(resource.RLIMIT_CPU, (60 if SANITIZED else 10,) * 2)
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30,) * 2)


def run(machine, events, *arguments, status):
    path = expanding.save(machine.directory / "small.profd", events)
    assert path.stat().st_size < 200_000
    arguments = [path if argument == "FILE" else argument for argument in arguments]
    return machine.profctl(*arguments, status=status, preexec_fn=within_limits)


@pytest.mark.parametrize("events", [
    lambda: expanding.deep_stacks(40_000),
    lambda: expanding.deep_stacks(200, lines=256),
], ids=["deep stacks", "inlined functions"])
def test_what_would_fill_the_memory_is_refused(machine, events):
    assert REFUSAL in run(machine, events(), "report", "FILE", status=1).stderr


def test_samples_are_refused_only_by_a_view_that_must_keep_each(machine):
    events = expanding.many_samples(15_000_000)
    assert REFUSAL in run(machine, events, "report", "FILE", "--by", "time", status=1).stderr
    assert "15,000,001 samples" in machine.profctl("report", "small.profd",
                                                   preexec_fn=within_limits).stdout


@pytest.mark.parametrize("command, status", [
    ("report FILE", 1), ("annotate FILE f", 1), ("diff FILE FILE", 2), ("symbolize FILE -o out", 1),
    ("export FILE --format compact -o out", 1), ("export FILE --format pprof -o out", 1)])
def test_every_command_refuses_what_would_keep_it_busy(machine, command, status):
    events = expanding.many_epochs(100_000)
    assert REFUSAL in run(machine, events, *command.split(), status=status).stderr


def test_a_refused_recording_opens_once_it_is_unpacked(machine):
    run(machine, expanding.many_epochs(36_000), "report", "FILE", status=1)
    machine.run("zstd", "-d", "small.profd", "-o", "bare")
    assert report(machine, "bare")["recording"]["samples"] == 2


@pytest.mark.parametrize("events", [
    lambda: expanding.many_epochs(20_000, threads=100_000),
    lambda: expanding.many_uses_of_a_long_name(150_000),
], ids=["epochs of many threads", "a long name"])
def test_within_the_limits_time_grows_no_faster_than_the_file(machine, events):
    assert "2 samples" in run(machine, events(), "report", "FILE", status=0).stdout


@pytest.mark.parametrize("options", [
    pytest.param({"lines": 100}, id="rows"),
    pytest.param({"name": "n" * 100_000}, id="text", marks=pytest.mark.slow)])
def test_a_table_that_would_fill_the_memory_is_refused(machine, options):
    events = expanding.deep_tree(40, **options)
    result = run(machine, events, "report", "FILE", "--top-down", status=1)
    assert "too large to hold" in result.stderr


def test_samples_that_wait_for_their_names_are_written_piece_by_piece(machine):
    events = expanding.many_samples(70_000, depth=4000, final=False)
    run(machine, events, "export", "FILE", "--format", "qperfstream", "-o", "/dev/null", status=0)
