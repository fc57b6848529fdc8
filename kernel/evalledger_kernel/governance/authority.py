"""Whether a decision is authoritative, and whether it lets a subject ship. The server and the auditor share it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.work import PASSES, baseline_in, id_of
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.governance.gates import LABELS, GateState
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.events import GateDecided
from evalledger_schemas.passes import PassPlanned
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import Standing, Tries

WORDS = {
    "policy_not_active": "its policy was not the gate's active one",
    "suite_not_active": "its suite was not the gate's active one",
    "baseline_not_promoted": "its baseline was not the promoted one",
    "plan_not_followed": "its pass did not follow the suite's plan",
    "labels_not_current": "it did not read the newest labels",
    "provenance_not_allowed": "the run was not executed in a sandbox by a managed host",
}


@dataclass(frozen=True)
class Decided:
    """`plan` is that of the pass which it read."""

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
        """The one that it read of each run."""
        found: dict[str, str] = {}
        run = ""
        for head in self.body.inputs:
            run = id_of(head.stream) if head.stream.startswith("run/") else run
            found |= {run: id_of(head.stream)} if head.stream.startswith(PASSES) else {}
        return found

    def is_of_baseline(self, gate: GateState | None) -> bool:
        """The gate's own baseline has nothing to be compared with."""
        own = (self.facts.run, self.passes.get(self.facts.run))
        return bool(gate and gate.baseline and own == (gate.baseline.run, gate.baseline.pass_id))

    def has_read_all_labels(self, count: Callable[[str], int]) -> bool:
        """`count` gives the length of a stream."""
        read = {head.stream: head.seq for head in self.body.inputs}
        streams = [LABELS + run for run in (self.facts.run, self.baseline) if run and self.policy.reads_labels]
        return all(read.get(stream, 0) == count(stream) for stream in streams)


def _follows_plan(decided: Decided) -> bool:
    try:
        if decided.plan:
            decided.workflow.check_plan(decided.plan.but(carried_from=None))
    except RefusedError:
        return False
    return bool(decided.plan) or not decided.workflow.version.suite.grading or decided.body.verdict != "pass"


def _has_provenance(decided: Decided) -> bool:
    """A `provenance` rule replaces only the defaults that it speaks of."""
    rules, attempt = [rule.provenance for rule in decided.policy.rules if rule.provenance], decided.facts.started
    origin = next((rule.origin for rule in rules if rule.origin), "executed")
    hosts = next((rule.hosts for rule in rules if rule.hosts), ["managed"])
    is_confined = attempt is not None and (attempt.isolation == "sandbox" or origin == "imported")
    return decided.facts.opened.origin == origin and is_confined and attempt is not None and attempt.host_scope in hosts


def _doubts(decided: Decided, gate: GateState, count: Callable[[str], int]) -> Iterator[str]:
    promoted = (gate.baseline.run, gate.baseline.pass_id) if gate.baseline else (None, None)
    read = (decided.baseline, decided.passes.get(decided.baseline or ""))
    holds = {
        "policy_not_active": decided.body.policy == gate.policy,
        "suite_not_active": decided.facts.opened.suite == gate.suite,
        "baseline_not_promoted": read == promoted
        or not decided.policy.reads_baseline
        or (decided.baseline is None and decided.is_of_baseline(gate)),
        "plan_not_followed": _follows_plan(decided),
        "labels_not_current": decided.has_read_all_labels(count),
        "provenance_not_allowed": _has_provenance(decided),
    }
    return (doubt for doubt, is_so in holds.items() if not is_so)


def standing_of(decided: Decided, gate: GateState | None, count: Callable[[str], int]) -> Standing:
    """`gate` and `count` are as they were when the decision was admitted."""
    governed = gate is not None and gate.governed
    doubts = list(_doubts(decided, gate, count)) if gate and governed else []
    return Standing(
        gate=decided.policy.name,
        governed=governed,
        authoritative=governed and not doubts,
        doubts=doubts,
        decision=decided.stream,
        position=decided.position,
    )


def why_revoked(decided: Decided, gate: GateState | None) -> str | None:
    used = {"policy": decided.body.policy, "suite": decided.facts.opened.suite, "baseline": decided.baseline}
    return next((f"{part}_revoked" for part, name in used.items() if gate and name in gate.revoked), None)


def is_over(tries: Tries, most: int | None) -> bool:
    return most is not None and tries.runs + tries.passes > most
