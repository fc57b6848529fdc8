"""Arranges a trace's spans as a tree, and places each on the trace's time axis."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from evalledger_schemas.evidence import SpanSummary

# The least width of a bar, as a percentage of the axis, so that the shortest span can still be seen.
_THINNEST_BAR = 0.5


class Timing(NamedTuple):
    """When a span began, counted from its trace's start, and its bar's place as percentages of the axis."""

    offset_ms: float
    left: float
    width: float


class Branch(NamedTuple):
    """A span in its tree. `timing` is None if the span cannot be read."""

    span: SpanSummary
    depth: int
    timing: Timing | None


class SpanTree(NamedTuple):
    """A trace's spans, each after its parent and its earlier siblings. The times are None if no span has any."""

    branches: list[Branch]
    started_at: str | None
    duration_ms: float | None


def _depth_first(spans: Sequence[SpanSummary]) -> list[tuple[int, int]]:
    """Returns the index and depth of each span. One whose parent is absent is a root, and so is one span of a cycle."""
    # A producer may report a span that the gateway captured too. Its children then go under the first of the two.
    index_of = {span.span_id: index for index, span in reversed(list(enumerate(spans)))}
    children: dict[int | None, list[int]] = defaultdict(list)
    for index, span in enumerate(spans):
        children[index_of.get(span.parent_span_id or "")].append(index)
    depths: dict[int, int] = {}
    for root in [*children[None], *range(len(spans))]:
        waiting = [(root, 0)]
        while waiting:
            index, depth = waiting.pop()
            if index not in depths:
                depths[index] = depth
                waiting += [(child, depth + 1) for child in reversed(children[index])]
    return list(depths.items())


def span_tree(spans: Sequence[SpanSummary]) -> SpanTree:
    """Returns the tree of these spans, all of which are in it once."""
    timed = sorted(
        ((datetime.fromisoformat(span.started_at), span) for span in spans if span.started_at), key=lambda one: one[0]
    )
    ordered = [span for _, span in timed] + [span for span in spans if not span.started_at]
    periods = [((start - timed[0][0]) / timedelta(milliseconds=1), span.duration_ms or 0) for start, span in timed]
    total = max((offset + length for offset, length in periods), default=None)
    timings = {}
    for index, (offset, length) in enumerate(periods):
        width = max(100 * length / (total or 1), _THINNEST_BAR)
        timings[index] = Timing(offset, round(min(100 * offset / (total or 1), 100 - width), 2), round(width, 2))
    branches = [Branch(ordered[index], depth, timings.get(index)) for index, depth in _depth_first(ordered)]
    return SpanTree(branches, timed[0][1].started_at if timed else None, total)
