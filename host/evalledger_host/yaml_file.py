"""Reads a YAML file into a model, and gives each problem its line.

Scalars stay as they were typed, and the model decides what they mean: YAML's own guesses would turn the
version `1.10` into 1.1 and the case `no` into false.
"""

import json
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from evalledger_host.files import read_input
from evalledger_host.json_places import PlacedValue, placed_values
from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.credentials import mask_credentials
from evalledger_kernel.field_errors import in_plain_words
from evalledger_schemas.base import Document
from evalledger_schemas.errors import BadInputError, FileProblem

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 50_000
EMPTY_FILE_MESSAGE = "the file is empty"

D = TypeVar("D", bound=Document)
Place = tuple[str | int, ...]

# Any other key without a value is refused: it is more likely an unset template variable than a choice.
_MAY_BE_EMPTY = {
    "args",
    "packages",
    "paths",
    "environment",
    "env",
    "secrets",
    "network",
    "mounts",
    "blocked",
    "tools",
    "ignoreEnv",
}
_NEVER_QUOTED = {"env", "ignoreEnv", "secrets", "url", "args", "command"}
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_ERROR_MESSAGES = {
    "dict_type": "expected `key: value` pairs here",
    "list_type": "expected a list: [a, b], or lines that start with `- `",
    "string_type": "expected one word, number or path",
    "int_parsing": "expected a whole number",
    "int_type": "expected a whole number",
    "string_pattern_mismatch": "holds a control character",
}


class _UnreadableError(Exception):
    """The file cannot be read at all, so this is its only problem."""

    def __init__(self, line: int | None, message: str) -> None:
        self.line, self.message = line, message


def _limit_error(line: int, max_values: int) -> _UnreadableError:
    return _UnreadableError(line, f"nested more than {MAX_DEPTH} deep, or past {max_values:,} values")


class _Loader(yaml.SafeLoader):
    """A YAML loader that stops soon after the limit on values, since two bytes can make a node of several hundred.

    The exact count is taken later, with aliases followed. It may leave out keys that are null, so this one does.
    """

    def __init__(self, data: bytes, max_values: int) -> None:
        super().__init__(data)
        self._max_values = max_values
        self._values_left = max_values + max_values // 10

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        node = super().compose_node(parent, index)
        is_left_out = isinstance(index, yaml.Node) and node.tag.endswith(":null") and node.value
        if index is not None and not is_left_out:
            self._values_left -= 1
        if self._values_left < 0:
            raise _limit_error(self.line + 1, self._max_values)
        return node

    def get_single_node(self) -> yaml.Node | None:
        try:
            return super().get_single_node()
        except (ValueError, OverflowError):
            raise _UnreadableError(self.line + 1, "not valid YAML: an escape or a version is out of range") from None


def _as_json(text: str, tag: str) -> Any:
    """Returns an unquoted scalar as JSON would read it. Raises ValueError for a number that is not finite."""
    if tag.endswith(":null") or text.lower() in ("true", "false"):
        return {"true": True, "false": False}.get(text.lower())
    if text.lower().lstrip("+-") in (".inf", ".nan", "infinity", "nan"):
        raise ValueError
    return parse_finite(text) if _JSON_NUMBER.fullmatch(text) else text


class YamlFile:
    """A YAML file that has been read, with the line of each value and the problems found so far.

    `data` is None where the file could not be read at all. With `allow_null`, `key: null` leaves a key out.

    Where `is_json` says so, a value is someone else's JSON, and what is not quoted is read as JSON reads it.
    """

    def __init__(
        self,
        path: Path,
        allow_null: bool = False,
        is_json: Callable[[Place], bool] = lambda place: False,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self._allow_null = allow_null
        self._is_json = is_json
        self._max_bytes = max_bytes
        self._max_values = MAX_VALUES * max(1, max_bytes // (4 * MAX_BYTES))
        self.path = path
        self.problems: list[FileProblem] = []
        self.data: Any = None
        self._lines: dict[Place, int] = {}
        self._blank: set[Place] = set()
        try:
            self.data = self._load()
        except _UnreadableError as error:
            self.problems.append(FileProblem(str(path), error.line, mask_credentials(error.message)))

    def _load(self) -> Any:
        try:
            node = _Loader(read_input(self.path, self._max_bytes), self._max_values).get_single_node()
        except BadInputError as error:
            raise _UnreadableError(None, error.message) from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            start = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
            pasted = error.problem_mark and "\xa0" in (error.problem_mark.buffer or "")
            hint = "; the file has no-break spaces, which YAML does not take for spaces" if pasted else ""
            hint += "; quote a value that starts with `*`" if "alias" in f"{error.context} {error.problem}" else ""
            raise _UnreadableError(line, f"not valid YAML: {error.problem}{start}{hint}") from None
        except yaml.reader.ReaderError as error:
            cause = f"{error.reason} at offset {error.position}"
            raise _UnreadableError(None, f"not YAML text ({cause}); save it as UTF-8") from None
        except RecursionError:
            raise _UnreadableError(None, f"nested more than {MAX_DEPTH} deep") from None
        if node is None:
            raise _UnreadableError(1, EMPTY_FILE_MESSAGE)
        return self._value(node, ())

    def _value(self, node: yaml.Node, place: Place, is_json: bool = False) -> Any:
        line = self._lines.setdefault(place, node.start_mark.line + 1)
        if len(place) > MAX_DEPTH or len(self._lines) > self._max_values:
            raise _limit_error(line, self._max_values)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, number), is_json) for number, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, is_json)
        assert isinstance(node, yaml.ScalarNode)
        try:
            return _as_json(node.value, node.tag) if is_json and node.style is None else node.value
        except ValueError:
            raise _UnreadableError(line, "a number must be finite") from None

    def _mapping(self, node: yaml.MappingNode, place: Place, is_json: bool) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _UnreadableError(key.start_mark.line + 1, "a key must be a plain word")
            inner = (*place, key.value)
            repeated = inner in self._lines
            self._lines[inner] = key.start_mark.line + 1
            if repeated:
                self.report(inner, f"`{key.value}` appears twice")
            elif (is_json or self._is_json(inner)) and (value.value != "" or not value.tag.endswith(":null")):
                mapping[key.value] = self._value(value, inner, is_json=True)
            elif not value.tag.endswith(":null"):
                mapping[key.value] = self._value(value, inner)
            elif not (value.value and self._allow_null) and key.value not in _MAY_BE_EMPTY:
                self._blank.add(inner)
                hint = "; put a space after its colon" if ":" in key.value else ""
                self.report(inner, f"`{key.value}` has no value{hint}")
        return mapping

    def problem(self, place: Place, message: str) -> FileProblem:
        """Returns a problem at the line of `place`, or of the nearest thing around it."""
        while place and place not in self._lines:
            place = place[:-1]
        return FileProblem(str(self.path), self._lines.get(place), mask_credentials(message))

    def report(self, place: Place, message: str) -> None:
        """Adds a problem at the line of `place`."""
        self.problems.append(self.problem(place, message))

    def get(self, *place: str) -> Any:
        """Returns a raw value or None, so that it can be checked even where the file as a whole is wrong."""
        value = self.data
        for key in place:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def is_a(self, model: type[Document]) -> bool:
        """Says whether the file is valid as the model, and reports nothing."""
        try:
            model.model_validate(self.data, by_name=False)
        except ValidationError:
            return False
        return True

    def parse(self, model: type[D]) -> D | None:
        """Returns the file as the model, or reports each of its errors and returns None."""
        if self.data is None:
            return None
        try:
            return model.model_validate(self.data, by_name=False)
        except ValidationError as error:
            for detail in error.errors():
                if detail["loc"] not in self._blank:
                    self.report(detail["loc"], _explain(model, detail))
            return None


class JsonFile(YamlFile):
    """A JSON file with the same interface. Its values keep their types, and are given lines only for a problem."""

    def _load(self) -> Any:
        try:
            data = read_input(self.path, self._max_bytes)
            self._text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        except BadInputError as error:
            raise _UnreadableError(None, error.message) from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise _UnreadableError(line, f"not JSON text ({error.reason}); save it as UTF-8") from None
        if not self._text.strip():
            raise _UnreadableError(1, EMPTY_FILE_MESSAGE)
        try:
            return parse_finite(self._text) or {}
        except json.JSONDecodeError as error:
            raise _UnreadableError(error.lineno, f"not valid JSON: {error.msg}, column {error.colno}") from None
        except RecursionError:
            raise _UnreadableError(None, f"nested more than {MAX_DEPTH} deep") from None
        except ValueError as error:
            raise self._refused_value() or _UnreadableError(None, f"not valid JSON: {error}") from None

    def _values(self) -> Iterator[PlacedValue]:
        return placed_values(self._text, MAX_DEPTH, self._max_values)

    def _refused_value(self) -> _UnreadableError | None:
        """Finds the repeated key or the number for which well-formed JSON was refused."""
        seen: set[Place] = set()
        for place, line, token in self._values():
            if place in seen:
                return _UnreadableError(line, f"`{place[-1]}` appears twice")
            seen.add(place)
            try:
                parse_finite({"{": "{}", "[": "[]"}.get(token, token))
            except ValueError:
                return _UnreadableError(line, "a number must be finite")
        return None

    def problem(self, place: Place, message: str) -> FileProblem:
        if not self._lines:
            self._lines = {value.place: value.line for value in self._values()}
        return super().problem(place, message)


@cache
def _schema_of(model: type[Document]) -> dict[str, Any]:
    return model.model_json_schema()


def _keys_at(model: type[Document], place: Place) -> list[str]:
    """Returns the keys that the model allows at a place."""
    root = schema = _schema_of(model)
    for step in place:
        if isinstance(step, int):
            schema = schema["items"]
        elif "properties" in schema:
            schema = schema["properties"][step]
        else:
            schema = schema.get("additionalProperties") or next(iter(schema["patternProperties"].values()))
        schema = schema.get("anyOf", [schema])[0]
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    return list(schema["properties"])


def _explain(model: type[Document], detail: ErrorDetails) -> str:
    """Rewords one of pydantic's errors for the person who wrote the file."""
    place = detail["loc"]
    path = ".".join(step for step in place if isinstance(step, str) and step != "[key]")
    if detail["type"] == "extra_forbidden":
        known = {key.lower(): key for key in _keys_at(model, place[:-1])}
        close = get_close_matches(str(place[-1]).lower(), known, n=1, cutoff=0.7)
        hint = f"did you mean `{known[close[0]]}`?" if close else f"here it can be {', '.join(known.values())}"
        return f"unknown {'rule' if place[-3:-2] == ('rules',) else 'key'} `{place[-1]}`; {hint}"
    if detail["type"] == "missing":
        return f"`{path}` is required"
    message = _ERROR_MESSAGES.get(detail["type"], in_plain_words(detail))
    if detail["type"] == "string_pattern_mismatch" and "x00" not in detail["ctx"]["pattern"]:
        pattern = detail["ctx"]["pattern"]
        is_pointer = "~" in pattern
        message = "a pointer is empty, or starts with `/`" if is_pointer else f"expected the form {pattern.strip('^$')}"
    if detail["type"] == "model_type":
        message = f"expected `key: value` pairs, with keys such as {', '.join(_keys_at(model, place))}"
    is_shown = isinstance(detail["input"], str) and not _NEVER_QUOTED.intersection(place)
    found = f" (found {mask_credentials(detail['input'])[:60]!r})" if is_shown else ""
    return "".join([f"`{path}`: " if path else "", message, found])
