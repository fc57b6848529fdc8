"""Lists each connector's tools, and checks that each model has its key and a price. It makes no paid call."""

import asyncio
from collections.abc import Collection
from contextlib import aclosing, suppress
from typing import IO

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.grants.config import HostEnvironment
from evalledger_kernel.canonical import hash_of
from evalledger_schemas.grading import ConnectorReport, ConnectorReports, ReportedTool

Discovery = tuple[ConnectorReport, str | None]


async def _discover_connector(name: str, host_env: HostEnvironment, time: str, errors: IO[bytes] | None) -> Discovery:
    from evalledger_host.connectors.mcp import McpConnection

    try:
        async with aclosing(McpConnection(name, host_env, errors)) as connection:
            listed = await connection.tools()
    except NotRunError as error:
        return ConnectorReport(name=name, problem=error.code, time=time), error.message
    tools = {}
    for tool in listed.values():
        with suppress(ValueError, RecursionError):  # A schema with no RFC 8785 form cannot be pinned.
            schema = tool.input_schema
            tools[tool.name] = ReportedTool(
                schema_hash=hash_of(schema), input_schema=schema, description=tool.description
            )
    return ConnectorReport(name=name, problem=None, tools=tools, time=time), None


async def _discover_model(name: str, host_env: HostEnvironment, time: str) -> Discovery:
    from evalledger_host.connectors.models import ModelClient

    try:
        async with aclosing(ModelClient(name, host_env)) as model:
            is_priced = bool(model.max_cost(1, 1))
            return ConnectorReport(name=f"model:{name}", problem=None, priced=is_priced, time=time), None
    except NotRunError as error:
        return ConnectorReport(name=f"model:{name}", problem=error.code, time=time), error.message


def discover(
    host_env: HostEnvironment, time: str, only: Collection[str] | None = None, errors: IO[bytes] | None = None
) -> list[Discovery]:
    """Returns a report on each connector and model, with the message of its problem if it has one.

    The messages stay on this host. `only` names the reports that are wanted, and `errors` takes the connectors'
    standard error.
    """
    connectors = [name for name in host_env.config.connectors if only is None or name in only]
    models = [name for name in host_env.config.models if only is None or f"model:{name}" in only]

    async def ask_all() -> list[Discovery]:
        return await asyncio.gather(
            *(_discover_connector(name, host_env, time, errors) for name in connectors),
            *(_discover_model(name, host_env, time) for name in models),
        )

    return asyncio.run(ask_all())


def registered_reports(found: Collection[Discovery], host_env: HostEnvironment) -> ConnectorReports:
    """Returns the reports to send to the ledger, without the tools that no administrator has registered."""
    registered = host_env.config.tools
    reports = []
    for report, _ in found:
        tools = {name: tool for name, tool in report.tools.items() if f"tool:{report.name}/{name}" in registered}
        reports.append(report.model_copy(update={"tools": tools}))
    return ConnectorReports(reports=reports)
