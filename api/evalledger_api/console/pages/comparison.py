"""The page that compares two runs, with their changed answers side by side."""

from functools import partial

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import answers_of, labels_of_variants
from evalledger_api.console.run_picker import run_choices
from evalledger_kernel.arguments import build_request
from evalledger_kernel.gate.messages import comparison_breakdown, score_names, with_score_names
from evalledger_kernel.paging import all_items
from evalledger_kernel.rows import key_of_name
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.releases import ComparisonRequest

router = console_router()

_MAX_CASES = 50


@router.get("/compare")
def compare_page(viewer: CurrentViewer, baseline: str = "", candidate: str = "", score: str = "") -> Response:
    """Shows a comparison. The baseline defaults to the candidate's own, or else the last earlier run of its name."""
    sealed = [one for one in viewer.api.runs.page().items if one.sealed]
    old = new = comparison = None
    score_choices: list[str] = []
    try:
        new = viewer.api.runs.get(candidate.strip()) if candidate else None
        if new and not baseline:
            earlier = (one.run_id for one in sealed if one.name == new.name and one.started_at < new.started_at)
            baseline = new.baseline or next(earlier, "")
        old = viewer.api.runs.get(baseline.strip()) if baseline else None
        if old and new:
            request = build_request(
                ComparisonRequest,
                baseline=old.run_id,
                candidate=new.run_id,
                score=score.strip() or None,
                limit=_MAX_CASES,
            )
            comparison = viewer.api.comparisons.compare(request)
            runs = viewer.api.runs
            names = score_names(
                comparison, partial(all_items, runs.rows), lambda run, row: viewer.maybe(runs.answer, run, row)
            )
            # A score can be asked for by its own name or by its key, but not by a stand-in for its name.
            own_names = {key: name for key, name in names.items() if key_of_name(name) == key}
            score_choices = [own_names.get(key, key) for key in comparison.candidate.scores]
            comparison = with_score_names(comparison, names)
    except BadInputError as error:
        viewer.problem = error
    cases = comparison.cases if comparison else []
    return viewer.render(
        "compare",
        baselines=run_choices(viewer, baseline),
        candidates=run_choices(viewer, candidate),
        old=old,
        new=new,
        score=score,
        score_choices=score_choices,
        comparison=comparison,
        parts=comparison_breakdown(comparison, labels_of_variants(viewer, new)) if comparison and new else [],
        before=old and answers_of(viewer, old.run_id, (one.baseline.row for one in cases if one.baseline)),
        after=new and answers_of(viewer, new.run_id, (one.candidate.row for one in cases if one.candidate)),
    )
