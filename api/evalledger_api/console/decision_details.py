"""Fetches a run's decisions, with all that is needed to put each into words."""

from typing import NamedTuple

from evalledger_api.console.run_parts import DecidedRun, labels_of_variants
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.gate.quarantine import quarantined_cases
from evalledger_kernel.grading.views import current_decision_id
from evalledger_kernel.rows import key_of_reference
from evalledger_schemas.api import Page
from evalledger_schemas.grading import DecisionView
from evalledger_schemas.quarantine import QuarantineNote
from evalledger_schemas.releases import DecisionAuthority
from evalledger_schemas.views import RunView


class DecisionDetails(NamedTuple):
    """A decision, with whether it is authoritative and the names that its reasons use, where those can be read."""

    shown: DecidedRun
    authority: DecisionAuthority | None
    labels: dict[str, str]

    @property
    def quarantine(self) -> list[tuple[QuarantineNote, str | None]]:
        """Each entry of the verdict's quarantine, with its case's key if the policy can be read."""
        gate, policy = self.shown.gate, self.shown.policy
        places = [*gate.quarantine.cases, *gate.quarantine.expired] if gate.quarantine else []
        keys = [key_of_reference(policy.quarantine[place].case) if policy else None for place in places]
        return list(zip(quarantined_cases(gate, policy), keys, strict=True))


def with_details(viewer: Viewer, shown: DecidedRun) -> DecisionDetails:
    """Adds its details to a decision whose policy has been fetched."""
    assert shown.decision
    authority = viewer.maybe(viewer.api.gates.standing, shown.run.run_id, decision=shown.decision.decision_id)
    needs_labels = any(reason.variant or reason.group for reason in shown.gate.reasons)
    labels = labels_of_variants(viewer, shown.run.model_copy(update={"gate": shown.gate})) if needs_labels else {}
    return DecisionDetails(shown, authority, labels)


def details_of(viewer: Viewer, run: RunView, decision: DecisionView) -> DecisionDetails:
    """Returns one of a list of decisions with its policy and its details."""
    is_latest = not decision.closed if run.deciding else decision.decision_id == current_decision_id(run)
    policy = viewer.maybe(viewer.api.decisions.policy, decision.decision_id)
    return with_details(viewer, DecidedRun(run, decision, policy, is_earlier=not is_latest))


def decisions_of(viewer: Viewer, run: RunView, limit: int, cursor: str | None = None) -> Page[DecisionView]:
    """Returns a page of a run's decisions, newest first. The last page ends with the run's own."""
    later = viewer.api.decisions.page(run.run_id, limit=limit, cursor=cursor)
    if later.next or not run.sealed:
        return later
    return Page(items=[*later.items, viewer.api.decisions.get(run.run_id)], next=None)
