"""The pages of the review queue, on which a person labels one answer at a time."""

from urllib.parse import urlencode

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.arguments import build_request
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_schemas.base import Name, RunId
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.operations.parameters import RowCursor, RunReference
from evalledger_schemas.releases import NewLabel
from evalledger_schemas.views import RunView

router = console_router()


def _scores(viewer: Viewer, run: RunView) -> dict[str, ScoreDefinition]:
    """Returns the scores that a label can give, by name. The selected grading pass's definitions beat the team's."""
    scores = [ScoreDefinition(name=OUTCOME, type="boolean"), *viewer.all_items(viewer.api.labels.definitions)]
    stages = viewer.api.passes.get(run.selected_pass).stages if run.selected_pass else []
    for stage in stages:
        saved = viewer.api.evaluators.get(stage.evaluator.evaluator_id, version=stage.evaluator.version)
        scores.append(saved.evaluator.score)
    return {score.name: score for score in scores}


@router.get("/review")
def review_page(viewer: CurrentViewer) -> Response:
    """Lists the runs that can be reviewed, starting with those whose gate is waiting for labels."""
    sealed = [one for one in viewer.api.runs.page().items if one.sealed and not one.erased]
    latest = {one.run_id: viewer.api.decisions.get(one.decision).gate if one.decision else one.gate for one in sealed}
    waiting = {run for run, gate in latest.items() if any(reason.code == "review_pending" for reason in gate.reasons)}
    return viewer.render(
        "review", runs=sorted(sealed, key=lambda one: one.run_id not in waiting), waiting=waiting, latest=latest
    )


@router.get("/review/{run}")
def queue_page(viewer: CurrentViewer, run: RunReference, score: Name = OUTCOME, cursor: RowCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    queue = viewer.api.labels.queue(view.run_id, score=score, limit=1, cursor=cursor)
    row_view = next(iter(queue.items), None)
    scores = _scores(viewer, view)
    if viewer.form["row"]:  # A refused label stays with its own answer, whatever others have labelled since.
        row_view = viewer.api.runs.answer(view.run_id, viewer.form.whole_number("row", "row"))
    labels = [one for one in viewer.all_items(viewer.api.labels.page, view.run_id) if one.score == score]
    return viewer.render(
        "queue", run=view, page=queue, row_view=row_view, scores=scores, score=scores[score], labels=labels
    )


@router.post("/review/{run}")
def add_label(viewer: CurrentViewer, run: RunId, score: Name = OUTCOME, cursor: RowCursor = None) -> Response:
    form = viewer.form

    def act() -> str:
        row = form.whole_number("row", "row")
        label = build_request(
            NewLabel, row=row, score=score, value=form["value"], comment=form["comment"].strip() or None
        )
        viewer.api.labels.add(run, label)
        query = {"score": score, "done": "labelled"}
        if cursor:
            query["cursor"] = cursor
        return f"/review/{run}?{urlencode(query)}"

    return viewer.submit(act, lambda: queue_page(viewer, run, score, cursor))
