"""Loads what a decision, or a comparison, reads beside its own run and grading pass."""

from collections.abc import Iterator
from functools import partial

from evalledger_api.operations.ledger import Caller
from evalledger_ingestion.store import log
from evalledger_kernel.decision_streams import streams_to_read
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.governance.gates import GateState, gate_stream
from evalledger_schemas.events import StreamHead
from evalledger_schemas.policy import Policy


def events_of(caller: Caller, stream: str) -> Iterator[Event]:
    """Yields the stored events of one stream, in order."""
    return map(read_admitted, log.stream_lines(caller.ledger.database, caller.team, stream))


def gate_state(caller: Caller, gate: str) -> GateState | None:
    """Returns a gate's present state, or None if nothing has been recorded of it."""
    stream = gate_stream(gate)
    return caller.writer.history([stream]).state(stream, GateState)


def closed_pass(caller: Caller, run: str) -> str | None:
    """Returns the run's selected grading pass, if that has ended and so can no longer change."""
    selected = caller.writer.history([run_stream(run)]).runs[run].selected
    if not selected:
        return None
    state = caller.writer.history([PASSES + selected]).state(PASSES + selected, PassState)
    return selected if state and state.closed else None


def heads_for(caller: Caller, run: str, suite: str, policy: Policy, baseline: str | None) -> list[StreamHead]:
    """Returns the present heads of the other streams that a decision of this run would read."""
    streams = streams_to_read(
        run, suite, policy, baseline, gate_state(caller, policy.name), partial(closed_pass, caller)
    )
    heads = caller.writer.history(streams).heads
    return [heads[stream] for stream in streams if stream in heads]
