"""Serves MCP tools to a sandbox. To a client, each connector is a plain server that has just the declared tools.

The gateway makes each call itself, with the connector's credential, so it knows what was really sent and returned.
"""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from mcp_types import Tool

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.connectors.mcp import McpConnection, RpcError, UnfinishedError
from evalledger_host.connectors.redaction import WITHHELD, is_wrapper, redacted
from evalledger_host.gateway.failures import GatewayError, error_status_for
from evalledger_host.gateway.listener import GatewayState, TraceContext
from evalledger_host.gateway.observations import ObservedCall
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.grants.grant import Zone
from evalledger_host.pricing.charges import FREE, Charge
from evalledger_host.pricing.provider_json import object_at
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_kernel.canonical import hash_of, parse_finite
from evalledger_kernel.events.grading_settings import REMEDIES
from evalledger_kernel.grading import capture
from evalledger_kernel.grading.validators import payload_of
from evalledger_kernel.grading.values import ExecutionError, compact, equals
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.evaluators import ToolRule
from evalledger_schemas.grading import HostSettings

MAX_RESULT_BYTES = 4 << 20

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
_SHOWN = {"name", "title", "description", "input_schema", "annotations"}


def _block_equals(block: Any, value: Any) -> bool:
    """Returns whether a content block is the value, as text or as JSON."""
    try:
        return block["type"] == "text" and (block["text"] == value or equals(parse_finite(block["text"]), value))
    except (ValueError, TypeError, KeyError, AttributeError):
        return False


def _content_repeats(content: Any, structured: Any) -> bool:
    """Returns whether a result's content only repeats its structured content.

    It may do so in one block, or as the MCP SDK does: with no wrapper, and with a block for each item of a list.
    """
    inner = structured["result"] if is_wrapper(structured) else structured
    forms = [[structured], [inner], inner if isinstance(inner, list) else []]
    return isinstance(content, list) and any(
        len(form) == len(content) > 0 and all(map(_block_equals, content, form)) for form in forms
    )


def _observable_result(result: dict[str, Any], pointers: list[str]) -> tuple[Any, list[str], bool]:
    """Returns a result's redacted payload, the pointers that changed it, and whether its two forms agree."""
    content, structured = result.get("content"), result.get("structuredContent")
    is_consistent = structured is None or _content_repeats(content, structured)
    try:
        payload = payload_of(result)
    except ExecutionError:
        payload = content
    else:
        is_consistent = is_consistent or not content
        payload, transformed = redacted(payload, pointers)
        if transformed or is_consistent:
            return payload, transformed, True
    if pointers:
        return WITHHELD, pointers, True
    return payload if is_consistent else {"content": content, "structuredContent": structured}, [], is_consistent


def _error_to_pass_on(error: RpcError, rule: ToolRule) -> dict[str, Any]:
    """Returns the server's own error. Its words have no fields to redact, so under such a rule they are withheld."""
    if rule.redact:
        return {"code": error.error.code, "message": WITHHELD}
    return error.error.model_dump(mode="json", exclude_none=True)


class _PassedOnError(Exception):
    """A server's JSON-RPC error, as the caller is to get it."""

    def __init__(self, error: dict[str, Any], is_rejection: bool) -> None:
        self.error, self.is_rejection = error, is_rejection


@dataclass
class ToolProxy:
    """Proxies a sandbox's MCP requests to the host's connectors.

    With no ledger to give `settings`, the host's own `allowedTools` are the allowance, and there are no rules.
    """

    gateway: GatewayState
    host_env: HostEnvironment
    team: str
    settings: Callable[[], HostSettings] | None
    seconds: int

    def __post_init__(self) -> None:
        self._connections = {name: McpConnection(name, self.host_env) for name in self.host_env.config.connectors}

    async def aclose(self) -> None:
        await asyncio.gather(*(one.aclose() for one in self._connections.values()))

    def _end(self, code: str, message: str) -> GatewayError:
        return self.gateway.failures.end(AttemptFailure("unsupported", code, message))

    async def _rule(self, resource: str) -> ToolRule:
        """Returns the team's rule for a tool, and ends the attempt if the team may not call it."""
        allowed, rule = self.host_env.team(self.team).allowed_tools, ToolRule()
        if self.settings:
            try:
                team = await asyncio.to_thread(self.settings)
            except LedgerError as error:
                failure = AttemptFailure("runner_error", "ledger_unavailable", error.message)
                raise self.gateway.failures.end(failure) from None
            allowed, rule = team.settings.allowance, team.rules.rules.get(resource, rule)
        if resource not in (allowed or ()):
            code = "tool_not_allowed"
        elif rule.deny:
            code = "tool_denied"
        else:
            return rule
        raise self._end(code, f"the team may not call it: {REMEDIES[code].format(resource=resource)}")

    async def _send(
        self, call: ObservedCall, connection: McpConnection, tool: Tool, arguments: dict[str, Any], rule: ToolRule
    ) -> Any:
        """Makes a metered and observed call, and returns the result for the sandbox."""
        fee = self.host_env.config.tools[call.resource].fee_usd
        charge = Charge(Decimal(fee) if fee else None)
        async with self.gateway.meter.call(call.zone, call.resource[:128], call.trace, charge) as record:
            record.charge, call.error = charge, "timed_out"
            try:
                result = await connection.call(tool, arguments, MAX_RESULT_BYTES, self.seconds * 1_000)
                payload, call.transformed, is_consistent = _observable_result(result, rule.redact)
                text = compact(payload)
                call.received(text, is_consistent)
                record.outcome, call.error = "answered", "tool_failed" if result.get("isError") else None
            except (ValueError, RecursionError):
                record.outcome, call.error = "failed", "invalid_result"
                raise ExecutionError("invalid_result", "its answer is not finite JSON") from None
            except UnfinishedError as error:
                record.outcome, call.error = "failed", error.kind
                return {"content": [{"type": "text", "text": error.message}], "isError": True}
            except RpcError as error:
                record.outcome, call.error = "failed", "rejected" if error.is_rejection else error.code
                passed_on = _error_to_pass_on(error, rule)
                call.transformed = rule.redact
                call.received(compact(passed_on), True)
                raise _PassedOnError(passed_on, error.is_rejection) from None
            except ExecutionError as error:
                record.outcome, call.error = "failed", error.code
                record.charge = FREE if isinstance(error, NotRunError) else charge
                raise
            finally:
                if record.charge is not FREE:
                    self.gateway.forwarder.observed.append(call.ended())
        if call.transformed:  # Its other form would still have what was redacted.
            is_structured = result.get("structuredContent") and isinstance(payload, dict)
            result = {"content": [{"type": "text", "text": text.decode()}], "isError": bool(call.error)}
            if is_structured:
                result["structuredContent"] = payload
        return {key: result[key] for key in ("content", "structuredContent", "isError") if key in result}

    async def _call(self, zone: Zone, connector: str, params: dict[str, Any], trace_context: TraceContext) -> Any:
        resource = f"tool:{connector}/{params.get('name')}"
        if resource not in zone.tools:
            message = f"the {zone.name} called {resource[:200]}, which its `tools` do not list"
            raise self._end("undeclared_call", message)
        rule = await self._rule(resource)
        connection = self._connections[connector]
        tool = (await connection.tools()).get(params["name"])
        if tool is None:
            raise self._end("tool_missing", f"connector `{connector}` does not list {resource}")
        new_call = partial(ObservedCall, zone.name, *trace_context, resource, connection.secret)
        try:
            arguments = {**(params.get("arguments") or {}), **rule.arguments}
            call = new_call(compact(arguments), schema_hash=hash_of(tool.input_schema))
        except (ValueError, TypeError, RecursionError):
            self.gateway.forwarder.observed.append(new_call(b"", was_sent=False, error="invalid_arguments"))
            raise
        return await self._send(call, connection, tool, arguments, rule)

    async def _dispatch(
        self, zone: Zone, connector: str, method: Any, params: dict[str, Any], trace_context: TraceContext
    ) -> Any:
        """Returns the result of a JSON-RPC method, or None if the method is not supported."""
        if method == "initialize":
            asked = params.get("protocolVersion")
            version = asked if asked in _VERSIONS else _VERSIONS[0]
            about = {"name": connector, "version": "evalledger"}
            return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
        if method == "tools/list":
            listed = (await self._connections[connector].tools()).values()
            own = (tool for tool in listed if f"tool:{connector}/{tool.name}" in zone.tools)
            return {"tools": [tool.model_dump(by_alias=True, exclude_none=True, include=_SHOWN) for tool in own]}
        if method == "tools/call":
            return await self._call(zone, connector, params, trace_context)
        return {} if method == "ping" else None

    async def answer(self, zone: Zone, connector: str, message: dict[str, Any], trace_context: TraceContext) -> str:
        """Returns the reply to a JSON-RPC request, with the connector's secret masked.

        A connector's failure counts against the attempt, whatever the caller makes of it. A rejected call is not a
        failure.
        """
        method, params = message.get("method"), message.get("params")
        failures = self.gateway.failures
        request = (zone.name, connector, trace_context[0], hash(json.dumps([method, _without_meta(params)])))
        call_try = failures.begin(request)

        def count_failure(code: str) -> str:
            explanation = f"connector `{connector}` failed ({code})"
            failures.fail(call_try, AttemptFailure(error_status_for(zone.name), "upstream_failed", explanation))
            return explanation

        try:
            result = await self._dispatch(zone, connector, method, object_at(message, "params"), trace_context)
            failures.succeed(call_try)
            reply = {"error": {"code": -32601, "message": "method not found"}} if result is None else {"result": result}
        except (ValueError, TypeError, RecursionError):
            failures.succeed(call_try)
            reply = {"error": {"code": -32602, "message": "the arguments are not a finite JSON object"}}
        except _PassedOnError as passed_on:
            if passed_on.is_rejection:
                failures.succeed(call_try)
            else:
                count_failure("tool_failed")
            reply = {"error": passed_on.error}
        except ExecutionError as error:
            reply = {"error": {"code": -32603, "message": count_failure(error.code)}}
        secret = self._connections[connector].secret
        return capture.without_secret(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), secret)


def _without_meta(params: Any) -> Any:
    return {key: value for key, value in params.items() if key != "_meta"} if isinstance(params, dict) else params
