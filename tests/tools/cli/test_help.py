"""`--help`: what it lists, and what it loads."""

import re
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules

import pytest

from evalledger._cli import commands
from evalledger._cli.root import SECTIONS, root_command
from tests.support.cli import EVALLEDGER


def every_command(command=None, path=()):
    """Yields the words that name each command and group, and what they name."""
    command = command or root_command(None)
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from every_command(child, (*path, name))


@pytest.mark.parametrize(("command", "shown"), [([], "verify"), (["runs"], "--limit"), (["serve"], "--port")])
def test_help_loads_no_schema_database_or_web_library(command, shown):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *EVALLEDGER[1:], *command, "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in loaded, shown in done.stdout) == (0, True, True)
    assert not loaded & {"psycopg", "psycopg_pool", "eventsourcing", "sqlite3", "fastapi", "uvicorn", "httpx2", "http"}
    assert "evalledger_schemas" not in loaded


def test_help_lists_each_command_once_with_the_everyday_ones_first(embedded):
    sections = embedded.text("--help").out.partition("Run a suite and read its results:")[2].partition("Exit codes:")[0]
    listed = re.findall(r"^  ([a-z]+) ", sections, re.MULTILINE)
    assert sorted(listed) == sorted(root_command(None).commands)
    assert {"init", "run", "import", "show"} <= set(listed[:10])


def test_every_module_of_commands_is_in_a_section():
    modules = (import_module(f"{commands.__name__}.{module.name}") for module in iter_modules(commands.__path__))
    assert {module.app for module in modules} == {app for section in SECTIONS.values() for app in section}


def test_no_summary_of_a_command_is_cut_short(embedded):
    groups = [path for path, command in every_command() if hasattr(command, "commands")]
    lines = [line for path in groups for line in embedded.text(*path, "--help").out.splitlines()]
    assert [line for line in lines if line.startswith("  ") and line.endswith("...")] == []


def test_every_command_takes_json():
    for path, command in every_command():
        if not hasattr(command, "commands"):
            assert any("--json" in parameter.opts for parameter in command.params), path


def test_a_misspelt_command_gets_a_suggestion(embedded):
    assert "'verify'" in embedded("verfy").error["message"]
