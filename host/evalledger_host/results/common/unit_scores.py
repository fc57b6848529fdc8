"""Judges a row by scores that run from 0 to 1, for a framework that gives numbers and no verdict."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from evalledger_host.results.common.native import number_text
from evalledger_schemas.rows import Outcome, Score


class JudgedScore(NamedTuple):
    """A score and, where it neither passes nor fails, the reason."""

    score: Score
    why_unknown: str | None = None


def without_verdict(value: Any, why: str) -> JudgedScore:
    """Returns a score that keeps its value, and neither passes nor fails."""
    return JudgedScore(Score(value=_value_text(value), passed=None), why)


def _value_text(value: Any) -> str | None:
    return number_text(int(value) if isinstance(value, bool) else value)


def judge_score(value: Any, pass_at: str) -> JudgedScore:
    """Holds a value to the pass mark. A mark on the scale from 0 to 1 cannot judge a value that is above that scale."""
    text = _value_text(value)
    if text is None:
        return without_verdict(None, "the grader gave no number")
    if isinstance(value, bool):
        return JudgedScore(Score(value=text, passed=value))
    return judge_decimal(text, pass_at)


def judge_decimal(text: str, pass_at: str) -> JudgedScore:
    """Holds a number to the pass mark, as `judge_score` does."""
    if 0 < Decimal(pass_at) <= 1 < round(float(text), 3):  # A cosine may come out a hair over 1.
        why = f"{text} is not on a scale from 0 to 1; give --scorer, and a --pass-at on its scale"
        return JudgedScore(Score(value=text, passed=None), why)
    return JudgedScore(Score(value=text, passed=Decimal(text) >= Decimal(pass_at)))


def outcome_of(scores: Mapping[str, JudgedScore], deciding: Sequence[str]) -> tuple[Outcome, str | None]:
    """Returns a row's outcome and the reason for it. Every deciding score must pass; a failure outweighs an unknown."""
    absent = without_verdict(None, f"there is no such score; the row has {', '.join(scores) or 'none'}")
    found = {name: scores.get(name, absent) for name in deciding}
    failed = [f"{name} is {one.score.value}" for name, one in found.items() if one.score.passed is False]
    unknown = [f"{name}: {one.why_unknown}" for name, one in found.items() if one.score.passed is None]
    if not found:
        return "unscored", f"no score can pass or fail this row; it has {', '.join(scores) or 'none'}"
    return "failed" if failed else "unscored" if unknown else "passed", "\n".join(failed + unknown) or None
