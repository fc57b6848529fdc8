"""Collects the scores and the cost of one grading pass, for a decision."""

from collections.abc import Iterator
from typing import NamedTuple

from evalledger_kernel.cost import Spend, spend_of
from evalledger_kernel.events.envelope import Event
from evalledger_schemas.events import StreamHead
from evalledger_schemas.governance import LabelRecorded
from evalledger_schemas.passes import EvaluatorVersion, ExecutionEnded, PassCompleted, PassPlanned, Scale, Stage

NOT_APPLICABLE = "not_applicable"

# A run's labels: by score, by row, and by person.
Labels = dict[str, dict[int, dict[str | None, LabelRecorded]]]


class GradedColumn(NamedTuple):
    """One score of a grading pass: its scale, and a value, `NOT_APPLICABLE` or None for each row."""

    scale: Scale
    values: list[str | None]


class LabelledPass(NamedTuple):
    """A grading pass, with the labels that people gave to its run's answers."""

    run: str
    pass_id: str
    scores: "PassScores"
    labels: Labels


class PassScores:
    """The results of one grading pass, built up from its events. It has a column for each stage.

    `calibration` has, by id, the other grading passes that are to show how well its evaluators agree with people.
    """

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.head: StreamHead | None = None
        self.is_completed = False
        self.spend = Spend()
        self.columns: list[GradedColumn] = []
        self.calibration: dict[str, LabelledPass] = {}
        self._given: list[list[str | None]] = []
        self._interned: dict[str | None, str | None] = {}

    def values_given_by(self, evaluator: EvaluatorVersion) -> list[str | None]:
        """Returns the values that this evaluator version gave, if it is a stage. No label replaces these."""
        return next((self._given[place] for place, one in enumerate(self.stages) if one.evaluator == evaluator), [])

    def results(self, excludes_not_applicable: bool) -> Iterator[bool | None]:
        """Yields whether each score of each row passes, or None where there is no score."""
        for scale, values in self.columns:
            for value in values:
                if value is not None and value != NOT_APPLICABLE:
                    yield scale.passes(value)
                elif value is None or not excludes_not_applicable:
                    yield None

    def follow(self, event: Event) -> None:
        match body := event.body:
            case PassPlanned():
                self.stages = body.stages
                self.columns = [GradedColumn(stage.evaluator.score, [None] * body.rows) for stage in body.stages]
                self._given = [list(column.values) for column in self.columns]
            case ExecutionEnded():
                value = NOT_APPLICABLE if body.state == NOT_APPLICABLE else body.value
                if body.carried:  # It was paid for by an earlier grading pass.
                    self.spend = spend_of([self.spend, Spend(**dict(body.carried))])
                value = self._interned.setdefault(value, value)
                self.columns[body.stage].values[body.row] = self._given[body.stage][body.row] = value
            case PassCompleted():
                self.is_completed = body.status == "completed"
        self.spend = self.spend.after(body)
        self.head = event.head
