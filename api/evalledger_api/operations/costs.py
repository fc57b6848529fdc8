"""What was spent, on one run or in the last days."""

from datetime import date, timedelta

from evalledger_api.operations.ledger import Caller
from evalledger_api.operations.passes import Passes
from evalledger_api.operations.runs import Runs
from evalledger_projections import costs
from evalledger_schemas.grading import CostView, RunCost


class Costs:
    def __init__(self, caller: Caller, runs: Runs, passes: Passes) -> None:
        self._ledger, self._team, self._runs, self._passes = caller.ledger, caller.team, runs, passes

    def of_run(self, run: str) -> RunCost:
        view = self._runs.get(run)
        with self._ledger.database.reading() as sql:
            spent = costs.breakdown(sql, self._team, run=view.run_id)
        own = self._passes.get(view.selected_pass).cost if view.selected_pass else None
        return RunCost(**dict(spent), run_id=view.run_id, selected_pass=view.selected_pass, selected_pass_cost=own)

    def recent(self, *, days: int = 7) -> CostView:
        """Today, in UTC, is the last of them."""
        self._ledger.projector.reach(self._team)
        first = date.fromisoformat(self._ledger.clock()[:10]) - timedelta(days - 1)
        with self._ledger.database.reading() as sql:
            return costs.breakdown(sql, self._team, since=first.isoformat())
