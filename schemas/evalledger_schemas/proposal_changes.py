"""What an approver reads of a proposal: how it changes the policy, the suite's files and its cases, and its effects."""

from typing import Literal

from pydantic import Field

from evalledger_schemas.api import Page
from evalledger_schemas.base import Document
from evalledger_schemas.governance import Baseline
from evalledger_schemas.rows import Outcome

EditKind = Literal["removed", "edited", "added"]


class ProposalReason(Document):
    """The author's reason, as it is stored. The salt keeps a short one from being guessed from its digest."""

    format: Literal[1]
    salt: str
    text: str


class PolicySentence(Document):
    """One rule or setting of a policy, in words."""

    change: Literal["removed", "added", "kept"]
    words: str


class SettingChange(Document):
    """A setting of the suite that differs. Each value is JSON text, or null where the setting is absent."""

    name: str
    before: str | None
    after: str | None


class SuiteChange(Document):
    """What a proposed suite is compared with, and the settings in which it differs."""

    against: Literal["active", "baseline", "nothing"] = Field(
        description="The gate's active suite or, if it had none, the suite of its baseline."
    )
    settings: list[SettingChange]

    @property
    def words(self) -> str:
        return {
            "active": "Compared with the suite that was active when this was proposed.",
            "baseline": "The gate had no active suite, so this is compared with the suite of its baseline.",
            "nothing": "The gate had no suite and no baseline, so all of this is new.",
        }[self.against]


class ProposalChanges(Document):
    """How a proposal differs from its gate as that was when the proposal was made, or last edited.

    `policy` and `suite` are null if the proposal leaves them as they are.
    """

    reason: str | None = Field(description="Null if the author gave none, or if it was erased.")
    is_reason_erased: bool = False
    policy: list[PolicySentence] | None
    suite: SuiteChange | None


class ChangedLines(Document):
    """The lines in which two texts differ."""

    lines: list[str] = Field(default=[], description="As in a unified diff, each starts with `+`, `-`, `@` or a space.")
    note: str | None = Field(default=None, description="Why the lines are not all of the change, where they are not.")


class FileEdit(ChangedLines):
    """A file of the suite that a proposal removes, edits or adds."""

    path: str
    change: EditKind


class CaseRow(Document):
    """A case's worst row in one run."""

    run_id: str
    row: int
    outcome: Outcome


class CaseEdit(ChangedLines):
    """A case that a proposal removes, edits or adds. The lines are of its input, its expected answer and its tags."""

    case: str = Field(description="Its key.")
    label: str | None = Field(description="Null if its saved answers cannot be read.")
    change: EditKind
    before: CaseRow | None
    after: CaseRow | None


class FileEdits(Page[FileEdit]):
    """A page of the files that a proposal changes, with the counts of all of them."""

    counts: dict[EditKind, int]


class CaseEdits(Page[CaseEdit]):
    """A page of the cases that a proposal changes. They are found by comparing a run of each suite."""

    counts: dict[EditKind, int] | None = Field(description="Null if the cases cannot be compared. `notes` says why.")
    before: str | None = Field(default=None, description="The run of the earlier suite.")
    after: str | None = Field(default=None, description="The run of the proposed suite.")
    notes: list[str] = Field(description="What keeps the list from being the whole change.")


class Effect(Document):
    """One consequence of a step for a gate."""

    code: str
    words: str
    is_warning: bool = Field(description="Whether the gate loses something, or is left unable to do its work.")


class ProposalEffects(Document):
    """What activating and revoking a proposal would do to its gate now or, for a step that was taken, what it did."""

    activation: list[Effect] = Field(description="Empty if it was never activated, and no longer can be.")
    revocation: list[Effect]
    baseline_before: Baseline | None = Field(description="The gate's baseline before the activation.")
