"""Boots an x86-64 guest that holds only busybox and the programs of this build."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from guest import rig
from harness import BUILD, SOURCE

PROGRAMS = ["bin/profd", "bin/profctl", "libexec/profd/profd-worker", "libexec/profd/profd-opener",
            "libexec/profd/profd-places"]

# The broker loads it on demand, so ldd does not list it.
LIBPFM = "/usr/lib/x86_64-linux-gnu/libpfm.so.4"

INIT = """
mkdir -p /proc /sys /dev /tmp /etc
chmod 755 / && chmod 1777 /tmp
echo user:x:1000:1000::/tmp:/bin/sh >/etc/passwd
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
dmesg -n 1
cd /tmp
export PATH=/bin HOME=/tmp
for step in /steps/*; do
    echo "<step>"
    # Not to the console, where a slow command would show its progress.
    timeout 400 sh $step >$step.out 2>&1
    status=$?
    cat $step.out
    echo "</step $status>"
done
poweroff -f
"""


# For the tests of a guest. It only names a hang, so it allows for the slowest host.
PATIENT = pytest.mark.timeout(1500)


def _copy(file, copy):
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, copy)


def with_current_clang():
    """A profd whose BPF programs the current clang has built. The rest of it need not be fast."""
    options = [f"CLANG={rig.CURRENT_CLANG}", "CFLAGS=-O0"]
    return rig.build(BUILD / rig.CURRENT_CLANG, options, ["bin/profd"]) / "bin/profd"


def run(kernel, command_line, steps, scratch, extra=(), workloads=(), cpus=1, other_profd=None):
    """Runs the shell commands of a dictionary in turn, and gives each one's result by its key.

    The extra files of the host are there too, at the same paths, and the C files of
    tests/workloads that are named become commands. With other_profd, /other/bin/profctl uses that
    daemon. `su user -c COMMAND` runs a command without privileges.
    """
    root = scratch / "root"
    busybox = rig.cached("busybox-amd64",
                         lambda directory: rig.unpack("amd64", ["busybox-static"], directory))
    _copy(next(busybox.glob("**/bin/busybox")), root / "bin/busybox")
    for program in PROGRAMS:
        _copy(BUILD / program, root / program)
        if other_profd:
            _copy(other_profd if program == "bin/profd" else BUILD / program,
                  root / "other" / program)
    for source in workloads:
        rig.run("gcc", "-O2", "-g", "-pthread", "-D_GNU_SOURCE",
                SOURCE / "tests/workloads" / source, "-o", root / "bin" / Path(source).stem)
    programs = [BUILD / name for name in PROGRAMS] + [x for x in extra if os.access(x, os.X_OK)]
    for file in {*extra, LIBPFM, *re.findall(r"(/\S+) \(0x", rig.run("ldd", *programs))}:
        _copy(file, root / Path(file).relative_to("/"))
    (root / "steps").mkdir()
    for order, command in enumerate(steps.values()):
        (root / f"steps/{order:02}").write_text(command)
    console = rig.boot("qemu-system-x86_64", rig.kernel(kernel),
                       rig.pack_initramfs(root, INIT, scratch / "initramfs"),
                       f"console=ttyS0 {command_line}", "-cpu", "qemu64", "-smp", cpus)
    results = re.findall(r"<step>\s(.*?)</step (\d+)>", console, re.S)
    assert len(results) == len(steps), console
    return {name: subprocess.CompletedProcess(command, int(status), output)
            for (name, command), (output, status) in zip(steps.items(), results, strict=True)}
