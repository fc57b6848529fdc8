"""Formats a grading pass and its executions, as text and as JSON.

Nothing here shows what an evaluator concluded from protected evidence; the `evidence` command does.
"""

from typing import Any

from evalledger._backend.reports import PassReport
from evalledger._cli.formatting import INDENT, STYLES, field_lines, short_id
from evalledger._cli.terminal import Line, clip
from evalledger_kernel.gate.messages import cost_text
from evalledger_kernel.gate.numbers import exact_dollars_text
from evalledger_schemas.grading import CallView, DecisionView, ExecutionView, PassView, StageView
from evalledger_schemas.rows import SavedAnswer


def _stage_words(stage: StageView, is_sample: bool) -> str:
    counts = {name.replace("_", " "): count for name, count in stage.counts if name != "planned"}
    if not is_sample:
        del counts["scored"]
        counts = {"passed": stage.passed, "failed": stage.failed} | counts
    words = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    if stage.errors:
        errors = ", ".join(f"{code} {count:,}" for code, count in stage.errors.items())
        words += f" ({errors})"
    return f"{words}; cost {cost_text(stage.cost)}"


def pass_lines(view: PassView) -> list[Line]:
    """Returns a grading pass's state, followed by a line for each of its evaluators."""
    notes: list[str] = [view.status]
    if view.selected:
        notes.append("selected for the gate")
    if view.tainted:
        notes.append("tainted")
    kind = "sample" if view.sample else "pass"
    lines: list[Line] = [f"  grading  {kind} {short_id(view.pass_id)}: {', '.join(notes)}; cost {cost_text(view.cost)}"]
    names = [f"{stage.evaluator.evaluator_id} v{stage.evaluator.version}" for stage in view.stages]
    width = max(map(len, names), default=0) + 2
    for name, stage in zip(names, view.stages, strict=True):
        lines.append([INDENT, (name.ljust(width), "bold"), _stage_words(stage, view.sample)])
    return lines


def decision_line(view: DecisionView) -> Line:
    """Returns a decision's verdict, with the policy, grading pass and baseline that it used."""
    words = f", in decision {short_id(view.decision_id)} under policy {short_id(view.policy)}"
    if view.pass_id:
        words += f", using grading pass {short_id(view.pass_id)}"
    if view.baseline:
        words += f", against baseline {short_id(view.baseline)}"
    return ["  decided  ", (view.gate.verdict, STYLES[view.gate.verdict]), words]


def execution_line(view: ExecutionView, answer: SavedAnswer | None) -> Line:
    """Returns the result of one evaluator on one answer."""
    state = {True: "passed", False: "failed", None: view.state.replace("_", " ")}[view.passed]
    evaluator = view.evaluator
    notes = [f"row {view.row}", f"{evaluator.evaluator_id} v{evaluator.version}"]
    if view.code:
        notes.append(view.code)
    elif view.value is not None:
        notes.append(f"{evaluator.score.name} = {view.value}")
    elif view.sampled:
        notes.append(f"would {'pass' if view.sampled.passed else 'fail'}")
    if view.carried:
        notes.append("carried over")
    label = clip(answer.label, 80) + "  " if answer else ""
    return ["  ", (f"{state:<8} ", STYLES.get(state, "yellow")), (label, "bold"), (", ".join(notes), "dim")]


def call_words(call: CallView) -> str:
    """Returns how a call to a tool or a model ended, with its timing, cost and span."""
    words = call.code or call.outcome or "under way"
    if call.duration_ms is not None:
        words += f" in {call.duration_ms:,} ms"
    words += ", cost unknown" if call.cost_usd is None else f", {exact_dollars_text(call.cost_usd)}"
    for adjustment in call.adjustments:
        words += f", was {exact_dollars_text(adjustment.previous_usd)}" if adjustment.previous_usd else ", was unknown"
    return f"{words}; span {call.trace_id}/{call.span_id}"


def pass_report_lines(report: PassReport, in_full: bool = False) -> list[Line]:
    """Returns a grading pass with its listed executions. `in_full` adds each call, and the evidence's digest."""
    lines = pass_lines(report.view)
    if report.executions:
        lines.append("")
    previous_row = None
    for execution in report.executions:
        answer = report.answers.get(execution.row)
        fields: dict[str, Any] = {}
        if answer and execution.row != previous_row:
            fields["output"] = answer.output
        if in_full:
            fields |= {f"call {call.call}": call_words(call) for call in execution.calls}
            fields["evidence"] = execution.evidence
        lines += [execution_line(execution, answer), *field_lines(fields)]
        previous_row = execution.row
    if report.more:
        lines.append("  ... and more; `evalledger pass show PASS --limit N` lists them")
    return lines


def pass_report_data(report: PassReport) -> dict[str, Any]:
    """Returns a grading pass with its listed executions, for --json."""
    labels = {row: answer.label for row, answer in report.answers.items()}
    executions = [view.model_dump() | {"label": labels.get(view.row)} for view in report.executions]
    return report.view.model_dump() | {"executions": executions, "moreExecutions": report.more}
