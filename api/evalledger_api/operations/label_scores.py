"""Finds the definitions of the scores that labels give: the present ones, and those under which a label was given."""

from collections.abc import Sequence
from functools import cache

from evalledger_api.operations.handler import Handler
from evalledger_ingestion.control import evaluators
from evalledger_ingestion.store import log
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.lifecycle import run_control_stream
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.governance.gates import SCORES, stream_named
from evalledger_kernel.grading.scores import word_for
from evalledger_projections import work
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.governance import ScoreDefined
from evalledger_schemas.passes import PassSelected, Stage
from evalledger_schemas.releases import LabelView
from evalledger_schemas.views import RunView

_OUTCOME = ScoreDefinition(name=OUTCOME, type="boolean")


class LabelScores(Handler):
    """A score is defined by the run's selected grading pass or, failing that, by the team."""

    def stages_of(self, pass_id: str | None) -> list[Stage]:
        state = self._state_of(PASSES + pass_id, PassState) if pass_id else None
        return state.plan.stages if state else []

    def _graded(self, pass_id: str | None) -> dict[str, ScoreDefinition]:
        scores = (evaluators.document_of(self._writer, stage.evaluator).score for stage in self.stages_of(pass_id))
        return {score.name: score for score in scores}

    def of_run(self, run: RunView) -> dict[str, ScoreDefinition]:
        """Returns every score that a label of this run can give now, by name."""
        defined = self._states_of(SCORES, self._writer.names_under(SCORES), ScoreDefinition)
        graded = self._graded(run.selected_pass)
        of_team = {score.name: score for _, score in defined if score.name not in graded}
        return {OUTCOME: _OUTCOME} | graded | dict(sorted(of_team.items()))

    def require(self, run: RunView, name: str) -> ScoreDefinition:
        """Returns the present definition of one score. Raises if it has none."""
        if score := self.of_run(run).get(name):
            return score
        raise BadInputError("score_not_found", f"no score `{name}` is defined; `evalledger label define` adds one")

    def _selections(self, run: str) -> list[tuple[int, str]]:
        """Lists the grading passes that a run has had selected, each with the position from which it was, in order."""
        passes = reversed(self._query(work.of_run, run, PASSES))
        whole = [
            (one.opened_at, one.id) for one in passes if isinstance(one.state, PassState) and not one.state.plan.sample
        ]
        entries = log.stream_entries(self._database, self._team, run_control_stream(run))
        bodies = ((entry.position, read_admitted(entry.line).body) for entry in entries)
        return whole[:1] + [(position, body.pass_id) for position, body in bodies if isinstance(body, PassSelected)]

    def _team_definitions(self, name: str) -> list[tuple[int, ScoreDefinition]]:
        """Lists the definitions that the team has given a score, each with its position, in order."""
        entries = log.stream_entries(self._database, self._team, stream_named(SCORES, name))
        bodies = ((entry.position, read_admitted(entry.line).body) for entry in entries)
        return [(position, body.score) for position, body in bodies if isinstance(body, ScoreDefined)]

    def words_for(self, run: str, labels: Sequence[LabelView]) -> list[str | None]:
        """Returns each label's category, or `true` or `false`, by its score's definition when the label was given."""
        selections = self._selections(run) if labels else []
        graded, team_definitions = cache(self._graded), cache(self._team_definitions)

        def word(label: LabelView) -> str | None:
            selected = next((pass_id for since, pass_id in reversed(selections) if since < label.position), None)
            of_team = (score for since, score in reversed(team_definitions(label.score)) if since < label.position)
            score = graded(selected).get(label.score) or next(of_team, _OUTCOME if label.score == OUTCOME else None)
            return word_for(label.value, score) if score else None

        return [word(label) for label in labels]
