"""The pages that show the cost of the last seven days, and of one run."""

from fastapi import Response

from evalledger_api.console.charts import cost_bars
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_schemas.operations.parameters import RunReference

router = console_router()

_DAYS = 7


@router.get("/cost")
def cost_page(viewer: CurrentViewer) -> Response:
    spent = viewer.api.costs.recent(days=_DAYS)
    bars = cost_bars(spent, viewer.today, _DAYS)
    return viewer.render("cost", spent=spent, bars=bars, funds=viewer.api.grading.funds())


@router.get("/runs/{run}/cost")
def run_cost_page(viewer: CurrentViewer, run: RunReference) -> Response:
    view = viewer.api.runs.get(run)
    spent = viewer.api.costs.of_run(view.run_id)
    passes = viewer.all_items(viewer.api.passes.page, view.run_id)
    return viewer.render("run_cost", run=view, spent=spent, passes=passes)
