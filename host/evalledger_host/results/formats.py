"""The registry of result formats, and the detection of which one a file has."""

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Reader, ResultFormat
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.other_exports import refuse_other_export
from evalledger_host.results.deepeval import reader as deepeval
from evalledger_host.results.inspect import reader as inspect
from evalledger_host.results.promptfoo import reader as promptfoo
from evalledger_host.results.saved_answers import reader as saved_answers
from evalledger_schemas.base import Framework
from evalledger_schemas.errors import BadInputError

# Add a format here.
_OF_FRAMEWORKS = (
    promptfoo.FORMAT,
    deepeval.FORMAT,
    inspect.FORMAT,
)

# Saved answers are tried last, because many frameworks' rows have an `input` and an `output` too.
FORMATS: dict[Framework, ResultFormat] = {known.framework: known for known in (*_OF_FRAMEWORKS, saved_answers.FORMAT)}
READER_VERSIONS: dict[Framework, int] = {framework: known.version for framework, known in FORMATS.items()}

_LAYOUTS = [(known.framework, layout) for known in FORMATS.values() for layout in known.layouts]


def _detect_by_keys(file: HashedFile) -> tuple[Framework, Reader] | None:
    with open_json(file) as stream:
        opening = stream.peek()
        if not opening:
            raise BadInputError("truncated_result", f"{file.name} is empty")
        if opening != "{":
            return None
        for key in stream.members():
            for framework, layout in _LAYOUTS:
                if key in layout.keys:
                    return framework, layout.read
    return None


def detect_format(file: HashedFile) -> tuple[Framework, Reader]:
    """Returns the framework that wrote a file, and the reader for it. Raises if no format recognises it."""
    for framework, layout in _LAYOUTS:
        if layout.has_signature and layout.has_signature(file):
            return framework, layout.read
    refuse_other_export(file, FORMATS.values())
    if found := _detect_by_keys(file):
        return found
    for framework, layout in _LAYOUTS:
        if layout.has_shape and layout.has_shape(file):
            return framework, layout.read
    *titles, last_title = [known.title for known in _OF_FRAMEWORKS]
    raise BadInputError(
        "unrecognised_result",
        f"{file.name} is not a result file of {', '.join(titles)} or {last_title}, "
        "nor saved answers: those are CSV or JSONL, with an `input` and an `output` in each row",
    )
