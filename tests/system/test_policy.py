"""Every rule of the shared service, both allowing and refusing, between real users."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import Stream, wait_until
from harness.service import (ACCESS, ADMIN_BOB, ALICE, BOB, ROOT, SANITIZED, TRUSTED_ALICE, Code,
                             Service, Subject, User, children, status, use_as_worker)

# Asks the daemon one thing from wherever it is run, and prints the answer.
ASK = """
import socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
connection.sendall(sys.argv[2].encode() + b"\\n")
print(connection.makefile().readline())
"""


@pytest.fixture
def service(root):
    with Service(root) as running:
        yield running


@pytest.fixture
def alices(root):
    return Subject(root, ALICE)


def ask(service, wrapper, method, **params):
    request = json.dumps({"id": 1, "method": method, "params": params})
    return json.loads(service.machine.run(*wrapper, "/usr/bin/python3", "-I", "-S", "-c", ASK,
                                          service.path, request).stdout)


def become(user):
    return ["setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups"]


def test_a_user_profiles_their_own_process_with_profctl(service):
    command = f"echo burn | {service.machine.workload('subject.c')} >&2"
    result = service.machine.profctl("run", "--socket", service.path, "--format", "json", "--",
                                     "sh", "-c", command, **ALICE.options)
    stream = Stream(result.stdout)
    assert stream.events[0]["capture"] == "bpf"
    assert stream.samples(within="burn")
    assert all(sample.end == "root" for sample in stream.samples(within="burn"))


def test_only_root_and_the_admin_group_get_another_users_process(service, alices):
    message = service.connect(BOB).refusal(Code.NOT_PERMITTED, "start", pids=[alices.pid])
    assert f"uid {ALICE.uid}" in message and "sudo" in message
    bobs = Subject(service.machine, BOB)
    for pid in (alices.pid, service.pid):
        service.connect(BOB).refusal(Code.NOT_PERMITTED, "start", pids=[bobs.pid, pid])
    service.connect(TRUSTED_ALICE).refusal(Code.NOT_PERMITTED, "start", pids=[bobs.pid])
    for user in (ALICE, ADMIN_BOB, ROOT):
        assert service.profile(user, alices, "burn").samples(within="burn")


def test_only_they_get_the_system(service):
    for user in (ALICE, TRUSTED_ALICE):
        service.connect(user).refusal(Code.NOT_PERMITTED, "start", system=True, unit="no-such")
    service.connect(ADMIN_BOB).refusal(Code.NO_SUCH_TARGET, "start", system=True, unit="no-such")


def test_ownership_is_not_enough_where_the_kernel_would_refuse(service, alices):
    alices.do("hide")
    capable = Subject(service.machine, ROOT, *become(ALICE), "--inh-caps=+net_raw",
                      "--ambient-caps=+net_raw")
    other_group = Subject(service.machine, ROOT, "setpriv", f"--reuid={ALICE.uid}",
                          f"--regid={BOB.uid}", "--clear-groups")
    for subject in (alices, capable, other_group):
        assert "protected" in service.connect(ALICE).refusal(Code.NOT_PERMITTED, "start",
                                                             pids=[subject.pid])
    assert service.profile(ROOT, alices, "burn").samples(within="burn")


def test_kernel_frames_are_for_the_trusted_group(service, alices):
    def kernel_names(user):
        samples = service.profile(user, alices, "kernel").samples(within="enter_kernel")
        assert samples
        return {frame.name for sample in samples for frame in sample.frames
                if frame.binary.startswith("[kernel")}

    assert kernel_names(ALICE) == {"[kernel]"}
    assert "vfs_read" in kernel_names(TRUSTED_ALICE)


@pytest.mark.parametrize("wish", [{"irqs": True}, {"kernel_only": True},
                                  {"events": ["sched:sched_switch"]}])
def test_so_are_interrupts_and_tracepoints(service, alices, wish):
    assert "profd" in service.connect(ALICE).refusal(Code.NOT_PERMITTED, "start",
                                                     pids=[alices.pid], **wish)
    assert service.profile(TRUSTED_ALICE, alices, **wish).end["reason"] == "stopped"


@pytest.mark.parametrize("change", ["setuid", "hide"])
def test_sampling_ends_when_a_task_becomes_privileged(service, alices, change):
    program = Path(shutil.copy(service.machine.workload("subject.c"), service.machine.directory))
    os.chown(program, BOB.uid, ALICE.uid)
    program.chmod(0o4750)
    owner, root = service.connect(ALICE), service.connect()
    sessions = [owner.start(alices.pid), root.start(alices.pid)]
    alices.do("burn")
    if change == "setuid":
        assert alices.do(f"exec {program}") == BOB.uid
    else:
        alices.do("hide")
    alices.do("kernel")
    for session in sessions:
        service.call("stop", session=session)

    stream = owner.read_to_end()
    assert stream.samples(within="burn")
    late = root.read_to_end().samples(within="vfs_read")
    assert len(late) > 20
    assert len(stream.samples()) - len(stream.samples(within="burn")) < 10


def test_a_session_is_visible_only_to_its_owner_and_root(service, alices):
    session = service.connect(ALICE).start(alices.pid, detach=True)
    for stranger in (BOB, ADMIN_BOB):
        client = service.connect(stranger)
        assert client.call("sessions")["sessions"] == []
        for method in ("subscribe", "pause", "resume", "drain", "reset", "mappings", "errors",
                       "stop"):
            client.refusal(Code.NO_SUCH_SESSION, method, session=session)
    for user in (ALICE, ROOT):
        assert [listed["uid"] for listed in service.sessions(user)] == [ALICE.uid]
        service.call("drain", user, session=session)


def test_a_caller_in_a_pid_namespace_gets_the_process_that_they_mean(service, alices):
    sandboxes = [Subject(service.machine, ROOT, "unshare", "-pf", *become(ALICE)) for _ in "ab"]
    [inner] = children(sandboxes[1].pid)["subject"]
    enter = ["nsenter", "-t", inner, "-p", *become(ALICE)]
    assert "result" in ask(service, enter, "start", pids=[1], detach=True)
    assert [listed["target"] for listed in service.sessions()] == [f"subject ({inner})"]
    assert ask(service, enter, "start", pids=[alices.pid])["error"]["code"] == Code.NO_SUCH_TARGET


def test_a_name_means_only_processes_that_the_caller_may_profile(service):
    machine = service.machine
    name = f"a-name-too-long-for-the-kernel-{service.pid}"
    program = shutil.copy(machine.workload("subject.c"), machine.directory / name)
    alices, bobs = (Subject(machine, user, program=program) for user in (ALICE, BOB))
    client = service.connect(ALICE)
    client.call("start", name=name, detach=True)
    assert [listed["target"] for listed in service.sessions()] == [f"{name[:15]} ({alices.pid})"]
    assert "no process" in service.connect(User(61003)).refusal(Code.NO_SUCH_TARGET, "start",
                                                                name=name)
    client.refusal(Code.INVALID_PARAMS, "start", name=name, pids=[alices.pid])

    sandbox = Subject(machine, ROOT, "unshare", "-pf", *become(ALICE), program=program)
    [inner] = children(sandbox.pid)[name[:15]]

    def listed_pids(asker):
        refusal = asker.refusal(Code.NO_SUCH_TARGET, "start", name=name)
        # It holds nothing but pids, since a command line can hold a secret.
        return set(map(int, re.search(r"processes: (.*);", refusal)[1].split(", ")))

    assert listed_pids(client) == {alices.pid, inner}
    assert bobs.pid in listed_pids(service.connect())

    enter = ["nsenter", "-t", inner, "-p", *become(ALICE)]
    assert "result" in ask(service, enter, "start", name=name, detach=True)
    assert service.sessions()[-1]["target"] == f"{name[:15]} ({inner})"


@pytest.mark.parametrize("user", [ALICE, ROOT])
def test_and_nothing_outside_it(service, alices, user):
    service.connect(user).start(alices.pid, detach=True)
    sandboxes = [Subject(service.machine, ROOT, "unshare", "-pf", *become(ALICE)) for _ in "ab"]
    inside, beside = (["nsenter", "-t", children(sandbox.pid)["subject"][0], "-p", *become(user)]
                      for sandbox in sandboxes)
    own = ask(service, inside, "start", pids=[1], detach=True)["result"]["session"]
    for place, visible in [(inside, [own]), (beside, [])]:
        listed = ask(service, place, "sessions")["result"]["sessions"]
        assert [session["session"] for session in listed] == visible
    assert len(service.sessions(user)) == 2
    error = ask(service, inside, "start", system=True, unit="no-such")["error"]
    assert error["code"] == Code.NOT_PERMITTED


def test_a_caller_who_has_gone_is_nobody_even_with_uid_0(service, alices):
    session = service.connect().start(alices.pid, detach=True)
    with service.connect_and_vanish(ROOT) as client:
        assert client.call("sessions")["sessions"] == []
        client.refusal(Code.NO_SUCH_SESSION, "stop", session=session)
        client.refusal(Code.NOT_PERMITTED, "start", pids=[alices.pid])
        client.refusal(Code.NOT_PERMITTED, "check")


def test_a_caller_in_a_user_namespace_is_refused_but_a_target_there_is_not(service):
    sandboxed = Subject(service.machine, ALICE, "unshare", "-Ur")
    assert service.profile(ALICE, sandboxed, "burn").samples(within="burn")
    service.connect(ALICE).start(sandboxed.pid, detach=True)
    enter = [*become(ALICE), "unshare", "-Ur"]
    error = ask(service, enter, "start", pids=[sandboxed.pid])["error"]
    assert "user namespace" in error["message"]
    assert ask(service, enter, "sessions")["result"]["sessions"] == []


def test_a_reused_pid_does_not_join_a_session(root):
    """Inside a pid namespace, where no stranger can take the pid first."""
    script = """
        profd --socket profd.sock --config /dev/null 2>log &
        $ALICE sleep 600 & keeper=$!
        $ALICE sleep 600 & first=$!
        echo $keeper $first; read _
        kill $first; wait $first
        $LIFECYCLE as-pid $first $BOB $SUBJECT <orders >/dev/null
        echo $?; kill $keeper; read _"""
    (root.directory / "orders").write_text("burn\n")
    root.env.update(ALICE=" ".join(become(ALICE)), BOB=" ".join(become(BOB)),
                    SUBJECT=str(root.workload("subject.c")),
                    LIFECYCLE=str(root.workload("lifecycle.c")))
    shell = root.start("unshare", "-pf", "--mount-proc", "sh", "-c", script, text=True,
                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    keeper, first = shell.stdout.readline().split()
    [init] = children(shell.pid)["sh"]
    wait_until(lambda: len(children(init).get("sleep", ())) == 2
               and (root.directory / "profd.sock").exists())
    profctl = root.start("nsenter", "-t", init, "-p", *become(ALICE), "profctl", "attach",
                         f"{keeper},{first}", "--socket", "profd.sock", "--format", "json",
                         stdout=subprocess.PIPE, text=True)
    features = profctl.stdout.readline()
    print(file=shell.stdin, flush=True)
    assert shell.stdout.readline() == "0\n"
    stream = Stream(features + profctl.stdout.read())
    assert stream.end["reason"] == "target-exited"
    assert len(stream.samples()) < 10


def test_a_daemon_without_privileges_serves_only_its_own_user(root, alices):
    os.chown(root.directory, ALICE.uid, ALICE.uid)
    with Service(root, **ALICE.options) as service:
        assert "result" in ask(service, become(ALICE), "start", pids=[alices.pid], detach=True)
        assert f"only uid {ALICE.uid}" in service.connect(BOB).refusal(Code.NOT_PERMITTED, "start",
                                                                       pids=[alices.pid])


@pytest.mark.parametrize("user", [TRUSTED_ALICE, ROOT])
def test_the_worker_is_confined(service, alices, user):
    session = service.connect(user).start(alices.pid, detach=True)
    service.call("drain", session=session)
    worker = service.helper("worker")
    state = status(worker)
    assert set(state["Uid"].split()) == set(state["Gid"].split()) == {str(user.uid)}
    assert {int(state[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
    assert state["NoNewPrivs"] == "1"
    held = [os.readlink(link) for link in Path(f"/proc/{worker}/fd").iterdir()]
    assert sum(name.startswith("socket:") for name in held) == 2
    if not SANITIZED:
        assert state["Seccomp"] == "2"
        for helper in (worker, service.helper("opener")):
            with ALICE.acting(), pytest.raises(PermissionError):
                open(f"/proc/{helper}/mem", "rb")
        with ALICE.acting():
            open(f"/proc/{alices.pid}/maps", "rb").close()


def test_a_worker_cannot_be_traced_even_before_it_confines_itself(root, alices):
    use_as_worker(root, "exec sleep 600")
    with Service(root) as service:
        service.connect(ALICE).start(alices.pid, detach=True)
        [worker] = wait_until(lambda: children(service.pid).get("sleep"))
        assert sorted(map(int, os.listdir(f"/proc/{worker}/fd"))) == list(range(5))
        with ALICE.acting(), pytest.raises(PermissionError):
            open(f"/proc/{worker}/maps", "rb")
        os.kill(worker, signal.SIGKILL)


def test_a_worker_that_talks_nonsense_is_ended(root, alices):
    use_as_worker(root, "echo nonsense >&3; exec sleep 600")
    with Service(root) as service:
        client = service.connect(ALICE)
        client.send("start", pids=[alices.pid], encoding="json")
        client.read_until("malformed message")
        wait_until(lambda: not children(service.pid))


def test_a_reload_changes_who_is_trusted_and_a_mistake_changes_nothing(service, alices):
    client = service.connect(User(BOB.uid, (61200,)))
    client.refusal(Code.NOT_PERMITTED, "start", pids=[alices.pid])
    assert "reloaded" in service.reload("\ufeff[access]\r\nadmin_group = 61200\r\n")
    client.start(alices.pid, detach=True)
    assert "line 5: sessions must be" in service.reload(ACCESS + "[limits]\nsessions = many\n")
    client.start(alices.pid, detach=True)
    assert "reloaded" in service.reload(ACCESS)
    client.refusal(Code.NOT_PERMITTED, "start", pids=[alices.pid])
