"""Takes posted scores: a person's label, or telemetry, which is kept beside its trace and never reaches a gate."""

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.labels import LabelsHandler
from evalledger_ingestion.evidence import index
from evalledger_ingestion.evidence.store import OpenedDocument
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import TELEMETRY
from evalledger_kernel.pages import page_of
from evalledger_kernel.permissions import require
from evalledger_projections import scores
from evalledger_schemas.api import Page
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evidence import TelemetryScore
from evalledger_schemas.operations.labels import ScoresApi
from evalledger_schemas.permissions import LABEL, POST_SCORES, SEE_SPAN_BODIES
from evalledger_schemas.releases import NewLabel, NewScore, ScoreView


class ScoresHandler(Handler):
    group = ScoresApi

    def post(self, score: NewScore, *, idempotency_key: str | None) -> ScoreView:
        source = score.source.lower()
        if source in ("human", "annotation"):
            require(self._caller.permissions, LABEL)
            if score.run_id is None or score.row is None or score.trace_id or score.conversation_id:
                raise BadInputError("invalid_request", "a human label has `runId` and `row`, and no other target")
            made = LabelsHandler(self._caller).add(
                score.run_id, NewLabel(row=score.row, score=score.name, value=score.value, comment=score.comment)
            )
            return ScoreView(
                id=str(made.position), source="human", name=made.score, value=made.value, by=made.by, time=made.time
            )
        require(self._caller.permissions, POST_SCORES)
        is_of_a_row = score.run_id is not None or score.row is not None
        if is_of_a_row or source not in ("telemetry", "api"):
            raise BadInputError(
                "automated_score_refused",
                "only a host's signed grading pass scores a run; this takes telemetry and human labels",
            )
        return self._telemetry(score, self._caller.new_id("score", idempotency_key)[:32])

    def _target(self, trace: str | None, conversation: str | None) -> str:
        """Returns the key under which a score is indexed: a trace's id, or a keyed digest of a conversation's.

        A conversation's id may identify a person, so it is not stored.
        """
        if bool(trace) == bool(conversation):
            raise BadInputError(
                "invalid_request", "give either `traceId`, with a `spanId` if you like, or `conversationId`"
            )
        return trace or self._ledger.derive("conversation", self._team, conversation)

    def _telemetry(self, score: NewScore, name: str) -> ScoreView:
        target = self._target(score.trace_id, None if score.span_id and not score.trace_id else score.conversation_id)
        fields = {key: getattr(score, key) for key in ("trace_id", "span_id", "name", "value", "comment")}
        kept = TelemetryScore(
            salt=name, row=None, dependencies=[], by=self._writer.by, time=self._writer.clock(), **fields
        )
        text = kept.model_dump_json().encode()
        refused = self._ledger.evidence_store(self._team).store_documents(TELEMETRY, [text])
        if refused:
            raise BadInputError("evidence_erased", "that trace or span was erased")
        with self._database.transaction() as sql:
            index.add_score(sql, self._team, target, name, digest(text))
        return _view(name, kept, with_comment=True)

    def page(self, *, trace: str | None, conversation: str | None, limit: int, cursor: str | None) -> Page[ScoreView]:
        with self._database.autocommit() as sql:
            listed = scores.of_target(sql, self._team, self._target(trace, conversation), cursor or "", limit + 1)
        found = page_of([(one[0], one) for one in listed], limit)
        may_read = self._caller.permissions.issuperset(SEE_SPAN_BODIES)
        opened = zip(
            found.items,
            self._ledger.evidence_store(self._team).open(TELEMETRY, [name for _, name in found.items]),
            strict=True,
        )
        kept = ((name, one.document) for (name, _), one in opened if isinstance(one, OpenedDocument))
        return Page(
            items=[_view(name, one, may_read) for name, one in kept if isinstance(one, TelemetryScore)], next=found.next
        )


def _view(name: str, score: TelemetryScore, with_comment: bool) -> ScoreView:
    fields = {key: getattr(score, key) for key in ("name", "value", "by", "time", "span_id")}
    return ScoreView(id=name, source="telemetry", comment=score.comment if with_comment else None, **fields)
