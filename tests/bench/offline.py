"""Reading recordings: reports, the web page, and perf's files."""

import time

from harness.captures import let_burn
from harness.page import Page, open_browser

from .cost import busy_redis
from .measure import measure
from .profilers import DWARF, Perf, Profd, clock, last_event

HIGH_HZ = 20000
SAMPLES_A_SECOND = 40000


def figures(cost, samples):
    return {"samples": samples, "wall, s": cost.wall_s, "CPU, s": cost.cpu_s,
            "CPU, µs a sample": 1e6 * cost.cpu_s / samples, "peak RSS, MB": cost.rss_mb}


def open_page(machine, recording):
    page = machine.directory / "page.html"
    machine.profctl("export", recording, "--format", "html", "-o", page)
    with open_browser() as browser:
        began = time.monotonic()
        Page(browser, page).settle()
        return {"wall, s": time.monotonic() - began, "file, MB": page.stat().st_size / 1e6}


def report(machine, seconds):
    """A report on 40,000 real samples of C++ for each second given, and on a tenth of them.

    perf gets the tenth only: at 8 KB a sample, a million would fill most disks' spare room.
    It is also spared inlined functions and call graphs, with --no-inline -g none.
    """
    def record(kind, samples, *options):
        program = machine.start(machine.workload("word_index.cpp"), 1e6, 2)
        recorder = kind(machine, program.pid, *options)
        let_burn(program, samples / HIGH_HZ)
        program.kill()
        return recorder.stop(after_s=600)

    wanted = SAMPLES_A_SECOND * seconds
    perf = record(Perf, wanted / 10, *clock(HIGH_HZ), *DWARF)
    cost = measure(machine, "perf", "report", "-i", perf.path, "--stdio", "-g", "none",
                   "--no-inline")
    theirs = figures(cost, perf.samples)
    rows = {"perf report, a tenth": theirs}

    for name, samples in (("a tenth", wanted / 10), ("all", wanted)):
        ours = record(Profd, samples, "-F", HIGH_HZ)
        row = figures(measure(machine, "profctl", "report", ours.path), ours.samples)
        row["times faster a sample"] = theirs["CPU, µs a sample"] / row["CPU, µs a sample"]
        rows[f"profctl report, {name}"] = row
    rows["the page in Chromium, all"] = {"samples": ours.samples, **open_page(machine, ours.path)}
    return rows


def import_perf_data(machine, seconds):
    """The same perf.data, with DWARF stacks at 999 Hz, through each reader."""
    rows = {}
    for name, start in (("C++", lambda: machine.start(machine.workload("word_index.cpp"), 1e6).pid),
                        ("redis", lambda: busy_redis(machine))):
        before = len(machine.processes)
        pid = start()
        workload = machine.processes[before:]
        perf = Perf(machine, pid, *clock(), *DWARF).stop(seconds)
        for process in workload:
            process.kill()
        perf.perfparser()  # warms the page cache
        theirs = perf.perfparser()
        ours = measure(machine, "profctl", "import", perf.path, "-o", "imported.profd")
        rows[f"{name}: hotspot-perfparser"] = figures(theirs, perf.samples)
        rows[f"{name}: profctl import"] = {
            **figures(ours, last_event(machine, "imported.profd")["samples"]),
            "times faster": theirs.wall_s / ours.wall_s}
    return rows
