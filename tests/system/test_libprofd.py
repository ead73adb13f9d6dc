"""The installed library, as a program outside the project meets it."""

import re
import subprocess

import pytest

from harness import BUILD, SOURCE
from harness.service import SANITIZED, Service


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The directory that it was installed under, and the paths of its files by name."""
    stage = tmp_path_factory.mktemp("stage")
    subprocess.run(["make", "-s", "-C", BUILD, f"DESTDIR={stage}", "install-libLTLIBRARIES",
                    "install-includeHEADERS", "install-pkgconfigDATA", "install-dist_examplesDATA"],
                   check=True, capture_output=True)
    return stage, {path.name: path for path in stage.rglob("*")}


@pytest.fixture
def example(machine, installed):
    stage, files = installed
    flags = machine.run("pkg-config", "--cflags", "--libs", "libprofd", env={
        **machine.env, "PKG_CONFIG_PATH": str(files["libprofd.pc"].parent),
        "PKG_CONFIG_SYSROOT_DIR": str(stage)}).stdout.split()
    if SANITIZED:
        flags.append("-fsanitize=address,undefined")
    machine.run("cc", "-Wall", "-Wextra", "-Werror", files["hot.c"], "-o", "hot", *flags,
                f"-Wl,-rpath,{files['libprofd.so'].parent}")
    return machine.directory / "hot"


def test_exactly_the_headers_functions_are_exported_with_a_version(machine, installed):
    _, files = installed
    declared = re.findall(r"^\w.*\b(profd_\w+)\(", files["profd.h"].read_text(), re.M)
    exported = machine.run("nm", "-Dj", "--defined-only", files["libprofd.so"]).stdout.split()
    assert set(exported) - {"LIBPROFD_1"} == {f"{name}@@LIBPROFD_1" for name in declared}


@pytest.mark.parametrize("language", [("c", "-std=c11"), ("c++", "-std=c++11")])
def test_the_header_stands_alone(machine, language):
    machine.run("gcc", "-x", *language, "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only",
                SOURCE / "proto/profd.h")


def test_the_example_names_the_hot_function_and_shows_refusals(machine, example):
    socket = Service(machine).path
    target = machine.start(machine.workload("inlined_calls.c"), "30000")
    names = machine.run(example, socket, target.pid).stdout.splitlines()
    assert names.count("churn") > 0.8 * len(names) > 0
    target.kill()
    target.wait()
    assert str(target.pid) in machine.run(example, socket, target.pid, status=1).stderr
