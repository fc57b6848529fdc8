"""Works out a run's verdict under a policy. The host, admission, `compare`, `verify` and `audit` all use it.

Recorded decisions are replayed with this code for ever: see `methods`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import islice
from typing import Any

from evalledger_kernel.gate.coverage import low_coverage
from evalledger_kernel.gate.graders import has_another_grader, is_grader_unknown
from evalledger_kernel.gate.inputs import CaseScope, GateInput
from evalledger_kernel.gate.methods import VARIANT_METHOD
from evalledger_kernel.gate.pass_scores import GradedColumn, PassScores
from evalledger_kernel.gate.reasons import broken, observed_text, undecided
from evalledger_kernel.gate.rules import RULES
from evalledger_kernel.gate.rules.kind import CaseRule, RunRule, VariantRule
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.gate.scopes import quarantine_doubts, scopes_of, slice_doubts
from evalledger_kernel.gate.size import fitted
from evalledger_kernel.gate.slices import EVERY_CASE, Selection, Slice
from evalledger_kernel.tags import UNKNOWN, tag_fingerprint, tag_values
from evalledger_schemas.base import Verdict
from evalledger_schemas.conditions import Condition
from evalledger_schemas.events import Figure, Reason
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import GateView

# Why two runs cannot be compared. A new baseline mends each of them.
INCOMPARABLE = (
    "baseline_missing",
    "baseline_incomplete",
    "baseline_outdated",
    "baseline_unmeasured",
    "baseline_zero",
    "no_common_cases",
    "cases_vanished",
    "cases_edited",
    "cases_left_slice",
    "grader_changed",
    "variant_not_compared",
)

# These keep the largest possible decision inside one event. The rules share the reasons equally.
MAX_VARIANT_REASONS = 100
MAX_FIGURES = 60


def _fails_first(reasons: Iterable[Reason]) -> list[Reason]:
    return sorted(reasons, key=lambda reason: reason.effect != "fail")


def _incomplete_run(run: GateInput) -> Iterator[Reason]:
    """Yields a reason for each way in which the run, or its grading pass, did not finish as planned."""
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


def _has_values(data: RunData, key: str) -> bool:
    return any(value != UNKNOWN for row in data.rows for value in tag_values(row.tags, key))


def _lacks_tags(policy: Policy, baseline: RunData, candidate: RunData) -> bool:
    """Says whether the baseline was recorded without the values of a tag that the policy slices by."""
    if policy.is_sliced and any(row.tags is None for row in baseline.rows):
        return True
    return any(
        any(UNKNOWN in tag_values(row.tags, key) for row in baseline.rows)
        and not _has_values(baseline, key)
        and _has_values(candidate, key)
        for key in set(map(tag_fingerprint, policy.tag_keys))
    )


def _is_baseline_outdated(policy: Policy, run: GateInput) -> bool:
    """Says whether one of the runs was recorded in a way that cannot be compared with the other."""
    if run.method < VARIANT_METHOD or not (run.baseline and run.baseline.facts.accepted and run.facts.accepted):
        return False
    if _lacks_tags(policy, run.baseline.data, run.data):
        return True
    if any(is_grader_unknown(run, score) for score in policy.compared_scores):
        return True
    has_other_keys = run.baseline.facts.accepted.reader_version != run.facts.accepted.reader_version
    return has_other_keys and any(one.change in ("vanished", "edited") for one in run.pairs(None))


def _scores_needing_same_grader(policy: Policy, run: GateInput) -> set[str | None]:
    """Returns the scores whose grader must be the baseline's: those compared, and any other that decided both runs."""
    assert run.baseline
    graded = run.baseline.data.evaluators
    if policy.rule_for_all_grades(graded) is not None:
        return {*policy.compared_scores, *graded}
    return {*policy.compared_scores, *(score for score in policy.scores if score in graded)}


def _incomparable(policy: Policy, run: GateInput) -> Iterator[Reason]:
    """Yields a reason for each way in which the run cannot be compared with its baseline."""
    if run.baseline is None:
        if policy.reads_baseline:
            yield undecided("baseline_missing", None, None)
        return
    flaw = next(_incomplete_run(run.baseline), None)
    if flaw or run.baseline.missing:
        yield undecided("baseline_incomplete", flaw.code if flaw else "rows_missing", None)
    changes = Counter(one.change for one in run.pairs(None))
    if changes.total() == changes["vanished"] + changes["appeared"]:
        yield undecided("no_common_cases", 0, None)
    elif not run.is_suite_approved:
        if changes["vanished"]:
            yield undecided("cases_vanished", changes["vanished"], 0)
        if changes["edited"]:
            yield undecided("cases_edited", changes["edited"], 0)
        if run.method >= VARIANT_METHOD and any(
            has_another_grader(run, score) for score in _scores_needing_same_grader(policy, run)
        ):
            yield undecided("grader_changed", None, None)


def _evaluate_in(condition: Condition, scope: CaseScope, kind: CaseRule[Any] | VariantRule[Any]) -> Iterator[Reason]:
    if isinstance(kind, VariantRule) and scope.variants:
        for variant in scope.variants:
            yield from (one.model_copy(update={"variant": variant.key}) for one in kind.evaluate(condition, variant))
    else:
        yield from kind.evaluate(condition, scope)


def _evaluate_slices(condition: Condition, run: GateInput, kind: CaseRule[Any] | VariantRule[Any]) -> list[Reason]:
    reasons = list(slice_doubts(condition, run))
    for about, scope in scopes_of(condition, run):
        reasons += (one.model_copy(update=about) for one in _evaluate_in(condition, scope, kind))
    # If some are cut, a reason that a new baseline would mend must not hide one that it would not.
    return _fails_first(sorted(reasons, key=lambda reason: reason.code in INCOMPARABLE))


def _evaluate_rule(policy: Policy, place: int, run: GateInput) -> list[Reason]:
    condition = policy.rules[place].condition
    kind = RULES[type(condition)]
    most = MAX_VARIANT_REASONS // len(policy.rules)
    if isinstance(kind, RunRule):
        reasons = list(kind.evaluate(condition, run))
    elif condition.is_sliced:
        reasons = _evaluate_slices(condition, run, kind)[:most]
    else:
        # A case that a rule names is never left out. `quarantine_doubts` reports the conflict.
        scope = run if condition.named_cases else run.scope_of(EVERY_CASE)
        reasons = list(_evaluate_in(condition, scope, kind))
        if isinstance(kind, VariantRule) and scope.variants:
            reasons = _fails_first(reasons)[:most]
    return [reason.model_copy(update={"rule": place}) for reason in reasons]


def _counted_grades(run: GateInput) -> PassScores:
    """Returns the grading pass's scores without those of quarantined cases."""
    assert run.graded
    left_out = {index for cell in run.cells if cell.listed_case in run.quarantined for index in cell.tally.indexes}
    counted = copy(run.graded)
    counted.columns = [
        GradedColumn(scale, [value for index, value in enumerate(values) if index not in left_out])
        for scale, values in run.graded.columns
    ]
    return counted


def _unnamed_grades(policy: Policy, run: GateInput) -> Iterator[Reason]:
    """Extends a rule that every case must pass to the graded scores, unless the policy names one of them."""
    place = policy.rule_for_all_grades(run.data.evaluators)
    if run.method < VARIANT_METHOD or run.graded is None or place is None:
        return
    results = Counter(_counted_grades(run).results(excludes_not_applicable=policy.not_applicable == "exclude"))
    unsettled = results[False] + results[None]
    if results[False] and policy.repeats == "all":
        yield broken("graded_score_failed", results[False], 0).model_copy(update={"rule": place})
    elif unsettled:
        yield undecided("graded_score_undecided", unsettled, 0).model_copy(update={"rule": place})


def _figures(policy: Policy, run: GateInput) -> Iterator[Figure]:
    for place, rule in enumerate(policy.rules):
        kind = RULES[type(rule.condition)]
        selection = Selection.of(rule.condition)
        if isinstance(kind, VariantRule) and not selection.each:
            for variant in run.scope_of(Slice(selection)).variants:
                figure = kind.measure(rule.condition, variant)
                yield Figure(rule=place, variant=variant.key, observed=observed_text(figure))


def _missing_variant(policy: Policy, run: GateInput) -> Iterator[Reason]:
    """Yields a reason if each variant must meet a rule, and a whole variant may be missing."""
    has_a_rule_for_each = any(isinstance(RULES[type(rule.condition)], VariantRule) for rule in policy.rules)
    if has_a_rule_for_each and run.holds_each_variant and run.may_lack_a_variant:
        yield undecided("variant_missing", run.missing, None)


def decide(policy: Policy, run: GateInput) -> GateView:
    """Returns the verdict and its reasons.

    It is `fail` if a rule is broken however the unknowns come out, else `inconclusive` if anything is unknown, else
    `pass`.
    """
    is_outdated = _is_baseline_outdated(policy, run)
    incomparable = [undecided("baseline_outdated", None, None)] if is_outdated else list(_incomparable(policy, run))
    reasons = [*_incomplete_run(run), *incomparable, *low_coverage(policy, run), *_unnamed_grades(policy, run)]
    reasons += quarantine_doubts(policy, run)
    for place, rule in enumerate(policy.rules):
        if not (is_outdated and rule.condition.READS.baseline):
            reasons += _evaluate_rule(policy, place, run)
    if any(reason.code == "no_common_cases" for reason in incomparable):
        reasons = [reason for reason in reasons if reason.code != "no_common_cases" or reason.rule is None]
    if all(reason.code in INCOMPARABLE for reason in reasons):
        reasons += _missing_variant(policy, run)
    reasons = _fails_first(reasons)
    verdict: Verdict = reasons[0].effect if reasons else "pass"
    figures = list(islice(_figures(policy, run), MAX_FIGURES)) or None
    return fitted(GateView(verdict=verdict, reasons=reasons, figures=figures, quarantine=run.quarantine), policy)
