"""At every instruction that a program runs, the unwound stack is the true call chain."""

import platform

import pytest

from harness.stepping import step_arm64, step_natively

NO_TABLES = ("-g0", "-fno-asynchronous-unwind-tables")
ARM64 = ("--target=aarch64-linux-gnu", "-static", "-fuse-ld=lld")

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="steps x86-64 code natively")


def mistakes(machine, trace):
    """For each instruction whose stack is wrong or not whole: what was wanted, and what came."""
    trace.write(machine.directory / "perf.data")
    machine.profctl("import", "-o", "steps.profd")
    stream = machine.read("steps.profd")
    assert len(stream.samples()) == len(trace.chains) > 500

    texts = {event["id"]: event["text"] for event in stream.of_type("String")}
    paths = {event["id"]: texts[event["path"]] for event in stream.of_type("Mapping")}
    places = {event["id"]: (paths[event["mapping"]], int(event.get("offset", "0"), 16))
              for event in stream.of_type("Location")}
    stacks = {event["id"]: [places[frame] for frame in reversed(event["frames"])]
              for event in stream.of_type("Stack")}
    return [(sample.end, sample.names, [f"{path}+{offset:x}" for path, offset in wanted])
            for chain, sample in zip(trace.chains, stream.samples())
            for wanted in [[trace.locate(address) for address in chain]]
            if (sample.end, stacks[sample.stack]) != ("root", wanted)]


@on_x86
@pytest.mark.parametrize("compiler, flags", [
    ("gcc", ("-fuse-ld=mold", "-fcf-protection", "-fno-asynchronous-unwind-tables", "-gz")),
    ("musl-gcc", ()),
    *(pytest.param(*case, marks=pytest.mark.slow) for case in [
        ("gcc", ()),
        ("gcc", ("-static", "-s")),
        ("gcc", ("-fuse-ld=gold", "-no-pie", "-O0")),
        ("gcc", (*NO_TABLES, "-s")),
        ("clang", ("-fuse-ld=lld", "-fno-omit-frame-pointer", "-s")),
        ("clang", NO_TABLES),
        ("musl-gcc", ("-static", "-s")),
    ]),
], ids=lambda value: value if isinstance(value, str) else "".join(value))
def test_x86_64(machine, compiler, flags):
    program = machine.workload("frame_shapes.c", *flags, compiler=compiler)
    assert mistakes(machine, step_natively(machine, program)) == []


@on_x86
@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_dynamic_loader(machine, compiler):
    program = machine.workload("frame_shapes.c", compiler=compiler)
    assert mistakes(machine, step_natively(machine, program, loader_steps=1000)) == []


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("-mbranch-protection=pac-ret+leaf",),
                                   (*NO_TABLES, "-mbranch-protection=pac-ret")], ids="".join)
def test_arm64(machine, flags):
    program = machine.workload("frame_shapes.c", *ARM64, *flags, compiler="clang")
    trace = step_arm64(machine, program)
    assert any(registers["x30"] >> 48 for registers, _ in trace.chains.values())
    # glibc's own tables make this two-instruction stub part of _start.
    assert [mistake for mistake in mistakes(machine, trace)
            if mistake[1] not in (["_start"], ["__wrap_main"])] == []
