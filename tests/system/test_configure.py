"""configure on systems that are not like this one."""

import os

import pytest

from harness import SOURCE

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_absolute", [True, False])
def test_an_old_clang_is_refused_by_name(machine, is_absolute):
    clang = machine.directory / "clang-13"
    clang.write_text('#!/bin/sh\nexec clang -U__clang_major__ -D__clang_major__=13 "$@"\n')
    clang.chmod(0o755)
    result = machine.run("env", f"PATH={clang.parent}:{os.environ['PATH']}", SOURCE / "configure",
                         f"CLANG={clang if is_absolute else clang.name}", status=1)
    assert "clang 14 or later is needed" in result.stderr


def test_libibertys_header_is_found_where_red_hat_puts_it(root):
    root.run("unshare", "--mount", "sh", "-ec", """
        cp -r /usr/include/libiberty include
        mount -t tmpfs none /usr/include/libiberty
        "$0"/configure --disable-dependency-tracking CPPFLAGS="-idirafter $PWD/include"
        make daemon/symbols/demangle.o""", SOURCE, timeout=500)
