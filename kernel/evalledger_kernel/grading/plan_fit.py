"""The part of readiness that holds a grading plan against the run that it is to grade.

It finds evaluators whose evidence cannot exist, and scores that the gate reads and nothing gives.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from evalledger_kernel.grading.calls import CALL_OPERATORS, patterns_in
from evalledger_kernel.grading.evaluators import operand_pointers
from evalledger_kernel.grading.judges import PLACEHOLDER, VARIABLES
from evalledger_kernel.grading.values import steps_of
from evalledger_schemas.evaluators import Evaluator
from evalledger_schemas.grading import CheckName, GradingSettings, ReadinessCheck
from evalledger_schemas.passes import Stage
from evalledger_schemas.policy import Policy
from evalledger_schemas.workflow import WorkflowVersion

# What there is, or will be, of the calls that the subject made for each answer.
SubjectCalls = Literal[
    "whole", "unknown", "none_captured", "imported", "outside_gateway", "capture_off", "capture_metadata"
]

_ENRICH = "or take its evidence from an enrichment"
_READS_CALLS = "it reads the subject's calls"
_WHY_NO_CALLS: dict[SubjectCalls, str] = {
    "none_captured": f"{_READS_CALLS}, and this run has none that were captured; leave it out, {_ENRICH}",
    "imported": f"{_READS_CALLS}, and imported results have none; leave it out, {_ENRICH}",
    "outside_gateway": f"{_READS_CALLS}, and those of a `url` or a remote runner are never captured; leave it out, "
    f"{_ENRICH}",
    "capture_off": f"{_READS_CALLS}, and capture is off; run `evalledger config capture full` before the suite runs, "
    f"{_ENRICH}",
}
_NO_BODIES = (
    "it reads what the subject's calls sent or got, which only full capture keeps; "
    "run `evalledger config capture full` before the suite runs"
)
_NO_SOURCES = "it reads sources, which only an enrichment finds; take its evidence from an enrichment"
_NO_MESSAGES = "it reads the model's messages, which an enrichment does not have; take its evidence from generation"
_BODY_FIELDS = ("arguments", "result", "input", "output")


class GateNeeds(NamedTuple):
    """The policy that will read the grading pass.

    `rows_have` says whether the run's own rows have a score, or gives None if that is not known yet. A policy is
    content, so its scores are named only if `may_name_scores`.
    """

    policy: Policy
    rows_have: Callable[[str], bool | None]
    may_name_scores: bool


def calls_of_next_run(settings: GradingSettings, workflow: WorkflowVersion | None) -> SubjectCalls:
    """Returns what would be captured of the subject's calls in a run that started now."""
    if workflow and workflow.suite.origin != "executed":
        return "imported"
    subject = workflow.separate_subject if workflow else None
    if (workflow and workflow.suite.runner.remote) or (subject and subject.url):
        return "outside_gateway"
    if settings.team_capture == "off":
        return "capture_off"
    if settings.team_capture == "metadata":
        return "capture_metadata"
    return "whole" if workflow else "unknown"


def _evidence_path(pointer: str) -> list[str] | None:
    """Returns the steps that a pointer takes inside the evidence, or None if it points into the answer."""
    match steps_of(pointer):
        case ["evidence", *steps]:
            return steps
        case ["tool_calls", *steps]:
            return ["calls", *steps]
    return None


def _pointers_of(evaluator: Evaluator) -> list[str]:
    if evaluator.judge:
        return [VARIABLES.get(name, "") for name in PLACEHOLDER.findall(evaluator.judge.template)]
    return operand_pointers(evaluator)


def _evidence_paths(evaluator: Evaluator) -> list[list[str]]:
    return [path for path in map(_evidence_path, _pointers_of(evaluator)) if path is not None]


def _reads_bodies(evaluator: Evaluator) -> bool:
    """Says whether the evaluator reads what a call sent or got, or anything that holds it."""
    assertion = evaluator.assertion
    if assertion and assertion.expected and assertion.operator in CALL_OPERATORS:
        is_fixed = assertion.expected.from_pointer is None
        return is_fixed and any("arguments" in one for one in patterns_in(assertion.operator, assertion.expected.value))
    return any(len(path) < 3 or path[2] in _BODY_FIELDS for path in _evidence_paths(evaluator))


def _why_no_evidence(stage: Stage, evaluator: Evaluator, calls: SubjectCalls) -> str | None:
    parts = {path[0] for path in _evidence_paths(evaluator) if path}
    if stage.evidence_from == "enrichment":
        return _NO_MESSAGES if "messages" in parts else None
    if parts & {"sources", "usedSourceIds"}:
        return _NO_SOURCES
    if calls == "capture_metadata" and _reads_bodies(evaluator):
        return _NO_BODIES
    return _WHY_NO_CALLS.get(calls)


def _check(name: CheckName, evaluator_id: str | None, code: str, remedy: str | None) -> ReadinessCheck:
    failure = code if remedy else None
    return ReadinessCheck(check=name, evaluator_id=evaluator_id, ok=not remedy, code=failure, remedy=remedy)


def evidence_findings(
    stages: Sequence[Stage], evaluators: Sequence[Evaluator], calls: Callable[[], SubjectCalls]
) -> Iterator[ReadinessCheck | str]:
    """Yields a check of each evaluator that reads evidence or, where it cannot be made, the reason."""
    for stage, evaluator in zip(stages, evaluators, strict=True):
        if not _evidence_paths(evaluator):
            continue
        found = calls() if stage.evidence_from == "generation" else "whole"
        remedy = _why_no_evidence(stage, evaluator, found)
        if found == "unknown" and not remedy:
            yield f"whether the answers have the captured calls that `{evaluator.id}` reads"
        else:
            yield _check("evidence", evaluator.id, "evidence_unavailable", remedy)


def gate_findings(stages: Sequence[Stage], gate: GateNeeds | None) -> Iterator[ReadinessCheck | str]:
    """Yields a check of each score that the gate reads or, where it cannot be made, the reason."""
    if gate is None:
        yield "whether the plan gives every score that the gate reads"
        return
    planned = {stage.evaluator.score.name for stage in stages}
    seen = set()
    for number, rule in enumerate(gate.policy.rules, 1):
        measured = rule.condition.named_score if rule.condition.READS.score else None
        score = rule.agreement.score if rule.agreement else measured
        # Agreement is an evaluator's, so a score of the rows or a label cannot stand in for it.
        needs_evaluator = rule.agreement is not None
        if score is None or (score, needs_evaluator) in seen:
            continue
        seen.add((score, needs_evaluator))
        named = f"the score `{score}`" if gate.may_name_scores else f"the score of its rule {number}"
        is_given = score in planned or (not needs_evaluator and gate.rows_have(score))
        if is_given is None:
            yield f"whether the suite itself gives {named}, which the gate reads and the plan does not give"
        elif not (is_given or needs_evaluator) and gate.policy.prefer_human_labels:
            yield f"whether people's labels give {named}, which the gate reads and the plan does not give"
        else:
            remedy = f"the gate reads {named}, which this plan does not give; add the evaluator that gives it"
            yield _check("gate_score", None, "score_missing", None if is_given else remedy)
