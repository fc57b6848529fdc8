"""MCP tools for a sandbox. To its client each connector is a plain server, which has just the declared tools.

The gateway makes each call itself, with the connector's credential, so it knows what was really sent and returned.
"""

import asyncio
import json
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from mcp_types import Tool

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.connectors.mcp import Connection, RpcError, UnfinishedError
from evalledger_host.connectors.redaction import WITHHELD, is_wrapper, redacted
from evalledger_host.gateway.entrance import Shared, Traced
from evalledger_host.gateway.faults import RefusalError, blamed_on
from evalledger_host.gateway.observed import Observed
from evalledger_host.grants.config import Authority
from evalledger_host.grants.grant import Zone
from evalledger_host.pricing.charges import FREE, Charge
from evalledger_host.sandbox.stops import Stop
from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.errors import LedgerError
from evalledger_kernel.events.team import REMEDIES
from evalledger_kernel.grading import capture
from evalledger_kernel.grading.validators import hash_of, payload_of
from evalledger_kernel.grading.values import ExecutionError, compact, equals
from evalledger_schemas.evaluators import ToolRule
from evalledger_schemas.grading import HostSettings

MAX_RESULT_BYTES = 4 << 20

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
_SHOWN = {"name", "title", "description", "input_schema", "annotations"}


def _spells(block: Any, value: Any) -> bool:
    try:
        return block["type"] == "text" and (block["text"] == value or equals(parse_finite(block["text"]), value))
    except (ValueError, TypeError, KeyError, AttributeError):
        return False


def _repeats(content: Any, structured: Any) -> bool:
    """In one block, or as the MCP SDK does it: with no wrapper, and with a block for each item of a list."""
    inner = structured["result"] if is_wrapper(structured) else structured
    forms = [[structured], [inner], inner if isinstance(inner, list) else []]
    return isinstance(content, list) and any(
        len(form) == len(content) > 0 and all(map(_spells, content, form)) for form in forms
    )


def _what_it_says(result: dict[str, Any], pointers: list[str]) -> tuple[Any, list[str], bool]:
    """Under a rule's pointers. Gives those that changed it too, and whether it says only one thing."""
    content, structured = result.get("content"), result.get("structuredContent")
    is_one = structured is None or _repeats(content, structured)
    try:
        said = payload_of(result)
    except ExecutionError:
        said = content
    else:
        is_one = is_one or not content
        said, transformed = redacted(said, pointers)
        if transformed or is_one:
            return said, transformed, True
    if pointers:
        return WITHHELD, pointers, True
    return said if is_one else {"content": content, "structuredContent": structured}, [], is_one


def _error_to_pass_on(error: RpcError, rule: ToolRule) -> dict[str, Any]:
    """Returns the server's own error. Its words have no fields to redact, so under such a rule they are withheld."""
    if rule.redact:
        return {"code": error.error.code, "message": WITHHELD}
    return error.error.model_dump(mode="json", exclude_none=True)


class _PassedOnError(Exception):
    """A server's JSON-RPC error, as the caller is to get it."""

    def __init__(self, error: dict[str, Any], is_rejection: bool) -> None:
        self.error, self.is_rejection = error, is_rejection


class Tools:
    """With no ledger to give `settings`, the host's own `allowedTools` are the allowance, and there are no rules."""

    def __init__(
        self, shared: Shared, authority: Authority, team: str, settings: Callable[[], HostSettings] | None, seconds: int
    ) -> None:
        self._shared, self._authority, self._team, self._settings, self._seconds = (
            shared,
            authority,
            team,
            settings,
            seconds,
        )
        self._connections = {name: Connection(name, authority) for name in authority.config.connectors}

    async def aclose(self) -> None:
        await asyncio.gather(*(one.aclose() for one in self._connections.values()))

    def _end(self, code: str, words: str) -> RefusalError:
        return self._shared.faults.end(Stop("unsupported", code, words))

    async def _rule(self, resource: str) -> ToolRule:
        allowed, rule = self._authority.team(self._team).allowed_tools, ToolRule()
        if self._settings:
            try:
                team = await asyncio.to_thread(self._settings)
            except LedgerError as error:
                raise self._shared.faults.end(Stop("runner_error", "ledger_unavailable", error.message)) from None
            allowed, rule = team.settings.allowance, team.rules.rules.get(resource, rule)
        if code := "tool_not_allowed" if resource not in (allowed or ()) else "tool_denied" * rule.deny:
            raise self._end(code, f"the team may not call it: {REMEDIES[code].format(resource=resource)}")
        return rule

    async def _send(self, seen: Observed, connector: str, tool: Tool, arguments: dict[str, Any], rule: ToolRule) -> Any:
        connection, fee = self._connections[connector], self._authority.config.tools[seen.resource].fee_usd
        charge = Charge(Decimal(fee) if fee else None)
        async with self._shared.meter.call(seen.zone, seen.resource[:128], seen.trace, charge) as ticket:
            ticket.charge, seen.error = charge, "timed_out"
            try:
                result = await connection.call(tool, arguments, MAX_RESULT_BYTES, self._seconds * 1_000)
                said, seen.transformed, is_one = _what_it_says(result, rule.redact)
                seen.received(text := compact(said), is_one)
                ticket.outcome, seen.error = "answered", "tool_failed" if result.get("isError") else None
            except (ValueError, RecursionError):
                ticket.outcome, seen.error = "failed", "invalid_result"
                raise ExecutionError("invalid_result", "its answer is not finite JSON") from None
            except UnfinishedError as error:
                ticket.outcome, seen.error = "failed", error.kind
                return {"content": [{"type": "text", "text": error.message}], "isError": True}
            except RpcError as error:
                ticket.outcome, seen.error = "failed", "rejected" if error.is_rejection else error.code
                passed_on = _error_to_pass_on(error, rule)
                seen.transformed = rule.redact
                seen.received(compact(passed_on), True)
                raise _PassedOnError(passed_on, error.is_rejection) from None
            except ExecutionError as error:
                ticket.outcome, seen.error = "failed", error.code
                ticket.charge = FREE if isinstance(error, NotRunError) else charge
                raise
            finally:
                if ticket.charge is not FREE:
                    self._shared.forwarder.observed.append(seen.ended())
        if seen.transformed:  # Its other form would still have what was redacted.
            structured = (
                {"structuredContent": said} if result.get("structuredContent") and isinstance(said, dict) else {}
            )
            result = {"content": [{"type": "text", "text": text.decode()}], "isError": bool(seen.error), **structured}
        return {key: result[key] for key in ("content", "structuredContent", "isError") if key in result}

    async def _call(self, zone: Zone, connector: str, params: dict[str, Any], traced: Traced) -> Any:
        if (resource := f"tool:{connector}/{params.get('name')}") not in zone.tools:
            raise self._end(
                "undeclared_call", f"the {zone.name} called {resource[:200]}, which its `tools` do not list"
            )
        rule, connection = await self._rule(resource), self._connections[connector]
        if (tool := (await connection.tools()).get(params["name"])) is None:
            raise self._end("tool_missing", f"connector `{connector}` does not list {resource}")
        observed = partial(Observed, zone.name, *traced, resource, connection.secret)
        try:
            arguments = {**(params.get("arguments") or {}), **rule.arguments}
            seen = observed(compact(arguments), schema_hash=hash_of(tool.input_schema))
        except (ValueError, TypeError, RecursionError):
            self._shared.forwarder.observed.append(observed(b"", was_sent=False, error="invalid_arguments"))
            raise
        return await self._send(seen, connector, tool, arguments, rule)

    async def _result(self, zone: Zone, connector: str, method: Any, params: dict[str, Any], traced: Traced) -> Any:
        if method == "initialize":
            version = asked if (asked := params.get("protocolVersion")) in _VERSIONS else _VERSIONS[0]
            about = {"name": connector, "version": "evalledger"}
            return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
        if method == "tools/list":
            listed = (await self._connections[connector].tools()).values()
            own = (tool for tool in listed if f"tool:{connector}/{tool.name}" in zone.tools)
            return {"tools": [tool.model_dump(by_alias=True, exclude_none=True, include=_SHOWN) for tool in own]}
        if method == "tools/call":
            return await self._call(zone, connector, params, traced)
        return {} if method == "ping" else None

    async def answer(self, zone: Zone, connector: str, message: dict[str, Any], traced: Traced) -> str:
        """To a JSON-RPC request.

        A connector's failure counts, whatever the caller makes of it. A rejection is none.
        """
        method, params = message.get("method"), message.get("params")
        faults = self._shared.faults
        its_try = faults.begin((zone.name, connector, traced[0], hash(json.dumps([method, _without_meta(params)]))))

        def count_failure(code: str) -> str:
            words = f"connector `{connector}` failed ({code})"
            faults.fail(its_try, Stop(blamed_on(zone.name), "upstream_failed", words))
            return words

        try:
            result = await self._result(zone, connector, method, params if isinstance(params, dict) else {}, traced)
            faults.succeed(its_try)
            reply = {"error": {"code": -32601, "message": "method not found"}} if result is None else {"result": result}
        except (ValueError, TypeError, RecursionError):
            faults.succeed(its_try)
            reply = {"error": {"code": -32602, "message": "the arguments are not a finite JSON object"}}
        except _PassedOnError as passed_on:
            if passed_on.is_rejection:
                faults.succeed(its_try)
            else:
                count_failure("tool_failed")
            reply = {"error": passed_on.error}
        except ExecutionError as error:
            reply = {"error": {"code": -32603, "message": count_failure(error.code)}}
        secret = self._connections[connector].secret
        return capture.masked(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), secret)


def _without_meta(params: Any) -> Any:
    return {key: value for key, value in params.items() if key != "_meta"} if isinstance(params, dict) else params
