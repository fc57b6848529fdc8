"""The three things that a host does after a run's rows: the pass that it pins, a later pass, and a later decision."""

from collections.abc import Callable
from functools import partial

from evalledger_host.grants.config import Authority
from evalledger_host.ledger import Dispatch
from evalledger_host.recording.recorder import Host, Recorder, events_of
from evalledger_kernel.events.envelope import Author
from evalledger_kernel.events.history import run_stream
from evalledger_kernel.events.work import PASSES, DecisionState, pinned_pass
from evalledger_kernel.gate.replay import Replay
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.grading import WorkClaim
from evalledger_schemas.passes import PassPlanned


def grade_pinned(
    recorder: Recorder, authority: Authority, dispatch: Dispatch, is_cancelled: Callable[[], bool]
) -> None:
    """Nothing is paid to grade an attempt that did not succeed: it could not pass."""
    plan, host, facts = recorder.workflow.version.suite.grading, recorder.host, recorder.facts
    if not (
        plan and facts.rows and recorder.state.phase == "measured" and facts.ended and facts.ended.status == "succeeded"
    ):
        return
    from evalledger_host.grading.passes import Pass

    recorder.flush()
    host.progress(f"Grading {facts.rows:,} answers")
    author = Author(host.signer, host.team, pinned_pass(facts.run), facts.run, facts.workflow)
    Pass(host, authority, dispatch, author, is_cancelled).finish(
        lambda: PassPlanned(stages=dispatch.grading.stages(plan), rows=facts.rows, sample=None, carried_from=None)
    )
    recorder.follow_pass(events_of(dispatch.grading, author.stream, author.stream))


def finish_work(
    claim: WorkClaim, host: Host, authority: Authority, dispatch: Dispatch, is_cancelled: Callable[[], bool]
) -> None:
    author, ledger = Author(host.signer, host.team, claim.stream, claim.run, claim.workflow), dispatch.grading
    if claim.stream.startswith(PASSES):
        from evalledger_host.grading.passes import Pass

        return Pass(host, authority, dispatch, author, is_cancelled).finish()
    asked = DecisionState.model_validate_json(ledger.standing(claim.stream).state or "")
    workflow = PinnedWorkflow.read(ledger.definition(claim.stream, claim.workflow))
    read = partial(events_of, ledger, claim.stream)
    replay = Replay(workflow, asked, ledger.definition(claim.stream, asked.policy))
    replay.of(read(run_stream(claim.run)), read(PASSES + asked.pass_id) if asked.pass_id else ())
    replay.read_also(ledger.inputs(claim.stream, None), read)
    return dispatch.append([author.sign(replay.decision(), None, host.clock()).line])
