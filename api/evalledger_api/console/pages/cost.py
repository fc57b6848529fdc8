"""What the last seven days cost."""

from fastapi import Response

from evalledger_api.console.charts import cost_bars
from evalledger_api.console.guard import Visit, console_router

router = console_router()

_DAYS = 7


@router.get("/cost")
def cost_page(viewer: Visit) -> Response:
    spent = viewer.api.costs.recent(days=_DAYS)
    return viewer.render(
        "cost", spent=spent, bars=cost_bars(spent, viewer.today, _DAYS), funds=viewer.api.grading.funds()
    )
