"""profctl symbolize."""

import os
import pty
import subprocess
import tempfile

import pytest

from harness import wait_until
from harness.symbols import (BURN_MS, CHAIN, assert_chain, assert_lines, build, build_id,
                             separate_debug_file)


@pytest.fixture
def bare(machine):
    """A recording of a stripped program that has since gone. Its debug file is in symbols/."""
    program, twin = build(machine), build(machine, name="twin")
    (machine.directory / "symbols").mkdir()
    machine.run("dwz", "-m", "symbols/shared", "-M", "/nowhere/shared", program, twin)
    machine.digits = build_id(machine, program)
    separate_debug_file(machine, program, machine.directory / "symbols/deep/any-name", link=False)
    stream = machine.record("run", "--", program, "plain", BURN_MS)
    assert not stream.samples(within="leaf")
    program.unlink()
    return stream


def assert_named(machine, path, before):
    after = machine.read(path)
    assert_lines(assert_chain(after, ["main", *CHAIN]), "chain.c", ["outer", "middle", "leaf"])
    assert ([(sample.event, sample.thread) for sample in after.samples()]
            == [(sample.event, sample.thread) for sample in before.samples()])
    assert after.end["named_frames"] > before.end["named_frames"]


def test_a_debug_directory_names_a_recording_in_place(machine, bare):
    recording = machine.directory / "capture.profd"
    recording.chmod(0o640)
    files = sorted(machine.directory.iterdir())
    machine.profctl("symbolize", recording, "--debug-dir", "symbols")
    assert_named(machine, recording, bare)
    assert recording.stat().st_mode & 0o777 == 0o640
    assert sorted(machine.directory.iterdir()) == files

    again = machine.profctl("symbolize", recording, "--debug-dir", "symbols")
    assert "gained a name: 0;" in again.stderr
    assert_named(machine, recording, bare)


def test_an_output_leaves_the_recording_alone_and_a_terminal_gets_a_bar(machine, bare):
    original = (machine.directory / "capture.profd").read_bytes()
    terminal, device = pty.openpty()
    machine.profctl("symbolize", "capture.profd", "--debug-dir=symbols", "-o", "named.profd",
                    stderr=device, env={**machine.env, "TERM": "xterm"})
    os.close(device)
    with open(terminal, "rb", buffering=0) as screen:
        assert b"% naming capture.profd" in screen.read(4096)
    assert_named(machine, "named.profd", bare)
    assert (machine.directory / "capture.profd").read_bytes() == original


def test_another_build_names_nothing(machine, bare):
    other = build(machine, "-DLEAF=impostor")
    machine.run("objcopy", "--only-keep-debug", other, "program.debug")
    result = machine.profctl("symbolize", "capture.profd")
    assert "belongs to another build" in result.stderr
    assert f"no debug file for {other} (build id {machine.digits})" in result.stderr
    assert not machine.read("capture.profd").samples(within="impostor")


def test_debuginfod(root, bare):
    """The server listens on every interface, so it gets a network with nothing but loopback. Its
    index is a file: in `:memory:` a query locks the scanner out, which then skips what it found."""
    server = root.start("unshare", "--net", "sh", "-c", "ip link set lo up && echo up && "
                        "exec debuginfod -F -p 8002 -d index.sqlite symbols >/dev/null 2>&1",
                        stdout=subprocess.PIPE)
    assert server.stdout.readline() == b"up\n"

    def client(*command, status=0):
        env = {**root.env, "DEBUGINFOD_URLS": "http://127.0.0.1:8002", "no_proxy": "127.0.0.1",
               "DEBUGINFOD_CACHE_PATH": tempfile.mkdtemp(dir=root.directory)}
        return root.run("nsenter", "--net", "--target", server.pid, *command, env=env,
                        status=status)

    for digits in root.digits, build_id(root, "symbols/shared"):
        wait_until(lambda: client("debuginfod-find", "debuginfo", digits, status=None).stdout)
    client("profctl", "symbolize", "capture.profd")
    assert_named(root, "capture.profd", bare)


def test_a_torn_recording_is_never_replaced(machine, bare):
    torn = machine.directory / "torn.profd"
    contents = (machine.directory / "capture.profd").read_bytes()[:-3]
    torn.write_bytes(contents)
    assert "with -o" in machine.profctl("symbolize", torn, status=1).stderr
    assert torn.read_bytes() == contents
    machine.profctl("symbolize", torn, "-o", "rest.profd")


@pytest.mark.parametrize("arguments, status, message", [
    (["absent.profd"], 1, "cannot open absent.profd"),
    (["notes.txt"], 1, "notes.txt is not a profd recording"),
    (["notes.txt", "--debug-dir", "absent"], 2, "cannot search --debug-dir absent"),
    (["notes.txt", "second"], 2, "takes one recording"),
])
def test_bad_input_gets_one_message(machine, arguments, status, message):
    (machine.directory / "notes.txt").write_text("some notes that are worth keeping\n")
    result = machine.profctl("symbolize", *arguments, status=status)
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert (machine.directory / "notes.txt").read_text() == "some notes that are worth keeping\n"
