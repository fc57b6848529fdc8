"""The `latency` rule: limits a percentile of the rows' latency."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from math import ceil

from evalledger_kernel.gate.inputs import RuleScope
from evalledger_kernel.gate.reasons import broken, undecided
from evalledger_kernel.gate.rules.kind import VariantRule
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Latency


def _nth_fastest(latencies: Counter[int], rank: int) -> int | None:
    for latency in sorted(latencies):
        rank -= latencies[latency]
        if rank <= 0:
            return latency
    return None


def _rank(rule: Latency, planned: int) -> int:
    return ceil(Fraction(rule.percentile) / 100 * planned)


def _measure(rule: Latency, run: RuleScope) -> int | None:
    """Returns the percentile, with each unknown latency taken to be the slowest."""
    return None if run.planned is None else _nth_fastest(run.tally.latencies, _rank(rule, run.planned))


def _evaluate(rule: Latency, run: RuleScope) -> Iterator[Reason]:
    if run.planned is None:
        return
    latencies = run.tally.latencies
    limit = Fraction(rule.max_ms)
    rank = _rank(rule, run.planned)
    unknown = run.planned - latencies.total()
    worst = _nth_fastest(latencies, rank)
    best = _nth_fastest(latencies, rank - unknown) if rank > unknown else 0
    if best is not None and best > limit:
        yield broken("latency_above_max", best, rule.max_ms)
    elif worst is None or worst > limit:
        yield undecided("latency_undecided", worst, rule.max_ms)


def _describe(rule: Latency, figure: str | None) -> str:
    latency = f"{figure} ms" if figure else "unknown"
    return f"{_percentile(rule)} of latency {latency}"


def _percentile(rule: Latency | None) -> str:
    return f"percentile {rule.percentile if rule else 'N'}"


def _above_max(reason: Reason, rule: Latency | None) -> str:
    return _percentile(rule) + " of latency is {observed} ms, over the maximum of {bound} ms"


def _undecided(reason: Reason, rule: Latency | None) -> str:
    return "too many rows have no latency to tell whether " + _percentile(rule) + " is within {bound} ms"


RULE = VariantRule(
    condition=Latency,
    evaluate=_evaluate,
    messages={
        "latency_above_max": _above_max,
        "latency_undecided": _undecided,
    },
    measure=_measure,
    describe=_describe,
)
