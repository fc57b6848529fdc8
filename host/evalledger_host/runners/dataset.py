"""Sends each row of a CSV or JSONL file to a subject, and saves the answers."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from evalledger_host.inside import source_of
from evalledger_host.results.common.native import field_of
from evalledger_host.results.common.runner_plan import write_runner_plan
from evalledger_host.results.saved_answers.columns import TableRow, read_cases
from evalledger_host.results.saved_answers.reader import SCORERS
from evalledger_host.runners import base
from evalledger_host.runners.base import Harvest, Progress, Remark, Runner
from evalledger_host.runners.python_runtime import python_runtime
from evalledger_host.sandbox.process import Command, Places, Runtime, Workspace
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.retention import MAX_TRACES_AN_ANSWER
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

_CASES, _ANSWERS, _DRIVER = "cases.jsonl", "answers.jsonl", "driver.py"
_FIELDS = ("id", "input", "expected_output", "metadata")


def _conversation(case: TableRow, column: str | None) -> str | None:
    name = field_of(case.metadata, column) if column else None
    return None if name is None else json.dumps(name)


def _review_conversations(column: str, cases: Iterator[TableRow]) -> Iterator[Remark]:
    groups = groupby(cases, lambda case: _conversation(case, column))
    lengths = [(name, sum(1 for _ in turns)) for name, turns in groups if name is not None]
    if not lengths or len(dict(lengths)) < len(lengths):
        words = (
            "the turns of a conversation must be next to each other" if lengths else f"no row has a column `{column}`"
        )
        yield Remark(("runner", "conversation"), words)
    elif max(length for _, length in lengths) > MAX_TRACES_AN_ANSWER:
        yield Remark(("runner", "conversation"), f"a conversation may have {MAX_TRACES_AN_ANSWER} turns")


def _review_cases(suite: PinnedSuite, root: Path) -> Iterator[Remark]:
    entry, scorer = suite.runner.entry or "", suite.runner.scorer
    try:
        expects = [case.expected_output is not None for case in read_cases(root / entry, entry)]
    except BadInputError as error:
        yield Remark(("runner", "entry"), error.message)
        return
    if suite.runner.conversation:
        yield from _review_conversations(suite.runner.conversation, read_cases(root / entry, entry))
    if not expects:
        yield Remark(("runner", "entry"), f"{entry} has no rows")
    elif not scorer and not suite.grading:
        message = f"the answers will be saved unscored; to gate on them, set `scorer` to {' or '.join(SCORERS)}"
        yield Remark(("runner",), message, "warning")
    elif scorer and not all(expects):
        message = f"{expects.count(False):,} rows of {entry} have no `expected_output`, and will be unscored"
        yield Remark(("runner", "scorer"), message, "warning" if any(expects) else "cannot_pass")


class DatasetRunner(Runner):
    title = "the dataset runner"
    package = None

    def review(self, version: WorkflowVersion, root: Path) -> Iterator[Remark]:
        settings = version.suite.runner
        unused = {"args": settings.args, "packages": settings.packages, "passAt": settings.pass_at != "1"}
        for key in filter(unused.get, unused):
            yield Remark(("runner", key), f"remove `{key}`: the dataset runner starts nothing but the subject")
        if set(settings.scorer_names) - set(SCORERS):
            yield Remark(("runner", "scorer"), f"a dataset's scorer is {' or '.join(SCORERS)}")
        if version.separate_subject is None:
            yield Remark(("subject",), "the dataset runner needs a subject with a `command`, a `url` or a `model`")
        yield from _review_cases(version.suite, root)

    def install(self, settings: PinnedRunner, cache: Path, progress: Progress) -> Runtime:
        return python_runtime([], cache, progress)

    def command(self, version: WorkflowVersion, workspace: Workspace, places: Places) -> Command:
        entry, subject, planned = version.suite.runner.entry, version.separate_subject, 0
        assert entry
        assert subject
        with (workspace.given / _CASES).open("w", encoding="ascii") as cases:
            column = version.suite.runner.conversation
            for name, group in groupby(
                read_cases(workspace.suite / entry, entry), lambda case: _conversation(case, column)
            ):
                turns = ({field: getattr(case, field) for field in _FIELDS} for case in group)
                for line in turns if name is None else [list(turns)]:
                    cases.write(json.dumps(line) + "\n")
                    planned += len(line) if isinstance(line, list) else 1
        write_runner_plan(workspace.plan, planned)
        (workspace.given / _DRIVER).write_text(source_of("dataset_driver"), encoding="utf-8")
        driver = [f"{places.runtime}/bin/python", "-I", f"{places.given}/{_DRIVER}"]
        files = [f"{places.given}/{_CASES}", f"{places.out}/{_ANSWERS}"]
        return Command([*driver, *files, str(subject.concurrency)], base.plain_variables(places))

    def harvest(self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int) -> Harvest:
        has_rows = _ANSWERS in names and (workspace.out / _ANSWERS).stat().st_size > 0
        return Harvest([workspace.out / _ANSWERS] * has_rows + [workspace.plan], base.unless_finished(exit_code))
