"""The pages that list a run's cases: row by row, as a grid by variant, and as totals."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import decided_run, rows_of
from evalledger_kernel.tags import CATEGORY_TAG, tag_name
from evalledger_schemas.operations.breakdowns import Grouping
from evalledger_schemas.operations.parameters import IdPrefix, NumberCursor, RowCursor, RunReference
from evalledger_schemas.operations.runs import CaseName, CategoryKey, VariantKey

router = console_router()


@router.get("/runs/{run}/cases")
def cases_page(
    viewer: CurrentViewer,
    run: RunReference,
    decision: IdPrefix | None = None,
    failing: bool = False,
    case: CaseName = None,
    variant: VariantKey = None,
    category: CategoryKey = None,
    cursor: RowCursor = None,
) -> Response:
    shown = decided_run(viewer, run, decision)
    wanted = {"case": case, "variant": variant, "category": category}
    page = rows_of(
        viewer, shown.run.run_id, passed=not failing, limit=50, cursor=cursor, graded_by=shown.pass_id, **wanted
    )
    # Any row that matches has the names of what was asked for, even if it passed and so is not listed.
    matching = page.items or rows_of(viewer, shown.run.run_id, limit=1, **wanted).items
    answer = next((one.answer for one in matching if one.answer), None)
    labels = {
        "case": answer and answer.label,
        "variant": answer and answer.variant,
        "category": category and tag_name(answer, CATEGORY_TAG, category),
    }
    return viewer.render(
        "cases",
        run=shown.run,
        shown=shown,
        page=page,
        failing=failing,
        filters=[(kind, key, labels[kind]) for kind, key in wanted.items() if key],
        has_rows=bool(matching),
        category=category,
    )


@router.get("/runs/{run}/grid")
def grid_page(
    viewer: CurrentViewer,
    run: RunReference,
    decision: IdPrefix | None = None,
    failing: bool = False,
    category: CategoryKey = None,
    cursor: NumberCursor = None,
    variants: NumberCursor = None,
) -> Response:
    shown = decided_run(viewer, run, decision)
    run = shown.run.run_id
    grid = viewer.api.breakdowns.grid(
        run, passed=not failing, category=category, graded_by=shown.pass_id, cursor=cursor, variant_cursor=variants
    )
    filters = []
    if category:
        answer = next((one.answer for one in rows_of(viewer, run, category=category, limit=1).items), None)
        filters.append(("category", category, tag_name(answer, CATEGORY_TAG, category)))
    return viewer.render(
        "grid", run=shown.run, shown=shown, grid=grid, failing=failing, filters=filters, category=category
    )


@router.get("/runs/{run}/totals")
def totals_page(
    viewer: CurrentViewer,
    run: RunReference,
    decision: IdPrefix | None = None,
    by: Grouping = "category",
    cursor: NumberCursor = None,
) -> Response:
    shown = decided_run(viewer, run, decision)
    page = viewer.api.breakdowns.totals(shown.run.run_id, by=by, graded_by=shown.pass_id, limit=50, cursor=cursor)
    return viewer.render("totals", run=shown.run, shown=shown, by=by, page=page)
