"""Turns one Promptfoo result into a row: which case it is, in which variant, and under which grader."""

import re
from typing import Any

from evalledger_host.results.common.native import NativeRow, NativeVariantParts, as_list, field_of, price, whole_number
from evalledger_host.results.promptfoo import grades
from evalledger_host.results.promptfoo.assertion_types import COMPUTED, JUDGED, base_type, mark_unwatched
from evalledger_host.results.promptfoo.executed_run import ExecutedRun
from evalledger_host.results.promptfoo.models import GradingResult, PromptfooResult, PromptfooTest, ProviderResponse

# What Promptfoo calls a test from a file that does not describe it.
_POSITION = re.compile(r"Row #\d+")
# Promptfoo labels a prompt from a file with its path, and then its text.
_PROMPT_FILE = re.compile(r"(\S+\.\w+): ")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RUNTIME_VARIABLES = ("_conversation", "__evalId", "__evalStepId", "__repeatIndex")
_PROVIDER_SETTINGS = {"id", "label", "config", "prompts", "transform", "delay", "env", "inputs"}
_PROVIDER_KINDS = {"text", "embedding", "classification", "moderation"}


def _name(test: PromptfooTest) -> str | None:
    name = "" if test.description is None else str(test.description)
    return name if name and not _POSITION.fullmatch(name) else None


def _input(test: PromptfooTest) -> dict[str, Any]:
    """Returns the test's variables, without what Promptfoo makes anew in each run."""
    transform = str(field_of(test.options, "transformVars"))
    makes_uuids = "uuid" in transform.lower()
    variables = {}
    for name, value in (test.vars or {}).items():
        is_generated = name == "sessionId" or (makes_uuids and re.search(rf"\b{re.escape(name)}\W?:", transform))
        if name not in _RUNTIME_VARIABLES:
            variables[name] = _UUID.sub("<uuid>", value) if is_generated and isinstance(value, str) else value
    return variables


def _judge_settings(provider: Any) -> Any:
    """Returns a judge's settings. One that Promptfoo has loaded is written with all its state, which is left out."""
    if not isinstance(provider, dict) or ("id" in provider and provider.keys() <= _PROVIDER_SETTINGS):
        return provider
    if provider.keys() <= _PROVIDER_KINDS:
        return {kind: _judge_settings(one) for kind, one in provider.items()}
    return {key: provider.get(key) for key in ("id", "label", "model", "modelName", "providerId", "config")}


def _without_judge_state(assertion: Any) -> Any:
    """Returns an assertion with each judge in it reduced to its settings."""
    if not isinstance(assertion, dict):
        return assertion
    cleaned = dict(assertion)
    if "provider" in cleaned:
        cleaned["provider"] = _judge_settings(cleaned["provider"])
    if "assert" in cleaned:
        cleaned["assert"] = _expected(cleaned["assert"])
    return cleaned


def _expected(assertions: Any) -> Any:
    return list(map(_without_judge_state, assertions)) if isinstance(assertions, list) else assertions


def _flattened(assertions: Any) -> list[Any]:
    flat = []
    for assertion in as_list(assertions):
        flat.append(assertion)
        if members := field_of(assertion, "assert"):
            flat += _flattened(members)
    return flat


def _shared_settings(test: PromptfooTest, assertions: list[Any]) -> dict[str, Any]:
    """Returns the test's options that bear on these assertions."""
    if not test.options:
        return {}
    settings = {name: field_of(test.options, name) for name in ("transform", "postprocess")}
    kinds = {base_type(assertion) for assertion in _flattened(assertions)}
    if kinds - COMPUTED - {"assert-set"}:
        settings |= {name: field_of(test.options, name) for name in ("rubricPrompt", "factuality")}
        settings["provider"] = _judge_settings(field_of(test.options, "provider"))
    return {name: value for name, value in settings.items() if value is not None}


def _file_digests(executed_run: ExecutedRun | None, *settings: Any) -> dict[str, Any]:
    """Returns the digests of the files that the settings name. Only an executed run has them."""
    digests = executed_run.digests(list(settings)) if executed_run else None
    return {"files": digests} if digests else {}


def _grader(test: PromptfooTest, executed_run: ExecutedRun | None) -> dict[str, Any]:
    """Returns the settings, beyond its assertions, that decide a test's outcome."""
    # Promptfoo may have made its path absolute.
    scoring_function = test.scoring_function and re.sub(r"^file://(.*[/\\])?", "", str(test.scoring_function))
    own = {"threshold": test.threshold, "assertScoringFunction": scoring_function}
    shared = _shared_settings(test, as_list(test.assertions))
    return shared | own | _file_digests(executed_run, test.assertions, shared, test.scoring_function)


def _score_grader(test: PromptfooTest, name: str, executed_run: ExecutedRun | None) -> dict[str, Any]:
    """Returns the settings that decide one named score. A score that no assertion names may come from any of them."""
    if not (test.options or executed_run):  # Nothing else adds to an assertion's own settings.
        return {}
    own = [assertion for assertion in _flattened(test.assertions) if grades.metric_of(assertion, test) == name]
    assertions = own or as_list(test.assertions)
    shared = _shared_settings(test, assertions)
    return shared | _file_digests(executed_run, assertions, shared)


def _used_a_judge(grading: GradingResult) -> bool:
    tokens = grading.tokens_used
    if (tokens and (tokens.total or tokens.num_requests)) or grading.setting("provider"):
        return True
    return base_type(grading.assertion) in JUDGED or any(map(_used_a_judge, grading.components))


def _variant_names(result: PromptfooResult, provider: str, prompt: str) -> list[str]:
    """Returns the provider's label and id, and the prompt's label and file."""
    from_a_file = _PROMPT_FILE.match(prompt)
    provider_id = (result.provider and result.provider.id) or ""
    return [provider, provider_id, prompt, from_a_file[1] if from_a_file else ""]


def row_of(result: PromptfooResult, place: int, executed_run: ExecutedRun | None = None) -> NativeRow:
    """Returns the row of a result. `place` is the result's index in its file."""
    if executed_run and not executed_run.was_watched and result.grading_result:
        mark_unwatched(result.grading_result)
    response = result.response or ProviderResponse.model_validate({})
    assertion_grades = grades.grades_of(result, response)
    # Version 2 shows a test's assertions only in their results.
    test = result.test_case or PromptfooTest.model_validate(
        {"vars": result.vars, "assert": [one.assertion for one in assertion_grades]}
    )
    provider = (result.provider and (result.provider.label or result.provider.id)) or ""
    prompt = (result.prompt and (result.prompt.label or result.prompt.display)) or result.prompt_id or ""
    fault = grades.fault_of_row(result, assertion_grades)
    outcome, detail = grades.outcome_of(result, test, assertion_grades, fault)
    scores = grades.scores_of(result, test, assertion_grades, fault)
    # The row's own `cost` is 0 where the price is unknown, and judges have tokens but never a price.
    prices = [None if response.cached else price(response.cost)]
    if result.grading_result and _used_a_judge(result.grading_result):
        prices.append(None)
    return NativeRow(
        name=_name(test),
        variant=[provider, prompt],
        variant_label=f"{provider}: {prompt}",
        variant_names=_variant_names(result, provider, prompt),
        variant_parts=NativeVariantParts(provider, prompt, result.prompt_idx),
        subvariant=result.prompt_idx,
        input=_input(test),
        output=response.output,
        expected=_expected(test.assertions),
        metadata=test.metadata,
        tags=test.metadata,
        traceparent=field_of(response.metadata, "traceparent"),
        outcome=outcome,
        detail=detail,
        scores=scores,
        configured_scores={str(field_of(assertion, "metric")) for assertion in _flattened(test.assertions)},
        grader=_grader(test, executed_run),
        score_graders={name: _score_grader(test, name, executed_run) for name in scores},
        prices=prices,
        input_tokens=whole_number(response.token_usage.prompt) if response.token_usage else None,
        output_tokens=whole_number(response.token_usage.completion) if response.token_usage else None,
        latency_ms=None if result.is_an_error else whole_number(result.latency_ms),
        cached=bool(response.cached),
        twin_key=str(result.prompt_idx),
        trial_order=place if result.test_case is None else result.test_idx,
    )
