"""The `trace` commands, which list, show and erase captured spans."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from evalledger._backend.connection import fetch_all, fetch_first, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.evidence import FULL_CHARS
from evalledger._cli.formatting import erased_words, field_lines, table, to_minute
from evalledger._cli.options import Limit, Yes
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line, clip, confirm_erasure
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.evidence import SpanSummary

app = CommandSet()
group = app.group("trace", "List, show and erase captured traces and their spans.")

Target = Annotated[
    str, Argument(metavar="TRACE[/SPAN]", help="The full id of a trace or a span, as `trace list` prints it.")
]


def _parse_target(target: str) -> tuple[str, str | None]:
    """Splits `TRACE` or `TRACE/SPAN` into the trace's id and the span's, if there is one."""
    ids = re.fullmatch(r"([0-9a-f]{32})(?:/([0-9a-f]{16}))?", target.strip().lower())
    if not ids:
        raise BadInputError("usage", "give TRACE or TRACE/SPAN; a trace's id has 32 hex digits, and a span's 16")
    return ids[1], ids[2]


def _span_state(span: SpanSummary) -> str:
    if problem := span.unavailable or span.error:
        return problem.removeprefix("evidence_")
    if span.arguments_complete and span.result_complete:
        return "complete"
    return "incomplete" if span.origin == "gateway" else "-"


def _span_table(spans: list[SpanSummary]) -> list[Line]:
    rows = [
        (
            f"{span.trace_id}/{span.span_id}",
            to_minute(span.started_at or span.received_at),
            span.origin,
            _span_state(span),
            clip(span.name or "", 80),
        )
        for span in spans
    ]
    return table(("SPAN", "STARTED (UTC)", "ORIGIN", "STATE", "NAME"), rows)


def _spans_outcome(spans: list[SpanSummary]) -> Outcome:
    lines = _span_table(spans) if spans else ["No spans yet. `evalledger config capture full` turns capture on."]
    return Outcome({"spans": [span.model_dump() for span in spans]}, lines)


@group.command("list")
def list_spans(limit: Limit = 50) -> Outcome:
    """List the spans that arrived most recently."""
    with open_api() as api:
        return _spans_outcome(fetch_first(limit, api.traces.newest))


@group.command("show")
def show_trace(target: Target) -> Outcome:
    """List a trace's spans, or show one span in full."""
    trace_id, span_id = _parse_target(target)
    with open_api() as api:
        if span_id is None:
            spans = fetch_all(api.traces.page, trace_id)
            return _spans_outcome(sorted(spans, key=lambda span: (not span.started_at, span.started_at or "")))
        view = api.traces.span(trace_id, span_id)
    fields: dict[str, Any] = {}
    if view.call:
        fields |= {"sent": view.call.arguments, "got": view.call.result, "error": view.call.detail}
    if view.reported:
        fields |= view.reported.model_dump(include={"attributes", "events", "cut"})
    return Outcome(view.model_dump(), [*_span_table([view.summary]), *field_lines(fields, FULL_CHARS)])


@group.command("erase")
def erase_trace(target: Target, yes: Yes = False) -> Outcome:
    """Permanently erase a trace or a span, and all derived content."""
    trace_id, span_id = _parse_target(target)
    confirm_erasure(f"{target} and everything derived from it", yes)
    with open_api(writing=True) as api:
        erased = api.retention.erase_span(trace_id, span_id) if span_id else api.retention.erase_trace(trace_id)
    lines = [erased_words(target, erased.repeated), "Scores are kept. Backups still have their copies."]
    return Outcome(erased.model_dump(), lines)
