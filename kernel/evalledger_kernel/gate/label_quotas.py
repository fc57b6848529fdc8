"""Works out which rows of a run a policy's `review` rules want labelled, and how many of them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evalledger_kernel.events.envelope import Event
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.rules.review import labels_needed
from evalledger_kernel.gate.run_data import OUTCOME, RunData
from evalledger_kernel.gate.scopes import scopes_of
from evalledger_schemas.policy import Policy, Review


class Quota(NamedTuple):
    """The number of labels that a rule needs among some `rows`, or among all of the run's if that is None."""

    rule: Review
    group: str | None
    rows: frozenset[int] | None
    needed: int

    @property
    def score(self) -> str:
        return self.rule.score or OUTCOME


def quotas_of(policy: Policy, facts: RunFacts, events: Iterable[Event], time: str) -> Iterator[Quota]:
    """Yields the quotas that a decision at this time would hold a sealed run to.

    `events` are the run's. They are read only if a slice or a quarantine leaves some rows out.
    """
    rules = [rule.review for rule in policy.rules if rule.review]
    if not any(rule.is_sliced or policy.quarantine for rule in rules):
        planned = max(facts.planned or 0, facts.rows)
        yield from (Quota(rule, None, None, labels_needed(rule, planned)) for rule in rules)
        return
    data = RunData(policy, is_graded=False, keeps=False)
    for event in events:
        data.follow(event)
    run = GateInput(data, time=time)
    for rule in rules:
        for about, scope in scopes_of(rule, run):
            group = str(about["group"]) if about else None
            rows = None if scope is run else frozenset(scope.tally.indexes)
            yield Quota(rule, group, rows, labels_needed(rule, scope.planned or scope.tally.rows))
