"""What people type into a form, and what is wrong with it."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from evalledger_kernel.errors import BadInputError
from evalledger_schemas.base import Document

MAX_FORM_BYTES = 1 << 20
MAX_FIELDS = 5_000

D = TypeVar("D", bound=Document)
Read = TypeVar("Read")

_WORDS = {
    "missing": "this is required",
    "string_too_short": "this is required",
    "int_parsing": "write a whole number",
    "string_pattern_mismatch": "this is not in the expected form",
}


class Fields(dict[str, str]):
    """A browser leaves out what was not ticked or chosen."""

    def __missing__(self, name: str) -> str:
        return ""

    def whole_number(self, name: str, label: str) -> int:
        if not ((text := self[name].strip()).isascii() and text.isdigit() and len(text) < 16):
            raise BadInputError("invalid_request", f"{label}: write a whole number")
        return int(text)


def fault_in(detail: ErrorDetails) -> str:
    return _WORDS.get(detail["type"], detail["msg"].removeprefix("Value error, ").replace("Input should", "it must"))


def checked(model: type[D], **fields: Any) -> D:
    try:
        return model(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{step}: " for step in first["loc"][-1:])
        raise BadInputError("invalid_request", where + fault_in(first)) from None


def read_as_file(reader: Callable[[Path], Read], name: str, data: bytes) -> Read:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "typed.json" if name.lower().endswith(".json") else "typed.yaml")).write_bytes(data)
        try:
            return reader(path)
        except BadInputError as error:
            raise BadInputError(error.code, error.message.replace(str(path), name)) from None
