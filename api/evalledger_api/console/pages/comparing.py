"""Two runs, with their changed answers side by side."""

from fastapi import Response

from evalledger_api.console.answers import answers_of, labels_of_variants
from evalledger_api.console.forms import checked
from evalledger_api.console.guard import Visit, console_router
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.gate.words import comparison_parts
from evalledger_schemas.releases import ComparisonRequest

router = console_router()

_CASES = 50


@router.get("/compare")
def compare_page(viewer: Visit, baseline: str = "", candidate: str = "", score: str = "") -> Response:
    listed = [one for one in viewer.api.runs.page().items if one.sealed]
    old = new = found = None
    try:
        new = viewer.api.runs.get(candidate.strip()) if candidate else None
        if new and not baseline:
            earlier = (one.run_id for one in listed if one.name == new.name and one.started_at < new.started_at)
            baseline = new.baseline or next(earlier, "")
        old = viewer.api.runs.get(baseline.strip()) if baseline else None
        if old and new:
            runs_asked = {"baseline": old.run_id, "candidate": new.run_id}
            asked = checked(ComparisonRequest, **runs_asked, score=score.strip() or None, limit=_CASES)
            found = viewer.api.comparisons.compare(asked)
    except BadInputError as error:
        viewer.problem = error
    cases = found.cases if found else []
    return viewer.render(
        "compare",
        choices={one.run_id: one for one in [*listed, old, new] if one}.values(),
        old=old,
        new=new,
        score=score,
        found=found,
        parts=comparison_parts(found, labels_of_variants(viewer, new)) if found and new else [],
        before=old and answers_of(viewer, old.run_id, (one.baseline.row for one in cases if one.baseline)),
        after=new and answers_of(viewer, new.run_id, (one.candidate.row for one in cases if one.candidate)),
    )
