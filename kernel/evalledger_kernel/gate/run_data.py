"""Collects what a decision reads of one run: its rows, one of its grading passes, and its labels."""

from sys import intern

from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.work import PASSES
from evalledger_kernel.facts import RunFacts, apply_event
from evalledger_kernel.gate.pass_scores import GradedColumn, PassScores
from evalledger_kernel.gate.tallies import Tallies
from evalledger_kernel.gate.tally import CompactRow
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import MeasurementsProjected, StreamHead
from evalledger_schemas.governance import LabelRecorded
from evalledger_schemas.passes import PassPlanned
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Row, Score, VariantParts

# What a label calls the row's own pass or fail.
OUTCOME = "outcome"


class RunData:
    """One run's data, built up from its events. It is either the run under decision or its baseline.

    Rows are counted as they come. With `keeps`, they are kept instead, so that they can be labelled or paired.
    """

    def __init__(self, policy: Policy, is_graded: bool, keeps: bool) -> None:
        self.policy = policy
        self.graded = PassScores() if is_graded else None
        self.facts: RunFacts | None = None
        self.head: StreamHead | None = None
        self.labels_head: StreamHead | None = None
        self.labels: dict[str, dict[int, dict[str | None, LabelRecorded]]] = {}
        self.rows: list[CompactRow] = []
        self.variant_parts: dict[str, VariantParts | None] = {}
        self._tag_values: dict[tuple[str, ...], list[str]] = {}
        self._tallies = None if keeps else Tallies(policy, is_graded)
        self._interned: dict[tuple[tuple[str, Score], ...], dict[str, Score]] = {}

    @property
    def heads(self) -> list[StreamHead]:
        """The heads of the streams that have been read, in the order in which a decision lists them."""
        return [head for head in (self.head, self.graded and self.graded.head, self.labels_head) if head]

    @property
    def evaluators(self) -> dict[str, str]:
        """The digest of the evaluator that gives each of the grading pass's scores."""
        stages = self.graded.stages if self.graded else []
        return {stage.evaluator.score.name: stage.evaluator.digest for stage in stages}

    def _add(self, row: Row) -> None:
        if self._tallies:
            self._tallies.add(row)
            return
        self.variant_parts.setdefault(row.variant, row.variant_parts)
        scores = self._interned.setdefault(tuple(row.scores.items()), row.scores)
        keys = (row.case, intern(row.variant), row.definition, row.twin, row.trial, row.index)
        cost = row.cost_usd if row.cost_complete else None
        grader = row.grader and intern(row.grader)
        tags = row.tags and {
            intern(key): self._tag_values.setdefault(tuple(values), values) for key, values in row.tags.items()
        }
        self.rows.append(CompactRow(*keys, row.outcome, scores, cost, row.latency_ms, grader, tags))

    def follow(self, event: Event) -> None:
        """Reads the next event of the run, of its grading pass or of its labels."""
        body = event.body
        if isinstance(body, LabelRecorded):
            self.labels.setdefault(body.score.name, {}).setdefault(body.row, {})[body.by] = body
            self.labels_head = event.head
            return
        if not event.header.stream.startswith(PASSES):
            self.head = event.head
            if isinstance(body, MeasurementsProjected):
                for row in body.rows:
                    self._add(row)
        elif not (self.graded and self.facts and self.facts.run == event.header.run):
            raise RefusedError("decision_mismatch", "the pass is not one that the decision can read")
        elif isinstance(body, PassPlanned) and (body.rows, body.sample) != (self.facts.rows, None):
            raise RefusedError("decision_mismatch", "the pass is not of all the run's rows")
        else:
            self.graded.follow(event)
        self.facts = apply_event(self.facts, event)

    def column(self, score: str | None) -> GradedColumn | None:
        """Returns a score's scale and values, if the grading pass gives that score."""
        columns = self.graded.columns if self.graded else []
        return next((column for column in columns if column.scale.name == score), None)

    def _prefer_labels(self) -> None:
        """Replaces scores with people's labels.

        Where people disagree, a failing label wins. A label of a graded score is judged by that score's own scale.
        """
        places = {row.row_index: number for number, row in enumerate(self.rows)}
        for name, labelled in self.labels.items():
            column = self.column(name)
            for place, labels in labelled.items():
                passed, value = min(
                    ((column.scale if column else one.score).passes(one.value), one.value) for one in labels.values()
                )
                number = places.get(place)
                if number is None or self.rows[number].outcome == "errored":
                    continue
                row = self.rows[number]
                if column:
                    column.values[place] = value
                elif name == OUTCOME:
                    self.rows[number] = row._replace(outcome="passed" if passed else "failed")
                else:
                    self.rows[number] = row._replace(scores=row.scores | {name: Score(value=value, passed=passed)})

    def tallies(self) -> Tallies:
        """Returns the counts of the rows. Call it once everything has been followed."""
        if self._tallies is None:
            if self.policy.prefer_human_labels:
                self._prefer_labels()
            self._tallies = Tallies(self.policy, self.graded is not None)
            for row in self.rows:
                self._tallies.add(row)
        return self._tallies
