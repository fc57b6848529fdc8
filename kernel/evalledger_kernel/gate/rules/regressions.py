from collections import Counter
from collections.abc import Iterator

from evalledger_kernel.gate.evidence import Evidence, broken, undecided
from evalledger_kernel.gate.pairs import table_of
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Regressions


def _lost_in_added_variants(run: Evidence, score: str | None) -> Counter[str]:
    """Counts, for each variant that the baseline lacks, its cases that do not pass and did in all of the baseline's."""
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


def judge(rule: Regressions, run: Evidence) -> Iterator[Reason]:
    table = table_of(run.pairs(rule.score))
    certain = table[True, False]
    possible = certain + table[True, None] + table[None, False] + table[None, None]
    if certain > rule.max:
        yield broken("regressions_above_max", certain, rule.max)
    elif possible > rule.max:
        yield undecided("regressions_undecided", possible, rule.max)
    elif run.pairs(rule.score) and not table:
        yield undecided("no_common_cases", 0, None)
    elif (lost := _lost_in_added_variants(run, rule.score)) and possible + lost.total() > rule.max:
        ((variant, count),) = lost.most_common(1)
        yield undecided("variant_not_compared", count, rule.max).model_copy(update={"variant": variant})
