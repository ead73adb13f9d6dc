"""JavaScript frames from V8's own heap, with no options."""

import collections
import re
import shutil
from itertools import dropwhile, pairwise
from pathlib import Path

import pytest

from guest import rig
from harness import BUILD, Machine, wait_until
from harness.captures import Capture, JsonCapture, descendants, stat_fields
from harness.runtimes import (assert_known_chains, assert_no_wrong_generation,
                              assert_whole_and_named, start_waiting)
from harness.stream import Stream
from harness.symbols import WORKLOADS, marked_line, sections

OLDEST, NEWEST = (BUILD / f"conda/node{major}/bin/node" for major in (18, 26))
SHARES = {("main", "serve", "order", "total", "spin"): 0.75,
          ("main", "serve", "order", "tax", "spin"): 0.25}
LINES = {call: marked_line("shop.js", mark) for call, mark in {
    ("main", "serve"): "main", ("serve", "order"): "serve", ("order", "total"): "order-total",
    ("order", "tax"): "order-tax", ("total", "spin"): "total", ("tax", "spin"): "tax"}.items()}
TIERS = {"interpreted": "--no-sparkplug", "baseline": "--always-sparkplug"}
# The rate, the generations, the milliseconds of each, and how many must be seen. Without BPF, a
# generation has names only if it outlives the first reading.
CHURN = {"bpf": (3999, 60, 12, 20), "perf": (499, 10, 120, 1)}


def debian_root():
    """Debian's Node.js is a stripped libnode, and needs files of its own in /usr/share."""
    return rig.cached("debian-node", lambda directory: rig.unpack(
        "amd64", [*rig.resolve("amd64", "nodejs"), "node-typescript"], directory))


def command_of(node):
    """Debian's runs in a container, whose /usr/share and libnode are not the host's."""
    if node != "debian":
        return [node]
    script = ('mount --bind "$0/usr/share" /usr/share && '
              'LD_LIBRARY_PATH="$0/usr/lib/x86_64-linux-gnu" exec "$0/usr/bin/node" "$@"')
    return ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script,
            debian_root()]


EVERY_NODE = pytest.mark.parametrize("node", [OLDEST, "debian", NEWEST], ids=["18", "debian", "26"])
BOTH_ENDS = pytest.mark.parametrize("node", ["debian", NEWEST], ids=["debian", "26"])


def node_pid(process):
    return [process.pid, *descendants(process.pid)][-1]


def await_name(capture, name):
    wait_until(lambda: any(f'"{name}"' in line for line in capture.lines[:]), timeout=120)


def attach_to(machine, node, rate, *arguments):
    """The program is let go once its frames have names. Gives the samples from then on."""
    process = start_waiting(machine, *command_of(node), "--require", WORKLOADS / "gate.js",
                            *arguments)
    capture = JsonCapture(machine, "attach", node_pid(process), "-F", rate)
    await_name(capture, "awaitGo")
    (machine.directory / "go").touch()
    assert process.wait(120) == 0
    samples = capture.stream(None).samples()
    assert not any("--perf-basic-prof" in line for line in capture.lines)
    return list(dropwhile(lambda sample: "awaitGo" not in sample.names, samples))


def profile_shop(machine, node, *options):
    return attach_to(machine, node, 4999, *options, WORKLOADS / "shop.js", 1600)


def is_script(frame):
    return bool(re.search(r"^node:|^\[eval\]|\.m?js$", frame.binary or ""))


def managed_frames(sample):
    """Those that should have been named too: generated code, and the interpreter's own frames."""
    return [frame if frame.name != "Builtins_InterpreterEntryTrampoline" else
            type(frame)(None, frame.binary, frame.address) for frame in sample.frames
            if is_script(frame) or frame.binary in ("[v8]", "[jit]")
            or frame.name == "Builtins_InterpreterEntryTrampoline"]


def shop_frames(sample):
    """From main() on."""
    frames = [frame for frame in sample.frames if (frame.file or "").endswith("/shop.js")]
    names = [frame.name for frame in frames]
    return frames[names.index("main"):] if "main" in names else []


def assert_shop(all_samples):
    samples = [sample for sample in all_samples if "spin" in sample.names]
    assert_whole_and_named(all_samples, managed_frames)
    assert_known_chains(samples, shop_frames, SHARES, LINES, exact=0.99)
    # A builtin that has taken its return address off the stack leaves its caller without a line.
    lines = collections.Counter(shop_frames(sample)[-1].line for sample in samples
                                if shop_frames(sample))
    assert lines[marked_line("shop.js", "spin")] >= max(0.9 * (lines.total() - lines[0]),
                                                        0.6 * lines.total()), lines
    return samples


def test_calls_lines_shares_and_inlined_functions(root):
    samples = assert_shop(profile_shop(root, "node"))
    assert any(frame.inlined for sample in samples for frame in shop_frames(sample))


@pytest.mark.slow
@pytest.mark.parametrize("node, tier", [
    pytest.param(OLDEST, "optimised", id="18-optimised"),
    *(pytest.param(node, tier, id=f"{name}-{tier}") for tier in ("optimised", *TIERS)
      for name, node in (("debian", "debian"), ("26", NEWEST)))])
def test_every_tier(root, node, tier):
    """The middle tier of newer versions gives some calls the line of the statement before."""
    if tier == "optimised":
        options = ["--no-maglev"] if node == NEWEST else []
    else:
        options = [TIERS[tier], "--max-opt=1" if node == NEWEST else "--no-opt"]
    assert_shop(profile_shop(root, node, *options))


@pytest.mark.slow
def test_the_newest_with_no_options(root):
    samples = profile_shop(root, NEWEST)
    assert_whole_and_named(samples, managed_frames)
    assert_known_chains([sample for sample in samples if "spin" in sample.names], shop_frames,
                        SHARES, exact=0.99)


def test_without_bpf_code_that_has_been_seen_before_is_named(prefix):
    with Machine(prefix, ordinary=True) as machine:
        process = machine.start("node", shutil.copy(WORKLOADS / "shop.js", machine.directory), 1e6)
        capture = JsonCapture(machine, "attach", process.pid, "-F", 1999)
        await_name(capture, "spin")
        wait_until(lambda: len(Stream("".join(capture.lines[:])).samples(within="spin")) >= 200)
        samples = capture.stream().samples(within="spin")
    for sample in samples:
        names = [frame.name for frame in sample.frames if (frame.file or "").endswith("/shop.js")]
        assert any(names == [name for name in ("(anonymous:1)", *chain) if name in names]
                   for chain in SHARES), sample


def churned_frames(sample):
    return [frame for frame in sample.frames if re.search(r"^[a-z]+\d{5}$", frame.name or "")]


def assert_scripts_agree(samples):
    """The outer function lies on its script's third line, after as many as its last digit."""
    for frame in (frame for sample in samples for frame in churned_frames(sample)):
        digits = frame.name[-5:]
        assert frame.file == (f"/gen{digits}.js" if int(digits) % 3 else None)
        if frame.name.startswith("outer"):
            assert frame.line in (0, 3 + int(digits) % 10), frame


@pytest.mark.slow
@BOTH_ENDS
@pytest.mark.parametrize("capture", ["bpf", "perf"])
def test_churn_shows_no_wrong_name(root, node, capture):
    """Each generation ends in a collection that moves code and functions."""
    rate, count, milliseconds, least = CHURN[capture]
    stream = root.record("run", "-F", rate, "--capture", capture, "--", *command_of(node),
                         "--expose-gc", "--compact-on-every-full-gc", WORKLOADS / "generations.js",
                         count, milliseconds)
    samples = [sample for sample in stream.samples() if sample.thread.startswith("gen")]
    assert_no_wrong_generation(samples, churned_frames, lambda sample: sample.thread[3:], least)
    assert_scripts_agree(samples)


@pytest.mark.slow
@BOTH_ENDS
def test_worker_threads_and_a_cluster_keep_their_own_names(root, node):
    stream = root.record("run", "--", *command_of(node), WORKLOADS / "generations.js", 1, 400, 2)
    names = collections.defaultdict(set)
    for sample in stream.samples():
        names[sample.tid] |= {frame.name[-5:] for frame in churned_frames(sample)}
    assert sorted(map(sorted, filter(None, names.values()))) == [
        ["00001"], ["00002"], ["00101"], ["00102"]]


@pytest.mark.slow
@EVERY_NODE
def test_names_of_every_form_in_a_program_that_lives_for_a_second(root, node):
    module = root.directory / "two words.mjs"
    shutil.copy(WORKLOADS / "names.mjs", module)
    stream = root.record("run", "--", *command_of(node), module, 1000)
    lines = {mark: marked_line("names.mjs", mark) for mark in ("top", "restock", "getter",
                                                               "constructor")}
    expected = [("(anonymous:1)", str(module), lines["top"]),
                ("crowded", "/made/up/of/several/p\xe4rts/\N{FIRE}.js", 107),
                ("shelves.warehouse.restock", str(module), lines["restock"]),
                ("forEach", None, 0),
                (f"(anonymous:{lines['restock']})", str(module), lines["restock"]),
                ("get 値", str(module), lines["getter"]),
                ("Größe", str(module), lines["constructor"])]
    samples = stream.samples(within="[regular expression]")
    chains = [[(frame.name, frame.file, frame.line) for frame in sample.frames
               if is_script(frame) or frame.binary == "[v8]"] for sample in samples]
    assert len(samples) >= 50
    tails = [list(dropwhile(lambda frame: frame != expected[0], chain)) for chain in chains]
    assert sum(tail[:len(expected)] == expected for tail in tails) >= 0.9 * len(chains), chains[-1]


@pytest.fixture(scope="module", params=["debian", NEWEST], ids=["debian", "26"])
def events(request, prefix):
    """Both link libuv and zlib as libraries that keep no frame pointer."""
    with Machine(prefix) as machine:
        process = start_waiting(machine, *command_of(request.param), WORKLOADS / "shop.js", 400,
                                "events")
        wait_until(lambda: stat_fields(node_pid(process))[0] == "S")
        machine.dump = machine.profctl("dump", node_pid(process)).stdout
        capture = Capture(machine, "attach", node_pid(process), "-o", "capture.profd", "-F", 3999,
                          "-e", "cpu-clock", "-e", "page-faults/period=5/",
                          "-e", "syscalls:sys_enter_access", "--off-cpu", "--syscalls")
        process.communicate(timeout=120)
        capture.finish()
        machine.stream = machine.read("capture.profd")
        yield machine


@pytest.mark.slow
@pytest.mark.parametrize("event, native, function", [
    ("cpu-clock", "deflate", "compress"), ("syscalls:sys_enter_access", None, "peek"),
    ("off-cpu", ".*FutexEmulation::Wait.*", "pause"), ("syscalls", "access", "peek")])
def test_each_event_has_javascript_frames(events, event, native, function):
    samples = [sample for sample in events.stream.samples(event) if sample.tid == sample.pid
               and (not native or any(re.fullmatch(f"_*{native}(64)?", name or "")
                                      for name in sample.names))]
    line = marked_line("shop.js", function)
    assert len(samples) >= 10
    assert sum(any((frame.name, frame.line) == (function, line) for frame in sample.frames)
               for sample in samples) >= 0.9 * len(samples), samples[-1]


@pytest.mark.slow
def test_the_caller_is_the_users_function(events):
    for event, function in (("page-faults", "touch"), ("syscalls:sys_enter_access", "peek")):
        text = events.profctl("report", "capture.profd", "--event", event, "--by", "caller").stdout
        assert re.search(rf"\b{function}\b", text), text


@pytest.mark.slow
def test_a_thread_that_was_blocked_all_along_has_javascript_frames(events):
    assert re.search(rf"awaitLine .*shop\.js:{marked_line('shop.js', 'await-line')}\b", events.dump)
    assert events.stream.samples("off-cpu", within="awaitLine")


@pytest.mark.slow
def test_the_typescript_compiler(root):
    """It checks its own library's declarations, from a cold start."""
    typescript = (debian_root() / "usr/share/nodejs/typescript/lib").resolve()
    (root.directory / "empty.ts").write_text("export const one: number = 1;\n")
    samples = attach_to(root, NEWEST, 999, typescript / "tsc.js", "--noEmit", "--target", "es2020",
                        "empty.ts")
    # Under 1% of the samples fall where the deoptimiser has taken a frame off the stack.
    assert_whole_and_named(samples, managed_frames, whole=0.975)
    source = (typescript / "tsc.js").read_text().split("\n")
    calls = {(frame.line, callee.name) for sample in samples
             for frame, callee in pairwise(sample.frames) if frame.line
             and frame.file == callee.file == str(typescript / "tsc.js")
             and callee.name.startswith("check")}
    assert len(calls) >= 50
    assert sum(name in source[line - 1] for line, name in calls) >= 0.6 * len(calls)


def profile_chain(machine, command, *flags, milliseconds=600):
    stream = machine.record("run", "--", *command, "--no-turbo-inlining", *flags,
                            WORKLOADS / "chain.js", milliseconds)
    for pid in {sample.pid for sample in stream.samples()} if "--perf-basic-prof" in flags else ():
        Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)
    return stream


def assert_chain(samples, names_of, expected):
    assert len(samples) >= 100
    assert sum(sample.end == "root" and names_of(sample) == expected
               for sample in samples) >= 0.97 * len(samples)


@pytest.mark.slow
def test_a_node_that_writes_a_perf_map_is_read_like_any_other(root):
    stream = profile_chain(root, ["node"], "--perf-basic-prof", "--interpreted-frames-native-stack",
                           milliseconds=1500)
    script = str(WORKLOADS / "chain.js")
    assert_chain(stream.samples(within="spin"),
                 lambda sample: [frame.name for frame in sample.frames if frame.binary == script],
                 ["(anonymous:1)", "outer", "leaf", "spin"])
    heat = root.profctl("annotate", "capture.profd", "spin").stdout
    assert re.search(r"\d% .* seed = \(seed \* 31", heat), heat


@pytest.fixture(scope="module")
def unknown_node(prefix):
    """The oldest, but it says that its pointers have four bytes."""
    with Machine(prefix) as machine:
        library = next(OLDEST.parents[1].glob("lib/libnode.so.*"))
        image = bytearray(library.read_bytes())
        address = int(re.search(r"(\w+) D v8dbg_TaggedSize\b",
                                machine.run("nm", "-D", library).stdout)[1], 16)
        start, offset, _ = sections(machine, library)[".data"]
        image[address - start + offset] = 4
        (machine.directory / library.name).write_bytes(image)
        yield ["env", f"LD_PRELOAD={machine.directory / library.name}",
               f"LD_LIBRARY_PATH={library.parent}", OLDEST]


@pytest.mark.slow
def test_an_unknown_version_has_whole_native_stacks_and_a_notice(root, unknown_node):
    stream = profile_chain(root, unknown_node)
    generated = [sample for sample in stream.samples()
                 if sample.frames and sample.frames[-1].binary == "[jit]"]
    assert_chain(generated, lambda sample: "node::Start" in sample.names, True)
    assert not any(is_script(frame) for sample in stream.samples() for frame in sample.frames)
    assert "--perf-basic-prof in V8 10.2 with compressed pointers, whose" in stream.stderr
    text = root.profctl("report", "capture.profd").stdout
    assert "of stacks pass through generated code that has no names" in text
    assert "%  [jit]\n" not in text


def names_in_map(sample):
    """V8 writes "JS:*spin /path/chain.js:4:14"; the mark tells the tier."""
    return [name.split()[0].split(":")[1].lstrip("*~^+") for name in sample.names
            if name and "chain.js" in name]


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_a_perf_map_names_the_functions_of_an_unknown_version(root, unknown_node, flag):
    stream = profile_chain(root, unknown_node, flag, "--interpreted-frames-native-stack")
    samples = [sample for sample in stream.samples()
               if sample.names and ":*spin " in (sample.names[-1] or "")]
    assert_chain(samples, names_in_map, ["", "outer", "leaf", "spin"])
    assert {sample.frames[-1].file for sample in samples} <= {None, str(WORKLOADS / "chain.js")}
