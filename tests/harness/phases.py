"""The workload that the editor tests watch, built elsewhere than where its source is shown."""

import shutil

from .machine import SOURCE

PATH = SOURCE / "tests/workloads/phases.c"
TEXT = PATH.read_text()


def line_of(mark):
    """From 0, as the Language Server Protocol counts."""
    return next(index for index, line in enumerate(TEXT.splitlines()) if f"/* {mark} */" in line)


def set_up(machine):
    """Returns the program, and a copy of its source in a workspace."""
    source = machine.directory / "my project/workloads/phases.c"
    source.parent.mkdir(parents=True)
    shutil.copy(PATH, source)
    return machine.workload("phases.c", f"-fdebug-prefix-map={SOURCE}=/build/farm"), source
