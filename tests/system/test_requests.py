"""The daemon's requests, and the life of a session, as any client of the protocol meets them."""

import json
import os
import random
import signal
import socket
import subprocess
import time

import pytest

from harness import wait_until
from harness.captures import await_greeting
from harness.service import (ROOT, Client, Code, Service, Subject, children, has_ended, status,
                             use_as_worker)


@pytest.fixture
def service(root):
    with Service(root) as running:
        yield running


@pytest.fixture
def subject(root):
    return Subject(root, ROOT)


def test_each_bad_request_is_refused_and_the_connection_goes_on(service):
    def start(params):
        return b'{"id":1,"method":"start","params":%s}' % params

    client = service.connect()
    for line, code, cause in [
        (b"GET / HTTP/1.1", Code.PARSE, "one line of JSON"),
        (b'{"id":1,"method":"\xff"}', Code.PARSE, "0xff"),
        (b'[{"id":1,"method":"hello"}]', Code.INVALID_REQUEST, "one object"),
        (b'{"jsonrpc":"1.0","id":1,"method":"hello"}', Code.INVALID_REQUEST, "2.0"),
        (b'{"id":1,"method":"\\u001b[2J"}', Code.UNKNOWN_METHOD, "\\x1b[2J"),
        (b'{"id":1,"method":"hello","params":{"protocol":2,"x":1}}', Code.VERSION, "protocol 1"),
        (b'{"id":1,"method":"stop"}', Code.INVALID_PARAMS, '"session"'),
        (b'{"id":1,"method":"stop","params":{"session":7}}', Code.NO_SUCH_SESSION, "7"),
        (start(b"{}"), Code.INVALID_PARAMS, '"pids" or "system"'),
        (start(b'{"pid":1}'), Code.INVALID_PARAMS, 'no parameter "pid"'),
        (start(b'{"pids":[-1]}'), Code.INVALID_PARAMS, "process ids"),
        (start(b'{"pids":[2147483647]}'), Code.NO_SUCH_TARGET, "no process 2147483647"),
        (start(b'{"pids":[2147483647],"frequency":0}'), Code.BAD_RATE, "0 Hz"),
        (start(b'{"pids":[2147483647],"encoding":"xml"}'), Code.INVALID_PARAMS, '"compact"'),
        (start(b'{"system":true,"unit":"no-such"}'), Code.NO_SUCH_TARGET, "no-such.service"),
        (start(b'{"system":true,"cgroup":"/no/such"}'), Code.NO_SUCH_TARGET, "/no/such"),
    ]:
        client.socket.sendall(line + b"\n")
        error = client.receive()["error"]
        assert error["code"] == code and cause in error["message"], (line, error)
    assert client.call("hello")["protocol"] == 1


def test_requests_may_be_split_joined_and_left_unterminated(service):
    chance = random.Random(1)
    lines = [json.dumps({"id": i, "method": chance.choice(["hello", "sessions", "none"])})
             + chance.choice(["\n", "\r\n", "\n\n", '\n{"method":"hello"}\n']) for i in range(200)]
    data = ("".join(lines) + '{"id":200,"method":"hello"}').encode()
    client = service.connect()
    while data:
        data = data[client.socket.send(data[:chance.randint(1, 600)]):]
    client.socket.shutdown(socket.SHUT_WR)
    assert [json.loads(line)["id"] for line in client.input] == list(range(201))


def test_a_thread_and_a_zombie_are_told_apart(service, subject):
    client = service.connect()
    client.start(subject.pid, detach=True)
    thread = max(map(int, set(os.listdir(f"/proc/{service.pid}/task")) - {str(service.pid)}))
    assert f"its process, {service.pid}" in client.refusal(Code.NO_SUCH_TARGET, "start",
                                                           pids=[thread])
    subject.process.kill()
    wait_until(lambda: has_ended(subject.pid))
    assert "has exited" in client.refusal(Code.NO_SUCH_TARGET, "start", pids=[subject.pid])


def test_a_refused_start_leaves_nothing_open(service, subject):
    client = service.connect()
    client.call("hello")
    descriptors = len(os.listdir(f"/proc/{service.pid}/fd"))
    client.refusal(Code.UNKNOWN_EVENT, "start", pids=[subject.pid], events=["page-fault5"])
    client.refusal(Code.BAD_RATE, "start", pids=[subject.pid], frequency=2_000_000_000)
    assert not children(service.pid)
    assert len(os.listdir(f"/proc/{service.pid}/fd")) <= descriptors
    assert client.start(subject.pid)


@pytest.mark.parametrize("reason", ["stopped", "duration", "target-exited", "shutdown"])
def test_a_session_ends_with_its_reason(service, subject, reason):
    other = Subject(service.machine, ROOT)
    client = service.connect()
    session = client.start(subject.pid, other.pid, duration_ms=100 if reason == "duration" else 0)
    client.socket.shutdown(socket.SHUT_WR)
    if reason == "stopped":
        service.call("stop", session=session)
    elif reason == "target-exited":
        other.process.kill()
        other.process.wait()
        assert [listed["state"] for listed in service.sessions()] == ["running"]
        subject.process.kill()
    elif reason == "shutdown":
        service.process.terminate()
    assert client.read_to_end().end["reason"] == reason


def with_late_signals(machine):
    library = machine.workload("late_signals.c", "-shared", "-fPIC")
    return {**machine.env, "LD_PRELOAD": str(library),
            "ASAN_OPTIONS": machine.env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}


def test_a_second_signal_during_the_exit_does_not_spoil_its_status(root, subject):
    with Service(root, env=with_late_signals(root)) as service:
        service.process.terminate()
        assert service.process.wait(60) == 0
    profctl = root.start("profctl", "attach", subject.pid, "-o", "out.profd",
                         env=with_late_signals(root), stderr=subprocess.PIPE, text=True)
    await_greeting(profctl)
    helpers = children(children(profctl.pid)["profd"][0])
    for [pid] in helpers.values():
        os.kill(pid, signal.SIGTERM)
    profctl.terminate()
    assert profctl.wait(60) == 0 and root.read("out.profd").end["reason"] == "stopped"


def test_a_reload_while_the_daemon_starts_does_not_kill_it(root):
    os.mkfifo(config := root.directory / "slow.conf")
    daemon = root.start("profd", "--socket", "profd.sock", "--config", config)
    with config.open("w"):
        (root.directory / "plain.conf").touch()
        (root.directory / "plain.conf").rename(config)
        daemon.send_signal(signal.SIGHUP)
        daemon.terminate()
    assert daemon.wait(60) == 0


def test_the_last_hang_up_stops_a_session_but_unsubscribing_does_not(service, subject):
    def subscribers():
        return [listed["subscribers"] for listed in service.sessions()]

    first, second, third = (service.connect() for _ in range(3))
    session = first.start(subject.pid)
    subscription = second.call("subscribe", session=session, encoding="json")["subscription"]
    first.close()
    wait_until(lambda: subscribers() == [1])
    service.call("unsubscribe", session=session, subscription=subscription)
    assert second.read_to_end().end["reason"] == "unsubscribed"
    assert [listed["state"] for listed in service.sessions()] == ["running"]
    third.call("subscribe", session=session)
    third.close()
    wait_until(lambda: not subscribers())


def test_live_control(service, subject):
    client, control = service.connect(), service.connect()
    session = client.start(subject.pid, frequency=500)
    assert "not paused" in control.refusal(Code.WRONG_STATE, "resume", session=session)
    assert "pause it" in control.refusal(Code.WRONG_STATE, "reset", session=session)
    control.refusal(Code.WRONG_STATE, "subscribe", session=session, last_ms=1000)
    control.refusal(Code.BAD_RATE, "rate", session=session, frequency=2_000_000_000)
    subject.do("burn")
    control.call("pause", session=session)
    assert "already" in control.refusal(Code.WRONG_STATE, "pause", session=session)
    control.call("reset", session=session)
    subject.do("kernel")
    control.call("rate", session=session, frequency=2000)
    [listed] = service.sessions()
    assert (listed["state"], listed["frequency"]) == ("paused", 2000)
    assert listed["target"] == f"subject ({subject.pid})"
    control.call("resume", session=session)
    subject.do("burn")
    control.call("drain", session=session)
    assert any(mapping["path"].endswith("/subject")
               for mapping in control.call("mappings", session=session)["mappings"])
    assert control.call("errors", session=session)["stack_ends"]["root"] > 0
    control.call("stop", session=session)

    stream = client.read_to_end()
    assert not stream.samples(within="enter_kernel")
    # A period lies within a third of the nominal one, and makes up for half of the one before.
    slow = [sample for sample in stream.samples() if sample.weight > 0.75 * 2_000_000]
    fast = [sample for sample in stream.samples() if sample.weight < 2 * 500_000]
    assert slow and stream.samples() == slow + fast and stream.end["samples"] == len(fast) > 0


TOUCH_PAGES = """
import mmap, sys
for line in sys.stdin:
    memory = mmap.mmap(-1, int(line) * mmap.PAGESIZE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    memory[::mmap.PAGESIZE] = bytes(int(line))
    print(flush=True)
"""


def test_a_counters_total_covers_the_same_time_as_the_samples(service):
    """After a reset, for a late subscriber, and in a saved window of several parts."""
    machine = service.machine
    target = machine.start("/usr/bin/python3", "-c", TOUCH_PAGES, stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE, bufsize=0)

    def touch(pages):
        target.stdin.write(b"%d\n" % pages)
        target.stdout.readline()
        service.call("drain", session=session)

    first, late = service.connect(), service.connect()
    session = first.start(target.pid, events=["page-faults/period=10/"], keep_ms=8000)
    touch(9000)
    for method in ("pause", "reset", "resume"):
        service.call(method, session=session)
    touch(2000)
    late.call("subscribe", session=session, encoding="json")
    late.read_until("Progress")
    time.sleep(1.5)
    touch(1000)
    machine.profctl("session", "save", session, "--socket", service.path, "-o", "kept.profd")
    service.call("stop", session=session)

    for stream, pages in [(first.read_to_end(), 3000), (late.read_to_end(), 1000),
                          (machine.read("kept.profd"), 3000)]:
        assert pages <= stream.of_type("Counter")[-1]["value"] < pages + 200


def test_a_client_that_stops_reading_loses_only_its_own_samples(service, subject):
    machine, stalled = service.machine, service.connect()
    session = stalled.start(subject.pid, frequency=20000)
    reader = machine.start("profctl", "session", "watch", session, "--socket", service.path,
                           "-o", "all.profd", stderr=subprocess.DEVNULL)
    wait_until(lambda: service.sessions()[0]["subscribers"] == 2)
    wait_until(lambda: subject.do("burn") == 0 and
               service.call("errors", session=session)["stack_ends"]["root"] > 40_000, timeout=120)
    service.call("stop", session=session)
    slow = stalled.read_to_end()
    assert reader.wait(60) == 0
    whole = machine.read("all.profd")

    def dropped(stream):
        return sum(lost["count"] for lost in stream.of_type("Lost")
                   if lost["cause"] == "slow-client")

    assert dropped(slow) > 0 and dropped(whole) == 0
    assert len(slow.samples()) + dropped(slow) == pytest.approx(len(whole.samples()), abs=100)


def test_check_and_events_answer(service):
    checks = {check["name"]: check for check in service.call("check")["checks"]}
    assert checks["sessions"]["ok"] and checks["other users' processes"]["ok"]
    assert any(event["name"] == "page-faults" and event["available"]
               for event in service.call("events")["events"])


def test_a_workers_crash_ends_only_its_session(service, subject):
    machine = service.machine
    profctl = machine.start("profctl", "attach", subject.pid, "--socket", service.path,
                            "-o", "crash.profd", stderr=subprocess.PIPE, text=True)
    worker = service.helper("worker")
    [listed] = wait_until(service.sessions)
    bystander = service.connect()
    session = bystander.start(subject.pid)
    subject.do("burn")
    service.call("drain", session=listed["session"])
    os.kill(worker, signal.SIGKILL)

    messages = profctl.communicate(timeout=60)[1]
    assert "worker died of signal 9" in messages and profctl.returncode == 1
    recording = machine.read("crash.profd")
    assert f"{len(recording.samples()):,} samples" in messages
    assert recording.samples(within="burn") and recording.end["reason"] == "failed"
    subject.do("kernel")
    service.call("stop", session=session)
    assert bystander.read_to_end().samples(within="enter_kernel")


def test_a_stuck_worker_holds_up_only_its_own_requests(service, subject):
    waiting = service.connect()
    session = waiting.start(subject.pid, detach=True)
    worker = service.helper("worker")
    os.kill(worker, signal.SIGSTOP)
    waiting.send("drain", session=session)
    assert service.profile(ROOT, subject, "burn").samples(within="burn")
    os.kill(worker, signal.SIGKILL)
    assert "worker died" in waiting.receive()["error"]["message"]


def test_samples_wait_for_a_worker_that_starts_late(root):
    use_as_worker(root, f"read _ <gate; exec {root.prefix}/libexec/profd/profd-worker")
    os.mkfifo(root.directory / "gate")
    with Service(root) as service:
        subject, client = Subject(root, ROOT), service.connect()
        session = client.start(subject.pid, capture="perf")
        subject.do("burn")
        service.call("stop", session=session)
        time.sleep(0.05)
        (root.directory / "gate").write_text("\n")
        assert client.read_to_end().samples()


@pytest.mark.parametrize("command", [("attach",), ("attach", "-o", "out.profd"), ("stat", "-p")],
                         ids=" ".join)
def test_a_worker_that_dies_before_its_first_event_is_reported(root, command):
    use_as_worker(root, "read _ <gate; exit 42")
    os.mkfifo(root.directory / "gate")
    with Service(root) as service:
        profctl = root.start("profctl", *command, Subject(root, ROOT).pid, "--socket", service.path,
                             stderr=subprocess.PIPE, text=True)
        wait_until(lambda: [session for session in service.sessions() if session["subscribers"]])
        (root.directory / "gate").write_text("\n")
        messages = profctl.communicate(timeout=60)[1]
    assert messages.count("failed with status 42") == 1 and profctl.returncode == 1


def test_a_worker_of_another_version_asks_for_a_restart(root):
    version = root.profctl("--version").stdout.split()[-1].encode()
    program = (root.prefix / "libexec/profd/profd-worker").read_bytes()
    newer = root.directory / "newer"
    newer.write_bytes(program.replace(version + b"\0", b"x" * len(version) + b"\0"))
    newer.chmod(0o755)
    use_as_worker(root, f"exec {newer}")
    with Service(root) as service:
        result = root.profctl("attach", Subject(root, ROOT).pid, "--socket", service.path, "-d", 1,
                              status=1)
    assert "restart it" in result.stderr


def test_helpers_and_clients_do_not_outlive_a_killed_broker(service, subject):
    client = service.connect()
    session = client.start(subject.pid)
    service.call("drain", session=session)
    helpers = [service.helper("worker"), service.helper("opener")]
    service.process.kill()
    service.process.wait()
    assert client.read_to_end().end["reason"] == "failed"
    wait_until(lambda: all(map(has_ended, helpers)))
    assert subject.do("burn") == 0
    with Service(service.machine) as successor:
        assert successor.sessions() == []


def test_a_second_daemon_leaves_the_socket_and_other_files_alone(service):
    for path, cause in [(service.path, "another daemon"), (service.log, "not a socket")]:
        result = service.machine.run("profd", "--socket", path, "--config", service.config,
                                     status=1)
        assert cause in result.stderr and path.exists()
    assert service.sessions() == []


def test_socket_activation_readiness_and_watchdog(root):
    with (socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as early,
          socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager):
        listener.bind(str(root.directory / "passed"))
        listener.listen()
        early.connect(listener.getsockname())
        manager.bind(str(root.directory / "notify"))
        manager.settimeout(60)
        root.env.update(LISTEN_FDS="1", NOTIFY_SOCKET=manager.getsockname(), WATCHDOG_USEC="20000")
        daemon = root.start("sh", "-c", "LISTEN_PID=$$ exec profd --socket unused "
                            "--config /dev/null 3<&0", stdin=listener)
        assert [manager.recv(64) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
        with Client(early) as client:
            assert client.call("hello")["protocol"] == 1
        daemon.terminate()
        wait_until(lambda: manager.recv(64) == b"STOPPING=1")
        assert daemon.wait(60) == 0
    assert (root.directory / "passed").exists() and not (root.directory / "unused").exists()


def test_the_embedded_daemon_ignores_the_terminal_and_ends_with_its_client(anyone):
    ours, theirs = zip(socket.socketpair(), socket.socketpair())
    daemon = anyone.start("sh", "-c", "exec profd --embedded 3<&0 4>&1 </dev/null >&2",
                          stdin=theirs[0], stdout=theirs[1])
    for end in theirs:
        end.close()
    with Client(ours[0]) as stream, Client(ours[1]) as control:
        session = stream.start(anyone.start("sleep", "600").pid)
        control.call("drain", session=session)
        helpers = wait_until(lambda: len(found := children(daemon.pid)) == 2 and found)
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            os.killpg(daemon.pid, number)
        time.sleep(0.05)
        control.call("drain", session=session)
        assert status(helpers["profd-worker"][0])["CapPrm"] == "0" * 16
        assert children(daemon.pid) == helpers
    assert daemon.wait(60) == 0
    assert not any(os.path.exists(f"/proc/{pid}") for [pid] in helpers.values())
