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
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from evalledger_host.sandbox.bubblewrap import find_bubblewrap
from evalledger_schemas.errors import UnavailableError
from tests.support.paths import REPOSITORY, write
from tests.support.repositories import commit_all
from tests.support.server import clean_environment
from tests.tools.ci.project import github_variables
from tests.tools.ci.services import Services

pytestmark = pytest.mark.slow

PAGE = (REPOSITORY / "docs" / "tutorial.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
COMMAND_AND_OUTPUT = re.compile(r"^\$ (.+)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
RUN_ID = re.compile(r"\b[0-9a-f]{12}\b")
GIT_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test"), ("EMAIL", "test@example.org"))
}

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
        self.terminal = Terminal(folder, GIT_CONFIG_GLOBAL=os.devnull, **GIT_IDENTITY)
        self.results = []

    def follow_the_page(self):
        for language, block in BLOCKS:
            if language == "console":
                for step in steps_in(block):
                    self.results.append((step, self.terminal.run(step.command)))
            else:
                write(self.terminal.folder / path_of(block), block)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    try:
        find_bubblewrap()
    except UnavailableError as error:
        pytest.skip(error.message)
    reader = Reader(tmp_path_factory.mktemp("reader"))
    reader.follow_the_page()
    return reader


def test_each_command_exits_as_the_page_says(reader):
    assert len(reader.results) == len(re.findall(r"^\$ (?!echo)", PAGE, re.MULTILINE))
    for step, done in reader.results:
        assert done.returncode == step.exit_code, f"{step.command}\n{done.stdout}{done.stderr}"


def test_each_command_prints_what_the_page_shows(reader):
    for step, done in reader.results:
        if step.shown:
            assert is_as_shown(done.stdout, step.shown), f"{step.command}\n{done.stdout}"


def test_the_job_fails_the_pages_mistake_and_names_the_case(reader, tmp_path):
    """The action's own steps are run in `tests/tools/ci`. This gives its command the page's suite and settings."""
    checkout = reader.terminal.folder
    job = yaml.safe_load((checkout / ".github/workflows/gate.yaml").read_text())["jobs"]["gate"]
    _, regressed, *_ = [block for _, block in BLOCKS if path_of(block) == "evals/agent.py"]
    shutil.copytree(checkout / "evals", "repo/evals")
    commit_all("repo")
    with closing(Services()) as services:

        def run_job(machine, pull_request):
            variables = github_variables(services, machine, pull_request)
            terminal = Terminal(
                tmp_path / machine, EVALLEDGER_HOST_KEY=(checkout / "host.pem").read_text(), **variables
            )
            return terminal.run(f"evalledger ci ../repo/{job['steps'][-1]['with']['suite']}").returncode

        assert run_job("main", pull_request=False) == 0
        services.upload(Path("main/evalledger-results"), "main")
        write("repo/evals/agent.py", regressed)
        commit_all("repo")
        assert run_job("branch", pull_request=True) == 1
        (comment,) = services.comments
    assert "double-charge" in comment["body"].replace("\\", "").partition("<details>")[0]
