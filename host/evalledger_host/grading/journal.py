"""Signs one pass's stream. Whoever records something waits until it is durable, and documents go before events."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from evalledger_host.grading.batcher import Batcher
from evalledger_host.ledger import Dispatch
from evalledger_host.recording.recorder import Host
from evalledger_kernel.canonical import digest
from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import Author
from evalledger_kernel.events.team import REMEDIES
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.events import Body, StreamHead
from evalledger_schemas.passes import PaidCallStarted

SETTINGS_CHANGED = "settings_changed"


class NoPermitError(Exception):
    def __init__(self, code: str) -> None:
        self.code = code


class SourceGoneError(ExecutionError):
    def __init__(self, reason: str | None = None) -> None:
        super().__init__("evidence_unavailable", reason or "one of its sources can no longer be read")


class _Entry(NamedTuple):
    bodies: Sequence[Body]
    documents: Sequence[bytes]

    @property
    def permit(self) -> PaidCallStarted | None:
        return body if isinstance(body := self.bodies[0], PaidCallStarted) else None


def _fares_no_better(other: PaidCallStarted | None, refused: PaidCallStarted) -> bool:
    return (
        other is not None
        and (other.stage, other.settings) == (refused.stage, refused.settings)
        and Decimal(other.reserved_usd or 0) >= Decimal(refused.reserved_usd or 0)
    )


class Journal:
    def __init__(self, host: Host, dispatch: Dispatch, author: Author, head: StreamHead | None) -> None:
        self._clock, self._dispatch, self._author, self._head = host.clock, dispatch, author, head
        self._batcher = Batcher[_Entry, None](self._send)

    async def record(self, *bodies: Body, documents: Sequence[bytes] = ()) -> None:
        """All or none. Raises `NoPermitError` for a call that may not start, and `SourceGoneError` for a document."""
        await self._batcher.submit(_Entry(bodies, documents), sum(map(len, documents)))

    def append(self, bodies: Sequence[Body]) -> None:
        head, lines, now = self._head, [], self._clock()
        for body in bodies:
            event = self._author.sign(body, head, now)
            head = event.head
            lines.append(event.line)
        self._dispatch.append(lines)
        self._head = head

    def _send(self, entries: list[_Entry]) -> list[Exception | None]:
        documents = [document for entry in entries for document in entry.documents]
        gone = set(self._dispatch.grading.keep(self._author.stream, documents) if documents else ())
        answers: list[Exception | None] = [
            SourceGoneError() if gone and gone.intersection(map(digest, entry.documents)) else None for entry in entries
        ]
        # Permits go last, so that one refusal speaks for those like it, and after the money that is given back.
        order = sorted(range(len(entries)), key=lambda number: entries[number].permit is not None)
        while due := [(number, body) for number in order if not answers[number] for body in entries[number].bodies]:
            try:
                self.append([body for _, body in due])
                break
            except RefusedError as error:
                rest = due[(error.line or 1) - 1 :]
                if error.code not in (*REMEDIES, SETTINGS_CHANGED) or not (refused := entries[rest[0][0]].permit):
                    raise
                for number, _ in rest:
                    if _fares_no_better(entries[number].permit, refused):
                        answers[number] = NoPermitError(error.code)
        return answers
