"""profctl diff."""

import json
import os
import re

import pytest

from harness import BUILD
from harness.reports import mixed_recording
from harness.synthetic import HOSTILE_NAMES, MS, Synthetic, hostile_recording


def recording(machine, name, binary, **samples):
    made = Synthetic()
    for function, count in samples.items():
        for _ in range(count):
            made.sample(0, [("main", binary, 0), (function, binary, 0)], weight=MS)
    return made.save(machine.directory / name)


def changes(machine, *arguments):
    result = json.loads(machine.profctl("diff", "--json", *arguments).stdout)
    return {function["name"]: function for function in result["functions"]}


@pytest.fixture
def pair(machine):
    """Twice as long, under another name; and parse grows from 20% to 40%."""
    return (recording(machine, "a.profd", "/old/app-1", parse=200, send=790, rare=10),
            recording(machine, "b.profd", "/new/app-2", parse=800, send=1170, rare=30))


def test_real_change_is_told_from_noise(machine, pair):
    found = changes(machine, *pair)
    assert {name: (change["self"]["change"], change["self"]["significant"])
            for name, change in found.items()} == {
        "send": (-20.5, True), "parse": (20, True), "rare": (0.5, False), "main": (0, False)}
    assert found["main"]["total"]["after_percent"] == 100
    real, noisy = machine.profctl("diff", *pair).stdout.split("noise can explain")
    assert re.search(r"\+20.0 +[\d.]+ +20.0% +40.0% +200 ms +800 ms +parse +app-2", real)
    assert "rare" in noisy and "rare" not in real


def test_fail_above(machine, pair):
    assert "parse grew by 20.0 points" in machine.profctl("diff", *pair, "--fail-above", "5%",
                                                          status=1).stderr
    machine.profctl("diff", *pair, "--fail-above", "25%")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        machine.profctl("diff", *pair, "--fail-above", "5%", status=1, stdout=closed)


def test_a_few_samples_prove_nothing(machine):
    machine.profctl("diff", "--fail-above", "5%", recording(machine, "a", "app", one=6, two=4),
                    recording(machine, "b", "app", one=3, two=7))


def test_runs_of_one_program_rarely_differ(machine):
    for seed in range(4):
        with open(machine.directory / f"{seed}.profd", "wb") as out:
            machine.run(BUILD / "tests/bench/synthesize", "-s", seed, 3000 * (1 + seed), stdout=out)
    verdicts = [change["self"]["significant"] for seed in range(1, 4)
                for change in changes(machine, "0.profd", f"{seed}.profd").values()]
    assert len(verdicts) > 1500 and sum(verdicts) <= 2


def test_rebuilds_match_by_name_and_nameless_code_as_a_whole(machine):
    for name, flags in {"a": ["-O1"], "b": [], "c": ["-s", "-O1"], "d": ["-s"]}.items():
        machine.profctl("run", "-o", name, "--", machine.workload("shares.c", *flags), 0.1)
    named = changes(machine, "a", "b")["burn_half"]["total"]
    assert named["before_percent"] > 25 and named["after_percent"] > 25
    stripped = changes(machine, "c", "d")
    assert not [name for name in stripped if name.startswith("shares+0x")]
    assert 80 < stripped["[unknown in shares]"]["total"]["after_percent"] <= 100


def test_a_page_is_written(machine, pair):
    machine.profctl("diff", *pair, "-o", "diff.html")
    assert (machine.directory / "diff.html").read_text().lower().startswith("<!doctype html>")


def test_hostile_names_stay_text(machine, pair):
    hostile = hostile_recording(machine.directory / "hostile.profd")
    assert set(changes(machine, pair[0], hostile)) >= set(HOSTILE_NAMES.values())
    assert "\033" not in machine.profctl("diff", pair[0], hostile).stdout


def test_bad_input(machine, pair):
    mixed = mixed_recording(machine.directory / "mixed.profd")
    said = machine.profctl("diff", mixed, pair[1], "--event", "off-cpu", status=1).stderr
    assert "it has: cpu-clock" in said and "b.profd" in said
    empty = Synthetic().save(machine.directory / "empty.profd")
    assert "no samples" in machine.profctl("diff", empty, pair[1], status=1).stderr
    assert "two recordings" in machine.profctl("diff", status=2).stderr
    assert "being read" in machine.profctl("diff", *pair, "-o", pair[0], status=1).stderr
