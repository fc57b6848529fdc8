"""The pages on which people find the runs that wait for labels, label one answer at a time, and read the labels.

Each answer has an address of its own, to which the queue redirects. Back therefore returns to the answer that was
shown, and never to whichever is now first in the queue.
"""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import Query, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.label_parts import labels_of_case
from evalledger_api.console.run_parts import answers_of
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.arguments import build_request
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.grading.scores import word_for
from evalledger_kernel.rows import row_state
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.base import Name, RunId
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.grading import DecisionRequest, ExecutionView
from evalledger_schemas.operations.labels import QueueCursor, ReviewProgress, ScoreProgress, UnlabelledBy
from evalledger_schemas.operations.parameters import NumberCursor, RowIndex, RunReference
from evalledger_schemas.releases import NewLabel
from evalledger_schemas.views import RunView

router = console_router()

_RUNS_ON_A_PAGE = 20
_LABELS_ON_A_PAGE = 50
_LATEST_LABELS = 5


class Place(BaseModel):
    """Where a reviewer is, as a page's query has it.

    `cursor` is past the answers that they have skipped, and `skip` is one more to pass over. `back` is the page that
    they left to label one answer, and return to.
    """

    score: Name | None = None
    by: UnlabelledBy = "anyone"
    cursor: QueueCursor = None
    skip: RowIndex | None = None
    back: Literal["case", "labels", "queue"] | None = None
    done: Literal["labelled"] | None = None

    def query(self, **changes: Any) -> str:
        """Returns the query of a link to this place, with some changes. `skip` and `done` hold for one page only."""
        changed = self.model_copy(update={"skip": None, "done": None} | changes)
        return f"?{urlencode(changed.model_dump(exclude_defaults=True))}"


CurrentPlace = Annotated[Place, Query()]


def _chosen_score(progress: ReviewProgress, name: str | None) -> ScoreProgress:
    """Returns the score that was asked for or, by default, the one that the gate waits for."""
    if name is None:
        required = [score for score in progress.scores if score.quotas]
        return (progress.awaited or required or progress.scores)[0]
    if chosen := next((score for score in progress.scores if score.name == name), None):
        return chosen
    raise BadInputError("score_not_found", f"this run's answers cannot be labelled with a score `{name}`")


def _render_queue(
    viewer: Viewer, template: str, run: RunView, progress: ReviewProgress, place: Place, **values: Any
) -> Response:
    """Renders a page of the queue, with what all of them show: the progress, and the latest labels."""
    score = _chosen_score(progress, place.score)
    latest = viewer.api.labels.page(run.run_id, score=score.name, newest_first=True, limit=_LATEST_LABELS).items
    answers = answers_of(viewer, run.run_id, {label.row for label in latest})
    return viewer.render(
        template, run=run, progress=progress, place=place, score=score, latest=latest, answers=answers, **values
    )


@router.get("/review")
def review_page(viewer: CurrentViewer, waiting: NumberCursor = None, cursor: NumberCursor = None) -> Response:
    """Lists the runs whose gate waits for labels, and then all runs. `waiting` is the first list's cursor."""
    viewer.require(viewer.api.labels.queue)
    gates = viewer.api.runs.page(reason="review_pending", erased=False, limit=_RUNS_ON_A_PAGE, cursor=waiting)
    progress = {run.run_id: viewer.api.labels.progress(run.run_id) for run in gates.items}
    page = viewer.api.runs.page(limit=_RUNS_ON_A_PAGE, cursor=cursor)
    return viewer.render("review", gates=gates, progress=progress, page=page)


@router.get("/review/{run}")
def queue_page(viewer: CurrentViewer, run: RunReference, place: CurrentPlace) -> Response:
    """Goes to the next answer in the queue or, if there is none, says why."""
    view = viewer.api.runs.get(run)
    progress = viewer.api.labels.progress(view.run_id)
    score = _chosen_score(progress, place.score)
    place = place.model_copy(update={"score": score.name, "back": None})

    def first_after(cursor: str | None) -> Page[RowView]:
        return viewer.api.labels.queue(view.run_id, score=score.name, unlabelled_by=place.by, limit=1, cursor=cursor)

    has_skipped = False
    if view.sealed and not view.erased and score.definition:
        cursor, page = place.cursor, first_after(place.cursor)
        if page.items and page.items[0].row.index == place.skip:
            cursor, page = page.next, first_after(page.next) if page.next else Page(items=[], next=None)
        if page.items:
            query = place.query(cursor=cursor, done=place.done)
            return RedirectResponse(f"/console/review/{view.run_id}/{page.items[0].row.index}{query}", 303)
        has_skipped = bool(first_after(None).items)
    return _render_queue(viewer, "queue_end", view, progress, place, has_skipped=has_skipped)


@router.get("/review/{run}/labels")
def labels_page(
    viewer: CurrentViewer, run: RunReference, score: Name | None = None, cursor: NumberCursor = None
) -> Response:
    view = viewer.api.runs.get(run)
    page = viewer.api.labels.page(view.run_id, score=score, newest_first=True, limit=_LABELS_ON_A_PAGE, cursor=cursor)
    answers = answers_of(viewer, view.run_id, {label.row for label in page.items})
    progress = viewer.api.labels.progress(view.run_id)
    return viewer.render("labels", run=view, page=page, answers=answers, progress=progress, chosen=score)


@router.post("/review/{run}/decision")
def decide_again(viewer: CurrentViewer, run: RunId) -> Response:
    def act() -> str:
        viewer.api.decisions.request(run, DecisionRequest(reuse=True), idempotency_key=viewer.idempotency_key)
        return f"/runs/{run}"

    return viewer.submit(act, lambda: labels_page(viewer, run))


def _executions(viewer: Viewer, run: RunView, row: int, score: str) -> list[ExecutionView]:
    """Returns what the selected grading pass made of an answer: the score to label first, and then what failed."""
    stages = viewer.api.passes.get(run.selected_pass).stages if run.selected_pass else []
    found = [viewer.api.passes.execution(run.selected_pass or "", row, one.evaluator.evaluator_id) for one in stages]
    return sorted(found, key=lambda one: (one.evaluator.score.name != score, one.passed is not False, not one.evidence))


@router.get("/review/{run}/{row}")
def answer_page(viewer: CurrentViewer, run: RunReference, row: RowIndex, place: CurrentPlace) -> Response:
    """Shows one answer with its evaluators' results, its labels, and the form that labels it.

    It opens the evidence of one evaluator, which is a logged read.
    """
    view = viewer.api.runs.get(run)
    progress = viewer.api.labels.progress(view.run_id)
    score = _chosen_score(progress, place.score)
    executions = _executions(viewer, view, row, score.name)
    answer = viewer.api.runs.answer(view.run_id, row)
    given = labels_of_case(viewer, view.run_id, row)
    if isinstance(given, LedgerError):
        raise given
    inspection = None
    if executions and executions[0].state not in ("pending", "running", "waiting"):
        first = executions[0]
        inspection = viewer.attempt(viewer.api.evidence.of_execution, first.pass_id, row, first.evaluator.evaluator_id)
    definitions = {one.name: one.definition for one in progress.scores if one.definition}
    words = {
        name: word_for(one.value, definitions[name])
        for one in executions
        if one.value is not None and (name := one.evaluator.score.name) in definitions
    }
    return _render_queue(
        viewer,
        "queue",
        view,
        progress,
        place.model_copy(update={"score": score.name}),
        row_view=answer,
        state=row_state(answer.model_copy(update={"graded": [one.graded_score for one in executions]}), None),
        executions=executions,
        words=words,
        inspection=inspection,
        given=given,
    )


@router.post("/review/{run}/{row}")
def add_label(viewer: CurrentViewer, run: RunId, row: RowIndex, place: CurrentPlace) -> Response:
    form = viewer.form

    def act() -> str:
        if not form["value"].strip():
            raise BadInputError("invalid_request", "give the label a value")
        comment = form["comment"].strip() or None
        label = build_request(NewLabel, row=row, score=place.score or OUTCOME, value=form["value"], comment=comment)
        viewer.api.labels.add(run, label, idempotency_key=viewer.idempotency_key)
        if place.back == "case":
            return f"/runs/{run}/cases/{row}#labels"
        if place.back == "labels":
            return f"/review/{run}/labels?done=labelled"
        return f"/review/{run}{place.query(back=None, done='labelled')}"

    return viewer.submit(act, lambda: answer_page(viewer, run, row, place))
