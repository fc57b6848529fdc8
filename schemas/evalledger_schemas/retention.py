"""The events that tie answers to traces, erase and expire content, and record who read it.

The compatibility rules in `events` hold for them too.
"""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.base import Count, Digest, Document, Ordinal, RunId, SpanId, Time, TraceId, WorkId
from evalledger_schemas.control import TeamBody
from evalledger_schemas.events import Body

MAX_TRACES_AN_ANSWER = 100

Seconds = Annotated[Ordinal, Field(le=100 * 366 * 86_400)]


class RowLink(Document):
    """Ties one row to the traces that its answer came from."""

    row: Count
    traces: list[TraceId] = Field(min_length=1, max_length=MAX_TRACES_AN_ANSWER, description="Its own is the last.")
    link: Digest = Field(description="The list of their spans, in the run's evidence.")


class EvidenceLinked(Body):
    """Ties rows to their traces. It is in the run's stream, before the attempt ends."""

    TYPE = "evidence.linked"
    attempt: Ordinal
    links: list[RowLink] = Field(min_length=1)


class Retention(Document):
    """How long each kind of content is kept, in seconds. Null keeps it for good."""

    evidence: Seconds | None = Field(default=None, description="Spans, and all that is made from them.")
    runs: Seconds | None = Field(default=None, description="All of a run's content, from its start.")
    suites: Seconds | None = Field(
        default=None, description="An uploaded suite's files, from its last upload or run. Null is as `runs`."
    )


class RetentionSet(TeamBody):
    """Sets how long the team's content is kept."""

    TYPE = "retention.set"
    VERSION = 2
    ALSO_READS = (1,)
    retention: Retention


class EvidenceExpired(TeamBody):
    """Destroys each span that arrived before that time, and all that was made from it."""

    TYPE = "evidence.expired"
    before: Time


class ContentErased(TeamBody):
    """Destroys a run's `digests`, and all that has a key in its lineage, now or later.

    Its stream is `control/erased/<key>`.
    """

    TYPE = "content.erased"
    run: RunId | None
    digests: list[Digest]


class FilesErased(TeamBody):
    """Destroys files of uploaded suites.

    Its stream is `control/erased/suite/<id>` or `control/erased/file/<hex digest>`.
    """

    TYPE = "files.erased"
    workflow: Digest | None = Field(description="The version that is no longer kept. Null for one file, for good.")
    digests: list[Digest]


class EvidenceRead(TeamBody):
    """Records that someone read an execution's evidence, or one span."""

    TYPE = "evidence.read"
    pass_id: WorkId | None = None
    row: Count | None = None
    stage: Count | None = None
    trace: TraceId | None = None
    span: SpanId | None = None


class LoggedRead(Document):
    """One entry of the log of reads."""

    position: int
    time: str
    read: EvidenceRead


class Erased(Document):
    """What an erasure destroyed."""

    keys: list[str] = Field(description="The traces, spans, answers and proposals' reasons that were erased.")
    position: int
    repeated: bool


class ErasedFiles(Document):
    """Which of a suite's uploaded files an erasure destroyed."""

    erased: list[str] = Field(description="The digests of the files that were destroyed.")
    kept: list[str] = Field(description="Those of the version's files that stay, because another version has them.")
    position: int
    repeated: bool


class Storage(Document):
    """How much content a team stores, and how much it may."""

    used_bytes: int = Field(description="The size of the team's content that can still be read.")
    limit_bytes: int | None = Field(description="Null where there is no limit.")
