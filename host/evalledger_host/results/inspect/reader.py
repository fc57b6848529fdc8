"""Inspect AI's result format: its logs, as a `.eval` archive or as `.json`.

`status: success` means only that the run ended, and its accuracy leaves errors out, so neither is trusted:
the plan is the dataset times the epochs, and each sample is judged here.
"""

import json
import re
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, OtherExport, ResultFormat, csv_column
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import (
    NativeRow,
    NativeRun,
    NativeVariantParts,
    as_dict,
    field_of,
    parse,
    price,
    whole_number,
    whole_sum,
)
from evalledger_host.results.common.zip_archive import is_archive, open_archive
from evalledger_host.results.inspect.grades import SampleJudge
from evalledger_host.results.inspect.models import LogHeader, LogSample, LogUsage
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import AttemptStatus
from evalledger_schemas.workflow import PinnedRunner

_CACHED_TOKENS_SEPARATE_SINCE = (0, 3, 184)
_STATUSES: dict[str, tuple[AttemptStatus, str | None]] = {
    "success": ("succeeded", None),
    "cancelled": ("cancelled", "framework_cancelled"),
    "started": ("cancelled", "log_unfinished"),
    "error": ("subject_error", "framework_reported_error"),
}


def _input(sample: LogSample) -> Any:
    """Returns a sample's input and choices, without the random id of each message."""
    asked = sample.input
    if isinstance(asked, list):
        asked = [{key: item.get(key) for key in ("role", "content")} for item in asked if isinstance(item, dict)]
    return {"input": asked, "choices": sample.choices} if sample.choices else asked


def _case_settings(sample: LogSample) -> Any:
    """Returns a sample's metadata, files and setup as it started. A solver may change those that it ends with."""
    for event in sample.events or []:
        if event.event == "sample_init" and isinstance(event.sample, dict):
            return {key: event.sample[key] for key in ("metadata", "files", "setup") if event.sample.get(key)} or None
    return None


def _added_metadata(sample: LogSample, case_settings: Any) -> dict[str, Any]:
    """Returns the metadata that a sample is not known to have started with. An old log does not show its start."""
    stated = as_dict(field_of(case_settings, "metadata"))
    return {key: value for key, value in as_dict(sample.metadata).items() if key not in stated}


def _output(sample: LogSample) -> Any:
    match sample.output:
        case {"completion": str(text)} | {"choices": [{"message": {"content": text}}, *_]}:
            return text
    return None


def _input_tokens(usage: LogUsage, version: tuple[int, ...]) -> int | None:
    """Counts a model's input, with what was read from or written to the provider's cache."""
    stated = whole_number(usage.input_tokens)
    cached = whole_sum([usage.input_tokens_cache_read or 0, usage.input_tokens_cache_write or 0])
    if stated is None or cached is None:
        return None
    if version < _CACHED_TOKENS_SEPARATE_SINCE and cached <= stated:
        # For some providers, older versions have the cached tokens in the input already. The total shows which.
        plain = stated + (whole_number(usage.output_tokens) or 0)
        if whole_number(usage.total_tokens) in (plain, plain + (whole_number(usage.reasoning_tokens) or 0)):
            return stated
    return stated + cached


class _RowBuilder:
    """Turns the samples of one log into rows. `run` is what the log's header says of the run."""

    def __init__(self, header: LogHeader, settings: PinnedRunner) -> None:
        spec = header.eval
        self._judge = SampleJudge(header, settings)
        self._version = tuple(map(int, re.findall("[0-9]{1,9}", spec.packages.get("inspect_ai", ""))[:3]))
        task = [spec.task, spec.task_registry_name or spec.task]
        model = [spec.task_args or {}, spec.solver, spec.model]
        self._variant = [*task, *model]
        self._variant_parts = NativeVariantParts(model=model, prompt=task)
        self._label = f"{spec.task} on {spec.model}"
        self._variant_names = [spec.task, spec.model]
        # Inspect numbers the samples that have no id, from 1. Such a number names a place, not a case.
        numbers = [number for number in spec.dataset.sample_ids or [] if isinstance(number, int)]
        self._ids_are_positions = not numbers or min(numbers) <= (spec.dataset.samples or min(numbers))
        status, cause = _STATUSES.get(header.status, ("runner_error", "unknown_log_status"))
        epochs = spec.config.epochs or 1
        self.run = NativeRun(
            status=status,
            cause=cause,
            framework_version=spec.packages.get("inspect_ai"),
            planned=None if spec.dataset.samples is None else spec.dataset.samples * epochs,
            trials=epochs,
            variants=1,
            plan_key=json.dumps([self._variant, spec.dataset.samples, epochs]),
        )

    def row(self, value: Any, where: str) -> NativeRow:
        """Returns the row of one sample's JSON. `where` names the sample in a message."""
        sample = parse(LogSample, value, where)
        outcome, detail, grades = self._judge.judge(sample)
        case_settings = _case_settings(sample)
        usage = list((sample.model_usage or {}).values())
        return NativeRow(
            name=None if isinstance(sample.id, int) and self._ids_are_positions else str(sample.id),
            variant=self._variant,
            variant_label=self._label,
            variant_names=self._variant_names,
            input=_input(sample),
            output=_output(sample),
            expected=sample.target,
            metadata=sample.metadata,
            tags=field_of(case_settings, "metadata"),
            run_tags=_added_metadata(sample, case_settings),
            may_lack_tags=sample.error is not None,
            traceparent=field_of(sample.store, "traceparent"),
            outcome=outcome,
            detail=detail,
            scores={grade.name: grade.score for grade in grades},
            configured_scores={grade.scorer for grade in grades},
            # The usage of a try that failed and was repeated is not in the sample's own.
            prices=[*(price(model.total_cost) for model in usage), *([None] if sample.error_retries else [])],
            input_tokens=whole_sum(_input_tokens(model, self._version) for model in usage),
            output_tokens=whole_sum(model.output_tokens for model in usage),
            latency_ms=whole_number(sample.total_time, 1000),
            cached=any(event.cache == "read" for event in sample.events or []),
            case_settings=case_settings,
            twin_key=json.dumps(sample.id),
            trial_order=sample.epoch,
            grader=self._judge.grader,
            score_graders={grade.name: self._judge.grader_of(grade.scorer) for grade in grades},
            variant_parts=self._variant_parts,
        )


def _read_archive(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    with open_archive(file) as archive:
        # A run that was killed has only its journal.
        header = next((name for name in ("header.json", "_journal/start.json") if name in archive.members), None)
        if header is None:
            raise BadInputError("unrecognised_result", f"{file.name} is a ZIP archive, but not an Inspect log")
        builder = _RowBuilder(parse(LogHeader, archive.read(header), archive.where(header)), settings)
        for name in archive.members:
            if name.startswith("samples/") and name.endswith(".json"):
                emit(builder.row(archive.read(name), archive.where(name)))
    return builder.run


def _read_json(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Goes through the file twice, because parts of the header may come after the samples."""
    with open_json(file) as stream:
        header = {key: stream.value() for key in stream.members() if key in LogHeader.model_fields}
        stream.end()
    builder = _RowBuilder(parse(LogHeader, header, file.name), settings)
    with open_json(file) as stream:
        for key in stream.members():
            if key == "samples":
                for _ in stream.items():
                    emit(builder.row(*stream.located_value()))
    return builder.run


FORMAT = ResultFormat(
    framework="inspect",
    title="Inspect",
    version=3,
    layouts=[FileLayout(_read_archive, has_signature=is_archive), FileLayout(_read_json, keys=["eval"])],
    takes_scorers=True,
    other_exports=[
        OtherExport("a table of Inspect's samples or evals", (csv_column("eval_id"), csv_column("(log|task_id)"))),
        OtherExport("Inspect's list of logs", (r'\A\{\s*"[^"]+\.(eval|json)":\s*\{\s*"(version|eval_id)"',)),
        OtherExport("Inspect's description of an eval set", (r'\A\{\s*"eval_set_id":[^{]*"tasks"',)),
    ],
    export_advice="import the log itself: the .eval or .json that `inspect eval --log-dir FOLDER` writes",
)
