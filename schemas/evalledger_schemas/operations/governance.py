"""Declares the operations on proposals to change a gate, and on the team's rules for them."""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.api import Page
from evalledger_schemas.base import Digest, WorkId
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.governance import GovernanceRules
from evalledger_schemas.operations.declaration import ApiGroup, Json, ObjectKind, operation
from evalledger_schemas.operations.parameters import (
    MAX_POLICY_BYTES,
    IdempotencyKey,
    IdPrefix,
    Limit,
    NameCursor,
    NumberCursor,
)
from evalledger_schemas.permissions import ADMINISTER, SEE_CONTENT, SEE_RUNS
from evalledger_schemas.policy import Policy
from evalledger_schemas.proposal_changes import CaseEdits, FileEdits, ProposalChanges, ProposalEffects
from evalledger_schemas.releases import ProposalRequest, ProposalStep, ProposalView, StepRequest


class ProposalsApi(ApiGroup):
    """Proposes changes to a gate's policy, suite or baseline, and takes them through review to activation."""

    @operation("get_governance", "GET", "/api/v1/governance", needs=SEE_RUNS)
    def rules(self) -> GovernanceRules:
        """Returns the team's rules for proposals, such as how many approvals one needs."""

    @operation("set_governance", "PUT", "/api/v1/governance", needs=ADMINISTER)
    def set_rules(self, rules: GovernanceRules | Json) -> GovernanceRules:
        """Replaces the team's rules for proposals."""

    @operation("list_proposals", "GET", "/api/v1/proposals", needs=SEE_RUNS)
    def page(self, *, limit: Limit = 100, cursor: NameCursor = None) -> Page[ProposalView]:
        """Lists the team's proposals, by id."""

    @operation(
        "make_proposal",
        "POST",
        "/api/v1/proposals",
        needs=("governance.propose",),
        status=201,
        any_json=True,
        max_body_bytes=MAX_POLICY_BYTES,
    )
    def propose(self, asked: ProposalRequest | Json, *, idempotency_key: IdempotencyKey = None) -> ProposalView:
        """Proposes a policy, a suite or a baseline for a gate.

        A gate that does not exist is refused, unless `newGate` is set or it is the team's first and its runs name it.
        """

    @operation("get_proposal", "GET", "/api/v1/proposals/{proposal}", needs=SEE_RUNS)
    def get(self, proposal: IdPrefix) -> ProposalView:
        """Returns a proposal, with its reviews and approvals."""

    @operation(
        "edit_proposal",
        "PUT",
        "/api/v1/proposals/{proposal}",
        needs=("governance.propose",),
        any_json=True,
        max_body_bytes=MAX_POLICY_BYTES,
    )
    def edit(self, proposal: WorkId, asked: ProposalRequest | Json) -> ProposalView:
        """Replaces a proposal's change. That voids every review and approval, and its editor cannot approve it."""

    @operation("get_proposal_differences", "GET", "/api/v1/proposals/{proposal}/differences", needs=SEE_CONTENT)
    def differences(self, proposal: IdPrefix) -> Page[str]:
        """Returns a unified diff from the policy and suite that a proposal was made against to the proposed ones."""

    @operation("get_proposal_changes", "GET", "/api/v1/proposals/{proposal}/changes", needs=SEE_CONTENT)
    def changes(self, proposal: IdPrefix) -> ProposalChanges:
        """Returns a proposal's reason, its policy in words, and the settings of the suite that it changes."""

    @operation("list_proposal_cases", "GET", "/api/v1/proposals/{proposal}/cases", needs=SEE_CONTENT)
    def cases(self, proposal: IdPrefix, *, limit: Limit = 50, cursor: NumberCursor = None) -> CaseEdits:
        """Lists the cases that a proposed suite removes, edits and adds, in that order."""

    @operation("list_proposal_files", "GET", "/api/v1/proposals/{proposal}/files", needs=SEE_CONTENT)
    def files(self, proposal: IdPrefix, *, limit: Limit = 20, cursor: NumberCursor = None) -> FileEdits:
        """Lists the files that a proposed suite removes, edits and adds, with their changed lines."""

    @operation("get_proposal_effects", "GET", "/api/v1/proposals/{proposal}/effects", needs=SEE_RUNS)
    def effects(self, proposal: IdPrefix) -> ProposalEffects:
        """Returns what activating and revoking a proposal do to its gate."""

    @operation("get_policy", "GET", "/api/v1/policies/{digest}", needs=SEE_CONTENT, omit_defaults="response")
    def policy(self, name: Annotated[Digest, Field(alias="digest"), ObjectKind("policy")]) -> Policy:
        """Returns a policy that was proposed, or that a later decision was asked for under."""

    def step(
        self, proposal: str, step: ProposalStep, asked: StepRequest | Json, *, idempotency_key: str | None = None
    ) -> ProposalView:
        """Takes one step on a proposal. The order is review, approve, publish, activate; revoke fits at any time."""
        steps = {
            "review": self.review,
            "approve": self.approve,
            "publish": self.publish,
            "activate": self.activate,
            "revoke": self.revoke,
        }
        if step not in steps:
            raise BadInputError("invalid_request", f"there is no step {step!r}; the steps are {', '.join(steps)}")
        return steps[step](proposal, asked, idempotency_key=idempotency_key)

    @operation("review_proposal", "POST", "/api/v1/proposals/{proposal}/review", needs=("governance.review",))
    def review(
        self, proposal: WorkId, asked: StepRequest | Json, *, idempotency_key: IdempotencyKey = None
    ) -> ProposalView:
        """Marks a proposal as reviewed, which is its first step."""

    @operation("approve_proposal", "POST", "/api/v1/proposals/{proposal}/approve", needs=("governance.approve",))
    def approve(
        self, proposal: WorkId, asked: StepRequest | Json, *, idempotency_key: IdempotencyKey = None
    ) -> ProposalView:
        """Approves a proposal that has been reviewed."""

    @operation("publish_proposal", "POST", "/api/v1/proposals/{proposal}/publish", needs=("governance.publish",))
    def publish(
        self, proposal: WorkId, asked: StepRequest | Json, *, idempotency_key: IdempotencyKey = None
    ) -> ProposalView:
        """Publishes a proposal that has enough approvals, and uses those approvals up."""

    @operation("activate_proposal", "POST", "/api/v1/proposals/{proposal}/activate", needs=("governance.activate",))
    def activate(
        self, proposal: WorkId, asked: StepRequest | Json, *, idempotency_key: IdempotencyKey = None
    ) -> ProposalView:
        """Puts a published proposal's change into effect on its gate."""

    @operation("revoke_proposal", "POST", "/api/v1/proposals/{proposal}/revoke", needs=("governance.revoke",))
    def revoke(
        self, proposal: WorkId, asked: StepRequest | Json, *, idempotency_key: IdempotencyKey = None
    ) -> ProposalView:
        """Revokes a proposal, at whatever step it has reached."""
