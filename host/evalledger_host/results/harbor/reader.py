"""The result format of Harbor: each trial's `result.json`, and the job's, which has the plan.

The job's file names a trial by only the start of its task's name, so the rows come from the trials' own files.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, FindReader, Reader, ResultFormat
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import NativeRun, parse
from evalledger_host.results.common.plan_file import find_plan_file, of_another_run
from evalledger_host.results.harbor.models import Job, Trial
from evalledger_host.results.harbor.rows import trial_row
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite


class _Run:
    """Reads the files of one job. Without the job's own file, the plan is unknown."""

    def __init__(self, job_file: HashedFile | None) -> None:
        # The job's id, and the place where it was first seen.
        self._job: tuple[str | None, str] | None = None
        self._had_retries = False
        self.summary = NativeRun()
        if job_file:
            with open_json(job_file) as stream:
                fields = {key: stream.value() for key in stream.members() if key in Job.model_fields}
                stream.end()
            job = parse(Job, fields, job_file.name)
            self._job = (job.id, job_file.name)
            self._had_retries = job.stats.n_retries > 0
            self.summary = NativeRun(planned=job.n_total_trials)
            if not job.finished_at:
                explanation = "the Harbor job was stopped, or is still running"
                self.summary = replace(
                    self.summary, status="cancelled", cause="log_unfinished", explanation=explanation
                )

    def add_trial(self, value: Any, where: str, settings: PinnedRunner, emit: Emit) -> None:
        """Emits the row of one trial's JSON. Raises if the trial is another job's."""
        trial = parse(Trial, value, where)
        self._job = self._job or (trial.config.job_id, where)
        job_id, seen_at = self._job
        if trial.config.job_id != job_id:
            raise of_another_run(where, seen_at)
        emit(trial_row(trial, settings, self._had_retries))

    def read_trials(self, file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
        """Reads one trial's file, or several that were joined end to end."""
        with open_json(file) as stream:
            while stream.peek():
                self.add_trial(*stream.located_value(), settings, emit)
        return self.summary

    def read_job(self, file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
        return self.summary


def _read_trials_alone(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    return _Run(None).read_trials(file, settings, emit)


def _read_job_alone(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads a job that holds its trials, as the result of `Job.run()` does. The file that Harbor saves does not."""
    run = _Run(file)
    has_trials = False
    with open_json(file) as stream:
        for key in stream.members():
            if key == "trial_results":
                for _ in stream.items():
                    has_trials = True
                    run.add_trial(*stream.located_value(), settings, emit)
    if not has_trials:
        raise BadInputError(
            "unrecognised_result",
            f"{file.name} has a Harbor job's plan, but not its trials; give JOB/result.json JOB/*/result.json",
        )
    return run.summary


def _choose_readers(
    files: Sequence[HashedFile], suite: PinnedSuite, find_reader: FindReader
) -> list[tuple[HashedFile, Reader]]:
    job_file = find_plan_file(files, find_reader, _read_job_alone)
    if len(files) == 1:
        return [(files[0], find_reader(files[0]))]
    run = _Run(job_file)
    return [(file, run.read_job if file is job_file else run.read_trials) for file in files]


FORMAT = ResultFormat(
    framework="harbor",
    title="Harbor",
    version=2,
    layouts=[
        FileLayout(_read_job_alone, keys=["n_total_trials"]),
        FileLayout(_read_trials_alone, keys=["trial_uri", "task_checksum"]),
    ],
    takes_scorers=True,
    choose_readers=_choose_readers,
    folder_patterns=["result.json", "*/result.json"],
)
