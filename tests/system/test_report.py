"""profctl report, and what all commands that read a recording share."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
import unicodedata

import pytest

from harness import SOURCE
from harness.reports import US, costs, mixed_recording, report, rows, small_recording
from harness.synthetic import HOSTILE_NAMES, MS, Synthetic, hostile_recording


@pytest.fixture
def small(machine):
    return small_recording(machine.directory / "small.profd")


@pytest.fixture
def mixed(machine):
    return mixed_recording(machine.directory / "mixed.profd")


def outline(machine, *arguments, cost="self"):
    return [(row["depth"], row.get("name", row.get("folded")), row[cost]["samples"])
            for row in rows(machine, *arguments)]


def on_terminal(machine, columns, *arguments, **environment):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    machine.start("profctl", *arguments, stdout=theirs, stderr=theirs,
                  env={**machine.env, "TERM": "xterm", "NO_COLOR": "", **environment})
    os.close(theirs)
    output = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while True:
            output += terminal.read(4096)
    return output.decode()


def test_self_and_total_count_recursion_once(machine, small):
    assert costs(machine, small) == {"memcpy": (69, 69), "parse": (30, 30), "compress": (1, 50),
                                     "main": (0, 50), "serve": (0, 50), "start": (0, 50)}
    assert machine.profctl("report", small).stdout.endswith("""
cpu-clock: 100 ms on a CPU in 100 samples
 Self  Total  Samples  Function  Binary
69.0%  69.0%       69  memcpy    libc.so.6
30.0%  30.0%       30  parse     server
 1.0%  50.0%        1  compress  server
""")


def test_groups_nest_in_any_order_and_fold(machine, small):
    assert outline(machine, small, "--by", "thread,binary", "--threshold", "2%") == [
        (0, "main", 50), (1, "server", 30), (1, "libc.so.6", 20),
        (0, "helper", 50), (1, "libc.so.6", 49), (1, 1, 1)]
    assert outline(machine, small, "--by", "Function, thread", "--threshold", "25") == [
        (0, "memcpy", 69), (1, "helper", 49), (1, 1, 20), (0, "parse", 30), (1, "main", 30),
        (0, 1, 1)]


@pytest.mark.parametrize("options, samples", [
    (["--from", "40ms", "--to", "0.06"], 20),
    (["--thread", "helper"], 50),
    (["--thread", "101", "--thread", "ma*"], 100),
    (["--exclude-thread", "helper"], 50),
    (["--process", "100", "--cpu", "0"], 100),
    (["--binary", "libc*"], 69),
    (["--binary", "/lib/libc.so.6", "--thread", "main"], 20),
    (["--exclude-binary", "libc.so.6"], 31),
    (["--function", "compress"], 50),
    (["--leaf", "compress"], 1),
    (["--function", "serve", "--exclude-function", "parse"], 20),
    (["--function", "serve", "--leaf", "memcpy"], 20),
    (["--caller", "serve"], 20),
])
def test_selection(machine, small, options, samples):
    assert report(machine, small, *options)["tables"][0]["samples"] == samples


def test_trees(machine, small):
    assert outline(machine, small, "--top-down", "--thread", "main", cost="total") == [
        (0, "main", 50), (1, "serve", 50), (2, "parse", 30), (3, "parse", 30), (2, "memcpy", 20)]
    assert outline(machine, small, "--bottom-up", "--depth", 2, cost="total") == [
        (0, "memcpy", 69), (1, "compress", 49), (1, "serve", 20), (0, "parse", 30),
        (1, "parse", 30), (0, "compress", 1), (1, "start", 1)]
    assert outline(machine, small, "--callers", "parse", cost="total") == [
        (0, "parse", 30), (1, "serve", 30), (2, "main", 30)]
    assert machine.profctl("report", small, "--callees", "serve").stdout.endswith("""
Total   Self  Samples  Function   Binary
50.0%              50  serve      server
30.0%              30  ├─ parse   server
30.0%  30.0%       30  │  parse   server
20.0%  20.0%       20  └─ memcpy  libc.so.6
""")


def test_addresses_and_lines(machine):
    recording = Synthetic()
    for line in (7, 7, 9):
        recording.sample(0, [("main", "/bin/server", 3), ("work", "/bin/server", line)])
    path = recording.save(machine.directory / "lines.profd")
    text = machine.profctl("report", path, "--by", "address").stdout
    assert re.search(r"66.7% +66.7% +2 +0x2007 +0x2000 +\+0x7 +work +server", text)
    assert costs(machine, path, "--by", "line") == {
        "/src/server.c:7": (2, 2), "/src/server.c:9": (1, 1), "/src/server.c:3": (0, 3)}
    assert report(machine, path, "--line", "server.c:9")["tables"][0]["samples"] == 1


def test_each_event_has_a_column_or_a_table(machine, mixed):
    text = machine.profctl("report", mixed).stdout
    assert re.search(r"Samples +page-faults +% +Function", text)
    assert re.search(r" 0 +700 +100% +allocate", text)
    assert "syscalls: 5.05 ms in 100 calls" in text
    assert "off-cpu: 3.00 s blocked in 1 wait\n" in text


def test_calls_have_percentiles_by_call_and_by_caller(machine, mixed):
    figures = [(row["name"], row["self"]["samples"], row["self"]["weight"] // US,
                *(row[key] // US for key in ("p50_ns", "p90_ns", "p99_ns", "max_ns")))
               for row in rows(machine, mixed, "--event", "syscalls")]
    assert figures == [("read", 100, 5050, 50, 90, 99, 100), ("poll", 50, 2550, 50, 90, 100, 100),
                       ("load", 50, 2500, 49, 89, 99, 99)]


def test_a_long_wait_is_one_wait_and_a_range_cuts_it(machine, mixed):
    _, whole = rows(machine, mixed, "--event", "off-cpu")
    assert (whole["name"], whole["self"]["samples"], whole["p50_ns"]) == ("nap", 1, 3000 * MS)
    _, part = rows(machine, mixed, "--from", "1.5s", "--to", "2.25s", "--event", "off-cpu")
    assert part["self"]["weight"] == 750 * MS


def test_the_header_admits_every_fault(machine):
    recording = Synthetic()
    recording.sample(MS, ["main"])
    recording.lose(2 * MS, 5 * MS, 3)
    recording.notice("start node with --perf-basic-prof")
    recording.sample(6 * MS, ["lost"], whole=False)
    recording.sample(7 * MS, [], whole=False)
    path = recording.save(machine.directory / "cut.profd", complete=False)
    text = machine.profctl("report", path).stdout
    for expected in ("Incomplete recording, with gaps", "It stops after 7.00 ms", "3 samples of",
                     "33.3% whole stacks, 100% named frames, 3 lost", "--perf-basic-prof",
                     "Gap from 2.00 ms to 5.00 ms: 3 samples lost", "[no stack]",
                     "66.7% of stacks end in code without unwind rules"):
        assert expected in text
    header = report(machine, path)["recording"]
    assert not header["complete"]
    assert header["gaps"] == [
        {"from_ns": 2 * MS, "to_ns": 5 * MS, "cause": "ring-full", "count": 3}]


def test_multiplexing_and_throttling_are_reported(machine):
    counter, lost = 15, 16
    recording = Synthetic()
    recording.sample(0, ["main"], event="cycles", weight=900)
    recording._put(counter, 0, recording.event("cycles"), 1000, 4 * MS, MS)
    recording._put(lost, 0, 0, 3, 12)
    text = machine.profctl("report", recording.save(machine.directory / "shared.profd")).stdout
    assert "cycles: 1,000 counted, 900 in samples; multiplexed, so it ran for only 25.0%" in text
    assert "12 times throttled" in text
    assert " 0 lost" in text


def test_a_stripped_binary_is_listed_with_its_build_id(machine):
    program = machine.workload("shares.c", "-s", "-Wl,--build-id=0x1234abcd")
    machine.profctl("run", "-o", "stripped.profd", "--", program, 0.1)
    assert re.search(rf"lack symbols.*\n +[\d.]+%  {program}  1234abcd\n",
                     machine.profctl("report", "stripped.profd").stdout)


def test_long_names_are_short_in_tables_and_whole_in_data(machine):
    name = "std::vector<std::basic_string<char>, std::allocator<std::basic_string<char> > >::clear"
    recording = Synthetic()
    recording.sample(0, [name])
    path = recording.save(machine.directory / "long.profd")
    assert "  std::vector<…>::clear  " in machine.profctl("report", path).stdout
    for pattern in (name, "std::vector<…>::clear", "*::clear"):
        assert list(costs(machine, path, "--function", pattern)) == [name]


@pytest.mark.parametrize("options", [[], ["--top-down"], ["--by", "thread,address"]])
def test_tables_fit_a_terminal(machine, options):
    recording = Synthetic()
    recording.sample(0, ["main", 60 * "関", 200 * "x"], thread="関数")
    recording.sample(0, ["main", 60 * "関"], event="syscalls", call="read")
    path = recording.save(machine.directory / "wide.profd")
    assert "\033[1m" in on_terminal(machine, 80, "report", path, *options)
    plain = on_terminal(machine, 80, "report", path, *options, NO_COLOR="1")
    assert "\033" not in plain and "…" in plain
    for line in plain.splitlines():
        assert sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) <= 80


@pytest.mark.parametrize("group", ["function", "command"])
def test_hostile_names_stay_text(machine, group):
    path = hostile_recording(machine.directory / "hostile.profd")
    text = machine.profctl("report", path, "--by", f"{group},binary").stdout
    text += machine.profctl("report", path, "--binary", "\033[2J", status=1).stderr
    assert not re.search("[\0-\t\v-\x1f]", text)
    assert all(shown in text for shown in HOSTILE_NAMES.values())
    assert set(costs(machine, path, "--by", group)) >= set(HOSTILE_NAMES.values())


@pytest.mark.parametrize("options, status, said", [
    (["--from", "5s"], 1, "between 0 s and 99.0 ms"),
    (["--from", "2s", "--to", "1s"], 2, "is empty"),
    (["--to", "0"], 2, "is empty"),
    (["--from", "soon"], 2, "such as 1.5s"),
    (["--event", "cycles"], 1, "no event 'cycles'; it has: cpu-clock"),
    (["--thread", "nobody"], 1, "has: main (100), helper (101)"),
    (["--function", "MEM"], 1, "Similar: memcpy"),
    (["--leaf", "serve"], 1, "in which a sample landed"),
    (["--callers", "absent"], 1, "has: memcpy, parse"),
    (["--thread", "main", "--function", "compress"], 1, "no sample passes the whole selection"),
    (["--function", "parse", "--exclude-thread", "*"], 1, "excluding the thread '*' leaves no"),
    (["--exclude-thread", "nobody"], 0, "no thread matches 'nobody'"),
    (["--by", "colour"], 2, "it takes process, thread"),
    (["--by", "thread,thread"], 2, "twice"),
    (["--by", "function,thread", "--top-down"], 2, "must come last"),
    (["--threshold", "101%"], 2, "from 0% to 100%"),
    (["--colour"], 2, "no option --colour"),
    (["--thre", "1"], 2, "--thre could be --threshold or --thread"),
    (["--json=yes"], 2, "--json takes no value"),
])
def test_bad_options_get_one_message(machine, small, options, status, said):
    result = machine.profctl("report", small, *options, status=status)
    assert said in result.stderr and result.stderr.count("\n") == 1
    assert bool(result.stdout) == (status == 0)


@pytest.mark.parametrize("content, said", [
    (None, "No such file"), (b"", "is empty"), (b"hello, world\n", "not a profd recording"),
    (b"PERFILE2" + bytes(100), "profctl import")])
def test_other_files_are_refused(machine, content, said):
    if content is not None:
        (machine.directory / "file").write_bytes(content)
    result = machine.profctl("report", "file", status=1)
    assert said in result.stderr and result.stderr.count("\n") == 1


def test_an_empty_recording_is_no_error(machine):
    path = Synthetic().save(machine.directory / "idle.profd", end_ns=MS)
    assert "0 samples of server (100) in 1.00 ms" in machine.profctl("report", path).stdout
    assert report(machine, path)["tables"] == []


def test_a_pipe_reads_as_a_file_does(machine):
    path = SOURCE / "tests/data/version-1.profd"
    piped = machine.profctl("report", "-", input=path.read_bytes(), text=False).stdout
    assert piped.decode() == machine.profctl("report", path).stdout.replace(str(path), "-")


@pytest.mark.parametrize("command", [
    ["report"], ["export", "--format", "json"], ["export", "--format", "pprof"]])
def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not(machine, small, command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        assert machine.profctl(*command, small, stdout=closed).stderr == ""
        assert "No space left" in machine.profctl(*command, small, stdout=full, status=1).stderr


def test_the_store_keeps_the_newest_few(machine):
    assert "no recording in" in machine.profctl("report", status=1).stderr
    store = machine.directory / "state/profd"
    store.mkdir(parents=True)
    old = [small_recording(store / f"2020-01-01_0000{index:02}_abcdef.profd")
           for index in range(12)]
    own = small_recording(store / "kept-by-the-user.profd")
    for index, path in enumerate([own, *old]):
        os.utime(path, (index, index))
    assert report(machine)["recording"]["samples"] == 100
    with old[0].open() as being_written:
        fcntl.flock(being_written, fcntl.LOCK_SH)
        machine.profctl("run", "--", "true", stdout=subprocess.DEVNULL)
    assert report(machine)["recording"]["host"] != "example"
    assert [path for path in [own, *old] if not path.exists()] == old[1:3]


def test_damage_is_told_from_a_cut(machine):
    whole = (SOURCE / "tests/data/version-1.profd").read_bytes()
    (machine.directory / "cut.profd").write_bytes(whole[:-1])
    (machine.directory / "bad.profd").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    cut, bad = (machine.profctl("report", name) for name in ("cut.profd", "bad.profd"))
    assert "bad.profd is damaged" in bad.stderr and "damaged" not in cut.stderr
    assert bad.stdout == cut.stdout.replace("cut.profd", "bad.profd")
    assert "Incomplete" in bad.stdout
    assert "is damaged" in machine.profctl("symbolize", "bad.profd", "-o", "rest.profd").stderr


@pytest.fixture
def nested_waits(machine):
    """The loop waits 10 ms twice by itself, and 1 s once in what it calls."""
    recording = Synthetic()
    for end_ms, length_ms, frames in (20, 10, []), (40, 10, []), (1100, 1000, ["select"]):
        recording.sample(end_ms * MS, ["main", "loop", *frames], event="off-cpu",
                         weight=length_ms * MS)
    return recording.save(machine.directory / "nested.profd")


def test_percentiles_are_of_the_waits_that_the_row_sums(machine, nested_waits):
    def loop_row(*options):
        text = machine.profctl("report", nested_waits, "--by", "function", *options).stdout
        return re.search(r"% +([^%]*?) +loop", text)[1].split()

    assert loop_row() == "20.0 ms 2 10.0 ms 10.0 ms 10.0 ms 10.0 ms".split()
    assert loop_row("--sort", "total") == "1.02 s 3 10.0 ms 1.00 s 1.00 s 1.00 s".split()
    for sort, longest in ("self", 10 * MS), ("total", 1000 * MS):
        row, = (row for row in rows(machine, nested_waits, "--by", "function", "--sort", sort)
                if row["name"] == "loop")
        assert (row["self"]["max_ns"], row["total"]["max_ns"]) == (10 * MS, 1000 * MS)
        assert row["max_ns"] == longest


def test_the_maximum_covers_a_wait_that_outlasts_the_range(machine, nested_waits):
    row, = rows(machine, nested_waits, "--by", "thread", "--to", "600ms")
    assert (row["self"]["weight"], row["self"]["samples"]) == (520 * MS, 2)
    assert (row["p99_ns"], row["max_ns"]) == (10 * MS, 1000 * MS)


@pytest.mark.parametrize("by", ["function", "thread,function", "process", "cpu", "line"])
def test_samples_that_are_merged_as_they_are_read_give_the_same_rows(machine, mixed, by):
    """A period makes it keep each sample."""
    merged = rows(machine, mixed, "--by", by)
    assert merged and merged == rows(machine, mixed, "--by", by, "--from", "0s")
