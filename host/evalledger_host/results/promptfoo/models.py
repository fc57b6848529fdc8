"""Models of the parts of one Promptfoo result that evalledger reads, in results versions 2 and 3."""

from typing import Any

from pydantic import AliasChoices, Field

from evalledger_host.results.common.native import CamelCaseModel

# The first is written by `sandbox_scripts/promptfoo_hook.mjs`.
_SCORING_FUNCTION = ("evalledgerScoringFunction", "assertScoringFunction")


class _TokenUsage(CamelCaseModel):
    prompt: Any = None
    completion: Any = None
    total: Any = None
    cached: Any = None
    num_requests: Any = None


class GradingResult(CamelCaseModel):
    """The grade of a whole row, of a set of assertions, or of one assertion."""

    passed: Any = Field(None, alias="pass")
    score: Any = None
    reason: Any = None
    assertion: dict[str, Any] | None = None
    metadata: Any = None
    named_scores: Any = None
    tokens_used: _TokenUsage | None = None
    component_results: "list[GradingResult | None] | None" = None

    def setting(self, name: str) -> Any:
        """Returns one setting of the assertion that was graded."""
        return (self.assertion or {}).get(name)

    @property
    def components(self) -> "list[GradingResult]":
        return list(filter(None, self.component_results or ()))


class ProviderResponse(CamelCaseModel):
    """What the provider under test answered."""

    output: Any = None
    cost: Any = None
    cached: bool | None = None
    finish_reason: Any = None
    guardrails: Any = None
    token_usage: _TokenUsage | None = None
    metadata: Any = None


class PromptfooTest(CamelCaseModel):
    """One test case, with all that it takes from `defaultTest`."""

    description: Any = None
    vars: dict[str, Any] | None = None
    assertions: Any = Field(None, alias="assert")
    threshold: Any = None
    scoring_function: Any = Field(None, validation_alias=AliasChoices(*_SCORING_FUNCTION))
    options: Any = None
    metadata: Any = None


class _LabelledItem(CamelCaseModel):
    """A provider or a prompt, by the names that it may have."""

    id: str | None = None
    label: str | None = None
    display: str | None = None


class PromptfooResult(CamelCaseModel):
    """One trial of one test. Version 2 has `vars` in place of `testCase`, and neither index."""

    test_idx: int | None = Field(default=None, ge=0, le=10**12)
    prompt_idx: int | None = Field(default=None, ge=0, le=10**12)
    success: bool
    failure_reason: int | None = None
    error: Any = None
    test_case: PromptfooTest | None = None
    vars: dict[str, Any] | None = None
    provider: _LabelledItem | None = None
    prompt: _LabelledItem | None = None
    prompt_id: str | None = None
    response: ProviderResponse | None = None
    grading_result: GradingResult | None = None
    named_scores: dict[str, Any] | None = None
    latency_ms: Any = None
    metadata: Any = None

    @property
    def is_an_error(self) -> bool:
        """Whether Promptfoo reports an error, and not a failed assertion."""
        return self.failure_reason == 2
