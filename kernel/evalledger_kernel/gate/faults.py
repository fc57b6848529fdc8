"""Says which rows a decision's reasons are about, so that a report can name the cases behind a broken rule."""

from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest

from evalledger_kernel.facts import row_rank
from evalledger_kernel.gate.quarantine import held_keys
from evalledger_kernel.gate.slices import Selection
from evalledger_kernel.gate.tally import PASSED
from evalledger_kernel.rows import key_of_name, key_of_reference, score_in
from evalledger_schemas.api import RowView
from evalledger_schemas.conditions import CaseCondition
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Row
from evalledger_schemas.views import GateView


def _scored_rule(reason: Reason, policy: Policy) -> CaseCondition | None:
    """Returns the reason's rule, if that reads a score of single cases."""
    condition = None if reason.rule is None else policy.rules[reason.rule].condition
    return condition if isinstance(condition, CaseCondition) and condition.READS.score else None


def row_test(reason: Reason, policy: Policy, gate: GateView) -> Callable[[Row], bool]:
    """Returns a test of whether a row is in the slice, the group, the variant and the cases that a reason is about."""
    condition = None if reason.rule is None else policy.rules[reason.rule].condition
    if not isinstance(condition, CaseCondition):
        return lambda row: False
    selection, left_out = Selection.of(condition), held_keys(gate, policy)
    named = {key_of_reference(condition.named_cases[place]) for place in reason.cases}

    def is_about(row: Row) -> bool:
        tags = selection.tags_of([row])
        return (
            (row.case in named if named else row.case not in left_out)
            and reason.variant in (None, row.variant)
            and selection.holds(tags) is True
            and reason.group in (None, *selection.groups(tags))
        )

    return is_about


def _result(shown: RowView, score: str | None) -> bool | None:
    if score is None:
        return PASSED.get(shown.row.outcome)
    graded = next((one for one in shown.graded if one.name == score), None)
    found = graded or score_in(shown.row.scores, score, key_of_name(score))
    return found.passed if found else None


def rows_at_fault(reason: Reason, policy: Policy, gate: GateView, rows: Iterable[RowView]) -> Iterator[RowView]:
    """Yields the rows that a reason is about and that failed its rule's score or, if it is undecided, lack that."""
    if rule := _scored_rule(reason, policy):
        is_about = row_test(reason, policy, gate)
        wanted = False if reason.effect == "fail" else None
        if wanted is False or rule.READS.score == "results":
            yield from (one for one in rows if is_about(one.row) and _result(one, rule.named_score) is wanted)


def _pointed_reasons(policy: Policy, gate: GateView) -> list[Reason]:
    """Returns the reasons that are about only some of a run's cases."""
    rules = ((reason, _scored_rule(reason, policy)) for reason in gate.reasons)
    return [reason for reason, rule in rules if rule and (rule.is_sliced or reason.cases)]


def names_cases(policy: Policy, gate: GateView) -> bool:
    """Says whether `faults_first` may list a run's rows in another order than the usual one, which is worst first."""
    return bool(gate.reasons and (_pointed_reasons(policy, gate) or held_keys(gate, policy)))


def faults_first(policy: Policy, gate: GateView, rows: Iterable[Row], limit: int) -> list[Row]:
    """Returns the first `limit` rows: those that a reason points to, then the others, then quarantined ones."""
    tests = [row_test(reason, policy, gate) for reason in _pointed_reasons(policy, gate)]
    left_out = held_keys(gate, policy)

    def order(row: Row) -> tuple[bool, int, int, int]:
        first_reason = next((place for place, is_about in enumerate(tests) if is_about(row)), len(tests))
        return row.case in left_out, row_rank(row), first_reason, row.index

    return nsmallest(limit, rows, key=order)
