"""Takes protected documents in, and gives them out.

Every read checks each source span again, against the digest that the document names. No copy stands in for a span:
not the saved result that it was delivered from, nor the frozen evidence that quotes it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from evalledger_ingestion.content.store import ContentStore, Found, Lineage
from evalledger_ingestion.store.database import Database
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import evidence_owner, lineage_of, span_key, spans_owner
from evalledger_kernel.errors import BadInputError, LedgerError, RefusedError, VerificationError
from evalledger_kernel.grading.capture import summary_of
from evalledger_schemas.evidence import AnyProtected, Protected, Span, SpanReference

# A store that is locked or overloaded must not hold a host's connection, and its thread, for long.
_DELIVERY_TIMEOUT = "SET LOCAL lock_timeout = '1s'"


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
        raise RefusedError("malformed", "this is not a span, frozen evidence or a judgment") from None


def _altered(what: str) -> LedgerError:
    return VerificationError("evidence_altered", f"{what} is not what was captured, so nothing made from it is shown")


def _text_of(found: Found, what: str) -> bytes | LedgerError:
    if found.presence == "erased":
        return BadInputError("evidence_erased", f"{what} was erased")
    try:
        return b"".join(found.segments)
    except VerificationError:
        return _altered(what)
    except LedgerError:
        return BadInputError("evidence_missing", f"{what} is gone")


@dataclass(frozen=True)
class Vault:
    database: Database
    content: ContentStore
    team: str
    clock: Callable[[], str]

    def _sources(self, documents: Iterable[Protected]) -> dict[SpanReference, Source | LedgerError]:
        if not (wanted := list({reference for document in documents for reference in document.dependencies})):
            return {}
        with self.database.reading() as sql:
            sql.execute(
                """
                SELECT found.* FROM unnest(%b::text[], %b::text[]) AS wanted (trace, span), LATERAL (
                    SELECT trace, span, owner, digest, received_at FROM evalledger.spans
                    WHERE team = %s AND trace = wanted.trace AND span = wanted.span AND origin = 'gateway' LIMIT 1
                ) AS found
                """,
                [[one.trace_id for one in wanted], [one.span_id for one in wanted], self.team],
            )
            rows = {(row["trace"], row["span"]): row for row in sql}
        checked: dict[SpanReference, Source | LedgerError] = {}
        by_owner = defaultdict(list)
        for reference in wanted:
            what = f"span {span_key(reference.trace_id, reference.span_id)}"
            if (row := rows.get((reference.trace_id, reference.span_id))) is None:
                checked[reference] = BadInputError("evidence_missing", f"{what} was never captured, or is gone")
            elif row["digest"] != reference.digest:
                checked[reference] = _altered(what)
            else:
                by_owner[row["owner"]].append((reference, what, row["received_at"]))
        for owner, spans in by_owner.items():
            stored = self.content.find(self.team, owner, [reference.digest for reference, _, _ in spans])
            for (reference, what, received_at), found in zip(spans, stored, strict=True):
                text = _text_of(found, what)
                checked[reference] = text if isinstance(text, LedgerError) else Source(received_at, text)
        return checked

    def _with_sources(self, texts: Sequence[bytes | LedgerError]) -> list[Opened | LedgerError]:
        documents = {text: _parsed(text) for text in texts if isinstance(text, bytes)}
        checked = self._sources(documents.values())

        def opened(text: bytes) -> Opened | LedgerError:
            found = [checked[reference] for reference in documents[text].dependencies]
            sources = [source for source in found if isinstance(source, Source)]
            return next((one for one in found if isinstance(one, LedgerError)), Opened(text, documents[text], sources))

        return [opened(text) if isinstance(text, bytes) else text for text in texts]

    def _store(self, owner: str, texts: Sequence[bytes]) -> list[Opened]:
        """Only what every source still vouches for. It is as old as the oldest of them."""
        sound, now = [one for one in self._with_sources(texts) if isinstance(one, Opened)], self.clock()
        lineages = []
        for one in sound:
            times = [*(source.received_at for source in one.sources), *[now] * isinstance(one.document, Span)]
            lineages.append(Lineage(lineage_of(one.document), min(times, default=None)))
        self.content.put(self.team, owner, [one.text for one in sound], lineages)
        return sound

    def keep(self, run: str, texts: Sequence[bytes]) -> list[str]:
        """Saved results, frozen evidence and judgments. Gives the digests of those that it would not take."""
        kept = {one.text for one in self._store(evidence_owner(run), texts)}
        return [digest(text) for text in texts if text not in kept]

    def deliver(self, run: str, texts: Sequence[bytes]) -> list[str]:
        """The gateway's spans. The first to have a trace and span id keeps it."""
        spans = [(one.text, one.document) for one in self._store(spans_owner(run), texts)]
        rows = [
            (span.trace_id, span.span_id, digest(text), summary_of(span).model_dump_json())
            for text, span in spans
            if isinstance(span, Span)
        ]
        if rows:
            with self.database.transaction() as sql:
                sql.execute(_DELIVERY_TIMEOUT)
                sql.execute(
                    """
                    INSERT INTO evalledger.spans SELECT %s, trace, span, 'gateway', %s, digest, %s, summary
                    FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[]) AS given (trace, span, digest, summary)
                    ON CONFLICT DO NOTHING
                    """,
                    [self.team, spans_owner(run), self.clock(), *map(list, zip(*rows, strict=True))],
                )
        return list(set(map(digest, texts)).difference(name for _, _, name, _ in rows))

    def open(self, run: str, names: Sequence[str]) -> list[Opened | LedgerError]:
        stored = self.content.find(self.team, evidence_owner(run), names)
        return self._with_sources([_text_of(found, "the result, or what it was made from,") for found in stored])
