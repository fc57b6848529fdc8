"""The base of every handler, and the lookups that several of them share."""

from typing import ClassVar

from evalledger_api.operations.ledger import Caller
from evalledger_ingestion.store import log
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner
from evalledger_kernel.workflow import PinnedWorkflow, policy_bytes, read_policy
from evalledger_projections import runs
from evalledger_schemas.api import LogEntry
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.operations.declaration import ApiGroup
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import RunView


def stored_definition(caller: Caller, name: str) -> bytes:
    """Returns the exact bytes of the workflow version or the policy that has this digest."""
    (found,) = caller.ledger.content.find(caller.team, definition_owner(name), [name])
    if found.presence == "absent":
        raise BadInputError("workflow_not_found", f"workflow version {name} has not been uploaded")
    return b"".join(found.segments)


def log_entry(entry: log.LogLine) -> LogEntry:
    """Returns a stored event as the API gives it. Positions count from 1, and indexes from 0."""
    return LogEntry(index=entry.position - 1, line=entry.line.decode(errors="replace"))


class Handler:
    """Carries out the operations of one `group` for one caller, whose permissions for them have been checked."""

    group: ClassVar[type[ApiGroup]]

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._ledger = caller.ledger
        self._database = caller.ledger.database
        self._writer = caller.writer
        self._team = caller.team

    def _run(self, reference: str, position: int | None = None) -> RunView:
        """Finds a run by its id, a prefix of that, or `latest`.

        It first waits for the projections to reach `position`, by default the log's present end, so that a projector
        that has fallen behind can never show an old verdict as the present one.
        """
        self._ledger.projector.catch_up(self._team, position)
        keys = self._writer.history().keys
        with self._database.snapshot() as sql:
            return runs.find(sql, self._team, keys, reference)

    def _workflow(self, name: str) -> PinnedWorkflow:
        try:
            return PinnedWorkflow.read(stored_definition(self._caller, name))
        except RefusedError as error:
            raise BadInputError("workflow_not_found", f"{name} is not a workflow version: {error.message}") from None

    def _policy(self, name: str) -> Policy:
        """Reads a policy that was stored apart from any workflow version."""
        return read_policy(stored_definition(self._caller, name), name)

    def _store_policy(self, policy: Policy) -> str:
        """Stores a policy apart from any workflow version, and returns its digest."""
        document = policy_bytes(policy)
        name = digest(document)
        self._ledger.content.put(self._team, definition_owner(name), [document])
        return name
