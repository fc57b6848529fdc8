"""Whatever parents a producer reports, each span is in its trace's tree once."""

from evalledger_api.console.span_tree import span_tree
from evalledger_schemas.evidence import SpanSummary


def span(number, parent=None, second=0, duration=1_000, **changes):
    fields = {
        "trace_id": "ab" * 16,
        "span_id": f"{number:016x}",
        "parent_span_id": parent and f"{parent:016x}",
        "origin": "otlp",
        "received_at": "2026-01-02T03:05:00Z",
        "started_at": f"2026-01-02T03:04:{second:02}Z",
        "duration_ms": duration,
    }
    return SpanSummary(**fields | changes)


def shape(*spans):
    return [(int(branch.span.span_id, 16), branch.depth) for branch in span_tree(spans).branches]


def test_orphans_cycles_and_twins_are_all_shown():
    assert shape(span(1, 9), span(2, 3), span(3, 2), span(4, 4)) == [(1, 0), (2, 0), (3, 1), (4, 0)]
    assert shape(span(1), span(1, origin="gateway"), span(2, 1)) == [(1, 0), (2, 1), (1, 0)]


def test_a_chain_deeper_than_pythons_stack_is_a_tree():
    assert shape(*(span(number, number - 1 or None) for number in range(1, 2_001)))[-1] == (2_000, 1_999)


def test_a_span_that_cannot_be_read_has_no_timing():
    erased = span(1, started_at=None, duration=None, unavailable="evidence_erased")
    tree = span_tree([erased, span(2, second=3), span(3, duration=0)])
    assert [branch.timing for branch in tree.branches] == [(0, 0, 0.5), (3_000, 75, 25), None]
    assert (tree.duration_ms, span_tree([erased]).duration_ms) == (4_000, None)
