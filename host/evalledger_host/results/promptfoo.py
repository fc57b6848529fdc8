"""Promptfoo's results: the `.json` that it writes at the end, and the `.jsonl` of rows alone."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from evalledger_host.files import HashedFile
from evalledger_host.results.json_stream import JsonStream, open_json
from evalledger_host.results.native import (
    CamelForeign,
    Emit,
    NativeRow,
    NativeRun,
    malformed,
    member_of,
    number_text,
    parse,
    price,
    whole,
)
from evalledger_host.results.promptfoo_plan import Plan
from evalledger_schemas.rows import Outcome, Score
from evalledger_schemas.workflow import PinnedRunner

_ERROR = 2
# Graders whose faults Promptfoo counts as failures, and marks only in the reason's text.
_FAULTS = (
    "Custom function threw error",
    "Python code execution failed",
    "Ruby code execution failed",
    "Webhook error",
    "Moderation API error",
    "Invalid regex pattern",
)
_JUDGES = (
    "rubric", "model-graded", "factuality", "relevance", "context-", "g-eval", "similar", "classifier",
    "moderation", "select-best", "goal-success",
)  # fmt: skip


class _Tokens(CamelForeign):
    prompt: Any = None
    completion: Any = None
    total: Any = None
    num_requests: Any = None


class _Assertion(CamelForeign):
    type: str = ""
    metric: str | None = None
    provider: Any = None


class _Grading(CamelForeign):
    passed: bool | None = Field(None, alias="pass")
    score: float | None = None
    reason: Any = None
    assertion: _Assertion | None = None
    metadata: dict[str, Any] | None = None
    tokens_used: _Tokens | None = None
    component_results: "list[_Grading] | None" = None


class _Response(CamelForeign):
    output: Any = None
    cost: Any = None
    cached: bool | None = None
    token_usage: _Tokens | None = None
    metadata: Any = None


class _TestCase(CamelForeign):
    description: Any = None
    vars: dict[str, Any] | None = None
    assertions: Any = Field(None, alias="assert")
    metadata: Any = None


class _Labelled(CamelForeign):
    id: str | None = None
    label: str | None = None


class _Result(CamelForeign):
    test_idx: int | None = Field(default=None, ge=0, le=10**12)
    prompt_idx: int | None = None
    success: bool
    failure_reason: int | None = None
    error: Any = None
    test_case: _TestCase
    provider: _Labelled | None = None
    prompt: _Labelled | None = None
    prompt_id: str | None = None
    response: _Response | None = None
    grading_result: _Grading | None = None
    named_scores: dict[str, Any] | None = None
    latency_ms: Any = None


class _Runtime(CamelForeign):
    repeat: Any = None
    promptfoo_version: str | None = None


def _components(grading: _Grading | None) -> Iterator[_Grading]:
    for component in (grading.component_results if grading else None) or []:
        yield component
        yield from _components(component)


def _metrics(assertions: Any) -> Iterator[str]:
    for assertion in assertions if isinstance(assertions, list) else []:
        if isinstance(assertion, dict):
            yield str(assertion.get("metric"))
            yield from _metrics(assertion.get("assert"))


def _is_fault(component: _Grading) -> bool:
    return bool((component.metadata or {}).get("graderError")) or str(component.reason).startswith(_FAULTS)


def _used_a_judge(grading: _Grading) -> bool:
    tokens, assertion = grading.tokens_used, grading.assertion
    return bool(
        (tokens and (tokens.total or tokens.num_requests))
        or (assertion and (assertion.provider or any(kind in assertion.type for kind in _JUDGES)))
    )


def _outcome(result: _Result, components: list[_Grading]) -> Outcome:
    if result.failure_reason == _ERROR or any(map(_is_fault, components)):
        return "errored"
    if result.grading_result is None:
        return "errored" if result.error else "unscored"
    if not result.success:
        return "failed"
    is_scored = components and all(number_text(component.score) is not None for component in components)
    return "passed" if is_scored else "unscored"


def _scores(result: _Result, components: list[_Grading]) -> dict[str, Score]:
    """A metric passes if all its assertions do. One that no assertion names has a value and no verdict."""
    if result.failure_reason == _ERROR:
        return {}
    by_metric = defaultdict(list)
    for component in components:
        if component.assertion and component.assertion.metric:
            by_metric[component.assertion.metric].append(component)
    scores = {}
    for name, value in (result.named_scores or {}).items():
        own = by_metric.get(name, [])
        # Promptfoo scores a fault as 0, and that 0 may be inside any metric that cannot be traced.
        text = None if any(map(_is_fault, own or components)) else number_text(value)
        passed = all(component.passed for component in own) if own and text is not None else None
        scores[name] = Score(value=text, passed=passed)
    return scores


def _next_row(stream: JsonStream) -> NativeRow:
    where = stream.where
    result = parse(_Result, stream.value(), where)
    test, grading = result.test_case, result.grading_result
    components = list(_components(grading))
    response = result.response or _Response.model_validate({})
    provider = (result.provider and (result.provider.label or result.provider.id)) or ""
    prompt = (result.prompt and result.prompt.label) or result.prompt_id or ""
    judged = grading is not None and any(map(_used_a_judge, (grading, *components)))
    return NativeRow(
        name=str(test.description) if test.description not in (None, "") else None,
        variant=[provider, prompt],
        variant_label=f"{provider}: {prompt}",
        input=test.vars or {},
        output=response.output,
        expected=test.assertions,
        metadata=test.metadata,
        traceparent=member_of(response.metadata, "traceparent"),
        outcome=_outcome(result, components),
        detail=str(result.error) if result.error else None,
        scores=_scores(result, components),
        configured=set(_metrics(test.assertions)),
        # The row's own `cost` is 0 where the price is unknown, and judges have tokens but never a price.
        prices=[None if response.cached else price(response.cost), *([None] if judged else [])],
        input_tokens=whole(response.token_usage.prompt) if response.token_usage else None,
        output_tokens=whole(response.token_usage.completion) if response.token_usage else None,
        latency_ms=None if result.failure_reason == _ERROR else whole(result.latency_ms),
        cached=bool(response.cached),
        member=str(result.prompt_idx),
        repeat=result.test_idx,
    )


def read_lines(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Nothing in a JSONL file says that it is whole, so it establishes no plan."""
    with open_json(file) as stream:
        while stream.peek():
            emit(_next_row(stream))
    return NativeRun()


def _read_results(stream: JsonStream, plan: Plan, emit: Emit) -> int | None:
    rows = None
    for key in stream.members():
        if key == "prompts":
            plan.columns = sum(1 for _ in stream.items())
        elif key == "results":
            rows = 0
            for _ in stream.items():
                emit(_next_row(stream))
                rows += 1
    return rows


def read_document(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    plan, rows, version = Plan(), None, None
    with open_json(file) as stream:
        for key in stream.members():
            if stream.peek() != "{":
                continue
            if key == "results":
                rows = _read_results(stream, plan, emit)
            elif key == "config":
                plan.read_config(stream)
            elif key == "runtimeOptions":
                plan.repeat = whole(parse(_Runtime, stream.value(), file.name).repeat) or None
            elif key == "metadata":
                version = parse(_Runtime, stream.value(), file.name).promptfoo_version
        stream.end()
    if rows is None:
        raise malformed(file.name, "looks like Promptfoo's output, but has no `results.results`")
    return NativeRun(framework_version=version, planned=plan.rows(rows), trials=plan.trials, variants=plan.variants)
