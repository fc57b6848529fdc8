"""The events of labels, proposals and gates. The rules of `events` hold for them too."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from evalledger_schemas.base import (
    Count,
    DecimalText,
    Digest,
    Document,
    Name,
    PrincipalId,
    RunId,
    Time,
    WorkId,
    omitted_if_none,
)
from evalledger_schemas.control import ControlBody, TeamBody
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.events import Stream
from evalledger_schemas.passes import Scale
from evalledger_schemas.retention import Seconds

MAX_APPROVERS = 10

GatePart = Literal["policy", "suite", "baseline"]


class BaselineChosen(ControlBody):
    """Names the baseline that a requested run is compared with, in place of its gate's own."""

    TYPE = "run.baseline_chosen"
    baseline: RunId
    by: PrincipalId | None


class ScoreDefined(TeamBody):
    """Defines a score that people can label rows with."""

    TYPE = "score.defined"
    score: ScoreDefinition


class LabelRecorded(TeamBody):
    """A person's label on one row, in `control/labels/<run>`. It replaces their earlier one, and no measurement."""

    TYPE = "label.recorded"
    row: Count
    score: Scale
    value: DecimalText
    comment: Digest | None = Field(description="The digest of its comment, in the run's evidence.")


class GovernanceRules(Document):
    """A team's rules for proposals: how many must approve, for how long, and whether agents may propose."""

    approvers: Annotated[int, Field(ge=1, le=MAX_APPROVERS)] = 1
    agents_may_propose: bool = False
    approval_seconds: Seconds = 7 * 86_400


class GovernanceSet(TeamBody):
    """Replaces the team's rules for proposals."""

    TYPE = "governance.set"
    rules: GovernanceRules


class Baseline(Document):
    """The run, and its grading pass, that a gate compares other runs with."""

    run: RunId
    pass_id: WorkId | None
    suite: Digest


class Change(Document):
    """What a proposal changes in a gate. A part that is null stays as it is.

    `workflow` is a version that has the suite, for reviewers to read.
    """

    gate: Name
    policy: Digest | None
    suite: Digest | None
    workflow: Digest | None
    baseline: Baseline | None

    @property
    def parts(self) -> list[GatePart]:
        """The parts of the gate that it changes."""
        return [part for part in get_args(GatePart) if getattr(self, part)]


class ProposalBody(TeamBody):
    """The base of the events in `control/proposal/<id>`."""

    gate: Name
    digest: Digest = Field(description="The digest of the change, and of its reason if it has one.")


class Proposed(ProposalBody):
    """Proposes a change to a gate. A second one in the stream is an edit, which voids every review and approval.

    Version 2 adds `reason`.
    """

    TYPE = "proposal.made"
    VERSION = 2
    ALSO_READS = (1,)
    change: Change
    reason: Digest | None = omitted_if_none("The digest of the author's reason, in the proposal's content.")


class Reviewed(ProposalBody):
    """Records that someone has reviewed the proposal."""

    TYPE = "proposal.reviewed"


class Approved(ProposalBody):
    """Approves the proposal as it now stands, until `expiresAt`."""

    TYPE = "proposal.approved"
    approval: WorkId
    expires_at: Time


class Published(ProposalBody):
    """Uses the approvals up, and ends editing. `request` tells a repeated request from another."""

    TYPE = "proposal.published"
    approvals: list[WorkId] = Field(max_length=100)
    request: WorkId


class Activated(ProposalBody):
    """Puts a published proposal into effect."""

    TYPE = "proposal.activated"


class Revoked(ProposalBody):
    """Withdraws a proposal, and undoes it if it was active."""

    TYPE = "proposal.revoked"


class GateBody(TeamBody):
    """The base of the events in `control/gate/<id>`, where the id is made from the gate's name."""


class GateChanged(GateBody):
    """Applies a proposal's activation or revocation to its gate."""

    TYPE = "gate.changed"
    proposal: WorkId
    change: Change
    revoked: bool


class BaselinePromoted(GateBody):
    """Makes a run its gate's baseline, on the strength of a decision."""

    TYPE = "baseline.promoted"
    gate: Name
    baseline: Baseline
    decision: Stream
