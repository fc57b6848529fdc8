"""Builds the arguments that a tool validator sends to its tool, and checks the tool's answer."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from jsonschema.exceptions import best_match
from pydantic import ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable

from evalledger_kernel.canonical import hash_of, parse_finite
from evalledger_kernel.grading.context import AnswerContext
from evalledger_kernel.grading.values import ABSENT, ExecutionError, compact, required_by
from evalledger_schemas.evaluators import ToolValidator
from evalledger_schemas.evidence import ValidatorResult

MAX_ARGUMENT_BYTES = 256 << 10


def map_arguments(
    validator: ToolValidator, context: AnswerContext, schema: Mapping[str, Any], replaced: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the arguments for one answer's call, checked against the tool's schema.

    `replaced` are those that a team's rule sets. An optional argument whose value is absent is left out.
    """
    arguments = {
        name: operand.value if operand.from_pointer is None else context.find(operand.from_pointer)
        for name, operand in validator.arguments.items()
    }
    arguments = {name: value for name, value in {**arguments, **replaced}.items() if value is not ABSENT}
    for name in required_by(schema):
        if name not in arguments:
            where = validator.arguments[name].from_pointer if name in validator.arguments else None
            cause = "the evaluator does not map it" if where is None else f"there is nothing at `{where}`"
            raise ExecutionError("missing_value", f"the tool requires `{name}`, and {cause}")
    try:
        size = 1
        for name, value in arguments.items():
            size += len(compact({name: value})) - 1
            if size > MAX_ARGUMENT_BYTES:
                raise ExecutionError("arguments_too_large", f"the arguments pass {MAX_ARGUMENT_BYTES:,} bytes")
        if error := best_match(_validator(compact(schema)).iter_errors(arguments)):
            raise ExecutionError("invalid_arguments", f"{error.json_path}: {error.message}"[:2_000])
    except re.error:  # A pattern of `patternProperties` is the tool's to check, like any other.
        pass
    except (ValueError, RecursionError):
        raise ExecutionError("invalid_arguments", "an argument is not finite JSON, or is nested too deeply") from None
    except (SchemaError, Unresolvable):
        raise ExecutionError("invalid_arguments", "the tool's schema is invalid, or refers outside itself") from None
    return arguments


@lru_cache(maxsize=64)
def _validator(text: bytes) -> Any:
    schema = parse_finite(text)
    kind: Any = validators.validator_for(schema, Draft202012Validator)
    kind.check_schema(schema, format_checker=None)
    # A pattern is in the tool's own dialect, and is the tool's to check.
    return validators.extend(kind, {"pattern": lambda *_: None})(schema, registry=Registry())  # type: ignore[no-untyped-call]


def _invalid(words: str) -> ExecutionError:
    return ExecutionError("invalid_result", words)


def payload_of(result: Mapping[str, Any]) -> Any:
    """Returns what a completed MCP call says: its `structuredContent`, or else its one text block of JSON."""
    match result:
        case {"isError": is_error} if is_error:
            said = " ".join(str(block.get("text", "")) for block in result.get("content", []))
            raise ExecutionError("tool_failed", f"the tool reported an error: {said[:2_000]}")
        case {"structuredContent": payload} if payload is not None:
            return payload
        case {"content": [{"type": "text", "text": str(text)}]}:
            try:
                return parse_finite(text)
            except (ValueError, RecursionError):
                raise _invalid("the tool's text is not finite JSON") from None
    raise _invalid("the tool gave neither `structuredContent` nor exactly one text block")


def read_result(payload: Any) -> ValidatorResult:
    """Parses a validator's answer, and checks that each source is present once and has the hash that it states."""
    try:
        result = ValidatorResult.model_validate(payload, by_name=False)
        hashes = [hash_of(source.content) for source in result.sources]
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise _invalid(f"{'.'.join(map(str, first['loc']))[:200] or 'the result'}: {first['msg']}") from None
    except (ValueError, RecursionError):
        raise _invalid("a source's content has no RFC 8785 form") from None
    returned = Counter(source.id for source in result.sources)
    if absent := [name for name in result.used_source_ids if name not in returned]:
        raise ExecutionError("source_missing", f"`{absent[0][:200]}` is used, and is not among the sources")
    for source, due in zip(result.sources, hashes, strict=True):
        if source.hash != due or returned[source.id] > 1:
            cause = "is returned twice" if source.hash == due else f"has the hash {due}, not the one given"
            raise ExecutionError("source_mismatch", f"`{source.id[:200]}` {cause}")
    return result
