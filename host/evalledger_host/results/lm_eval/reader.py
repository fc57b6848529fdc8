"""The result format of lm-evaluation-harness: a results file, which has the plan, and a samples file for each task.

Each task is a variant, and each of its documents a case. The plan is every document of every task, so a task without
its samples file is missing, and so is what `--limit` left out.
"""

from collections.abc import Sequence
from dataclasses import replace

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, FindReader, Reader, ResultFormat
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import NativeRun, parse
from evalledger_host.results.common.plan_file import find_plan_file, of_another_run
from evalledger_host.results.common.spool import RowSpool
from evalledger_host.results.lm_eval.models import Results
from evalledger_host.results.lm_eval.samples import Samples, open_samples
from evalledger_host.results.lm_eval.tasks import Task
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite


def _limit_remarks(results: Results) -> list[str]:
    graded = sum(count.effective for count in results.sample_counts.values())
    documents = sum(count.original for count in results.sample_counts.values())
    if graded >= documents:
        return []
    return [
        f"lm-eval graded {graded:,} of the tasks' {documents:,} documents. "
        "If --limit or --samples left out the others on purpose, state the plan with --expect-cases."
    ]


class _Run:
    """Reads the samples files of the run that one results file describes."""

    def __init__(self, results_file: HashedFile, settings: PinnedRunner) -> None:
        self._results_name = results_file.name
        wanted = {field.alias or name for name, field in Results.model_fields.items()}
        with open_json(results_file) as stream:
            fields = {key: stream.value() for key in stream.members() if key in wanted}
            stream.end()
        results = parse(Results, fields, results_file.name)
        self._tasks = [Task(name, results, settings) for name in results.sample_counts]
        self._summary = NativeRun(
            framework_version=results.lm_eval_version,
            planned=sum(count.original for count in results.sample_counts.values()),
            trials=1,
            variants=len(self._tasks),
            remarks=_limit_remarks(results),
        )

    def _task_of(self, samples: Samples, file: HashedFile) -> Task:
        """Returns the task that a samples file is the whole or the start of."""
        fitting = [
            task
            for task in self._tasks
            if samples.metrics <= task.metrics and (not task.metrics or samples.filters <= set(task.filters))
        ]
        whole = [task for task in fitting if task.hash == samples.hash]
        whole = [task for task in whole if task.metrics == samples.metrics] or whole
        if whole:
            found = [task for task in whole if not samples.contradicts(task.means)]
        else:
            found = [task for task in fitting if samples.lines < task.lines]
        if not found:
            raise of_another_run(file.name, self._results_name)
        if len(found) == 1:
            return found[0]
        if not whole:  # The run cannot succeed, so its rows need no more than the task's kind of metrics.
            return found[0].renamed("an unknown task")
        raise BadInputError(
            "mixed_results",
            f"{file.name} could be the samples of {found[0].name} or {found[1].name}, "
            "which have the same prompts and scores; give each of those tasks a run of its own",
        )

    def read_results(self, file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
        return self._summary

    def read_samples(self, file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
        with open_samples(file) as samples:
            task = self._task_of(samples, file)
            for lines in samples.documents():
                emit(task.row(lines))
        if samples.hash != task.hash:
            explanation = f"{file.name} does not have all the samples of {task.name}; get the whole file"
            return replace(self._summary, status="cancelled", cause="log_unfinished", explanation=explanation)
        return self._summary


def _refuse_results_alone(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    raise BadInputError(
        "unrecognised_result",
        f"{file.name} has lm-eval's totals, but no samples; "
        "add the run's samples_*.jsonl, which `lm_eval --log_samples` writes beside it",
    )


def _refuse_samples_alone(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    raise BadInputError(
        "unrecognised_result",
        f"{file.name} has lm-eval's samples, but not their task, its plan or what its metrics mean; "
        "add the results_*.json that is beside it",
    )


def _choose_readers(
    files: Sequence[HashedFile], suite: PinnedSuite, find_reader: FindReader
) -> list[tuple[HashedFile, Reader]]:
    results_file = find_plan_file(files, find_reader, _refuse_results_alone)
    if results_file is None or len(files) == 1:
        return [(file, find_reader(file)) for file in files]
    run = _Run(results_file, suite.runner)
    return [(file, run.read_results if file is results_file else run.read_samples) for file in files]


def _remarks(suite: PinnedSuite, spool: RowSpool) -> list[str]:
    """Says why the pass rate may be below each of the figures that lm-eval printed."""
    if suite.runner.scorer_names or len(spool.rows_by_score) < 2:
        return []
    return ["A row passes only if each of its metrics does, under every filter. Choose among them with --scorer."]


FORMAT = ResultFormat(
    framework="lm-eval",
    title="lm-evaluation-harness",
    version=2,
    layouts=[
        FileLayout(_refuse_results_alone, keys=["n-samples", "n-shot"]),
        FileLayout(_refuse_samples_alone, keys=["filtered_resps"]),
    ],
    takes_scorers=True,
    choose_readers=_choose_readers,
    remarks=_remarks,
)
