"""The `regressions` rule: limits the cases that passed in the baseline and no longer do."""

from collections import Counter
from collections.abc import Iterator

from evalledger_kernel.gate.inputs import CaseScope
from evalledger_kernel.gate.pairs import count_outcomes
from evalledger_kernel.gate.reasons import broken, undecided
from evalledger_kernel.gate.rules.kind import CaseRule
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Regressions


def _lost_in_added_variants(run: CaseScope, score: str | None) -> Counter[str]:
    """Counts, for each variant that the baseline lacks, the cases that it does not pass but the baseline always did."""
    if not run.variants:
        return Counter()
    passed_before: dict[tuple[str, str], bool] = {}
    for one in run.pairs(score):
        if one.baseline:
            key = one.baseline.rows[0].case, one.baseline.rows[0].definition
            passed_before[key] = passed_before.get(key, True) and one.baseline.passed is True
    lost: Counter[str] = Counter()
    for variant in run.variants:
        pairs = variant.pairs(score)
        if not any(one.baseline for one in pairs):
            cases = (one.candidate for one in pairs if one.candidate and not one.candidate.passed)
            lost[variant.key] = sum(
                passed_before.get((one.rows[0].case, one.rows[0].definition), False) for one in cases
            )
    return lost


def _evaluate(rule: Regressions, run: CaseScope) -> Iterator[Reason]:
    table = count_outcomes(run.pairs(rule.score))
    certain = table[True, False]
    possible = certain + table[True, None] + table[None, False] + table[None, None]
    if certain > rule.max:
        yield broken("regressions_above_max", certain, rule.max)
    elif possible > rule.max:
        yield undecided("regressions_undecided", possible, rule.max)
    elif run.pairs(rule.score) and not table:
        yield undecided("no_common_cases", 0, None)
    else:
        lost = _lost_in_added_variants(run, rule.score)
        if possible + lost.total() > rule.max:
            variant, count = lost.most_common(1)[0]
            yield undecided("variant_not_compared", count, rule.max).model_copy(update={"variant": variant})


RULE = CaseRule(
    condition=Regressions,
    evaluate=_evaluate,
    messages={
        "regressions_above_max": "{observed} case{s} regressed{in}, over the maximum of {bound}",
        "regressions_undecided": (
            "up to {observed} cases may have regressed{in}, since some have no score; the maximum is {bound}"
        ),
        "variant_not_compared": (
            "which the baseline lacks, {observed} case{s} did not pass that passed in the baseline"
        ),
    },
)
