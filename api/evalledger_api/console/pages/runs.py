"""The list of runs, and a run's verdict, cost and timeline."""

from contextlib import suppress
from typing import Literal, NamedTuple

from fastapi import Response
from pydantic import ValidationError

from evalledger_api.console import charts, events
from evalledger_api.console.answers import answers_of, grading_pass_of, labels_of_variants, rows_of
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.console.viewer import Viewer
from evalledger_api.web.guard import download
from evalledger_kernel.errors import BadInputError, LedgerError
from evalledger_kernel.grading.views import standing_decision
from evalledger_kernel.rows import explaining_log
from evalledger_schemas.base import Digest, RunId, Verdict
from evalledger_schemas.events import ArtifactCommitted
from evalledger_schemas.grading import DecisionRequest, DecisionView
from evalledger_schemas.operations.parameters import EventCursor, NumberCursor, RunReference
from evalledger_schemas.operations.runs import NamePart
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import Promotion, Standing
from evalledger_schemas.rows import Explanation
from evalledger_schemas.views import RunView

router = console_router()

_RUNS = 40
_FAILURES = 15
_DECISIONS = 3


class ShownDecision(NamedTuple):
    view: DecisionView
    policy: Policy | None
    standing: Standing | None


@router.get("/runs")
def runs_page(
    viewer: Visit, name: NamePart = None, verdict: Verdict | Literal[""] = "", cursor: NumberCursor = None
) -> Response:
    name = (name or "").strip()
    found = viewer.api.runs.page(limit=_RUNS, cursor=cursor, name=name, verdict=verdict or None)
    rated = [(run, charts.lowest_rate(run, grading_pass_of(viewer, run))) for run in found.items]
    return viewer.render("runs", page=found, rated=rated, trend=charts.trend(rated), name=name, verdict=verdict)


def _explanation(viewer: Viewer, run: RunView, artifacts: list[ArtifactCommitted]) -> str | LedgerError | None:
    """Why the last attempt did not succeed, as its host put it."""
    if (log := explaining_log(run, artifacts)) is None:
        return None
    with suppress(ValidationError):
        text = viewer.attempt(lambda: b"".join(viewer.api.runs.artifact(run.run_id, log)))
        return text if isinstance(text, LedgerError) else Explanation.model_validate_json(text).explanation
    return None


def _decisions(viewer: Viewer, run: RunView) -> list[ShownDecision]:
    """Returns the decision that stands, then any that is awaited or came before it, and the run's own."""
    if not run.sealed:
        return []
    later = viewer.api.decisions.page(run.run_id, limit=_DECISIONS).items
    found = [*later, viewer.api.decisions.get(run.run_id)]
    if not run.deciding:
        found.sort(key=lambda one: one.decision_id != standing_decision(run))
    return [
        ShownDecision(
            one,
            viewer.maybe(viewer.api.decisions.policy, one.decision_id),
            viewer.maybe(viewer.api.gates.standing, run.run_id, decision=one.decision_id),
        )
        for one in found
    ]


@router.get("/runs/{run}")
def run_page(viewer: Visit, run: RunReference) -> Response:
    view = viewer.api.runs.get(run)
    run, graded = view.run_id, grading_pass_of(viewer, view)
    failures = viewer.api.passes.executions(graded.pass_id, passed=False, limit=_FAILURES) if graded else None
    rows = rows_of(viewer, run, passed=False, limit=_FAILURES)
    # Answers that wait for a pass to score them are no news beside it.
    shown = [one for one in rows.items if not (graded and one.row.outcome == "unscored")]
    artifacts = viewer.api.runs.artifacts(run).items
    return viewer.render(
        "run",
        run=view,
        graded=graded,
        rate=charts.lowest_rate(view, graded),
        rows=shown,
        has_more_rows=bool(rows.next) and len(shown) == len(rows.items),
        failures=failures,
        answers=answers_of(viewer, run, {one.row for one in failures.items} if failures else ()),
        passes=viewer.api.passes.page(run, limit=20).items,
        artifacts=artifacts,
        explanation=_explanation(viewer, view, artifacts),
        decisions=_decisions(viewer, view),
        variant_labels=labels_of_variants(viewer, view),
    )


@router.post("/runs/{run}")
def act_on_run(viewer: Visit, run: RunId) -> Response:
    def act() -> str:
        match viewer.form["do"]:
            case "cancel":
                viewer.api.runs.cancel(run)
            case "decide":
                viewer.api.decisions.request(run, asked=DecisionRequest(), idempotency_key=viewer.key)
            case "promote":
                if not (release := viewer.api.gates.promote(run, asked=Promotion())).allowed:
                    raise BadInputError(release.refusal or "refused", f"it was not promoted: {release.message}")
                return f"/runs/{run}?done=promoted"
        return f"/runs/{run}"

    return viewer.submit(act, lambda: run_page(viewer, run))


@router.get("/runs/{run}/cost")
def run_cost_page(viewer: Visit, run: RunReference) -> Response:
    view = viewer.api.runs.get(run)
    spent, listed = viewer.api.costs.of_run(view.run_id), viewer.all_items(viewer.api.passes.page, view.run_id)
    return viewer.render("run_cost", run=view, spent=spent, passes=listed)


@router.get("/runs/{run}/timeline")
def timeline_page(viewer: Visit, run: RunReference, cursor: EventCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    found = viewer.attempt(viewer.api.runs.events, view.run_id, limit=200, cursor=cursor)
    steps = [] if isinstance(found, LedgerError) else events.timeline(found.items)
    return viewer.render("timeline", run=view, page=found, steps=steps)


@router.get("/runs/{run}/artifacts/{digest}")
def artifact_file(viewer: Visit, run: RunId, digest: Digest) -> Response:
    response = download(viewer.api.runs.artifact(run, digest), "application/octet-stream")
    response.headers["Content-Disposition"] = f"attachment; filename={digest[-64:]}"
    return response
