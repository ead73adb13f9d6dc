"""The ELF, DWARF and Go readers, asked about addresses all over a binary."""

import os
import random
import re
import subprocess

import pytest

from harness.symbols import (LOOKUP, ask_llvm, build, build_go, build_here, build_id, look_up,
                             parse_answer, sections, separate_debug_file, text_addresses)


def assert_agrees_with_llvm(machine, program, reference=None, addresses=None):
    addresses = addresses or text_addresses(machine, program)
    answers, notices = look_up(machine, program, addresses)
    expected = ask_llvm(machine, reference or program, addresses)
    assert notices == ""
    assert sum(len(answer.lines) > 1 for answer in answers) > 20
    for address, answer, frames in zip(addresses, answers, expected, strict=True):
        if not answer.lines and [frame[2] for frame in frames] == [0]:
            continue  # no DWARF: llvm takes the file's name from the symbol table
        assert [(os.path.normpath(line.file), line.line, line.column)
                for line in answer.lines if line.file] == [frame[1:] for frame in frames], address
        for line, (name, *_) in zip(answer.lines[:-1], frames):
            assert line.linkage_name == name or line.linkage_name.endswith(f"::{name}")
    return answers


@pytest.mark.parametrize("compiler, flags", [
    ("g++", ""),
    ("g++", "-gdwarf-4"),
    ("g++", "-gdwarf-3 -gz=zlib-gnu"),
    ("g++", "-gdwarf64 -fdebug-types-section"),
    ("g++", "-flto"),
    ("clang++", ""),
    ("clang++", "-gdwarf-4 -flto -fuse-ld=lld"),
])
def test_lines_and_inlined_calls_agree_with_llvm(machine, compiler, flags):
    program = build(machine, *flags.split(), source="templates.cpp", compiler=compiler)
    plain = machine.directory / "plain"
    machine.run("objcopy", "--decompress-debug-sections", program, plain)
    assert_agrees_with_llvm(machine, program, plain)


def test_the_c_library_agrees_with_llvm(machine):
    library = machine.run("gcc", "-print-file-name=libc.so.6").stdout.strip()
    addresses = text_addresses(machine, library, 1000)
    answers, _ = look_up(machine, library, addresses)
    for answer, frames in zip(answers, ask_llvm(machine, library, addresses), strict=True):
        assert ([line.line for line in answer.lines if line.line]
                == [frame[2] for frame in frames if frame[2]])
    assert sum(bool(answer.lines) for answer in answers) > 900


def test_aliases_get_the_name_that_programmers_call(machine):
    library = machine.run("gcc", "-print-file-name=libc.so.6").stdout.strip()
    table = machine.run("nm", "-D", "--defined-only", library).stdout
    names = ["malloc", "free", "write", "pthread_mutex_lock", "__libc_start_main", "fopen"]
    addresses = [int(re.search(rf"(\w+) \w {name}@@", table)[1], 16) + 1 for name in names]
    assert [answer.symbol for answer in look_up(machine, library, addresses)[0]] == names


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_sections(machine, method):
    plain = machine.workload("templates.cpp")
    machine.run("objcopy", f"--compress-debug-sections={method}", plain, "program")
    assert_agrees_with_llvm(machine, machine.directory / "program", plain)


def build_with_a_large_second_unit(machine, second_compiler):
    """Returns it, and the address of a function in each unit."""
    variables = "".join(f"int variable_{number};\n" for number in range(40_000))
    (machine.directory / "first.c").write_text("int main(void) { return 0; }\n")
    (machine.directory / "second.c").write_text(f"{variables}int last(void) {{ return 1; }}\n")
    machine.run(second_compiler, "-g", "-fPIC", "-c", "second.c")
    machine.run("gcc", "-g", "first.c", "second.o", "-o", "plain")
    symbols = {line.split()[2]: int(line.split()[0], 16)
               for line in machine.run("nm", "--defined-only", "plain").stdout.splitlines()}
    return machine.directory / "plain", [symbols["main"], symbols["last"]]


def line_numbers(answers):
    return [[line.line for line in answer.lines] for answer in answers]


def test_a_compressed_unit_that_the_table_of_addresses_leaves_out(machine):
    plain, addresses = build_with_a_large_second_unit(machine, "clang")
    machine.run("objcopy", "--compress-debug-sections", plain, "program")
    answers, notices = look_up(machine, machine.directory / "program", addresses)
    assert (line_numbers(answers), notices) == ([[1], [40_001]], "")


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_dwarf_is_read_only_as_far_as_needed(machine, method):
    plain, addresses = build_with_a_large_second_unit(machine, "gcc")
    program = machine.directory / "program"
    machine.run("objcopy", f"--compress-debug-sections={method}", plain, program)
    assert line_numbers(look_up(machine, program, addresses)[0]) == [[1], [40_001]]

    _, offset, size = sections(machine, program)[".debug_info"]
    with program.open("r+b") as file:
        file.seek(offset + size - 64)
        file.write(b"\xff" * 64)
    answers, notices = look_up(machine, program, addresses[:1])
    assert (line_numbers(answers), notices) == ([[1]], "")
    assert "is damaged" in look_up(machine, program, addresses)[1]


@pytest.mark.slow
@pytest.mark.parametrize("compiler, version, packer", [
    ("g++", 4, "dwp"), ("g++", 5, None), ("clang++", 4, "llvm-dwp"), ("clang++", 5, "llvm-dwp")])
def test_split_dwarf_says_what_whole_dwarf_says(machine, compiler, version, packer):
    whole = machine.workload("templates.cpp", *["-gdwarf-4"] * (compiler == "g++" and version == 4),
                             compiler=compiler)
    program = build_here(machine, compiler, "templates.cpp", "-gsplit-dwarf", f"-gdwarf-{version}")
    assert_agrees_with_llvm(machine, program, whole)
    if packer:
        machine.run(packer, "unit.dwo", "-o", "program.dwp")
        (machine.directory / "unit.dwo").unlink()
        assert_agrees_with_llvm(machine, program, whole)


def test_split_dwarf_of_another_build_is_refused(machine):
    program = build_here(machine, "gcc", "chain.c", "-gsplit-dwarf")
    program = program.rename(machine.directory / "old")
    build_here(machine, "gcc", "chain.c", "-gsplit-dwarf", "-DLEAF=impostor")
    answers, notices = look_up(machine, program, text_addresses(machine, program))
    assert "unit.dwo" in notices and "belongs to another build" in notices
    assert {line.name for answer in answers for line in answer.lines} == {""}


def test_dwz_changes_no_answer(machine):
    program = build(machine, source="templates.cpp")
    twin = build(machine, source="templates.cpp", name="twin")
    addresses = text_addresses(machine, program)
    before = look_up(machine, program, addresses)
    machine.run("dwz", "-m", "shared.debug", program, twin)
    assert ".gnu_debugaltlink" in sections(machine, program)
    assert look_up(machine, program, addresses) == before


def test_functions_with_internal_linkage_are_qualified(machine):
    program = machine.workload("templates.cpp")
    answers, _ = look_up(machine, program, text_addresses(machine, program))
    names = {line.name for answer in answers for line in answer.lines}
    assert {"shop::(anonymous namespace)::Ledger::add", "shop::tally<unsigned int>"} <= names


@pytest.mark.slow
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_discarded_code_names_nothing(machine, linker):
    program = machine.workload("templates.cpp", "-ffunction-sections", "-Wl,--gc-sections",
                               f"-fuse-ld={linker}")
    start, _, size = sections(machine, program)[".text"]
    answers, _ = look_up(machine, program, range(0, start + size, 3))
    names = {line.name for answer in answers for line in answer.lines}
    assert "shop::tally<unsigned int>" in names
    assert not names & {"unused", "shop::tally<unsigned long>"}
    assert not any(answer.lines for answer in answers[:start // 3])


@pytest.mark.parametrize("flags", ["-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=mold",
                                   "-fcf-protection -Wl,-z,ibtplt", "-m32", "-m32 -no-pie"])
def test_plt_stubs_bear_their_callees_names(machine, flags):
    if os.uname().machine != "x86_64" and not flags.startswith("-fuse-ld"):
        pytest.skip("needs an x86 processor")
    program = machine.workload("chain.c", "-Wl,-z,lazy", *flags.split())
    assembly = machine.run("objdump", "-d", "--disassemble=interrupted", program).stdout
    callees = [int(address, 16) for address in re.findall(r"\t(?:call|bl)\s+(\w+) <", assembly)]
    names = [answer.symbol for answer in look_up(machine, program, callees)[0]]
    assert names[-3:] == ["sigaltstack@plt", "sigaction@plt", "raise@plt"]


def test_a_stripped_function_is_not_given_to_its_neighbour(machine):
    (machine.directory / "labels.s").write_text(
        ".text\n.globl unsized\n.type unsized, %function\nunsized: .fill 16\n"
        ".type private, %function\nprivate: .fill 16\n.size private, 16\n.fill 16\n"
        ".globl sized\n.type sized, %function\nsized: .fill 8\nlabel: .fill 8\n.size sized, 16\n"
        ".fill 16\n")
    machine.run("gcc", "-shared", "-nostdlib", "labels.s", "-o", "labels.so")
    library = machine.directory / "labels.so"
    start = sections(machine, library)[".text"][0]

    def names():
        return [answer.symbol for answer in
                look_up(machine, library, range(start + 12, start + 80, 16))[0]]

    assert names() == ["unsized", "private", "", "sized", ""]
    machine.run("strip", library)
    assert names() == ["", "", "", "sized", ""]


@pytest.mark.parametrize("has_id", [True, False])
@pytest.mark.parametrize("place", ["program.debug", ".debug/program.debug"])
def test_debuglink_is_followed_only_to_the_same_build(machine, has_id, place):
    flag = f"-Wl,--build-id={'sha1' if has_id else 'none'}"
    program, debug = build(machine, flag), machine.directory / place
    addresses = text_addresses(machine, program)
    before = look_up(machine, program, addresses)
    separate_debug_file(machine, program, debug)
    assert look_up(machine, program, addresses) == before

    separate_debug_file(machine, build(machine, flag, "-DLEAF=impostor", name="other"), debug)
    answers, notices = look_up(machine, program, addresses)
    assert f"{debug} of {program}: it belongs to another build" in notices
    assert not any(answer.symbol or answer.lines for answer in answers)


def test_a_debug_file_is_found_by_build_id(machine):
    program = build(machine)
    addresses, digits = text_addresses(machine, program), build_id(machine, program)
    before = look_up(machine, program, addresses)
    debug = machine.directory / f"store/.build-id/{digits[:2]}/{digits[2:]}.debug"
    separate_debug_file(machine, program, debug, link=False)
    assert look_up(machine, program, addresses, "store") == before


@pytest.mark.slow
@pytest.mark.parametrize("section", [".debug_info", ".debug_abbrev", ".debug_line", ".symtab",
                                     ".debug_rnglists", ".debug_str"])
def test_damaged_dwarf_costs_only_lines(machine, section):
    program = build(machine, source="templates.cpp")
    addresses, original = text_addresses(machine, program, 100), program.read_bytes()
    symbols = [answer.symbol for answer in look_up(machine, program, addresses)[0]]
    _, offset, size = sections(machine, program)[section]
    generator = random.Random(section)
    for _ in range(10):
        damaged = bytearray(original)
        for _ in range(20):
            damaged[offset + generator.randrange(size)] = generator.choice([0, 1, 0x7f, 0x80, 0xff])
        program.write_bytes(damaged)
        answers, _ = look_up(machine, program, addresses)
        assert section == ".symtab" or [answer.symbol for answer in answers] == symbols


def test_a_stripped_go_program_agrees_with_its_dwarf_and_survives_damage(machine):
    program = build_go(machine, "go", "chain.go")
    addresses = text_addresses(machine, program, 1000)
    expected = ask_llvm(machine, program, addresses)
    machine.run("strip", program)
    answers, _ = look_up(machine, program, addresses)
    compared = [(answer.lines[0], frames[0]) for answer, frames in zip(answers, expected)
                if answer.symbol and frames]
    assert len(compared) > 900
    assert all(line.line == frame[2] for line, frame in compared)

    damaged, generator = bytearray(program.read_bytes()), random.Random(1)
    _, offset, size = sections(machine, program)[".gopclntab"]
    for _ in range(size // 100):
        damaged[offset + generator.randrange(128, size)] = generator.randrange(256)
    program.write_bytes(damaged)
    assert machine.run(LOOKUP, program, errors="replace",
                       input="".join(f"{address:x}\n" for address in addresses)).stdout


def test_a_truncated_file_gets_a_notice(machine):
    program = build(machine)
    addresses = text_addresses(machine, program)
    os.truncate(program, program.stat().st_size // 2)
    answers, notices = look_up(machine, program, addresses)
    assert "is truncated or damaged" in notices
    assert not any(answer.symbol for answer in answers)


@pytest.mark.parametrize("change", ["shrinks", "is overwritten"])
def test_a_file_that_changes_while_open_gives_no_wrong_name(machine, change):
    program = build(machine, source="templates.cpp")
    os.utime(program, (0, 0))
    addresses = text_addresses(machine, program, 100)
    before, _ = look_up(machine, program, addresses)
    reader = machine.start(LOOKUP, program, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                           stderr=subprocess.PIPE, text=True, bufsize=1)
    reader.stdin.write("0!\n")
    assert reader.stdout.readline() + reader.stdout.readline() == "\t0\t0\n\n"

    program.write_bytes(b"" if change == "shrinks" else program.read_bytes().replace(b"sh", b"ch"))
    output, notices = reader.communicate("".join(f"{address:x}\n" for address in addresses))
    after = [parse_answer(text) for text in output.split("\n\n")[:-1]]
    assert reader.returncode == 0 and "has changed" in notices
    assert [answer.symbol for answer in after] == [answer.symbol for answer in before]
    assert "chop" not in output
