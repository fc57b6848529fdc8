"""What is shown of two runs side by side."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import get_args

from evalledger_kernel.canonical import decimal_text
from evalledger_kernel.events.work import id_of
from evalledger_kernel.gate import statistics
from evalledger_kernel.gate.evidence import Evidence
from evalledger_kernel.gate.graded import NOT_APPLICABLE
from evalledger_kernel.gate.pairs import Case, Pair, table_of
from evalledger_kernel.gate.side import Kept, Side
from evalledger_schemas.releases import CaseChange, CaseSide, ChangedCase, Paired, RunSide

_ORDER = {change: number for number, change in enumerate(get_args(CaseChange))}


def _mean(values: Counter[str], places: int = 6) -> str:
    return decimal_text(
        sum((Fraction(value) * count for value, count in values.items()), Fraction()) / values.total(), places
    )


def _means(side: Side, rows: Iterable[Kept]) -> dict[str, str]:
    graded = {name: column[1] for name in side.evaluators if (column := side.column(name))}
    found = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        values = {name: score.value for name, score in row.scores.items()}
        values |= {name: column[row.place] for name, column in graded.items() if row.place < len(column)}
        for name, value in values.items():
            if value is not None and value != NOT_APPLICABLE:
                found[name][value] += 1
    return {name: _mean(values) for name, values in found.items()}


def _case_side(side: Side, case: Case | None) -> CaseSide | None:
    if case is None:
        return None
    agreeing = (row for row, result in zip(case.rows, case.results, strict=False) if result == case.passed)
    costs = [row.cost_usd for row in case.rows if row.cost_usd is not None]
    latencies = [row.latency_ms for row in case.rows if row.latency_ms is not None]
    return CaseSide(
        row=next(agreeing, case.rows[0]).place,
        passed=case.passed,
        scores=_means(side, case.rows),
        cost_usd=_mean(Counter(costs), 12) if len(costs) == len(case.rows) else None,
        latency_ms=sum(latencies) // len(latencies) if latencies else None,
    )


def run_side(run: Evidence, cases: Sequence[Case]) -> RunSide:
    outcomes = Counter(case.passed for case in cases if case.results)
    latencies = sorted(run.tally.latencies.elements())
    return RunSide(
        run_id=run.facts.run,
        pass_id=id_of(run.graded.head.stream) if run.graded and run.graded.head else None,
        cases=outcomes.total(),
        passed=outcomes[True],
        unknown=outcomes[None],
        wilson95=statistics.wilson(outcomes[True], outcomes.total()) if outcomes else None,
        scores=_means(run.side, run.side.rows),
        cost=run.cost,
        median_latency_ms=latencies[(len(latencies) - 1) // 2] if latencies else None,
    )


def paired(pairs: list[Pair]) -> Paired:
    table = table_of(pairs)
    regressed, improved = table[True, False], table[False, True]
    known = regressed + improved + table[True, True] + table[False, False]
    return Paired(
        pairs=known,
        both_pass=table[True, True],
        regressed=regressed,
        improved=improved,
        both_fail=table[False, False],
        delta=(improved - regressed) / known if known else None,
        tango95=statistics.tango(known, regressed, improved) if known else None,
        mcnemar=statistics.mcnemar(regressed, improved) if known else None,
    )


def counts_of(pairs: list[Pair]) -> dict[CaseChange, int]:
    counted = Counter(one.change for one in pairs)
    return {change: counted[change] for change in _ORDER}


def changed_cases(run: Evidence, pairs: list[Pair]) -> Iterator[ChangedCase]:
    """The worst news first."""
    assert run.baseline
    changed = ((change, (one.candidate or one.baseline), one) for one in pairs if (change := one.change))
    listed = [(_ORDER[change], case.rows[0].place, change, case, one) for change, case, one in changed if case]
    for *_, change, case, one in sorted(listed, key=lambda found: found[:2]):
        yield ChangedCase(
            change=change,
            case=case.rows[0].case,
            baseline=_case_side(run.baseline.side, one.baseline),
            candidate=_case_side(run.side, one.candidate),
        )


def changed_graders(baseline: Side, candidate: Side) -> list[str]:
    """Scores that only one run has, or that other evaluators gave."""
    before, after = (
        dict.fromkeys((name for row in side.rows for name in row.scores), "") | side.evaluators
        for side in (baseline, candidate)
    )
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
