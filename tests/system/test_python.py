"""CPython's functions, files and lines, interleaved with the native frames."""

import json
import shutil
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, Stream, runtimes, wait_until
from harness.captures import JsonCapture
from harness.symbols import WORKLOADS, marked_line

SCRIPT = SOURCE / "tests/workloads/mixed.py"
DEBIAN = "/usr/bin/python3"
NEWEST = BUILD / "conda/python/bin/python3"
EVALUATOR = "_PyEval_EvalFrameDefault"
SHOP = WORKLOADS / "shop.py"
# With Debian's 3.11 and the newest, these are all the versions whose layout is known.
OTHERS = {version: BUILD / f"conda/python{version}/bin/python3"
          for version in ("3.8", "3.9", "3.10", "3.12", "3.13", "3.14", "3.13t", "3.14t")}
BEFORE_3_11 = [OTHERS[version] for version in ("3.8", "3.9", "3.10")]
# On x86-64: select, clock_nanosleep and pselect6.
SLEEP_CALLS = ("23", "230", "270")


def on_versions(*versions):
    return pytest.mark.parametrize("python", [
        pytest.param(DEBIAN, id="debian"),
        pytest.param(NEWEST, id="newest", marks=pytest.mark.slow),
        *(pytest.param(OTHERS[version], id=version, marks=pytest.mark.slow)
          for version in versions)])


def line_of(mark):
    lines = SCRIPT.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))


def chain(sample):
    return [(frame.name, frame.line) for frame in sample.frames if frame.file == str(SCRIPT)]


def start_script(machine, python, script=SCRIPT, *arguments):
    process = machine.start(python, script, *arguments, stdin=subprocess.PIPE,
                            stdout=subprocess.PIPE, bufsize=0)
    process.stdout.readline()
    return process


def attach_and_release(machine, process, *options):
    profctl = machine.start("profctl", "attach", process.pid, "--format", "json", *options,
                            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    head = ""
    while '"Progress"' not in head:
        head += profctl.stdout.readline()
    process.stdin.close()
    return Stream(head + profctl.stdout.read())


def usual(chains):
    """The commonest, which must be most."""
    best = max(chains, key=chains.count)
    assert chains.count(best) > 0.8 * len(chains) > 50
    return best


def usual_chain(samples):
    """The others may be at another line of its innermost function, or between its calls."""
    chains = [chain(sample) for sample in samples]
    best = usual(chains)
    for other in chains:
        assert other[:-1] == best[:len(other) - 1] and other[-1][0] == best[len(other) - 1][0]
    return best


@on_versions(*OTHERS)
def test_a_running_interpreter_shows_its_functions_and_lines(root, python):
    process = start_script(root, python)
    stream = attach_and_release(root, process)

    init, key, run = (name.split(".")[-1] if python in BEFORE_3_11 else name
                      for name in ("Sorter.__init__", "Sorter.größe", "Thread.run"))
    keyed = stream.samples(within=key)
    assert usual_chain(keyed) == [
        ("<module>", line_of("main")), ("main", line_of("sorter")), (init, line_of("sort")),
        (key, line_of("key")), ("spin", line_of("spin"))]
    assert usual([(names[0], EVALUATOR in names[names.index(init):names.index(key)])
                  for names in (sample.names for sample in keyed)]) == ("_start", True)

    threaded = stream.samples(within="generate")
    assert usual_chain(threaded) == [
        ("in_thread", line_of("loop")), ("generate", line_of("yield")), ("spin", line_of("spin"))]
    assert all(run in sample.names and sample.tid != sample.pid for sample in threaded)
    assert usual([sample.pid for sample in stream.samples(within="in_child")]) != process.pid
    assert usual([s.names.count("recurse") for s in stream.samples(within="recurse")]) == (
        51 if python in BEFORE_3_11 else 801)
    for name in ("even", "odd"):
        made = stream.samples(within=f"made_{name}")
        assert len(made) > 50 and all(f"call_{name}" in sample.names for sample in made)
    assert len(stream.samples(within="spin")) > 0.9 * len(stream.samples())
    assert stream.whole_share() >= 0.99


@on_versions()
def test_a_hung_interpreter_shows_where_it_waits(root, python):
    stream = root.record("attach", start_script(root, python).pid, "--off-cpu", "-d", "1s")
    assert chain(stream.samples("off-cpu")[-1])[-1] == ("hang", line_of("hang"))


def test_the_innermost_of_too_many_frames_are_kept(root):
    script = root.directory / "deep.py"
    script.write_text("""import sys, time
sys.setrecursionlimit(9999)
def descend(depth):
    while not depth and time.process_time() < 0.15: sum(range(3000))
    return depth and descend(depth - 1)
print(flush=True)
sys.stdin.read(1)
descend(2000)
""")
    stream = attach_and_release(root, start_script(root, DEBIAN, script))
    deep = [sample for sample in stream.samples() if sample.names.count("descend") > 1500]
    assert len(deep) > 20 and "too-deep" in {sample.end for sample in deep}


def shop_frames(sample):
    return [frame for frame in sample.frames if frame.file == str(SHOP)]


@pytest.mark.slow
@on_versions("3.8", "3.14t")
def test_known_chains_and_shares(root, python):
    stream = attach_and_release(root, start_script(root, python, SHOP, "shares"), "-F", 3999)
    marks = {("serve", "order"): "serve", ("order", "total"): "order-total",
             ("order", "tax"): "order-tax", ("total", "spin"): "total", ("tax", "spin"): "tax"}
    runtimes.assert_whole_and_named(stream.samples(), shop_frames)
    runtimes.assert_known_chains(
        stream.samples(within="spin"), shop_frames,
        {("serve", "order", "total", "spin"): 0.75, ("serve", "order", "tax", "spin"): 0.25},
        {call: marked_line("shop.py", mark) for call, mark in marks.items()})
    assert len(stream.samples(within="serve")) >= 0.95 * len(stream.samples())


@pytest.mark.slow
@on_versions("3.8", "3.14t")
def test_no_name_is_wrong_while_functions_come_and_go(root, python):
    stream = attach_and_release(root, start_script(root, python, SHOP, "churn"))
    runtimes.assert_no_wrong_generation(
        stream.samples(within="serve"),
        lambda sample: [frame for frame in sample.frames if frame.file == "<fresh>"],
        lambda sample: next(frame.name[-5:] for frame in sample.frames
                            if frame.file == "<lasting>"))


@pytest.mark.slow
@on_versions("3.8", "3.10", "3.14t")
def test_functions_that_are_nearly_alike_keep_their_class_file_and_line(root, python):
    stream = attach_and_release(root, start_script(root, python, SHOP, "templates"), "-F", 3999)
    seen = {(int(sample.thread), frame.name, frame.file, frame.line)
            for sample in stream.samples(within="serve") for frame in sample.frames
            if frame.binary.endswith("/page.html")}
    assert {index // 40 for index, *_ in seen} == {0, 1, 2}
    for index, name, file, line in seen:
        in_name, in_file = (f"{index:05}" * (index // 40 == part) for part in (0, 1))
        assert name in ("render_page", f"Page{in_name}View.render_page"), index
        assert (file, line) == (f"/site{in_file}/templates/page.html", 3 + index * (index >= 80))


@on_versions(*OTHERS)
def test_threads_have_their_python_names(root, python):
    """Their objects keep their attributes in three ways."""
    process = start_script(root, python, SHOP, "threads")
    tasks = Path(f"/proc/{process.pid}/task")
    # A thread that waits for the interpreter's lock has yet to reach its sleep.
    wait_until(lambda: 3 == sum(path.read_text().split()[0] in SLEEP_CALLS
                                for path in tasks.glob("*/syscall")))
    groups = json.loads(root.profctl("dump", "--json", "-d", "100s", process.pid).stdout)["groups"]
    place = {"file": str(SHOP), "line": marked_line("shop.py", "sleep")}
    assert sorted(thread["thread"] for group in groups for thread in group["threads"]
                  if any(place.items() <= frame.items() for frame in group["stack"])) == [
        "a plain worker with a long name", "größe", "€-worker"]


def test_the_caller_of_a_wait_is_the_users_function(root):
    script = root.directory / "waiter.py"
    script.write_text("""import threading
def await_order():
    print(flush=True)
    threading.Event().wait()
await_order()""")
    process = runtimes.start_waiting(root, DEBIAN, script)
    assert "await_order" in runtimes.callers_of_waits(root, process.pid)


def test_a_greenlet_begins_its_stacks(root):
    """Its first caller has long returned, and what lay above it has been written over."""
    stream = attach_and_release(root, start_script(root, DEBIAN, SHOP, "greenlets"))
    samples = stream.samples(within="spin")
    assert usual([(sample.end, sample.names[0].split("(")[0], shop_frames(sample)[0].name)
                  for sample in samples]) == (
        "root", "greenlet::UserGreenlet::inner_bootstrap", "greenlets.<locals>.in_greenlet")


def test_an_old_thread_among_many_has_python_frames(root):
    script = root.directory / "crowd.py"
    script.write_text("""import sys, threading, time
def work():
    end = time.thread_time() + 0.3
    while time.thread_time() < end: sum(range(2000))
for _ in range(200):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True)
sys.stdin.read(1)
work()
""")
    stream = attach_and_release(root, start_script(root, DEBIAN, script))
    assert stream.weight(within="work") == pytest.approx(0.3e9, rel=0.25)


def test_a_command_has_python_frames_from_its_start(root):
    stream = root.record("run", "--", DEBIAN, SCRIPT)
    assert stream.weight(within="Sorter.größe") == pytest.approx(0.3e9, rel=0.25)


def notices(stream):
    return " ".join(error["message"] for error in stream.of_type("Error"))


def test_an_unknown_version_gets_native_frames_and_a_notice(root):
    original = Path(DEBIAN).resolve()
    version = int(root.run(DEBIAN, "-c", "import sys; print(sys.hexversion)").stdout)
    future = root.directory / "python3"
    shutil.copy(original, future)
    future.write_bytes(original.read_bytes().replace(version.to_bytes(8, "little"),
                                                     (0x036300F0).to_bytes(8, "little")))

    stream = root.record("run", "--", "env", "PYTHONHOME=/usr", future, "-c", "sum(range(9**8))")
    assert "Python 3.99" in notices(stream)
    assert stream.samples(within=EVALUATOR)
    assert not stream.samples(within="<module>")


def test_without_bpf_the_summary_says_what_python_frames_need(root):
    stream = root.record("run", "--capture", "perf", "--", DEBIAN, "-c", "sum(range(9**7))")
    assert "Python functions are shown only with BPF" in stream.stderr


def test_an_idle_interpreter_keeps_its_frames_while_many_others_come_and_go(root):
    (root.directory / "idle.py").write_text(
        "import os\ndef woken(): os.getppid()\ninput()\nwoken()")
    (root.directory / "crowd.py").write_text("""import os, time
for _ in range(12):
    for _ in range(150):
        os.fork() or (os.getpid(), time.sleep(0.15), os.getpid(), os._exit(0))
    for _ in range(150):
        os.wait()
print()""")
    stream = root.record("run", "--syscalls", "--", "sh", "-c",
                         f"{DEBIAN} -S crowd.py | {DEBIAN} -S idle.py")
    assert stream.samples("syscalls", within="woken")


def test_the_first_sample_of_a_running_interpreter_has_python_frames(root):
    script = root.directory / "busy.py"
    script.write_text("print(flush=True)\nwhile True: pass")
    process = start_script(root, DEBIAN, script)
    # The daemon waits only so long for its worker, and the machine may be very busy.
    first = [root.record("attach", process.pid, "-d", "100ms").samples()[:1] for _ in range(3)]
    assert any("<module>" in sample.names for samples in first for sample in samples)


@pytest.mark.parametrize("archive, flag", [("", "-no-pie"), ("-pic", "-pie")])
def test_an_interpreter_inside_a_stripped_program(root, archive, flag):
    [library] = Path("/usr/lib").glob(f"python3.*/config-*/libpython3.*[0-9]{archive}.a")
    # Debian 13's archive lacks the code that its module _sha2 calls, and nothing here imports that.
    program = root.workload("embedded_python.c", "-Wl,--defsym=PyInit__sha2=main", library, "-s",
                            flag, "-lm", "-lz", "-lexpat")
    # Only a sample leads to a program of another name, so it runs until that has happened.
    script = """import os, time
def hot():
    while not os.path.exists("seen"): sum(range(3000))
    until = time.process_time() + 0.2
    while time.process_time() < until: sum(range(3000))
hot()"""
    output = root.directory / "events.json"
    with output.open("w") as file:
        profctl = root.start("profctl", "run", "--format", "json", "--", program, script,
                             stdout=file)
    wait_until(lambda: b'"hot"' in output.read_bytes())
    (root.directory / "seen").touch()
    assert profctl.wait(60) == 0
    assert len(Stream(output.read_text()).samples(within="hot")) > 100


@pytest.mark.slow
@pytest.mark.parametrize("python", [NEWEST, OTHERS["3.14t"]], ids=["newest", "3.14t"])
def test_a_newer_interpreter_without_the_symbols_that_mark_it(root, python):
    copy = root.directory / "renamed"
    shutil.copy(python, copy)
    root.run("strip", copy)
    copy.write_bytes(copy.read_bytes().replace(b"\0Py_Version\0", b"\0Py_Hidden0\0")
                     .replace(b"\0PyCode_Type\0", b"\0PyHidden_00\0"))
    # Only a sample leads to a program of another name, so it must outlive the first batch.
    target = root.start("env", f"PYTHONHOME={python.parents[1]}",
                        f"LD_LIBRARY_PATH={python.parents[1]}/lib", copy, "-S", "-c",
                        "while True: sum(range(3000))")
    capture = JsonCapture(root, "attach", target.pid)
    wait_until(lambda: any('"<module>"' in line for line in capture.lines))
    assert capture.stream().samples(within="<module>")


def test_a_blocked_interpreter_below_the_target_has_python_frames(root):
    script = root.directory / "hung.py"
    script.write_text("import time\ndef hang(): time.sleep(99)\nprint(flush=True)\nhang()")
    shell = root.start("sh", "-c", f"{DEBIAN} {script}; :", stdout=subprocess.PIPE)
    shell.stdout.readline()
    assert root.record("attach", shell.pid, "--off-cpu", "-d", "1s").samples("off-cpu", "hang")


@pytest.mark.parametrize("line, name", [
    (f"#!{DEBIAN} -S", "python3"), ("#! /usr/bin/env -S A=b/c python3 -S", "python3"),
    ("#!/bin/sh", "sh"), ("true", None)])
def test_run_tells_the_daemon_a_scripts_interpreter(root, line, name):
    script = root.directory / "tool"
    script.write_text(f"{line}\n")
    script.chmod(0o755)
    root.env["PATH"] += f":{root.directory}"
    starts = []

    class MockDaemon(socketserver.StreamRequestHandler):
        def handle(self):
            for request in map(json.loads, self.rfile):
                if request["method"] == "start":
                    starts.append(request["params"])
                    return
                reply = {"jsonrpc": "2.0", "id": request["id"], "result": {}}
                self.wfile.write(json.dumps(reply).encode() + b"\n")

    root.env["PROFD_SOCKET"] = str(root.directory / "socket")
    with socketserver.ThreadingUnixStreamServer(root.env["PROFD_SOCKET"], MockDaemon) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        root.profctl("run", "-o", "unused.profd", "--", "tool", status=None)
        server.shutdown()
    assert [start.get("interpreter") for start in starts] == [name]
