"""Makes the row of one test from how it ended and the properties that it recorded, in pytest or in a JUnit file."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from evalledger_host.results.common.native import NativeRow, number_text, whole_number
from evalledger_host.results.common.tags import joined
from evalledger_schemas.rows import Outcome, Score

_SEVERITY: dict[Outcome, int] = {"passed": 0, "unscored": 1, "errored": 2, "failed": 3}
_FIELDS = {
    "input": "input",
    "output": "output",
    "actual_output": "output",
    "expected": "expected",
    "expected_output": "expected",
    "latency_ms": "latency_ms",
    "traceparent": "traceparent",
}
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_MAX_SCORES_CHARS = 32_000
# JSON spells these as Python spells a name.
_CONSTANTS = {"true": True, "false": False}


class Ending(NamedTuple):
    """How a test, or one part or try of it, ended."""

    outcome: Outcome
    detail: str | None = None

    @property
    def severity(self) -> int:
        """Orders endings, so that a test ends as the worst of its parts. A real failure stands whatever else broke."""
        return _SEVERITY[self.outcome]


def worst_of(endings: Iterable[Ending]) -> Ending:
    """Returns the first of the worst endings, or a pass if there are none."""
    return max(endings, key=lambda ending: ending.severity, default=Ending("passed"))


def _as_number(value: Any) -> int | float | None:
    """Returns a number, or a text that spells one, as a number. In a JUnit file every value is text."""
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value.strip()) else None
    return value if type(value) in (int, float) else None


def _literal(node: ast.expr | None) -> Any:
    """Returns the value of one key or member of a printed object, or None if it is not a plain one."""
    if isinstance(node, ast.Name):
        return _CONSTANTS.get(node.id)
    if isinstance(node, ast.Call) and len(node.args) == 1:  # NumPy prints `np.float64(0.5)`.
        node = node.args[0]
    try:
        return ast.literal_eval(node) if node else None
    except (ValueError, TypeError):
        return None


def _as_object(value: Any) -> dict[str, Any] | None:
    """Returns an object, or a text that spells one in JSON or as Python prints it. Nothing in the text is run."""
    if not isinstance(value, str) or len(value) > _MAX_SCORES_CHARS:
        return value if isinstance(value, dict) else None
    try:
        tree = ast.parse(value.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not isinstance(tree, ast.Dict):
        return None
    return {str(_literal(key)): _literal(member) for key, member in zip(tree.keys, tree.values, strict=True)}


def _score(values: list[Any]) -> Score:
    """Joins the values that a test recorded under one name: their mean, unless any is unknown."""
    texts = [number_text(int(value) if isinstance(value, bool) else _as_number(value)) for value in values]
    known = [float(text) for text in texts if text is not None]
    if len(known) < len(values):
        return Score(value=None, passed=None)
    are_verdicts = all(isinstance(value, bool) for value in values)
    return Score(value=number_text(sum(known) / len(known)), passed=all(values) if are_verdicts else None)


def row_of_test(
    name: str, ending: Ending, properties: Iterable[tuple[str, Any]], parameters: Mapping[str, Any] | None = None
) -> NativeRow:
    """Returns a test's row. A property is one of the row's fields, or else a score if it is a number, or metadata.

    A test that records no input has its parameters as one, or else its name.
    """
    fields: dict[str, Any] = {"input": parameters or name}
    metadata = dict(parameters or {})
    measured = defaultdict(list)
    recorded = defaultdict(list)
    for key, value in properties:
        if key.lower() in _FIELDS:
            fields[_FIELDS[key.lower()]] = value
        elif key.lower() == "scores" and (members := _as_object(value)) is not None:
            for member, score in members.items():
                measured[member].append(score)
        elif _as_number(value) is not None:
            measured[key].append(value)
            recorded[key].append(value)
        else:
            metadata[key] = value
            recorded[key].append(value)
    for key in measured.keys() & metadata.keys() - (parameters or {}).keys():
        measured[key].append(None)  # One of its values was no number, so the mean of the others would mislead.
    has_a_verdict = ending.outcome in ("passed", "failed")
    scores = {key: _score(values) for key, values in measured.items()} if has_a_verdict else {}
    unknown = [key for key, score in scores.items() if score.value is None]
    if unknown and ending.outcome == "passed":
        ending = Ending("unscored", f"the test passed, but its score `{unknown[0]}` is not a number")
    return NativeRow(
        name=name,
        input=fields["input"],
        output=fields.get("output"),
        expected=fields.get("expected"),
        case_settings=parameters or None,
        metadata=metadata or None,
        tags=parameters,
        run_tags={key: joined(key, values) for key, values in recorded.items()},
        may_lack_tags=ending.outcome != "passed",
        outcome=ending.outcome,
        detail=ending.detail,
        scores=scores,
        configured_scores=scores.keys(),
        latency_ms=whole_number(_as_number(fields.get("latency_ms"))),
        traceparent=fields.get("traceparent"),
    )
