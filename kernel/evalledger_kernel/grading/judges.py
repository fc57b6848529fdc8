"""Builds the question that a judge's model is asked, and parses its verdict."""

import re
from decimal import Decimal
from typing import Any, NamedTuple

from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.context import ANSWER_ROOTS, EVIDENCE_ROOTS, AnswerContext
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evaluators import Judge, ScoreDefinition
from evalledger_schemas.evidence import Measurement

MAX_PROMPT_BYTES = 1 << 20
PLACEHOLDER = re.compile(r"\{\{ *([^{}\"\n]{0,200}?) *\}\}")
VARIABLES = {name: f"/{name}" for name in (*ANSWER_ROOTS, *EVIDENCE_ROOTS)} | {"messages": "/evidence/messages"}

_FENCED = re.compile(r"```(?:json)?\n(.*)\n```", re.DOTALL)


class Question(NamedTuple):
    """What a model is asked, whichever API it speaks. `schema` is that of its verdict."""

    system: str
    prompt: str
    schema: dict[str, Any]


def _prompt(judge: Judge, context: AnswerContext) -> str:
    """Fills in the judge's template in one sweep, so that a placeholder inside an answer stays text."""
    room = MAX_PROMPT_BYTES - len(PLACEHOLDER.sub("", judge.template).encode())

    def fill(found: re.Match[str]) -> str:
        nonlocal room
        value = context.need(VARIABLES[found[1]])
        data = value.encode() if isinstance(value, str) else compact(value)
        room -= len(data)
        if room < 0:
            raise ExecutionError("prompt_too_large", f"the prompt passes {MAX_PROMPT_BYTES:,} bytes, and is never cut")
        return data.decode()

    try:
        return PLACEHOLDER.sub(fill, judge.template)
    except (ValueError, RecursionError):
        raise ExecutionError("invalid_arguments", "a value is not finite JSON, or is nested too deeply") from None


def _value_schema(score: ScoreDefinition) -> dict[str, Any]:
    if score.type == "categorical":
        return {"type": "string", "enum": [category.label for category in score.categories]}
    if score.type == "numeric":
        return {"type": "number", "description": "From {} to {}.".format(*map(Decimal, score.bounds))}
    return {"type": "boolean"}


def question_of(judge: Judge, score: ScoreDefinition, context: AnswerContext) -> Question:
    schema = {
        "type": "object",
        "properties": {"reasoning": {"type": "string"}, "value": _value_schema(score)},
        "required": ["reasoning", "value"],
        "additionalProperties": False,
    }
    system = f"You grade an answer for `{score.name}`. Reply with only a JSON object of this schema: "
    return Question(system + compact(schema).decode(), _prompt(judge, context), schema)


def _text_of(reply: Any) -> Any:
    """Returns the text of a chat completion, or of Anthropic's message. Raises if the model did not finish it."""
    if reply.get("error"):
        raise ExecutionError("model_failed", "the endpoint's reply reports an error")
    if "choices" not in reply:
        reason = reply.get("stop_reason")
        if reason not in ("end_turn", "stop_sequence", None):
            raise ExecutionError("invalid_verdict", f"the model stopped early, for `{str(reason)[:100]}`")
        return "".join(block["text"] for block in reply["content"] if block["type"] == "text")
    choice = reply["choices"][0]
    if choice.get("error") or choice.get("finish_reason") in ("error", "content_filter"):
        raise ExecutionError("model_failed", "the endpoint ended the model's reply with an error, or filtered it")
    return choice["message"]["content"]


def verdict_in(reply: Any) -> Measurement:
    """Returns the measurement in a model's reply. Raises unless it has exactly `reasoning` and `value`."""
    try:
        text = _text_of(reply).strip()
        fenced = _FENCED.fullmatch(text)
        verdict = parse_finite(fenced[1] if fenced else text)
        if verdict.keys() == {"reasoning", "value"} and isinstance(verdict["reasoning"], str):
            field = "string_value" if isinstance(verdict["value"], str) else "value"
            compact(verdict)  # Raises on text that could not be stored.
            return Measurement(disposition="scored", reasoning=verdict["reasoning"], **{field: verdict["value"]})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise ExecutionError("invalid_verdict", "the model's reply is not a JSON object with just `reasoning` and `value`")
