"""Turns the cases and the failures of a pydantic-evals report into rows.

An assertion has a verdict of its own. A numeric score has none, until the user names it or gives a pass mark.
"""

import re
from dataclasses import replace
from typing import Any

from evalledger_host.results.common.native import NativeRow, field_of, price, whole_number
from evalledger_host.results.common.unit_scores import JudgedScore, judge_score, outcome_of, without_verdict
from evalledger_host.results.pydantic_evals.models import ReportCase, ReportEntry, ReportFailure
from evalledger_schemas.rows import Outcome
from evalledger_schemas.workflow import PinnedRunner

_POSITIONAL_NAME = re.compile(r"Case [0-9]+")
_TRIAL_NUMBER = re.compile(r" \[([0-9]{1,9})/[0-9]+\]\Z")
_MODEL_JUDGES = ("LLMJudge", "StructuredJudge", "GEval")


def _errored_row(entry: ReportEntry, detail: str | None) -> NativeRow:
    """Returns a row with all that identifies a trial, which is the same whether or not its task raised."""
    name = entry.source_case_name or entry.name
    trial = _TRIAL_NUMBER.search(entry.name) if entry.source_case_name else None
    return NativeRow(
        name=None if _POSITIONAL_NAME.fullmatch(name) else name,
        input=entry.inputs,
        output=None,
        expected=entry.expected_output,
        metadata=entry.metadata,
        tags=entry.metadata,
        twin_key=name,
        trial_order=int(trial[1]) if trial else 1,
        outcome="errored",
        detail=detail,
    )


def row_of_failure(failure: ReportFailure) -> NativeRow:
    return _errored_row(failure, failure.error_message)


def _metadata(case: ReportCase) -> Any:
    """Returns the case's own metadata, with the labels, attributes and metrics that the run added."""
    labels = {name: label.value for name, label in case.labels.items()}
    added = {"labels": labels, "attributes": case.attributes, "metrics": case.metrics}
    added = {key: values for key, values in added.items() if values}
    if not added:
        return case.metadata
    if isinstance(case.metadata, dict):
        return added | case.metadata
    return added if case.metadata is None else added | {"metadata": case.metadata}


def _number(value: float | None, decides: bool, pass_at: str) -> JudgedScore:
    if value is not None and not decides:
        return without_verdict(value, "it has no pass mark")
    return judge_score(value, pass_at)


def _outcome(case: ReportCase, judged: dict[str, JudgedScore], deciding: list[str]) -> tuple[Outcome, str | None]:
    """Returns a row's outcome and the reason for it, with the words of each evaluator that failed it."""
    if case.evaluator_failures:
        return "errored", "\n".join(f"{one.name}: {one.error_message}" for one in case.evaluator_failures)
    outcome, detail = outcome_of(judged, deciding)
    reasons = [
        f"{name}: {one.reason}"
        for name, one in case.evaluations.items()
        if one.reason and name in deciding and judged[name].score.passed is False
    ]
    return outcome, "\n".join([detail, *reasons]) if detail else None


def row_of_case(case: ReportCase, settings: PinnedRunner) -> NativeRow:
    """Returns a case's row. The named scorers decide it, or else its assertions and, given a pass mark, its scores."""
    deciding = list(settings.scorer_names) or [*case.assertions, *(case.scores if settings.pass_at != "1" else ())]
    judged = {name: judge_score(one.value, settings.pass_at) for name, one in case.assertions.items()}
    judged |= {name: _number(one.value, name in deciding, settings.pass_at) for name, one in case.scores.items()}
    scores = {name: one.score for name, one in judged.items()}
    # A score that is not a number is an evaluator's fault, and keeps the row from passing unless others were chosen.
    broken = [] if settings.scorer_names else [name for name, score in scores.items() if score.value is None]
    outcome, detail = _outcome(case, judged, list(dict.fromkeys([*deciding, *broken])))
    graders = {
        name: [
            one.source,
            one.evaluator_version,
            settings.pass_at if name in case.scores and name in deciding else None,
        ]
        for name, one in case.evaluations.items()
    }
    sources = [one.source for one in (*case.evaluations.values(), *case.labels.values())]
    # The report has no price for a judge's calls, and an evaluator that raised may have been a judge.
    may_have_paid_a_judge = case.evaluator_failures or any(field_of(one, "name") in _MODEL_JUDGES for one in sources)
    return replace(
        _errored_row(case, detail),
        outcome=outcome,
        output=case.output,
        metadata=_metadata(case),
        scores=scores,
        configured_scores=scores,
        grader={name: graders.get(name) for name in deciding},
        score_graders=graders,
        prices=[price(case.metrics.get("cost")), *([None] if may_have_paid_a_judge else [])],
        input_tokens=whole_number(case.metrics.get("input_tokens")),
        output_tokens=whole_number(case.metrics.get("output_tokens")),
        latency_ms=whole_number(case.task_duration, 1000),
    )
