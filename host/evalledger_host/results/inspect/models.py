"""Models of the parts of an Inspect log that evalledger reads."""

from typing import Any

from pydantic import Field

from evalledger_host.results.common.native import FrameworkModel


class _Dataset(FrameworkModel):
    """The size of the dataset, and the ids of the samples that were chosen from it."""

    samples: int | None = Field(default=None, ge=0, le=10**9)
    sample_ids: list[int | str] | None = None


class _EvalConfig(FrameworkModel):
    """The options of the run. `epochs` is the number of trials of each sample."""

    epochs: int | None = Field(default=None, ge=1, le=10**6)


class _Scorer(FrameworkModel):
    name: str
    score_name: str | None = None
    options: dict[str, Any] | None = None


class _EvalSpec(FrameworkModel):
    task: str
    task_registry_name: str | None = None
    task_args: Any = None
    solver: Any = None
    model: str = ""
    model_roles: dict[str, Any] | None = None
    dataset: _Dataset = Field(default_factory=_Dataset)
    config: _EvalConfig = Field(default_factory=_EvalConfig)
    scorers: list[_Scorer] | None = None
    packages: dict[str, str] = Field(default_factory=dict)


class _ScoreTotals(FrameworkModel):
    """The totals of one score. `name` is the scorer's own, or that of a member of its dict."""

    name: str
    scorer: str | None = None
    params: dict[str, Any] | None = None


class _EvalResults(FrameworkModel):
    scores: list[_ScoreTotals] = Field(default_factory=list)


class LogHeader(FrameworkModel):
    """All of a log except its samples."""

    status: str = "started"
    eval: _EvalSpec
    results: _EvalResults | None = None


class SampleScore(FrameworkModel):
    """What one scorer gave one sample."""

    value: Any = None
    explanation: str | None = None
    reason: Any = None
    metadata: Any = None


class _SampleError(FrameworkModel):
    message: str = ""


class LogUsage(FrameworkModel):
    """The tokens and the cost of one model in one sample."""

    input_tokens: Any = None
    input_tokens_cache_read: Any = None
    input_tokens_cache_write: Any = None
    output_tokens: Any = None
    reasoning_tokens: Any = None
    total_tokens: Any = None
    total_cost: Any = None


class _SampleEvent(FrameworkModel):
    """One step of a sample's transcript, such as a call to a model."""

    cache: Any = None
    event: Any = None
    sample: Any = None


class LogSample(FrameworkModel):
    """One trial of one case."""

    id: int | str
    epoch: int = Field(default=1, ge=0, le=10**6)
    input: Any
    choices: Any = None
    target: Any = None
    output: dict[str, Any] | None = None
    metadata: Any = None
    store: Any = None
    scores: dict[str, SampleScore] | None = None
    error: _SampleError | None = None
    error_retries: list[Any] | None = None
    invalidation: Any = None
    model_usage: dict[str, LogUsage] | None = None
    events: list[_SampleEvent] | None = None
    total_time: Any = None
