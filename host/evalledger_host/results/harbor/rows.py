"""Turns a Harbor trial into a row. A trial may have a reward beside an exception, and then the exception decides."""

from evalledger_host.results.common.durations import milliseconds_between
from evalledger_host.results.common.native import NativeRow, NativeVariantParts, RowIdentity, price, whole_sum
from evalledger_host.results.common.unit_scores import JudgedScore, judge_score, outcome_of
from evalledger_host.results.harbor.models import Step, Timing, Trial, Usage
from evalledger_schemas.rows import Outcome
from evalledger_schemas.workflow import PinnedRunner

_MAIN_REWARD = "reward"
# The agent used up what it was allowed or declined the task, and the verifier then judged what it had done.
_JUDGED_ALL_THE_SAME = (
    "AgentTimeoutError",
    "ContextLengthExceededError",
    "ContextWindowExceededError",
    "OutputLengthExceededError",
    "OutputTokenExceededError",
    "AgentSafetyRefusalError",
)


def _judge(trial: Trial, settings: PinnedRunner) -> tuple[Outcome, str | None, dict[str, JudgedScore]]:
    """Returns a trial's outcome, the reason for it, and its rewards as scores."""
    raised = [step.exception_info for step in (trial, *(trial.step_results or [])) if step.exception_info]
    notes = [f"{one.exception_type}: {one.exception_message}" for one in raised]
    rewards = trial.verifier_result.rewards if trial.verifier_result else None
    has_a_fault = any(one.exception_type not in _JUDGED_ALL_THE_SAME for one in raised)
    if has_a_fault or (raised and not (rewards and trial.reward_valid)):
        return "errored", "\n".join(notes), {}
    if not rewards:
        return "unscored", "the verifier gave no reward", {}
    scores = {name: judge_score(value, settings.pass_at) for name, value in rewards.items()}
    deciding = settings.scorer_names or ([_MAIN_REWARD] if _MAIN_REWARD in scores else list(scores))
    outcome, detail = outcome_of(scores, deciding)
    return outcome, "\n".join(filter(None, [detail, *notes])) or None, scores


def trial_row(trial: Trial, settings: PinnedRunner, job_had_retries: bool) -> NativeRow:
    """Returns a trial's row. Harbor keeps no cost of a try that it repeated, and does not say whose try it was."""
    outcome, detail, scores = _judge(trial, settings)
    steps: list[Step] = trial.step_results if trial.step_results and not trial.agent_result else [trial]
    usage = [step.agent_result or Usage() for step in steps]
    timings = [step.agent_execution or Timing() for step in steps]
    agent = trial.config.agent.model_dump()
    agent_label = " on ".join(filter(None, [trial.agent_info.name, trial.config.agent.model_name]))
    verifier = {"verifier": trial.config.verifier.model_dump(), "passAt": settings.pass_at}
    return NativeRow(
        name=trial.task_name,
        input=trial.task_name,
        output=None,
        outcome=outcome,
        detail=detail,
        case_settings=trial.task_checksum,
        metadata={"dataset": trial.source, "trial": trial.trial_name},
        tags={"dataset": trial.source},
        variant_names=[agent_label, trial.agent_info.name or "", trial.config.agent.model_name or ""],
        variant=[trial.source, agent],
        variant_label=f"{trial.source}, {agent_label}" if trial.source else agent_label,
        variant_parts=NativeVariantParts(model=agent, prompt=trial.source),
        identity=RowIdentity(case=trial.trial_name, trial=trial.trial_name),
        scores={name: judged.score for name, judged in scores.items()},
        configured_scores=scores,
        grader=verifier | {"scorers": settings.scorer_names},
        score_graders=dict.fromkeys(scores, verifier),
        prices=[*(price(one.cost_usd) for one in usage), *([None] if job_had_retries else [])],
        input_tokens=whole_sum(one.n_input_tokens for one in usage),
        output_tokens=whole_sum(one.n_output_tokens for one in usage),
        latency_ms=whole_sum(milliseconds_between(one.started_at, one.finished_at) for one in timings),
    )
