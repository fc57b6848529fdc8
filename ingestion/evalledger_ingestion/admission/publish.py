"""Admits a sealed bundle of any length as one batch.

It takes the checks and the commit of any other batch, but reads its events twice in place of holding them.
Nothing is stored until every check has passed.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from evalledger_ingestion.admission import streams
from evalledger_ingestion.admission.admit import Admission, check_content
from evalledger_ingestion.content.upload import Upload
from evalledger_ingestion.store import log
from evalledger_kernel.canonical import digest, read_versioned
from evalledger_kernel.content import definition_owner, named_content, run_owner
from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import Event, authenticate, read_admitted
from evalledger_kernel.events.history import History, run_control_stream, run_stream, streams_read_by
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_kernel.gate.replay import Replay
from evalledger_kernel.workflow import MAX_WORKFLOW_BYTES, PinnedWorkflow
from evalledger_schemas.api import Accepted
from evalledger_schemas.bundle import (
    ARTIFACTS_FOLDER,
    CONTEXT_FILE,
    EVENTS_FILE,
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    WORKFLOW_FILE,
    Manifest,
)
from evalledger_schemas.control import ControlBody
from evalledger_schemas.events import GateDecided
from evalledger_schemas.passes import PaidCallBody, PassPlanned


def _manifest(upload: Upload) -> Manifest:
    try:
        return read_versioned(Manifest, json.loads(upload.document(MANIFEST_FILE, MAX_MANIFEST_BYTES)))
    except (ValueError, RecursionError):
        raise RefusedError("malformed", f"{MANIFEST_FILE} is not JSON") from None


def _from_elsewhere(number: int) -> RefusedError:
    return RefusedError(
        "context_missing",
        f"line {number} of {CONTEXT_FILE} is not in this log: another ledger managed or graded the run, "
        "or has its baseline; publish that first, or this ungraded, and grade against this server",
    )


class _MoreStreamsError(Exception):
    pass


class _Publication:
    def __init__(self, admission: Admission, team: str, upload: Upload) -> None:
        self._admission, self._team, self._upload = admission, team, upload
        self._manifest = _manifest(upload)
        if digest(document := upload.document(WORKFLOW_FILE, MAX_WORKFLOW_BYTES)) != self._manifest.workflow:
            raise RefusedError("wrong_workflow", f"{WORKFLOW_FILE} is not the version that {MANIFEST_FILE} names")
        self._workflow = PinnedWorkflow.read(document)
        self._sizes = upload.objects(ARTIFACTS_FOLDER)
        self._run = self._manifest.run
        self._names = {KEYS_STREAM, run_stream(self._run), run_control_stream(self._run)}

    def attempt(self) -> Accepted | None:
        """None if another writer moved one of its streams meanwhile, or if it turns out to have more of them."""
        snapshot = self._admission.snapshot(self._team, self._names)
        history = streams.history_of(self._team, snapshot)
        try:
            self._check_context(snapshot, history)
            known, position, fresh = self._check_events(snapshot, history)
        except _MoreStreamsError:
            return None
        if not fresh:
            return Accepted(run_id=self._run, position=position, repeated=True)
        content = self._admission.content
        content.put(self._team, definition_owner(self._workflow.digest), [self._workflow.data])
        self._upload.store(content, self._team, run_owner(self._run), ARTIFACTS_FOLDER, self._sizes)
        events = map(read_admitted, islice(self._upload.lines(EVENTS_FILE), known, None))
        size = self._admission.commit(history, self._names, snapshot, events)
        return None if size is None else Accepted(run_id=self._run, position=size + fresh, repeated=False)

    def _logged(self, stream: str) -> Iterator[Event]:
        return map(read_admitted, log.stream_lines(self._admission.database, self._team, stream))

    def _hold(self, events: Iterable[Event]) -> None:
        if not (read := streams_read_by(events)) <= self._names:
            self._names |= read
            raise _MoreStreamsError

    def _context(self, history: History) -> Iterator[Event]:
        for number, line in enumerate(self._upload.lines(CONTEXT_FILE) if CONTEXT_FILE in self._upload else (), 1):
            try:
                yield authenticate(line, history.keys.find)
            except RefusedError:
                raise _from_elsewhere(number) from None

    def _check_context(self, snapshot: streams.Snapshot, history: History) -> None:
        self._hold(self._context(history))
        for number, event in enumerate(self._context(history), 1):
            if not self._admission.position_of(self._team, snapshot, event):
                raise _from_elsewhere(number)

    def _check_events(self, snapshot: streams.Snapshot, history: History) -> tuple[int, int, int]:
        """Counts the events that the log already has, gives the last one's position, and counts the others."""
        replay, unnamed, known, last_known, number = (
            Replay(self._workflow, events_of=self._logged),
            set(self._sizes),
            0,
            0,
            0,
        )
        counts: Counter[str] = Counter()
        for number, line in enumerate(self._upload.lines(EVENTS_FILE), 1):
            try:
                event = self._of_this_run(authenticate(line, history.keys.find), counts)
                if isinstance(event.body, PassPlanned | GateDecided):
                    self._hold([event])
                if known == number - 1 and (position := self._admission.position_of(self._team, snapshot, event)):
                    known, last_known = number, position
                elif isinstance(event.body, PaidCallBody):
                    raise RefusedError(
                        "needs_permit", "a paid call needs this ledger's permit; grade against the server"
                    )
                else:
                    history.apply(event)
                    check_content(event, self._sizes)
                if not (replay.facts and replay.facts.sealed):
                    replay.follow(event)
            except RefusedError as error:
                raise error.at(number) from None
            unnamed.difference_update(named_content(event.body))
        if not (replay.facts and replay.facts.sealed):
            raise RefusedError("not_sealed", f"{EVENTS_FILE} ends at line {number}, before workflow.completed")
        present = {name for name, presence in self._manifest.artifacts.items() if presence == "present"}
        if self._manifest.team != self._team or unnamed or present != set(self._sizes):
            raise RefusedError("manifest_mismatch", f"the events, the artifacts and {MANIFEST_FILE} do not agree")
        return known, last_known, number - known

    def _of_this_run(self, event: Event, counts: Counter[str]) -> Event:
        header = event.header
        if header.run != self._run or isinstance(event.body, ControlBody):
            raise RefusedError("wrong_run", f"the event is of {header.stream}, not of the bundle's run")
        if header.workflow != self._workflow.digest:
            raise RefusedError("wrong_workflow", f"the event is not of the version in {WORKFLOW_FILE}")
        counts[header.stream] += 1
        if header.seq != (number := counts[header.stream]):
            raise RefusedError("sequence_gap", f"{header.stream} needs event {number} next, not {header.seq}")
        return event


def publish(admission: Admission, team: str, upload: Upload) -> Accepted:
    publication = _Publication(admission, team, upload)
    while (accepted := publication.attempt()) is None:
        pass
    return accepted
