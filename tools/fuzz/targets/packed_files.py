"""Fuzzes how a bundle's artifacts are packed: the reader of parts, and the search for the texts that they share."""

import io
import json
from pathlib import Path

from evalledger_kernel.bundle_files import (
    Extent,
    answer_lines,
    bytes_instruction,
    copy_instruction,
    escape_instruction,
    join_parts,
    read_parts,
)
from evalledger_kernel.canonical import digest
from evalledger_kernel.long_texts import MIN_TEXT_BYTES, escape_unicode, split_long_texts, unescape_unicode
from evalledger_schemas.errors import RefusedError
from fuzz.mutation import mutate_bytes, mutate_lines, one_of
from fuzz.target import Target

_ANSWER = '{"output":"caf\xe9"}'.encode()
# No instruction names the neighbours of the answer, so none of their bytes may come out.
_NEIGHBOUR = b"\x01" * 20
_ANSWERS = b"%b\n%b\n%b!\n" % (_NEIGHBOUR, _ANSWER, _NEIGHBOUR)


def _parts_seeds() -> list[bytes]:
    output = Extent(11, 5)
    copied, escaped = copy_instruction(digest(_ANSWER), output), escape_instruction(digest(_ANSWER), output, 9)
    return [bytes_instruction(b'["') + middle + bytes_instruction(b'"]\n') for middle in (copied, escaped)]


def _check_parts(data: bytes, _: Path) -> bool:
    file, answers = io.BytesIO(data), io.BytesIO(_ANSWERS)
    lines = dict(answer_lines(answers, Extent(0, len(_ANSWERS))))
    try:
        parts = list(read_parts(file, Extent(0, len(data)), "parts", lines.get))
        joined = b"".join(join_parts(parts, file, answers, "parts"))
    except RefusedError:
        return False
    assert len(joined) == sum(part.size for part in parts), "the parts give another size than they state"
    assert joined.count(b"\x01") <= data.count(b"\x01"), "a part reaches beyond its answer"
    return True


def _texts_seeds() -> list[bytes]:
    return [json.dumps(["short", 'caf\xe9 "\\\n\U0001f600' * (MIN_TEXT_BYTES // 20), 1]).encode()]


def _check_texts(data: bytes, _: Path) -> bool:
    found = []
    for size in (len(data) + 1, 1_001):
        pieces = list(split_long_texts(data[at : at + size] for at in range(0, len(data), size)))
        assert b"".join(piece.data for piece in pieces) == data, "the pieces are not the input"
        found.append([piece.data for piece in pieces if piece.is_long_text])
    assert found[0] == found[1], "the texts depend on the blocks"
    for text in found[0]:
        plain = unescape_unicode(text)
        assert text in (plain, escape_unicode(plain)), "a text cannot be given back"
    return bool(found[0])


PARTS = Target(_parts_seeds, one_of(mutate_bytes, mutate_lines), _check_parts)
LONG_TEXTS = Target(_texts_seeds, mutate_bytes, _check_texts)
