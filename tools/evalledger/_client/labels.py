"""`client.labels` and `client.scores`."""

from evalledger._client.asking import Group, document, once
from evalledger._client.grading import Json
from evalledger._client.runs import run_path
from evalledger_host.remote.transport import Call
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.releases import LabelView, NewLabel, NewScore, ScoreView


class Labels(Group):
    def definitions(self, *, limit: int = 100, cursor: str | None = None) -> Page[ScoreDefinition]:
        call = Call("GET", "/api/v1/score-definitions", query={"limit": limit, "cursor": cursor})
        return self._ask(Page[ScoreDefinition], call)

    def define(self, score: ScoreDefinition | Json) -> ScoreDefinition:
        return self._ask(ScoreDefinition, Call("POST", "/api/v1/score-definitions", document(ScoreDefinition, score)))

    def queue(self, run: str, *, score: str = "outcome", limit: int = 100, cursor: str | None = None) -> Page[RowView]:
        call = Call("GET", run_path(run, "/queue"), query={"score": score, "limit": limit, "cursor": cursor})
        return self._ask(Page[RowView], call)

    def page(self, run: str, *, limit: int = 100, cursor: str | None = None) -> Page[LabelView]:
        return self._ask(
            Page[LabelView], Call("GET", run_path(run, "/labels"), query={"limit": limit, "cursor": cursor})
        )

    def add(self, run: str, label: NewLabel | Json) -> LabelView:
        return self._ask(LabelView, Call("POST", run_path(run, "/labels"), document(NewLabel, label)))


class Scores(Group):
    def post(self, score: NewScore | Json, *, idempotency_key: str | None = None) -> ScoreView:
        call = Call("POST", "/api/v2/scores", document(NewScore, score), headers=once(idempotency_key))
        return self._ask(ScoreView, call)

    def page(
        self, *, trace: str | None = None, conversation: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[ScoreView]:
        query = {"traceId": trace, "conversationId": conversation, "limit": limit, "cursor": cursor}
        return self._ask(Page[ScoreView], Call("GET", "/api/v2/scores", query=query))
