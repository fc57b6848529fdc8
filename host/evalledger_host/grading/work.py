"""Does a host's work after a run has its rows: the workflow's grading pass, a later one, or a later decision."""

from collections.abc import Callable
from functools import partial

from evalledger_host.grants.config import HostEnvironment
from evalledger_host.recording.recorder import Recorder, SigningHost, events_of
from evalledger_kernel.events.envelope import EventAuthor
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import PASSES, DecisionState, pinned_pass
from evalledger_kernel.replay import Replay
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.grading import WorkClaim
from evalledger_schemas.operations.host import HostApi
from evalledger_schemas.passes import PassPlanned


def grade_pinned(recorder: Recorder, host_env: HostEnvironment, api: HostApi, is_cancelled: Callable[[], bool]) -> None:
    """Runs the grading pass that the run's workflow names, if it names one.

    An attempt that did not succeed is not graded, because it could not pass the gate.
    """
    plan = recorder.workflow.version.suite.grading
    host, facts = recorder.host, recorder.facts
    has_succeeded = facts.ended and facts.ended.status == "succeeded"
    if not (plan and facts.rows and recorder.state.phase == "measured" and has_succeeded):
        return
    from evalledger_host.grading.passes import GradingPass

    recorder.flush()
    host.progress(f"Grading {facts.rows:,} answers")
    author = EventAuthor(host.signer, host.team, pinned_pass(facts.run), facts.run, facts.workflow)
    GradingPass(host, host_env, api, author, is_cancelled).finish(
        lambda: PassPlanned(stages=api.grading.stages(plan), rows=facts.rows, sample=None, carried_from=None)
    )
    recorder.follow_pass(events_of(api.grading, author.stream, author.stream))


def finish_claimed_work(
    claim: WorkClaim, host: SigningHost, host_env: HostEnvironment, api: HostApi, is_cancelled: Callable[[], bool]
) -> None:
    """Completes a grading pass or a gate decision that this host has claimed."""
    author = EventAuthor(host.signer, host.team, claim.stream, claim.run, claim.workflow)
    ledger = api.grading
    if claim.stream.startswith(PASSES):
        from evalledger_host.grading.passes import GradingPass

        return GradingPass(host, host_env, api, author, is_cancelled).finish()
    asked = DecisionState.model_validate_json(ledger.stream_state(claim.stream).state or "")
    workflow = PinnedWorkflow.read(ledger.definition(claim.stream, claim.workflow))
    read = partial(events_of, ledger, claim.stream)
    replay = Replay(workflow, asked, ledger.definition(claim.stream, asked.policy))
    replay.of(read(run_stream(claim.run)), read(PASSES + asked.pass_id) if asked.pass_id else ())
    replay.read_other_inputs(ledger.inputs(claim.stream, None), read)
    return api.append([author.sign(replay.decision(time=host.clock()), None, host.clock()).line])
