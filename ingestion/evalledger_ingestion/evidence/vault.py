"""Takes protected documents in, and gives them out.

Every read checks each source span again, against the digest that the document names. No copy stands in for a span:
not the saved result that it was delivered from, nor the frozen evidence that quotes it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from evalledger_ingestion.content import destruction
from evalledger_ingestion.content.shelf import StoreError
from evalledger_ingestion.content.store import Found, Lineage
from evalledger_ingestion.control.plane import ControlPlane
from evalledger_ingestion.evidence import spans
from evalledger_ingestion.evidence.spans import Indexed
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import FOREIGN_SPANS, evidence_owner, lineage_of, span_key, spans_owner
from evalledger_kernel.errors import BadInputError, LedgerError, RefusedError, VerificationError
from evalledger_kernel.events.team import ERASED, SETTINGS
from evalledger_schemas.base import time_after
from evalledger_schemas.evidence import (
    AnyProtected,
    ForeignSpan,
    Protected,
    Span,
    SpanOrigin,
    SpanReference,
    TelemetryScore,
)

_DATED = (Span, ForeignSpan, TelemetryScore)


class Source(NamedTuple):
    received_at: str
    text: bytes


class Opened(NamedTuple):
    text: bytes
    document: Protected
    sources: list[Source]


@cache
def _protected() -> TypeAdapter[AnyProtected]:
    return TypeAdapter(AnyProtected)


def _parsed(text: bytes) -> AnyProtected:
    try:
        return _protected().validate_json(text, by_name=False)
    except ValidationError:
        raise RefusedError("malformed", "this is not a protected document") from None


def _altered(what: str) -> LedgerError:
    return VerificationError("evidence_altered", f"{what} is not what was captured, so nothing made from it is shown")


def _expired(what: str) -> LedgerError:
    return BadInputError("evidence_expired", f"{what} has expired under the team's retention")


def _text_of(found: Found, what: str) -> bytes | LedgerError:
    if found.presence == "erased":
        return _expired(what) if found.expired else BadInputError("evidence_erased", f"{what} was erased")
    try:
        return b"".join(found.segments)
    except StoreError:
        raise
    except VerificationError:
        return _altered(what)
    except LedgerError:
        return BadInputError("evidence_missing", f"{what} is gone")


def earlier(time: str, seconds: int | None) -> str:
    """Before every time, for no seconds at all."""
    return time_after(time, -seconds) if seconds else ""


class Vault:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane, self._team = plane, plane.team
        self._database, self._content = plane.admission.database, plane.admission.content

    def _texts(self, indexed: Sequence[Indexed]) -> dict[Indexed, bytes | LedgerError]:
        """A span that is past its time is unreadable at once, whether or not the sweeper has been."""
        oldest = earlier(self._plane.clock(), self._plane.history([SETTINGS]).settings.retention.evidence)
        texts, by_owner = dict[Indexed, bytes | LedgerError](), defaultdict(list)
        for one in indexed:
            by_owner[one.owner].append(one)
        for owner, own in by_owner.items():
            for one, found in zip(own, self._content.find(self._team, owner, [one.digest for one in own]), strict=True):
                what = f"span {span_key(one.trace, one.span)}"
                is_late = one.received_at < oldest and found.presence == "present"
                texts[one] = _expired(what) if is_late else _text_of(found, what)
        return texts

    def _sources(self, documents: Iterable[Protected]) -> dict[SpanReference, Source | LedgerError]:
        if not (wanted := {reference for document in documents for reference in document.dependencies}):
            return {}
        with self._database.reading() as sql:
            found = spans.find(sql, self._team, "gateway", [(one.trace_id, one.span_id) for one in wanted])
        indexed, texts = {(one.trace, one.span): one for one in found}, self._texts(found)

        def checked(reference: SpanReference) -> Source | LedgerError:
            what = f"span {span_key(reference.trace_id, reference.span_id)}"
            if (one := indexed.get((reference.trace_id, reference.span_id))) is None:
                return BadInputError("evidence_missing", f"{what} was never captured, or is gone")
            if one.digest != reference.digest:
                return _altered(what)
            return text if isinstance(text := texts[one], LedgerError) else Source(one.received_at, text)

        return {reference: checked(reference) for reference in wanted}

    def _with_sources(self, texts: Sequence[bytes | LedgerError]) -> list[Opened | LedgerError]:
        documents = {text: _parsed(text) for text in texts if isinstance(text, bytes)}
        checked = self._sources(documents.values())

        def opened(text: bytes) -> Opened | LedgerError:
            found = [checked[reference] for reference in documents[text].dependencies]
            sources = [source for source in found if isinstance(source, Source)]
            return next((one for one in found if isinstance(one, LedgerError)), Opened(text, documents[text], sources))

        return [opened(text) if isinstance(text, bytes) else text for text in texts]

    def _store(self, owner: str, run: str | None, texts: Sequence[bytes]) -> list[Opened]:
        """Only what every source still vouches for. It is as old as the oldest of them."""
        sound, now = [one for one in self._with_sources(texts) if isinstance(one, Opened)], self._plane.clock()
        lineages = []
        for one in sound:
            times = [
                *(source.received_at for source in one.sources),
                *[now] * isinstance(one.document, _DATED),
            ]
            lineages.append(Lineage(lineage_of(one.document, run), min(times, default=None)))
        self._content.put(self._team, owner, [one.text for one in sound], lineages)
        # Only now, so that an erasure either finds these objects or is found here.
        keys = {key for lineage in lineages for key in lineage.keys}
        heads = self._plane.history({ERASED + key for key in keys}).heads
        if erased := {stream.removeprefix(ERASED) for stream in heads if stream.startswith(ERASED)}:
            with self._database.transaction() as sql:
                destruction.with_lineage(sql, self._team, list(erased))
        if owner in destruction.REPORTED:
            with self._database.transaction() as sql:
                erased |= destruction.reported_under(sql, self._team, [key for key in keys if "/" not in key])
        return [one for one, lineage in zip(sound, lineages, strict=True) if erased.isdisjoint(lineage.keys)]

    def keep(self, run: str, texts: Sequence[bytes]) -> list[str]:
        """Saved results, links, frozen evidence and judgments. Gives the digests of those that it would not take."""
        kept = {one.text for one in self._store(evidence_owner(run), run, texts)}
        return [digest(text) for text in texts if text not in kept]

    def deliver(self, run: str | None, texts: Sequence[bytes]) -> list[str]:
        """As `keep`, for the gateway's spans of a run or, with no run, another producer's."""
        origin: SpanOrigin = "gateway" if run else "otlp"
        owner = spans_owner(run) if run else FOREIGN_SPANS
        stored, now = self._store(owner, run, texts), self._plane.clock()
        indexed = [
            Indexed(now, span.trace_id, span.span_id, origin, owner, digest(one.text))
            for one in stored
            if isinstance(span := one.document, Span | ForeignSpan) and isinstance(span, Span) == bool(run)
        ]
        if indexed:
            with self._database.transaction() as sql:
                spans.add(sql, self._team, indexed)
        return list(set(map(digest, texts)).difference(one.digest for one in indexed))

    def open(self, run: str, names: Sequence[str]) -> list[Opened | LedgerError]:
        stored = self._content.find(self._team, evidence_owner(run), names)
        return self._with_sources([_text_of(found, "it, or what it was made from,") for found in stored])

    def open_spans(self, indexed: Sequence[Indexed]) -> list[Opened | LedgerError]:
        """The index is not signed, so each must be the span, and of the origin, that it is listed as."""
        texts = self._texts(indexed)
        found = self._with_sources([texts[one] for one in indexed])
        for number, (one, opened) in enumerate(zip(indexed, found, strict=True)):
            match opened:
                case Opened(document=Span() | ForeignSpan() as span):
                    if (span.trace_id, span.span_id, isinstance(span, Span)) == (
                        one.trace,
                        one.span,
                        one.origin == "gateway",
                    ):
                        continue
                case LedgerError():
                    continue
            found[number] = _altered(f"span {span_key(one.trace, one.span)}")
        return found
