"""DeepEval's result format: its test run files and, in a run that evalledger executed, the journal beside them."""

import json
from collections.abc import Iterable, Sequence

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, FindReader, OtherExport, Reader, ResultFormat
from evalledger_host.results.common.native import NativeRun, RowIdentity
from evalledger_host.results.common.spool import RowSpool
from evalledger_host.results.deepeval.journal import is_journal, read_journal
from evalledger_host.results.deepeval.rows import KEYS, cases_in, row_of
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite

_MAX_SCORES_NAMED = 10


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads a test run file. It states no status, version or plan, and a case that raised leaves no row in it."""
    for case, written in cases_in(file):
        row = row_of(case)
        # DeepEval gives each trial its own `order`. Without one, a copy looks just like a further trial.
        trial = None if written.get("order") is None else written
        row.identity = RowIdentity(case=[row.name, row.input, row.expected], trial=trial)
        emit(row)
    return NativeRun(variants=1)


def _choose_executed_readers(
    files: Sequence[HashedFile], suite: PinnedSuite, find_reader: FindReader
) -> Iterable[tuple[HashedFile, Reader]]:
    """Reads all the files through the journal, if the last of them is one."""
    if files and is_journal(files[-1]):
        return [(files[-1], lambda journal, settings, emit: read_journal(journal, files[:-1], emit))]
    return ((file, find_reader(file)) for file in files)


def _remarks(suite: PinnedSuite, spool: RowSpool) -> list[str]:
    """Says what DeepEval hides: it leaves out a metric that it skipped, and does not mark a repeated case."""
    partial = [(name, count) for name, count in sorted(spool.rows_by_score.items()) if count < spool.size]
    remarks = [
        f"The metric {json.dumps(name, ensure_ascii=False)} is on only {count:,} of {spool.size:,} rows. "
        "A rule that reads it counts the others as unknown."
        for name, count in partial[:_MAX_SCORES_NAMED]
    ]
    if len(partial) > _MAX_SCORES_NAMED:
        remarks.append("Further metrics are on only some rows too.")
    if suite.expect_cases and (cases := spool.count_cases()) < spool.size:
        remarks.append(f"The {spool.size:,} rows are trials of only {cases:,} cases. The plan counts each trial.")
    return remarks


FORMAT = ResultFormat(
    framework="deepeval",
    title="DeepEval",
    version=3,
    layouts=[FileLayout(read, keys=KEYS)],
    other_exports=[
        OtherExport("DeepEval's cache", (r'\A\{\s*"test_cases_lookup_map"',)),
        OtherExport("what DeepEval's `evaluate()` returns", (r'\A\{\s*"test_results":', r'"metrics_data":')),
        OtherExport("DeepEval's Markdown report", (r"\A# .{0,4}DeepEval Evaluation Results",)),
    ],
    export_advice="import the .json that DeepEval writes when DEEPEVAL_RESULTS_FOLDER names a folder",
    choose_executed_readers=_choose_executed_readers,
    remarks=_remarks,
)
