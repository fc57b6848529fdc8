"""Turns one case of an ADK result into a row.

ADK's final status leaves out a metric that was not evaluated, and a metric's own status leaves out such a turn or
rubric. It also calls a case failed when the agent raised. So the final status can fail a row, but never pass one.
"""

from typing import Any

from pydantic.alias_generators import to_snake

from evalledger_host.results.common.native import NativeRow, number_text, whole_number, whole_sum
from evalledger_host.results.common.unit_scores import JudgedScore, outcome_of
from evalledger_host.results.google_adk.models import (
    CaseResult,
    Content,
    EvalStatus,
    Invocation,
    MetricResult,
    Part,
    Usage,
)
from evalledger_schemas.rows import Outcome, Score


def _in_one_spelling(settings: Any) -> Any:
    """Returns settings with their keys in snake case and without their nulls, as ADK may write them either way."""
    if isinstance(settings, list):
        return [_in_one_spelling(item) for item in settings]
    if isinstance(settings, dict):
        return {to_snake(key): _in_one_spelling(item) for key, item in settings.items() if item is not None}
    return settings


def _part(part: Part) -> Any:
    return part.text if part.text is not None else _in_one_spelling(part.inline_data or part.file_data)


def _message(content: Content | None) -> Any:
    """Returns a message's text, or a list of its parts if it has files too. A model's thoughts are left out."""
    parts = [_part(part) for part in (content and content.parts) or [] if not part.thought]
    parts = [part for part in parts if part is not None]
    return "\n".join(parts) if parts and all(isinstance(part, str) for part in parts) else parts or None


def _of_turns(values: list[Any]) -> Any:
    """Returns the value of a case's only turn, or else the list of them."""
    return values[0] if len(values) == 1 else values or None


def _gap(metric: MetricResult, case: CaseResult) -> str | None:
    """Says which part of the case a metric did not grade, if any."""
    if metric.eval_status == EvalStatus.NOT_EVALUATED or metric.score is None:
        return "ADK did not evaluate it; if the metric raised, ADK's log has the error"
    turns = list(enumerate(case.eval_metric_result_per_invocation, 1))
    # These grade the whole conversation, and give their result on its last turn.
    for number, turn in turns[-1:] if "multi_turn_" in metric.metric_name else turns:
        for result in turn.eval_metric_results or []:
            if result.metric_name != metric.metric_name:
                continue
            if result.eval_status == EvalStatus.NOT_EVALUATED:
                return f"ADK did not evaluate turn {number}"
            if result.unscored_rubrics:
                return f"the rubric `{result.unscored_rubrics[0]}` has no score in turn {number}"
    return f"the rubric `{metric.unscored_rubrics[0]}` has no score" if metric.unscored_rubrics else None


def _score(metric: MetricResult, case: CaseResult) -> JudgedScore:
    """Returns a metric's score. One that covers only part of the case is unknown, whatever ADK made of it."""
    value = number_text(metric.score)
    if metric.eval_status == EvalStatus.INFORMATIONAL:
        return JudgedScore(Score(value=value, passed=None))
    if gap := _gap(metric, case):
        return JudgedScore(Score(value=None, passed=None), gap)
    return JudgedScore(Score(value=value, passed=metric.eval_status == EvalStatus.PASSED))


def _deciding(case: CaseResult) -> list[str]:
    metrics = case.overall_eval_metric_results
    return sorted(metric.metric_name for metric in metrics if metric.eval_status != EvalStatus.INFORMATIONAL)


def _agent_error(case: CaseResult) -> str | None:
    """Says why the agent gave no answer: it raised, or a turn ended on a model's error."""
    last_events = {event.invocation_id: event for event in case.session_events}
    has_no_turns = not case.eval_metric_result_per_invocation
    graded_turns = {turn.actual_invocation.invocation_id for turn in case.eval_metric_result_per_invocation}
    for turn, event in last_events.items():
        is_silent = _message(event.content) is None
        if (has_no_turns or turn in graded_turns) and is_silent and (event.error_message or event.error_code):
            return event.error_message or event.error_code
    if has_no_turns and not case.overall_eval_metric_results and case.final_eval_status == EvalStatus.FAILED:
        return "the agent gave no answer; ADK's log has the error"
    return None


def _judge(case: CaseResult) -> tuple[Outcome, str | None, dict[str, Score]]:
    """Returns a row's outcome, the reason for it, and its scores."""
    if error := _agent_error(case):
        return "errored", error, {}
    judged = {metric.metric_name: _score(metric, case) for metric in case.overall_eval_metric_results}
    outcome, detail = outcome_of(judged, _deciding(case))
    if outcome == "passed" and case.final_eval_status != EvalStatus.PASSED:
        outcome = "failed" if case.final_eval_status == EvalStatus.FAILED else "unscored"
        detail = f"ADK's final status is {case.final_eval_status.name}"
    return outcome, detail, {name: one.score for name, one in judged.items()}


def _grader(metric: MetricResult) -> Any:
    settings = {"metric_name", "threshold", "criterion", "judge_model_options", "custom_function_path"}
    return _in_one_spelling(metric.model_dump(include=settings))


def _usage(case: CaseResult, turns: list[Invocation]) -> list[Usage]:
    """Returns the usage of each of the agent's calls to a model. Older versions have it only in the session."""
    turn_ids = {turn.invocation_id for turn in turns}
    in_turns = [event.usage_metadata for turn in turns for event in turn.events if event.usage_metadata]
    in_session = [event.usage_metadata for event in case.session_events if event.invocation_id in turn_ids]
    return max(in_turns, [usage for usage in in_session if usage], key=len)


def _input(case: CaseResult, actual: list[Invocation], expected: list[Invocation]) -> Any:
    """Returns what the user said. A simulated user improvises, so only its opening belongs to the case."""
    if not actual:
        return _of_turns([_message(event.content) for event in case.session_events if event.author == "user"])
    return _of_turns([_message(turn.user_content) for turn in expected or actual[:1]])


def row_of(case: CaseResult) -> NativeRow:
    turns = case.eval_metric_result_per_invocation
    actual = [turn.actual_invocation for turn in turns]
    expected = [turn.expected_invocation for turn in turns if turn.expected_invocation]
    outcome, detail, scores = _judge(case)
    graders = {metric.metric_name: _grader(metric) for metric in case.overall_eval_metric_results}
    usage = _usage(case, actual)
    tool_calls = [call for turn in actual for call in turn.tool_calls()]
    return NativeRow(
        name=case.eval_id or None,
        input=_input(case, actual, expected),
        output=_of_turns([_message(turn.final_response) for turn in actual]),
        expected=_of_turns([_message(turn.final_response) for turn in expected]),
        case_settings=[[turn.tool_calls(), _in_one_spelling(turn.rubrics or [])] for turn in expected],
        # The set's id is no part of the case: ADK makes up a new one whenever it reads an old test file.
        metadata={"eval_set_id": case.eval_set_id} | ({"tool_calls": tool_calls} if tool_calls else {}),
        run_tags={"eval_set": case.eval_set_id},
        twin_key=case.eval_set_id,
        outcome=outcome,
        detail=detail,
        scores=scores,
        configured_scores=scores,
        grader=[graders[name] for name in _deciding(case)],
        score_graders=graders,
        input_tokens=whole_sum(
            count for call in usage for count in (call.prompt_token_count, call.tool_use_prompt_token_count or 0)
        ),
        output_tokens=whole_sum(
            count for call in usage for count in (call.candidates_token_count, call.thoughts_token_count or 0)
        ),
        latency_ms=whole_sum(whole_number(turn.duration, 1000) for turn in actual),
    )
