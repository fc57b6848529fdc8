"""Promptfoo's result format: the `.json` that it writes at the end, the summary of `evaluate()`, or rows alone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import (
    Emit,
    FileLayout,
    FindReader,
    OtherExport,
    Reader,
    ResultFormat,
    csv_column,
)
from evalledger_host.results.common.json_stream import JsonStream, open_json
from evalledger_host.results.common.native import CamelCaseModel, NativeRun, field_of, malformed, parse, whole_number
from evalledger_host.results.promptfoo.executed_run import ExecutedRun, is_unwatched_note
from evalledger_host.results.promptfoo.models import PromptfooResult
from evalledger_host.results.promptfoo.plan import ConfigPlan
from evalledger_host.results.promptfoo.rows import row_of
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite

_ROW_KEYS = ("testCase", "testIdx", "promptIdx", "gradingResult")

# Since 0.121, Promptfoo gives up at the first of these from its target, and writes a result that looks whole.
_FATAL_HTTP_STATUSES = (401, 403, 404, 501)
_NEVER_GIVES_UP = re.compile(r"0\.(\d\d?|1[01]\d)\.")

# Older versions of Promptfoo put the verdict before each output, in a column that is named after the prompt.
_VERDICT_CELL = r"(?:^|[,;\t])\"?\[(PASS|FAIL)\] "
_ERROR_CELL = r"(?:^|[,;\t])\"?\[ERROR\] "
_PROMPT_COLUMN = r"\[(?!PASS|FAIL|ERROR)[^\]\n]{1,200}\] [^,;\t]*"
_NO_OUTPUT_COLUMN = r"(?i)\A(?![\[{]\s*[\"{])(?![^\n]*(output|response|completion|result))"

_OTHER_EXPORTS = (
    OtherExport("Promptfoo's YAML or text export", (r"\A(---\s+)?(evalId: |results:\s+version: \d)",)),
    OtherExport("Promptfoo's YAML or text export", (r"\Aversion: \d\s+(timestamp|results):",)),
    OtherExport("Promptfoo's XML export", (r"\A(<\?xml[^>]*>\s*)?<promptfoo>",)),
    OtherExport("Promptfoo's JUnit export", (r"\A(<\?xml[^>]*>\s*)?<testsuites [^>]*name=\"promptfoo\"",)),
    OtherExport("Promptfoo's HTML export", (r"(?i)\A<(!doctype )?html", r"Table Output|Eval Output|--pass-bg")),
    OtherExport("Promptfoo's printed table", (r"\A[^{\[]", r"│ (\x1b\[\d+m)*\[(PASS|FAIL|ERROR)\]")),
    OtherExport("Promptfoo's table of results", (r'\A\{\s*"head":\s*\{\s*"(prompts|vars)"',)),
    OtherExport("Promptfoo's CSV export", (csv_column("Named Scores"), csv_column("Grader Reason"))),
    OtherExport("Promptfoo's CSV export", (csv_column(_PROMPT_COLUMN), f"{_VERDICT_CELL}|{_ERROR_CELL}")),
    OtherExport("Promptfoo's CSV export", (_NO_OUTPUT_COLUMN, _VERDICT_CELL)),
)

_EXPORT_ADVICE = (
    "import the .json that `promptfoo eval -o results.json` or `promptfoo export eval ID -o results.json` writes"
)


class _RunOptions(CamelCaseModel):
    """The fields that are read from a file's `runtimeOptions` and its `metadata`."""

    repeat: Any = None
    provider_filter: Any = None
    promptfoo_version: str | None = None


def _is_a_row(value: Any) -> bool:
    if not isinstance(field_of(value, "success"), bool):
        return False
    return any(key in value for key in _ROW_KEYS) or {"prompt", "vars"} <= value.keys()


def _holds_rows(stream: JsonStream) -> bool:
    """Says whether the next value is a list of Promptfoo's rows, or has one in `results` or `results.results`.

    It leaves the stream inside that value.
    """
    for _ in range(2):
        if stream.peek() == "{" and not any(key == "results" for key in stream.members()):
            return False
    return stream.peek() == "[" and next((_is_a_row(stream.value()) for _ in stream.items()), False)


def _has_rows(file: HashedFile, opening: str) -> bool:
    """Recognises the summary of `evaluate()` or its list of results, which have no key of their own."""
    with open_json(file) as stream:
        try:
            return stream.peek() == opening and _holds_rows(stream)
        except BadInputError:  # A CSV file may begin with a bracket.
            return False


def _mentions(file: HashedFile, word: bytes) -> bool:
    """Searches the file's bytes, which is much quicker than parsing it. The zero bytes are those of UTF-16."""
    text = b""
    with file.path.open("rb") as source:
        while word not in text and (chunk := source.read(1 << 20)):
            text = text[-len(word) :] + chunk.replace(b"\0", b"")
    return word in text


def _scoring_functions(file: HashedFile) -> dict[str | None, Any]:
    """Returns the config's scoring functions by their test's description, and that of `defaultTest` under None.

    The rows leave them out, and the config comes after the rows. Tests with one description, or with none, are
    taken to share a function.
    """
    found: dict[str | None, Any] = {}
    if not _mentions(file, b"assertScoringFunction"):
        return found
    with open_json(file) as stream:
        if not any(key == "config" and stream.peek() == "{" for key in stream.members()):
            return found
        for key in stream.members():
            if key == "defaultTest":
                found[None] = field_of(stream.value(), "assertScoringFunction")
            elif key == "tests" and stream.peek() == "[":
                for _ in stream.items():
                    test = stream.value()
                    if named := field_of(test, "assertScoringFunction"):
                        found[str(test.get("description"))] = named
    return found


@dataclass
class _ResultParser:
    """Emits the rows in one file, and keeps what they show of the plan and of how the run ended."""

    stream: JsonStream
    emit: Emit
    executed_run: ExecutedRun | None
    scoring_functions: dict[str | None, Any] = field(default_factory=dict)
    plan: ConfigPlan = field(default_factory=ConfigPlan)
    has_results: bool = False
    was_refused: bool = False
    ran_out_of_time: bool = False

    def read_row(self) -> None:
        written, where = self.stream.located_value()
        result = parse(PromptfooResult, written, where)
        if result.test_case is None and result.vars is None:
            raise malformed(where, "not what the framework writes (a result has neither `testCase` nor `vars`)")
        test = result.test_case
        named = self.scoring_functions
        if test and named and "scoring_function" not in test.model_fields_set:
            test.scoring_function = named.get(str(test.description), named.get(None))
        row = row_of(result, self.plan.rows_found, self.executed_run)
        self.emit(row)
        self.plan.count(row)
        http = field_of(result.response and result.response.metadata, "http")
        self.was_refused |= field_of(http, "status") in _FATAL_HTTP_STATUSES
        self.ran_out_of_time |= str(result.error).startswith("Evaluation exceeded max duration")

    def read_list(self) -> None:
        self.has_results = True
        for _ in self.stream.items():
            self.read_row()

    def read_summary_member(self, key: str) -> None:
        """Reads one member of the summary. Version 2 lists its columns in `table.head`."""
        stream = self.stream
        if key == "results" and stream.peek() == "[":
            self.read_list()
        elif key == "prompts" and stream.peek() == "[":
            self.plan.columns = sum(1 for _ in stream.items())
        elif key in ("results", "table", "head") and stream.peek() == "{":
            for inner in stream.members():
                self.read_summary_member(inner)

    def run_status(self, version: str | None = None, planned: int | None = None) -> NativeRun:
        """Returns how the run ended. Promptfoo states no status, so only its rows show that it gave up."""
        if self.ran_out_of_time:
            return NativeRun("timed_out", "time_limit")
        if self.was_refused and planned != self.plan.rows_found and not _NEVER_GIVES_UP.match(version or ""):
            return NativeRun("subject_error", "target_refused")
        return NativeRun()


def read_rows(
    file: HashedFile, settings: PinnedRunner, emit: Emit, executed_run: ExecutedRun | None = None
) -> NativeRun:
    """Reads JSONL, or a list of rows. Nothing in either says that it is whole, so it establishes no plan."""
    with open_json(file) as stream:
        parser = _ResultParser(stream, emit, executed_run)
        if stream.peek() == "[":
            parser.read_list()
            stream.end()
        while stream.peek():
            parser.read_row()
    return parser.run_status()


def read_document(
    file: HashedFile, settings: PinnedRunner, emit: Emit, executed_run: ExecutedRun | None = None
) -> NativeRun:
    """Reads a summary, alone or beside the config that gives its plan."""
    version = None
    with open_json(file) as stream:
        parser = _ResultParser(stream, emit, executed_run, _scoring_functions(file))
        plan = parser.plan
        for key in stream.members():
            if key == "config" and stream.peek() == "{":
                plan.read_config(stream)
            elif key == "runtimeOptions" and stream.peek() == "{":
                options = parse(_RunOptions, stream.value(), file.name)
                plan.repeat = whole_number(options.repeat) or None
                plan.filters_providers = bool(options.provider_filter)
            elif key == "metadata" and stream.peek() == "{":
                version = parse(_RunOptions, stream.value(), file.name).promptfoo_version
            else:
                parser.read_summary_member(key)
        stream.end()
    if not parser.has_results:
        raise malformed(file.name, "looks like Promptfoo's output, but has no `results.results`")
    planned = plan.planned_rows()
    run_status = parser.run_status(version, planned)
    return replace(run_status, framework_version=version, planned=planned, trials=plan.trials, variants=plan.variants)


def _choose_executed_readers(
    files: Sequence[HashedFile], suite: PinnedSuite, find_reader: FindReader
) -> Iterator[tuple[HashedFile, Reader]]:
    """Gives each reader the suite's files, and tells it whether a last file notes that the graders went unwatched."""
    was_watched = not (files and is_unwatched_note(files[-1]))
    executed_run = ExecutedRun(suite, was_watched)
    for file in files if was_watched else files[:-1]:
        read = read_rows if find_reader(file) is read_rows else read_document
        yield file, partial(read, executed_run=executed_run)


FORMAT = ResultFormat(
    framework="promptfoo",
    title="Promptfoo",
    version=3,
    layouts=[
        FileLayout(read_document, keys=["evalId", "shareableUrl"], has_shape=partial(_has_rows, opening="{")),
        FileLayout(read_rows, keys=_ROW_KEYS, has_shape=partial(_has_rows, opening="[")),
    ],
    other_exports=_OTHER_EXPORTS,
    export_advice=_EXPORT_ADVICE,
    choose_executed_readers=_choose_executed_readers,
)
