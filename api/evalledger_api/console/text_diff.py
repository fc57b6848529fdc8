"""Marks where two texts differ, by line and then by word."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from evalledger_kernel.common_prefix import common_prefix_length

# Chinese and Japanese put no space between words, so each of their characters counts as one.
_WORD = re.compile(r"[^\W\u3040-\u9fff]+|\s+|.", re.DOTALL)
_SPLITTERS: tuple[Callable[[str], list[str]], ...] = (lambda text: text.splitlines(keepends=True), _WORD.findall)

# Matching takes quadratic time or worse, so one pair of texts may take only about this many steps.
_MOST_STEPS = 100_000
_PAIRS_PER_STEP = 50
_CONTEXT_CHARS = 200


class Piece(NamedTuple):
    """A stretch of a text. One that is `skipped` stands for text that is left out, and its `text` says how much."""

    kind: Literal["same", "changed", "skipped"]
    text: str


class _Matcher:
    """Lines two texts up. Once its steps are spent it marks whole passages, which is coarser but still true."""

    def __init__(self) -> None:
        self._steps_left = _MOST_STEPS

    def _can_afford(self, old: Sequence[str], new: Sequence[str]) -> bool:
        counts = Counter(new)
        steps = sum(counts[token] for token in old if not token.isspace()) + len(old) * len(new) // _PAIRS_PER_STEP
        if steps > self._steps_left:
            return False
        self._steps_left -= steps
        return True

    def stretches(self, old_text: str, new_text: str, level: int = 0) -> Iterator[tuple[str, str]]:
        """Cuts both texts into stretches that correspond. The two of a pair are equal where nothing changed."""
        if level == len(_SPLITTERS) or not (old_text and new_text) or old_text == new_text:
            yield old_text, new_text
            return
        old, new = _SPLITTERS[level](old_text), _SPLITTERS[level](new_text)
        start = common_prefix_length(old, new)
        end = common_prefix_length(old[start:][::-1], new[start:][::-1])
        head, tail = "".join(old[:start]), "".join(old[len(old) - end :])
        old, new = old[start : len(old) - end], new[start : len(new) - end]
        yield head, head
        if self._can_afford(old, new):
            for _, old_from, old_to, new_from, new_to in SequenceMatcher(str.isspace, old, new, False).get_opcodes():
                yield from self.stretches("".join(old[old_from:old_to]), "".join(new[new_from:new_to]), level + 1)
        else:
            yield from self.stretches("".join(old), "".join(new), level + 1)
        yield tail, tail


def diff(old: str, new: str) -> tuple[list[Piece], list[Piece]]:
    """Returns each text in pieces. The pieces that are the `same` are equal, and in the same order, in both."""
    sides: tuple[list[Piece], list[Piece]] = ([], [])
    stretches = (pair for pair in _Matcher().stretches(old, new) if any(pair))
    for is_same, pairs in groupby(stretches, lambda pair: pair[0] == pair[1]):
        for pieces, texts in zip(sides, zip(*pairs, strict=True), strict=True):
            if text := "".join(texts):
                pieces.append(Piece("same" if is_same else "changed", text))
    return sides


def excerpt(pieces: Sequence[Piece], length: int, limit: int, *, folds_matches: bool) -> list[Piece]:
    """Keeps about `limit` characters of a text, and says how many follow. The pieces start a text of this `length`.

    With `folds_matches`, it leaves out the middle of each long stretch that did not change, so that the changes show.
    """
    kept = []
    for kind, text in pieces:
        if limit <= 0:
            break
        if folds_matches and kind == "same" and len(text) > 4 * _CONTEXT_CHARS:
            note = Piece("skipped", f"{len(text) - 2 * _CONTEXT_CHARS:,} unchanged characters")
            kept += [Piece(kind, text[:_CONTEXT_CHARS]), note, Piece(kind, text[-_CONTEXT_CHARS:])]
            length -= len(text)
            limit -= 2 * _CONTEXT_CHARS
        else:
            kept.append(Piece(kind, text[:limit]))
            length -= len(kept[-1].text)
            limit -= len(text)
    return [*kept, Piece("skipped", f"{length:,} more characters")] if length else kept
