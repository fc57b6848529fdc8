"""Reads the variables of `.env` files. No message quotes a line or a value."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream

from evalledger_host.files import read_input
from evalledger_schemas.errors import BadInputError, FileProblem, ProblemsError

_MAX_BYTES = 1 << 20
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_REFERENCE = re.compile(r"\$\{([^}:]*)")


@dataclass(frozen=True)
class EnvVariable:
    """One variable of a `.env` file. `references` are the variables whose values were put into this one's."""

    name: str
    value: str = field(repr=False)
    file: Path
    line: int
    references: Sequence[str] = ()


def _line_of(binding: Binding) -> int:
    """Returns the line of the name. The parser counts the blank lines before it as part of the binding."""
    text = binding.original.string
    return binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")


def _bindings(path: Path) -> list[Binding]:
    try:
        if not path.is_file():
            raise BadInputError("unreadable_file", "this is not a plain file, so its names cannot be read")
        data = read_input(path, _MAX_BYTES)
    except BadInputError as error:
        raise ProblemsError("invalid_workflow", [FileProblem(str(path), None, error.message)]) from None
    if b"\0" in data:
        raise ProblemsError(
            "invalid_workflow", [FileProblem(str(path), None, "this is not UTF-8 text; save it as that")]
        )
    bindings = list(parse_stream(io.StringIO(data.decode("utf-8-sig", errors="replace"), newline=None)))
    unreadable = [one for one in bindings if one.error or (one.key and not _NAME.fullmatch(one.key))]
    if unreadable:
        message = "this line is not NAME=value, with only letters, digits and `_` in the name; mend or remove it"
        raise ProblemsError("invalid_workflow", [FileProblem(str(path), _line_of(one), message) for one in unreadable])
    return bindings


def _as_node_reads(binding: Binding) -> str:
    """Returns the value as Node's dotenv has it: backticks quote, and any `#` outside quotes starts a comment."""
    value, written = binding.value or "", binding.original.string.partition("=")[2].lstrip()
    if written.startswith("`"):
        return written[1:].partition("`")[0]
    return value if written.startswith(("'", '"')) else value.partition("#")[0].strip()


def read_env_file(path: Path, as_node: bool) -> dict[str, EnvVariable]:
    """Returns the variables by name, as Python's or Node's dotenv would set them. Only Python's expands `${NAME}`."""
    bindings = [binding for binding in _bindings(path) if binding.key and binding.value is not None]
    expanded = resolve_variables(((binding.key or "", binding.value) for binding in bindings), override=True)
    variables = {}
    for binding in bindings:
        name = binding.key or ""
        if as_node:
            variables[name] = EnvVariable(name, _as_node_reads(binding), path, _line_of(binding))
        else:
            references = _REFERENCE.findall(binding.value or "")
            variables[name] = EnvVariable(name, expanded[name] or "", path, _line_of(binding), references)
    return variables
