"""profctl export, and the other tools that must read it and give our numbers."""

import collections
import json
import os
import pathlib
import pty
import re
import shutil
import subprocess
import time

import pytest

from harness import BUILD, SOURCE, Stream, wait_until
from harness.pprof import pprof, pprof_numbers
from harness.reports import (costs, fold_stream, folded, mixed_recording, report, rows,
                             small_recording)
from harness.synthetic import HOSTILE_NAMES, MS, Synthetic, hostile_recording

FORMATS = ["folded", "json", "text", "pprof", "firefox", "qperfstream", "compact", "html", "svg"]


@pytest.fixture
def mixed(machine):
    return mixed_recording(machine.directory / "mixed.profd")


@pytest.fixture
def server(machine):
    """Several epochs and events, with inlining, recursion and code without names."""
    path = machine.directory / "server.profd"
    with path.open("wb") as out:
        machine.run(BUILD / "tests/bench/synthesize", "-a", "-e", 700, 2000, stdout=out)
    return path


def export(machine, recording, form, *options):
    machine.profctl("export", recording, "--format", form, "-o", f"export.{form}", *options)
    return machine.directory / f"export.{form}"


def our_numbers(machine, recording, *options):
    """Self and total of each name, whatever its binary."""
    selves, totals = collections.Counter(), collections.Counter()
    for stack, weight in folded(machine, recording, *options).items():
        names = stack.split(";")[1:]
        selves[names[-1]] += weight
        totals.update(dict.fromkeys(names, weight))
    return {name: [selves[name], total] for name, total in totals.items()}


def test_folded_lines(machine):
    assert folded(machine, small_recording(machine.directory / "small.profd")) == {
        "helper;start;compress": 1, "helper;start;compress;memcpy": 49,
        "main;main;serve;memcpy": 20, "main;main;serve;parse;parse": 30}


def test_folded_weights_suit_the_event(machine, mixed):
    assert folded(machine, mixed) == {"main;main;compute": 100}
    assert folded(machine, mixed, "--event", "page-faults") == {"main;main;allocate": 700}
    assert folded(machine, mixed, "--event", "off-cpu", "--to", "600ms") == {
        "main;main;nap;sleep;schedule": 500_000}
    assert folded(machine, mixed, "--call", "read") == {"main;main;load;read;read": 2500,
                                                        "main;main;poll;read;read": 2550}


def test_folded_weighs_samples_across_a_change_of_rate(machine):
    recording = Synthetic()
    recording.sample(MS, ["fast"])
    recording._put(2, recording.event("cpu-clock"), 0, "cpu-clock", 0, 0, 0, 100, 0, 0)
    recording.sample(11 * MS, ["slow"], weight=10 * MS)
    path = recording.save(machine.directory / "rates.profd")
    assert folded(machine, path) == {"main;fast": 1, "main;slow": 10}


def test_folded_weighs_samples_of_a_slowed_clock_though_they_are_merged(machine):
    recording = Synthetic()
    for number, (name, weight_ms) in enumerate([("mixed", 1), ("mixed", 5), ("even", 2)]):
        recording.sample((number + 1) * 10 * MS, [name], weight=weight_ms * MS)
    path = recording.save(machine.directory / "slowed.profd")
    assert folded(machine, path) == {"main;mixed": 6, "main;even": 2}


def test_merged_calls_keep_their_names_files_and_lengths_apart(machine):
    recording = Synthetic()
    calls = [("read", "/a", 1), ("read", "/b", 2), ("write", "/a", 4), ("read", "/a", 8)]
    for number, (call, file, length_ms) in enumerate(calls):
        recording.sample((number + 1) * 10 * MS, ["io"], event="syscalls", weight=length_ms * MS,
                         call=call, cause=recording.cause("file", file))
    path = recording.save(machine.directory / "calls.profd")
    assert folded(machine, path) == {"main;io;read": 11_000, "main;io;write": 4000}
    assert folded(machine, path, "--by", "path") == {
        "main;/a;io;read": 9000, "main;/b;io;read": 2000, "main;/a;io;write": 4000}
    assert folded(machine, path, "--min-duration", "5ms") == {"main;io;read": 8000}


def test_a_real_profile_reads_the_same_in_every_view(machine):
    stream = machine.record("run", "--user-only", "--", machine.workload("shares.c"), 0.2)
    expected = fold_stream(stream)
    lines = folded(machine, "capture.profd")
    assert sum(lines.values()) == len(stream.samples()) > 50
    assert {stack: lines[stack] for stack in expected} == expected
    assert (costs(machine, "capture.profd")["burn_half"][1]
            == len(stream.samples(within="burn_half")))


@pytest.mark.parametrize("options", [
    ["--from", "100ms", "--to", "300ms"], ["--thread", "worker-0", "--event", "syscalls"],
    ["--function", "step_609", "--exclude-binary", "server", "--to", "200ms"]])
def test_a_selection_is_exported_as_a_recording_of_its_own(machine, server, options):
    part = export(machine, server, "compact", *options)
    for event in ["syscalls"] if "--event" in options else ["cpu-clock", "off-cpu", "syscalls"]:
        assert (folded(machine, part, "--event", event)
                == folded(machine, server, *options, "--event", event) != {})
    stream = Stream(export(machine, server, "json", *options).read_text())
    header = report(machine, part)["recording"]
    assert len(stream.all_samples) == stream.end["samples"] == header["samples"] < 2000
    assert stream.end["named_frames"] == header["named_frames"]
    times = [event["time_ns"] for event in stream.events if "time_ns" in event]
    assert times == sorted(times)


def test_a_selection_leaves_out_the_exact_totals_of_the_whole(machine):
    path = SOURCE / "tests/data/version-1.profd"
    assert '"Counter"' in export(machine, path, "json").read_text()
    assert '"Counter"' not in export(machine, path, "json", "--thread", "*").read_text()


def test_text_is_as_perf_script_prints(machine, mixed):
    assert export(machine, mixed, "text", "--event", "syscalls").read_text().startswith(
        "main  100/100 [000] 0.001000:       1000 syscalls: read = 0\n"
        "\t            5000 read+0x0 (/lib/libc.so.6)\n"
        "\t            4000 load+0x0 (/bin/server)\n"
        "\t            1000 main+0x0 (/bin/server)\n\n")


def test_text_has_the_fields_of_tracepoints(machine):
    path = SOURCE / "tests/data/version-1.profd"
    name = next(event["name"] for event in report(machine, path)["recording"]["events"]
                if ":" in event["name"])
    assert "delta=-5 " in export(machine, path, "text", "--event", name).read_text()


def test_hostile_names_stay_text(machine):
    path = hostile_recording(machine.directory / "hostile.profd")
    shown = list(HOSTILE_NAMES.values())
    assert set(folded(machine, path)) == {"{0};main;{0}".format(name.replace(";", ":"))
                                          for name in shown}
    text = export(machine, path, "text").read_text()
    assert [block.count("\n") for block in text.split("\n\n")] == len(shown) * [2] + [0]
    assert "\033" not in text
    threads = json.loads(export(machine, path, "firefox").read_text())["threads"]
    assert [thread["name"] for thread in threads] == shown


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_takes_empty_and_odd_recordings(machine, form):
    idle = Synthetic()
    idle.event("cpu-clock")
    export(machine, idle.save(machine.directory / "idle.profd"), form)
    assert export(machine, SOURCE / "tests/data/version-1.profd", form).stat().st_size


@pytest.mark.parametrize("form", FORMATS)
def test_an_export_says_what_it_lacks(machine, mixed, form):
    def said(recording, *options):
        return machine.profctl("export", recording, "--format", form, "-o", "out", *options).stderr

    assert "cut short" in said(small_recording(machine.directory / "cut.profd", complete=False))
    assert said(mixed, "--event", "syscalls") == ""
    if form in ("folded", "text", "firefox", "svg"):
        assert "here cpu-clock; --event chooses another: page-faults, syscalls" in said(mixed)
    else:
        assert said(mixed) == ""


def test_a_refused_export_harms_no_file(machine, mixed):
    before = mixed.read_bytes()
    assert "being read" in machine.profctl("export", mixed, "--format", "json", "-o", mixed,
                                           status=1).stderr
    assert "choose a --format" in machine.profctl("export", "-o", mixed, status=2).stderr
    assert "folded" in machine.profctl("export", "--format", "png", "-o", mixed, status=2).stderr
    small = small_recording(machine.directory / "small.profd")
    machine.profctl("export", small, "--format", "text", "--thread", "x", "-o", mixed, status=1)
    bare = Synthetic().save(machine.directory / "bare.profd", complete=False)
    assert "nothing to export" in machine.profctl("export", bare, "--format", "html", "-o", mixed,
                                                  status=1).stderr
    assert mixed.read_bytes() == before
    assert "cannot write no/x.folded" in machine.profctl("export", mixed, "-o", "no/x.folded",
                                                         status=1).stderr


def test_a_long_export_shows_progress_on_a_terminal(machine, mixed):
    """It is made long by a named pipe that nobody reads at first."""
    terminals = {}
    for form in FORMATS:
        os.mkfifo(machine.directory / form)
        terminals[form], theirs = pty.openpty()
        export = machine.start("profctl", "export", mixed, "--format", form, "-o", form,
                               "--event", "cpu-clock", stderr=theirs)
        os.close(theirs)
        wait_until(lambda: "(profctl) S" in pathlib.Path(f"/proc/{export.pid}/stat").read_text())
    time.sleep(0.6)
    for form, terminal in terminals.items():
        assert (machine.directory / form).read_bytes()
        shown = b""
        with open(terminal, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
        assert re.fullmatch(rb"(\rExporting: \d+%)+\r\x1b\[K", shown), form


@pytest.mark.slow
def test_pprof_gives_our_numbers(machine, server):
    path = export(machine, server, "pprof")
    assert pprof_numbers(machine, path, "-sample_index=samples") == our_numbers(machine, server)
    assert (pprof_numbers(machine, path, "-sample_index=page-faults")
            == our_numbers(machine, server, "--event", "page-faults"))
    assert (pprof_numbers(machine, path, "-sample_index=samples", "-tagfocus=thread=worker-0")
            == our_numbers(machine, server, "--thread", "worker-0"))
    assert (pprof_numbers(machine, path, "-unit=ns")["step_609"]
            == list(costs(machine, server, unit="weight")["step_609"]))
    line = "/src/server/part30.c:452"
    own, total = costs(machine, server, "--by", "line")[line]
    by_line = pprof_numbers(machine, path, "-sample_index=samples", "-lines")
    assert [cost for name, cost in by_line.items() if name.endswith(line)] == [[own, total]]
    top = pprof(machine, path, "-top")
    assert top.startswith(f"File: server\nBuild ID: {1:040}\nType: cpu\n") and "(inline)" in top


@pytest.mark.slow
def test_pprof_reads_hostile_names(machine):
    path = export(machine, hostile_recording(machine.directory / "hostile.profd"), "pprof")
    assert set(pprof_numbers(machine, path)) == {"main", *HOSTILE_NAMES.values()}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("readers")
    for name in ("package.json", "package-lock.json"):
        shutil.copy(SOURCE / "tests/readers" / name, directory)
    subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=directory,
                   check=True)
    return directory / "node_modules"


def speedscope_numbers(machine, packages, path):
    return json.loads(machine.run("node", SOURCE / "tests/readers/speedscope.js",
                                  packages / "speedscope/dist/release", path).stdout)


@pytest.mark.slow
def test_speedscope_gives_our_numbers_from_folded(machine, packages, server):
    theirs = speedscope_numbers(machine, packages, export(machine, server, "folded"))
    assert ({name: cost for name, cost in theirs.items() if not name.startswith("worker-")}
            == our_numbers(machine, server))


@pytest.mark.slow
def test_speedscope_gives_our_numbers_from_pprof(machine, packages, server):
    """It gives the cost of inlined code to the function that holds it."""
    theirs = speedscope_numbers(machine, packages, export(machine, server, "pprof"))
    ours = collections.defaultdict(lambda: [0, 0])
    for sample in machine.read(server).samples():
        names = [frame.name for frame in sample.frames if not frame.inlined] or [None]
        ours[names[-1]][0] += sample.weight
        for name in set(names):
            ours[name][1] += sample.weight
    del ours[None]
    assert {name: cost for name, cost in theirs.items() if name[0] != "[" and cost[1]} == ours


@pytest.mark.slow
def test_speedscope_reads_text_as_perf_script(machine, packages):
    """It weighs a sample by the time to its neighbours: half a period for a thread's first."""
    small = small_recording(machine.directory / "small.profd")
    theirs = speedscope_numbers(machine, packages, export(machine, small, "text"))
    ours = our_numbers(machine, small)
    assert theirs.keys() == ours.keys()
    for name, cost in ours.items():
        assert [1000 * seconds for seconds in theirs[name]] == pytest.approx(cost, abs=1.6)


@pytest.mark.slow
@pytest.mark.parametrize("event", ["cpu-clock", "off-cpu"])
def test_the_firefox_profiler_gives_our_numbers(machine, packages, server, event):
    options = ["--event", event, "--thread", "worker-0 (1001)", "--to", "30ms"]
    reader = ["node", packages / "@firefox-devtools/profiler-cli/dist/profiler-cli.js"]
    machine.env["PROFILER_CLI_SESSION_DIR"] = str(machine.directory)
    machine.start(*reader, "--daemon", export(machine, server, "firefox", *options),
                  "--session", "test")

    def ask(*question):
        return json.loads(machine.run(*reader, *question, "--session", "test", "--json").stdout)

    log = machine.directory / "test.log"
    wait_until(lambda: log.exists() and "Profile loaded" in log.read_text())
    ask("thread", "select", "t-0")
    theirs = {(function["name"], function["library"], cost): function[f"{cost}Samples"]
              for function in ask("thread", "functions", "--limit", 10000)["functions"]
              for cost in ("self", "total")}
    ours = {(row["name"], row["binary"].split("/")[-1], cost): row[cost]["weight"] / MS
            for row in rows(machine, server, "--by", "function", *options)
            for cost in ("self", "total")}
    assert len(ours) > 40
    assert theirs == pytest.approx(ours)
