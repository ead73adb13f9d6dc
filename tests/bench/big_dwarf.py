"""A program with hundreds of megabytes of debug data."""

from harness.symbols import WORKLOADS, sections

from . import latency
from .profilers import Profd

DWARF_BYTES = 400e6
MAIN = """
#include <stdio.h>
#include <time.h>
#define PARTS(each) %s
#define DECLARE(part) int part(int, char **);
#define RUN(part) sprintf(until, "%%f", clock() / 1e6 + 0.005), part(2, arguments);
PARTS(DECLARE)
int main(void)
{
    char until[32], *arguments[] = { "", until };
    for (;;) { PARTS(RUN) }
}
"""


def dwarf_bytes(machine, file):
    """Without strings, which the linker keeps once however many copies there are."""
    return sum(size for name, (_, _, size) in sections(machine, file).items()
               if name.startswith(".debug_") and not name.endswith("_str"))


def make_objects(machine):
    """Copies of one C++ unit, each with its own code, and a main() that runs them in turn."""
    machine.run("g++", "-O2", "-g", "-c", WORKLOADS / "word_index.cpp", "-o", "grouped.o")
    machine.run("ld", "-r", "--force-group-allocation", "grouped.o", "-o", "unit.o")
    parts = [f"part{number}" for number in range(int(DWARF_BYTES / dwarf_bytes(machine, "unit.o")))]
    for part in parts:
        machine.run("objcopy", "--redefine-sym", f"main={part}", "--keep-global-symbol", part,
                    "unit.o", f"{part}.o")
    machine.run("gcc", "-g", "-c", "-xc", "-", "-o", "main.o",
                input=MAIN % " ".join(f"each({part})" for part in parts))
    return ["main.o", *(f"{part}.o" for part in parts)]


def share_with_lines(stream, program):
    frames = [frame for sample in stream.samples() for frame in sample.frames
              if frame.binary == str(program) and not frame.inlined and frame.name != "_start"]
    return 100 * sum(frame.line > 0 for frame in frames) / len(frames)


def profile(machine, program, seconds, *options):
    process = machine.start(program)
    first_ms = latency.ours(machine, process.pid, 0.5, *options)["first named sample, ms"]
    ours = Profd(machine, process.pid, *options).stop(seconds)
    process.kill()
    return {"DWARF on disk, MB": dwarf_bytes(machine, program) / 1e6,
            "first named sample, ms": first_ms, "samples": ours.samples, "lost": ours.lost,
            "CPU time sampled, %": 100 * ours.end["sampled_time_ns"] / ours.end["cpu_time_ns"],
            "whole stacks, %": 100 * ours.end["whole_stacks"] / ours.samples,
            "frames with lines, %": share_with_lines(machine.read(ours.path), program),
            "beyond the capture, s": ours.cost.wall_s - seconds, "CPU, s": ours.cost.cpu_s,
            "peak RSS, MB": ours.cost.rss_mb, "peak PSS, MB": ours.cost.pss_mb}


def big_dwarf(machine, seconds):
    """C++ with 400 MB of DWARF, which moves on to another of its units every 5 ms, at 999 Hz.

    CPU and memory are those of the client, broker, opener and worker together.
    """
    objects = make_objects(machine)
    plain, packed = machine.directory / "plain", machine.directory / "packed"
    for program, compression in ((plain, "none"), (packed, "zlib")):
        machine.run("g++", "-fuse-ld=lld", f"-Wl,--compress-debug-sections={compression}", *objects,
                    "-o", program, timeout=600)
    return {"BPF": profile(machine, plain, seconds),
            "plain perf events": profile(machine, plain, seconds, "--capture", "perf"),
            "BPF, DWARF compressed": profile(machine, packed, seconds)}
