"""Publishes a bundle: checks a finished run of any length, and appends it to the log as one batch.

A bundle must pass two sets of checks. First come those of any other batch, against this ledger's keys and streams. Then
come all those of `verify`, so a native result is read only once an enrolled host is known to have signed it. The events
are read again for each step in place of being held. Nothing is stored until every check has passed.
"""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO, Protocol

from evalledger_ingestion.admission import streams
from evalledger_ingestion.admission.batches import Admission
from evalledger_ingestion.content.upload import UploadedArchive
from evalledger_ingestion.store import log
from evalledger_ingestion.store.retries import retry_while_none
from evalledger_kernel.canonical import digest, read_versioned
from evalledger_kernel.commands.uploads import check_content
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_kernel.events.clocks import check_not_postdated
from evalledger_kernel.events.envelope import Event, authenticate, read_admitted
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.lifecycle import run_control_stream, run_stream
from evalledger_kernel.history.team_history import History, streams_read_by
from evalledger_kernel.replay import check_decision, check_published_decision
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.api import MAX_WORKFLOW_BYTES, Accepted
from evalledger_schemas.bundle import (
    ARTIFACTS_FOLDER,
    BUNDLE_FORMAT,
    CONTEXT_FILE,
    EVENTS_FILE,
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    WORKFLOW_FILE,
    Manifest,
)
from evalledger_schemas.control import ControlBody
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import GateDecided
from evalledger_schemas.passes import PaidCallBody, PassPlanned


class BundleChecker(Protocol):
    """Verifies a bundle as `evalledger verify` does. It is passed in because it needs the host's result readers."""

    def __call__(self, archive: BinaryIO, team: str, keys: Keyring, adds_events: bool) -> None:
        """Raises if `verify` would refuse the bundle, or if it adds events and its rows cannot be confirmed."""


def _manifest(upload: UploadedArchive) -> Manifest:
    try:
        return read_versioned(Manifest, json.loads(upload.document(MANIFEST_FILE, MAX_MANIFEST_BYTES)), BUNDLE_FORMAT)
    except (ValueError, RecursionError):
        raise RefusedError("malformed", f"{MANIFEST_FILE} is not JSON") from None


def _context_missing(number: int) -> RefusedError:
    return RefusedError(
        "context_missing",
        f"line {number} of {CONTEXT_FILE} is not in this log: another ledger managed or graded the run, "
        "or has its baseline; publish the baseline first, or publish the run ungraded and grade it on this server",
    )


class _MoreStreamsError(Exception):
    """The bundle depends on streams that the snapshot lacks, so the attempt must start again."""


class _Publication:
    """One uploaded bundle, and the attempts to admit it."""

    def __init__(self, admission: Admission, team: str, archive: BinaryIO, check_bundle: BundleChecker) -> None:
        self._admission = admission
        self._team = team
        self._upload = UploadedArchive(archive)
        self._verify = partial(check_bundle, archive, team)
        self._is_verified = False
        self._manifest = _manifest(self._upload)
        document = self._upload.document(WORKFLOW_FILE, MAX_WORKFLOW_BYTES)
        if digest(document) != self._manifest.workflow:
            raise RefusedError("wrong_workflow", f"{WORKFLOW_FILE} is not the version that {MANIFEST_FILE} names")
        self._workflow = PinnedWorkflow.read(document)
        self._upload.index_packed_artifacts()
        self._sizes = self._upload.objects(ARTIFACTS_FOLDER)
        self._run = self._manifest.run
        self._names = {KEYS_STREAM, run_stream(self._run), run_control_stream(self._run)}

    def attempt(self) -> Accepted | None:
        """Checks and stores the bundle, or returns None if it must be tried again.

        That happens if another writer changed one of its streams meanwhile, or if it turns out to depend on more
        streams.
        """
        snapshot = self._admission.snapshot(self._team, self._names)
        history = streams.history_of(self._team, snapshot)
        try:
            self._check_context(snapshot, history)
            known, position, fresh = self._check_events(snapshot, history)
        except _MoreStreamsError:
            return None
        if not self._is_verified:
            self._verify(history.keys, fresh > 0)
            self._is_verified = True
        if not fresh:
            return Accepted(run_id=self._run, position=position, repeated=True)
        content = self._admission.content
        content.put(self._team, definition_owner(self._workflow.digest), [self._workflow.data])
        self._upload.store(content, self._team, run_owner(self._run), ARTIFACTS_FOLDER, self._sizes)
        events = map(read_admitted, islice(self._upload.lines(EVENTS_FILE), known, None))
        size = self._admission.commit(history, self._names, snapshot, events)
        return None if size is None else Accepted(run_id=self._run, position=size + fresh, repeated=False)

    def _require_streams(self, events: Iterable[Event]) -> None:
        """Adds the streams that the events depend on to the next snapshot, and raises if this one lacks any."""
        read = streams_read_by(events)
        if not read <= self._names:
            self._names |= read
            raise _MoreStreamsError

    def _context(self, history: History) -> Iterator[Event]:
        for number, line in enumerate(self._upload.lines(CONTEXT_FILE) if CONTEXT_FILE in self._upload else (), 1):
            try:
                yield authenticate(line, history.keys.find)
            except RefusedError:
                raise _context_missing(number) from None

    def _check_context(self, snapshot: streams.Snapshot, history: History) -> None:
        """Checks that this log already has each event that the bundle gives as context."""
        self._require_streams(self._context(history))
        for number, event in enumerate(self._context(history), 1):
            if not self._admission.position_of(self._team, snapshot, event):
                raise _context_missing(number)

    def _check_events(self, snapshot: streams.Snapshot, history: History) -> tuple[int, int, int]:
        """Checks the bundle's events against the log.

        It returns how many the log already has, the position of the last of those, and how many are new.
        """
        known = last_known = number = 0
        for number, line in enumerate(self._upload.lines(EVENTS_FILE), 1):
            try:
                event = self._of_this_run(authenticate(line, history.keys.find))
                if isinstance(event.body, PassPlanned | GateDecided):
                    self._require_streams([event])
                follows_known = known == number - 1
                if follows_known and (position := self._admission.position_of(self._team, snapshot, event)):
                    known, last_known = number, position
                    continue
                if isinstance(event.body, PaidCallBody):
                    raise RefusedError(
                        "needs_permit", "a paid call needs this ledger's permit; grade against the server"
                    )
                history.apply(event)
                check_not_postdated(event, self._admission.clock())
                check_content(event.body, self._sizes)
                if isinstance(event.body, GateDecided):
                    events_of = partial(self._events_of, snapshot, range(known, number - 1))
                    replay = check_decision(history, event, self._workflow, self._policy, events_of)
                    check_published_decision(event.body, replay)
            except RefusedError as error:
                raise error.at(number) from None
        return known, last_known, number - known

    def _of_this_run(self, event: Event) -> Event:
        header = event.header
        if header.run != self._run or isinstance(event.body, ControlBody):
            raise RefusedError("wrong_run", f"the event is of {header.stream}, not of the bundle's run")
        if header.workflow != self._workflow.digest:
            raise RefusedError("wrong_workflow", f"the event is not of the version in {WORKFLOW_FILE}")
        return event

    def _policy(self, name: str) -> bytes:
        """Reads a later decision's policy, which this ledger stored when that decision was requested."""
        return self._admission.content.read(self._team, definition_owner(name), name)

    def _events_of(self, snapshot: streams.Snapshot, fresh: range, stream: str) -> Iterator[Event]:
        """Yields a stream's events in the log, and then those among the bundle's `fresh` lines, which count from 0."""
        if stream in snapshot or stream not in self._names:
            logged = log.stream_lines(self._admission.database, self._team, stream)
            yield from map(read_admitted, islice(logged, snapshot[stream].seq if stream in snapshot else None))
        for event in map(read_admitted, islice(self._upload.lines(EVENTS_FILE), fresh.start, fresh.stop)):
            if event.header.stream == stream:
                yield event


def publish(admission: Admission, team: str, archive: BinaryIO, check_bundle: BundleChecker) -> Accepted:
    """Admits the bundle in `archive` to the team's log. Publishing it again changes nothing."""
    return retry_while_none(_Publication(admission, team, archive, check_bundle).attempt)
