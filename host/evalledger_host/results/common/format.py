"""The interface of a result format: how its files are recognised, and how they are read.

A whole format can be this small. It reads `{"acmePlanned": 2, "acmeTrials": [{"question": ..., "answer": ...}, ...]}`.

    from evalledger_host.files import HashedFile
    from evalledger_host.results.common.format import Emit, FileLayout, ResultFormat
    from evalledger_host.results.common.json_stream import open_json
    from evalledger_host.results.common.native import FrameworkModel, NativeRow, NativeRun, parse, whole_number
    from evalledger_schemas.rows import Outcome
    from evalledger_schemas.workflow import PinnedRunner

    _OUTCOMES: dict[bool | None, Outcome] = {True: "passed", False: "failed", None: "unscored"}

    class _Trial(FrameworkModel):
        question: str
        answer: str
        correct: bool | None = None

    def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
        planned = None  # A run with no plan is inconclusive, unless the user gives `--expect-cases`.
        with open_json(file) as stream:
            for key in stream.members():
                if key == "acmePlanned":
                    planned = whole_number(stream.value())
                elif key == "acmeTrials":
                    for number, _ in enumerate(stream.items()):
                        trial = parse(_Trial, *stream.located_value())
                        outcome = _OUTCOMES[trial.correct]
                        emit(NativeRow(input=trial.question, output=trial.answer, outcome=outcome, trial_order=number))
            stream.end()
        return NativeRun(planned=planned, variants=1)

    FORMAT = ResultFormat(framework="acme", title="Acme", version=1, layouts=[FileLayout(read, keys=["acmeTrials"])])

A reader holds one row at a time, raises `malformed` for a file that it cannot read whole, and never turns an error or
an unknown into a pass or a zero.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalledger_host.files import HashedFile
from evalledger_host.results.common.native import NativeRow, NativeRun
from evalledger_host.results.common.spool import RowSpool
from evalledger_schemas.base import Framework
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite

Emit = Callable[[NativeRow], None]
# Emits each row of one file, and returns what the file says of its run as a whole.
Reader = Callable[[HashedFile, PinnedRunner, Emit], NativeRun]
# Returns the reader for the layout that a file has.
FindReader = Callable[[HashedFile], Reader]
# Pairs each file that is to be read with its reader.
ChooseReaders = Callable[[Sequence[HashedFile], PinnedSuite, FindReader], Iterable[tuple[HashedFile, Reader]]]

# The top of a CSV file: its header, or a title above that.
_IN_HEADER = r"\A(?![\[{]\s*[\"{])(?:[^\n]*\n){0,3}?"


@dataclass(frozen=True)
class FileLayout:
    """One kind of file that a framework writes, with its reader and at least one way to recognise it.

    A file is recognised by its content, never by its name. Every format's `has_signature` is tried first, then every
    format's `keys`, and then every format's `has_shape`.
    """

    read: Reader
    # Recognises a file by its first bytes. A binary file needs this, since the other two take it for text.
    has_signature: Callable[[HashedFile], bool] | None = None
    # Keys of the file's first JSON object that no other format has. Any one of them is enough.
    keys: Collection[str] = ()
    # Recognises a file that has neither, such as a CSV file or a JSON list.
    has_shape: Callable[[HashedFile], bool] | None = None


class OtherExport(NamedTuple):
    """A kind of file that a framework exports and that is refused. All of its `patterns` are found near its start.

    Such a file leaves out what tells a grader's fault from a grade, or whether the run finished. Some have columns that
    would pass for saved answers.
    """

    name: str
    patterns: tuple[str, ...]


def csv_column(name: str) -> str:
    """Returns a pattern that matches a CSV file with this column. The name is itself a pattern."""
    return rf"{_IN_HEADER}(?:[^\n]*[,;\t])?\"?{name}\"?(?:[,;\t]|\r?$)"


@dataclass(frozen=True, kw_only=True)
class ResultFormat:
    """All that evalledger knows about one framework's result files."""

    framework: Framework
    # The framework's name in messages.
    title: str
    # Raise it with any change to the rows or answers that the same bytes give: `verify` reads a result file again
    # only with the version that was recorded.
    version: int
    layouts: Sequence[FileLayout]
    # Whether `--scorer` and `--pass-at` apply. They do not where the framework gives each row its own verdict.
    takes_scorers: bool = False
    # Whether numbers are held to a mark of 1 when the user names no scorer and no other mark.
    has_default_pass_mark: bool = True
    # What the framework also exports, and the advice for someone who tries to import one of those.
    other_exports: Sequence[OtherExport] = ()
    export_advice: str = ""
    # For a framework that spreads a run over several kinds of file, which can only be read together.
    choose_readers: ChooseReaders | None = None
    # For a framework that writes a folder with other files beside its results: the results' paths in it, as patterns.
    folder_patterns: Sequence[str] = ()
    # For a run that evalledger executed, where the runner adds files of its own to the framework's.
    choose_executed_readers: ChooseReaders | None = None
    # Returns what the user should know about the rows, and the verdict does not say.
    remarks: Callable[[PinnedSuite, RowSpool], list[str]] | None = None
