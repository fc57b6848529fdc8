"""Prepares the request of a validator or a judge, and works out what it may cost. Preparing one costs nothing."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from evalledger_host.grading.pass_context import PassContext
from evalledger_host.pricing.charges import Charge
from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.context import AnswerContext
from evalledger_kernel.grading.judges import question_of
from evalledger_kernel.grading.validators import hash_of, map_arguments, payload_of
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evaluators import Evaluator, Judge, ScoreDefinition, ToolRule, ToolValidator


@dataclass(frozen=True)
class PreparedRequest:
    """A request that is ready to send.

    `settings` is the head of the team's settings that it follows. Without `meter`, it costs what it reserves.
    """

    settings: int
    arguments: bytes
    reserved_usd: str | None
    secret: str
    redacted: list[str]
    send: Callable[[], Awaitable[Any]]
    meter: Callable[[Any], Charge] | None = None


@lru_cache(maxsize=64)
def _schema_hash(text: bytes) -> str:
    return hash_of(parse_finite(text))


async def _validator_request(
    pass_context: PassContext, validator: ToolValidator, context: AnswerContext
) -> PreparedRequest:
    resource = validator.tool_resource_id
    connector, _, name = resource.removeprefix("tool:").partition("/")
    connection = pass_context.connection(connector)
    tool = (await connection.tools()).get(name)
    if tool is None:
        raise ExecutionError("tool_missing", f"connector `{connector}` no longer lists `{name}`")
    try:
        live = _schema_hash(compact(tool.input_schema))
    except (ValueError, RecursionError):
        live = "one that has no RFC 8785 form"
    if live != validator.schema_hash:
        raise ExecutionError("schema_drift", f"the tool's schema is now {live}, not {validator.schema_hash}")
    team = pass_context.team
    rule = team.rules.rules.get(resource) or ToolRule()
    registered = team.settings.tools.get(resource)
    arguments = map_arguments(validator, context, tool.input_schema, rule.arguments)

    async def send() -> Any:
        return payload_of(await connection.call(tool, arguments, validator.max_response_bytes, validator.timeout_ms))

    fee = registered.fee_usd if registered else None
    return PreparedRequest(team.head, compact(arguments), fee, connection.secret, rule.redact, send)


def _judge_request(
    pass_context: PassContext, judge: Judge, score: ScoreDefinition, context: AnswerContext
) -> PreparedRequest:
    model = pass_context.model(judge.model)
    request_format = model.request_format
    body = model.body(request_format, question_of(judge, score, context), judge.max_output_tokens)
    max_cost = model.max_cost(len(body), judge.max_output_tokens)
    return PreparedRequest(
        pass_context.team.head,
        body,
        max_cost,
        model.secret,
        [],
        lambda: model.ask(request_format, body, judge.timeout_ms),
        model.charge,
    )


async def prepare(pass_context: PassContext, evaluator: Evaluator, context: AnswerContext) -> PreparedRequest:
    """Returns the request that an evaluator makes about one answer."""
    if evaluator.judge:
        return _judge_request(pass_context, evaluator.judge, evaluator.score, context)
    assert evaluator.tool_validator
    return await _validator_request(pass_context, evaluator.tool_validator, context)
