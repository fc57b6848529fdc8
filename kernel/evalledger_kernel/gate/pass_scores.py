"""Collects the scores and the cost of one grading pass, for a decision."""

from collections.abc import Iterator

from evalledger_kernel.cost import Spend, spend_of
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.scales import passes
from evalledger_schemas.events import StreamHead
from evalledger_schemas.passes import ExecutionEnded, PassCompleted, PassPlanned

NOT_APPLICABLE = "not_applicable"


class PassScores:
    """The results of one grading pass, built up from its events.

    `values` has a list for each stage, with a value, `NOT_APPLICABLE` or None for each row.
    """

    def __init__(self) -> None:
        self.plan: PassPlanned | None = None
        self.head: StreamHead | None = None
        self.is_completed = False
        self.spend = Spend()
        self.values: list[list[str | None]] = []
        self._interned: dict[str | None, str | None] = {}

    def results(self, excludes_not_applicable: bool) -> Iterator[bool | None]:
        """Yields whether each score of each row passes, or None where there is no score."""
        for stage, values in zip(self.plan.stages if self.plan else [], self.values, strict=True):
            for value in values:
                if value is not None and value != NOT_APPLICABLE:
                    yield passes(stage.evaluator.score, value)
                elif value is None or not excludes_not_applicable:
                    yield None

    def follow(self, event: Event) -> None:
        match body := event.body:
            case PassPlanned():
                self.plan = body
                self.values = [[None] * body.rows for _ in body.stages]
            case ExecutionEnded():
                value = NOT_APPLICABLE if body.state == NOT_APPLICABLE else body.value
                if body.carried:  # It was paid for by an earlier grading pass.
                    self.spend = spend_of([self.spend, Spend(**dict(body.carried))])
                self.values[body.stage][body.row] = self._interned.setdefault(value, value)
            case PassCompleted():
                self.is_completed = body.status == "completed"
        self.spend = self.spend.after(body)
        self.head = event.head
