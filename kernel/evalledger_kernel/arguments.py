"""Checks the arguments of an operation against its declaration, before they are sent or used."""

import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from evalledger_kernel.field_errors import in_plain_words
from evalledger_schemas.base import Document
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.declaration import Arguments, Operation, Parameter

D = TypeVar("D", bound=BaseModel)

# Any other text in a path could lead to another route.
_PATH_SEGMENT = re.compile(r"[A-Za-z0-9][A-Za-z0-9@:._+-]{0,127}")
_IDEMPOTENCY_KEY = re.compile(r"[!-~]{1,255}")


def _invalid_request(error: ValidationError, *outer: str) -> BadInputError:
    first = error.errors()[0]
    place = ".".join(map(str, (*outer, *first["loc"])))
    message = in_plain_words(first)
    return BadInputError("invalid_request", f"{place}: {message}" if place else message)


def build_request(model: type[D], **fields: Any) -> D:
    """Builds a document from what a caller gave. A field that does not fit is `invalid_request`."""
    try:
        return model(**fields)
    except ValidationError as error:
        raise _invalid_request(error) from None


def _not_found(text: str, kind: str) -> BadInputError:
    return BadInputError(f"{kind}_not_found", f"no {kind} matches {text!r}")


def _checked(parameter: Parameter, value: Any) -> Any:
    if parameter.location == "header" and value is not None and not _IDEMPOTENCY_KEY.fullmatch(value):
        raise BadInputError("invalid_request", "an idempotency key has 1 to 255 ASCII characters, and no space")
    if parameter.location == "path" and isinstance(value, str) and not _PATH_SEGMENT.fullmatch(value):
        raise _not_found(value, parameter.object_kind)
    try:
        if parameter.location == "body":
            return parameter.annotation.model_validate(value, by_name=False)
        if parameter.location in ("path", "query") and value is not parameter.default:
            return parameter.validator.validate_python(value)
    except ValidationError as error:
        if parameter.location == "path" and error.errors()[0]["type"] == "string_too_long":
            raise _not_found(value, parameter.object_kind) from None
        outer = () if parameter.location == "body" else (parameter.name,)
        raise _invalid_request(error, *outer) from None
    return value


def body_of_fields(operation: Operation, arguments: Arguments) -> Document | None:
    """Builds the body of an operation that takes its body's fields as separate arguments."""
    if operation.body is None:
        return None
    fields = {name: arguments[name] for name in operation.body.model_fields}
    as_lists = {name: list(value) for name, value in fields.items() if isinstance(value, tuple | set | frozenset)}
    return build_request(operation.body, **fields | as_lists)


def checked_arguments(operation: Operation, arguments: Arguments) -> Arguments:
    """Returns the arguments as a handler takes them, with JSON read into documents. Raises if one does not fit."""
    checked = {parameter.name: _checked(parameter, arguments[parameter.name]) for parameter in operation.parameters}
    return checked | dict(body_of_fields(operation, checked) or {})
