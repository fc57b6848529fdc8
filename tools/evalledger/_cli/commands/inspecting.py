"""`evidence`: the one command that shows what was sent to a tool, what came back, and what was concluded."""

from typing import Any

from evalledger._backend import reports
from evalledger._backend.connect import Api, open_api
from evalledger._backend.reports import PassReport
from evalledger._cli.outcome import Exit, Line, Outcome, exit_of
from evalledger._cli.pass_output import call_words, execution_line, pass_lines, pass_report_data
from evalledger._cli.words import field_lines
from evalledger_kernel.errors import BadInputError, VerificationError
from evalledger_schemas.grading import Inspection

_SHORT_CHARS = 400
_FULL_CHARS = 20_000


def _fields(found: Inspection, in_full: bool) -> dict[str, Any]:
    measurement, fields = found.measurement, dict[str, Any](error=found.message)
    if measurement:
        given = measurement.value if found.execution.value is None else None
        fields |= {"value": measurement.string_value or (None if given is None else str(given))}
        fields |= {"reason": measurement.reason_code, "why": measurement.reasoning}
    if evidence := found.evidence:
        if not evidence.sources:
            fields["called"] = ", ".join(call.tool for call in evidence.calls) or "no tool"
        for number, source in enumerate(evidence.sources, 1):
            if in_full or source.id in evidence.used_source_ids:
                fields[f"source {number}"] = {source.id: source.content}
    if in_full:
        fields |= {f"call {call.call}": call_words(call) for call in found.execution.calls}
        for number, span in enumerate(found.spans, 1):
            state = "whole" if span.arguments_complete and span.result_complete else "incomplete"
            fields[f"span {number}"] = f"{span.trace_id}/{span.span_id}, {span.resource}, {state}"
            fields |= {f"sent {number}": span.arguments, f"got {number}": span.result}
        fields["evidence"] = found.execution.evidence
    return fields


def inspected(api: Api, report: PassReport, in_full: bool) -> Outcome:
    """One that cannot be read says why, and the others are still shown."""
    data, exit_code, length = pass_report_data(report), Exit.DONE, _FULL_CHARS if in_full else _SHORT_CHARS
    lines: list[Line] = pass_lines(report.view)
    for view, item in zip(report.executions, data["executions"], strict=True):
        answer = report.answers.get(view.row)
        fields: dict[str, Any] = {"input": answer.input, "output": answer.output} if answer else {}
        try:
            found = api.evidence.of_execution(view.pass_id, view.row, view.evaluator.evaluator_id)
            item |= {"evidenceHash": view.evidence, **found.model_dump(exclude={"execution"}), "unavailable": None}
            fields |= _fields(found, in_full)
        except (BadInputError, VerificationError) as error:
            item |= {
                "evidenceHash": view.evidence,
                "evidence": None,
                "unavailable": {"code": error.code, "message": error.message},
            }
            fields["withheld"], exit_code = error.message, max(exit_code, exit_of(error))
        lines += ["", execution_line(view, answer), *field_lines(fields, length)]
    return Outcome(data, [*lines, *["", "  ... and more; raise --limit"] * report.more], exit_code)


def evidence(
    reference: str, pass_id: str | None, row: int | None, name: str | None, limit: int, with_passed: bool
) -> Outcome:
    with open_api() as api:
        run = api.runs.get(reference)
        if not (chosen := pass_id or run.selected_pass):
            raise BadInputError("pass_not_found", "the run has no pass; `evalledger grade RUN --plan FILE` makes one")
        if (view := api.passes.get(chosen)).run_id != run.run_id:
            raise BadInputError("pass_not_found", f"pass {view.pass_id} is of run {view.run_id}")
        if row is None:
            if name:
                raise BadInputError("usage", "--evaluator goes with --row")
            return inspected(api, reports.of_pass(api, view, limit, with_passed), in_full=False)
        versions = [stage.evaluator for stage in view.stages]
        names = [one.evaluator_id for one in versions if name in (None, one.evaluator_id, one.score.name)]
        found = [api.passes.execution(view.pass_id, row, evaluator) for evaluator in names or [name or ""]]
        return inspected(api, PassReport(view, found, reports.answers_of(api, run.run_id, found), False), in_full=True)
