"""Refuses the files that a framework exports besides its results, and says how to get the right one.

They leave out what tells a grader's fault from a grade, or whether the run finished. Some have columns that would
pass for saved answers.
"""

import json
import re
from collections.abc import Collection, Iterator

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import OtherExport, ResultFormat
from evalledger_schemas.errors import BadInputError

_HEAD_BYTES = 1 << 16
# The top of a CSV file: its header, or a title above that.
_IN_HEADER = r"\A(?![\[{]\s*[\"{])(?:[^\n]*\n){0,3}?"
_OF_ANY_FRAMEWORK = (
    OtherExport("a JUnit report", (r"\A(<\?xml[^>]*>\s*)?<testsuites?\b",)),
    OtherExport("an HTML report", (r"(?i)\A<(!doctype )?html",)),
    OtherExport("a framework's SQLite database", (r"\ASQLite format 3\x00",)),
)


def csv_column(name: str) -> str:
    """Returns a pattern that matches a CSV file with this column. The name is itself a pattern."""
    return rf"{_IN_HEADER}(?:[^\n]*[,;\t])?\"?{name}\"?(?:[,;\t]|\r?$)"


def _exports_with_advice(formats: Collection[ResultFormat]) -> Iterator[tuple[OtherExport, str]]:
    for known in formats:
        for export in known.other_exports:
            yield export, known.export_advice
    all_advice = "; ".join(f"for {known.title}, {known.export_advice}" for known in formats if known.export_advice)
    for export in _OF_ANY_FRAMEWORK:
        yield export, all_advice


def refuse_other_export(file: HashedFile, formats: Collection[ResultFormat]) -> None:
    """Raises if the file is one of these formats' other exports, or a report that any framework may write."""
    with file.path.open("rb") as source:
        start = source.read(_HEAD_BYTES)
    head = start.decode(json.detect_encoding(start), errors="replace").lstrip()
    for export, advice in _exports_with_advice(formats):
        if all(re.search(pattern, head, re.MULTILINE) for pattern in export.patterns):
            raise BadInputError("unrecognised_result", f"{file.name} is {export.name}, not a whole result; {advice}")
