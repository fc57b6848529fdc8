"""Decides the outcome and the named scores of one Promptfoo result, from the grades of its own assertions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import mean
from typing import Any

from evalledger_host.results.common.native import as_list, field_of, number_text, shared_score
from evalledger_host.results.promptfoo import assertion_types
from evalledger_host.results.promptfoo.models import GradingResult, PromptfooResult, PromptfooTest, ProviderResponse
from evalledger_schemas.rows import Outcome, Score

_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


@dataclass(slots=True)
class AssertionGrade:
    """The grade of one assertion, or of a set of them. `value` and `passed` are None where they are unknown."""

    grading: GradingResult
    assertion: Any
    fault: str | None = None
    value: float | None = None
    passed: bool | None = None
    members: "list[AssertionGrade]" = field(default_factory=list)

    @property
    def has_weight(self) -> bool:
        return bool(field_of(self.assertion, "weight") != 0)


def _own_components(grading: GradingResult) -> Iterator[GradingResult]:
    """Skips the copies that Promptfoo lists after each component that has components itself."""
    copies: list[GradingResult] = []
    for component in grading.components:
        copy = copies.pop(0) if copies else None
        if copy and (copy.passed, copy.score, copy.reason) == (component.passed, component.score, component.reason):
            continue
        yield component
        copies = component.components


def _fault_below(grading: GradingResult) -> str | None:
    for component in grading.components:
        if fault := assertion_types.stated_fault(component) or _fault_below(component):
            return fault
    return None


def _single_grade(grading: GradingResult, response: ProviderResponse) -> AssertionGrade:
    fault = assertion_types.fault_of(grading, response) or _fault_below(grading)
    if fault or not assertion_types.is_a_grade(grading):
        return AssertionGrade(grading, grading.assertion, fault)
    return AssertionGrade(grading, grading.assertion, value=grading.score, passed=assertion_types.verdict_of(grading))


def _is_decided(grades: list[AssertionGrade], by_score: bool) -> bool:
    """Says whether all that Promptfoo's verdict on these grades rests on is known."""
    for grade in grades:
        if grade.value is None or (grade.passed is None and not by_score and grade.has_weight):
            return False
    return True


def _set_grade(grading: GradingResult, assertion: Any, response: ProviderResponse) -> AssertionGrade:
    members = _grades(grading, field_of(assertion, "assert"), response)
    fault = assertion_types.stated_fault(grading) or _first_fault(members)
    if not members or fault or not _is_decided(members, by_score=True) or number_text(grading.score) is None:
        return AssertionGrade(grading, assertion, fault, members=members)
    is_decided = _is_decided(members, by_score=field_of(assertion, "threshold") is not None)
    passed = (grading.passed is True) if is_decided else None
    return AssertionGrade(grading, assertion, value=grading.score, passed=passed, members=members)


def _grades(grading: GradingResult, assertions: Any, response: ProviderResponse) -> list[AssertionGrade]:
    sets = (assertion for assertion in as_list(assertions) if assertion_types.base_type(assertion) == "assert-set")
    grades = []
    for component in _own_components(grading):
        has_members = component.component_results is not None
        if has_members and assertion_types.base_type(component.assertion) in ("", "assert-set"):
            stated = component.assertion or field_of(component.metadata, "assertionSet")
            grades.append(_set_grade(component, next(sets, stated), response))
        else:
            grades.append(_single_grade(component, response))
    return grades


def grades_of(result: PromptfooResult, response: ProviderResponse) -> list[AssertionGrade]:
    """Returns the grade of each of a result's top-level assertions."""
    grading = result.grading_result
    if grading is None:
        return []
    # Early versions stop at the first assertion that fails, and give its result as the row's.
    if grading.assertion and not grading.components:
        return [_single_grade(grading, response)]
    return _grades(grading, result.test_case and result.test_case.assertions, response)


def with_members(grades: list[AssertionGrade]) -> Iterator[AssertionGrade]:
    """Yields each grade and, after a set, the grades of its members."""
    for grade in grades:
        yield grade
        if grade.members:
            yield from with_members(grade.members)


def _first_fault(grades: list[AssertionGrade]) -> str | None:
    return next((grade.fault for grade in grades if grade.fault), None)


def fault_of_row(result: PromptfooResult, grades: list[AssertionGrade]) -> str | None:
    """Returns why a result's grading failed, or None if nothing shows that it did."""
    if fault := _first_fault(grades) or (result.grading_result and assertion_types.stated_fault(result.grading_result)):
        return fault
    return "the grading is incomplete" if field_of(result.metadata, "gradingIncomplete") else None


def _why_undecided(grades: list[AssertionGrade]) -> str:
    """Explains why a row with no fault is still unscored."""
    for grade in with_members(grades):
        name = field_of(grade.assertion, "type")
        if assertion_types.hook_note(grade.grading).get("unwatched"):
            return f"evalledger cannot watch the grader of `{name}` in this Promptfoo; pin `runner.version` to 0.121.20"
        if grade.value is None and not grade.members:
            return f"the result of `{name}` is not a grade that evalledger knows"
        if grade.passed is None and grade.has_weight and not grade.members:
            return f"the judge of `{name}` gave a score and no verdict; give the assertion a `threshold`"
    return "an assertion has no result"


def outcome_of(
    result: PromptfooResult, test: PromptfooTest, grades: list[AssertionGrade], fault: str | None
) -> tuple[Outcome, str | None]:
    """Returns the outcome, and the words that explain it. `fault` is from `fault_of_row`."""
    error = str(result.error) if result.error else None
    if result.is_an_error or (error and result.grading_result is None):
        return "errored", error
    if fault:
        return "errored", fault
    if result.grading_result is None or (result.success and not grades):
        return "unscored", error
    by_score = test.threshold is not None or test.scoring_function is not None
    if result.success:
        is_known = _is_decided(grades, by_score) and len(grades) >= len(as_list(test.assertions))
    else:
        has_a_failure = any(grade.passed is False and grade.has_weight for grade in grades)
        is_known = _is_decided(grades, by_score) or (has_a_failure and not by_score)
    if not is_known:
        return "unscored", _why_undecided(grades)
    return "passed" if result.success else "failed", error


def metric_of(assertion: Any, test: PromptfooTest) -> str | None:
    """Returns the name of an assertion's metric, with a variable such as `{{category}}` filled in.

    It is None where there is no name, or only Promptfoo could render it.
    """
    name = str(field_of(assertion, "metric") or "")
    if "{" not in name:
        return name or None
    variables = test.vars or {}
    name = _VARIABLE.sub(lambda found: str(variables.get(found[1], found[0])), name)
    return name if name and "{{" not in name and "{%" not in name else None


def _mean_text(values: list[Any]) -> str | None:
    texts = list(map(number_text, values))
    if None in texts:
        return None
    return texts[0] if len(texts) == 1 else number_text(mean(values))


def _score_of(grades: list[AssertionGrade]) -> Score:
    value = _mean_text([grade.value for grade in grades])
    verdicts = {grade.passed for grade in grades}
    if False in verdicts:
        return shared_score(value, None if value is None else False)
    return shared_score(value, True if verdicts == {True} else None)


def scores_of(
    result: PromptfooResult, test: PromptfooTest, grades: list[AssertionGrade], fault: str | None
) -> dict[str, Score]:
    """Returns a result's named scores.

    A metric is the mean of its assertions, whatever their weights, and passes if they all do. A score that no assertion
    names, such as one that a script returned, has a value and no verdict.
    """
    if result.is_an_error:
        return {}
    is_sound = not fault and _is_decided(grades, by_score=True)
    by_metric, returned = defaultdict(list), defaultdict(list)
    for grade in with_members(grades):
        if name := metric_of(grade.assertion, test):
            by_metric[name].append(grade)
        if isinstance(grade.grading.named_scores, dict) and not grade.members:
            for name, value in grade.grading.named_scores.items():
                returned[name].append(None if grade.value is None else value)
    scores = {}
    for name, value in (result.named_scores or {}).items():
        if name in returned:
            scores[name] = shared_score(_mean_text(returned[name]), None)
        else:
            # Promptfoo scores a fault as 0, and that 0 may be inside any score that cannot be traced.
            scores[name] = shared_score(number_text(value) if is_sound else None, None)
    for name, of_metric in by_metric.items():
        scores[name] = _score_of(of_metric)
    return scores
