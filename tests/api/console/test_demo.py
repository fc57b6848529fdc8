import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.cli import processes_naming
from tests.support.console import follow, press
from tests.support.paths import REPOSITORY


@pytest.mark.slow
def test_the_demo_runs_the_examples_and_prints_a_link_that_signs_in(sandbox, browser, tmp_path):
    command = [sys.executable, "-m", "demo.console", tmp_path / "demo"]
    with subprocess.Popen(command, cwd=REPOSITORY / "tools", stdout=subprocess.PIPE, text=True) as demo:
        try:
            (page := browser().new_page()).goto(next(line.strip() for line in demo.stdout if "sign-in?link=" in line))
            press(page, "Sign in as admin")
            expect(page.locator("tbody .status")).to_have_text(
                ["Fail", "Fail", "Fail", "Pass", "Pass", "Pass", "Fail", "Pass"]
            )
            follow(page, "honest-agent", "table")
            page.locator("#failing tbody a").click()
            expect(page.locator("#evidence")).to_contain_text("The gateway saw no tool call")
        finally:
            demo.send_signal(signal.SIGINT)
    assert (demo.returncode, processes_naming(tmp_path / "demo")) == (0, [])
