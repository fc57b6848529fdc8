"""Proposals, and the team's rules for them."""

from collections.abc import Callable
from typing import get_args

from evalledger_api.public.guard import (
    TAKES_A_POLICY,
    Client,
    IdempotencyKey,
    Limit,
    NameCursor,
    Prefix,
    client_router,
    needs,
)
from evalledger_kernel.permissions import ADMINISTER, SEE_CONTENT, SEE_RUNS, STEPS
from evalledger_schemas.api import Page
from evalledger_schemas.base import Digest, WorkId
from evalledger_schemas.governance import GovernanceRules
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import ProposalRequest, ProposalStep, ProposalView, StepRequest

router = client_router("governance")


@router.get("/governance", openapi_extra=needs(SEE_RUNS))
def get_governance(client: Client) -> GovernanceRules:
    return client.proposals.rules()


@router.put("/governance", openapi_extra=needs(ADMINISTER))
def set_governance(rules: GovernanceRules, client: Client) -> GovernanceRules:
    return client.proposals.set_rules(rules)


@router.get("/proposals", openapi_extra=needs(SEE_RUNS))
def list_proposals(client: Client, limit: Limit = 100, cursor: NameCursor = None) -> Page[ProposalView]:
    return client.proposals.page(limit=limit, cursor=cursor)


@router.post("/proposals", status_code=201, openapi_extra=needs(STEPS["propose"]) | TAKES_A_POLICY)
def make_proposal(asked: ProposalRequest, client: Client, key: IdempotencyKey = None) -> ProposalView:
    return client.proposals.propose(asked, idempotency_key=key)


@router.get("/proposals/{proposal}", openapi_extra=needs(SEE_RUNS))
def get_proposal(proposal: Prefix, client: Client) -> ProposalView:
    return client.proposals.get(proposal)


@router.put("/proposals/{proposal}", openapi_extra=needs(STEPS["propose"]) | TAKES_A_POLICY)
def edit_proposal(proposal: WorkId, asked: ProposalRequest, client: Client) -> ProposalView:
    """It voids every review and approval, and its editor can no longer approve it."""
    return client.proposals.edit(proposal, asked)


@router.get("/proposals/{proposal}/differences", openapi_extra=needs(SEE_CONTENT))
def get_proposal_differences(proposal: Prefix, client: Client) -> Page[str]:
    """A unified diff, from the gate's active policy and suite to the proposed ones."""
    return client.proposals.differences(proposal)


@router.get("/policies/{digest}", openapi_extra=needs(SEE_CONTENT), response_model_exclude_defaults=True)
def get_policy(digest: Digest, client: Client) -> Policy:
    """One that was proposed, or that a later decision was asked under."""
    return client.proposals.policy(digest)


def _taking(step: ProposalStep) -> Callable[..., ProposalView]:
    def take(proposal: WorkId, asked: StepRequest, client: Client, key: IdempotencyKey = None) -> ProposalView:
        """The steps go in this order: review, approve, publish, activate. A revocation can come at any point."""
        return client.proposals.step(proposal, step, asked, idempotency_key=key)

    return take


TAKING = {step: _taking(step) for step in get_args(ProposalStep)}
for _step, _take in TAKING.items():
    router.post(f"/proposals/{{proposal}}/{_step}", name=f"{_step}_proposal", openapi_extra=needs(STEPS[_step]))(_take)
