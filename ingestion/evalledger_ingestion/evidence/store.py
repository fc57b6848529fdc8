"""Stores and reads protected documents: captured spans, and the evidence that is made from them.

Every read checks each source span again, against the digest that the document names. No copy stands in for a span: not
the saved result that it was delivered from, nor the frozen evidence that quotes it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from evalledger_ingestion.content import destruction
from evalledger_ingestion.content.blob_store import BlobStoreError
from evalledger_ingestion.content.store import ContentLookup, Lineage
from evalledger_ingestion.control.writer import ControlWriter
from evalledger_ingestion.evidence import index
from evalledger_ingestion.evidence.index import SpanEntry
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import FOREIGN_SPANS, evidence_owner, lineage_of, span_key, spans_owner
from evalledger_kernel.events.grading_settings import ERASED, SETTINGS
from evalledger_schemas.base import time_after
from evalledger_schemas.errors import BadInputError, LedgerError, RefusedError, VerificationError
from evalledger_schemas.evidence import (
    AnyProtected,
    OtlpSpan,
    ProtectedDocument,
    Span,
    SpanOrigin,
    SpanReference,
    TelemetryScore,
)

# These count their age from their own arrival. Other documents are as old as their oldest source.
_DATED = (Span, OtlpSpan, TelemetryScore)


class SourceSpan(NamedTuple):
    """A span that a document was made from."""

    received_at: str
    text: bytes


class OpenedDocument(NamedTuple):
    """A protected document that was read and checked, with its bytes and its sources."""

    text: bytes
    document: ProtectedDocument
    sources: list[SourceSpan]


@cache
def _protected_adapter() -> TypeAdapter[AnyProtected]:
    return TypeAdapter(AnyProtected)


def _parse(text: bytes) -> AnyProtected:
    try:
        return _protected_adapter().validate_json(text, by_name=False)
    except ValidationError:
        raise RefusedError("malformed", "this is not a protected document") from None


def _altered(what: str) -> LedgerError:
    return VerificationError("evidence_altered", f"{what} is not what was captured, so nothing made from it is shown")


def _expired(what: str) -> LedgerError:
    return BadInputError("evidence_expired", f"{what} has expired under the team's retention")


def _text_of(found: ContentLookup, what: str) -> bytes | LedgerError:
    """Returns an object's bytes, or the error that says why they are unavailable. An outage raises instead."""
    if found.presence == "erased":
        return _expired(what) if found.expired else BadInputError("evidence_erased", f"{what} was erased")
    try:
        return b"".join(found.segments)
    except BlobStoreError:
        raise
    except VerificationError:
        return _altered(what)
    except LedgerError:
        return BadInputError("evidence_missing", f"{what} is gone")


def retention_cutoff(time: str, seconds: int | None) -> str:
    """Returns the time that many seconds before `time`. With no seconds, it returns one that sorts before all times."""
    return time_after(time, -seconds) if seconds else ""


def _origin_of(span: Span | OtlpSpan) -> SpanOrigin:
    return "gateway" if isinstance(span, Span) else "otlp"


def _match_entry(entry: SpanEntry, opened: OpenedDocument | LedgerError) -> OpenedDocument | LedgerError:
    """Returns what was opened, or an error if it is not the span that the index lists it as."""
    if isinstance(opened, LedgerError):
        return opened
    span = opened.document
    listed = (entry.trace, entry.span, entry.origin == "gateway")
    if isinstance(span, Span | OtlpSpan) and (span.trace_id, span.span_id, isinstance(span, Span)) == listed:
        return opened
    return _altered(f"span {span_key(entry.trace, entry.span)}")


class EvidenceStore:
    """Stores and opens one team's protected documents."""

    def __init__(self, writer: ControlWriter) -> None:
        self._writer = writer
        self._team = writer.team
        self._database = writer.database
        self._content = writer.content

    def _texts(self, indexed: Sequence[SpanEntry]) -> dict[SpanEntry, bytes | LedgerError]:
        """Reads the spans' documents. One that is past its retention is unreadable even before it is swept."""
        oldest = retention_cutoff(self._writer.clock(), self._writer.history([SETTINGS]).settings.retention.evidence)
        texts: dict[SpanEntry, bytes | LedgerError] = {}
        by_owner = defaultdict(list)
        for one in indexed:
            by_owner[one.owner].append(one)
        for owner, own in by_owner.items():
            for one, found in zip(own, self._content.find(self._team, owner, [one.digest for one in own]), strict=True):
                what = f"span {span_key(one.trace, one.span)}"
                is_late = one.received_at < oldest and found.presence == "present"
                texts[one] = _expired(what) if is_late else _text_of(found, what)
        return texts

    def _sources(self, documents: Iterable[ProtectedDocument]) -> dict[SpanReference, SourceSpan | LedgerError]:
        """Reads and checks each span that the documents depend on."""
        wanted = {reference for document in documents for reference in document.dependencies}
        if not wanted:
            return {}
        with self._database.autocommit() as sql:
            found = index.find_spans(sql, self._team, "gateway", [(one.trace_id, one.span_id) for one in wanted])
        indexed = {(one.trace, one.span): one for one in found}
        texts = self._texts(found)

        def checked(reference: SpanReference) -> SourceSpan | LedgerError:
            what = f"span {span_key(reference.trace_id, reference.span_id)}"
            one = indexed.get((reference.trace_id, reference.span_id))
            if one is None:
                return BadInputError("evidence_missing", f"{what} was never captured, or is gone")
            if one.digest != reference.digest:
                return _altered(what)
            text = texts[one]
            return text if isinstance(text, LedgerError) else SourceSpan(one.received_at, text)

        return {reference: checked(reference) for reference in wanted}

    def _with_sources(self, texts: Sequence[bytes | LedgerError]) -> list[OpenedDocument | LedgerError]:
        """Parses each document and attaches its sources, or gives the first error among them in its place."""
        documents = {text: _parse(text) for text in texts if isinstance(text, bytes)}
        checked = self._sources(documents.values())

        def opened(text: bytes) -> OpenedDocument | LedgerError:
            found = [checked[reference] for reference in documents[text].dependencies]
            sources = [source for source in found if isinstance(source, SourceSpan)]
            return next(
                (one for one in found if isinstance(one, LedgerError)), OpenedDocument(text, documents[text], sources)
            )

        return [opened(text) if isinstance(text, bytes) else text for text in texts]

    def _store(self, owner: str, run: str | None, texts: Sequence[bytes]) -> list[OpenedDocument]:
        """Stores the documents whose sources are all intact, and returns those that no erasure has reached.

        Each counts as being as old as its oldest source.
        """
        intact = [one for one in self._with_sources(texts) if isinstance(one, OpenedDocument)]
        now = self._writer.clock()
        lineages = []
        for one in intact:
            times = [source.received_at for source in one.sources]
            if isinstance(one.document, _DATED):
                times.append(now)
            lineages.append(Lineage(lineage_of(one.document, run), min(times, default=None)))
        self._content.put(self._team, owner, [one.text for one in intact], lineages)
        # Only now, so that an erasure either finds these objects or is found here.
        keys = {key for lineage in lineages for key in lineage.keys}
        heads = self._writer.history({ERASED + key for key in keys}).heads
        if erased := {stream.removeprefix(ERASED) for stream in heads if stream.startswith(ERASED)}:
            with self._database.transaction() as sql:
                destruction.destroy_by_lineage(sql, self._team, list(erased))
        if owner in destruction.TELEMETRY_OWNERS:
            with self._database.transaction() as sql:
                erased |= destruction.destroy_telemetry(sql, self._team, [key for key in keys if "/" not in key])
        return [one for one, lineage in zip(intact, lineages, strict=True) if erased.isdisjoint(lineage.keys)]

    def store_documents(self, run: str, texts: Sequence[bytes]) -> list[str]:
        """Stores a run's saved results, links, frozen evidence and judgments. Returns the digests of those refused."""
        kept = {one.text for one in self._store(evidence_owner(run), run, texts)}
        return [digest(text) for text in texts if text not in kept]

    def store_spans(self, run: str | None, texts: Sequence[bytes]) -> list[str]:
        """Stores and indexes the gateway's spans of a run or, with no run, another producer's.

        It returns the digests of those that it refused.
        """
        origin: SpanOrigin = "gateway" if run else "otlp"
        owner = spans_owner(run) if run else FOREIGN_SPANS
        stored = self._store(owner, run, texts)
        now = self._writer.clock()
        indexed = [
            SpanEntry(now, span.trace_id, span.span_id, origin, owner, digest(text))
            for text, span, _ in stored
            if isinstance(span, Span | OtlpSpan) and _origin_of(span) == origin
        ]
        if indexed:
            with self._database.transaction() as sql:
                index.add_spans(sql, self._team, indexed)
        return list(set(map(digest, texts)).difference(one.digest for one in indexed))

    def open(self, run: str, names: Sequence[str]) -> list[OpenedDocument | LedgerError]:
        """Reads a run's protected documents by digest. One that is unavailable has an error in its place."""
        stored = self._content.find(self._team, evidence_owner(run), names)
        return self._with_sources([_text_of(found, "the evidence, or a source of it,") for found in stored])

    def open_spans(self, indexed: Sequence[SpanEntry]) -> list[OpenedDocument | LedgerError]:
        """Reads indexed spans. One that is unavailable has an error in its place.

        The index is not signed, so each must be the span, and of the origin, that it is listed as.
        """
        texts = self._texts(indexed)
        found = self._with_sources([texts[one] for one in indexed])
        return list(map(_match_entry, indexed, found))
