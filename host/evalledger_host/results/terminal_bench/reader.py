"""The result format of terminal-bench: a run's `results.json`, and the `run_metadata.json` that has its plan.

Its accuracy counts every error as unresolved, and only the trials that ended, so each trial is judged here.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

from pydantic import AliasChoices, Field, NonNegativeInt, PositiveInt, StringConstraints

from evalledger_host.files import HashedFile
from evalledger_host.results.common.durations import milliseconds_between
from evalledger_host.results.common.format import Emit, FileLayout, FindReader, Reader, ResultFormat
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import (
    FrameworkModel,
    NativeRow,
    NativeRun,
    NativeVariantParts,
    RowIdentity,
    parse,
    whole_number,
)
from evalledger_host.results.common.plan_file import find_plan_file, of_another_run
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import Outcome
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite

_NO_FAULT = ("none", "unset")
# The agent used up what it was allowed, and the tests then judged what it had done. Every other mode is an error.
_LIMITS = ("agent_timeout", "context_length_exceeded", "output_length_exceeded")
_ATTEMPT_AND_RUN = re.compile(r"\.([0-9]+)-of-[0-9]+\.(.+)")

_Word = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


class _Metadata(FrameworkModel):
    run_id: str
    agent_name: str
    model_name: str | None = None
    dataset_name: str | None = None
    dataset_size: NonNegativeInt = 0
    n_attempts: PositiveInt = 1


class _Trial(FrameworkModel):
    trial_name: str
    task_id: str
    instruction: str = Field(validation_alias=AliasChoices("instruction", "task_description"))
    is_resolved: bool | None
    failure_mode: _Word
    parser_results: dict[str, _Word] | None = None
    total_input_tokens: int | None = None
    total_output_tokens: int | None = None
    agent_started_at: str | None = None
    agent_ended_at: str | None = None


def _judge(trial: _Trial) -> tuple[Outcome, str | None]:
    """Returns a trial's outcome and the reason for it."""
    mode = f"failure mode {trial.failure_mode}"
    if trial.failure_mode not in (*_NO_FAULT, *_LIMITS):
        return "errored", mode
    if trial.is_resolved is None:
        return "errored", f"the tests gave no verdict ({mode})"
    if not trial.parser_results:  # terminal-bench calls a trial resolved if it finds no test at all.
        return "unscored", "no test's result was found in the output"
    notes = [f"{test}: {status}" for test, status in trial.parser_results.items() if status != "passed"]
    passed = trial.is_resolved and not notes
    if trial.failure_mode in _LIMITS:
        notes.append(mode)
    return "passed" if passed else "failed", "\n".join(notes) or None


def _trials(file: HashedFile) -> Iterator[tuple[_Trial, str]]:
    """Yields the trials of a run's file, or the one trial of a trial's own file, each with its place."""
    with open_json(file) as stream:
        is_of_a_run = False
        fields = {}
        for key in stream.members():
            if key == "results":
                is_of_a_run = True
                for _ in stream.items():
                    value, where = stream.located_value()
                    yield parse(_Trial, value, where), where
            elif not is_of_a_run:
                fields[key] = stream.value()
        stream.end()
    if not is_of_a_run:
        yield parse(_Trial, fields, file.name), file.name


class _Run:
    """Reads the files of one run. Without its metadata, the plan and the agent are unknown."""

    def __init__(self, metadata_file: HashedFile | None) -> None:
        self._run_id: str | None = None
        self._run_id_source = ""
        self._agent: list[str | None] = []
        self._dataset: str | None = None
        self.summary = NativeRun(variants=1)
        if metadata_file:
            with open_json(metadata_file) as stream:
                metadata = parse(_Metadata, stream.value(), metadata_file.name)
                stream.end()
            self._run_id, self._run_id_source = metadata.run_id, metadata_file.name
            self._agent = [metadata.agent_name, metadata.model_name]
            self._dataset = metadata.dataset_name
            planned = metadata.dataset_size * metadata.n_attempts or None
            self.summary = NativeRun(planned=planned, trials=metadata.n_attempts, variants=1)

    def _attempt(self, trial: _Trial, where: str) -> str:
        """Returns what tells a trial from the others of its task. Raises if its name shows another run."""
        named = _ATTEMPT_AND_RUN.search(trial.trial_name)
        if not named:
            return trial.trial_name
        if self._run_id is None:
            self._run_id, self._run_id_source = named[2], where
        if named[2] != self._run_id:
            raise of_another_run(where, self._run_id_source)
        return named[1]

    def _row(self, trial: _Trial, where: str) -> NativeRow:
        outcome, detail = _judge(trial)
        identity = [trial.task_id, self._attempt(trial, where)]
        # An agent that counts no tokens reports zero of each.
        counts_tokens = bool(trial.total_input_tokens or trial.total_output_tokens)
        return NativeRow(
            name=trial.task_id,
            input=trial.instruction,
            output=None,
            outcome=outcome,
            detail=detail,
            metadata={"failure_mode": trial.failure_mode},
            variant=self._agent,
            variant_names=list(filter(None, self._agent)),
            variant_label=" on ".join(filter(None, self._agent)),
            variant_parts=NativeVariantParts(model=self._agent, prompt=self._dataset),
            identity=RowIdentity(case=identity, trial=identity),
            input_tokens=whole_number(trial.total_input_tokens) if counts_tokens else None,
            output_tokens=whole_number(trial.total_output_tokens) if counts_tokens else None,
            latency_ms=milliseconds_between(trial.agent_started_at, trial.agent_ended_at),
        )

    def read(self, file: HashedFile, settings: PinnedRunner, emit: Emit, *, has_trials: bool) -> NativeRun:
        if has_trials:
            for trial, where in _trials(file):
                emit(self._row(trial, where))
        return self.summary


def _read_results_alone(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    return _Run(None).read(file, settings, emit, has_trials=True)


def _refuse_metadata_alone(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    raise BadInputError(
        "unrecognised_result", f"{file.name} has a terminal-bench run's plan, but no trials; add its results.json"
    )


def _choose_readers(
    files: Sequence[HashedFile], suite: PinnedSuite, find_reader: FindReader
) -> list[tuple[HashedFile, Reader]]:
    metadata_file = find_plan_file(files, find_reader, _refuse_metadata_alone)
    if len(files) == 1:
        return [(files[0], find_reader(files[0]))]
    run = _Run(metadata_file)
    return [(file, partial(run.read, has_trials=file is not metadata_file)) for file in files]


FORMAT = ResultFormat(
    framework="terminal-bench",
    title="terminal-bench",
    version=2,
    layouts=[
        FileLayout(_read_results_alone, keys=["n_unresolved", "parser_results"]),
        FileLayout(_refuse_metadata_alone, keys=["no_rebuild"]),
    ],
    choose_readers=_choose_readers,
    folder_patterns=["results.json", "run_metadata.json"],
)
