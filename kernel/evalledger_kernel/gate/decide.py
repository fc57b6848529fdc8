"""Deciding a run. Method 1 reads the run alone, method 2 a pass beside it, and method 3 a baseline or labels too.
Method 4 is method 3, but withholds a pass where another evaluator gave the baseline's score. Only then is it recorded.

Recorded decisions are replayed with this code for ever. A change that could alter a verdict or a reason,
here or in a rule, is a new method beside this one.
"""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.evidence import Evidence, undecided
from evalledger_kernel.gate.rules import JUDGES
from evalledger_schemas.base import Verdict
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Mean, MustPass, NonInferior, PassRate, Policy, Regressions
from evalledger_schemas.views import GateView

METHOD = 1
GRADED_METHOD = 2
COMPARING_METHOD = 3
SAME_GRADER_METHOD = 4

# Why two runs cannot be compared. A new baseline mends each of them.
INCOMPARABLE = (
    "baseline_missing",
    "baseline_incomplete",
    "no_common_cases",
    "cases_vanished",
    "cases_edited",
    "grader_changed",
)


def _of_rule(reason: Reason, place: int | None) -> Reason:
    return reason.but(rule=place)


def _incomplete_run(run: Evidence) -> Iterator[Reason]:
    facts = run.facts
    assert facts.ended
    if facts.ended.status != "succeeded":
        yield undecided("attempt_not_succeeded", facts.ended.status, "succeeded")
    if facts.accepted is None:
        yield undecided("no_result", None, None)
    elif facts.planned is None:
        yield undecided("plan_unknown", facts.rows, None)
    elif facts.rows > facts.planned:
        yield undecided("plan_exceeded", facts.rows, facts.planned)
    elif facts.planned == 0:
        yield undecided("plan_empty", 0, None)
    if run.graded and not run.graded.is_completed:
        yield undecided("pass_not_completed", None, None)


def _incomparable(policy: Policy, run: Evidence) -> Iterator[Reason]:
    if run.baseline is None:
        yield from [undecided("baseline_missing", None, None)] * policy.reads_baseline
        return
    if (flaw := next(_incomplete_run(run.baseline), None)) or run.baseline.missing:
        yield undecided("baseline_incomplete", flaw.code if flaw else "rows_missing", None)
    changes = Counter(one.change for one in run.pairs(None))
    if changes.total() == changes["vanished"] + changes["appeared"]:
        yield undecided("no_common_cases", 0, None)
    elif not run.is_suite_approved:
        yield from [undecided("cases_vanished", changes["vanished"], 0)] * bool(changes["vanished"])
        yield from [undecided("cases_edited", changes["edited"], 0)] * bool(changes["edited"])


def _thin_coverage(policy: Policy, run: Evidence) -> Iterator[Reason]:
    """Coverage is that of each score that the rules read or, if they read none, of the rows' outcome."""
    first_reader: dict[tuple[str | None, bool], int | None] = {}
    for place, rule in enumerate(policy.rules):
        if isinstance(condition := rule.condition, PassRate | MustPass | Mean | Regressions | NonInferior):
            first_reader.setdefault((condition.score, isinstance(condition, Mean)), place)
    for (score, by_value), reader in (first_reader or {(None, False): None}).items():
        column = run.tally.columns[score]
        scored = column.valued_rows if by_value else column.judged_rows
        if not scored:
            yield _of_rule(undecided("score_missing" if score else "nothing_scored", 0, run.planned), reader)
        elif run.planned and (coverage := Fraction(scored, run.planned - column.excluded)) < Fraction(
            policy.min_coverage
        ):
            yield _of_rule(undecided("coverage_below_min", coverage, policy.min_coverage), reader)


def has_another_grader(policy: Policy, run: Evidence) -> bool:
    """For a score that a rule compares. A lenient evaluator would hide every regression."""
    if run.baseline is None or run.is_suite_approved:
        return False
    before, after = run.baseline.side.evaluators, run.side.evaluators
    compared = (rule.regressions or rule.non_inferior for rule in policy.rules)
    return any(before.get(rule.score) != after.get(rule.score) for rule in compared if rule and rule.score)


def decide(policy: Policy, run: Evidence) -> GateView:
    """`fail` if a rule is broken whatever is unknown; else `inconclusive` if anything is open; else `pass`."""
    reasons = [*_incomplete_run(run), *_incomparable(policy, run), *_thin_coverage(policy, run)]
    for place, rule in enumerate(policy.rules):
        reasons += [_of_rule(reason, place) for reason in JUDGES[type(rule.condition)](rule.condition, run)]
    if any(reason.code == "no_common_cases" and reason.rule is None for reason in reasons):
        reasons = [reason for reason in reasons if reason.code != "no_common_cases" or reason.rule is None]
    reasons.sort(key=lambda reason: reason.effect != "fail")
    verdict: Verdict = reasons[0].effect if reasons else "pass"
    return GateView(verdict=verdict, reasons=reasons)
