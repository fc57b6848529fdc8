"""`tools` and `config`."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from evalledger._backend import grading
from evalledger._cli.outcome import Exit, Line, Outcome
from evalledger._cli.table import table
from evalledger._cli.terminal import clip, tell
from evalledger._cli.words import labelled
from evalledger._client.asking import valid
from evalledger._local.home import Home, now
from evalledger_host.files import tail_of
from evalledger_host.grants.config import Authority
from evalledger_host.workflows.grading_files import read_rules
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.events.team import why_unauthorised
from evalledger_kernel.grading.readiness import reported_tool
from evalledger_kernel.grading.values import required_by
from evalledger_schemas.grading import AllowanceChange, CaptureChange, ReportedTool, Settings
from evalledger_schemas.passes import Capture, CaptureScope


def _config() -> Authority:
    if not (authority := Home.from_environment().authority(personal=True)).path.exists():
        raise BadInputError("config_not_found", f"there is no {authority.path}; write one, or give --config FILE")
    return authority


def _tool_lines(name: str, tool: ReportedTool, pinned: str | None) -> list[Line]:
    state = "not registered" if pinned is None else "pinned" if pinned == tool.schema_hash else "DRIFTED from its pin"
    known, required = tool.input_schema.get("properties"), required_by(tool.input_schema)
    arguments = [f"{one}{'' if one in required else '?'}" for one in (known if isinstance(known, dict) else ())]
    return [
        [(name, "bold"), f"({clip(', '.join(arguments), 200)})  {state}"],
        f'  schemaHash: "{tool.schema_hash}"',
        *([[(f"  {clip(tool.description, 200)}", "dim")]] if tool.description else []),
    ]


def discover(connector: str | None) -> Outcome:
    """It asks the connectors of this machine's config.yaml, and needs no ledger."""
    from evalledger_host.connectors.discovery import discover

    authority = _config()
    names = [name for name in authority.config.connectors if connector in (None, name)]
    if not names:
        raise BadInputError("connector_not_found", f"{authority.path} has no connector {connector or 'at all'}")
    with tempfile.NamedTemporaryFile() as errors:
        found = discover(authority, now(), names, errors)
        if any(problem for _, problem in found) and (said := tail_of(Path(errors.name))):
            tell("\n".join(["Its standard error ended with:", *said]))
    tools, pins = [], {name: tool.schema_hash for name, tool in authority.config.tools.items()}
    lines: list[Line] = [labelled("error", "red", f": {problem}") for _, problem in found if problem]
    for report, _ in found:
        for name, tool in report.tools.items():
            resource = f"tool:{report.name}/{name}"
            tools.append(
                {
                    "id": resource,
                    "connector": report.name,
                    "name": name,
                    **tool.model_dump(),
                    "pinnedHash": pins.get(resource),
                }
            )
            lines += _tool_lines(resource, tool, pins.get(resource))
    problems = [
        {"connector": report.name, "code": report.problem, "message": words} for report, words in found if words
    ]
    return Outcome({"tools": tools, "problems": problems}, lines, Exit.UNAVAILABLE if problems else Exit.DONE)


def list_tools() -> Outcome:
    with grading.configured() as backend:
        backend.take_config(None)
        settings = backend.api.grading.settings()
        reports = {report.name: report for report in backend.api.grading.reports().reports}
    tools, rows = [], []
    for name, tool in settings.tools.items():
        live, refusal = reported_tool(reports, name), why_unauthorised(settings, name)
        schema = "not reported" if live is None else "as pinned" if live.schema_hash == tool.schema_hash else "drifted"
        use = {None: "in use", "not_in_identity": "allowed"}.get(refusal, (refusal or "").removeprefix("tool_"))
        rows.append((name, tool.classification or "-", f"${tool.fee_usd}" if tool.fee_usd else "no price", use, schema))
        allowed = name in (settings.allowance or ())
        tools.append(
            {
                "id": name,
                **tool.model_dump(),
                "allowed": allowed,
                "refusal": refusal,
                "live": live and live.model_dump(),
            }
        )
    none = "No tools are registered. Next: put a connector in config.yaml, and run evalledger tools discover"
    return Outcome(
        {"tools": tools}, table(("TOOL", "CLASS", "FEE", "FOR THIS TEAM", "SCHEMA"), rows) if rows else [none]
    )


def _settings(settings: Settings) -> Outcome:
    overrides = "".join(f", {scope} override {level}" for scope, level in settings.capture.items() if level)
    listed = {"tools": list(settings.tools), "models": settings.models, "allowed": settings.allowance or []}
    listed |= {"identity": settings.identity, "denied": settings.denied}
    lines = [f"  {name:<10}{', '.join(items) or 'none'}" for name, items in listed.items()]
    lines.append(f"  capture   {settings.execution_capture} (default {settings.default_capture or 'off'}{overrides})")
    return Outcome(settings.model_dump(), lines)


def change_allowance(allow: Sequence[str] = (), withdraw: Sequence[str] = ()) -> Outcome:
    ids = [["tool:" + name.removeprefix("tool:") for name in names] for names in (allow, withdraw)]
    with grading.configured() as backend:
        return _settings(backend.api.grading.change_allowance(valid(AllowanceChange, allow=ids[0], withdraw=ids[1])))


def rules(file: Path | None) -> Outcome:
    given = read_rules(file) if file else None
    with grading.configured() as backend:
        if given:
            backend.api.grading.set_rules(given)
        document = backend.api.grading.rules().model_dump(exclude_defaults=True)
    return Outcome(document, json.dumps(document, indent=2).splitlines())


def check_config() -> Outcome:
    config = (authority := _config()).config
    for name, tool in config.tools.items():
        if tool.classification not in ("data", "decision"):
            tell(f"warning: {name} is not classified as `data` or `decision`, so no validator can use it")
        elif tool.fee_usd is None:
            tell(f'warning: {name} has no `feeUsd`, so its cost is unknown; a free tool has `feeUsd: "0"`')
    data = {"file": str(authority.path), "tools": list(config.tools), "models": list(config.models)}
    return Outcome(data, [f"{authority.path} is valid: {len(config.tools)} tools and {len(config.models)} models."])


def show_config() -> Outcome:
    with grading.configured() as backend:
        return _settings(backend.api.grading.settings())


def capture(level: Capture | None, scope: CaptureScope) -> Outcome:
    with grading.configured() as backend:
        return _settings(backend.api.grading.set_capture(CaptureChange(scope=scope, capture=level)))
