"""The packaged extension, installed in code-server and driven in Chromium."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import urllib.parse

import pytest

from harness import BUILD, SOURCE, Machine, phases, wait_until
from harness.page import open_browser

pytestmark = pytest.mark.slow

EDITORS = BUILD / "conda/editors/bin"
SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.colorTheme": "Default Dark Modern",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "security.workspace.trust.enabled": False,
    "telemetry.telemetryLevel": "off",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "workbench.colorCustomizations": {"editorInlayHint.foreground": "#ffd9a0"},
    "editor.inlayHints.maximumLength": 0,
}
PATIENCE = 90


def package(machine):
    copy = machine.directory / "extension"
    shutil.copytree(SOURCE / "client/vscode", copy, ignore=shutil.ignore_patterns("node_modules"))
    machine.run("sh", "-c", "npm ci --no-audit --no-fund && npm run package", cwd=copy,
                env=os.environ, timeout=600)
    return copy / "profd.vsix"


def serve(machine, extension):
    """Returns the address, on loopback, and its password."""
    data = machine.directory / "data"
    for scope, settings in (("User", SETTINGS),
                            ("Machine", {"profd.path": str(machine.prefix / "bin/profctl")})):
        (data / scope).mkdir(parents=True)
        (data / scope / "settings.json").write_text(json.dumps(settings))
    password = secrets.token_hex()
    machine.env.update(PASSWORD=password, EXTENSIONS_GALLERY="{}",
                       PATH=f"{EDITORS}:{machine.env['PATH']}")
    command = ["code-server", "--user-data-dir", data, "--extensions-dir", data / "extensions"]
    machine.run(*command, "--install-extension", extension)
    log = machine.directory / "server.log"
    with log.open("w") as output:
        machine.start(*command, "--bind-addr", "127.0.0.1:0", "--disable-telemetry",
                      "--disable-update-check", stdout=output, stderr=subprocess.STDOUT)
    address = wait_until(lambda: re.search(r"http://127[\d.:]+", log.read_text()), PATIENCE)
    return address[0], password


class Workbench:
    def __init__(self, driver, machine, program):
        self.driver, self.machine, self.program = driver, machine, program

    def texts(self, selector):
        found = self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)",
            selector)
        return [text.replace("\xa0", " ") for text in found]

    def wait_for(self, selector, pattern):
        return wait_until(lambda: next(filter(re.compile(pattern).search, self.texts(selector)),
                                       None), PATIENCE)

    def type(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def pick(self, typed, row):
        self.type(typed)
        self.wait_for(".quick-input-list .monaco-list-row.focused", row)
        self.type("\n")

    def palette(self, typed, row):
        from selenium.webdriver import Keys

        self.driver.switch_to.default_content()
        self.driver.execute_script("document.querySelector('.command-center-quick-pick').click()")
        self.wait_for(".quick-input-list .monaco-list-row", "")
        self.type(Keys.CONTROL, "a")
        self.pick(typed, row)

    def command(self, title):
        self.palette(f">profd: {title}", title)

    def click_row(self, name):
        """The list is drawn anew every second."""
        self.driver.execute_script(
            "[...document.querySelectorAll('.monaco-list-row .label-name')]"
            ".find((each) => each.textContent === arguments[0]).click()", name)


@pytest.fixture(scope="module")
def workbench(prefix):
    with Machine(prefix) as machine, open_browser() as driver:
        program, source = phases.set_up(machine)
        machine.profctl("run", "-o", source.parents[1] / "kept.profd", "--", "timeout", 1, program,
                        status=124)
        address, password = serve(machine, package(machine))
        driver.set_window_size(1400, 860)
        driver.get(f"{address}/?folder={urllib.parse.quote(str(source.parents[1]))}")
        driver.find_element("name", "password").send_keys(password + "\n")
        workbench = Workbench(driver, machine, program)
        workbench.wait_for(".monaco-list-row", "kept.profd")
        workbench.wait_for(".pane-header", "Hot Functions")
        yield workbench


def test_a_picked_process_heats_the_source(workbench):
    target = workbench.machine.start(workbench.program)
    workbench.machine.start("sleep", target.pid)  # a decoy, which would be listed first
    workbench.command("Attach to a Process")
    workbench.wait_for(".quick-input-list .monaco-list-row", r"\d")
    workbench.pick(str(target.pid), f"phases.*{target.pid}")
    workbench.wait_for(".monaco-list-row", r"hash_keys[\d.]+% self, (9\d|100)\.\d% total")

    workbench.click_row("hash_keys")
    workbench.wait_for(".statusbar-item", f"Ln {phases.line_of('declared') + 1},")
    workbench.wait_for(".view-line", r"/\* first \*/.*\d% \(self")
    workbench.wait_for(".codelens-decoration", r"hash_keys: [\d.]+% self")
    wait_until(lambda: workbench.driver.execute_script(
        "return [...document.querySelectorAll('.view-overlays .cdr')].some((each) =>"
        " getComputedStyle(each).backgroundColor.startsWith('rgba(255, 106, 0'))"))
    workbench.driver.save_screenshot(str(BUILD / "vscode.png"))

    target.kill()
    workbench.wait_for(".message", "the target has exited")
    workbench.wait_for(".view-line", r"/\* first \*/.*\d%")


def test_a_launched_command_is_profiled(workbench):
    workbench.command("Launch a Command")
    workbench.wait_for(".quick-input-message", "The command to run")
    workbench.type("timeout 2 md5sum /dev/zero\n")
    workbench.wait_for(".monaco-list-row", "md5sum|zero")
    workbench.wait_for(".message", "the target has exited")
    # The terminal takes the focus along when it closes.
    wait_until(lambda: not workbench.texts(".xterm"), PATIENCE)


def test_a_recording_opens_as_the_flame_graph(workbench):
    from selenium.common.exceptions import NoSuchFrameException, StaleElementReferenceException

    driver = workbench.driver
    workbench.palette("kept.profd", "kept.profd")

    def functions():
        driver.switch_to.default_content()
        # The editor replaces these frames while it loads the page.
        with contextlib.suppress(NoSuchFrameException, StaleElementReferenceException):
            for selector in ("iframe.webview", "#active-frame"):
                frames = driver.find_elements("css selector", selector)
                if not frames:
                    return None
                driver.switch_to.frame(frames[0])
            return workbench.texts("#function-table .name")

    assert "hash_keys" in wait_until(functions, PATIENCE)
    assert driver.find_element("css selector", "#flame canvas, canvas#flame").size["height"] > 0
