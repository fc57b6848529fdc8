"""`--help`: what it lists, and what it loads."""

import re
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules

import pytest

from evalledger._cli import commands
from evalledger._cli.root import SECTIONS
from tests.support.cli import EVALLEDGER

COMMANDS = {name: command for section in SECTIONS.values() for app in section for name, command in app.commands.items()}
GROUPS = {name: command.commands for name, command in COMMANDS.items() if hasattr(command, "commands")}


@pytest.mark.parametrize(("command", "shown"), [([], "verify"), (["runs"], "--limit"), (["serve"], "--port")])
def test_help_loads_no_schema_database_or_web_library(command, shown):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *EVALLEDGER[1:], *command, "--help"], capture_output=True, text=True
    )
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    loaded = {module.partition(".")[0] for module in modules}
    assert (done.returncode, "typer" in loaded, shown in done.stdout) == (0, True, True)
    assert not loaded & {"psycopg", "psycopg_pool", "eventsourcing", "sqlite3", "fastapi", "uvicorn", "httpx2", "http"}
    assert {module for module in modules if module.startswith("evalledger_schemas.")} <= {"evalledger_schemas.errors"}


def test_help_lists_each_command_once_with_the_everyday_ones_first(embedded):
    sections = embedded.text("--help").out.partition("Run a suite and read its results:")[2].partition("Exit codes:")[0]
    listed = re.findall(r"^  ([a-z]+) ", sections, re.MULTILINE)
    assert sorted(listed) == sorted(COMMANDS)
    assert {"init", "run", "import", "show"} <= set(listed[:10])


def test_every_module_of_commands_is_in_a_section():
    modules = (import_module(f"{commands.__name__}.{module.name}") for module in iter_modules(commands.__path__))
    assert {module.app for module in modules} == {app for section in SECTIONS.values() for app in section}


def test_no_summary_of_a_command_is_cut_short(embedded):
    lines = [line for name in GROUPS for line in embedded.text(name, "--help").out.splitlines()]
    assert [line for line in lines if line.startswith("  ") and line.endswith("...")] == []


def test_every_command_takes_json():
    for name, command in COMMANDS.items():
        for leaf in GROUPS[name].values() if name in GROUPS else [command]:
            assert any("--json" in parameter.opts for parameter in leaf.params), (name, leaf.name)


def test_a_command_may_follow_a_double_dash(embedded):
    assert "--limit" in embedded.text("--", "runs", "--help").out


def test_a_misspelt_command_gets_a_suggestion(embedded):
    assert "'verify'" in embedded("verfy").error["message"]
