"""Opens a JSON document that was saved inside a JSON string, as some versions of ADK save their results."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO, cast

from evalledger_host.files import HashedFile
from evalledger_host.results.common.json_stream import DECODER, JsonStream, open_text
from evalledger_host.results.common.native import malformed
from evalledger_schemas.errors import BadInputError

# Matches a string's content up to its end, or up to an escape that is not whole. A surrogate pair is one escape.
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?!d[89ab])[0-9a-f]{4}))*+'
)
_LONGEST_ESCAPE = 12


class _StringContent(io.TextIOBase):
    """Reads the content of a JSON string a block at a time, from just after its opening quote."""

    def __init__(self, text: TextIO, name: str) -> None:
        self._text = text
        self._name = name
        self._unread = ""

    def read(self, size: int | None = -1, /) -> str:
        block = self._unread + self._text.read(size or -1)
        whole = _WHOLE_CHARACTERS.match(block)
        assert whole
        self._unread = block[whole.end() :]
        if self._unread.startswith('"'):
            if self._unread[1:].strip():
                raise malformed(self._name, "there is more after the JSON string; import each result as its own file")
        elif len(self._unread) >= _LONGEST_ESCAPE:
            raise malformed(
                self._name, "the JSON string has an invalid escape or a line break; get the file as ADK wrote it"
            )
        elif not whole[0]:
            raise BadInputError("truncated_result", f"{self._name} is cut off in its JSON string; get the whole file")
        return str(DECODER.decode(f'"{whole[0]}"'))


@contextmanager
def open_quoted_json(file: HashedFile) -> Iterator[JsonStream]:
    with open_text(file.path, newline="") as text:
        while text.read(1).isspace():  # This also steps over the opening quote.
            pass
        yield JsonStream(cast(TextIO, _StringContent(text, file.name)), file.name)
