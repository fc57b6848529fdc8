"""Carries out a host's operations for claiming and recording runs.

A host's key is its only credential, and it reads nothing but the work that it was assigned. Any host can open a run on
any workflow version, so having opened one entitles it only to the events that it signed.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import BinaryIO

from evalledger_api.operations.grading_session import GradingSession, abandoning_when_full
from evalledger_api.operations.ledger import Ledger
from evalledger_ingestion.content.upload import UploadedArchive
from evalledger_ingestion.control import hosts, leases, reports, suites
from evalledger_ingestion.control.runs import abandon, destroy_if_erased, state_of
from evalledger_ingestion.store import log
from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.content import SUITE_FILES, definition_owner, run_owner
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.events.keyring import Keyring, check_active
from evalledger_kernel.events.lifecycle import RunState, run_stream
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_projections import runs
from evalledger_schemas.api import Claim, ClaimRequest, Lease
from evalledger_schemas.base import HostScope
from evalledger_schemas.bundle import SUITE_FOLDER, WORKFLOW_FILE
from evalledger_schemas.errors import BadInputError, NotAuthorisedError, RefusedError
from evalledger_schemas.events import Receipt
from evalledger_schemas.grading import ConnectorReports, WorkClaim, WorkClaimRequest
from evalledger_schemas.operations.host import HostApi

_FILES_AT_ONCE = 100


class HostSession(HostApi):
    """The operations of one host, which has shown that it holds the key with the id `host`.

    A route calls its methods, and so does a host in this process. Giving `keys` saves reading the team's keys again.
    """

    def __init__(self, ledger: Ledger, team: str, host: str, keys: Keyring | None = None) -> None:
        self._ledger = ledger
        self.team = team
        self.host = host
        self._writer = ledger.writer(team)
        self._keys = keys

    @cached_property
    def grading(self) -> GradingSession:
        return GradingSession(self._ledger, self.team, self.host)

    def scope(self) -> HostScope:
        enrolled = (self._keys or self._writer.history().keys).enrolled(self.host, self.team)
        check_active(self.host, enrolled.status)
        assert enrolled.scope
        return enrolled.scope

    def note_contact(self) -> None:
        """Notes that the host has been seen."""
        hosts.note_contact(self._writer, self.host)

    def admit(self, lines: Sequence[bytes]) -> list[Receipt]:
        return self._ledger.admission.append(self.team, lines, sender=self.host)

    def append(self, lines: Sequence[bytes]) -> None:
        self.admit(lines)

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        if not owner.startswith(run_owner("")):  # A run begins with its workflow, and a full team may begin none.
            self._ledger.content.require_room(self.team)
        with abandoning_when_full(self._writer, owner):
            self._ledger.content.put(self.team, owner, documents)

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        with abandoning_when_full(self._writer, owner):
            self._ledger.content.put_file(self.team, owner, digest, source)

    def put_workflow(self, document: bytes) -> None:
        workflow = PinnedWorkflow.read(document)
        refuse_secrets(workflow.version.model_dump(exclude_defaults=True), "the workflow")
        self.put(definition_owner(workflow.digest), [document])

    def put_archive(self, run: str, archive: BinaryIO) -> None:
        state = state_of(self._writer, run)
        if state and state.host != self.host:
            raise RefusedError("wrong_host", f"the run belongs to {state.host or 'no host yet'}")
        if state and state.closed:
            raise RefusedError("illegal_transition", f"the run is {state.phase}, and takes no more content")
        upload = UploadedArchive(archive)
        with abandoning_when_full(self._writer, run_stream(run)):
            upload.store(self._ledger.content, self.team, run_owner(run), SUITE_FOLDER, upload.objects(SUITE_FOLDER))
        destroy_if_erased(self._writer, run)

    def earlier_import(self, import_key: str) -> str | None:
        self._ledger.projector.catch_up(self.team)
        with self._ledger.database.transaction() as sql:
            return runs.sealed_import(sql, self.team, import_key, self.host)

    def _check_is_worker(self) -> None:
        scope = self.scope()
        if scope != "managed":
            raise NotAuthorisedError(
                "wrong_host", f"{self.host} is enrolled as a {scope} host; a worker needs the scope managed"
            )
        self.note_contact()  # A server's own worker has no route to do it.

    def claim(self, asked: ClaimRequest) -> Claim | None:
        self._check_is_worker()
        return leases.claim(self._writer, self.host, asked, self._ledger.lease_seconds)

    def claim_work(self, asked: WorkClaimRequest) -> WorkClaim | None:
        self._check_is_worker()
        return leases.claim_work(self._writer, self.host, asked, self._ledger.lease_seconds)

    def report(self, found: ConnectorReports) -> None:
        self._check_is_worker()
        reports.save(self._ledger.database, self.team, found)

    def renew(self, run: str, lease: str) -> Lease:
        self.scope()
        return leases.renew(self._writer, self.host, run, lease, self._ledger.lease_seconds)

    def release(self, run: str, lease: str) -> None:
        leases.release(self._writer, self.host, run, lease)

    def _require_held(self, run: str) -> RunState:
        """Returns the state of an open run that this host records, whether it opened it or was assigned it."""
        state = state_of(self._writer, run)
        if state is None or state.host != self.host or state.closed:
            raise RefusedError("wrong_host", f"run {run} is not assigned to {self.host}")
        return state

    def _assigned_workflow(self, run: str) -> str:
        """Returns the workflow digest of a requested run that is assigned to this host, or raises."""
        state = self._require_held(run)
        if state.request is None:
            raise RefusedError("wrong_host", f"run {run} was not requested, so it is not assigned to {self.host}")
        return state.workflow

    def events(self, run: str) -> Iterator[bytes]:
        self._require_held(run)
        return (line + b"\n" for line in log.stream_lines(self._ledger.database, self.team, run_stream(run)))

    def content(self, run: str, digest: str) -> Iterator[bytes]:
        self._assigned_workflow(run)
        return self._ledger.content.find(self.team, run_owner(run), [digest])[0].segments

    def suite(self, run: str) -> Iterator[bytes]:
        """Returns the run's suite.

        If one of its files was erased, no worker could finish the run, so it is abandoned.
        """
        workflow = self._assigned_workflow(run)
        pinned = PinnedWorkflow.read(self._ledger.content.read(self.team, definition_owner(workflow), workflow))
        try:
            suites.require_files(self._writer, pinned)
        except BadInputError as error:
            if error.code == "content_erased":
                abandon(self._writer, run, "suite_erased")
            raise
        return write_archive(self._suite_members(pinned))

    def _suite_members(self, pinned: PinnedWorkflow) -> Iterator[ArchiveMember]:
        content = self._ledger.content
        yield ArchiveMember.of(WORKFLOW_FILE, pinned.data)
        digests = suites.digests_of(pinned)
        for start in range(0, len(digests), _FILES_AT_ONCE):
            part = digests[start : start + _FILES_AT_ONCE]
            for digest, found in zip(part, content.find(self.team, SUITE_FILES, part), strict=True):
                yield ArchiveMember(archive_name(SUITE_FOLDER, digest), found.size, found.segments)
