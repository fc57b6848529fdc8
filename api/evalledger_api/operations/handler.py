"""The base of every handler, with the lookups that several of them share."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import ClassVar, Concatenate, ParamSpec, TypeVar

from evalledger_api.operations.ledger import ApiCaller
from evalledger_ingestion.control.writer import WriteResult
from evalledger_ingestion.evidence.store import EvidenceStore
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Sql
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.gate.calibration import calibration_passes
from evalledger_kernel.governance.gates import LABELS, GateState, gate_stream
from evalledger_kernel.replay import streams_to_read
from evalledger_kernel.workflow import PinnedWorkflow, policy_bytes, read_policy
from evalledger_projections import runs
from evalledger_schemas.api import Accepted, LogEntry
from evalledger_schemas.base import Document
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.events import StreamHead
from evalledger_schemas.operations.declaration import ApiGroup
from evalledger_schemas.permissions import Permissions
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import RunView

Result = TypeVar("Result")
State = TypeVar("State", bound=Document)
Rest = ParamSpec("Rest")


def stored_definition(caller: ApiCaller, name: str) -> bytes:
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

    def __init__(self, caller: ApiCaller) -> None:
        self._caller = caller
        self._ledger = caller.ledger
        self._database = caller.ledger.database
        self._writer = caller.writer
        self._content = caller.ledger.content
        self._team = caller.team

    @cached_property
    def _evidence(self) -> EvidenceStore:
        return self._ledger.evidence_store(self._team)

    def _may(self, permissions: Permissions) -> bool:
        return self._caller.permissions.issuperset(permissions)

    def _query(
        self, query: Callable[Concatenate[Sql, str, Rest], Result], /, *positional: Rest.args, **named: Rest.kwargs
    ) -> Result:
        """Runs one query of this team's data."""
        with self._database.autocommit() as sql:
            return query(sql, self._team, *positional, **named)

    def _catch_up(self, position: int | None = None) -> None:
        """Waits for the projections to reach `position`, by default the log's present end."""
        self._ledger.projector.catch_up(self._team, position)

    def _keyring(self) -> Keyring:
        return self._writer.history().keys

    def _state_of(self, stream: str, kind: type[State]) -> State | None:
        """Returns a stream's present state, if it has one of this kind."""
        return self._writer.history([stream]).state(stream, kind)

    def _states_of(self, prefix: str, names: list[str], kind: type[State]) -> list[tuple[str, State]]:
        """Returns each name with the state of its stream under `prefix`. A name with no state is left out."""
        history = self._writer.history(prefix + name for name in names)
        states = ((name, history.state(prefix + name, kind)) for name in names)
        return [(name, state) for name, state in states if state]

    def _names_for_page(self, prefix: str, cursor: str | None, limit: int) -> list[str]:
        """Lists the names under `prefix` for a page, and one more, which shows whether another page follows."""
        return self._writer.names_under(prefix, cursor or "", limit + 1)

    def _run(self, reference: str, position: int | None = None) -> RunView:
        """Finds a run by its id, a prefix of that, or `latest`.

        It catches up first, so that a projector that has fallen behind never shows an old verdict as the present one.
        """
        self._catch_up(position)
        keys = self._keyring()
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
        self._content.put(self._team, definition_owner(name), [document])
        return name

    def _store_workflow(self, workflow: PinnedWorkflow) -> None:
        self._content.put(self._team, definition_owner(workflow.digest), [workflow.data])

    def _accepted(self, run: str, written: WriteResult) -> Accepted:
        self._caller.note_write(written)
        return Accepted(run_id=run, position=written.position, repeated=not written.changed)

    def _events_of(self, stream: str) -> Iterator[Event]:
        return map(read_admitted, log.stream_lines(self._database, self._team, stream))

    def _gate_state(self, gate: str) -> GateState | None:
        return self._state_of(gate_stream(gate), GateState)

    def _closed_pass(self, run: str) -> str | None:
        """Returns the run's selected grading pass, if that has ended and so can no longer change."""
        selected = self._writer.history([run_stream(run)]).runs[run].selected
        state = self._state_of(PASSES + selected, PassState) if selected else None
        return selected if state and state.closed else None

    def _heads_for(self, run: str, suite: str, policy: Policy, baseline: str | None) -> list[StreamHead]:
        """Returns the present heads of the labels, baseline and gate that a decision of this run would read."""
        streams = streams_to_read(run, suite, policy, baseline, self._gate_state(policy.name), self._closed_pass)
        heads = self._writer.history(streams).heads
        return [heads[stream] for stream in streams if stream in heads]

    def _is_tainted(self, run: str) -> bool:
        """Says whether a revoked key signed the run, or any grading pass or decision of it."""
        return self._query(runs.facts_of, run).is_tainted(self._keyring(), with_later=True)

    def _calibration_heads(self, policy: Policy) -> list[StreamHead]:
        """Returns the present heads of the labels and the grading pass of each usable calibration of a policy."""
        found: list[StreamHead] = []
        for name in calibration_passes(policy):
            state = self._state_of(PASSES + name, PassState)
            if state is None or state.phase != "completed" or state.plan.sample is not None:
                continue
            streams = [LABELS + state.run, PASSES + name]
            heads = self._writer.history(streams).heads
            self._catch_up()
            if streams[0] in heads and not self._is_tainted(state.run):
                found += [heads[stream] for stream in streams]
        return found
