"""Limits for each user, and a daemon that keeps nothing of the sessions that have gone."""

import contextlib
import os
import random
import re
import signal
import socket
import struct
from pathlib import Path

import pytest

from harness import wait_until
from harness.captures import start_daemon
from harness.service import (ACCESS, ALICE, BOB, ROOT, SANITIZED, Code, Service, Subject, children,
                             has_ended, status)


def test_connections(root):
    with Service(root, "[limits]\nconnections = 2\n") as service:
        held = [service.connect(ALICE) for _ in range(2)]
        error = service.connect(ALICE).receive()["error"]
        assert error["code"] == Code.LIMIT and "connections = 2" in error["message"]
        for client in [*held, service.connect(BOB), *(service.connect() for _ in range(3))]:
            client.call("hello")
        held[0].socket.shutdown(1)
        assert held[0].input.read() == b""
        service.connect(ALICE).call("hello")


def test_callers_who_are_not_known_share_one_limit(root):
    with Service(root, "[limits]\nconnections = 2\n") as service:
        for user in (ALICE, BOB):
            service.connect_and_vanish(user).call("hello")
        assert service.connect_and_vanish(ROOT).receive()["error"]["code"] == Code.LIMIT
        for _ in range(2):
            service.connect(ALICE).call("hello")


@pytest.mark.parametrize("before", [b"", b" " * 8192], ids=["read", "unread at close"])
def test_a_lingering_socket_sent_with_a_request_stalls_nobody(root, before):
    with (Service(root, "[limits]\nrequest_size = 1K\n") as service,
          socket.create_server(("127.0.0.1", 0)) as deaf):
        client = service.connect(ALICE)
        client.call("hello")
        service.process.send_signal(signal.SIGSTOP)
        with socket.create_connection(deaf.getsockname()) as lingering:
            lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
            with contextlib.suppress(BlockingIOError):
                while lingering.send(bytes(1 << 20), socket.MSG_DONTWAIT):
                    pass
            client.socket.sendall(before)
            socket.send_fds(client.socket, [b'{"id":1,"method":"hello"}\n'], [lingering.fileno()])
        service.process.send_signal(signal.SIGCONT)
        assert client.receive()
        for _ in range(2):
            service.call("hello", BOB)


def test_request_size(root):
    with Service(root, "[limits]\nrequest_size = 1K\n") as service:
        client = service.connect(ALICE)
        client.call("hello", padding="x" * 900)
        client.socket.sendall(b" " * 1025)
        assert "request_size = 1024" in client.receive()["error"]["message"]


def test_sessions_and_rate(root):
    with Service(root, "[limits]\nsessions = 2\nsampling_rate = 1000\n") as service:
        pids, client = [Subject(root, ALICE).pid], service.connect(ALICE)
        first = client.start(*pids, detach=True, frequency=600)
        for wish in ({"frequency": 401}, {"frequency": 1, "events": ["page-faults/freq=400/"]}):
            assert "sampling_rate = 1000" in client.refusal(Code.LIMIT, "start", pids=pids, **wish)
        client.start(*pids, detach=True, frequency=300)
        assert "sampling_rate" in client.refusal(Code.LIMIT, "rate", session=first, frequency=701)
        client.call("rate", session=first, frequency=700)
        assert "sessions = 2" in client.refusal(Code.LIMIT, "start", pids=pids)
        service.connect(BOB).start(Subject(root, BOB).pid)
        service.connect(ROOT).start(*pids, frequency=2000)
        client.call("stop", session=first)
        wait_until(lambda: len(service.sessions(ALICE)) == 1)
        client.start(*pids, frequency=700)


@pytest.mark.parametrize("name, value", [("descriptors", "2"), ("locked_memory", "4K")])
def test_kernel_resources(root, name, value):
    with Service(root, f"[limits]\n{name} = {value}\n") as service:
        pid, client = Subject(root, ALICE).pid, service.connect(ALICE)
        assert re.search(name.replace("_", "."), client.refusal(Code.LIMIT, "start", pids=[pid]))
        service.reload(ACCESS)
        client.start(pid)


def test_worker_memory(root):
    with Service(root, "[limits]\nworker_memory = 128M\n") as service:
        subject, client = Subject(root, ALICE), service.connect(ALICE)
        session = client.start(subject.pid)
        subject.do("burn")
        limits = Path(f"/proc/{service.helper('worker')}/limits").read_text()
        assert SANITIZED or re.search(rf"Max data size +{128 << 20} +{128 << 20}", limits)
        assert SANITIZED or re.search(r"Max address space +\d+", limits)
        service.call("stop", session=session)
        assert client.read_to_end().samples(within="burn")


@pytest.mark.slow  # which keeps it from the sanitizers, whose allocator would abort
def test_a_worker_that_runs_out_of_memory_names_the_limit(root):
    with Service(root) as service:
        subject, client = Subject(root, ALICE), service.connect(ALICE)
        service.call("drain", session=client.start(subject.pid, frequency=5000))
        worker = service.helper("worker")
        root.run("prlimit", "--pid", worker, "--data=1", **ALICE.options)
        wait_until(lambda: subject.do("burn") and has_ended(worker))
        assert "worker_memory" in client.read_to_end().of_type("Error")[-1]["message"]


def holdings(service):
    """BPF objects and perf events live only as long as a descriptor or a mapping of theirs."""
    proc = Path(f"/proc/{service.pid}")
    with contextlib.suppress(FileNotFoundError):
        return {"descriptors": sorted(os.readlink(link) for link in (proc / "fd").iterdir()),
                "rings": re.findall(r"anon_inode:.*", (proc / "maps").read_text()),
                "locked": status(service.pid)["VmPin"],
                "threads": status(service.pid)["Threads"], "children": children(service.pid)}


def expect_end(client, reason):
    stream = client.read_to_end()
    assert stream.end["reason"] == reason, stream.of_type("Error")


def run_one_session(service, subject, user, way, ending):
    with service.connect(user) as client:
        if ending == "refused":
            client.refusal(Code.UNKNOWN_EVENT, "start", pids=[subject.pid], events=["no-such"])
        elif ending == "client dies early":
            client.send("start", pids=[subject.pid], capture=way)
        elif ending == "duration":
            client.start(subject.pid, capture=way, duration_ms=1)
            expect_end(client, "duration")
        elif ending == "target exits":
            target = Subject(service.machine, user)
            client.start(target.pid, capture=way)
            target.process.communicate()
            expect_end(client, "target-exited")
        else:
            session = client.start(subject.pid, capture=way, detach=ending == "detached")
            if ending in ("worker", "opener"):
                os.kill(service.helper(ending), signal.SIGKILL)
            if ending in ("stop", "detached", "opener"):
                service.call("stop", user, session=session)
            if ending in ("stop", "worker", "opener"):
                expect_end(client, "failed" if ending == "worker" else "stopped")


@pytest.mark.parametrize("anyone", ["ordinary"], indirect=True)
def test_a_users_own_daemon_gets_its_locked_memory_back(anyone):
    daemon, target = start_daemon(anyone), anyone.start("sleep", "100")
    for _ in range(8):
        anyone.profctl("attach", target.pid, "-d", "0.02", "-o", "sleep.profd")
        wait_until(lambda: not children(daemon.pid))
    wait_until(lambda: status(daemon.pid)["VmPin"] == "0 kB")


@pytest.mark.parametrize("count", [18, pytest.param(1000, marks=pytest.mark.slow)])
def test_sessions_that_end_in_every_way_leave_nothing(root, count):
    endings = ["refused", "client dies early", "client dies", "duration", "target exits", "stop",
               "detached", "worker", "opener"]
    chance, subject = random.Random(4), Subject(root, ALICE)
    with Service(root) as service:
        witness = service.connect()
        witness.call("hello")
        at_rest = wait_until(lambda: holdings(service))

        def run(sessions):
            for index in range(sessions):
                user, way = chance.choice([(ALICE, "bpf"), (ROOT, "bpf"), (ROOT, "perf")])
                run_one_session(service, subject, user, way, endings[index % len(endings)])
                witness.call("hello")
                wait_until(lambda: holdings(service) == at_rest)
            return int(status(service.pid)["RssAnon"].split()[0])

        warm_kib = run(len(endings))
        grown_kib = run(count) - warm_kib
        assert SANITIZED or grown_kib < 512
