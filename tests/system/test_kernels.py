"""What capture asks of kernels unlike this one. Private mounts give profd made-up descriptions."""

import contextlib
import json
import platform
import re
from pathlib import Path

import pytest

from harness import BUILD
from harness.service import ALICE, Service, Subject

UNSUPPORTED = 11
PARANOID = "/proc/sys/kernel/perf_event_paranoid"


@contextlib.contextmanager
def service_that_reads(machine, files):
    """A service that finds these texts in those files, and logs its calls of bpf() to "calls"."""
    script = ""
    for number, (path, text) in enumerate(files.items()):
        (machine.directory / f"text{number}").write_text(f"{text}\n")
        script += f"mount --bind text{number} {path}\n"
    wrapper = machine.directory / "wrapper/profd"
    wrapper.parent.mkdir()
    # LeakSanitizer cannot work in a process that is being traced.
    wrapper.write_text(f"""#!/usr/bin/env -S unshare --mount sh -e
{script}
export ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0"
exec strace -D -f -b execve -o calls -e trace=bpf,perf_event_open {machine.prefix}/bin/profd "$@"
""")
    wrapper.chmod(0o755)
    machine.env["PATH"] = f"{wrapper.parent}:{machine.env['PATH']}"
    with Service(machine) as service:
        machine.env["PROFD_SOCKET"] = str(service.path)
        yield service


def debian(package):
    return {"/proc/sys/kernel/osrelease": "6.1.0-9-amd64",
            "/proc/sys/kernel/version": f"#1 SMP PREEMPT_DYNAMIC Debian {package} (2023-05-08)"}


def test_a_kernel_that_can_freeze_gets_no_bpf_program(root):
    with service_that_reads(root, debian("6.1.27-1")):
        stream = root.record("run", "--", "true")
        refusals = [root.profctl("run", option, "--", "true", status=1).stderr
                    for option in ("--capture=bpf", "--syscalls")]
        checks = json.loads(root.profctl("doctor", "--json").stdout)
    assert stream.events[0]["capture"] == "perf"
    [notice] = stream.of_type("Error")
    assert "Linux 6.1.27 can freeze" in notice["message"]
    for refusal in refusals:
        assert "needs BPF, but Linux 6.1.27 can freeze" in refusal and "6.1.36" in refusal
    [bpf] = [check for check in checks if check["name"] == "BPF"]
    assert not bpf["ok"] and "6.1.27 can freeze" in bpf["detail"] and "6.1.36" in bpf["remedy"]
    calls = (root.directory / "calls").read_text()
    assert "perf_event_open(" in calls and "BPF_PROG_LOAD" not in calls


def test_a_mended_kernel_with_the_same_release_gets_bpf(root):
    with service_that_reads(root, debian("6.1.37-1")):
        assert root.record("run", "--", "true").events[0]["capture"] == "bpf"


@pytest.mark.parametrize("paranoid", [2, 3])
def test_the_service_lends_plain_events_there_only_if_the_kernel_would(root, paranoid):
    subject = Subject(root, ALICE)
    with service_that_reads(root, {**debian("6.1.27-1"), PARANOID: paranoid}) as service:
        if paranoid == 2:
            stream = service.profile(ALICE, subject, "burn")
            assert stream.events[0]["capture"] == "perf" and stream.samples(within="burn")
        else:
            refusal = service.connect(ALICE).refusal(UNSUPPORTED, "start", pids=[subject.pid])
            assert "can freeze" in refusal and "perf_event_paranoid=2" in refusal


def test_a_lowered_limit_lowers_the_default_rates(root):
    with service_that_reads(root, {"/proc/sys/kernel/perf_event_max_sample_rate": 250}) as service:
        stream = root.record("run", "-e", "task-clock", "--", "true")
        assert "at most 250" in root.profctl("run", "-F", 999, "--", "true", status=1).stderr
        service.connect().start(root.start("sleep", "100").pid)
        assert [session["frequency"] for session in service.sessions()][-1] == 250
    assert [event["frequency_hz"] for event in stream.of_type("Attributes")] == [250, 250]
    for name in ("cpu-clock", "task-clock"):
        assert f"'{name}' is sampled at 250 Hz instead of 999" in stream.stderr


def test_hardware_events_leave_out_guests(root):
    with service_that_reads(root, {}):
        root.profctl("run", "-e", "cycles:pp", "--", "true", status=None)
    first = re.search(r"perf_event_open.*PERF_COUNT_HW_CPU_CYCLES.*",
                      (root.directory / "calls").read_text())[0]
    assert "exclude_guest=1" in first and "precise_ip=2" in first


def test_doctor_loads_every_program(root):
    with service_that_reads(root, {}):
        root.profctl("doctor")
    loaded = set(re.findall(r'prog_name="(\w+)"', (root.directory / "calls").read_text()))
    built = set()
    for skeleton in Path(BUILD, "daemon/bpf").glob("*.skel.h"):
        built.update(re.findall(r"struct bpf_program \*(\w+);", skeleton.read_text()))
    if platform.machine() != "x86_64":
        built -= {"enter_vector", "exit_vector"}
    # The kernel keeps 15 letters of a name.
    assert len(built) > 15 and {name[:15] for name in built} <= loaded
