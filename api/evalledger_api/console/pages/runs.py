"""The pages that show a run's verdict and artifacts."""

from functools import partial

from fastapi import Response
from pydantic import ValidationError

from evalledger_api.console import charts
from evalledger_api.console.decision_details import DecisionDetails, decisions_of, details_of, with_details
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import DecidedRun, answers_of, decided_run, rows_of
from evalledger_api.console.viewer import Viewer
from evalledger_api.reports.run import source_facts
from evalledger_api.web.guard import streaming_response
from evalledger_kernel.rows import explanation_digest
from evalledger_schemas.base import Digest, RunId
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.events import ArtifactCommitted
from evalledger_schemas.grading import DecisionRequest, PassView
from evalledger_schemas.operations.parameters import IdPrefix, RunReference
from evalledger_schemas.releases import Promotion
from evalledger_schemas.rows import Explanation
from evalledger_schemas.views import RunView

router = console_router()

_MAX_FAILURES = 15
_MAX_DECISIONS = 3
_MAX_PASSES = 3
_MAX_GROUPS = 8


def _explanation(viewer: Viewer, run: RunView, artifacts: list[ArtifactCommitted]) -> str | LedgerError | None:
    """Returns the host's explanation of why the last attempt did not succeed, or the error from fetching it."""
    digest = explanation_digest(run, artifacts)
    if digest is None:
        return None
    text = viewer.attempt(lambda: b"".join(viewer.api.runs.artifact(run.run_id, digest)))
    if isinstance(text, LedgerError):
        return text
    try:
        return Explanation.model_validate_json(text).explanation
    except ValidationError:
        return None


def _passes(viewer: Viewer, run: RunView, shown: PassView | None) -> tuple[list[PassView], bool]:
    """Returns the selected and the newest grading passes, other than `shown`, and whether the run has still more."""
    newest = viewer.api.passes.page(run.run_id, limit=_MAX_PASSES)
    found = {one.pass_id: one for one in newest.items}
    if run.selected_pass and run.selected_pass not in found:
        found[run.selected_pass] = viewer.api.passes.get(run.selected_pass)
    others = [one for one in found.values() if not (shown and one.pass_id == shown.pass_id)]
    return sorted(others, key=lambda one: not one.selected), bool(newest.next)


def _earlier_decisions(viewer: Viewer, shown: DecidedRun) -> list[DecisionDetails]:
    """Returns the newest few of the decisions that came before the run's latest."""
    if shown.decision is None or shown.is_earlier:
        return []
    newest = decisions_of(viewer, shown.run, limit=_MAX_DECISIONS).items
    return [details_of(viewer, shown.run, one) for one in newest if one.decision_id != shown.decision.decision_id]


@router.get("/runs/{run}")
def run_page(viewer: CurrentViewer, run: RunReference, decision: IdPrefix | None = None) -> Response:
    """Shows a run's latest decision, or the one that is named, over the figures of the grading pass that it read."""
    shown = decided_run(viewer, run, decision)
    view, run = shown.run, shown.run.run_id
    grading_pass = viewer.api.passes.get(shown.pass_id) if shown.pass_id else None
    failures = (
        viewer.api.passes.executions(grading_pass.pass_id, passed=False, limit=_MAX_FAILURES) if grading_pass else None
    )
    rows = rows_of(viewer, run, passed=False, limit=_MAX_FAILURES)
    # An unscored row is not worth listing when a grading pass supplies its score.
    listed_rows = [one for one in rows.items if not (grading_pass and one.row.outcome == "unscored")]
    own_faults = view.counts.failed + view.counts.errored
    has_more_rows = own_faults > len(listed_rows) if grading_pass else bool(rows.next)
    totals = partial(viewer.api.breakdowns.totals, run, graded_by=shown.pass_id, limit=_MAX_GROUPS)
    passes, has_more_passes = _passes(viewer, view, grading_pass)
    artifacts = viewer.all_items(viewer.api.runs.artifacts, run)
    return viewer.render(
        "run",
        run=view,
        shown=shown,
        details=with_details(viewer, shown) if shown.decision else None,
        earlier=_earlier_decisions(viewer, shown),
        grading_pass=grading_pass,
        rate=charts.lowest_rate(view, grading_pass),
        variants=totals(by="variant") if view.variants else None,
        categories=totals(by="category"),
        rows=listed_rows,
        failures=failures,
        has_more_failures=has_more_rows or bool(failures and failures.next),
        answers=answers_of(viewer, run, {one.row for one in failures.items} if failures else ()),
        passes=passes,
        has_more_passes=has_more_passes,
        artifacts=artifacts,
        explanation=_explanation(viewer, view, artifacts),
        source=source_facts(view.source),
    )


def _decide_again(viewer: Viewer, run: str) -> None:
    """Asks for a decision, unless it would read another grading pass than the page showed as selected."""
    selected = viewer.api.runs.get(run).selected_pass or "none"
    if viewer.form["selected"] not in ("", selected):
        message = f"grading pass `{selected[:12]}` was selected since that page was loaded, so nothing was decided"
        raise BadInputError("selection_changed", f"{message}; decide again if you want its scores to count")
    viewer.api.decisions.request(run, DecisionRequest(), idempotency_key=viewer.idempotency_key)


@router.post("/runs/{run}")
def act_on_run(viewer: CurrentViewer, run: RunId) -> Response:
    """Cancels the run, decides it again, or promotes it to baseline, according to the button that was pressed."""

    def act() -> str:
        match viewer.form["do"]:
            case "cancel":
                viewer.api.runs.cancel(run)
            case "decide":
                _decide_again(viewer, run)
            case "promote":
                release = viewer.api.gates.promote(run, Promotion())
                if not release.allowed:
                    raise BadInputError(release.refusal or "refused", f"the run was not promoted: {release.message}")
                return f"/runs/{run}?done=promoted"
        return f"/runs/{run}"

    return viewer.submit(act, lambda: run_page(viewer, run))


@router.get("/runs/{run}/artifacts/{digest}")
def artifact_file(viewer: CurrentViewer, run: RunId, digest: Digest) -> Response:
    response = streaming_response(viewer.api.runs.artifact(run, digest), "application/octet-stream")
    response.headers["Content-Disposition"] = f"attachment; filename={digest[-64:]}"
    return response
