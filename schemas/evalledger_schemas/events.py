"""Signed events: the header that all share, and the bodies that hosts sign, one for each type and version.

A body holds only ids, digests, numbers, codes and configured names. Released bodies never change: a new
field is a new `VERSION` beside the old one.
"""

from typing import Annotated, Any, ClassVar, Final, Literal

from pydantic import Field, StringConstraints

from evalledger_schemas.base import (
    Code,
    Count,
    DecimalText,
    Digest,
    Document,
    Fingerprint,
    Framework,
    HostScope,
    Isolation,
    KeyId,
    Name,
    Ordinal,
    Origin,
    RunId,
    SubjectMode,
    Team,
    Time,
    TraceId,
    Usd,
    Verdict,
    omitted_if_none,
)
from evalledger_schemas.quarantine import AppliedQuarantine
from evalledger_schemas.rows import Row
from evalledger_schemas.source import Source

Stream = Annotated[str, StringConstraints(pattern=r"^(run|pass|decision|control)(/[a-z0-9_.-]{1,64}){1,3}$")]

AttemptStatus = Literal[
    "succeeded",
    "invalid_input",
    "missing_evidence",
    "unsupported",
    "timed_out",
    "cancelled",
    "resource_exhausted",
    "runner_error",
    "subject_error",
]
ArtifactKind = Literal["result", "log", "packages"]
ZoneName = Literal["runner", "subject"]
CallOutcome = Literal["answered", "failed", "stalled", "tunnelled"]

# The group of the cases that lack the tag by which a rule groups them.
NO_GROUP: Final = "none"


class Header(Document):
    """The fields that every event has: its team, its place in a stream, its type, its time and its signer."""

    team: Team
    stream: Stream
    seq: Ordinal
    prev: Digest | None
    type: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z_.]{0,63}$")]
    version: Ordinal
    time: Time
    signer: KeyId
    run: RunId | None
    workflow: Digest | None


class Payload(Header):
    """The signed payload of one event."""

    data: dict[str, Any]


class Body(Document):
    """The base of every event's data. `TYPE` and `VERSION` are what its header says."""

    TYPE: ClassVar[str]
    VERSION: ClassVar[int] = 1
    # Earlier versions that this model reads too, because they only lack some of its optional fields.
    ALSO_READS: ClassVar[tuple[int, ...]] = ()


class WorkflowValidated(Body):
    """Opens a run. The digests are those of the parts of its workflow version.

    Version 2 adds `source`.
    """

    TYPE = "workflow.validated"
    VERSION = 2
    ALSO_READS = (1,)
    name: Name
    origin: Origin
    framework: Framework
    suite: Digest
    subject: Digest | None
    subject_name: Name | None
    policy: Digest
    expect_cases: Ordinal | None
    sandbox_required: bool
    import_key: Digest | None = Field(description="The digest of the imported files and how they were read.")
    source: Source | None = omitted_if_none("Absent where no commit is known.")


class AttemptStarted(Body):
    """A host began an attempt to run the suite. Attempts count from 1; each later one is a retry."""

    TYPE = "framework.attempted"
    status: Literal["started"]
    attempt: Ordinal
    framework_version: Name | None
    isolation: Isolation
    subject_mode: SubjectMode | None
    host_scope: HostScope


class AttemptEnded(Body):
    """An attempt ended. `succeeded` means that the framework finished, not that its cases passed."""

    TYPE = "framework.attempted"
    status: AttemptStatus
    attempt: Ordinal
    cause: Code | None
    exit_code: Count | None
    duration_ms: Count | None


class ArtifactCommitted(Body):
    """An attempt left a file, which is stored in the run's content under its digest."""

    TYPE = "artifact.committed"
    attempt: Ordinal
    kind: ArtifactKind
    digest: Digest
    size: Count


class CallFinished(Body):
    """One call through the gateway, or one connection to a declared destination. Null means unknown.

    Version 3 adds `costPartial`. Version 2 is a grading pass's call.
    """

    TYPE = "call.finished"
    VERSION = 3
    ALSO_READS = (1,)
    attempt: Ordinal
    zone: ZoneName
    upstream: Name = Field(description="A secret's name, or a declared destination.")
    model: Name | None = Field(description="The price table's entry that priced it.")
    outcome: CallOutcome
    http_status: Count | None
    input_tokens: Count | None
    output_tokens: Count | None
    cost_usd: Usd | None
    cost_partial: Literal[True] | None = omitted_if_none("Present where some of its usage has no price.")
    duration_ms: Count
    trace: TraceId | None


class RunnerAnswered(Body):
    """A remote runner made the attempt, and signed these two digests."""

    TYPE = "runner.answered"
    attempt: Ordinal
    runner: KeyId
    request: Digest
    result: Digest


class ResultAccepted(Body):
    """The last attempt's `result` artifacts were read, in the order of their events."""

    TYPE = "framework.result.accepted"
    attempt: Ordinal
    reader_version: Ordinal
    rows: Count
    planned: Count | None = Field(description="The rows of a whole run; null where nothing establishes it.")
    trials: Ordinal | None = Field(description="Trials of each case, where the framework states it.")
    variants: Ordinal | None = Field(description="Variants of each case, where the framework states it.")


class MeasurementsProjected(Body):
    """Some of a run's rows, as read from its result files.

    Rows ascend by case, variant, definition, twin and trial across the whole stream.

    Version 2 adds each row's `grader` and `variantParts`, and each score's `grader`. Version 3 adds its `tags`.
    """

    TYPE = "measurements.projected"
    VERSION = 3
    ALSO_READS = (1, 2)
    rows: list[Row] = Field(min_length=1)


class Reason(Document):
    """One reason why a verdict is not a pass."""

    code: Code
    effect: Literal["fail", "inconclusive"]
    rule: Count | None = Field(description="The rule's place in the policy, from 0.")
    observed: DecimalText | Code | None
    bound: DecimalText | Annotated[str, StringConstraints(pattern=r"^[a-z_,]{1,64}$")] | None
    cases: list[Count] = Field(description="Places in the rule's own list of cases, from 0.")
    variant: Digest | None = omitted_if_none("The variant that it is about, where each is held to the rule alone.")
    group: Fingerprint | Literal["none"] | None = omitted_if_none("The value of the rule's `each` that it is about.")
    row: Count | None = omitted_if_none("A row of that group, whose saved answer has the value in words.")


class Figure(Document):
    """What one rule measured in one variant: a rate, a mean, a latency or a change in rate."""

    rule: Count = Field(description="The rule's place in the policy, from 0.")
    variant: Digest
    observed: DecimalText | None


class StreamHead(Document):
    """The last event of a stream at some moment, by its number and its hash."""

    stream: Stream
    seq: Ordinal
    hash: Digest


class GateDecided(Body):
    """A gate's verdict on a run, with its reasons and the heads of the streams that it read.

    Version 2 adds `figures`, and each reason's `variant`. Version 3 adds `quarantine`, and each reason's `group` and
    `row`.
    """

    TYPE = "gate.decided"
    VERSION = 3
    ALSO_READS = (1, 2)
    policy: Digest
    method: Ordinal
    inputs: list[StreamHead]
    verdict: Verdict
    reasons: list[Reason]
    figures: list[Figure] | None = omitted_if_none("Present where the run has several variants.")
    quarantine: AppliedQuarantine | None = omitted_if_none("Present where the policy has a quarantine.")


class WorkflowCompleted(Body):
    """Seals the run's stream."""

    TYPE = "workflow.completed"


class Receipt(Document):
    """Confirms that an event was admitted. `position` is the size of the team's log just after it."""

    stream: Stream
    seq: Ordinal
    hash: Digest
    position: Ordinal
