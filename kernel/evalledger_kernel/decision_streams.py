"""Chooses the streams that a decision, or a comparison, reads beside its own run and grading pass."""

from collections.abc import Callable

from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import PASSES
from evalledger_kernel.governance.gates import LABELS, GateState, approves_suite_change, gate_stream
from evalledger_schemas.policy import Policy


def streams_to_read(
    run: str,
    suite: str,
    policy: Policy,
    baseline: str | None,
    gate: GateState | None,
    closed_pass_of: Callable[[str], str | None],
) -> list[str]:
    """Lists the streams in the order in which they are read: the run's labels, the baseline's, then the gate's.

    The baseline is the gate's own unless one is given. The gate's own is read with the grading pass that it was
    promoted with, and any other with its selected one.
    """
    promoted = gate.baseline if gate else None
    if not baseline and promoted and promoted.run != run and policy.reads_baseline:
        baseline = promoted.run
    streams = [LABELS + run] if policy.reads_labels else []
    if not baseline:
        return streams
    streams.append(run_stream(baseline))
    grading_pass = promoted.pass_id if promoted and promoted.run == baseline else closed_pass_of(baseline)
    if grading_pass:
        streams.append(PASSES + grading_pass)
    if policy.reads_labels:
        streams.append(LABELS + baseline)
    if approves_suite_change(gate, suite, baseline):
        streams.append(gate_stream(policy.name))
    return streams
