"""Reads the fields and files that a form submits."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from evalledger_kernel.grading.written import WrittenEvaluator
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.policy import Policy

MAX_FORM_BYTES = 1 << 20
MAX_FIELDS = 5_000

Result = TypeVar("Result")


class FileReaders(NamedTuple):
    """The command line's functions for reading files, so that a file means the same in the console."""

    evaluators: Callable[[Path], list[WrittenEvaluator]]
    policy: Callable[[Path], Policy]
    public_key: Callable[[Path], str]


class FormFields(dict[str, str]):
    """A form's text fields. A missing one reads as "", since a browser leaves out what was not ticked or chosen."""

    def __missing__(self, name: str) -> str:
        return ""

    @property
    def cookie_proof(self) -> str:
        """The part of the form's CSRF token that stands for the cookie to which its page was served."""
        return self["csrf"].partition(".")[0]

    @property
    def author(self) -> str:
        """The part of the form's CSRF token that stands for the person to whom its page was served."""
        return self["csrf"].partition(".")[2]

    def whole_number(self, name: str, label: str) -> int:
        """Returns a field as an integer. If it is not one, the error calls the field `label`."""
        text = self[name].strip()
        if not (text.isascii() and text.isdigit() and len(text) < 16):
            raise BadInputError("invalid_request", f"{label}: write a whole number")
        return int(text)


def read_as_file(reader: Callable[[Path], Result], name: str, data: bytes) -> Result:
    """Parses submitted bytes with a reader that takes a path. Errors call the file `name`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "typed.json" if name.lower().endswith(".json") else "typed.yaml")
        path.write_bytes(data)
        try:
            return reader(path)
        except BadInputError as error:
            raise BadInputError(error.code, error.message.replace(str(path), name)) from None
