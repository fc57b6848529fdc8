"""The registry of result formats, and the detection of which one a file has."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import OtherExport, Reader, ResultFormat
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.table import likely_header, listed
from evalledger_host.results.deepeval import reader as deepeval
from evalledger_host.results.google_adk import reader as google_adk
from evalledger_host.results.harbor import reader as harbor
from evalledger_host.results.inspect import reader as inspect
from evalledger_host.results.junit import reader as junit
from evalledger_host.results.lm_eval import reader as lm_eval
from evalledger_host.results.promptfoo import reader as promptfoo
from evalledger_host.results.pydantic_evals import reader as pydantic_evals
from evalledger_host.results.pytest import reader as pytest
from evalledger_host.results.ragas import reader as ragas
from evalledger_host.results.saved_answers import reader as saved_answers
from evalledger_host.results.saved_answers.answer_table import COLUMN_ADVICE, has_answers
from evalledger_host.results.swe_bench import reader as swe_bench
from evalledger_host.results.terminal_bench import reader as terminal_bench
from evalledger_schemas.base import Framework
from evalledger_schemas.errors import BadInputError

# Add a format here.
_OF_FRAMEWORKS = (
    promptfoo.FORMAT,
    deepeval.FORMAT,
    inspect.FORMAT,
    junit.FORMAT,
    ragas.FORMAT,
    lm_eval.FORMAT,
    pydantic_evals.FORMAT,
    swe_bench.FORMAT,
    terminal_bench.FORMAT,
    harbor.FORMAT,
    google_adk.FORMAT,
    pytest.FORMAT,
)

# Saved answers are tried last, because many frameworks' rows have an `input` and an `output` too.
FORMATS: dict[Framework, ResultFormat] = {known.framework: known for known in (*_OF_FRAMEWORKS, saved_answers.FORMAT)}
READER_VERSIONS: dict[Framework, int] = {framework: known.version for framework, known in FORMATS.items()}
# A command may write any format, so it is read by the detection and all the readers together. The sum of their versions
# names that whole: it rises when a reader changes, and when a format is added.
READER_VERSIONS["command"] = sum(READER_VERSIONS.values())

_LAYOUTS = [(known.framework, layout) for known in FORMATS.values() for layout in known.layouts]
_HEAD_BYTES = 1 << 16
_MAX_KEYS_KEPT = 1_000
_OF_ANY_FRAMEWORK = (
    OtherExport("an HTML report", (r"(?i)\A<(!doctype )?html",)),
    OtherExport("a framework's SQLite database", (r"\ASQLite format 3\x00",)),
)


def _refuse_other_export(file: HashedFile) -> None:
    """Raises if the file is a framework's other export or a report, and says how to get the right file."""
    with file.path.open("rb") as source:
        start = source.read(_HEAD_BYTES)
    head = start.decode(json.detect_encoding(start), errors="replace").lstrip()
    formats = FORMATS.values()
    all_advice = "; ".join(f"for {known.title}, {known.export_advice}" for known in formats if known.export_advice)
    exports = [(export, known.export_advice) for known in formats for export in known.other_exports]
    exports += [(export, all_advice) for export in _OF_ANY_FRAMEWORK]
    for export, advice in exports:
        if all(re.search(pattern, head, re.MULTILINE) for pattern in export.patterns):
            raise BadInputError("unrecognised_result", f"{file.name} is {export.name}, not a whole result; {advice}")


def _detect_by_keys(file: HashedFile, seen: list[str]) -> tuple[Framework, Reader] | None:
    """Returns the format that a key of the file's first JSON object belongs to. The other keys are added to `seen`."""
    with open_json(file) as stream:
        opening = stream.peek()
        if not opening:
            raise BadInputError("truncated_result", f"{file.name} is empty")
        if opening == "[":
            with suppress(BadInputError):  # A CSV file may start with a bracket too.
                for _ in stream.items():
                    seen += islice(stream.members(), _MAX_KEYS_KEPT)
                    break
        if opening != "{":
            return None
        for key in stream.members():
            for framework, layout in _LAYOUTS:
                if key in layout.keys:
                    return framework, layout.read
            if len(seen) < _MAX_KEYS_KEPT:
                seen.append(key)
    return None


def _unrecognised(file: HashedFile, keys: list[str]) -> BadInputError:
    names = keys or likely_header(file.path)
    seen = f" It has {listed(names)}." if names else ""
    titles = ", ".join(known.title for known in _OF_FRAMEWORKS)
    return BadInputError(
        "unrecognised_result",
        f"{file.name} is not a result file of a known tool, nor saved answers.{seen} Saved answers are CSV or JSONL "
        f"rows with an `input` and an `output`, or with an `id` and `passed` or scores; {COLUMN_ADVICE}. "
        f"The known tools are {titles}",
    )


def detect_format(
    file: HashedFile, columns: Mapping[str, str] | None = None, scorers: Sequence[str] = ()
) -> tuple[Framework, Reader]:
    """Returns the framework that wrote a file, and the reader for it. Raises if no format recognises it.

    `columns` are the user's headers for the fields of saved answers. With them, or with one of `scorers` that only
    saved answers have, any plain table is saved answers.
    """
    for framework, layout in _LAYOUTS:
        if layout.has_signature and layout.has_signature(file):
            return framework, layout.read
    _refuse_other_export(file)
    keys: list[str] = []
    if found := _detect_by_keys(file, keys):
        return found
    if (columns or saved_answers.SCORERS.keys() & scorers) and has_answers(file, columns or {}):
        return saved_answers.FORMAT.framework, saved_answers.read
    for framework, layout in _LAYOUTS:
        if layout.has_shape and layout.has_shape(file):
            return framework, layout.read
    raise _unrecognised(file, keys)
