"""Signs one pass's stream. Whoever records something waits until it is durable, and documents go before events."""

from collections.abc import Sequence
from decimal import Decimal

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


def _permit(bodies: Sequence[Body]) -> PaidCallStarted | None:
    return body if isinstance(body := bodies[0], PaidCallStarted) else None


def _fares_no_better(other: PaidCallStarted | None, refused: PaidCallStarted) -> bool:
    return (
        other is not None
        and (other.stage, other.settings) == (refused.stage, refused.settings)
        and Decimal(other.reserved_usd or 0) >= Decimal(refused.reserved_usd or 0)
    )


class Journal:
    def __init__(self, host: Host, dispatch: Dispatch, author: Author, head: StreamHead | None) -> None:
        self._clock, self._dispatch, self._author, self._head = host.clock, dispatch, author, head
        self._uploads = Batcher[Sequence[bytes], None](self._upload)
        self._appends = Batcher[Sequence[Body], None](self._send)

    async def keep(self, *documents: bytes) -> None:
        if documents:
            await self._uploads.submit(documents, sum(map(len, documents)))

    async def record(self, *bodies: Body, documents: Sequence[bytes] = ()) -> None:
        """All or none. Raises `NoPermitError` for a call that may not start, and `SourceGoneError` for a document."""
        await self.keep(*documents)
        await self._appends.submit(bodies, 0, is_urgent=_permit(bodies) is not None)

    def append(self, bodies: Sequence[Body]) -> None:
        head, lines, now = self._head, [], self._clock()
        for body in bodies:
            event = self._author.sign(body, head, now)
            head = event.head
            lines.append(event.line)
        self._dispatch.append(lines)
        self._head = head

    def _upload(self, entries: list[Sequence[bytes]]) -> list[Exception | None]:
        gone = set(self._dispatch.grading.keep(self._author.stream, [one for entry in entries for one in entry]))
        return [SourceGoneError() if gone and gone.intersection(map(digest, entry)) else None for entry in entries]

    def _send(self, entries: list[Sequence[Body]]) -> list[Exception | None]:
        answers: list[Exception | None] = [None] * len(entries)
        # Permits go last, so that one refusal speaks for those like it, and after the money that is given back.
        order = sorted(range(len(entries)), key=lambda number: _permit(entries[number]) is not None)
        while due := [(number, body) for number in order if not answers[number] for body in entries[number]]:
            try:
                self.append([body for _, body in due])
                break
            except RefusedError as error:
                rest = due[(error.line or 1) - 1 :]
                if error.code not in (*REMEDIES, SETTINGS_CHANGED) or not (refused := _permit(entries[rest[0][0]])):
                    raise
                for number, _ in rest:
                    if _fares_no_better(_permit(entries[number]), refused):
                        answers[number] = NoPermitError(error.code)
        return answers
