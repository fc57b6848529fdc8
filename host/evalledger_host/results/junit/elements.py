"""Walks an XML file of any size, as the start and the end of each element."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn
from xml.parsers import expat

from evalledger_host.files import HashedFile
from evalledger_host.results.common.json_stream import open_text
from evalledger_host.results.common.native import malformed
from evalledger_schemas.errors import BadInputError

MAX_DEPTH = 100
MAX_ELEMENT_CHARS = 16 << 20

_BLOCK_CHARS = 1 << 18
# A test's captured output may be of any size, and is not needed.
_OUTPUT_ELEMENTS = ("system-out", "system-err")


@dataclass(slots=True)
class Element:
    """One element, named in lower case with no prefix. It has its `text` once it has ended, unless it has children."""

    name: str
    attributes: dict[str, str]
    line: int
    text: str = ""


class _Parser:
    """Turns XML text into events: each is whether an element starts, beside that element."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._open: list[Element] = []
        self._events: list[tuple[bool, Element]] = []
        self._text: list[str] | None = None
        self._chars_held = 0
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartDoctypeDeclHandler = self._refuse_doctype
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._add_text

    @property
    def _where(self) -> str:
        return f"{self._name}, line {self._expat.CurrentLineNumber}"

    def _refuse_doctype(self, *_: object) -> NoReturn:
        """Refuses a DTD before any of it is read. Only a DTD can declare an entity, or name another file."""
        raise malformed(self._where, "a JUnit file needs no DTD or entities; remove its DOCTYPE")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) == MAX_DEPTH:
            raise malformed(self._where, f"the XML is nested more than {MAX_DEPTH} deep")
        lowered = {key.lower(): value for key, value in attributes.items()}
        element = Element(name.lower().rpartition(":")[2], lowered, self._expat.CurrentLineNumber)
        self._open.append(element)
        self._events.append((True, element))
        self._text = None if element.name in _OUTPUT_ELEMENTS else []
        self._chars_held = 0

    def _add_text(self, text: str) -> None:
        if self._text is None:
            self._chars_held = 0
        else:
            self._text.append(text)

    def _end(self, _: str) -> None:
        element = self._open.pop()
        element.text = "".join(self._text or ())
        self._events.append((False, element))
        self._text = None
        self._chars_held = 0

    def feed(self, block: str) -> list[tuple[bool, Element]]:
        """Returns the events that a further block of text completes. An empty block ends the file."""
        self._chars_held += len(block)
        try:
            self._expat.Parse(block, not block)
        except expat.ExpatError as error:
            if not block:
                message = f"{self._where}: the file is cut off in the middle of its XML; get the whole file"
                raise BadInputError("truncated_result", message) from None
            reason = expat.ErrorString(error.code)
            raise malformed(self._where, f"not valid XML ({reason}); give each report as its tool wrote it") from None
        if self._chars_held > MAX_ELEMENT_CHARS:
            raise BadInputError("too_large", f"{self._where}: one element is past {MAX_ELEMENT_CHARS:,} characters")
        events, self._events = self._events, []
        return events


def walk(file: HashedFile) -> Iterator[tuple[bool, Element]]:
    """Yields each element twice: with True where it starts, and with False where it ends."""
    parser = _Parser(file.name)
    with open_text(file.path, newline="") as text:
        try:
            block = text.read(_BLOCK_CHARS).lstrip()
            while block:
                yield from parser.feed(block)
                block = text.read(_BLOCK_CHARS)
        except UnicodeError:
            raise malformed(file.name, "not UTF-8 or UTF-16, or cut off in a character; save it as UTF-8") from None
    yield from parser.feed("")
