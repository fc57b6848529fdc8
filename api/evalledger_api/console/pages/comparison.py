"""The pages that compare two runs, or two variants of one, with their changed answers side by side."""

from functools import partial
from typing import Annotated, NamedTuple

from fastapi import Query, Response

from evalledger_api.console.answer_pairs import BRIEF, WHOLE, AnswerPair, AnswerPart, pair_answers, text_of
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import labels_of_variants
from evalledger_api.console.run_picker import run_choices
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.gate.messages import comparison_breakdown, score_names, with_score_names
from evalledger_kernel.gate.one_variant import every_label
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.paging import all_items
from evalledger_kernel.rows import key_of_name
from evalledger_schemas.base import MAX_SAFE_INTEGER
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.parameters import NumberCursor, RowIndex
from evalledger_schemas.releases import ChangedCase, Comparison, ComparisonRequest
from evalledger_schemas.views import RunView

router = console_router()

_CASES_PER_PAGE = 50

OptionalRow = Annotated[int | None, Query(ge=0, le=MAX_SAFE_INTEGER)]


class ShownComparison(NamedTuple):
    """A comparison with one page of its changed cases, which starts at `offset`.

    `scores` are those that can be asked for. `lacks_score` says that neither side has the one that was.
    """

    comparison: Comparison
    breakdown: list[tuple[str, str]]
    scores: list[str]
    lacks_score: bool
    offset: int
    items: list[tuple[ChangedCase, AnswerPair]]
    next: str | None


def _answers_to(viewer: Viewer, found: Comparison, case: ChangedCase) -> AnswerPair:
    old, new = (
        viewer.maybe(viewer.api.runs.answer, run.run_id, side.row) if side else None
        for run, side in ((found.baseline, case.baseline), (found.candidate, case.candidate))
    )
    return pair_answers(old, new, BRIEF)


def _compare(
    viewer: Viewer, old: RunView, new: RunView, score: str, cursor: str | None, variants: list[str] | None = None
) -> ShownComparison:
    offset = min(int(cursor or 0), MAX_SAFE_INTEGER)
    try:
        asked = ComparisonRequest(
            baseline=old.run_id,
            candidate=new.run_id,
            score=score or None,
            variants=variants,
            limit=_CASES_PER_PAGE,
            offset=offset,
        )
    except ValueError:
        raise BadInputError("invalid_request", "a score's name is one line of at most 128 characters") from None
    found = viewer.api.comparisons.compare(asked)
    runs = viewer.api.runs
    names = score_names(found, partial(all_items, runs.rows), lambda run, row: viewer.maybe(runs.answer, run, row))
    keys = dict.fromkeys([*found.candidate.scores, *found.baseline.scores])
    if any(run.counts.passed + run.counts.failed for run in (old, new)):
        keys = {OUTCOME: None} | keys
    # A score can be asked for by its own name or by its key, but not by a stand-in for its name.
    own_names = {key: name for key, name in names.items() if key_of_name(name) == key}
    found = with_score_names(found, names)
    end = offset + len(found.cases)
    return ShownComparison(
        comparison=found,
        breakdown=comparison_breakdown(found, labels_of_variants(viewer, new)),
        scores=[own_names.get(key, key) for key in keys],
        lacks_score=bool(score) and not keys.keys() & {score, key_of_name(score)},
        offset=offset,
        items=[(case, _answers_to(viewer, found, case)) for case in found.cases],
        next=str(end) if end < sum(found.counts.values()) else None,
    )


def _default_baseline(viewer: Viewer, run: RunView) -> RunView | None:
    """Returns the baseline of the run's decision, or else the last finished run of its name before it."""
    if run.baseline:
        return viewer.api.runs.get(run.baseline)
    return next(iter(viewer.api.runs.page(limit=1, preceding=run.run_id, sealed=True).items), None)


def _are_of_one_suite(one: RunView, other: RunView) -> bool:
    """Says whether two runs have one name, or ran the same files. An import's digest says nothing of its cases."""
    return one.name.casefold() == other.name.casefold() or (one.origin == "executed" and one.suite == other.suite)


@router.get("/compare")
def compare_page(
    viewer: CurrentViewer,
    baseline: str = "",
    candidate: str = "",
    score: str = "",
    last_baseline: str = "",
    last_candidate: str = "",
    cursor: NumberCursor = None,
) -> Response:
    """Compares two runs. `last_baseline` and `last_candidate` are what the form showed before it was changed."""
    baseline, candidate, score = baseline.strip(), candidate.strip(), score.strip()
    old = new = dropped = shown = None
    try:
        new = viewer.api.runs.get(candidate) if candidate else None
        old = viewer.api.runs.get(baseline) if baseline else None
        is_left_over = baseline == last_baseline and last_candidate not in ("", candidate)
        if old and new and is_left_over and not _are_of_one_suite(old, new):
            dropped, old, baseline = old, None, ""
        if new and (old := old or _default_baseline(viewer, new)):
            shown = _compare(viewer, old, new, score, cursor)
    except BadInputError as error:
        viewer.problem = error
    return viewer.render(
        "compare",
        baselines=run_choices(viewer, baseline),
        candidates=run_choices(viewer, candidate),
        old=old,
        new=new,
        dropped=dropped,
        is_one_suite=old and new and _are_of_one_suite(old, new),
        score=score,
        shown=shown,
    )


@router.get("/compare/variants")
def variants_page(
    viewer: CurrentViewer,
    run: str = "",
    baseline: str = "",
    candidate: str = "",
    score: str = "",
    cursor: NumberCursor = None,
) -> Response:
    """Compares two variants of a run. Unless it has both that are given, as after a change of run, its first two."""
    view = shown = None
    labels: dict[str, str] = {}
    variants = [baseline, candidate]
    try:
        view = viewer.api.runs.get(run.strip()) if run.strip() else None
        if view and view.variants:
            keys = [one.variant for one in view.variants]
            variants = variants if set(variants) <= set(keys) else keys[:2]
            labels = every_label(viewer.api.runs.answer, view) if viewer.may(viewer.api.runs.answer) else {}
            shown = _compare(viewer, view, view, score.strip(), cursor, variants)
    except BadInputError as error:
        viewer.problem = error
    return viewer.render(
        "compare_variants",
        choices=run_choices(viewer, run),
        run=view,
        labels=labels,
        variants=variants,
        score=score.strip(),
        shown=shown,
    )


@router.get("/compare/answers")
def answers_page(
    viewer: CurrentViewer,
    baseline: str,
    candidate: str,
    baseline_row: OptionalRow = None,
    candidate_row: OptionalRow = None,
) -> Response:
    """Shows a case's answers whole. A run that does not have the case is given no row."""
    if baseline_row is None and candidate_row is None:
        raise BadInputError("row_not_found", "this address names no row")
    runs = viewer.api.runs
    old, new = runs.get(baseline), runs.get(candidate)
    before, after = (
        None if row is None else runs.answer(run.run_id, row)
        for run, row in ((old, baseline_row), (new, candidate_row))
    )
    return viewer.render("compare_answers", old=old, new=new, pair=pair_answers(before, after, WHOLE))


@router.get("/compare/download")
def download_answer(viewer: CurrentViewer, run: str, row: RowIndex, part: AnswerPart) -> Response:
    """Gives one part of an answer as a text file, for one that is too long for a page."""
    view = viewer.api.runs.answer(run, row)
    if view.answer is None:
        raise BadInputError("answer_not_found", view.unavailable or "the row has no answer")
    headers = {"Content-Disposition": f'attachment; filename="row-{row}-{part}.txt"'}
    text = text_of(getattr(view.answer, part))
    return Response(text.encode(errors="replace"), headers=headers, media_type="text/plain")
