"""Signs and appends control events for a team, deciding them again if another writer gets there first."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalledger_ingestion.admission.batches import Admission
from evalledger_ingestion.content.store import ContentStore
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_ingestion.store.retries import retry_while_none
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.events.envelope import EventAuthor
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.history.team_history import History
from evalledger_schemas.control import ControlBody, LogOpened
from evalledger_schemas.errors import NotAuthorisedError, RefusedError


class EventDraft(NamedTuple):
    """A control event that is still to be signed: by the control key, unless it names another signer."""

    stream: str
    body: ControlBody
    run: str | None = None
    workflow: str | None = None
    signer: Signer | None = None


class WriteResult(NamedTuple):
    """The outcome of a command: a position in the log, and whether anything was appended.

    Without a change, `position` is the log's size, which covers whatever made the change needless.
    """

    position: int
    changed: bool


@dataclass(frozen=True)
class ControlWriter:
    """Reads one team's state, and writes its control events.

    `by` is the principal on whose behalf it acts. `signer_of` finds the private half of a public key.
    """

    admission: Admission
    team: str
    signer_of: Callable[[str], Signer]
    clock: Callable[[], str]
    by: str | None = None

    @property
    def database(self) -> Database:
        return self.admission.database

    @property
    def content(self) -> ContentStore:
        return self.admission.content

    def history(self, names: Iterable[str] = ()) -> History:
        """Returns the present state of the team's keys and of the named streams."""
        return self.admission.history(self.team, names)

    def names_under(self, prefix: str, after: str = "", limit: int | None = None) -> list[str]:
        """Lists, in order, the control streams whose names start with `prefix`. The prefix is left off."""
        query = """
            SELECT stream FROM evalledger.streams
            WHERE team = %s AND stream LIKE 'control/%%' AND stream COLLATE "C" > %s AND stream COLLATE "C" < %s
            ORDER BY stream COLLATE "C" LIMIT %s
        """
        streams = self.database.column(query, [self.team, prefix + after, prefix + "~", limit])
        return [stream.removeprefix(prefix) for stream in streams]

    def size(self) -> int:
        """Returns the number of events in the team's log."""
        with self.database.autocommit() as sql:
            return log.size(sql, self.team)

    def open_log(self, control_key: Signer, log_key: str, recovery_key: str) -> bool:
        """Starts the team's log with these keys. Returns False if the team already has a log."""
        opened = LogOpened(
            origin=f"evalledger/{secrets.token_hex(16)}",
            control_key=control_key.public_key,
            log_key=log_key,
            recovery_key=recovery_key,
        )
        try:
            self.admission.open_log(
                self.team, EventAuthor(control_key, self.team, KEYS_STREAM).sign(opened, None, self.clock()).line
            )
        except RefusedError:
            if self.history().keys.origin is None:
                raise
            return False
        return True

    def record(self, names: Sequence[str], decide: Callable[[History], Sequence[EventDraft]]) -> WriteResult:
        """Appends the events that `decide` returns, together or not at all.

        `decide` sees the team's keys and the named streams, and is called again if another writer changes them
        meanwhile.
        """
        history = self.history(names)

        def attempt() -> WriteResult | None:
            nonlocal history
            drafts = decide(history)
            if not drafts:
                return WriteResult(self.size(), changed=False)
            try:
                receipts = self.admission.append(self.team, self._sign(history, drafts))
            except RefusedError:
                heads_seen = history.heads
                history = self.history(names)
                if history.heads == heads_seen:
                    raise
                return None
            return WriteResult(receipts[-1].position, changed=True)

        return retry_while_none(attempt)

    def record_in(self, stream: str, decide: Callable[[History], Sequence[ControlBody]]) -> WriteResult:
        """Does as `record`, for a decision that reads and extends one stream."""
        return self.record([stream], lambda history: [EventDraft(stream, body) for body in decide(history)])

    def start_stream(self, stream: str, bodies: Sequence[ControlBody]) -> WriteResult:
        """Appends the events, unless the stream already has any."""
        return self.record_in(stream, lambda history: [] if stream in history.heads else bodies)

    def append(self, draft: EventDraft) -> WriteResult:
        """Appends one event, whatever the state of its stream."""
        return self.record([draft.stream], lambda history: [draft])

    def _sign(self, history: History, drafts: Sequence[EventDraft]) -> list[bytes]:
        if history.keys.control_key is None:
            raise NotAuthorisedError("unknown_key", f"team {self.team} has no log")
        heads = dict(history.heads)
        lines = []
        for draft in drafts:
            refuse_secrets(draft.body.model_dump(), "the request")
            signer = draft.signer or self.signer_of(history.keys.control_key)
            author = EventAuthor(signer, self.team, draft.stream, draft.run, draft.workflow)
            event = author.sign(draft.body, heads.get(draft.stream), self.clock())
            heads[draft.stream] = event.head
            lines.append(event.line)
        return lines
