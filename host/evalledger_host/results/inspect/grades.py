"""Decides an Inspect sample from its scores, and identifies each scorer of the log as a grader.

Every deciding score must pass. A score counts only if it has the shape of a real grade; any other is unknown, which
leaves the sample unscored unless another score failed.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from evalledger_host.results.common.native import as_dict, as_list, field_of, number_text, parse
from evalledger_host.results.inspect.models import LogHeader, LogSample, SampleScore
from evalledger_schemas.rows import Outcome, Score
from evalledger_schemas.workflow import PinnedRunner

_WITHOUT_A_MODEL = ("answer", "choice", "exact", "f1", "includes", "match", "math", "pattern")
_GRADING_ROLE = re.compile("grad|judg|scor", re.IGNORECASE)

_UNKNOWN = Score(value=None, passed=None)
_LETTERS = {"C": ("1", True), "P": ("0.5", False), "I": ("0", False), "N": ("0", False)}
# A `reason` marks a score as abnormal. Only these blame the subject; the rest blame the scorer, or record an edit.
_SUBJECT_FAULT_REASONS = ("invalid_response_format", "refusal", "no_response")
_GRADE_WORD = re.compile(r"GRADE\s*:\s*([a-z]+)", re.IGNORECASE)
_GRADES = ("c", "correct", "p", "partial", "partially", "i", "incorrect")


@dataclass
class _ListedScorer:
    """A scorer's settings and, if it returns a dict, the `members` of it for which the log has metrics."""

    settings: dict[str, Any]
    members: list[str] = field(default_factory=list)


def _without_addresses(value: Any) -> Any:
    """Reduces each model in a value to its name and config. Its address and key are the gateway's, and new each run."""
    if isinstance(value, list):
        return [_without_addresses(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "model" in value and "config" in value:
        config = {key: item for key, item in as_dict(value["config"]).items() if item is not None}
        return {"model": value["model"], "config": config}
    return {key: _without_addresses(item) for key, item in value.items()}


def _settings(function: str, options: dict[str, Any], roles: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that identify a scorer: its function, its options and its judges' models.

    A role is the scorer's if an option names it or its name is a judge's. Any other is part of the subject.
    """
    named = [value.get("name") if isinstance(value, dict) else value for value in options.values()]
    judges = {role: model for role, model in roles.items() if role in named or _GRADING_ROLE.search(role)}
    return {
        "scorer": function,
        "options": _without_addresses(options),
        "roles": {} if function in _WITHOUT_A_MODEL else _without_addresses(judges),
    }


def _unqualified(name: str) -> str:
    return name.rpartition("/")[2]


def _listed_scorers(header: LogHeader) -> dict[str, _ListedScorer]:
    """Returns the log's scorers, by the names that samples have their scores under.

    An old log, or one that was scored again, may list a scorer only in its results.
    """
    roles = header.eval.model_roles or {}
    listed: dict[str, _ListedScorer] = {}
    repeats: Counter[str] = Counter()
    for scorer in header.eval.scorers or []:
        function = _unqualified(scorer.name)
        name = scorer.score_name or function
        while name in listed:  # Inspect calls the second `match` of a task `match1`.
            repeats[function] += 1
            name = f"{function}{repeats[function]}"
        listed[name] = _ListedScorer(_settings(function, scorer.options or {}, roles))
    for metrics in header.results.scores if header.results else []:
        stated = metrics.scorer or metrics.name
        name = stated if stated in listed else _unqualified(stated)
        if name not in listed:
            listed[name] = _ListedScorer(_settings(name, metrics.params or {}, roles))
        if metrics.name not in (stated, name):
            listed[name].members.append(metrics.name)
    return listed


class NamedScore(NamedTuple):
    """One named score of a sample. A note is text in a scorer's dict that the suite does not measure."""

    scorer: str
    name: str
    score: Score
    explanation: str | None
    is_note: bool = False


class SampleOutcome(NamedTuple):
    """A sample's outcome, the reason for it, and the scores to record with it."""

    outcome: Outcome
    detail: str | None
    grades: list[NamedScore]


def _score(value: Any, pass_at: Decimal) -> Score:
    if isinstance(value, bool):
        return Score(value=str(int(value)), passed=value)
    if isinstance(value, str) and value in _LETTERS:
        return Score(value=_LETTERS[value][0], passed=_LETTERS[value][1])
    text = number_text(value)
    return Score(value=text, passed=None if text is None else Decimal(text) >= pass_at)


def _misread_grade(given: SampleScore) -> str | None:
    """Finds a judge's last word that is no grade. Older versions read `GRADE: Cannot tell` as C."""
    words = _GRADE_WORD.findall(given.explanation or "")
    if words and words[-1].lower() not in _GRADES and words[-1][0].upper() == given.value:
        return str(words[-1])
    return None


def _has_unknown_value(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_unknown_value, value.values()))
    return value is None or (isinstance(value, float) and math.isnan(value))


def _fault_of_members(scorer: str, given: SampleScore) -> str | None:
    """Finds a failed member of a `multi_scorer`, in what `sandbox_scripts/inspect_starter.py` noted.

    A strict majority counts a member that gave no vote, so its verdict holds whatever that one would have said.
    """
    is_a_majority = field_of(given.metadata, "panel") is not None
    for written in as_list(field_of(given.metadata, "evalledger_members")):
        member = parse(SampleScore, written, scorer)
        if not _has_unknown_value(member.value):
            if fault := _fault(scorer, member):
                return fault
        elif not is_a_majority:
            return f"one of its scorers gave no grade. {member.explanation or ''}".strip()
    return None


def _fault(scorer: str, given: SampleScore | None) -> str | None:
    """Says why a scorer's value, whatever it is, says nothing about the subject."""
    if given is None:
        return "the scorer gave nothing for this sample"
    explanation = given.explanation or ""
    if explanation.startswith("Grade not found"):
        return explanation
    reason = given.reason or field_of(given.metadata, "unscored_reason")
    if reason and reason not in _SUBJECT_FAULT_REASONS:
        return f"the score is marked {json.dumps(reason)}. {explanation}".strip()
    word = _misread_grade(given) if scorer.startswith("model_graded_") else None
    if word:
        return f"the judge wrote `GRADE: {word}`, which is not a grade"
    return _fault_of_members(scorer, given)


def _explain(value: Any, score: Score, explanation: str | None) -> str | None:
    """Returns the scorer's explanation, or why its value is not a grade."""
    if score.passed is not None:
        return explanation
    if value is None:
        return explanation or "the score has no value"
    return f"the score is not C, P, I, N, a boolean or a number: {json.dumps(value)}"


def _detail(grades: list[NamedScore], is_named: bool) -> str | None:
    lines = [f"{one.name}: {one.explanation}" if is_named else one.explanation for one in grades if one.explanation]
    return "\n".join(lines) or None


class SampleJudge:
    """Decides the samples of one log, by its scorers and by the workflow's `scorer` and `passAt`."""

    def __init__(self, header: LogHeader, settings: PinnedRunner) -> None:
        self._listed = _listed_scorers(header)
        self._chosen = settings.scorer_names
        self._pass_at = settings.pass_at
        self.grader = {name: self.grader_of(self._scorer_of(name)) for name in self._chosen or self._listed}

    def grader_of(self, scorer: str) -> dict[str, Any]:
        """Returns the settings that identify one scorer as a grader."""
        settings = self._listed[scorer].settings if scorer in self._listed else {"scorer": scorer}
        return settings | {"passAt": self._pass_at}

    def _scorer_of(self, name: str) -> str:
        """Returns the scorer of a name that may be `scorer.member`."""
        if name in self._listed:
            return name
        return next((scorer for scorer in self._listed if name.startswith(f"{scorer}.")), name)

    def _grades(self, scorer: str, given: SampleScore | None) -> Iterator[NamedScore]:
        """Yields one grade for a plain value, and one for each member of a dict, as `scorer.member`."""
        measured = self._listed[scorer].members if scorer in self._listed else []
        value, explanation = (given.value, given.explanation) if given else (None, None)
        fault = _fault(scorer, given)
        if not (isinstance(value, dict) and value):
            score = _UNKNOWN if fault else _score(value, Decimal(self._pass_at))
            yield NamedScore(scorer, scorer, score, fault or _explain(value, score, explanation))
            return
        for member, part in (dict.fromkeys(measured) | value).items():
            score = _UNKNOWN if fault else _score(part, Decimal(self._pass_at))
            is_text = isinstance(part, str) and part not in _LETTERS
            is_note = is_text and bool(measured) and member not in measured
            yield NamedScore(scorer, f"{scorer}.{member}", score, fault or _explain(part, score, explanation), is_note)

    def _deciding_scores(self, grades: list[NamedScore]) -> Iterator[NamedScore]:
        """Yields the scores that decide the sample: the chosen ones, or else all. One that is absent is unknown."""
        if not self._chosen:
            yield from (grade for grade in grades if not grade.is_note)
        for name in self._chosen:
            found = [grade for grade in grades if name == grade.name or (name == grade.scorer and not grade.is_note)]
            yield from found or [NamedScore(name, name, _UNKNOWN, self._why_absent(name, grades))]

    def _why_absent(self, name: str, grades: list[NamedScore]) -> str:
        for grade in grades:
            if grade.name == self._scorer_of(name) and grade.score.passed is None and grade.explanation:
                return grade.explanation
        return f"there is no score named {json.dumps(name)}; the log has {json.dumps([one.name for one in grades])}"

    def judge(self, sample: LogSample) -> SampleOutcome:
        """Returns a sample's outcome. A failed score outweighs an unknown one."""
        if sample.error:
            return SampleOutcome("errored", sample.error.message, [])
        if sample.invalidation:
            return SampleOutcome("unscored", "the sample was invalidated", [])
        given = sample.scores or {}
        scorers = dict.fromkeys([*self._listed, *given])
        grades = [grade for scorer in scorers for grade in self._grades(scorer, given.get(scorer))]
        deciding = list(self._deciding_scores(grades))
        recorded = [grade for grade in grades if grade.scorer in given]
        if not deciding:
            return SampleOutcome("unscored", "the task has no scorer", recorded)
        failed = [grade for grade in deciding if grade.score.passed is False]
        unknown = [grade for grade in deciding if grade.score.passed is None]
        outcome: Outcome = "failed" if failed else "unscored" if unknown else "passed"
        return SampleOutcome(outcome, _detail(failed + unknown or deciding, is_named=len(deciding) > 1), recorded)
