"""`client.evaluators` and `client.grading`."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalledger._client.asking import Group, document, segment
from evalledger_host.remote.transport import Call
from evalledger_schemas.api import Page
from evalledger_schemas.evaluators import Evaluator, EvaluatorFile, GradingPlan, ToolRules
from evalledger_schemas.grading import (
    AllowanceChange,
    CaptureChange,
    Funds,
    FundsChange,
    Readiness,
    Reports,
    SavedEvaluator,
    SavedEvaluators,
    Settings,
)
from evalledger_schemas.passes import EvaluatorVersion

Json = Mapping[str, Any]


class Evaluators(Group):
    def page(self, *, limit: int = 100, cursor: str | None = None) -> Page[EvaluatorVersion]:
        """Every version of each, oldest first."""
        call = Call("GET", "/api/v1/evaluators", query={"limit": limit, "cursor": cursor})
        return self._ask(Page[EvaluatorVersion], call)

    def get(self, evaluator: str, *, version: int | None = None) -> SavedEvaluator:
        call = Call("GET", f"/api/v1/evaluators/{segment(evaluator, 'evaluator')}", query={"version": version})
        return self._ask(SavedEvaluator, call)

    def save(self, given: Sequence[Evaluator | Json]) -> SavedEvaluators:
        """All of them, or none. One that equals its latest version keeps that version."""
        file = document(EvaluatorFile, {"evaluators": list(given)})
        body = file.model_dump_json(exclude_defaults=True).encode()
        call = Call("POST", "/api/v1/evaluator-imports", body, headers={"Content-Type": "application/json"})
        return self._ask(SavedEvaluators, call)


class Grading(Group):
    def settings(self) -> Settings:
        return self._ask(Settings, Call("GET", "/api/v1/grading"))

    def reports(self) -> Reports:
        return self._ask(Reports, Call("GET", "/api/v1/grading/reports"))

    def change_allowance(self, change: AllowanceChange | Json) -> Settings:
        return self._ask(Settings, Call("POST", "/api/v1/grading/allowance", document(AllowanceChange, change)))

    def set_capture(self, change: CaptureChange | Json) -> Settings:
        return self._ask(Settings, Call("PUT", "/api/v1/grading/capture", document(CaptureChange, change)))

    def rules(self) -> ToolRules:
        return self._ask(ToolRules, Call("GET", "/api/v1/grading/rules"))

    def set_rules(self, rules: ToolRules | Json) -> Settings:
        return self._ask(Settings, Call("PUT", "/api/v1/grading/rules", document(ToolRules, rules)))

    def funds(self) -> Funds:
        return self._ask(Funds, Call("GET", "/api/v1/grading/funds"))

    def set_funds(self, change: FundsChange | Json) -> Funds:
        return self._ask(Funds, Call("PUT", "/api/v1/grading/funds", document(FundsChange, change)))

    def readiness(self, plan: GradingPlan | Json) -> Readiness:
        return self._ask(Readiness, Call("POST", "/api/v1/grading/readiness", document(GradingPlan, plan)))
