"""Commands that grade saved answers: `grade`, `ready`, `sample` and the `pass` group.

A grading pass runs the evaluators of a grading plan over the answers of one run.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from evalledger._backend.connection import fetch_all, full_run_id, open_api, open_configured
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.evaluators import parse_evaluator
from evalledger._cli.commands.evidence import evidence_outcome
from evalledger._cli.commands.runs import SHOWN_ROWS
from evalledger._cli.formatting import labelled, next_step, short_id
from evalledger._cli.options import MAX_ROW, GradingPass, Limit, Run, WithPassed
from evalledger._cli.outcome import Exit, Outcome
from evalledger._cli.terminal import Line, tell
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.evaluators import GradingPlan
    from evalledger_schemas.grading import PassView
    from evalledger_schemas.operations.public import Api

app = CommandSet()

_PLAN_HELP = "The grading plan, which lists the evaluators and their versions."

PlanFile = Annotated[Path | None, Option("--plan", metavar="FILE", help=_PLAN_HELP)]
Evaluator = Annotated[str | None, Option(metavar="ID[@VERSION]", help="Use this one evaluator instead of a plan.")]


def _read_plan(file: Path | None) -> GradingPlan | None:
    from evalledger_host.workflows.definition_files import read_plan

    return read_plan(file) if file else None


def _chosen_plan(api: Api, plan: GradingPlan | None, evaluator: str | None) -> GradingPlan:
    """Returns the plan of --plan, or a plan with only the evaluator of --evaluator. Exactly one must be given."""
    from evalledger_schemas.evaluators import GradingPlan, PlannedStage

    if plan and not evaluator:
        return plan
    if plan or not evaluator:
        raise BadInputError("usage", "give either --plan FILE or --evaluator ID")
    name, version = parse_evaluator(evaluator)
    saved = api.evaluators.get(name, version=version).saved
    return GradingPlan(judges=[PlannedStage(evaluator_id=saved.evaluator_id, version=saved.version)])


def _pass_exit(view: PassView) -> Exit:
    return Exit.DONE if view.status == "completed" else Exit.GATE_INCONCLUSIVE


@app.command("grade", with_config=True)
def grade(
    run: Run,
    plan_file: Annotated[Path, Option("--plan", metavar="FILE", help=_PLAN_HELP)],
    carry_over: Annotated[
        str | None, Option(metavar="PASS", help="Reuse this grading pass's results, and pay only for the rest.")
    ] = None,
    select: Annotated[bool, Option("--select", help="Use this grading pass for the run's later decisions.")] = False,
) -> Outcome:
    """Grade a finished run's answers with a plan of evaluators.

    This makes a grading pass, and does not change the run's verdict. To decide again, run `evalledger gate`.
    """
    from evalledger._backend import grading, reports
    from evalledger._cli.pass_output import pass_report_data, pass_report_lines
    from evalledger_host.workflows.definition_files import read_plan
    from evalledger_schemas.grading import PassRequest

    plan = read_plan(plan_file)
    with open_configured() as backend:
        api = backend.api
        run = full_run_id(api, run)
        request = PassRequest(plan=plan, carry_over=api.passes.get(carry_over).pass_id if carry_over else None)
        view = grading.wait_for_pass(backend, lambda api: api.passes.request(run, request), tell)
        if select and view.status == "completed":
            view = api.passes.select(view.pass_id)
        report = reports.of_pass(api, view, SHOWN_ROWS)
    commands = []
    if report.executions:
        pass_option = "" if view.selected else f" --pass {short_id(view.pass_id)}"
        commands.append(f"evidence {short_id(run)}{pass_option}")
    if view.status == "completed" and view.selected:
        commands.append(f"gate {short_id(run)} --gate FILE")
    elif view.status == "completed":
        commands.append(f"pass select {short_id(view.pass_id)}")
    return Outcome(pass_report_data(report), [*pass_report_lines(report), *next_step(*commands)], _pass_exit(view))


@app.command("ready", with_config=True)
def ready(
    plan_file: PlanFile = None,
    evaluator: Evaluator = None,
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="Also check the plan against this run's evidence and gate.")
    ] = None,
    workflow: Annotated[
        str | None, Option(metavar="DIGEST", help="Also check it against the next run of this uploaded workflow.")
    ] = None,
) -> Outcome:
    """Check that a grading plan can run, without spending anything.

    Exits 2 if it cannot.
    """
    from evalledger._backend import grading

    plan = _read_plan(plan_file)
    with open_configured() as backend:
        readiness = grading.readiness(backend, _chosen_plan(backend.api, plan, evaluator), run, workflow)
    lines: list[Line] = [[("READY", "bold green") if readiness.ready else ("NOT READY", "bold red")]]
    for check in readiness.checks:
        what = f"{check.evaluator_id or 'the plan'}, {check.check.replace('_', ' ')}"
        if check.code:
            lines.append(labelled("problem", "red", f"  {what}: {check.remedy} ({check.code})"))
        else:
            lines.append(f"  ok       {what}")
    lines += [labelled("unknown", "yellow", f"  {words}") for words in readiness.unchecked]
    if readiness.unchecked and not (run or workflow):
        lines.append("To check the plan against a run's evidence and gate, add --run RUN.")
    return Outcome(readiness.model_dump(), lines, Exit.DONE if readiness.ready else Exit.BAD_INPUT)


@app.command("sample", with_config=True)
def sample(
    run: Run,
    rows: Annotated[
        list[int], Option("--row", metavar="N", min=0, max=MAX_ROW, help="A row, counting from 0. May be repeated.")
    ],
    plan_file: PlanFile = None,
    evaluator: Evaluator = None,
) -> Outcome:
    """Try an evaluator on a few answers.

    Its calls cost money as usual, but its results never count towards a verdict.
    """
    from evalledger._backend import grading, reports

    plan = _read_plan(plan_file)
    with open_configured() as backend:
        api = backend.api
        run = full_run_id(api, run)
        request = {"plan": _chosen_plan(api, plan, evaluator), "rows": list(rows)}
        view = grading.wait_for_pass(backend, lambda api: api.passes.sample(run, request), tell)
        report = reports.of_pass(api, view, view.counts.planned, with_passed=True)
        shown = evidence_outcome(api, report, in_full=False)
    return Outcome(shown.data, shown.lines, max(shown.exit, _pass_exit(view)))


group = app.group("pass", "List, show, select and cancel a run's grading passes.")


@group.command("list")
def list_passes(run: Run = "latest") -> Outcome:
    """List a run's grading passes and samples, newest first."""
    from evalledger._cli.pass_output import pass_lines

    with open_api() as api:
        views = fetch_all(api.passes.page, run)
    lines = [line for view in views for line in pass_lines(view)]
    if_none = "This run has not been graded. Next: evalledger grade RUN --plan FILE"
    return Outcome({"passes": [view.model_dump() for view in views]}, lines or [if_none])


@group.command("show")
def show_pass(pass_id: GradingPass, with_passed: WithPassed = False, limit: Limit = 50) -> Outcome:
    """Show a grading pass's results, with each call's time and cost."""
    from evalledger._backend import reports
    from evalledger._cli.pass_output import pass_report_data, pass_report_lines

    with open_api() as api:
        report = reports.of_pass(api, api.passes.get(pass_id), limit, with_passed)
    return Outcome(pass_report_data(report), pass_report_lines(report, in_full=True))


@group.command("select")
def select_pass(pass_id: GradingPass) -> Outcome:
    """Use this grading pass for its run's later decisions."""
    from evalledger._cli.pass_output import pass_lines

    with open_api(writing=True) as api:
        view = api.passes.select(api.passes.get(pass_id).pass_id)
    return Outcome(view.model_dump(), [*pass_lines(view), *next_step(f"gate {short_id(view.run_id)}")])


@group.command("cancel")
def cancel_pass(pass_id: GradingPass) -> Outcome:
    """Ask a grading pass to stop.

    Calls that are already under way are still recorded.
    """
    with open_api(writing=True) as api:
        view = api.passes.cancel(api.passes.get(pass_id).pass_id)
    return Outcome(view.model_dump(), [f"Asked grading pass {short_id(view.pass_id)} to stop."])
