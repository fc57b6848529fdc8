"""Chooses the scores and the policy for comparing two runs, and reports their changed cases and statistics."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import get_args

from evalledger_kernel.canonical import decimal_text
from evalledger_kernel.events.work import id_of
from evalledger_kernel.gate import paired_numbers, statistics
from evalledger_kernel.gate.estimates import mean_changes, ratio_of
from evalledger_kernel.gate.graders import has_another_grader
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.messages import explain
from evalledger_kernel.gate.one_variant import find_variants, one_variant
from evalledger_kernel.gate.pairs import CaseResult, Pair, count_outcomes
from evalledger_kernel.gate.pass_scores import NOT_APPLICABLE
from evalledger_kernel.gate.quarantine import held_keys, quarantined_cases
from evalledger_kernel.gate.run_data import OUTCOME, RunData
from evalledger_kernel.gate.tally import PASSED, CompactRow
from evalledger_kernel.gate.verdict import decide
from evalledger_kernel.rows import key_of_name, score_in
from evalledger_schemas.base import Verdict
from evalledger_schemas.policy import Policy, Regressions, Rule
from evalledger_schemas.releases import (
    CaseChange,
    CaseSummary,
    ChangedCase,
    Comparison,
    ComparisonRequest,
    PairedStatistics,
    RunSummary,
    ScoreChange,
    VariantChange,
)
from evalledger_schemas.views import GateView

_ORDER = {change: number for number, change in enumerate(get_args(CaseChange))}


def _mean(values: Counter[str], places: int = 6) -> str:
    return decimal_text(
        sum((Fraction(value) * count for value, count in values.items()), Fraction()) / values.total(), places
    )


def _means(data: RunData, rows: Iterable[CompactRow]) -> dict[str, str]:
    """Returns the mean of each score over these rows. A graded score replaces the framework's of the same name."""
    graded = {name: column.values for name in data.evaluators if (column := data.column(name))}
    found = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        values = {name: score.value for name, score in row.scores.items()}
        values |= {name: column[row.row_index] for name, column in graded.items() if row.row_index < len(column)}
        for name, value in values.items():
            if value is not None and value != NOT_APPLICABLE:
                found[name][value] += 1
    return {name: _mean(values) for name, values in found.items()}


def _case_summary(data: RunData, case: CaseResult | None) -> CaseSummary | None:
    """Describes a case in one run, by a trial that agrees with the case's outcome."""
    if case is None:
        return None
    agreeing = (row for row, result in zip(case.rows, case.results, strict=False) if result == case.passed)
    costs = [row.cost_usd for row in case.rows if row.cost_usd is not None]
    latencies = [row.latency_ms for row in case.rows if row.latency_ms is not None]
    return CaseSummary(
        row=next(agreeing, case.rows[0]).row_index,
        passed=case.passed,
        scores=_means(data, case.rows),
        cost_usd=_mean(Counter(costs), 12) if len(costs) == len(case.rows) else None,
        latency_ms=sum(latencies) // len(latencies) if latencies else None,
    )


def _run_summary(run: GateInput, cases: Sequence[CaseResult]) -> RunSummary:
    outcomes = Counter(case.passed for case in cases if case.results)
    latencies = sorted(run.tally.latencies.elements())
    return RunSummary(
        run_id=run.facts.run,
        pass_id=id_of(run.graded.head.stream) if run.graded and run.graded.head else None,
        cases=outcomes.total(),
        passed=outcomes[True],
        unknown=outcomes[None],
        wilson95=statistics.wilson(outcomes[True], outcomes.total()) if outcomes else None,
        scores=_means(run.data, run.data.rows),
        cost=run.cost,
        median_latency_ms=latencies[(len(latencies) - 1) // 2] if latencies else None,
    )


def _paired(pairs: list[Pair]) -> PairedStatistics:
    table = count_outcomes(pairs)
    regressed, improved = table[True, False], table[False, True]
    known = regressed + improved + table[True, True] + table[False, False]
    return PairedStatistics(
        pairs=known,
        both_pass=table[True, True],
        regressed=regressed,
        improved=improved,
        both_fail=table[False, False],
        delta=(improved - regressed) / known if known else None,
        tango95=statistics.tango(known, regressed, improved) if known else None,
        mcnemar=statistics.mcnemar(regressed, improved) if known else None,
    )


def _has_verdicts(data: RunData, score: str | None) -> bool:
    """Says whether any row passes or fails by this score. One that only has values cannot regress."""
    if score is None:
        return any(row.outcome in PASSED for row in data.rows)
    key = key_of_name(score)
    scores = (score_in(row.scores, score, key) for row in data.rows)
    return score in data.evaluators or any(one and one.passed is not None for one in scores)


def scores_to_compare(policy: Policy, baseline: RunData, candidate: RunData) -> list[str | None]:
    """Returns each score that the policy reads, and the rows' outcome where they have one.

    Where that leaves nothing that passes or fails, it returns the scores of the candidate's grading pass.
    """
    unnamed = [] if policy.rule_for_all_grades(candidate.evaluators) is None else [*candidate.evaluators]
    read = dict.fromkeys([*policy.compared_scores, *policy.scores, *unnamed, None])
    judged = [score for score in read if _has_verdicts(baseline, score) or _has_verdicts(candidate, score)]
    return judged or [*candidate.evaluators] or [next(iter(read))]


def comparison_policy(own: Policy, asked: Policy | None, score: str | None, scores: Sequence[str | None]) -> Policy:
    """Returns the rules that a comparison is judged by. `score` is one that the caller named.

    They are those that were asked for, or else the candidate's `own` if they read a baseline, or else that no case
    regresses in any of the `scores`. A named score that no rule compares may not regress either.
    """
    given = asked or (own if own.reads_baseline else None)
    if given and score is None:
        return given
    rules = given.rules if given else []
    unruled = [one for one in scores if not (given and one in given.compared_scores)]
    return (given or own).model_copy(
        update={"rules": [*rules, *(Rule(regressions=Regressions(max=0, score=one)) for one in unruled)]}
    )


def _changed_cases(run: GateInput, scores: Sequence[str | None]) -> list[tuple[CaseChange, str | None, Pair]]:
    """Lists each case that changed once, under the score that shows the worst change. The worst news comes first."""
    changed = []
    for same_case in zip(*map(run.pairs, scores), strict=True):
        changes = [(one.change, score, one) for score, one in zip(scores, same_case, strict=True) if one.change]
        if changes:
            changed.append(min(changes, key=lambda found: _ORDER[found[0]]))
    return sorted(changed, key=lambda found: (_ORDER[found[0]], found[2].first_row.row_index))


def _changed_graders(run: GateInput, scores: Sequence[str | None]) -> list[str]:
    """Names the scores that only one run has, or that another grader gave."""
    assert run.baseline
    before, after = (
        {*data.evaluators, *(name for row in data.rows for name in row.scores)}
        for data in (run.baseline.data, run.data)
    )
    shared = [*(before & after), None]
    changed = {score or OUTCOME for score in {*shared, *scores} if has_another_grader(run, score)}
    return sorted(changed | (before ^ after))


def describe_comparison(
    run: GateInput, scores: Sequence[str | None], gate: GateView, candidate_verdict: Verdict, listed: slice
) -> Comparison:
    """Returns the comparison of a run with its baseline, with only the `listed` cases and with no messages yet."""
    assert run.baseline
    by_score = [ScoreChange(score=score, paired=_paired(run.pairs(score))) for score in scores]
    shown = max(by_score, key=lambda one: one.paired.regressed)
    pairs, changed = run.pairs(shown.score), _changed_cases(run, scores)
    counted = Counter(change for change, _, _ in changed)
    variants = [
        VariantChange(variant=key, row=counts.row, paired=_paired(run.pairs_by_variant(shown.score)[key]))
        for key, counts in sorted(run.facts.variants.items(), key=lambda item: item[1].row)
    ]
    before = _run_summary(run.baseline, [one.baseline for one in pairs if one.baseline])
    after = _run_summary(run, [one.candidate for one in pairs if one.candidate])
    changed_graders = _changed_graders(run, scores)
    comparable = [score for score in after.scores if score in before.scores and score not in changed_graders]
    return Comparison(
        score=shown.score,
        scores=by_score,
        variants=variants if len(variants) > 1 else [],
        candidate_verdict=candidate_verdict,
        baseline=before,
        candidate=after,
        paired=shown.paired,
        mean_changes=mean_changes(run, comparable),
        cost_ratio=ratio_of(run, paired_numbers.costs),
        latency_ratio=ratio_of(run, paired_numbers.latencies),
        counts={change: counted[change] for change in _ORDER},
        cases=[
            ChangedCase(
                change=change,
                score=score,
                case=one.first_row.case,
                baseline=_case_summary(run.baseline.data, one.baseline),
                candidate=_case_summary(run.data, one.candidate),
            )
            for change, score, one in changed[listed]
        ],
        suite_changed=run.baseline.facts.opened.suite != run.facts.opened.suite,
        changed_graders=changed_graders,
        gate=gate,
        messages=[],
    )


def _with_variants(found: Comparison, keys: tuple[str, str], labels: Mapping[str, str]) -> Comparison:
    """Returns the comparison of two variants, with each side saying which it is."""
    before, after = (
        summary.model_copy(update={"variant": key, "variant_label": labels.get(key)})
        for summary, key in zip((found.baseline, found.candidate), keys, strict=True)
    )
    return found.model_copy(update={"baseline": before, "candidate": after})


def compare_runs(
    asked: ComparisonRequest,
    baseline: RunData,
    candidate: RunData,
    own: Policy,
    candidate_verdict: Verdict,
    *,
    is_suite_approved: bool = False,
    every_case: bool = False,
    variant_labels: Mapping[str, str] | None = None,
    time: str | None = None,
) -> tuple[Comparison, Policy]:
    """Returns the comparison of two runs, with no messages yet, and the policy that its reasons refer to.

    Both runs must have kept their rows. `own` is the policy of the candidate's latest decision. With `every_case`, as
    for a report, the request's `limit` and `offset` are ignored. A request for two variants reads only `candidate`, and
    needs all of its `variant_labels` that the caller may read. A quarantine holds if it has not expired at `time`.
    """
    labels = variant_labels or {}
    variants = find_variants(candidate, asked.variants, labels) if asked.variants else None
    if variants:
        baseline, candidate = [one_variant(candidate, key) for key in variants]
    if asked.score:
        scores = [None if asked.score == OUTCOME else asked.score]
    else:
        scores = scores_to_compare(asked.policy or own, baseline, candidate)
    policy = comparison_policy(own, asked.policy, asked.score, scores)
    baseline.policy = candidate.policy = policy
    run = GateInput(candidate, baseline, is_suite_approved, time=time)
    offset = asked.offset or 0
    listed = slice(None) if every_case else slice(offset, offset + asked.limit)
    found = describe_comparison(run, scores, decide(policy, run), candidate_verdict, listed)
    if held := held_keys(found.gate, policy):
        cases = [case.model_copy(update={"quarantined": case.case in held}) for case in found.cases]
        found = found.model_copy(update={"cases": cases})
    return _with_variants(found, variants, labels) if variants else found, policy


def with_words(found: Comparison, policy: Policy | None, variant_labels: Mapping[str, str]) -> Comparison:
    """Puts a comparison's reasons and quarantine into words. `policy` is None if the caller may not read it."""
    messages = [explain(reason, policy, variant_labels) for reason in found.gate.reasons]
    return found.model_copy(update={"messages": messages, "quarantined": quarantined_cases(found.gate, policy)})
