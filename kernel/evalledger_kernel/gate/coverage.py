"""Checks that enough of the planned rows have each score that a policy reads, in each slice that it reads it in."""

from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.inputs import CaseScope, GateInput, RuleScope
from evalledger_kernel.gate.reasons import undecided
from evalledger_kernel.gate.scopes import scopes_of
from evalledger_kernel.gate.slices import EVERY_CASE, Selection
from evalledger_schemas.conditions import Condition
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Policy


def _coverage_gap(policy: Policy, scope: RuleScope, score: str | None, by_value: bool) -> Reason | None:
    column = scope.tally.columns[score]
    scored = column.valued_rows if by_value else column.judged_rows
    if not scored:
        return undecided("score_missing" if score else "nothing_scored", 0, scope.planned)
    if scope.planned is None:
        return None
    coverage = Fraction(scored, scope.planned - column.excluded)
    is_low = coverage < Fraction(policy.min_coverage)
    return undecided("coverage_below_min", coverage, policy.min_coverage) if is_low else None


def _first_gap(policy: Policy, cases: CaseScope, score: str | None, by_value: bool) -> Reason | None:
    """Returns the gap in these cases as a whole or, failing that, in the first of their variants that has one."""
    for variant, scope in [(None, cases), *((one.key, one) for one in cases.variants)]:
        if gap := _coverage_gap(policy, scope, score, by_value):
            return gap.model_copy(update={"variant": variant})
    return None


def _gap_of_rule(policy: Policy, condition: Condition, run: GateInput) -> Reason | None:
    for about, scope in scopes_of(condition, run):
        if condition.is_sliced and scope.missing:
            continue  # That is a reason of its own, whatever `minCoverage` is.
        if gap := _first_gap(policy, scope, condition.named_score, condition.READS.score == "values"):
            return gap.model_copy(update=about)
    return None


def _lost_rows(policy: Policy, cases: CaseScope) -> Iterator[Reason]:
    """Holds errored and missing rows to `minCoverage`, so that they count even if they are in no rule's slice."""
    if cases.planned:
        share = Fraction(cases.tally.rows - cases.tally.errored, cases.planned)
        if share < Fraction(policy.min_coverage):
            yield undecided("coverage_below_min", share, policy.min_coverage)


def low_coverage(policy: Policy, run: GateInput) -> Iterator[Reason]:
    """Checks the coverage of each score that the rules read or, if they read none, of the rows' outcome."""
    first_reader: dict[tuple[str | None, str, Selection], int] = {}
    for place, rule in enumerate(policy.rules):
        if reads := rule.condition.READS.score:
            first_reader.setdefault((rule.condition.named_score, reads, Selection.of(rule.condition)), place)
    counted = run.scope_of(EVERY_CASE)
    if not first_reader:
        if gap := _first_gap(policy, counted, None, by_value=False):
            yield gap
        return
    gaps = [
        gap.model_copy(update={"rule": place})
        for place in first_reader.values()
        if (gap := _gap_of_rule(policy, policy.rules[place].condition, run))
    ]
    yield from gaps
    if not gaps and all(selection.keys for _, _, selection in first_reader):
        yield from _lost_rows(policy, counted)
