"""Follows docs/tutorial.md as a reader would, taking its files and commands from the page itself.

A code block whose first line is `# path` is a file to save. A `console` block has commands after `$ `, each followed by
its output, in which `...` stands for anything. A command must exit 0, unless `echo $?` follows it to show its code.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from evalledger_host.sandbox.bubblewrap import find_bubblewrap
from evalledger_schemas.errors import UnavailableError
from tests.support.paths import REPOSITORY, write
from tests.support.server import Server, clean_environment

pytestmark = pytest.mark.slow

PAGE = (REPOSITORY / "docs" / "tutorial.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
COMMAND_AND_OUTPUT = re.compile(r"^\$ (.+)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
RUN_ID = re.compile(r"\b[0-9a-f]{12}\b")
START_THE_SERVER = "evalledger serve 2> server.log &"
DEFAULT_ADDRESS = "http://127.0.0.1:8420"

# Runs one command, and then saves the folder and variables that it left, for the next command to start from.
SHELL_SCRIPT = """
eval "$1"
code=$?
python -I -c 'import json, os, sys; json.dump([os.getcwd(), dict(os.environ)], open(sys.argv[1], "w"))' "$2"
exit $code
"""


@dataclass
class Step:
    command: str
    shown: str
    exit_code: int = 0


def steps_in(block):
    steps = []
    for command, shown in COMMAND_AND_OUTPUT.findall(block):
        if command == "echo $?":
            steps[-1].exit_code = int(shown)
        else:
            steps.append(Step(command, shown))
    return steps


def path_of(block):
    return block.splitlines()[0].removeprefix("# ")


def is_as_shown(output, shown):
    """Compares a command's output with the page's, apart from run ids and what the page leaves out."""
    parts = [re.escape(part.strip()) for part in RUN_ID.sub("ID", shown).split("...")]
    return re.fullmatch(".*".join(parts), RUN_ID.sub("ID", output).strip(), re.DOTALL) is not None


class Terminal:
    """A reader's shell, which keeps its folder and its variables from one command to the next."""

    def __init__(self, folder, **variables):
        self.folder, self._state = folder, folder / "shell.json"
        self.variables = clean_environment() | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "EVALLEDGER_HOME": str(folder / "unused home"),
            "EVALLEDGER_CACHE": str(REPOSITORY / ".cache"),
            **variables,
        }

    def run(self, command):
        arguments = ["bash", "-c", SHELL_SCRIPT, "bash", command, self._state]
        done = subprocess.run(
            arguments, cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=600
        )
        folder, self.variables = json.loads(self._state.read_text())
        self.folder = Path(folder)
        return done


class Reader:
    """Follows the page from top to bottom, and keeps each command's result."""

    def __init__(self, folder):
        self.terminal = Terminal(folder)
        self.server = None
        self.results = []

    def follow_the_page(self):
        for language, block in BLOCKS:
            if language == "console":
                for step in steps_in(block):
                    self._take(step)
            else:
                write(self.terminal.folder / path_of(block), block)

    def _take(self, step):
        if step.command == START_THE_SERVER:
            # On a free port, since the default one may be in use.
            self.server = Server(self.terminal.variables["EVALLEDGER_HOME"], None)
            return
        command = step.command.replace(DEFAULT_ADDRESS, self.server.url) if self.server else step.command
        self.results.append((step, self.terminal.run(command)))


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    try:
        find_bubblewrap()
    except UnavailableError as error:
        pytest.skip(error.message)
    reader = Reader(tmp_path_factory.mktemp("reader"))
    try:
        reader.follow_the_page()
        yield reader
    finally:
        if reader.server:
            reader.server.stop()


def run_the_job(reader, checkout, agent):
    """Runs the pull request's job as GitHub would, with only the token. Returns its exit codes and its summary."""
    project, variables = reader.terminal.folder, reader.terminal.variables
    job = yaml.safe_load((project / ".github" / "workflows" / "gate.yaml").read_text())["jobs"]["gate"]
    shutil.copytree(project / "evals", checkout / "evals")
    write(checkout / "evals" / "agent.py", agent)
    summary = write(checkout / "summary.md", "")
    terminal = Terminal(checkout, GITHUB_STEP_SUMMARY=str(summary), **{name: variables[name] for name in job["env"]})
    codes = []
    for step in job["steps"]:
        is_set_up = "uses" in step or step.get("name") == "Install evalledger"
        if not is_set_up and (not any(codes) or step.get("if") == "always()"):
            codes.append(terminal.run(step["run"]).returncode)
    return codes, summary.read_text()


@pytest.fixture
def agents():
    """The page's three versions of the agent."""
    versions = [block for _, block in BLOCKS if path_of(block) == "evals/agent.py"]
    return dict(zip(("live", "regressed", "mended"), versions, strict=True))


def test_each_command_exits_as_the_page_says(reader):
    assert len(reader.results) == len(re.findall(r"^\$ (?!echo|evalledger serve)", PAGE, re.MULTILINE))
    for step, done in reader.results:
        assert done.returncode == step.exit_code, f"{step.command}\n{done.stdout}{done.stderr}"


def test_each_command_prints_what_the_page_shows(reader):
    for step, done in reader.results:
        if step.shown:
            assert is_as_shown(done.stdout, step.shown), f"{step.command}\n{done.stdout}"


def test_the_job_passes_a_good_pull_request(reader, agents, tmp_path):
    codes, summary = run_the_job(reader, tmp_path, agents["mended"])
    assert codes == [0, 0, 0]
    assert summary.startswith("### PASS")


def test_the_job_fails_a_regression_and_names_the_case(reader, agents, tmp_path):
    codes, summary = run_the_job(reader, tmp_path, agents["regressed"])
    assert codes == [1, 0]
    assert summary.startswith("### FAIL")
    assert "double-charge" in summary
