"""Formats values, fields and tables for the terminal."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from evalledger._cli.terminal import Line, clip

if TYPE_CHECKING:
    from evalledger_schemas.quarantine import QuarantineNote

SECONDS_IN_UNIT = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "tainted": "bold red",
    "passed": "green",
    "failed": "red",
    "errored": "yellow",
    "unscored": "yellow",
}
# Lines up with the values of lines such as "  rows     7 passed".
INDENT = " " * 11

_SHORT_ID_CHARS = 12


def short_id(identifier: str) -> str:
    """Returns the start of an id or of a digest's hex digits. Commands accept a short id as a prefix."""
    return identifier.removeprefix("sha256:")[:_SHORT_ID_CHARS]


def to_minute(time: str) -> str:
    """Returns an ISO 8601 time as `2026-01-31 09:30`."""
    return time[:16].replace("T", " ")


def counted(count: int, noun: str) -> str:
    """Returns `1 run` or `2 runs`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration_words(seconds: int) -> str:
    """Returns a duration such as `90d`, in the largest unit that divides it."""
    return next(f"{seconds // size}{unit}" for unit, size in SECONDS_IN_UNIT.items() if seconds % size == 0)


def erased_words(what: str, already: bool) -> str:
    """Returns the sentence that reports an erasure."""
    return f"Nothing to do: {what} had already been erased." if already else f"Erased {what}."


def labelled(label: str, style: str, text: str) -> Line:
    """Returns an indented line that starts with a styled label."""
    return ["  ", (label, style), text]


def next_step(*commands: str) -> list[Line]:
    """Returns the closing lines that suggest which commands to run next."""
    return ["", *(f"Next: evalledger {command}" for command in commands)]


def field_lines(fields: dict[str, Any], length: int = 160) -> list[Line]:
    """Returns a line for each field that has a value, to go under a row or an execution."""
    lines: list[Line] = []
    for name, value in fields.items():
        if value:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            lines.append([(f"{INDENT}{name:<8} ", "dim"), clip(text, length)])
    return lines


def table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], styles: Mapping[str, str] | None = None
) -> list[Line]:
    """Returns the rows in aligned columns. `styles` maps a cell's text to its style.

    The last column is neither padded nor styled, so put text that users wrote there.
    """
    styles = styles or {}
    widths = [max(map(len, column)) + 2 for column in zip(headings, *rows, strict=True)]
    lines: list[Line] = []
    for *cells, last in [headings, *rows]:
        padded = [(cell.ljust(width), styles.get(cell, "")) for cell, width in zip(cells, widths, strict=False)]
        lines.append([*padded, last])
    return lines


def quarantine_line(note: QuarantineNote) -> Line:
    """Returns the line that names a quarantined case under a verdict."""
    return labelled("quarantine", "yellow", f": {note.words}")
