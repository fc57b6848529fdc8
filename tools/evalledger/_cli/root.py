"""The top-level command, which lists every other command in `evalledger --help`, grouped by task."""

from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from evalledger._cli.command_set import Json, new_typer
from evalledger._cli.commands import (
    audit,
    bundles,
    ci,
    comparisons,
    config,
    console,
    costs,
    doctor,
    evaluators,
    evidence,
    gates,
    history,
    hosts,
    labels,
    logs,
    mcp,
    passes,
    proposals,
    reports,
    retention,
    run_list,
    runs,
    server,
    show,
    teams,
    tokens,
    tools,
    traces,
    trust,
    workflows,
)

SECTIONS = {
    "Run a suite and read its results": [
        workflows.app,
        runs.app,
        run_list.app,
        show.app,
        logs.app,
        history.app,
        console.app,
        doctor.app,
    ],
    "Decide a release": [comparisons.app, gates.app, reports.app, labels.app, proposals.app],
    "Work from CI or a coding agent": [ci.app, mcp.app],
    "Grade saved answers": [passes.app, evidence.app, evaluators.app, tools.app, config.app, traces.app, costs.app],
    "Share and verify the record": [bundles.app, audit.app, trust.app],
    "Erase stored content": [retention.app],
    "Manage access": [teams.app, tokens.app, hosts.app],
    "Operate a server": [server.app],
}
_COMMAND_SETS = [command_set for section in SECTIONS.values() for command_set in section]

_EXIT_CODES = {
    "0": "Done, or the gate passed.",
    "1": "The gate failed.",
    "2": "Bad usage or input.",
    "3": "The gate is inconclusive.",
    "4": "Not authorised.",
    "5": "Verification failed.",
    "6": "Something that evalledger depends on is unavailable.",
}


class _SectionedGroup(TyperGroup):
    """A group that builds its commands on demand, and whose help lists them under the titles of `SECTIONS`."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # For an unknown name, all are built, so that Typer can suggest a close match.
        matching = [command_set for command_set in _COMMAND_SETS if cmd_name in command_set.summaries]
        for command_set in matching or _COMMAND_SETS:
            self.commands.update(command_set.commands)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(len(name) for command_set in _COMMAND_SETS for name in command_set.summaries)
        for title, section in SECTIONS.items():
            rows = [
                (name.ljust(width), summary)
                for command_set in section
                for name, summary in command_set.summaries.items()
            ]
            with formatter.section(title):
                formatter.write_dl(rows)
        with formatter.section("Exit codes"):
            formatter.write_dl(list(_EXIT_CODES.items()))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"evalledger {version('evalledger')}")
        raise typer.Exit


_app = new_typer(cls=_SectionedGroup)


@_app.callback()
def evalledger(
    as_json: Json = False,
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """A release gate for AI agents that cannot go green by accident, and whose verdict anyone can check.

    To start, run `evalledger init` in your suite's folder, then `evalledger run`. For a command's options, run
    `evalledger COMMAND --help`.
    """


def is_group(name: str) -> bool:
    """Returns whether the name is that of a group of commands, such as `team`."""
    return any(name in command_set.group_names for command_set in _COMMAND_SETS)


def root_command() -> TyperGroup:
    return typer.main.get_group(_app)
