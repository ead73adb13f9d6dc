"""The manual's links lead somewhere, and its page and the completions know what --help knows."""

import re
import shutil

import pytest

from harness import SOURCE
from harness.tmux import Tmux

COMPLETION = SOURCE / "client/completion"


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them from headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose_of(page), re.M)}


def links_of(page):
    """Each file that the page links to, with its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")]
             for link in links_of(page)]
    assert len(links) > 50
    assert [f"{page.name} -> {target.name}#{anchor}" for page, target, anchor in links
            if not target.exists() or (anchor and anchor not in anchors_of(target))] == []


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links_of(SOURCE / "README.md")}
    assert {page.resolve() for page in SOURCE.glob("docs/*.md")} - linked == set()


def test_the_manual_page_has_every_command_and_option(machine):
    page = (SOURCE / "docs/profctl.1.scd").read_text()
    commands = re.findall(r"^  ([a-z]+) ", machine.profctl("--help").stdout, re.M)
    assert "attach" in commands
    for command in commands:
        assert f"*profctl {command}*" in page
        text = machine.profctl(command, "--help").stdout
        options = {option for line in re.findall(r"^ +(-.*?)(?:  |$)", text, re.M)
                   for option in re.findall(r"--[a-z-]+", line)}
        assert {option for option in options if f"*{option}*" not in page} == set(), command


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_completion(machine, shell):
    (machine.directory / "bashrc").write_text(f"PS1='{shell}> '; . {COMPLETION}/profctl")
    (machine.directory / ".zshrc").write_text(
        f"PS1='{shell}> '; fpath=({COMPLETION} $fpath); bindkey -e\n"
        "autoload compinit; compinit -uD")
    (machine.directory / "incident.profd").touch()
    machine.start(shutil.copy("/bin/sleep", machine.directory / "zq$(touch x)"), 120)
    with Tmux(machine) as terminal:
        terminal.shell({"bash": "bash --rcfile bashrc", "zsh": "zsh -d"}[shell])
        terminal.wait_for(f"^{shell}>")
        for typed, rest in [("att", "ach"), ("attach --off", "-cpu"), ("session resu", "me"),
                            ("run -e page-f", "aults"), ("export --format fol", "ded"),
                            ("attach --capture b", "pf"), ("run --format co", "mpact"),
                            ("report --by thr", "ead"), ("diff --compare ra", "te"),
                            ("report --by thread,fu", "nction"), ("session p", "ause"),
                            ("report --json inc", "ident.profd"), ("report --exclude-u", "nit"),
                            ("report inc", "ident.profd"), ("attach zq", r"\$\(touch\ x\)")]:
            terminal.press("C-u", f"profctl {typed}", "Tab")
            terminal.wait_for(re.escape(f"> profctl {typed}{rest}"))
    assert not (machine.directory / "x").exists()
