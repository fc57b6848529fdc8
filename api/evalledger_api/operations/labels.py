"""People's labels, and the definitions that they go by."""

import re
import secrets

from evalledger_api.operations.ledger import Caller, page
from evalledger_api.operations.passes import Passes
from evalledger_api.operations.runs import Runs
from evalledger_ingestion.control import evaluators, principals
from evalledger_ingestion.control.plane import Draft
from evalledger_ingestion.evidence.vault import Opened
from evalledger_kernel.canonical import digest
from evalledger_kernel.errors import BadInputError, NotAuthorisedError
from evalledger_kernel.gate.side import OUTCOME
from evalledger_kernel.governance.gates import LABELS, SCORES, stream_named
from evalledger_kernel.grading.scores import scale_of, value_of
from evalledger_kernel.grading.values import ExecutionError
from evalledger_projections import labels
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.evidence import Judgment, Measurement
from evalledger_schemas.governance import LabelRecorded, ScoreDefined
from evalledger_schemas.releases import LabelView, NewLabel

_WORDS = dict.fromkeys(["pass", "true", "yes"], True) | dict.fromkeys(["fail", "false", "no"], False)


def _measurement(given: bool | float | str, score: ScoreDefinition) -> Measurement:
    """Text is a category or, as a command line or a form gives it, a number or a word for true or false."""
    if not isinstance(given, str):
        return Measurement(disposition="scored", value=given)
    if score.type == "categorical":
        return Measurement(disposition="scored", string_value=given)
    number = float(given) if re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]{1,30})?", given.strip()) else None
    if (value := _WORDS.get(given.strip().lower(), number)) is None:
        raise ExecutionError(
            "invalid_measurement", f"`{score.name}` is {score.type}, and {given[:50]!r} is no value of it"
        )
    return Measurement(disposition="scored", value=value)


class Labels:
    def __init__(self, caller: Caller, runs: Runs, passes: Passes) -> None:
        self._caller, self._plane, self._runs, self._passes = caller, caller.plane, runs, passes
        self._vault = caller.ledger.vault(caller.team)

    def definitions(self, *, limit: int = 100, cursor: str | None = None) -> Page[ScoreDefinition]:
        names = principals.listed(self._plane, SCORES, cursor or "", limit + 1)
        history = self._plane.history(SCORES + name for name in names)
        return page(
            [(name, found) for name in names if (found := history.state(SCORES + name, ScoreDefinition))], limit
        )

    def define(self, score: ScoreDefinition) -> ScoreDefinition:
        """Labels keep the definition that they were given under."""
        if score.name == OUTCOME:
            raise BadInputError("already_exists", f"`{OUTCOME}` is a row's own pass or fail; choose another name")
        draft = Draft(stream := stream_named(SCORES, score.name), ScoreDefined(score=score, by=self._plane.by))
        self._caller.wrote(
            self._plane.record([stream], lambda history: [] if history.states.get(stream) == score else [draft])
        )
        return score

    def definition(self, run: str, name: str) -> ScoreDefinition:
        """The one by which the run's selected pass graded, or else the team's."""
        selected = self._runs.get(run).selected_pass
        for stage in self._passes.get(selected).stages if selected else []:
            if stage.evaluator.score.name == name:
                return evaluators.document_of(self._plane, stage.evaluator).score
        if found := self._plane.history([stream := stream_named(SCORES, name)]).state(stream, ScoreDefinition):
            return found
        if name != OUTCOME:
            raise BadInputError("score_not_found", f"no score `{name}` is defined; `evalledger label define` adds one")
        return ScoreDefinition(name=OUTCOME, type="boolean")

    def queue(self, run: str, *, score: str = OUTCOME, limit: int = 100, cursor: str | None = None) -> Page[RowView]:
        return self._runs.rows(
            run, answers=True, limit=limit, cursor=cursor, unlabelled=self.definition(run, score).name
        )

    def page(self, run: str, *, limit: int = 100, cursor: str | None = None) -> Page[LabelView]:
        run = self._runs.get(run).run_id
        with self._caller.ledger.database.reading() as sql:
            found = labels.of_run(sql, self._caller.team, run, int(cursor or 0), limit + 1)
        names = [one.comment for one in found if one.comment]
        comments = {
            name: opened.document.message
            for name, opened in zip(names, self._vault.open(run, names), strict=True)
            if isinstance(opened, Opened) and isinstance(opened.document, Judgment)
        }
        return page([(str(one.position), one.but(comment=comments.get(one.comment or ""))) for one in found], limit)

    def add(self, run: str, label: NewLabel) -> LabelView:
        if any(
            one.kind != "person" for one in principals.principals(self._plane, list(filter(None, [self._plane.by])))
        ):
            raise NotAuthorisedError("forbidden", "only a person labels; a service or an agent posts telemetry scores")
        if not (view := self._runs.get(run)).sealed:
            raise BadInputError("not_sealed", f"run {view.run_id} has not finished")
        if self._runs.answer(run := view.run_id, label.row).answer is None:
            raise BadInputError("content_erased", "the answer was erased, so it cannot be labelled")
        score = self.definition(run, label.score)
        try:
            value = value_of(_measurement(label.value, score), score) or ""
        except ExecutionError as error:
            raise BadInputError(error.code, error.message) from None
        comment = Judgment(
            salt=secrets.token_hex(16), row=label.row, dependencies=[], measurement=None, message=label.comment
        )
        texts = [comment.model_dump_json().encode()] if label.comment else []
        self._vault.keep(run, texts)
        body = LabelRecorded(
            row=label.row, score=scale_of(score), value=value, comment=next(map(digest, texts), None), by=self._plane.by
        )
        position = self._caller.wrote(self._plane.append(Draft(LABELS + run, body))).position
        return labels.view_of(body, self._plane.clock(), position).but(comment=label.comment)
