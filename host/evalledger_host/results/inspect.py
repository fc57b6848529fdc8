"""Inspect AI's logs, `.eval` and `.json`.

`status: success` means only that the run ended, and its accuracy leaves errors out, so neither is trusted:
the plan is the dataset times the epochs, and each sample is judged here.
"""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic import Field

from evalledger_host.files import HashedFile
from evalledger_host.results.eval_archive import is_archive, open_archive
from evalledger_host.results.json_stream import open_json
from evalledger_host.results.native import (
    Emit,
    Foreign,
    NativeRow,
    NativeRun,
    member_of,
    number_text,
    parse,
    price,
    whole,
    whole_sum,
)
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.events import AttemptStatus
from evalledger_schemas.rows import Outcome, Score
from evalledger_schemas.workflow import PinnedRunner

_LETTERS = {"C": ("1", True), "P": ("0.5", False), "I": ("0", False), "N": ("0", False)}
_STATUSES: dict[str, tuple[AttemptStatus, str | None]] = {
    "success": ("succeeded", None),
    "cancelled": ("cancelled", "framework_cancelled"),
    "started": ("cancelled", "log_unfinished"),
    "error": ("subject_error", "framework_reported_error"),
}


class _Dataset(Foreign):
    samples: int | None = Field(default=None, ge=0, le=10**9)
    sample_ids: list[int | str] | None = None


class _Config(Foreign):
    epochs: int | None = Field(default=None, ge=1, le=10**6)


class _Scorer(Foreign):
    name: str
    scorer: str | None = None


class _Eval(Foreign):
    task: str
    task_registry_name: str | None = None
    task_args: Any = None
    solver: Any = None
    model: str = ""
    dataset: _Dataset = Field(default_factory=_Dataset)
    config: _Config = Field(default_factory=_Config)
    scorers: list[_Scorer] | None = None
    packages: dict[str, str] = Field(default_factory=dict)


class _Results(Foreign):
    scores: list[_Scorer] = Field(default_factory=list)


class _Header(Foreign):
    status: str = "started"
    eval: _Eval
    results: _Results | None = None


class _Score(Foreign):
    value: Any = None
    explanation: str | None = None


class _Error(Foreign):
    message: str = ""


class _Usage(Foreign):
    input_tokens: Any = None
    output_tokens: Any = None
    total_cost: Any = None


class _Event(Foreign):
    cache: Any = None
    event: Any = None
    sample: Any = None


class _Sample(Foreign):
    id: int | str
    epoch: int = Field(default=1, ge=0, le=10**6)
    input: Any
    choices: Any = None
    target: Any = None
    output: dict[str, Any] | None = None
    metadata: Any = None
    store: Any = None
    scores: dict[str, _Score] | None = None
    error: _Error | None = None
    error_retries: list[Any] | None = None
    invalidation: Any = None
    model_usage: dict[str, _Usage] | None = None
    events: list[_Event] | None = None
    total_time: Any = None


def _score(value: Any, pass_at: Decimal) -> Score:
    if isinstance(value, bool):
        return Score(value=str(int(value)), passed=value)
    if isinstance(value, str) and value in _LETTERS:
        return Score(value=_LETTERS[value][0], passed=_LETTERS[value][1])
    text = number_text(value)
    return Score(value=text, passed=None if text is None else Decimal(text) >= pass_at)


def _scores(sample: _Sample, pass_at: Decimal) -> Iterator[tuple[str, Score]]:
    """A scorer that returns a dict gives one score for each member, as `scorer.member`."""
    for name, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            yield from ((f"{name}.{key}", _score(value, pass_at)) for key, value in score.value.items())
        else:
            yield name, _score(score.value, pass_at)


def _input(sample: _Sample) -> Any:
    """Without the random id of each message."""
    asked = sample.input
    if isinstance(asked, list):
        asked = [{key: item.get(key) for key in ("role", "content")} for item in asked if isinstance(item, dict)]
    return {"input": asked, "choices": sample.choices} if sample.choices else asked


def _setting(sample: _Sample) -> Any:
    """From the sample as it started: a solver may write to the metadata that it ends with."""
    for event in sample.events or []:
        if event.event == "sample_init" and isinstance(event.sample, dict):
            return {key: event.sample[key] for key in ("metadata", "files", "setup") if event.sample.get(key)} or None
    return None


def _output(sample: _Sample) -> Any:
    match sample.output:
        case {"completion": str(text)} | {"choices": [{"message": {"content": text}}, *_]}:
            return text
    return None


def _detail(sample: _Sample, outcome: Outcome, deciding: _Score | None) -> str | None:
    if sample.error:
        return sample.error.message
    if outcome != "unscored":
        return deciding.explanation if deciding else None
    if sample.invalidation:
        return "the sample was invalidated"
    if deciding is None:
        return f"the deciding scorer gave nothing; the scorers here are {json.dumps(list(sample.scores or {}))}"
    if isinstance(deciding.value, dict):
        return f"the score is a dict; name its deciding member as scorer.member: {json.dumps(list(deciding.value))}"
    if deciding.value is None:
        return deciding.explanation
    return f"the score is not C, P, I, N, a boolean or a number: {json.dumps(deciding.value)}"


class _Log:
    def __init__(self, header: _Header, settings: PinnedRunner) -> None:
        spec = header.eval
        listed = [*(spec.scorers or []), *(header.results.scores if header.results else [])]
        first = (listed[0].scorer or listed[0].name).rpartition("/")[2] if listed else None
        self._scorer = settings.scorer or first
        self._pass_at = Decimal(settings.pass_at)
        self._variant = [spec.task, spec.task_registry_name or spec.task, spec.task_args or {}, spec.solver, spec.model]
        self._label = f"{spec.task} on {spec.model}"
        # Inspect numbers the samples that have no id, from 1. Such a number names a place, not a case.
        numbers = [number for number in spec.dataset.sample_ids or [] if isinstance(number, int)]
        self._numbers_are_places = not numbers or min(numbers) <= (spec.dataset.samples or min(numbers))
        status, cause = _STATUSES.get(header.status, ("runner_error", "unknown_log_status"))
        epochs = spec.config.epochs or 1
        self.run = NativeRun(
            status=status,
            cause=cause,
            framework_version=spec.packages.get("inspect_ai"),
            planned=None if spec.dataset.samples is None else spec.dataset.samples * epochs,
            trials=epochs,
            variants=1,
            plan_of=json.dumps([self._variant, spec.dataset.samples, epochs]),
        )

    def row(self, value: Any, where: str) -> NativeRow:
        sample = parse(_Sample, value, where)
        scores = {} if sample.error or sample.invalidation else dict(_scores(sample, self._pass_at))
        self._scorer = self._scorer or next(iter(sample.scores or {}), None)
        deciding = scores.get(self._scorer or "")
        outcome: Outcome = "errored" if sample.error else "unscored"
        if deciding and deciding.passed is not None:
            outcome = "passed" if deciding.passed else "failed"
        usage = list((sample.model_usage or {}).values())
        cached = any(event.cache == "read" for event in sample.events or [])
        return NativeRow(
            name=None if isinstance(sample.id, int) and self._numbers_are_places else str(sample.id),
            variant=self._variant,
            variant_label=self._label,
            input=_input(sample),
            output=_output(sample),
            expected=sample.target,
            metadata=sample.metadata,
            traceparent=member_of(sample.store, "traceparent"),
            outcome=outcome,
            detail=_detail(sample, outcome, (sample.scores or {}).get(self._scorer or "")),
            scores=scores,
            configured=sample.scores or (),
            # The usage of a try that failed and was repeated is not in the sample's own.
            prices=[*(price(model.total_cost) for model in usage), *([None] if sample.error_retries else [])],
            input_tokens=whole_sum(model.input_tokens for model in usage),
            output_tokens=whole_sum(model.output_tokens for model in usage),
            latency_ms=whole(sample.total_time, 1000),
            cached=cached,
            setting=_setting(sample),
            member=json.dumps(sample.id),
            repeat=sample.epoch,
        )


def _read_archive(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    with open_archive(file) as archive:
        # A run that was killed has only its journal.
        header = next((name for name in ("header.json", "_journal/start.json") if name in archive.members), None)
        if header is None:
            raise BadInputError("unrecognised_result", f"{file.name} is a ZIP archive, but not an Inspect log")
        log = _Log(parse(_Header, archive.read(header), archive.where(header)), settings)
        for name in archive.members:
            if name.startswith("samples/") and name.endswith(".json"):
                emit(log.row(archive.read(name), archive.where(name)))
    return log.run


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    if is_archive(file):
        return _read_archive(file, settings, emit)
    with open_json(file) as stream:
        header = {key: stream.value() for key in stream.members() if key in _Header.model_fields}
        stream.end()
    log = _Log(parse(_Header, header, file.name), settings)
    with open_json(file) as stream:
        for key in stream.members():
            for _ in stream.items() if key == "samples" else ():
                where = stream.where
                emit(log.row(stream.value(), where))
    return log.run
