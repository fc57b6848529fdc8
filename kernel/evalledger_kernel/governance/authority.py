"""Checks whether a decision is authoritative, which means made exactly as its governed gate requires.

Any other decision is advisory. The server and the auditor share this check.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import PASSES, baseline_in, calibration_in, id_of, passes_in, without_calibration
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.gate.methods import VARIANT_METHOD
from evalledger_kernel.governance.gates import LABELS, GateState
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import GateDecided, StreamHead
from evalledger_schemas.passes import PassPlanned
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import DecisionAuthority

DOUBT_MESSAGES = {
    "policy_not_active": "its policy was not the gate's active one",
    "suite_not_active": "its suite was not the gate's active one",
    "subject_not_approved": "its subject's `command` or `url` was not the approved one",
    "baseline_not_promoted": "its baseline was not the promoted one",
    "plan_not_followed": "its grading pass did not follow the suite's plan",
    "labels_not_current": "it did not read the newest labels",
    "provenance_not_allowed": "the run was not executed in a sandbox by a managed host",
}


@dataclass(frozen=True)
class RecordedDecision:
    """An admitted decision, with its run, policy and workflow. `plan` is that of the grading pass which it read."""

    stream: str
    position: int
    body: GateDecided
    facts: RunFacts
    policy: Policy
    workflow: PinnedWorkflow
    plan: PassPlanned | None

    @property
    def baseline(self) -> str | None:
        return baseline_in(self.body.inputs, self.facts.run)

    @property
    def passes(self) -> dict[str, str]:
        """The grading pass that it read of each run."""
        return passes_in(self.body.inputs)

    @property
    def calibration_runs(self) -> list[str]:
        """The labelled runs that it read to see whether an evaluator agrees with people."""
        return [id_of(labels.stream) for labels, _ in calibration_in(self.body.inputs)]

    def is_of_baseline(self, gate: GateState | None) -> bool:
        """Returns whether this decision is about the gate's own baseline, which has nothing to be compared with."""
        own = (self.facts.run, self.passes.get(self.facts.run))
        return bool(gate and gate.baseline and own == (gate.baseline.run, gate.baseline.pass_id))

    def reads_only(self, heads: Sequence[StreamHead]) -> bool:
        """Says whether, beside its own run and grading pass, it read these heads and no others."""
        own = {run_stream(self.facts.run), PASSES + self.passes.get(self.facts.run, "")}
        return [head for head in self.body.inputs if head.stream not in own] == list(heads)

    def has_read_all_labels(self, count: Callable[[str], int]) -> bool:
        """Returns whether the decision read every label that its policy needs. `count` gives the length of a stream."""
        read = {head.stream for head in without_calibration(self.body.inputs)}
        streams = [LABELS + run for run in (self.facts.run, self.baseline) if run and self.policy.reads_labels]
        if any(count(stream) for stream in streams if stream not in read):
            return False
        return all(head.seq == count(head.stream) for head in self.body.inputs if head.stream.startswith(LABELS))


# Gives a workflow version by its digest.
FindWorkflow = Callable[[str], PinnedWorkflow]


def uses_approved_subject(decided: RecordedDecision, gate: GateState, find_workflow: FindWorkflow) -> bool:
    """Says whether the run reached its subject by the command or URL that came with the gate's active suite."""
    return (
        gate.workflow is None
        or find_workflow(gate.workflow).version.subject_entry == decided.workflow.version.subject_entry
    )


def _follows_plan(decided: RecordedDecision) -> bool:
    """Returns whether the grading pass followed the suite's plan.

    If the decision read no grading pass, a graded suite must not have passed.
    """
    try:
        if decided.plan:
            decided.workflow.check_plan(decided.plan.model_copy(update={"carried_from": None}))
    except RefusedError:
        return False
    return bool(decided.plan) or not decided.workflow.version.suite.grading or decided.body.verdict != "pass"


def _has_provenance(decided: RecordedDecision) -> bool:
    """Returns whether the run was made where the gate requires: by default, in a sandbox by a managed host.

    A `provenance` rule replaces only the defaults that it mentions.
    """
    attempt = decided.facts.started
    if attempt is None:
        return False
    rules = [rule.provenance for rule in decided.policy.rules if rule.provenance]
    origin = next((rule.origin for rule in rules if rule.origin), "executed")
    hosts = next((rule.hosts for rule in rules if rule.hosts), ["managed"])
    is_confined = attempt.isolation == "sandbox" or origin == "imported"
    return decided.facts.opened.origin == origin and is_confined and attempt.host_scope in hosts


def _doubts(
    decided: RecordedDecision, gate: GateState, count: Callable[[str], int], find_workflow: FindWorkflow
) -> Iterator[str]:
    """Yields the code of each requirement of the gate that the decision does not meet."""
    promoted = (gate.baseline.run, gate.baseline.pass_id) if gate.baseline else (None, None)
    read = (decided.baseline, decided.passes.get(decided.baseline or ""))
    requirements = {
        "policy_not_active": decided.body.policy == gate.policy,
        "suite_not_active": decided.facts.opened.suite == gate.suite,
        # Earlier decisions stay authoritative, though `check` still requires the approved subject of them.
        "subject_not_approved": decided.body.method < VARIANT_METHOD
        or decided.facts.opened.suite != gate.suite
        or uses_approved_subject(decided, gate, find_workflow),
        "baseline_not_promoted": read == promoted
        or not decided.policy.reads_baseline
        or (decided.baseline is None and decided.is_of_baseline(gate)),
        "plan_not_followed": _follows_plan(decided),
        "labels_not_current": decided.has_read_all_labels(count),
        "provenance_not_allowed": _has_provenance(decided),
    }
    return (doubt for doubt, is_met in requirements.items() if not is_met)


def check_authority(
    decided: RecordedDecision, gate: GateState | None, count: Callable[[str], int], find_workflow: FindWorkflow
) -> DecisionAuthority:
    """Returns whether a decision is authoritative, and why not.

    `gate` and `count` are as they were when the decision was admitted.
    """
    governed = gate is not None and gate.governed
    doubts = list(_doubts(decided, gate, count, find_workflow)) if gate and governed else []
    return DecisionAuthority(
        gate=decided.policy.name,
        governed=governed,
        authoritative=governed and not doubts,
        doubts=doubts,
        decision=decided.stream,
        position=decided.position,
    )
