"""The parts of lm-evaluation-harness's results file and samples files that are read."""

from typing import Any

from pydantic import Field, NonNegativeInt

from evalledger_host.results.common.native import FrameworkModel


class SampleCount(FrameworkModel):
    # The task's documents, and those that `--limit` or `--samples` left.
    original: NonNegativeInt
    effective: NonNegativeInt


class TaskConfig(FrameworkModel):
    metric_list: list[dict[str, Any]] | None = None
    filter_list: Any = None
    process_results: Any = None


class Results(FrameworkModel):
    """A results file. `results` has each task's aggregates, under keys of the form `metric,filter`."""

    results: dict[str, dict[str, Any]]
    configs: dict[str, TaskConfig]
    sample_counts: dict[str, SampleCount] = Field(alias="n-samples")
    higher_is_better: dict[str, dict[str, Any] | None] = Field(default={})
    task_hashes: dict[str, str] = Field(default={})
    model_source: str | None = None
    model_name: str | None = None
    lm_eval_version: str | None = None


class SampleLine(FrameworkModel):
    """One line of a samples file: a document under one filter. Each of its metrics is a further key."""

    doc_id: int = Field(ge=0, lt=1 << 63)
    doc: Any
    target: Any
    resps: Any
    doc_hash: str
    prompt_hash: str
    target_hash: str
    # Older versions write a line for each filter, in order, and do not name it.
    filter: str | None = None
    metrics: list[str] = Field(default=[])
