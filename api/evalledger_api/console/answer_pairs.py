"""Lays out two answers to one case beside each other, with their differences marked."""

import json
from typing import Any, Literal, NamedTuple, get_args

from evalledger_api.console.text_diff import Piece, diff, excerpt
from evalledger_schemas.api import RowView

AnswerPart = Literal["input", "output", "expected_output", "detail"]


class Extent(NamedTuple):
    """How many characters of a text are compared, and how many of those are shown."""

    compared: int
    shown: int


BRIEF = Extent(compared=100_000, shown=3_000)
WHOLE = Extent(compared=1_000_000, shown=1_000_000)


class ShownText(NamedTuple):
    """A text as it is shown. `is_prose` is false for JSON."""

    pieces: list[Piece]
    is_prose: bool

    @property
    def is_cut(self) -> bool:
        return any(piece.kind == "skipped" for piece in self.pieces)


class TextPair(NamedTuple):
    """One part of two answers. A side is None if its answer lacks that part, or cannot be read."""

    old: ShownText | None
    new: ShownText | None
    is_same: bool


class AnswerPair(NamedTuple):
    """Two answers to one case. `old` and `new` keep an answer only for its labels, without the parts in `texts`."""

    old: RowView | None
    new: RowView | None
    texts: dict[AnswerPart, TextPair]


def text_of(value: Any) -> str:
    """Returns text as it is, and any other value as JSON with a line for each member."""
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _text_pair(old: Any, new: Any, extent: Extent) -> TextPair:
    texts = ["" if value is None else text_of(value) for value in (old, new)]
    starts = [text[: extent.compared] for text in texts]
    is_same = old is not None and new is not None and texts[0] == texts[1]
    is_compared = old is not None and new is not None and not is_same
    sides = diff(*starts) if is_compared else [[Piece("same", start)] for start in starts]
    folds_matches = is_compared and extent.shown < extent.compared
    before, after = (
        None
        if value is None
        else ShownText(excerpt(pieces, len(text), extent.shown, folds_matches=folds_matches), isinstance(value, str))
        for value, text, pieces in zip((old, new), texts, sides, strict=True)
    )
    return TextPair(before, after, is_same)


def _without_parts(view: RowView | None) -> RowView | None:
    """Drops an answer's long parts, so that a page holds only one case's answers whole at a time."""
    if view is None or view.answer is None:
        return view
    return view.model_copy(update={"answer": view.answer.model_copy(update=dict.fromkeys(get_args(AnswerPart)))})


def pair_answers(old: RowView | None, new: RowView | None, extent: Extent) -> AnswerPair:
    """Compares each part of two answers."""
    answers = [view.answer if view else None for view in (old, new)]
    texts = {}
    for part in get_args(AnswerPart):
        before, after = (getattr(answer, part) if answer else None for answer in answers)
        texts[part] = _text_pair(before, after, extent)
    return AnswerPair(_without_parts(old), _without_parts(new), texts)
