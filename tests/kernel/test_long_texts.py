import json

import pytest

from evalledger_kernel.long_texts import MAX_TEXT_BYTES, MIN_TEXT_BYTES, split_long_texts, unescape_unicode


def long_texts(data, block_bytes):
    pieces = list(split_long_texts(data[at : at + block_bytes] for at in range(0, len(data), block_bytes)))
    assert b"".join(piece.data for piece in pieces) == data
    return [piece.data for piece in pieces if piece.is_long_text]


@pytest.mark.parametrize("block_bytes", [7, 1_000, MIN_TEXT_BYTES, 1 << 20])
def test_the_long_strings_of_json_are_found_wherever_the_blocks_begin(block_bytes):
    texts = ['say "yes"\n\\' * 1_000, "a" * MIN_TEXT_BYTES]
    document = json.dumps({"short": ["b" * (MIN_TEXT_BYTES - 1), "\\", '"'], "long": texts}).encode()
    assert long_texts(document, block_bytes) == [json.dumps(text)[1:-1].encode() for text in texts]


@pytest.mark.parametrize("block_bytes", [300_000, 1 << 20, 1 << 22])
@pytest.mark.parametrize(("rest", "last"), [(0, []), (5, []), (MIN_TEXT_BYTES, [MIN_TEXT_BYTES])])
def test_a_very_long_text_is_cut_from_its_own_start(block_bytes, rest, last):
    data = b'["%b"]' % (b"a" * (2 * MAX_TEXT_BYTES + rest))
    assert list(map(len, long_texts(data, block_bytes))) == [MAX_TEXT_BYTES, MAX_TEXT_BYTES, *last]


def test_what_is_not_between_quotes_is_no_long_text():
    filler = b" " * (2 * MIN_TEXT_BYTES)
    assert long_texts(filler + b'"a"' + filler + b'"b"' + filler, 1_000) == []


def test_escapes_are_undone_only_where_they_can_be_made_again():
    assert unescape_unicode(rb"caf\u00e9 \ud83d\ude00 \u0001\n") == "café \U0001f600 \\u0001\\n".encode()
    for text in (rb"\u00E9", rb"\ud83d", rb"\u0041", rb"\u00e9\/", rb"\u00", "é\\u00e9".encode(), b"\xff\\u00e9"):
        assert unescape_unicode(text) == text
