"""The event Process: each process's program, cgroup, unit and container."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from harness import wait_until
from harness.captures import JsonCapture
from harness.reports import costs
from harness.service import ROOT, Service, Subject
from harness.stream import Stream

CONTAINER = "0123456789abcdef" * 4


def latest(stream):
    return {event["pid"]: event for event in stream.of_type("Process")}


def run_once_described(machine, script, group=None):
    """Runs a script in a shell that first waits for an event with its cgroup, since /proc forgets
    a process that has ended. Returns that event and the stream."""
    script = f"read go; {script}"
    if group:
        script = f"echo $$ >{group}/cgroup.procs; exec sh -c {shlex.quote(script)}"
    output = machine.directory / "events.json"
    with output.open("w") as file:
        run = machine.start("profctl", "run", "--format", "json", "--", "sh", "-c", script,
                            stdin=subprocess.PIPE, stdout=file)

    def described():
        events = map(json.loads, output.read_text().split("\n")[:-1])
        return [event for event in events if event["type"] == "Process" and event["cgroup"]
                and (not group or event["unit"] == group.name)]

    shell = wait_until(described)[0]
    run.communicate(b"\n", timeout=60)
    assert run.returncode == 0
    return shell, Stream(output.read_text())


def test_each_process_has_its_program_after_a_fork_and_after_an_exec(anyone):
    shell, true = (os.path.realpath(shutil.which(name)) for name in ("sh", "true"))
    stream = anyone.record("run", "--", "sh", "-c",
                           f"echo $$; (:) & echo $!; {true} top-secret & echo $!; wait")
    processes = latest(stream)
    parent, forked, replaced = (processes[int(pid)] for pid in stream.stdout.split())

    assert [event["executable"] for event in (parent, forked, replaced)] == [shell, shell, true]
    assert "top-secret" not in str(stream.of_type("Process"))


def test_a_command_has_its_cgroup(anyone):
    shell, _ = run_once_described(anyone, ":")
    with open("/proc/self/cgroup") as ours:
        assert shell["cgroup"] in [line.rstrip("\n").split(":", 2)[2] for line in ours]


def test_a_storm_of_children_has_the_cgroup_of_their_parent(root, cgroups):
    group = cgroups(f"docker-{CONTAINER}.scope")
    _, stream = run_once_described(root, "for i in $(seq 400); do /bin/true; done", group)
    children = [event for event in latest(stream).values() if event["executable"].endswith("/true")]

    assert len(children) == 400
    assert {(event["unit"], event["container"]) for event in children} == {(group.name, CONTAINER)}
    assert children[0]["cgroup"] == f"/{group.parent.name}/{group.name}"


@pytest.mark.parametrize("way", ["bpf", "perf"])
def test_a_process_that_is_moved_is_described_again(root, cgroups, way):
    subject = Subject(root, ROOT)
    first, second = cgroups("first.service"), cgroups("second.service")
    (first / "cgroup.procs").write_text(str(subject.pid))
    with Service(root) as service, service.connect() as client:
        session = client.start(subject.pid, capture=way)
        client.read_until('"unit":"first.service"')
        (second / "cgroup.procs").write_text(str(subject.pid))
        print("burn\n" * 500, file=subject.process.stdin, flush=True)
        client.read_until('"unit":"second.service"')
        with service.connect() as late:
            late.call("subscribe", session=session, encoding="json")
            late.read_until('"unit":"second.service"')
        for method in ("pause", "reset", "stop"):
            service.call(method, session=session)
        stream = client.read_to_end()

    # The last is restated for the new epoch.
    assert [event["unit"] for event in stream.of_type("Process")] == [
        "first.service", "second.service", "second.service"]
    assert {event["executable"] for event in stream.of_type("Process")} == {subject.process.args[0]}


def test_a_move_shows_after_the_cgroup_has_long_been_known(root, cgroups):
    subject = Subject(root, ROOT)
    first, second = cgroups("first.service"), cgroups("second.service")
    (first / "cgroup.procs").write_text(str(subject.pid))
    print("burn\n" * 500, file=subject.process.stdin, flush=True)
    capture = JsonCapture(root, "attach", subject.pid, "--capture", "bpf")
    capture.await_samples(600)
    (second / "cgroup.procs").write_text(str(subject.pid))
    wait_until(lambda: capture.events("Process")[-1]["unit"] == "second.service")
    assert [event["unit"] for event in capture.stream().of_type("Process")] == [
        "first.service", "second.service"]


def test_samples_from_before_a_move_stay_in_their_unit(root, cgroups):
    subject = Subject(root, ROOT)
    first, second = cgroups("first.service"), cgroups("second.service")
    (first / "cgroup.procs").write_text(str(subject.pid))
    print("burn\n" * 500, file=subject.process.stdin, flush=True)
    with Service(root) as service, service.connect() as client:
        session = client.start(subject.pid, keep_ms=600_000)
        client.read_until('"unit":"first.service"')
        client.read_until('"type":"Sample"')
        (second / "cgroup.procs").write_text(str(subject.pid))
        client.read_until('"moved":true')
        assert any(b'"type":"Sample"' in line for line in client.input)
        root.profctl("session", "save", session, "--socket", service.path, "-o", "moved.profd")

    stream = root.read("moved.profd")
    [move] = [event for event in stream.of_type("Process") if event["moved"]]
    before = sum(event["type"] == "Sample" for event in stream.events[:stream.events.index(move)])
    total = len(stream.samples())

    def samples_by(*options):
        rows = costs(root, "moved.profd", "--by", *options)
        return {name: own for name, (own, _) in rows.items()}

    assert samples_by("unit") == {"first.service": before, "second.service": total - before}
    assert list(samples_by("thread", "--unit", "first.service").values()) == [before]
    assert [*samples_by("process").values(), *samples_by("thread").values()] == [total, total]


def test_a_child_of_systemd_is_not_taken_to_stay_in_its_cgroup(root, cgroups):
    shell, stream = run_once_described(root, "(:) & wait", cgroups("init.scope"))
    child = next(event for event in stream.of_type("Process") if event["pid"] != shell["pid"])
    assert child["executable"] and not child["cgroup"]
