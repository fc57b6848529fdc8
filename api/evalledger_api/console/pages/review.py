"""The review queue: one answer at a time, for a person to label."""

from urllib.parse import urlencode

from fastapi import Response

from evalledger_api.console.forms import checked
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.gate.side import OUTCOME
from evalledger_schemas.base import Name, RunId
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.operations.parameters import RowCursor, RunReference
from evalledger_schemas.releases import NewLabel
from evalledger_schemas.views import RunView

router = console_router()


def _scores(viewer: Viewer, run: RunView) -> dict[str, ScoreDefinition]:
    """The selected pass's own definition goes before the team's."""
    stages = viewer.api.passes.get(run.selected_pass).stages if run.selected_pass else []
    graded = (viewer.api.evaluators.get(one.evaluator.evaluator_id, version=one.evaluator.version) for one in stages)
    own, defined = ScoreDefinition(name=OUTCOME, type="boolean"), viewer.all_items(viewer.api.labels.definitions)
    return {score.name: score for score in (own, *defined, *(one.evaluator.score for one in graded))}


@router.get("/review")
def review_page(viewer: Visit) -> Response:
    sealed = [one for one in viewer.api.runs.page().items if one.sealed and not one.erased]
    latest = {one.run_id: viewer.api.decisions.get(one.decision).gate if one.decision else one.gate for one in sealed}
    waiting = {run for run, gate in latest.items() if any(reason.code == "review_pending" for reason in gate.reasons)}
    return viewer.render(
        "review", runs=sorted(sealed, key=lambda one: one.run_id not in waiting), waiting=waiting, latest=latest
    )


@router.get("/review/{run}")
def queue_page(viewer: Visit, run: RunReference, score: Name = OUTCOME, cursor: RowCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    queue = viewer.api.labels.queue(view.run_id, score=score, limit=1, cursor=cursor)
    shown, scores = next(iter(queue.items), None), _scores(viewer, view)
    if viewer.form["row"]:  # A refused label stays with its own answer, whatever others have labelled since.
        shown = viewer.api.runs.answer(view.run_id, index=viewer.form.whole_number("row", "row"))
    given = [one for one in viewer.all_items(viewer.api.labels.page, view.run_id) if one.score == score]
    return viewer.render("queue", run=view, page=queue, shown=shown, scores=scores, score=scores[score], given=given)


@router.post("/review/{run}")
def give_label(viewer: Visit, run: RunId, score: Name = OUTCOME, cursor: RowCursor = None) -> Response:
    form = viewer.form

    def act() -> str:
        row, comment = form.whole_number("row", "row"), form["comment"].strip() or None
        viewer.api.labels.add(
            run,
            label=checked(NewLabel, row=row, score=score, value=form["value"], comment=comment),
        )
        return (
            f"/review/{run}?{urlencode({'score': score, 'done': 'labelled'} | ({'cursor': cursor} if cursor else {}))}"
        )

    return viewer.submit(act, lambda: queue_page(viewer, run, score, cursor))
