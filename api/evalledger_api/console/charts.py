"""Where each mark of a chart goes, in percent of the plot, so that it fits any width and its text keeps its size."""

from collections.abc import Sequence
from datetime import date, timedelta
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise
from typing import NamedTuple, get_args

from evalledger_kernel.cost import total
from evalledger_schemas.grading import CostKind, CostView, PassView
from evalledger_schemas.views import Cost, RunView

_COLOURS = 6


class Rate(NamedTuple):
    """`score` is None for the rows' own outcome."""

    share: float
    score: str | None


def lowest_rate(run: RunView, graded: PassView | None) -> Rate | None:
    """Passed over planned, by the rows' outcome or a graded score. With nothing scored there is no rate, not a zero."""
    if any(not one.closed or one.tainted for one in (run, graded) if one):
        return None
    counts, stages = run.counts, graded.stages if graded else []
    tallies: list[tuple[int, int, int | None, str | None]] = [
        (one.passed, one.failed, counts.planned, one.evaluator.score.name) for one in stages
    ]
    if counts.passed + counts.failed or not stages:
        tallies.insert(0, (counts.passed, counts.failed, counts.planned, None))
    rates = [
        Rate(passed / planned, score)
        for passed, failed, planned, score in tallies
        if planned and 0 < passed + failed <= planned
    ]
    return min(rates, key=lambda rate: rate.share) if len(rates) == len(tallies) else None


class Point(NamedTuple):
    x: float
    y: float | None
    run: RunView
    rate: Rate | None


class Trend(NamedTuple):
    """Each of `lines` joins two runs of one name, in that name's colour."""

    points: list[Point]
    lines: list[tuple[Point, Point]]
    colours: dict[str, int]


def trend(newest_first: Sequence[tuple[RunView, Rate | None]]) -> Trend:
    ended = [(run, rate) for run, rate in reversed(newest_first) if run.closed]
    points = [
        Point(round(100 * (place + 0.5) / len(ended), 2), round(100 - 100 * rate.share, 2) if rate else None, run, rate)
        for place, (run, rate) in enumerate(ended)
    ]
    lines = [
        (one, other)
        for name in dict.fromkeys(point.run.name for point in points)
        for one, other in pairwise(point for point in points if point.run.name == name)
        if one.rate and other.rate
    ]
    names = dict.fromkeys(one.run.name for one, _ in lines)
    return Trend(points, lines, {name: place % _COLOURS for place, name in enumerate(names)})


class Block(NamedTuple):
    kind: CostKind
    y: float
    height: float


class Day(NamedTuple):
    """`top` is where its known cost ends. `cost` is None for a day with no work."""

    day: date
    x: float
    blocks: list[Block]
    top: float
    parts: dict[CostKind, Cost]
    cost: Cost | None


class Bars(NamedTuple):
    days: list[Day]
    ticks: list[tuple[int, str]]


def _round_above(amount: Decimal) -> Decimal:
    unit = Decimal(10) ** int(amount.log10().to_integral_value(ROUND_FLOOR))
    return next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= amount)


def cost_bars(spent: CostView, today: str, count: int) -> Bars:
    days = [date.fromisoformat(today) - timedelta(back) for back in reversed(range(count))]
    parts = [{part.kind: part.cost for part in spent.parts if part.day == day.isoformat()} for day in days]
    most = max(Decimal(total(one.values()).known_usd) for one in parts)
    ceiling, bars = _round_above(most or Decimal(1)), []
    for place, (day, own) in enumerate(zip(days, parts, strict=True)):
        blocks, top = [], 100.0
        for kind in get_args(CostKind):
            if kind in own and (height := float(100 * Decimal(own[kind].known_usd) / ceiling)):
                blocks.append(Block(kind, top := top - height, height))
        bars.append(Day(day, 100 * (place + 0.5) / count, blocks, top, own, total(own.values()) if own else None))
    return Bars(bars, [(y, f"${(ceiling * (100 - y) / 100).normalize():f}") for y in (0, 50, 100) if most or y == 100])
