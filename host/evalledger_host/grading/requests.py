"""What a validator or a judge is about to send, and what it may cost. Preparing one pays for nothing."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from evalledger_host.grading.bench import Bench
from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.context import Context
from evalledger_kernel.grading.judges import question_of
from evalledger_kernel.grading.validators import hash_of, map_arguments, payload_of
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evaluators import Evaluator, Judge, ScoreDefinition, ToolRule, ToolValidator

if TYPE_CHECKING:
    from evalledger_host.pricing.charges import Charge


@dataclass(frozen=True)
class Request:
    """`settings` is the head of those that it follows. Without `meter`, it costs what it reserves."""

    settings: int
    arguments: bytes
    reserved_usd: str | None
    secret: str
    redacted: list[str]
    send: Callable[[], Awaitable[Any]]
    meter: "Callable[[Any], Charge] | None" = None


@lru_cache(maxsize=64)
def _schema_hash(text: bytes) -> str:
    return hash_of(parse_finite(text))


async def _of_validator(bench: Bench, validator: ToolValidator, context: Context) -> Request:
    resource = validator.tool_resource_id
    connector, _, name = resource.removeprefix("tool:").partition("/")
    if (tool := (await (connection := bench.connection(connector)).tools()).get(name)) is None:
        raise ExecutionError("tool_missing", f"connector `{connector}` no longer lists `{name}`")
    try:
        live = _schema_hash(compact(tool.input_schema))
    except (ValueError, RecursionError):
        live = "one that has no RFC 8785 form"
    if live != validator.schema_hash:
        raise ExecutionError("schema_drift", f"the tool's schema is now {live}, not {validator.schema_hash}")
    team = bench.team
    rule, registered = team.rules.rules.get(resource) or ToolRule(), team.settings.tools.get(resource)
    arguments = map_arguments(validator, context, tool.input_schema, rule.arguments)

    async def send() -> Any:
        return payload_of(await connection.call(tool, arguments, validator.max_response_bytes, validator.timeout_ms))

    fee = registered.fee_usd if registered else None
    return Request(team.head, compact(arguments), fee, connection.secret, rule.redact, send)


def _of_judge(bench: Bench, judge: Judge, score: ScoreDefinition, context: Context) -> Request:
    model = bench.model(judge.model)
    form = model.form
    body = model.body(form, question_of(judge, score, context), judge.max_output_tokens)
    ceiling = model.ceiling(len(body), judge.max_output_tokens)
    return Request(
        bench.team.head, body, ceiling, model.secret, [], lambda: model.ask(form, body, judge.timeout_ms), model.charge
    )


async def prepare(bench: Bench, evaluator: Evaluator, context: Context) -> Request:
    if evaluator.judge:
        return _of_judge(bench, evaluator.judge, evaluator.score, context)
    assert evaluator.tool_validator
    return await _of_validator(bench, evaluator.tool_validator, context)
