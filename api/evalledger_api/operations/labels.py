"""Records people's labels of answers, the definitions of their scores, and the scores that other programs post."""

import secrets
from functools import cached_property

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.label_scores import LabelScores
from evalledger_api.operations.review_queue import ReviewQueue
from evalledger_api.operations.runs import RunsHandler
from evalledger_ingestion.control import label_requests, principals
from evalledger_ingestion.control.writer import EventDraft
from evalledger_ingestion.evidence import index
from evalledger_ingestion.evidence.store import OpenedDocument
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import TELEMETRY
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.governance.gates import LABELS, SCORES, stream_named
from evalledger_kernel.grading.scores import label_value, scale_of, word_for
from evalledger_kernel.history.team_history import History
from evalledger_kernel.paging import page_of
from evalledger_kernel.permissions import require
from evalledger_projections import labels, scores
from evalledger_projections.labels import LabelFilter
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.errors import BadInputError, NotAuthorisedError
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.evidence import ExecutionResult, TelemetryScore
from evalledger_schemas.governance import LabelRecorded, ScoreDefined
from evalledger_schemas.operations.labels import LabelsApi, ReviewProgress, ScoresApi
from evalledger_schemas.permissions import LABEL, POST_SCORES, SEE_SPAN_BODIES
from evalledger_schemas.releases import LabelView, NewLabel, NewScore, ScoreView


class LabelsHandler(Handler):
    group = LabelsApi

    @cached_property
    def _scores(self) -> LabelScores:
        return LabelScores(self._caller)

    def definitions(self, *, limit: int, cursor: str | None) -> Page[ScoreDefinition]:
        return page_of(self._states_of(SCORES, self._names_for_page(SCORES, cursor, limit), ScoreDefinition), limit)

    def define(self, score: ScoreDefinition) -> ScoreDefinition:
        if score.name == OUTCOME:
            raise BadInputError("already_exists", f"`{OUTCOME}` is a row's own pass or fail; choose another name")
        stream = stream_named(SCORES, score.name)
        draft = EventDraft(stream, ScoreDefined(score=score, by=self._writer.by))
        self._caller.note_write(
            self._writer.record([stream], lambda history: [] if history.states.get(stream) == score else [draft])
        )
        return score

    def queue(self, run: str, *, score: str, unlabelled_by: str, limit: int, cursor: str | None) -> Page[RowView]:
        return ReviewQueue(self._caller).page(self._run(run), score, unlabelled_by == "me", limit, cursor)

    def progress(self, run: str) -> ReviewProgress:
        return ReviewQueue(self._caller).progress(self._run(run))

    def page(
        self, run: str, *, score: str | None, row: int | None, newest_first: bool, limit: int, cursor: str | None
    ) -> Page[LabelView]:
        run = self._run(run).run_id
        after = int(cursor) if cursor else None
        wanted = LabelFilter(score, row)
        found = self._query(labels.of_run, run, wanted, newest_first=newest_first, after=after, limit=limit + 1)
        return page_of([(str(view.position), view) for view in self._in_words(run, found)], limit)

    def _in_words(self, run: str, found: list[LabelView]) -> list[LabelView]:
        """Gives projected labels their categories, and their comments in place of the comments' digests."""
        names = [one.comment for one in found if one.comment]
        comments = {
            name: opened.document.message
            for name, opened in zip(names, self._evidence.open(run, names), strict=True)
            if isinstance(opened, OpenedDocument) and isinstance(opened.document, ExecutionResult)
        }
        return [
            one.model_copy(update={"comment": comments.get(one.comment or ""), "word": word})
            for one, word in zip(found, self._scores.words_for(run, found), strict=True)
        ]

    def add(self, run: str, label: NewLabel, *, idempotency_key: str | None) -> LabelView:
        labeller = self._writer.by
        if labeller and any(one.kind != "person" for one in principals.principals(self._writer, [labeller])):
            raise NotAuthorisedError("forbidden", "only a person labels; a service or an agent posts telemetry scores")
        view = self._run(run)
        run = view.run_id
        if not view.sealed:
            raise BadInputError("not_sealed", f"run {run} has not finished")
        if RunsHandler(self._caller).answer(run, label.row).answer is None:
            raise BadInputError("content_erased", "the answer was erased, so it cannot be labelled")
        score = self._scores.require(view, label.score)
        value = label_value(label.value, score)
        scale = scale_of(score)
        said = (value, scale.passes(value), word_for(value, score), label.comment or None)
        first_sent_at = self._first_sent_at(run, label, idempotency_key)

        def already_given() -> LabelView | None:
            """Finds a label that says the same, among those that this person has held since the first sending."""
            self._catch_up()
            own = self._query(labels.of_labeller, run, score.name, label.row, labeller)
            earlier = [one for one in own if one.position <= first_sent_at]
            held = self._in_words(run, earlier[-1:] + own[len(earlier) :])
            return next((one for one in held if (one.value, one.passed, one.word, one.comment) == said), None)

        def decide(history: History) -> list[LabelRecorded]:
            if already_given():
                return []
            comment = self._store_comment(run, label)
            return [LabelRecorded(row=label.row, score=scale, value=value, comment=comment, by=labeller)]

        self._caller.note_write(self._writer.record_in(LABELS + run, decide))
        if given := already_given():
            return given
        raise BadInputError("content_erased", "the answer was erased while it was being labelled")

    def _first_sent_at(self, run: str, label: NewLabel, idempotency_key: str | None) -> int:
        """Returns the log's size when a request was first sent. Raises if its key was used for another request."""
        if idempotency_key is None:
            return self._writer.size()
        # The key itself is not stored, so the fingerprint cannot be used to test guesses at an erased comment.
        fingerprint = self._ledger.derive("label request", idempotency_key, run, label.model_dump_json())
        return label_requests.first_sent_at(self._writer, self._caller.new_id("label", idempotency_key), fingerprint)

    def _store_comment(self, run: str, label: NewLabel) -> str | None:
        """Stores a label's comment as protected content, which can be erased, and returns its digest."""
        if not label.comment:
            return None
        comment = ExecutionResult(
            salt=secrets.token_hex(16), row=label.row, dependencies=[], measurement=None, message=label.comment
        )
        text = comment.model_dump_json().encode()
        self._evidence.store_documents(run, [text])
        return digest(text)


class ScoresHandler(Handler):
    """Takes a person's label, or telemetry, which is kept beside its trace and never reaches a gate."""

    group = ScoresApi

    def post(self, score: NewScore, *, idempotency_key: str | None) -> ScoreView:
        source = score.source.lower()
        if source in ("human", "annotation"):
            require(self._caller.permissions, LABEL)
            if score.run_id is None or score.row is None or score.trace_id or score.conversation_id:
                raise BadInputError("invalid_request", "a human label has `runId` and `row`, and no other target")
            label = NewLabel(row=score.row, score=score.name, value=score.value, comment=score.comment)
            made = LabelsHandler(self._caller).add(score.run_id, label, idempotency_key=idempotency_key)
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
        refused = self._evidence.store_documents(TELEMETRY, [text])
        if refused:
            raise BadInputError("evidence_erased", "that trace or span was erased")
        with self._database.transaction() as sql:
            index.add_score(sql, self._team, target, name, digest(text))
        return _score_view(name, kept, with_comment=True)

    def page(self, *, trace: str | None, conversation: str | None, limit: int, cursor: str | None) -> Page[ScoreView]:
        listed = self._query(scores.of_target, self._target(trace, conversation), cursor or "", limit + 1)
        found = page_of([(one[0], one) for one in listed], limit)
        may_read = self._may(SEE_SPAN_BODIES)
        opened = zip(found.items, self._evidence.open(TELEMETRY, [name for _, name in found.items]), strict=True)
        kept = ((name, one.document) for (name, _), one in opened if isinstance(one, OpenedDocument))
        return Page(
            items=[_score_view(name, one, may_read) for name, one in kept if isinstance(one, TelemetryScore)],
            next=found.next,
        )


def _score_view(name: str, score: TelemetryScore, with_comment: bool) -> ScoreView:
    fields = {key: getattr(score, key) for key in ("name", "value", "by", "time", "span_id")}
    return ScoreView(id=name, source="telemetry", comment=score.comment if with_comment else None, **fields)
