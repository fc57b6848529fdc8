"""The result format of pydantic-evals: an evaluation report as JSON. It states no plan."""

from contextlib import suppress

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, ResultFormat
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import NativeRun, as_dict, parse
from evalledger_host.results.common.table import listed
from evalledger_host.results.pydantic_evals.models import EvaluatorFailure, ReportCase, ReportFailure
from evalledger_host.results.pydantic_evals.rows import row_of_case, row_of_failure
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import MAX_SCORES
from evalledger_schemas.workflow import PinnedRunner

# Other files have `cases` and `failures` too, so a report is known by these keys of an entry in them.
_ENTRY_KEYS = {"cases": {"inputs", "assertions", "task_duration"}, "failures": {"inputs", "error_stacktrace"}}
_REPORT_FAILURES = "report_evaluator_failures"
_OTHER_KEYS = ("name", "analyses", "dataset_name", "experiment_metadata")


def _is_report(file: HashedFile) -> bool:
    """Says whether the file opens as a report does. It reads no further than the first entry."""
    with suppress(BadInputError), open_json(file) as stream:
        for key in stream.members():
            if key in _ENTRY_KEYS:
                for _ in stream.items():
                    return _ENTRY_KEYS[key] <= as_dict(stream.value()).keys()
            elif key not in _OTHER_KEYS:
                break
    return False


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads a report. A case whose task raised is under `failures`, where the report's own averages leave it out."""
    fault = ""
    numeric_scores: dict[str, None] = {}
    with open_json(file) as stream:
        for key in stream.members():
            if key == "cases":
                for _ in stream.items():
                    case = parse(ReportCase, *stream.located_value())
                    emit(row_of_case(case, settings))
                    if len(numeric_scores) < MAX_SCORES:
                        numeric_scores |= dict.fromkeys(case.scores)
            elif key == "failures":
                for _ in stream.items():
                    emit(row_of_failure(parse(ReportFailure, *stream.located_value())))
            elif key == _REPORT_FAILURES:
                for _ in stream.items():
                    failure = parse(EvaluatorFailure, *stream.located_value())
                    fault = fault or f"the report evaluator {failure.name} raised {failure.error_message}"
        stream.end()
    if fault:
        return NativeRun("runner_error", "framework_reported_error", variants=1, explanation=fault)
    remarks = []
    if numeric_scores and not settings.scorer_names and settings.pass_at == "1":
        remarks.append(
            f"No row passes or fails by {listed(numeric_scores)}; --pass-at or --scorer makes a score decide."
        )
    return NativeRun(variants=1, remarks=remarks)


FORMAT = ResultFormat(
    framework="pydantic-evals",
    title="pydantic-evals",
    version=2,
    layouts=[FileLayout(read, has_signature=_is_report, keys=[_REPORT_FAILURES])],
    takes_scorers=True,
    has_default_pass_mark=False,
)
