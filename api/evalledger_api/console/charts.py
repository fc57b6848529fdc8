"""Lays out the charts of pass rate and cost.

Positions are percentages of the plot, so that a chart fits any width and its text keeps its size.
"""

from collections.abc import Sequence
from datetime import date, timedelta
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise
from typing import NamedTuple, get_args

from evalledger_kernel.cost import sum_costs
from evalledger_schemas.grading import CostKind, CostView, PassView
from evalledger_schemas.views import Cost, RunView

_COLOURS = 6


class ScoreRate(NamedTuple):
    """The share of planned rows that passed by one score. `score` is None for the rows' own outcome."""

    share: float
    score: str | None


def lowest_rate(run: RunView, grading_pass: PassView | None) -> ScoreRate | None:
    """Returns the lowest pass rate (passed over planned) among the rows' own outcome and the graded scores.

    It returns None, never zero, if a rate is unknown: the work is open or tainted, or nothing was scored.
    """
    if any(not work.closed or work.tainted for work in (run, grading_pass) if work):
        return None
    counts = run.counts
    stages = grading_pass.stages if grading_pass else []
    tallies: list[tuple[int, int, str | None]] = [
        (stage.passed, stage.failed, stage.evaluator.score.name) for stage in stages
    ]
    if counts.passed + counts.failed or not stages:
        tallies.insert(0, (counts.passed, counts.failed, None))
    rates = []
    for passed, failed, score in tallies:
        if not (counts.planned and 0 < passed + failed <= counts.planned):
            return None
        rates.append(ScoreRate(passed / counts.planned, score))
    return min(rates, key=lambda rate: rate.share)


class TrendPoint(NamedTuple):
    """One run on the chart of pass rates. `y` is None if its rate is unknown."""

    x: float
    y: float | None
    run: RunView
    rate: ScoreRate | None


class TrendChart(NamedTuple):
    """The chart of pass rates over time. Each of `lines` joins two runs of one name, in that name's colour."""

    points: list[TrendPoint]
    lines: list[tuple[TrendPoint, TrendPoint]]
    colours: dict[str, int]


def trend(newest_first: Sequence[tuple[RunView, ScoreRate | None]]) -> TrendChart:
    """Lays out the runs that have ended, oldest on the left."""
    ended = [(run, rate) for run, rate in reversed(newest_first) if run.closed]
    points = []
    for index, (run, rate) in enumerate(ended):
        x = round(100 * (index + 0.5) / len(ended), 2)
        y = round(100 - 100 * rate.share, 2) if rate else None
        points.append(TrendPoint(x, y, run, rate))
    lines = [
        (start, end)
        for name in dict.fromkeys(point.run.name for point in points)
        for start, end in pairwise(point for point in points if point.run.name == name)
        if start.rate and end.rate
    ]
    names = dict.fromkeys(start.run.name for start, _ in lines)
    return TrendChart(points, lines, {name: index % _COLOURS for index, name in enumerate(names)})


class BarSegment(NamedTuple):
    """The part of a day's bar that shows one kind of cost."""

    kind: CostKind
    y: float
    height: float


class DayBar(NamedTuple):
    """One day on the chart of costs. `top` is where its known cost ends. `cost` is None for a day with no work."""

    day: date
    x: float
    blocks: list[BarSegment]
    top: float
    parts: dict[CostKind, Cost]
    cost: Cost | None


class CostChart(NamedTuple):
    """The chart of costs by day. Each of `ticks` is a height on the axis, and its label."""

    days: list[DayBar]
    ticks: list[tuple[int, str]]


def _round_above(amount: Decimal) -> Decimal:
    """Rounds an amount up to a round figure, for the top of an axis."""
    unit = Decimal(10) ** int(amount.log10().to_integral_value(ROUND_FLOOR))
    return next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= amount)


def _day_bar(day: date, x: float, parts: dict[CostKind, Cost], ceiling: Decimal) -> DayBar:
    """Stacks a day's known costs by kind, on an axis that ends at `ceiling`."""
    blocks = []
    top = 100.0
    for kind in get_args(CostKind):
        height = float(100 * Decimal(parts[kind].known_usd) / ceiling) if kind in parts else 0
        if height:
            top -= height
            blocks.append(BarSegment(kind, top, height))
    return DayBar(day, x, blocks, top, parts, sum_costs(parts.values()) if parts else None)


def cost_bars(spent: CostView, today: str, count: int) -> CostChart:
    """Lays out one bar for each of the last `count` days."""
    days = [date.fromisoformat(today) - timedelta(back) for back in reversed(range(count))]
    costs = {day: {part.kind: part.cost for part in spent.parts if part.day == day.isoformat()} for day in days}
    highest = max(Decimal(sum_costs(parts.values()).known_usd) for parts in costs.values())
    ceiling = _round_above(highest or Decimal(1))
    bars = [_day_bar(day, 100 * (index + 0.5) / count, costs[day], ceiling) for index, day in enumerate(days)]
    levels = (0, 50, 100) if highest else (100,)
    return CostChart(bars, [(y, f"${(ceiling * (100 - y) / 100).normalize():f}") for y in levels])
