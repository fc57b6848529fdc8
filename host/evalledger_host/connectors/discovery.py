"""Asks each connector for its tools, and finds whether each model has its key and a price. It calls nothing paid."""

import asyncio
from collections.abc import Collection
from contextlib import aclosing, suppress
from typing import IO

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.grants.config import Authority
from evalledger_kernel.grading.validators import hash_of
from evalledger_schemas.grading import Report, ReportedTool, Reports

Finding = tuple[Report, str | None]


async def _of_connector(name: str, authority: Authority, time: str, errors: IO[bytes] | None) -> Finding:
    from evalledger_host.connectors.mcp import Connection

    try:
        async with aclosing(Connection(name, authority, errors)) as connection:
            listed = await connection.tools()
    except NotRunError as error:
        return Report(name=name, problem=error.code, time=time), error.message
    tools = {}
    for tool in listed.values():
        with suppress(ValueError, RecursionError):  # A schema with no RFC 8785 form cannot be pinned.
            schema = tool.input_schema
            tools[tool.name] = ReportedTool(
                schema_hash=hash_of(schema), input_schema=schema, description=tool.description
            )
    return Report(name=name, problem=None, tools=tools, time=time), None


async def _of_model(name: str, authority: Authority, time: str) -> Finding:
    from evalledger_host.connectors.models import Model

    try:
        async with aclosing(Model(name, authority)) as model:
            return Report(name=f"model:{name}", problem=None, priced=bool(model.ceiling(1, 1)), time=time), None
    except NotRunError as error:
        return Report(name=f"model:{name}", problem=error.code, time=time), error.message


def discover(
    authority: Authority, time: str, only: Collection[str] | None = None, errors: IO[bytes] | None = None
) -> list[Finding]:
    """Each report with its problem in words, which stay on this host. `only` names the reports that are wanted."""

    async def ask_all() -> list[Finding]:
        config = authority.config
        return await asyncio.gather(
            *(
                _of_connector(name, authority, time, errors)
                for name in config.connectors
                if only is None or name in only
            ),
            *(_of_model(name, authority, time) for name in config.models if only is None or f"model:{name}" in only),
        )

    return asyncio.run(ask_all())


def registered_part(found: Collection[Finding], authority: Authority) -> Reports:
    """What the ledger is told: nothing of a tool that no administrator has registered."""
    known = authority.config.tools
    return Reports(
        reports=[
            one.model_copy(
                update={"tools": {name: tool for name, tool in one.tools.items() if f"tool:{one.name}/{name}" in known}}
            )
            for one, _ in found
        ]
    )
