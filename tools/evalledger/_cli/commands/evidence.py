"""The `evidence` command, which shows what was sent to a tool, what came back, and what the evaluator concluded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from evalledger._backend.connection import open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import field_lines
from evalledger._cli.options import MAX_ROW, Limit, Run, WithPassed
from evalledger._cli.outcome import Exit, Outcome, exit_of
from evalledger_schemas.errors import BadInputError, VerificationError

if TYPE_CHECKING:
    from evalledger._backend.reports import PassReport
    from evalledger_schemas.grading import Inspection
    from evalledger_schemas.operations.public import Api

app = CommandSet()

_SHORT_CHARS = 400
FULL_CHARS = 20_000


def _evidence_fields(inspection: Inspection, in_full: bool) -> dict[str, Any]:
    from evalledger._cli.pass_output import call_words

    fields: dict[str, Any] = {"error": inspection.message}
    if measurement := inspection.measurement:
        if measurement.string_value:
            fields["value"] = measurement.string_value
        elif inspection.execution.value is None and measurement.value is not None:
            fields["value"] = str(measurement.value)
        fields["reason"] = measurement.reason_code
        fields["why"] = measurement.reasoning
    if evidence := inspection.evidence:
        if not evidence.sources:
            fields["called"] = ", ".join(call.tool for call in evidence.calls) or "no tool"
        for number, source in enumerate(evidence.sources, 1):
            if in_full or source.id in evidence.used_source_ids:
                fields[f"source {number}"] = {source.id: source.content}
    if in_full:
        fields |= {f"call {call.call}": call_words(call) for call in inspection.execution.calls}
        for number, span in enumerate(inspection.spans, 1):
            state = "complete" if span.arguments_complete and span.result_complete else "incomplete"
            fields[f"span {number}"] = f"{span.trace_id}/{span.span_id}, {span.resource}, {state}"
            fields[f"sent {number}"] = span.arguments
            fields[f"got {number}"] = span.result
        fields["evidence"] = inspection.execution.evidence
    return fields


def evidence_outcome(api: Api, report: PassReport, in_full: bool) -> Outcome:
    """Reads and formats the evidence of each execution in the report.

    Where evidence cannot be read, the outcome says why and has that error's exit code, and the rest is still shown.
    """
    from evalledger._cli.pass_output import execution_line, pass_lines, pass_report_data

    data = pass_report_data(report)
    lines = pass_lines(report.view)
    exit_code = Exit.DONE
    for execution, item in zip(report.executions, data["executions"], strict=True):
        answer = report.answers.get(execution.row)
        fields: dict[str, Any] = {"input": answer.input, "output": answer.output} if answer else {}
        item["evidenceHash"] = execution.evidence
        try:
            inspection = api.evidence.of_execution(execution.pass_id, execution.row, execution.evaluator.evaluator_id)
            item |= {**inspection.model_dump(exclude={"execution"}), "unavailable": None}
            fields |= _evidence_fields(inspection, in_full)
        except (BadInputError, VerificationError) as error:
            item |= {"evidence": None, "unavailable": {"code": error.code, "message": error.message}}
            fields["withheld"] = error.message
            exit_code = max(exit_code, exit_of(error))
        lines += ["", execution_line(execution, answer), *field_lines(fields, FULL_CHARS if in_full else _SHORT_CHARS)]
    if report.more:
        lines += ["", "  ... and more; raise --limit to see them"]
    return Outcome(data, lines, exit_code)


@app.command("evidence", with_config=True)
def show_evidence(
    run: Run = "latest",
    pass_id: Annotated[
        str | None, Option("--pass", metavar="PASS", help="Show this grading pass instead of the selected one.")
    ] = None,
    row: Annotated[int | None, Option(metavar="N", min=0, max=MAX_ROW, help="Show only this row, in full.")] = None,
    name: Annotated[
        str | None,
        Option("--evaluator", "--score", metavar="NAME", help="With --row, show only this evaluator or score."),
    ] = None,
    with_passed: WithPassed = False,
    limit: Limit = 20,
) -> Outcome:
    """Show why graded answers did not pass, with the sources."""
    from evalledger._backend import reports

    with open_api() as api:
        run_view = api.runs.get(run)
        pass_id = pass_id or run_view.selected_pass
        if not pass_id:
            raise BadInputError(
                "pass_not_found", "the run has no selected grading pass; `evalledger grade RUN --plan FILE` makes one"
            )
        view = api.passes.get(pass_id)
        if view.run_id != run_view.run_id:
            raise BadInputError("pass_not_found", f"grading pass {view.pass_id} belongs to another run, {view.run_id}")
        if row is None:
            if name:
                raise BadInputError("usage", "--evaluator needs --row")
            return evidence_outcome(api, reports.of_pass(api, view, limit, with_passed), in_full=False)
        planned = [stage.evaluator for stage in view.stages]
        evaluators = [one.evaluator_id for one in planned if name in (None, one.evaluator_id, one.score.name)]
        if not evaluators:
            raise BadInputError("execution_not_found", f"the pass has no execution of `{name or ''}` on row {row}")
        executions = [api.passes.execution(view.pass_id, row, evaluator) for evaluator in evaluators]
        report = reports.PassReport(view, executions, reports.answers_of(api, view.run_id, [row]), more=False)
        return evidence_outcome(api, report, in_full=True)
