"""Signs and appends the events of one grading pass, and stores its documents.

A caller waits until what it records is durable. Documents are stored before the events that name them.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal

from evalledger_host.grading.batcher import Batcher
from evalledger_kernel.canonical import digest
from evalledger_kernel.events.envelope import EventAuthor
from evalledger_kernel.events.grading_settings import REMEDIES
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import Body, StreamHead
from evalledger_schemas.operations.host import HostApi
from evalledger_schemas.passes import PaidCallStarted

SETTINGS_CHANGED = "settings_changed"


class NoPermitError(Exception):
    """The ledger refused a permit, which is the event that must be in the log before a paid call starts."""

    def __init__(self, code: str) -> None:
        self.code = code


class SourceGoneError(ExecutionError):
    """Something that a piece of evidence was made from is missing, erased or altered."""

    def __init__(self, reason: str | None = None) -> None:
        super().__init__("evidence_unavailable", reason or "one of its sources can no longer be read")


def _permit(bodies: Sequence[Body]) -> PaidCallStarted | None:
    """Returns the permit that a group of events starts with, if it does."""
    first = bodies[0]
    return first if isinstance(first, PaidCallStarted) else None


def _would_be_refused_too(other: PaidCallStarted | None, refused: PaidCallStarted) -> bool:
    return (
        other is not None
        and (other.stage, other.settings) == (refused.stage, refused.settings)
        and Decimal(other.reserved_usd or 0) >= Decimal(refused.reserved_usd or 0)
    )


class PassWriter:
    """Writes one grading pass's stream, batching the events and documents of concurrent executions."""

    def __init__(self, clock: Callable[[], str], api: HostApi, author: EventAuthor, head: StreamHead | None) -> None:
        self._clock = clock
        self._api = api
        self._author = author
        self._head = head
        self._uploads = Batcher[Sequence[bytes], None](self._upload)
        self._appends = Batcher[Sequence[Body], None](self._send)

    async def keep(self, *documents: bytes) -> None:
        """Stores protected documents. Raises `SourceGoneError` if the source of one is gone."""
        if documents:
            await self._uploads.submit(documents, sum(map(len, documents)))

    async def record(self, *bodies: Body, documents: Sequence[bytes] = ()) -> None:
        """Stores the documents, and then appends all of the events or none.

        Raises `NoPermitError` for a call that may not start, and `SourceGoneError` for a document whose source is gone.
        """
        await self.keep(*documents)
        await self._appends.submit(bodies, 0, is_urgent=_permit(bodies) is not None)

    def append(self, bodies: Sequence[Body]) -> None:
        """Signs and appends events at once, blocking until they are durable."""
        head = self._head
        now = self._clock()
        lines = []
        for body in bodies:
            event = self._author.sign(body, head, now)
            head = event.head
            lines.append(event.line)
        self._api.append(lines)
        self._head = head

    def _upload(self, entries: list[Sequence[bytes]]) -> list[Exception | None]:
        documents = [document for entry in entries for document in entry]
        gone = set(self._api.grading.store_evidence(self._author.stream, documents))
        return [SourceGoneError() if gone and gone.intersection(map(digest, entry)) else None for entry in entries]

    def _send(self, entries: list[Sequence[Body]]) -> list[Exception | None]:
        """Appends a batch, dropping the permits that the ledger refuses. Returns each entry's error, or None."""
        answers: list[Exception | None] = [None] * len(entries)
        # Permits go last: after the events that release funds, and so that one refusal covers the permits like it.
        order = sorted(range(len(entries)), key=lambda number: _permit(entries[number]) is not None)
        while due := [(number, body) for number in order if not answers[number] for body in entries[number]]:
            try:
                self.append([body for _, body in due])
                break
            except RefusedError as error:
                rest = due[(error.line or 1) - 1 :]
                if error.code not in (*REMEDIES, SETTINGS_CHANGED):
                    raise
                refused = _permit(entries[rest[0][0]])
                if refused is None:
                    raise
                for number, _ in rest:
                    if _would_be_refused_too(_permit(entries[number]), refused):
                        answers[number] = NoPermitError(error.code)
        return answers
