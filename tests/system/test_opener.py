"""The opener, with the privileges that the service gives it, asked for all the wrong things."""

import ctypes
import errno
import os
import shutil
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness.service import ALICE, BOB, ROOT, Service, Subject

(MAPS, MEMORY, PROCESS_STAT, THREAD_STATUS, THREAD_SYSCALL, MAPPED_FILE, TARGET_FILE, HOST_FILE,
 KERNEL_SYMBOLS) = range(9)
CAPABILITIES = "+sys_ptrace,+checkpoint_restore,+syslog"


class Opener:
    def __init__(self, machine, *arguments):
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.settimeout(60)
        with theirs:
            self.process = machine.start(
                "sh", "-c", 'exec "$@" 3<&0 4<&0 5<&0', "sh", "setpriv", f"--reuid={ALICE.uid}",
                f"--regid={ALICE.uid}", "--clear-groups", f"--inh-caps={CAPABILITIES}",
                f"--ambient-caps={CAPABILITIES}", machine.prefix / "libexec/profd/profd-opener",
                *arguments, stdin=theirs)

    def send(self, what, pid=0, path="", tag=1, root=0, start=0, end=0, inode=0, mapped_ns=0):
        self.socket.send(struct.pack("QIIIIQQQQ", tag, what, pid, pid, root, start, end, inode,
                                     mapped_ns) + os.fsencode(path) + b"\0")

    def read(self, *arguments, **fields):
        """The first bytes of the file, or the name of the error."""
        self.send(*arguments, **fields)
        reply, descriptors, _, _ = socket.recv_fds(self.socket, 64, 1)
        tag, error, self.root = struct.unpack("QiI", reply)
        assert tag == 1 and len(descriptors) == (error == 0)
        if error:
            return errno.errorcode[-error]
        with open(descriptors[0], "rb", buffering=0) as file:
            return b"" if arguments[0] == MEMORY else file.read(4)


@pytest.fixture
def opener(root):
    started = Opener(root)
    yield started
    started.socket.close()
    assert started.process.wait(60) == 0


def code_mapping(pid):
    fields = next(line for line in open(f"/proc/{pid}/maps") if " r-xp " in line).split()
    start, end = (int(address, 16) for address in fields[0].split("-"))
    return {"pid": pid, "start": start, "end": end, "inode": int(fields[4]), "path": fields[5]}


def test_it_opens_only_the_callers_processes(root, opener):
    own, hidden, foreign = Subject(root, ALICE), Subject(root, ALICE), Subject(root, BOB)
    hidden.do("hide")
    for what in (MAPS, MEMORY, PROCESS_STAT, THREAD_STATUS, THREAD_SYSCALL):
        assert isinstance(opener.read(what, own.pid), bytes)
        assert opener.read(what, hidden.pid) == opener.read(what, foreign.pid) == "EACCES"
    assert opener.read(MEMORY, opener.process.pid) == "EACCES"
    assert opener.read(99) == "EINVAL"


def test_kernel_symbols_need_the_right(root, opener):
    assert opener.read(KERNEL_SYMBOLS) == "EACCES"
    trusted = Opener(root, "--kernel")
    with trusted.socket:
        assert isinstance(trusted.read(KERNEL_SYMBOLS), bytes)


@pytest.mark.parametrize("what", [TARGET_FILE, HOST_FILE])
def test_a_path_gives_only_a_regular_file_that_the_caller_can_read(root, opener, what):
    pid, directory = Subject(root, ALICE).pid, root.directory
    for name, mode in [("public", 0o644), ("secret", 0o600)]:
        (directory / name).write_text("text")
        (directory / name).chmod(mode)
        (directory / f"to-{name}").symlink_to(directory / name)
    os.mkfifo(directory / "fifo")
    for path, outcome in [("public", b"text"), ("to-public", b"text"), ("secret", "EACCES"),
                          ("to-secret", "EACCES"), ("fifo", "EINVAL"), (".", "EINVAL"),
                          ("/dev/zero", "EINVAL"), ("/proc/self/maps", "EINVAL"),
                          ("/proc/self/exe", "ELOOP"), ("none", "ENOENT")]:
        assert opener.read(what, pid, directory / path) == outcome, path


def test_a_mapped_file_is_that_very_file_even_once_deleted(root, opener):
    program = Path(shutil.copy(root.workload("subject.c"), root.directory))
    subject = Subject(root, ALICE, program=program)
    mapping = code_mapping(subject.pid)
    assert opener.read(MAPPED_FILE, **mapping, mapped_ns=time.time_ns()) == b"\x7fELF"
    assert opener.read(MAPPED_FILE, **mapping, mapped_ns=1) == "ESTALE"
    program.unlink()
    program.write_text("impostor")
    assert opener.read(MAPPED_FILE, **{**mapping, "path": "/none"}) == b"\x7fELF"
    os.chmod(f"/proc/{subject.pid}/exe", 0o711)
    assert opener.read(MAPPED_FILE, **mapping) == "ESTALE"


def test_paths_stay_inside_the_targets_root_and_outlast_it(root, opener):
    (root.directory / "mount").mkdir()
    script = ('mount -t tmpfs -o mode=755 scratch mount && echo mine >mount/file && '
              'ln -s "$PWD/mount/file" mount/link && exec "$@"')
    subject = Subject(root, ROOT, "unshare", "-m", "sh", "-c", script, "sh", "setpriv",
                      f"--reuid={ALICE.uid}", f"--regid={ALICE.uid}", "--clear-groups")
    link = root.directory / "mount/link"
    assert opener.read(HOST_FILE, path=link) == "ENOENT"
    assert opener.read(TARGET_FILE, subject.pid, link) == b"mine"
    handle = opener.root
    subject.process.communicate()
    assert opener.read(TARGET_FILE, subject.pid, link) == "ESRCH"
    assert opener.read(TARGET_FILE, subject.pid, link, root=handle) == b"mine"


@pytest.fixture
def stuck(root):
    """A process of Alice's for which the directory "stuck" never answers."""
    (root.directory / "stuck").mkdir()
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/dev/fuse", "r+b", buffering=0) as device:
        def mount():
            options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
            private = 0x4000 | 0x40000
            assert libc.unshare(0x20000) == 0 and libc.mount(None, b"/", None, private, None) == 0
            assert libc.mount(b"stuck", b"stuck", b"fuse", 0, options.encode()) == 0

        process = root.start("setpriv", f"--reuid={ALICE.uid}", f"--regid={ALICE.uid}",
                             "--clear-groups", "sh", "-c", "echo; read _", preexec_fn=mount,
                             stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        yield process.pid


def test_a_path_that_blocks_holds_up_no_other(root, stuck, opener):
    for _ in range(8):
        opener.send(TARGET_FILE, stuck, root.directory / "stuck/file", tag=2)
    assert opener.read(TARGET_FILE, stuck, "/bin/sh") == b"\x7fELF"


def test_a_debuglink_that_is_a_fifo_or_a_secret_costs_only_names(root):
    """The secret is the right debug file, so only the service's restraint keeps it unread."""
    built, program = root.workload("subject.c"), root.directory / "subject"
    debug = root.directory / "subject.debug"
    root.run("objcopy", "--only-keep-debug", built, debug)
    root.run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", built, program)
    subject = Subject(root, ALICE, program=program)

    def is_named(user):
        stream = service.profile(user, subject, "burn")
        assert len(stream.samples()) > 20
        return bool(stream.samples(within="burn"))

    with Service(root) as service:
        assert is_named(ALICE)
        debug.chmod(0o600)
        assert not is_named(ALICE) and is_named(ROOT)
        debug.unlink()
        os.mkfifo(debug)
        assert not is_named(ROOT)
