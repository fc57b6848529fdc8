"""`client.passes`, `client.evidence`, `client.decisions` and `client.costs`."""

from evalledger._client.asking import Group, document, once, segment
from evalledger._client.grading import Json
from evalledger._client.runs import run_path
from evalledger_host.remote.transport import Call
from evalledger_schemas.api import Page
from evalledger_schemas.grading import (
    Adjustment,
    CostView,
    DecisionRequest,
    DecisionView,
    ExecutionView,
    Inspection,
    PassRequest,
    PassView,
    RunCost,
    SampleRequest,
)
from evalledger_schemas.policy import Policy


def _path(pass_id: str, rest: str = "") -> str:
    return f"/api/v1/passes/{segment(pass_id, 'pass')}{rest}"


def _execution_path(pass_id: str, row: int, evaluator: str) -> str:
    return _path(pass_id, f"/executions/{row:d}/{segment(evaluator, 'execution')}")


class Passes(Group):
    """A read takes an id or a unique prefix. A change takes the whole id."""

    def page(self, run: str, *, limit: int = 100, cursor: str | None = None) -> Page[PassView]:
        return self._ask(
            Page[PassView], Call("GET", run_path(run, "/passes"), query={"limit": limit, "cursor": cursor})
        )

    def get(self, pass_id: str) -> PassView:
        return self._ask(PassView, Call("GET", _path(pass_id)))

    def executions(
        self, pass_id: str, *, passed: bool = True, limit: int = 100, cursor: str | None = None
    ) -> Page[ExecutionView]:
        query = {"passed": passed, "limit": limit, "cursor": cursor}
        return self._ask(Page[ExecutionView], Call("GET", _path(pass_id, "/executions"), query=query))

    def execution(self, pass_id: str, row: int, evaluator: str) -> ExecutionView:
        return self._ask(ExecutionView, Call("GET", _execution_path(pass_id, row, evaluator)))

    def request(self, run: str, asked: PassRequest | Json, *, idempotency_key: str | None = None) -> PassView:
        body = document(PassRequest, asked)
        return self._ask(PassView, Call("POST", run_path(run, "/passes"), body, headers=once(idempotency_key)))

    def sample(self, run: str, asked: SampleRequest | Json, *, idempotency_key: str | None = None) -> PassView:
        body = document(SampleRequest, asked)
        return self._ask(PassView, Call("POST", run_path(run, "/samples"), body, headers=once(idempotency_key)))

    def cancel(self, pass_id: str) -> PassView:
        return self._ask(PassView, Call("POST", _path(pass_id, "/cancel")))

    def select(self, pass_id: str) -> PassView:
        return self._ask(PassView, Call("POST", _path(pass_id, "/select")))

    def adjust(self, pass_id: str, asked: Adjustment | Json) -> ExecutionView:
        return self._ask(ExecutionView, Call("POST", _path(pass_id, "/adjustments"), document(Adjustment, asked)))


class Evidence(Group):
    def of_execution(self, pass_id: str, row: int, evaluator: str) -> Inspection:
        return self._ask(Inspection, Call("GET", _execution_path(pass_id, row, evaluator) + "/evidence"))

    def of_measurement(self, run: str, row: int, score: str) -> Inspection:
        """In the run's selected pass."""
        return self._ask(Inspection, Call("GET", run_path(run, f"/rows/{row:d}/evidence"), query={"score": score}))


class Decisions(Group):
    def page(self, run: str, *, limit: int = 100, cursor: str | None = None) -> Page[DecisionView]:
        call = Call("GET", run_path(run, "/decisions"), query={"limit": limit, "cursor": cursor})
        return self._ask(Page[DecisionView], call)

    def get(self, decision: str) -> DecisionView:
        return self._ask(DecisionView, Call("GET", f"/api/v1/decisions/{segment(decision, 'decision')}"))

    def policy(self, decision: str) -> Policy:
        return self._ask(Policy, Call("GET", f"/api/v1/decisions/{segment(decision, 'decision')}/policy"))

    def request(self, run: str, asked: DecisionRequest | Json, *, idempotency_key: str | None = None) -> DecisionView:
        body = document(DecisionRequest, asked)
        return self._ask(DecisionView, Call("POST", run_path(run, "/decisions"), body, headers=once(idempotency_key)))


class Costs(Group):
    def of_run(self, run: str) -> RunCost:
        return self._ask(RunCost, Call("GET", run_path(run, "/cost")))

    def recent(self, *, days: int = 7) -> CostView:
        return self._ask(CostView, Call("GET", "/api/v1/costs", query={"days": days}))
