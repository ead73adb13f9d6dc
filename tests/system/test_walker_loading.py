"""A session verifies the BPF walkers of the runtimes that it meets, and no others."""

import json
import re
import subprocess
from pathlib import Path

from harness import wait_until
from harness.captures import JsonCapture, start_daemon

PYTHON_LOOP = "exec /usr/bin/python3 -c 'def spin():\n while True: pass\nspin()'"


def loaded_walkers(machine, daemon):
    """Only the daemon's tables hold a walker, so it is found by the maps that it shares."""
    maps = set()
    for info in Path(f"/proc/{daemon.pid}/fdinfo").iterdir():
        try:
            maps.update(map(int, re.findall(r"^map_id:\s+(\d+)", info.read_text(), re.MULTILINE)))
        except FileNotFoundError:
            continue
    programs = json.loads(machine.run("bpftool", "--json", "prog", "show").stdout)
    names = [program["name"] for program in programs if maps & set(program.get("map_ids", ()))]
    assert "sample_clock" in names
    return {found[1] for name in names if (found := re.match("(?:walk|traced|blocked)_(.*)", name))}


def test_only_the_walker_of_a_runtime_that_turns_up_is_loaded(root):
    daemon = start_daemon(root)
    shell = root.start("sh", "-c", f"read go; {PYTHON_LOOP}", stdin=subprocess.PIPE)
    capture = JsonCapture(root, "attach", shell.pid, "--off-cpu")
    assert loaded_walkers(root, daemon) == set()

    shell.stdin.close()
    wait_until(lambda: any('"spin"' in line for line in capture.lines))
    assert loaded_walkers(root, daemon) == {"python"}
