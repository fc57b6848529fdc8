"""The `tools` commands, which find MCP tools and control which of them grading may call."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument

from evalledger._backend.connection import open_configured
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.config import load_config, settings_outcome
from evalledger._cli.formatting import labelled, table
from evalledger._cli.outcome import Exit, Outcome
from evalledger._cli.terminal import Line, clip, tell
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.grading import ReportedTool

app = CommandSet()
group = app.group("tools", "Find MCP tools, and choose which ones grading may call.", with_config=True)

Tools = Annotated[list[str], Argument(metavar="TOOL", help="A tool's id, such as tool:handbook/check-answer.")]


def _tool_lines(tool_id: str, tool: ReportedTool, pinned_hash: str | None) -> list[Line]:
    from evalledger_kernel.grading.values import required_by

    if pinned_hash is None:
        state = "not registered in config.yaml"
    elif pinned_hash == tool.schema_hash:
        state = "registered, and its schema is unchanged"
    else:
        state = "its schema has CHANGED since it was registered"
    properties = tool.input_schema.get("properties")
    required = required_by(tool.input_schema)
    names = properties if isinstance(properties, dict) else ()
    arguments = ", ".join(name if name in required else f"{name}?" for name in names)
    lines: list[Line] = [
        [(tool_id, "bold"), f"({clip(arguments, 200)})  {state}"],
        f'  schemaHash: "{tool.schema_hash}"',
    ]
    if tool.description:
        lines.append([(f"  {clip(tool.description, 200)}", "dim")])
    return lines


@group.command("discover")
def discover_tools(
    connector: Annotated[str | None, Argument(metavar="CONNECTOR", help="Ask only this connector.")] = None,
) -> Outcome:
    """Ask the connectors in config.yaml which tools they offer.

    Prints each tool's schema hash, which you need to register it. It does not use the ledger.
    """
    from tempfile import NamedTemporaryFile

    from evalledger._home import now
    from evalledger_host.connectors.discovery import discover
    from evalledger_host.files import tail_of

    environment = load_config()
    names = [name for name in environment.config.connectors if connector in (None, name)]
    if not names:
        raise BadInputError("connector_not_found", f"{environment.path} has no connector {connector or 'at all'}")
    with NamedTemporaryFile() as stderr:
        found = discover(environment, now(), names, stderr)
        problems = [
            {"connector": report.name, "code": report.problem, "message": words} for report, words in found if words
        ]
        last_lines = tail_of(Path(stderr.name)) if problems else []
        if last_lines:
            tell("\n".join(["The connector's standard error ended with:", *last_lines]))
    pinned_hashes = {tool_id: tool.schema_hash for tool_id, tool in environment.config.tools.items()}
    tools = []
    lines: list[Line] = [labelled("error", "red", f": {problem['message']}") for problem in problems]
    for report, _ in found:
        for name, tool in report.tools.items():
            tool_id = f"tool:{report.name}/{name}"
            pinned_hash = pinned_hashes.get(tool_id)
            tools.append(
                {"id": tool_id, "connector": report.name, "name": name, **tool.model_dump(), "pinnedHash": pinned_hash}
            )
            lines += _tool_lines(tool_id, tool, pinned_hash)
    return Outcome({"tools": tools, "problems": problems}, lines, Exit.UNAVAILABLE if problems else Exit.DONE)


def _use_words(refusal: str | None) -> str:
    """Says whether the team can call a tool, given the code with which a call would be refused."""
    if refusal is None:
        return "in use"
    if refusal == "not_in_identity":
        return "allowed"
    return refusal.removeprefix("tool_").replace("_", " ")


def _schema_words(live: ReportedTool | None, pinned_hash: str) -> str:
    if live is None:
        return "not reported"
    return "unchanged" if live.schema_hash == pinned_hash else "changed"


@group.command("list")
def list_tools() -> Outcome:
    """List the registered tools, and whether the team can use each."""
    from evalledger_kernel.events.grading_settings import why_unauthorised
    from evalledger_kernel.grading.readiness import reported_tool

    with open_configured() as backend:
        backend.apply_config(None)
        settings = backend.api.grading.settings()
        reports = {report.name: report for report in backend.api.grading.reports().reports}
    tools = []
    rows = []
    for tool_id, tool in settings.tools.items():
        live = reported_tool(reports, tool_id)
        refusal = why_unauthorised(settings, tool_id)
        fee = f"${tool.fee_usd}" if tool.fee_usd else "no price"
        rows.append(
            (tool_id, tool.classification or "-", fee, _use_words(refusal), _schema_words(live, tool.schema_hash))
        )
        tools.append(
            {
                "id": tool_id,
                **tool.model_dump(),
                "allowed": tool_id in (settings.allowance or ()),
                "refusal": refusal,
                "live": live and live.model_dump(),
            }
        )
    if_none = "No tools are registered. Next: put a connector in config.yaml, and run evalledger tools discover"
    lines = table(("TOOL", "CLASS", "FEE", "FOR THIS TEAM", "SCHEMA"), rows) if rows else [if_none]
    return Outcome({"tools": tools}, lines)


def _change_allowance(change: Literal["allow", "withdraw"], names: Sequence[str]) -> Outcome:
    tool_ids = ["tool:" + name.removeprefix("tool:") for name in names]
    with open_configured() as backend:
        return settings_outcome(backend.api.grading.change_allowance({change: tool_ids}))


@group.command("allow")
def allow_tools(names: Tools) -> Outcome:
    """Let the team call these tools."""
    return _change_allowance("allow", names)


@group.command("withdraw")
def withdraw_tools(names: Tools) -> Outcome:
    """Stop the team from calling these tools, from now on."""
    return _change_allowance("withdraw", names)


@group.command("rules")
def tool_rules(
    file: Annotated[
        Path | None, Argument(metavar="FILE", help="Replace all the rules with those in this file.")
    ] = None,
) -> Outcome:
    """Show or set the rules for tool calls.

    A rule can deny a call, rewrite it, or redact its result.
    """
    from evalledger_host.workflows.definition_files import read_rules

    rules = read_rules(file) if file else None
    with open_configured() as backend:
        if rules:
            backend.api.grading.set_rules(rules)
        document = backend.api.grading.rules().model_dump(exclude_defaults=True)
    return Outcome(document, json.dumps(document, indent=2).splitlines())
