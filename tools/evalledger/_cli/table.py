"""Columns for people."""

from collections.abc import Mapping, Sequence

from evalledger._cli.outcome import Line


def table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], styles: Mapping[str, str] | None = None
) -> list[Line]:
    """The last column is not padded, and is never styled: it is where a person's own text goes."""
    everything = [headings, *rows]
    widths = [max(map(len, column)) + 2 for column in zip(*everything, strict=True)]
    return [
        [
            *((cell.ljust(width), (styles or {}).get(cell, "")) for cell, width in zip(row[:-1], widths, strict=False)),
            row[-1],
        ]
        for row in everything
    ]


def minute(time: str) -> str:
    return time[:16].replace("T", " ")
