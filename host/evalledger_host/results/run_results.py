"""Reads all the result files of one run into sorted rows, before anything is signed."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Reader, ResultFormat
from evalledger_host.results.common.native import NativeRun, malformed
from evalledger_host.results.common.runner_plan import read_runner_plan
from evalledger_host.results.common.spool import RowSpool, too_many_variants
from evalledger_host.results.formats import FORMATS, READER_VERSIONS, detect_format
from evalledger_kernel.workflow import MAX_RESULT_FILES
from evalledger_schemas.base import MAX_SAFE_INTEGER, Framework
from evalledger_schemas.errors import BadInputError, UnavailableError
from evalledger_schemas.events import AttemptStatus, ResultAccepted
from evalledger_schemas.rows import MAX_VARIANTS
from evalledger_schemas.workflow import EXACT_VERSION, PinnedRunner, PinnedSuite

MAX_FILE_BYTES = 4 << 30
MAX_ROWS = 1_000_000


@dataclass(frozen=True)
class RunResults:
    """All that the result files of one run say.

    `rows` yields each row, without its answer's digest, beside that answer, without its salt. `remarks` are what the
    user should know about the rows, and the verdict does not say. `explanation` is empty unless a file says in words
    why its run did not succeed.
    """

    status: AttemptStatus
    cause: str | None
    explanation: str
    framework_version: str | None
    reader_version: int
    planned: int | None
    variants: int | None
    rows: RowSpool
    remarks: list[str]

    @property
    def has_gaps(self) -> bool:
        """Whether a row is an error, or a planned row is missing."""
        return bool(self.rows.first_error) or self.rows.size < (self.planned or 0)

    def acceptance_event(self, attempt: int) -> ResultAccepted:
        """Returns the event body that accepts these results as those of an attempt."""
        return ResultAccepted(
            attempt=attempt,
            reader_version=self.reader_version,
            rows=self.rows.size,
            planned=self.planned,
            trials=self.rows.trials,
            variants=self.variants,
        )


def framework_of(
    files: Sequence[HashedFile], columns: Mapping[str, str] | None = None, scorers: Sequence[str] = ()
) -> Framework:
    """Returns the framework that wrote the files. Raises if they are from several."""
    frameworks = [detect_format(file, columns, scorers)[0] for file in files]
    for file, framework in zip(files, frameworks, strict=True):
        if framework != frameworks[0]:
            message = f"{files[0].name} is from {frameworks[0]} and {file.name} from {framework}; a run has one format"
            raise BadInputError("mixed_results", message)
    return frameworks[0]


def check_settings(runner: PinnedRunner, framework: Framework) -> None:
    """Refuses a setting of an import or a command that would have no effect on the format that its files have."""
    is_command = runner.framework == "command"
    scoring, columns = ("`scorer` and `passAt`", "`columns`") if is_command else ("--scorer and --pass-at", "--column")
    if not FORMATS[framework].takes_scorers and (runner.scorer or runner.pass_at != "1"):
        raise BadInputError("usage", f"leave out {scoring}: {framework} judges its own rows")
    if runner.columns and framework != "dataset":
        raise BadInputError("usage", f"leave out {columns}: the results are from {framework}, and not a plain table")


def _format_of(files: Sequence[HashedFile], runner: PinnedRunner) -> ResultFormat:
    """Returns the runner's format, or the one that its command wrote."""
    if runner.framework != "command":
        return FORMATS[runner.framework]
    framework = framework_of(files, runner.columns, runner.scorer_names)
    check_settings(runner, framework)
    return FORMATS[framework]


def _choose_readers(
    files: Sequence[HashedFile], suite: PinnedSuite, result_format: ResultFormat
) -> Iterable[tuple[HashedFile, Reader]]:
    """Pairs each file with its reader. A file in another format is refused."""

    def find_reader(file: HashedFile) -> Reader:
        framework, read = detect_format(file, suite.runner.columns, suite.runner.scorer_names)
        if framework != result_format.framework:
            raise BadInputError("mixed_results", f"{file.name} is from {framework}, not {result_format.framework}")
        return read

    if _has_own_runner(suite) and result_format.choose_executed_readers:
        return result_format.choose_executed_readers(files, suite, find_reader)
    if result_format.choose_readers:
        return result_format.choose_readers(files, suite, find_reader)
    return ((file, find_reader(file)) for file in files)


def _has_own_runner(suite: PinnedSuite) -> bool:
    """Says whether the format's own runner made the files, and may have added some. A command's are as if imported."""
    return suite.origin == "executed" and suite.runner.framework != "command"


def _common_value(values: Iterable[int | None]) -> int | None:
    """Returns the value that all the files state, or None if they differ."""
    first, *others = set(values) or {None}
    return None if others else first


def _read_all(files: Sequence[HashedFile], suite: PinnedSuite, spool: RowSpool) -> RunResults:
    runner_plan = read_runner_plan(files[-1]) if _has_own_runner(suite) else None
    result_format = _format_of(files, suite.runner)
    runs = []
    for file, read in _choose_readers(files[:-1] if runner_plan else files, suite, result_format):
        try:
            runs.append(read(file, suite.runner, spool.add))
        except RecursionError:
            raise malformed(file.name, "the JSON is nested too deeply") from None
        spool.end_file()
    spool.sort()
    if any((run.variants or 0) > MAX_VARIANTS for run in runs):
        raise too_many_variants()
    if (duplicate := spool.file_with_duplicate_row()) is not None:
        raise BadInputError(
            "duplicate_result",
            f"{files[duplicate].name} repeats a case that was already read; give the files of one run, in one format",
        )
    worst = next((run for run in runs if run.status != "succeeded"), runs[0] if runs else NativeRun())
    plans = list({run.plan_key: run.planned for run in runs}.values())
    planned = None if None in plans else min(sum(filter(None, plans)), MAX_SAFE_INTEGER)
    planned = suite.expect_cases or (runner_plan.planned if runner_plan else planned)
    missing = max(0, (planned or 0) - spool.size)
    # `expectCases` must not explain away a test that failed outside its metrics.
    if runner_plan and runner_plan.lost > missing and planned is not None:
        worst = NativeRun("subject_error", "test_failed_without_a_row")
    if (lost := sum(run.lost for run in runs)) > missing and worst.status == "succeeded":
        explanation = f"the results lack {lost:,} of the rows that their own first line plans"
        worst = NativeRun("runner_error", "log_unfinished", explanation=explanation)
    spool.trials = _common_value(run.trials for run in runs)
    spool.split_variants()
    spool.mark_unknown_tags()
    spool.unscore_replays()
    remarks = [remark for run in runs for remark in run.remarks]
    remarks += result_format.remarks(suite, spool) if result_format.remarks else []
    version = worst.framework_version or ""
    return RunResults(
        status=worst.status,
        cause=worst.cause,
        explanation=worst.explanation,
        framework_version=version if EXACT_VERSION.fullmatch(version) else None,
        reader_version=READER_VERSIONS[suite.runner.framework],
        planned=planned,
        variants=_common_value(run.variants for run in runs),
        rows=spool,
        remarks=list(dict.fromkeys(remarks)),
    )


@contextmanager
def read_results(files: Sequence[HashedFile], suite: PinnedSuite, tag_keys: Iterable[str] = ()) -> Iterator[RunResults]:
    """Reads the files of one run. The rows can be iterated until the `with` block ends.

    `tag_keys` are those of the run's policy. Rows that are to be signed or verified need them.
    """
    if len(files) > MAX_RESULT_FILES:
        raise BadInputError("too_large", f"a run may have {MAX_RESULT_FILES:,} result files")
    try:
        # The recorder reads the rows in a thread of its own, while no other uses them.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            yield _read_all(files, suite, RowSpool(database, MAX_ROWS, tag_keys))
    except sqlite3.OperationalError as error:
        code = "disk_full" if error.sqlite_errorcode == sqlite3.SQLITE_FULL else "storage_unavailable"
        raise UnavailableError(code, f"cannot sort the rows in the temporary folder: {error}") from None
