"""Checks whether tools were called, with which arguments, and in what order."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from evalledger_kernel.grading.context import AnswerContext
from evalledger_kernel.grading.values import ExecutionError, equals
from evalledger_schemas.base import TOOL_ID
from evalledger_schemas.evaluators import Assertion

CallFields = Mapping[str, Any]
CALL_OPERATORS = ("called", "calledInOrder")

_ERRORS = (
    "tool_failed", "timed_out", "invalid_arguments", "invalid_result", "response_too_large", "connection_lost",
    "redirected", "rejected", "input_required", "not_completed",
)  # fmt: skip
# After these errors the tool has not done what it was asked. After any other, no one knows whether it has.
_NOT_MADE = ("tool_failed", "invalid_arguments", "redirected", "rejected", "input_required")

UNFINISHED = {
    "input_required": "the tool asked for more input, which evalledger cannot give, so the call was not made",
    "not_completed": "the tool put its answer off, or gave a type of result that is not a completed call's",
}


def assertion_fault(message: str) -> ExecutionError:
    return ExecutionError("assertion_fault", message)


def why_unfinished(result: Mapping[str, Any]) -> str | None:
    """Returns a key of `UNFINISHED` for an MCP result that is not a completed call's. Older ones have no type."""
    kind = result.get("resultType")
    if kind is None:
        if result.get("inputRequests") or result.get("requestState") is not None:
            return "input_required"
        return "not_completed" if result.get("task") or result.get("taskId") else None
    if kind == "complete":
        return None
    return "input_required" if kind == "input_required" else "not_completed"


def patterns_in(operator: str, expected: Any) -> list[CallFields]:
    """Validates and returns the call patterns of an assertion. Each names a tool by its whole id.

    A mistyped pattern would match nothing, and so pass under negation.
    """
    given = expected if operator == "calledInOrder" else [expected]
    patterns = [{"tool": one} if isinstance(one, str) else one for one in given] if isinstance(given, list) else []
    for pattern in patterns or [None]:
        match pattern:
            case {"tool": str(tool), **rest} if re.fullmatch(TOOL_ID, tool) and rest.keys() <= {"arguments", "error"}:
                if not isinstance(rest.get("arguments", {}), dict):
                    raise assertion_fault("a call's `arguments` are an object")
                if rest.get("error") not in (None, *_ERRORS):
                    raise assertion_fault(f"a call's `error` is null, or one of {', '.join(_ERRORS)}")
                continue
        words = "a list of calls" if operator == "calledInOrder" else "a call"
        raise assertion_fault(f"`{operator}` takes {words}: a tool's id, or {{tool, arguments, error}}")
    return patterns


def check_tools(assertion: Assertion, context: AnswerContext, registered: Collection[str]) -> None:
    """Checks that the tools which an assertion takes from a pointer are registered.

    Those of a fixed value are checked when the evaluator is imported.
    """
    expected = assertion.expected
    if assertion.operator in CALL_OPERATORS and expected and expected.from_pointer is not None:
        for pattern in patterns_in(assertion.operator, context.for_assertion(assertion).value_of(expected)):
            if pattern["tool"] not in registered:
                raise assertion_fault(f"{pattern['tool']} is not a registered tool")


def _includes(found: Any, wanted: Any) -> bool:
    if isinstance(found, dict) and isinstance(wanted, dict):
        return all(key in found and _includes(found[key], value) for key, value in wanted.items())
    return equals(found, wanted)


def _matches(call: CallFields, pattern: CallFields, counts_attempts: bool) -> bool | None:
    """Returns whether a call matches, or None if that turns on cut arguments or on a call whose end was not seen."""
    needs_a_made_call = "error" not in pattern and not counts_attempts
    if needs_a_made_call and call["error"] in _NOT_MADE:
        return False
    if "arguments" in pattern and not call["argumentsComplete"]:
        return None if _includes(call, {key: pattern[key] for key in pattern if key != "arguments"}) else False
    if not _includes(call, pattern):
        return False
    return None if needs_a_made_call and call["error"] is not None else True


def were_called(calls: Sequence[CallFields], patterns: Sequence[CallFields], counts_attempts: bool) -> bool:
    """Returns whether calls match the patterns in that order, with any others between.

    A call that failed matches only with `counts_attempts`, or a pattern that names its error. So it neither
    satisfies a demand for the call, nor gets past a ban on it.
    """

    def follows(counts: Callable[[bool | None], bool]) -> bool:
        left = iter(calls)
        return all(any(counts(_matches(call, pattern, counts_attempts)) for call in left) for pattern in patterns)

    certainly = follows(lambda matched: matched is True)
    possibly = follows(lambda matched: matched is not False)
    if certainly != possibly:
        words = "it turns on arguments that were not captured whole, or on a call that the tool did not complete"
        raise ExecutionError("evidence_partial", words)
    return certainly
