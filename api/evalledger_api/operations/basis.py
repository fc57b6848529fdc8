"""What a decision, or a comparison, reads beside its own run and pass."""

from collections.abc import Iterator

from evalledger_api.operations.ledger import Caller
from evalledger_ingestion.store import log
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.history import run_stream
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.governance.gates import LABELS, GateState, approves_suite_change, gate_stream
from evalledger_projections import runs
from evalledger_schemas.events import StreamHead
from evalledger_schemas.policy import Policy


def events_of(caller: Caller, stream: str) -> Iterator[Event]:
    return map(read_admitted, log.stream_lines(caller.ledger.database, caller.team, stream))


def gate_state(caller: Caller, gate: str) -> GateState | None:
    return caller.plane.history([stream := gate_stream(gate)]).state(stream, GateState)


def is_tainted(caller: Caller, run: str, with_later: bool = True) -> bool:
    keys = caller.plane.history().keys
    with caller.ledger.database.reading() as sql:
        return runs.facts_of(sql, caller.team, run).is_tainted(keys, with_later)


def closed_pass(caller: Caller, run: str) -> str | None:
    """Its selected one, once that can no longer change."""
    selected = caller.plane.history([run_stream(run)]).runs[run].selected
    state = caller.plane.history([PASSES + selected]).state(PASSES + selected, PassState) if selected else None
    return selected if state and state.closed else None


def heads_for(caller: Caller, run: str, suite: str, policy: Policy, baseline: str | None) -> list[StreamHead]:
    """The baseline is the gate's own unless one is given, and is then read with the pass that it was promoted with."""
    gate = gate_state(caller, policy.name)
    promoted = gate.baseline if gate else None
    baseline = baseline or (promoted.run if promoted and promoted.run != run and policy.reads_baseline else None)
    streams = [LABELS + run] * policy.reads_labels
    if baseline:
        graded = promoted.pass_id if promoted and promoted.run == baseline else closed_pass(caller, baseline)
        streams += [
            run_stream(baseline),
            *([PASSES + graded] if graded else []),
            *[LABELS + baseline] * policy.reads_labels,
        ]
        streams += [gate_stream(policy.name)] * approves_suite_change(gate, suite, baseline)
    heads = caller.plane.history(streams).heads
    return [heads[stream] for stream in streams if stream in heads]
