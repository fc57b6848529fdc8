"""Records people's labels of answers, and the definitions of the scores that they give."""

import secrets

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.passes import PassesHandler
from evalledger_api.operations.runs import RunsHandler
from evalledger_ingestion.control import evaluators, principals
from evalledger_ingestion.control.writer import EventDraft
from evalledger_ingestion.evidence.store import OpenedDocument
from evalledger_kernel.canonical import digest
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.governance.gates import LABELS, SCORES, stream_named
from evalledger_kernel.grading.scores import scale_of
from evalledger_kernel.label_values import label_value
from evalledger_kernel.pages import page_of
from evalledger_projections import labels
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.errors import BadInputError, NotAuthorisedError
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.evidence import ExecutionResult
from evalledger_schemas.governance import LabelRecorded, ScoreDefined
from evalledger_schemas.operations.labels import LabelsApi
from evalledger_schemas.releases import LabelView, NewLabel


class LabelsHandler(Handler):
    group = LabelsApi

    def definitions(self, *, limit: int, cursor: str | None) -> Page[ScoreDefinition]:
        names = principals.list_names(self._writer, SCORES, cursor or "", limit + 1)
        history = self._writer.history(SCORES + name for name in names)
        defined = {name: history.state(SCORES + name, ScoreDefinition) for name in names}
        return page_of([(name, score) for name, score in defined.items() if score], limit)

    def define(self, score: ScoreDefinition) -> ScoreDefinition:
        if score.name == OUTCOME:
            raise BadInputError("already_exists", f"`{OUTCOME}` is a row's own pass or fail; choose another name")
        stream = stream_named(SCORES, score.name)
        draft = EventDraft(stream, ScoreDefined(score=score, by=self._writer.by))
        self._caller.note_write(
            self._writer.record([stream], lambda history: [] if history.states.get(stream) == score else [draft])
        )
        return score

    def _definition(self, run: str, name: str) -> ScoreDefinition:
        """Returns the definition by which the run's selected grading pass gave a score, or else the team's."""
        evaluator = PassesHandler(self._caller).evaluator_of_score(self._run(run).selected_pass, name)
        if evaluator:
            return evaluators.document_of(self._writer, evaluator).score
        stream = stream_named(SCORES, name)
        if defined := self._writer.history([stream]).state(stream, ScoreDefinition):
            return defined
        if name != OUTCOME:
            raise BadInputError("score_not_found", f"no score `{name}` is defined; `evalledger label define` adds one")
        return ScoreDefinition(name=OUTCOME, type="boolean")

    def queue(self, run: str, *, score: str, limit: int, cursor: str | None) -> Page[RowView]:
        return RunsHandler(self._caller).rows(
            run, answers=True, limit=limit, cursor=cursor, unlabelled=self._definition(run, score).name
        )

    def page(self, run: str, *, limit: int, cursor: str | None) -> Page[LabelView]:
        run = self._run(run).run_id
        with self._database.autocommit() as sql:
            found = labels.of_run(sql, self._team, run, int(cursor or 0), limit + 1)
        names = [one.comment for one in found if one.comment]
        comments = {
            name: opened.document.message
            for name, opened in zip(names, self._ledger.evidence_store(self._team).open(run, names), strict=True)
            if isinstance(opened, OpenedDocument) and isinstance(opened.document, ExecutionResult)
        }
        views = [one.model_copy(update={"comment": comments.get(one.comment or "")}) for one in found]
        return page_of([(str(view.position), view) for view in views], limit)

    def add(self, run: str, label: NewLabel) -> LabelView:
        labeller = self._writer.by
        if labeller and any(one.kind != "person" for one in principals.principals(self._writer, [labeller])):
            raise NotAuthorisedError("forbidden", "only a person labels; a service or an agent posts telemetry scores")
        view = self._run(run)
        run = view.run_id
        if not view.sealed:
            raise BadInputError("not_sealed", f"run {run} has not finished")
        if RunsHandler(self._caller).answer(run, label.row).answer is None:
            raise BadInputError("content_erased", "the answer was erased, so it cannot be labelled")
        score = self._definition(run, label.score)
        value = label_value(label.value, score)
        comment = self._store_comment(run, label)
        body = LabelRecorded(row=label.row, score=scale_of(score), value=value, comment=comment, by=labeller)
        written = self._caller.note_write(self._writer.append(EventDraft(LABELS + run, body)))
        return labels.view_of(body, self._writer.clock(), written.position).model_copy(
            update={"comment": label.comment}
        )

    def _store_comment(self, run: str, label: NewLabel) -> str | None:
        """Stores a label's comment as protected content, which can be erased, and returns its digest."""
        if not label.comment:
            return None
        comment = ExecutionResult(
            salt=secrets.token_hex(16), row=label.row, dependencies=[], measurement=None, message=label.comment
        )
        text = comment.model_dump_json().encode()
        self._ledger.evidence_store(self._team).store_documents(run, [text])
        return digest(text)
