"""The events that tie answers to traces, erase and expire content, and record who read it.

The rules of `events` hold for them too.
"""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.base import Count, Digest, Document, Ordinal, RunId, SpanId, Time, TraceId, WorkId
from evalledger_schemas.events import Body
from evalledger_schemas.passes import TeamBody

MAX_TRACES_AN_ANSWER = 100

Seconds = Annotated[Ordinal, Field(le=100 * 366 * 86_400)]


class RowLink(Document):
    row: Count
    traces: list[TraceId] = Field(min_length=1, max_length=MAX_TRACES_AN_ANSWER, description="Its own is the last.")
    link: Digest = Field(description="The list of their spans, in the run's evidence.")


class EvidenceLinked(Body):
    """In the run's stream, before its attempt ends."""

    TYPE = "evidence.linked"
    attempt: Ordinal
    links: list[RowLink] = Field(min_length=1)


class Retention(Document):
    """In seconds. Null keeps it for good."""

    evidence: Seconds | None = Field(default=None, description="Spans, and all that is made from them.")
    runs: Seconds | None = Field(default=None, description="All of a run's content, from its start.")


class RetentionSet(TeamBody):
    TYPE = "retention.set"
    retention: Retention


class EvidenceExpired(TeamBody):
    """Destroys each span that arrived before that time, and all that was made from it."""

    TYPE = "evidence.expired"
    before: Time


class ContentErased(TeamBody):
    """In `control/erased/<key>`. Destroys all that has that key in its lineage, now or later, and a run's `digests`."""

    TYPE = "content.erased"
    run: RunId | None
    digests: list[Digest]


class EvidenceRead(TeamBody):
    """Of an execution's evidence, or of one span."""

    TYPE = "evidence.read"
    pass_id: WorkId | None = None
    row: Count | None = None
    stage: Count | None = None
    trace: TraceId | None = None
    span: SpanId | None = None


class Read(Document):
    position: int
    time: str
    read: EvidenceRead


class Erased(Document):
    keys: list[str] = Field(description="The traces, spans and answers that were erased.")
    position: int
    repeated: bool


RETENTION_BODIES: tuple[type[Body], ...] = (EvidenceLinked, RetentionSet, EvidenceExpired, ContentErased, EvidenceRead)
