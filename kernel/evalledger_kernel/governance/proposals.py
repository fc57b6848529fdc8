"""The lifecycle of a proposal, which is how a governed gate's policy, suite or baseline is changed.

    proposed -> reviewed -> approved -> published -> active

An edit goes back to the start, until it is published. It can be revoked at any point.
"""

from typing import Any

from pydantic import Field

from evalledger_kernel.canonical import hash_of
from evalledger_kernel.events.access import PrincipalState
from evalledger_kernel.events.lifecycle import require_legal
from evalledger_schemas.base import Document, omitted_if_none
from evalledger_schemas.errors import NotAuthorisedError, RefusedError
from evalledger_schemas.governance import (
    Activated,
    Approved,
    Change,
    GovernanceRules,
    ProposalBody,
    Proposed,
    Published,
    Reviewed,
    Revoked,
)
from evalledger_schemas.releases import Approval, ProposalPhase

PROPOSALS = "control/proposal/"
GOVERNANCE = "control/governance"

_ALLOWED_PHASES: dict[type[ProposalBody], tuple[ProposalPhase, ...]] = {
    Proposed: ("proposed", "reviewed", "approved"),
    Reviewed: ("proposed", "reviewed", "approved"),
    Approved: ("reviewed", "approved"),
    Published: ("approved",),
    Activated: ("published",),
    Revoked: ("proposed", "reviewed", "approved", "published", "active"),
}
_MAX_PARTIES = 100

STALE_MESSAGE = "the gate has changed since this was proposed; propose it again"


class ProposalState(Document):
    """The state of a proposal's stream.

    `authors` are the parties that made or edited it. `base` is the number of changes that its gate had had by then.
    """

    change: Change
    digest: str
    by: str | None
    made_at: str
    authors: list[str]
    base: int
    phase: ProposalPhase = "proposed"
    reviewed_by: list[str | None] = Field(default=[])
    approvals: list[Approval] = Field(default=[])
    published_as: str | None = None
    was_active: bool = False
    reason: str | None = omitted_if_none("The digest of the author's reason.")


def digest_of(change: Change, reason: str | None = None) -> str:
    """Returns the digest that each step is bound to. It covers the reason, so nobody approves one they did not see."""
    return hash_of(change.model_dump() | ({"reason": reason} if reason else {}))


def party_of(by: str | None, actor: PrincipalState | None) -> str:
    """Returns who answers for a principal's steps. An agent and its owner are one party."""
    return (actor and actor.owner) or by or "operator"


def is_stale(state: ProposalState, changes: int) -> bool:
    """Says whether an open proposal can no longer be activated. Its gate has had `changes` so far."""
    return state.phase not in ("active", "revoked") and state.base != changes


def live_approvals(state: ProposalState, time: str) -> list[Approval]:
    """Returns the approvals that have not expired by that time."""
    return [approval for approval in state.approvals if approval.expires_at > time]


def _propose(state: ProposalState | None, body: Proposed, time: str, party: str, base: int) -> ProposalState:
    change = body.change
    require_legal(
        (body.digest, body.gate) == (digest_of(change, body.reason), change.gate) and bool(change.parts),
        "this is not a change with its digest",
    )
    if state and (state.change.gate != change.gate or len(state.authors) > _MAX_PARTIES):
        raise RefusedError("out_of_order", "an edit stays with the same gate; make another proposal")
    by, made_at = (state.by, state.made_at) if state else (body.by, time)
    authors = sorted({party, *(state.authors if state else ())})
    return ProposalState(
        change=change, digest=body.digest, by=by, made_at=made_at, authors=authors, base=base, reason=body.reason
    )


def _approve(state: ProposalState, body: Approved, party: str) -> dict[str, Any]:
    if party in state.authors:
        raise NotAuthorisedError(
            "self_approval", "whoever made a proposal cannot approve it, nor can their agent or owner"
        )
    others = [one for one in state.approvals if one.party != party][-_MAX_PARTIES + 1 :]
    approval = Approval(id=body.approval, by=body.by, party=party, expires_at=body.expires_at)
    return {"phase": "approved", "approvals": [*others, approval]}


def _publish(state: ProposalState, body: Published, rules: GovernanceRules, time: str) -> dict[str, Any]:
    if not {one.id for one in state.approvals} >= set(body.approvals):
        raise RefusedError("approval_mismatch", "an approval is of another proposal or team, or an edit has voided it")
    if not {one.id for one in live_approvals(state, time)} >= set(body.approvals):
        raise RefusedError("approval_expired", "an approval has expired; ask for it again")
    if (count := len(set(body.approvals))) < rules.approvers:
        raise RefusedError("approvals_lacking", f"the team requires {rules.approvers} approvers, and there are {count}")
    return {"phase": "published", "published_as": body.request}


def evolve(
    state: ProposalState | None,
    body: ProposalBody,
    time: str,
    actor: PrincipalState | None,
    rules: GovernanceRules,
    base: int,
) -> ProposalState:
    """Returns a proposal's state after an event, or refuses the event.

    `actor` is None for the operator. `base` counts the gate's changes so far.
    """
    party = party_of(body.by, actor)
    if state and isinstance(body, Published) and state.published_as:
        raise RefusedError("approval_used", "the proposal's approvals have been used")
    if state and state.phase not in _ALLOWED_PHASES[type(body)]:
        raise RefusedError(
            "out_of_order", f"the proposal is {state.phase}; the steps are review, approve, publish, activate"
        )
    if isinstance(body, Proposed):
        if actor and actor.kind == "agent" and not rules.agents_may_propose:
            raise NotAuthorisedError("forbidden", "this team does not let agents propose; `proposal rules` can")
        return _propose(state, body, time, party, base)
    if state is None or (body.digest, body.gate) != (state.digest, state.change.gate):
        raise RefusedError("digest_mismatch", "that is not what the proposal now says; read it again")
    match body:
        case Reviewed():
            reviewers = list(dict.fromkeys([*state.reviewed_by, body.by]))[-_MAX_PARTIES:]
            return state.model_copy(
                update={"phase": "approved" if state.approvals else "reviewed", "reviewed_by": reviewers}
            )
        case Approved():
            return state.model_copy(update=_approve(state, body, party))
        case Published():
            return state.model_copy(update=_publish(state, body, rules, time))
        case Activated() if is_stale(state, base):
            raise RefusedError("proposal_stale", STALE_MESSAGE)
        case Activated():
            return state.model_copy(update={"phase": "active", "was_active": True})
    return state.model_copy(update={"phase": "revoked"})
