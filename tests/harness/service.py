"""A listening profd, its users, and a client that speaks the protocol with no help from profctl."""

import contextlib
import enum
import json
import os
import shutil
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .machine import BUILD, wait_until
from .stream import Stream

TRUSTED_GROUP, ADMIN_GROUP = 61100, 61101
ACCESS = f"[access]\ntrusted_group = {TRUSTED_GROUP}\nadmin_group = {ADMIN_GROUP}\n"
SANITIZED = "#define PROFD_SANITIZED" in (BUILD / "config.h").read_text()


class Code(enum.IntEnum):
    PARSE = -32700
    INVALID_REQUEST = -32600
    UNKNOWN_METHOD = -32601
    INVALID_PARAMS = -32602
    VERSION = 1
    NO_SUCH_TARGET = 2
    NOT_PERMITTED = 3
    BAD_RATE = 5
    UNKNOWN_EVENT = 7
    NO_SUCH_SESSION = 12
    WRONG_STATE = 13
    LIMIT = 14
    TIMED_OUT = 16


@dataclass(frozen=True)
class User:
    """Bare numbers, so that no account need exist."""

    uid: int
    groups: tuple = ()

    @property
    def options(self):
        return {"user": self.uid, "group": self.uid, "extra_groups": self.groups}

    @contextlib.contextmanager
    def acting(self):
        groups = os.getgroups()
        os.setgroups(self.groups)
        os.setegid(self.uid)
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(0)
            os.setgroups(groups)


ROOT, ALICE, BOB = User(0), User(61001), User(61002)
TRUSTED_ALICE, ADMIN_BOB = User(ALICE.uid, (TRUSTED_GROUP,)), User(BOB.uid, (ADMIN_GROUP,))


class Subject:
    """A running tests/workloads/subject.c."""

    def __init__(self, machine, user, *wrapper, program=None):
        self.process = machine.start(*wrapper, program or machine.workload("subject.c"), text=True,
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE, **user.options)
        self.pid = self.process.pid
        assert self.process.stdout.readline()

    def do(self, order):
        """Returns its effective uid afterwards."""
        print(order, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())


class Client:
    def __init__(self, connected):
        self.socket = connected
        self.socket.settimeout(60)
        self.input = connected.makefile("rb")
        self.streamed = b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.input.close()
        self.socket.close()

    def send(self, method, **params):
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        self.socket.sendall(json.dumps(request).encode() + b"\n")

    def receive(self):
        return json.loads(self.input.readline())

    def call(self, method, **params):
        self.send(method, **params)
        answer = self.receive()
        assert answer["id"] == method and "result" in answer, answer
        return answer["result"]

    def refusal(self, code, method, **params):
        """Returns the message."""
        self.send(method, **params)
        answer = self.receive()
        assert answer.get("error", {}).get("code") == code, answer
        return answer["error"]["message"]

    def start(self, *pids, **params):
        """Returns the session's id."""
        params = {"pids": pids, **params} if pids else params
        return self.call("start", encoding="json", **params)["session"]

    def read_until(self, text):
        while text.encode() not in self.streamed:
            line = self.input.readline()
            assert line, f"the stream ended without {text}"
            self.streamed += line

    def read_to_end(self):
        return Stream((self.streamed + self.input.read()).decode())


def children(pid):
    """By the name of their program."""
    found = {}
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.setdefault(Path(f"/proc/{child}/comm").read_text().strip(), []).append(int(child))
    return found


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def has_ended(pid):
    try:
        return status(pid)["State"].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def use_as_worker(machine, script):
    """Makes the next daemon run these shell commands in its worker's place."""
    for part in ("bin/profd", "libexec/profd/profd-opener"):
        (machine.directory / part).parent.mkdir(parents=True)
        shutil.copy(machine.prefix / part, machine.directory / part)
    worker = machine.directory / "libexec/profd/profd-worker"
    worker.write_text(f"#!/bin/sh\n{script}\n")
    worker.chmod(0o755)
    machine.env["PATH"] = f"{machine.directory}/bin:{machine.env['PATH']}"


class Service:
    def __init__(self, machine, settings="", wrapper=(), **options):
        self.machine = machine
        self.path = machine.directory / "profd.sock"
        self.config = machine.directory / "profd.conf"
        self.log = machine.directory / "profd.log"
        self.clients = []
        self.config.write_text(ACCESS + settings)
        with self.log.open("w") as log:
            self.process = machine.start(*wrapper, "profd", "--socket", self.path, "--config",
                                         self.config, stderr=log, **options)
        self.pid = self.process.pid
        wait_until(self._serves)

    def _serves(self):
        """Listening is not enough: GCC 12's TSan can drop a signal during a thread's first wait."""
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self.path)):
                return False
            probe.settimeout(60)
            probe.shutdown(socket.SHUT_WR)
            probe.recv(1)
        return True

    def __enter__(self):
        return self

    def __exit__(self, kind, *rest):
        """An orderly exit is part of every test, and is when the sanitizers report leaks."""
        for client in self.clients:
            client.close()
        if kind is not None:
            print(*self.log.read_text().splitlines()[-20:], sep="\n")
        elif self.process.returncode is None:
            self.process.terminate()
            assert self.process.wait(60) == 0, self.log.read_text()
            assert "Sanitizer" not in self.log.read_text()

    def connect(self, user=ROOT):
        connection = socket.socket(socket.AF_UNIX)
        with user.acting():
            connection.connect(str(self.path))
        self.clients.append(Client(connection))
        return self.clients[-1]

    def connect_and_vanish(self, user):
        """A connection whose maker has exited before the daemon could look at it."""
        connection = socket.socket(socket.AF_UNIX)
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: status(self.pid)["State"].startswith("T"))
        self.machine.run("true", preexec_fn=lambda: connection.connect(str(self.path)),
                         **user.options)
        self.process.send_signal(signal.SIGCONT)
        self.clients.append(Client(connection))
        return self.clients[-1]

    def call(self, method, user=ROOT, **params):
        with self.connect(user) as client:
            return client.call(method, **params)

    def sessions(self, user=ROOT):
        return self.call("sessions", user)["sessions"]

    def helper(self, name):
        """The pid of the only worker or opener."""
        [pid] = wait_until(lambda: children(self.pid).get(f"profd-{name}"))
        return pid

    def profile(self, user, subject, *orders, **params):
        """The stream of one session, during which the subject carries out those orders."""
        with self.connect(user) as client:
            session = client.start(subject.pid, **params)
            for order in orders:
                subject.do(order)
            self.call("stop", user, session=session)
            return client.read_to_end()

    def reload(self, text):
        """Returns what the daemon logs about it."""
        def verdicts():
            return [line for line in self.log.read_text().splitlines() if self.config.name in line]

        count = len(verdicts())
        self.config.write_text(text)
        self.process.send_signal(signal.SIGHUP)
        return wait_until(lambda: verdicts()[count:])[0]
