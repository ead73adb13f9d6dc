"""scripts/layers refuses what the layout forbids."""

import shutil

import pytest

from harness import SOURCE


def check(machine, files, status):
    for name, text in {"scripts/layers": "", **files}.items():
        (machine.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.directory / name).write_text(text)
    shutil.copy(SOURCE / "scripts/layers", machine.directory / "scripts")
    return machine.run("scripts/layers", status=status).stderr


def test_an_include_along_an_arrow_passes(machine):
    assert not check(machine, {"daemon/lines/a.c": '#include "daemon/symbols/b.h"\n'}, 0)


@pytest.mark.parametrize("files, complaint", [
    ({"daemon/symbols/a.c": '#include "daemon/lines/b.h"\n'}, "daemon/symbols may not include"),
    ({"daemon/broker/a.c": "# include <daemon/runtimes/b.h>\n"}, "daemon/broker may not include"),
    ({"client/text/a.c": '#include "../query/b.h"\n'}, "client/text may not include"),
    ({"daemon/novel/a.c": ""}, "daemon/novel has no place"),
    ({"common/a.c": "\n" * 6000}, "common has 6000 lines"),
    ({"daemon/capture/a/a.h": '#include "daemon/capture/b/b.h"\n',
      "daemon/capture/b/b.h": '#include "daemon/capture/a/a.h"\n'}, "these include each other"),
])
def test_a_breach_is_named(machine, files, complaint):
    assert complaint in check(machine, files, 1)
