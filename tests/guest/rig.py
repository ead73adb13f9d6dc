"""Boots QEMU guests of the host's own Debian release, emulated, so that no KVM is needed.

Downloads come from the host's apt sources and are cached in guest/ of the build directory.
Neither the host's dpkg architectures nor its boot files are touched.
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, SOURCE

CACHE = BUILD / "guest"
RELEASE = platform.freedesktop_os_release()["VERSION_CODENAME"]
# The plain `clang` of Debian 12 is the oldest that configure accepts.
CURRENT_CLANG = "clang-19"
# With a thread for each CPU, QEMU 7.2 can freeze a kernel that patches its own code, as Linux does
# for the first perf event.
QEMU_OPTIONS = ["-accel", "tcg,thread=single", "-m", "1024", "-nic", "none", "-display", "none",
                "-serial", "stdio", "-no-reboot"]


def run(*command, **options):
    """Returns the command's output; if it fails, so does the test, showing that output."""
    result = subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL, text=True,
                            errors="replace", capture_output=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout[-6000:]}\n{result.stderr[-6000:]}"
    return result.stdout


def cached(name, make):
    """A directory of the cache. Unless it is there, make() fills it, and it appears only whole."""
    final, partial = CACHE / name, CACHE / f"{name}.partial"
    if not final.exists():
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial)
        partial.rename(final)
    return final


def digest(words):
    return hashlib.sha256(" ".join(sorted(words)).encode()).hexdigest()[:12]


def apt_sources():
    """The host's source files that name its own release."""
    parts = Path("/etc/apt/sources.list.d")
    files = [Path("/etc/apt/sources.list"), *parts.glob("*.list"), *parts.glob("*.sources")]
    return [file for file in files
            if file.exists() and re.search(rf"^[^#\n]*\s{RELEASE}\s", file.read_text(), re.M)]


def apt(architecture, *arguments, release=RELEASE, **options):
    """Runs apt-get for an empty system of that architecture and release."""
    def apt_get(state, *words, **more):
        settings = {"APT::Architecture": architecture, "APT::Architectures": architecture,
                    "Dir::State": state, "Dir::State::status": state / "status",
                    "Dir::Cache": state / "cache", "Dir::Etc::SourceList": "-",
                    "Dir::Etc::SourceParts": state / "sources", "APT::Sandbox::User": "root"}
        return run("apt-get", "-qy", "--no-install-recommends",
                   *(f"-o{name}={value}" for name, value in settings.items()), *words, **more)

    def update(state):
        for directory in ("lists/partial", "cache/archives/partial", "sources"):
            (state / directory).mkdir(parents=True)
        (state / "status").touch()
        for file in apt_sources():
            (state / "sources" / file.name).write_text(file.read_text().replace(RELEASE, release))
        apt_get(state, "update", "--error-on=any")

    return apt_get(cached(_name(f"apt-{architecture}", release), update), *arguments, **options)


def _name(name, release):
    return name if release == RELEASE else f"{name}-{release}"


def resolve(architecture, *packages, release=RELEASE):
    """Those packages and all that they depend on."""
    plan = apt(architecture, "-s", "install", *packages, release=release)
    return re.findall(r"^Inst (\S+)", plan, re.M)


def unpack(architecture, packages, directory, release=RELEASE):
    """Downloads exactly these packages, and extracts their files without running any script."""
    apt(architecture, "download", *packages, release=release, cwd=directory)
    for package in sorted(directory.glob("*.deb")):
        run("dpkg-deb", "-x", package, directory)
        package.unlink()


def kernel(flavour):
    """The directory of the package linux-image-FLAVOUR: boot/vmlinuz-*, and lib/modules/*.

    As for apt, FLAVOUR/RELEASE takes it from another release of Debian.
    """
    flavour, release, *_ = *flavour.split("/"), RELEASE
    architecture = flavour.split("-")[-1]

    def fetch(directory):
        packages = resolve(architecture, f"linux-image-{flavour}", release=release)
        unpack(architecture, [name for name in packages if re.match(r"linux-image-\d", name)],
               directory, release)

    return cached(_name(f"kernel-{flavour}", release), fetch)


def build(directory, options, programs):
    """Brings those programs up to date, in a build directory that is configured with options."""
    directory.mkdir(exist_ok=True)
    if not (directory / "Makefile").exists():
        run(SOURCE / "configure", "--enable-werror", "--disable-shared", *options, cwd=directory)
    # Only the target `all` makes the generated sources first.
    run("make", "-C", directory, "--eval", ".SECONDEXPANSION:\ngenerated: $$(BUILT_SOURCES)",
        "generated")
    run("make", "-C", directory, f"-j{os.cpu_count()}", *programs)
    return directory


def pack_initramfs(directory, init, archive):
    """Archives a directory that holds bin/busybox, with the shell commands of init as /init."""
    (directory / "init").write_text(f"#!/bin/busybox sh\n/bin/busybox --install -s /bin\n{init}")
    (directory / "init").chmod(0o755)
    run("sh", "-c", 'find . | cpio -o -H newc --quiet >"$0"', archive, cwd=directory)
    return archive


def boot(emulator, kernel_directory, initramfs, command_line, *options, timeout=1200):
    """Runs a guest until it powers off, and returns what it wrote to its console."""
    # An x86 kernel panics if a busy host holds back the few ticks with which it tries its timer.
    return run(emulator, *QEMU_OPTIONS, *options, "-initrd", initramfs,
               "-kernel", next(kernel_directory.glob("boot/vmlinuz-*")),
               "-append", f"quiet panic=-1 no_timer_check {command_line}", timeout=timeout)
