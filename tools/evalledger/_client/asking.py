"""Checks what a caller gave before it goes into a request, and walks pages."""

import re
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from evalledger_kernel.errors import BadInputError
from evalledger_schemas.base import Document

if TYPE_CHECKING:
    from evalledger_host.remote.transport import Transport

D = TypeVar("D", bound=Document)

_SEGMENT = re.compile(r"[A-Za-z0-9][A-Za-z0-9@:._+-]{0,127}")


class Group:
    """Methods that go with one part of the API. A document can be given as the JSON that the API takes."""

    def __init__(self, transport: "Transport") -> None:
        self._ask, self._read = transport.ask, transport.read


def valid(model: type[D], **fields: Any) -> D:
    try:
        return model(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInputError("invalid_request", f"{first['loc'][0]}: {first['msg']}") from None


def document(model: type[D], given: D | Mapping[str, Any]) -> D:
    """Of JSON as the API takes it."""
    try:
        return model.model_validate(given, by_name=False)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInputError("invalid_request", f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def segment(text: str, kind: str) -> str:
    """For a path, where other text could lead to another route."""
    if not _SEGMENT.fullmatch(text):
        raise BadInputError(f"{kind}_not_found", f"no {kind} matches {text!r}")
    return text


def once(idempotency_key: str | None) -> dict[str, str]:
    """Always a key, so that sending again after a lost answer makes nothing twice."""
    if idempotency_key is not None and not re.fullmatch(r"[!-~]{1,255}", idempotency_key):
        raise BadInputError("invalid_request", "an idempotency key has 1 to 255 ASCII characters, and no space")
    return {"Idempotency-Key": idempotency_key or secrets.token_hex(32)}
