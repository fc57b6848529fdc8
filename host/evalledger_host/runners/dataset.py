"""Sends each row of a CSV or JSONL file to a subject, and saves the answers."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from evalledger_host.results.common.native import field_of
from evalledger_host.results.common.runner_plan import write_runner_plan
from evalledger_host.results.saved_answers.columns import TableRow, read_cases
from evalledger_host.results.saved_answers.reader import SCORERS
from evalledger_host.runners import base
from evalledger_host.runners.base import FrameworkRunner, OutputFiles, WorkflowIssue
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.python_runtime import python_runtime
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox_scripts import copy_script
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.retention import MAX_TRACES_AN_ANSWER
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

_CASES, _ANSWERS, _DRIVER = "cases.jsonl", "answers.jsonl", "driver.py"
_FIELDS = ("id", "input", "expected_output", "metadata")


def _conversation(case: TableRow, column: str | None) -> str | None:
    """Returns the key of the conversation that a row belongs to, or None if it stands alone."""
    name = field_of(case.metadata, column) if column else None
    return None if name is None else json.dumps(name)


def _review_conversations(column: str, cases: Iterator[TableRow]) -> Iterator[WorkflowIssue]:
    groups = groupby(cases, lambda case: _conversation(case, column))
    lengths = [(name, sum(1 for _ in turns)) for name, turns in groups if name is not None]
    if not lengths or len(dict(lengths)) < len(lengths):
        message = (
            "the turns of a conversation must be next to each other" if lengths else f"no row has a column `{column}`"
        )
        yield WorkflowIssue(("runner", "conversation"), message)
    elif max(length for _, length in lengths) > MAX_TRACES_AN_ANSWER:
        yield WorkflowIssue(("runner", "conversation"), f"a conversation may have {MAX_TRACES_AN_ANSWER} turns")


def _review_cases(suite: PinnedSuite, root: Path) -> Iterator[WorkflowIssue]:
    entry = suite.runner.entry or ""
    scorer = suite.runner.scorer
    try:
        expects = [case.expected_output is not None for case in read_cases(root / entry, entry)]
    except BadInputError as error:
        yield WorkflowIssue(("runner", "entry"), error.message)
        return
    if suite.runner.conversation:
        yield from _review_conversations(suite.runner.conversation, read_cases(root / entry, entry))
    if not expects:
        yield WorkflowIssue(("runner", "entry"), f"{entry} has no rows")
    elif not scorer and not suite.grading:
        message = f"the answers will be saved unscored; to gate on them, set `scorer` to {' or '.join(SCORERS)}"
        yield WorkflowIssue(("runner",), message, "warning")
    elif scorer and not all(expects):
        message = f"{expects.count(False):,} rows of {entry} have no `expected_output`, and will be unscored"
        yield WorkflowIssue(("runner", "scorer"), message, "warning" if any(expects) else "cannot_pass")


def _write_cases(cases: Iterator[TableRow], column: str | None, path: Path) -> int:
    """Writes the driver's input, one case or one conversation to a line, and returns the number of cases."""
    count = 0
    with path.open("w", encoding="ascii") as file:
        for conversation, group in groupby(cases, lambda case: _conversation(case, column)):
            turns = ({field: getattr(case, field) for field in _FIELDS} for case in group)
            for line in turns if conversation is None else [list(turns)]:
                file.write(json.dumps(line) + "\n")
                count += len(line) if isinstance(line, list) else 1
    return count


class DatasetRunner(FrameworkRunner):
    """Runs a plain dataset with evalledger's own driver, which needs no framework."""

    title = "the dataset runner"
    package = None

    def review(self, version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
        settings = version.suite.runner
        unused: dict[str, object] = {
            "args": settings.args,
            "packages": settings.packages,
            "passAt": settings.pass_at != "1",
        }
        unused |= {"dependencies": settings.dependencies, "python": settings.python}
        for key in filter(unused.get, unused):
            yield WorkflowIssue(("runner", key), f"remove `{key}`: the dataset runner starts nothing but the subject")
        if set(settings.scorer_names) - set(SCORERS):
            yield WorkflowIssue(("runner", "scorer"), f"a dataset's scorer is {' or '.join(SCORERS)}")
        if version.separate_subject is None:
            yield WorkflowIssue(
                ("subject",), "the dataset runner needs a subject with a `command`, a `url` or a `model`"
            )
        yield from _review_cases(version.suite, root)

    def install(self, settings: PinnedRunner, installer: Installer) -> Runtime:
        return python_runtime([], installer)

    def command(self, version: WorkflowVersion, workspace: Workspace, paths: RunnerPaths) -> Command:
        settings = version.suite.runner
        subject = version.separate_subject
        assert settings.entry
        assert subject
        cases = read_cases(workspace.suite / settings.entry, settings.entry)
        planned = _write_cases(cases, settings.conversation, workspace.support / _CASES)
        write_runner_plan(workspace.plan, planned)
        copy_script("dataset_driver.py", workspace.support / _DRIVER)
        driver = [f"{paths.runtime}/bin/python", "-I", f"{paths.support}/{_DRIVER}"]
        files = [f"{paths.support}/{_CASES}", f"{paths.out}/{_ANSWERS}"]
        return Command([*driver, *files, str(subject.concurrency)], base.base_environment(paths))

    def collect_output(
        self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int
    ) -> OutputFiles:
        has_rows = _ANSWERS in names and (workspace.out / _ANSWERS).stat().st_size > 0
        files = [workspace.out / _ANSWERS, workspace.plan] if has_rows else [workspace.plan]
        return OutputFiles(files, base.failure_of_exit_code(exit_code))
