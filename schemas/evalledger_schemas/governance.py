"""The events of labels, proposals and gates. The rules of `events` hold for them too."""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.base import Count, DecimalText, Digest, Document, Name, PrincipalId, RunId, Time, WorkId
from evalledger_schemas.control import ControlBody
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.events import Body, Stream
from evalledger_schemas.passes import Scale, TeamBody
from evalledger_schemas.retention import Seconds

MAX_APPROVERS = 10


class BaselineChosen(ControlBody):
    """In a requested run's control stream, in place of its gate's own."""

    TYPE = "run.baseline_chosen"
    baseline: RunId
    by: PrincipalId | None


class ScoreDefined(TeamBody):
    TYPE = "score.defined"
    score: ScoreDefinition


class LabelRecorded(TeamBody):
    """In `control/labels/<run>`. It replaces its author's earlier one, and no measurement."""

    TYPE = "label.recorded"
    row: Count
    score: Scale
    value: DecimalText
    comment: Digest | None = Field(description="In the run's evidence.")


class GovernanceRules(Document):
    approvers: Annotated[int, Field(ge=1, le=MAX_APPROVERS)] = 1
    agents_may_propose: bool = False
    approval_seconds: Seconds = 7 * 86_400


class GovernanceSet(TeamBody):
    TYPE = "governance.set"
    rules: GovernanceRules


class Baseline(Document):
    run: RunId
    pass_id: WorkId | None
    suite: Digest


class Change(Document):
    """What is null stays as it is. `workflow` is a version that has the suite, for reviewers to read."""

    gate: Name
    policy: Digest | None
    suite: Digest | None
    workflow: Digest | None
    baseline: Baseline | None


class ProposalBody(TeamBody):
    """In `control/proposal/<id>`."""

    gate: Name
    digest: Digest = Field(description="Of the change.")


class Proposed(ProposalBody):
    """A second one in the stream is an edit, which voids every review and approval."""

    TYPE = "proposal.made"
    change: Change


class Reviewed(ProposalBody):
    TYPE = "proposal.reviewed"


class Approved(ProposalBody):
    TYPE = "proposal.approved"
    approval: WorkId
    expires_at: Time


class Published(ProposalBody):
    """Uses the approvals up. `request` tells a repeated request from another."""

    TYPE = "proposal.published"
    approvals: list[WorkId] = Field(max_length=100)
    request: WorkId


class Activated(ProposalBody):
    TYPE = "proposal.activated"


class Revoked(ProposalBody):
    TYPE = "proposal.revoked"


class GateBody(TeamBody):
    """In `control/gate/<id>`, which is made from the gate's name."""


class GateChanged(GateBody):
    """Follows its proposal's activation or revocation."""

    TYPE = "gate.changed"
    proposal: WorkId
    change: Change
    revoked: bool


class BaselinePromoted(GateBody):
    TYPE = "baseline.promoted"
    gate: Name
    baseline: Baseline
    decision: Stream


GOVERNANCE_BODIES: tuple[type[Body], ...] = (
    BaselineChosen,
    ScoreDefined,
    LabelRecorded,
    GovernanceSet,
    Proposed,
    Reviewed,
    Approved,
    Published,
    Activated,
    Revoked,
    GateChanged,
    BaselinePromoted,
)
