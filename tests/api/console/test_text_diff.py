"""Where two answers are marked as different."""

import random

import pytest

from evalledger_api.console.text_diff import Piece, diff, excerpt


def marked(pieces):
    return "".join(text if kind == "same" else f"[{text}]" for kind, text in pieces)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("It is [28] days, not [weeks].", "It is [30] days, not [months]."),
        ("one\n[two\n]three", "one\nthree"),
        ("a[ ]b", "a[  ]b"),
        ("", "[new]"),
        ("休暇は[二]十日です", "休暇は[三]十日です"),
        ("same", "same"),
    ],
)
def test_only_what_changed_is_marked(old, new):
    plain = (text.replace("[", "").replace("]", "") for text in (old, new))
    assert tuple(map(marked, diff(*plain))) == (old, new)


@pytest.mark.parametrize("length", [0, 3, 40, 400, 20_000])
def test_the_pieces_are_the_texts_and_the_unmarked_ones_agree(length):
    chance = random.Random(length)
    for _ in range(5):
        texts = ["".join(chance.choices(["a", "bc", " ", " ", ".", "\n", "\r\n"], k=length)) for _ in range(2)]
        sides = diff(*texts)
        assert ["".join(piece.text for piece in side) for side in sides] == texts
        old, new = ([piece.text for piece in side if piece.kind == "same"] for side in sides)
        assert old == new


def test_an_excerpt_counts_all_that_it_leaves_out():
    pieces = [Piece("same", "s" * 1_000), Piece("changed", "c" * 1_000), Piece("same", "end")]
    assert marked(excerpt(pieces, 2_010, 500, folds_matches=True)) == (
        f"{'s' * 200}[600 unchanged characters]{'s' * 200}[{'c' * 100}][910 more characters]"
    )
    assert excerpt(pieces, 2_003, 2_003, folds_matches=False) == pieces
