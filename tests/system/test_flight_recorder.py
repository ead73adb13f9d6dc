"""A flight recorder's window outlasts its targets, and a configured one outlasts its worker."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from harness import wait_until
from harness.fuse import READ, Fuse
from harness.plugins import PluginHost, build_plugin
from harness.service import ALICE, ROOT, Code, Service, Subject, children, has_ended, status


def states(service):
    return {listed["session"]: listed["state"] for listed in service.sessions()}


def save(service, session, *options):
    service.machine.profctl("session", "save", session, "--socket", service.path, *options,
                            "-o", "saved.profd")
    return service.machine.read("saved.profd")


def holdings(*pids):
    """The kernel's objects that those processes have open or mapped, and the target's program."""
    text = ""
    for proc in (Path(f"/proc/{pid}") for pid in pids):
        text += (proc / "maps").read_text()
        for link in (proc / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                text += f"{os.readlink(link)}\n"
    return re.findall(r"perf_event|bpf-\w+|/subject$", text, re.M)


@pytest.mark.parametrize("user, way", [(ALICE, "bpf"), (ROOT, "perf")])
def test_the_window_of_a_crashed_target_stays_until_it_is_stopped(root, user, way):
    with Service(root) as service:
        subject, client, watcher = Subject(root, user), service.connect(user), service.connect(user)
        session = client.start(subject.pid, capture=way, detach=True, keep_ms=600_000)
        watcher.call("subscribe", session=session, encoding="json")
        subject.do("burn")
        client.call("drain", session=session)
        worker = service.helper("worker")
        assert holdings(worker) and holdings(service.pid)
        subject.process.kill()
        watched = watcher.read_to_end()
        assert watched.end["reason"] == "target-exited" and watched.samples(within="burn")

        wait_until(lambda: not holdings(service.pid, worker))
        wait_until(lambda: list(children(service.pid)) == ["profd-worker"])
        assert status(service.pid)["VmPin"] == "0 kB"
        assert " ended " in root.profctl("session", "list", "--socket", service.path).stdout
        for method in ("pause", "subscribe", "mappings"):
            assert "has ended" in client.refusal(Code.WRONG_STATE, method, session=session)
        client.call("drain", session=session)
        first = save(service, session)
        assert len(first.samples(within="burn")) == len(watched.samples(within="burn"))
        assert save(service, session).events == first.events
        client.call("stop", session=session)
        wait_until(lambda: not states(service) and not children(service.pid))


def test_a_reset_leaves_the_window_to_a_save_that_came_first(root):
    with Service(root) as service:
        subject, client, saver = Subject(root, ROOT), service.connect(), service.connect()
        session = client.start(subject.pid, detach=True, keep_ms=600_000)
        subject.do("burn")
        client.call("pause", session=session)
        worker = service.helper("worker")
        os.kill(worker, signal.SIGSTOP)
        saver.call("subscribe", session=session, encoding="json", last_ms=600_000)
        client.send("reset", session=session)
        service.sessions()
        os.kill(worker, signal.SIGCONT)
        assert saver.read_to_end().samples(within="burn")
        assert "result" in client.receive() and not save(service, session).samples()


def test_an_ended_session_counts_only_as_a_session_and_a_refusal_says_so(root):
    with Service(root, "[limits]\nsessions = 2\nsampling_rate = 1000\n") as service:
        pid, client = Subject(root, ALICE).pid, service.connect(ALICE)
        kept = client.start(pid, detach=True, keep_ms=1000, duration_ms=1)
        wait_until(lambda: states(service) == {kept: "ended"} and not holdings(service.pid))

        def may_start():
            client.send("start", pids=[pid], detach=True)
            return "result" in client.receive()

        wait_until(may_start)
        assert "has ended" in client.refusal(Code.LIMIT, "start", pids=[pid], frequency=1)
        client.call("stop", session=kept)
        wait_until(lambda: kept not in states(service))
        client.start(pid, detach=True, frequency=1)


def test_a_session_that_is_not_detached_goes_with_its_last_subscriber(root):
    with Service(root) as service:
        client = service.connect()
        client.start(Subject(root, ROOT).pid, keep_ms=1000, duration_ms=1)
        assert client.read_to_end().end["reason"] == "duration"
        wait_until(lambda: not states(service))


def test_a_file_that_hangs_keeps_nobody_from_saving_stopping_or_exiting(root):
    files = {"hung.so": build_plugin(root, "in_hung", "-g0").read_bytes()}
    with Fuse(root, files) as fuse:
        with Service(root) as service:
            host = PluginHost(root, start=fuse.start)
            session = service.connect().start(host.pid, detach=True, keep_ms=60_000)
            worker = service.helper("worker")
            fuse.hang(READ, "hung.so")
            host.use(fuse.path / "hung.so")
            fuse.await_unanswered()
            host.process.kill()
            wait_until(lambda: states(service) == {session: "ended"})
            assert save(service, session).samples()
            service.call("stop", session=session)
            wait_until(lambda: not states(service))
        assert len(os.listdir(f"/proc/{worker}/task")) > 1
    wait_until(lambda: has_ended(worker))
