"""One program, built in every way, is profiled with the same chain of calls."""

import lzma
import os

import pytest

from harness.symbols import (BURN_MS, CHAIN, ask_llvm, assert_chain, assert_lines, build,
                             build_here, hot_samples, sections, separate_debug_file)

MARKS = ["main", "outer", "middle", "leaf"]


def profile(machine, program, mode="plain"):
    return machine.record("run", "--", program, mode, BURN_MS)


def assert_whole_chain(machine, program):
    assert_lines(assert_chain(profile(machine, program), ["main", *CHAIN]), "chain.c", MARKS)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_compilers_and_linkers(machine, compiler, linker):
    program = machine.workload("chain.c", f"-fuse-ld={linker}", compiler=compiler)
    assert_whole_chain(machine, program)


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", "-no-pie"), ("gcc", "-static"), ("gcc", "-static-pie"),
    ("musl-gcc", ""), ("musl-gcc", "-static"),
    ("gcc", "-flto"), ("clang", "-flto=thin -fuse-ld=lld"),
    ("gcc", "-gdwarf-4"), ("clang", "-gdwarf-4"), ("gcc", "-gz"),
])
def test_kinds_of_executable(machine, compiler, flags):
    assert_whole_chain(machine, machine.workload("chain.c", *flags.split(), compiler=compiler))


def test_the_cold_part_of_a_function_bears_its_name(machine):
    program = machine.workload("chain.c", "-freorder-blocks-and-partition")
    assert "branchy.cold" in machine.run("nm", program).stdout
    assert_chain(profile(machine, program, "cold"), ["main", "branchy", "rarely", *CHAIN])


@pytest.mark.parametrize("compiler, packed", [("gcc", False), ("clang", False), ("clang", True)])
def test_split_dwarf(machine, compiler, packed):
    program = build_here(machine, compiler, "chain.c", "-gsplit-dwarf")
    if packed:
        machine.run("llvm-dwp", "unit.dwo", "-o", "program.dwp")
        (machine.directory / "unit.dwo").unlink()
    assert_whole_chain(machine, program)


def test_a_separate_debug_file_with_a_dwz_file(anyone):
    machine = anyone
    program, twin = build(machine), build(machine, name="twin")
    for path in program, twin:
        os.chown(path, machine.directory.stat().st_uid, -1)
    machine.run("dwz", "-m", machine.directory / "shared.debug", program, twin)
    assert ".gnu_debugaltlink" in sections(machine, program)
    separate_debug_file(machine, program, machine.directory / "program.debug")
    assert_whole_chain(machine, program)


def test_a_debug_file_of_another_build_is_ignored_with_a_notice(machine):
    program, debug = build(machine), machine.directory / "program.debug"
    separate_debug_file(machine, program, debug)
    separate_debug_file(machine, build(machine, "-DLEAF=impostor", name="other"), debug)
    stream = profile(machine, program)
    assert "belongs to another build" in stream.stderr
    names = {frame.name for sample in stream.samples() for frame in sample.frames
             if frame.binary == str(program)}
    assert names and all(name is None or name.startswith("program+0x") or name.endswith("@plt")
                         for name in names)


def test_mini_debug_info(machine):
    program, mini = build(machine), machine.directory / "mini"
    machine.run("objcopy", "--only-keep-debug", program, mini)
    machine.run("objcopy", "--strip-debug", mini)
    mini.write_bytes(lzma.compress(mini.read_bytes()))
    machine.run("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={mini}", program)
    assert ".symtab" not in sections(machine, program)
    assert_chain(profile(machine, program), ["main", "outer", "leaf"])


def test_an_alternate_signal_stack(root):
    stream = profile(root, root.workload("chain.c"), "signal")
    for sample in assert_chain(stream, ["handler", *CHAIN]):
        assert sample.names[sample.names.index("main"):][:3] == ["main", "interrupted", "raise"]


def test_a_fiber(anyone):
    assert_chain(profile(anyone, anyone.workload("chain.c"), "fiber"), ["fiber", *CHAIN])


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86 processor")
def test_32_bit_code_has_names_and_says_why_its_stacks_end(anyone):
    stream = profile(anyone, anyone.workload("chain.c", "-m32"))
    samples = assert_chain(stream, ["leaf", "spin"], whole=False)
    assert {sample.end for sample in samples} <= {"unsupported", "root"}


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_sampled_addresses_agree_with_llvm_symbolizer(machine, compiler):
    program = machine.workload("templates.cpp", compiler=compiler)
    stream = machine.record("run", "--", program, 300)
    chains = {}
    for sample in stream.samples():
        chain = []
        for frame in reversed(sample.frames):
            chain.append(frame)
            if not frame.inlined:
                if frame.binary == str(program) and frame.file:
                    chains[frame.address] = chain
                chain = []
    assert len(chains) > 20 and max(map(len, chains.values())) >= 4

    expected = ask_llvm(machine, program, chains)
    names = machine.run("c++filt", "--no-params", "--no-verbose", input="".join(
        f"{frame[0]}\n" for frames in expected for frame in frames)).stdout.splitlines()
    for chain, frames in zip(chains.values(), expected, strict=True):
        assert ([(os.path.normpath(frame.file), frame.line) for frame in chain]
                == [frame[1:3] for frame in frames])
        for frame in chain:
            name = names.pop(0)
            assert frame.name == name or frame.name.endswith(f"::{name}")


def test_kernel_functions_are_named(root):
    stream = root.record("run", "--", "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=64")
    # The loader calls pread, which has another way to vfs_read.
    reads = [sample for sample in stream.samples(within="vfs_read")
             if not any("/ld-linux" in frame.binary for frame in sample.frames)]
    assert len(reads) >= 20
    assert all(sample.names[sample.names.index("vfs_read") - 1] == "ksys_read" for sample in reads)


def test_damaged_dwarf_leaves_the_symbols(machine):
    program = build(machine)
    _, offset, size = sections(machine, program)[".debug_info"]
    with program.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xee" * size)
    stream = profile(machine, program)
    assert_chain(stream, ["main", "outer", "leaf"])
    assert hot_samples(stream, "leaf")[0].frames[-1].file is None
    assert "is damaged" in stream.stderr
