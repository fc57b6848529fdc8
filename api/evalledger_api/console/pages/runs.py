"""The pages that show a run's verdict and artifacts."""

from typing import NamedTuple

from fastapi import Response
from pydantic import ValidationError

from evalledger_api.console import charts
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import answers_of, grading_pass_of, labels_of_variants, rows_of
from evalledger_api.console.viewer import Viewer
from evalledger_api.web.guard import streaming_response
from evalledger_kernel.grading.views import current_decision_id
from evalledger_kernel.rows import explanation_digest
from evalledger_schemas.base import Digest, RunId
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.events import ArtifactCommitted
from evalledger_schemas.grading import DecisionRequest, DecisionView
from evalledger_schemas.operations.parameters import RunReference
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import DecisionAuthority, Promotion
from evalledger_schemas.rows import Explanation
from evalledger_schemas.views import RunView

router = console_router()

_MAX_FAILURES = 15
_MAX_DECISIONS = 3


class DecisionDetails(NamedTuple):
    """A decision, with its policy and whether it is authoritative, where the viewer may read those."""

    view: DecisionView
    policy: Policy | None
    authority: DecisionAuthority | None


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


def _decisions(viewer: Viewer, run: RunView) -> list[DecisionDetails]:
    """Returns the run's latest decisions and its own. The first is the one in progress, or else the one in force."""
    if not run.sealed:
        return []
    later = viewer.api.decisions.page(run.run_id, limit=_MAX_DECISIONS).items
    decisions = [*later, viewer.api.decisions.get(run.run_id)]
    if not run.deciding:
        decisions.sort(key=lambda decision: decision.decision_id != current_decision_id(run))
    return [
        DecisionDetails(
            decision,
            viewer.maybe(viewer.api.decisions.policy, decision.decision_id),
            viewer.maybe(viewer.api.gates.standing, run.run_id, decision=decision.decision_id),
        )
        for decision in decisions
    ]


@router.get("/runs/{run}")
def run_page(viewer: CurrentViewer, run: RunReference) -> Response:
    view = viewer.api.runs.get(run)
    run = view.run_id
    grading_pass = grading_pass_of(viewer, view)
    failures = (
        viewer.api.passes.executions(grading_pass.pass_id, passed=False, limit=_MAX_FAILURES) if grading_pass else None
    )
    rows = rows_of(viewer, run, passed=False, limit=_MAX_FAILURES)
    # An unscored row is not worth listing when a grading pass supplies its score.
    listed_rows = [one for one in rows.items if not (grading_pass and one.row.outcome == "unscored")]
    artifacts = viewer.api.runs.artifacts(run).items
    return viewer.render(
        "run",
        run=view,
        grading_pass=grading_pass,
        rate=charts.lowest_rate(view, grading_pass),
        rows=listed_rows,
        has_more_rows=bool(rows.next) and len(listed_rows) == len(rows.items),
        failures=failures,
        answers=answers_of(viewer, run, {one.row for one in failures.items} if failures else ()),
        passes=viewer.api.passes.page(run, limit=20).items,
        artifacts=artifacts,
        explanation=_explanation(viewer, view, artifacts),
        decisions=_decisions(viewer, view),
        variant_labels=labels_of_variants(viewer, view),
    )


@router.post("/runs/{run}")
def act_on_run(viewer: CurrentViewer, run: RunId) -> Response:
    """Cancels the run, decides it again, or promotes it to baseline, according to the button that was pressed."""

    def act() -> str:
        match viewer.form["do"]:
            case "cancel":
                viewer.api.runs.cancel(run)
            case "decide":
                viewer.api.decisions.request(run, DecisionRequest(), idempotency_key=viewer.idempotency_key)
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
