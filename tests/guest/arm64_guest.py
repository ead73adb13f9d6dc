"""Runs arm64.sh in an arm64 guest that has profd, busybox and the workloads."""

import base64
import io
import os
import re
import shutil
import tarfile

from guest import arm64_build, rig
from harness import BUILD, SOURCE

WORKLOADS = SOURCE / "tests/workloads"
# Time is two nanoseconds an instruction, whatever the host's load, and idle time is skipped. The
# PMU then counts instructions, at two cycles each.
MACHINE = ["-M", "virt", "-cpu", "max,pauth-impdef=on,sve=off", "-smp", "2",
           "-icount", "shift=1,sleep=off"]

INIT = """
mkdir -p /proc /sys /dev /etc /tmp /out
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup
chmod 755 /
chmod 1777 /tmp /out
echo 'nobody:x:65534:65534::/tmp:/bin/sh' >/etc/passwd
cd /out
PATH=/bin sh /test.sh $(echo $parts | tr , ' ')
dmesg -n 1
echo '<results>'
tar c . | gzip -1 | base64
echo '</results>'
poweroff -f
"""


def copy_library(name, directory):
    if not (directory / name).exists():
        shutil.copy(next(arm64_build.sysroot().glob(f"**/{arm64_build.TRIPLET}/{name}")), directory)
        copy_libraries(directory / name, directory)


def copy_libraries(program, directory):
    """Copies what the program needs, and what that needs."""
    for name in re.findall(r"\(NEEDED\).*\[(.*)\]", rig.run("readelf", "-d", program)):
        copy_library(name, directory)


def fill(root):
    build = arm64_build.programs()
    for directory in ("bin", "lib", "libexec/profd"):
        (root / directory).mkdir(parents=True)
    shutil.copy(next(arm64_build.sysroot().glob("**/bin/busybox")), root / "bin")
    copy_library("libpfm.so.4", root / "lib")
    for program in arm64_build.PROGRAMS:
        shutil.copy(build / program, root / program)
        copy_libraries(root / program, root / "lib")
    rig.run(*arm64_build.compiler(), "-fuse-ld=lld", "-O2", "-g", "-pthread", "-fno-builtin",
            "-fomit-frame-pointer", "-mbranch-protection=pac-ret", "-Wl,-z,now",
            WORKLOADS / "scenes.c", "-o", root / "bin/scenes")
    rig.run("go", "build", "-ldflags=-s -w", "-o", root / "bin", WORKLOADS / "go_switches.go",
            env={**os.environ, "GOARCH": "arm64", "CGO_ENABLED": "0", "GOPROXY": "off",
                 "GOCACHE": str(BUILD / "go-cache")})
    shutil.copy(SOURCE / "tests/guest/arm64.sh", root / "test.sh")


def run(parts, scratch, results):
    """Runs those functions of arm64.sh, and copies the files that they leave to results."""
    fill(scratch / "root")
    initramfs = rig.pack_initramfs(scratch / "root", INIT, scratch / "initramfs")
    console = rig.boot("qemu-system-aarch64", rig.kernel("arm64"), initramfs,
                       f"console=ttyAMA0 parts={','.join(parts)}", *MACHINE, timeout=1800)
    archive = re.search("<results>(.*)</results>", console, re.S)
    assert archive, console
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(archive[1]))) as files:
        for file in files:
            if file.isfile():
                (results / file.name).write_bytes(files.extractfile(file).read())
