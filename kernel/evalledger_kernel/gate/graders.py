"""Checks whether the grader of a score has changed since the baseline. A more lenient one would hide regressions."""

from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.pairs import CaseResult
from evalledger_kernel.gate.tally import PASSED
from evalledger_kernel.rows import key_of_name, score_in


def has_another_evaluator(run: GateInput, score: str | None) -> bool:
    """Says whether the two runs' grading passes gave the score by different evaluators, or only one pass gave it."""
    assert run.baseline
    return score is not None and run.baseline.data.evaluators.get(score) != run.data.evaluators.get(score)


def _is_graded(run: GateInput, score: str | None) -> bool:
    assert run.baseline
    return score in run.data.evaluators or score in run.baseline.data.evaluators


def _graders_of(case: CaseResult, score: str | None, key: str, with_values: bool) -> set[str | None]:
    """Returns the graders of the trials that have a result or, `with_values`, a value.

    An errored trial may not show its settings.
    """
    if score is None:
        return {row.grader for row in case.rows if row.outcome in PASSED} - {None}
    scores = (score_in(row.scores, score, key) for row in case.rows)
    given = (one for one in scores if one and (one.passed is not None or (with_values and one.value is not None)))
    return {one.grader for one in given} - {None}


def _compares_values(run: GateInput, score: str | None) -> bool:
    """Says whether a rule holds the score's values, and not just its passes, to the baseline's."""
    conditions = (rule.condition for rule in run.data.policy.rules)
    return any(one.READS.baseline and one.READS.score == "values" and one.named_score == score for one in conditions)


def has_another_grader(run: GateInput, score: str | None) -> bool:
    """Says whether another evaluator, scorer or threshold gave the score to any case that both runs have."""
    if _is_graded(run, score):
        return has_another_evaluator(run, score)
    key = key_of_name(score or "")
    with_values = _compares_values(run, score)
    for one in run.pairs(None):
        if one.baseline and one.candidate and not one.is_edited:
            before = _graders_of(one.baseline, score, key, with_values)
            after = _graders_of(one.candidate, score, key, with_values)
            if before and after and before != after:
                return True
    return False


def is_grader_unknown(run: GateInput, score: str | None) -> bool:
    """Says whether either run's rows predate the recording of graders, so that a change could not be seen."""
    assert run.baseline
    if _is_graded(run, score):
        return False
    old, new = run.baseline.facts.opened, run.facts.opened
    if new.framework == "dataset" and old.suite == new.suite:
        return False  # The scorer of saved answers is pinned in their suite.
    return any(data.rows and data.rows[0].grader is None for data in (run.baseline.data, run.data))
