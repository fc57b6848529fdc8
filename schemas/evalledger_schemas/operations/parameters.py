"""The types of the arguments that many operations share."""

from typing import Annotated

from pydantic import Field, StringConstraints

from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.base import MAX_SAFE_INTEGER

# The largest body that holds a policy.
MAX_POLICY_BYTES = 1 << 20

_NUMBER = "[0-9]{1,16}"
_SPAN = "[0-9a-f]{16}_[a-z]{1,7}"
_CURSOR = Field(description="The `next` of the page before.")

RunReference = Annotated[str, Field(max_length=64, description="An id, a unique prefix of one, or `latest`.")]
IdPrefix = Annotated[str, Field(max_length=64, description="An id, or a unique prefix of one.")]
RowIndex = Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER, description="A row's `index`.")]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE_ITEMS)]
IdempotencyKey = Annotated[
    Annotated[str, StringConstraints(min_length=1, max_length=255)] | None,
    Field(
        alias="Idempotency-Key",
        description="Sending the request again with the same key gives what it made the first time.",
    ),
]

NumberCursor = Annotated[str | None, Field(pattern=f"^{_NUMBER}$"), _CURSOR]
NameCursor = Annotated[str | None, Field(pattern="^[a-z0-9_-]{1,100}$"), _CURSOR]
RowCursor = Annotated[str | None, Field(pattern=rf"^[0-2](\.{_NUMBER}){{3}}$"), _CURSOR]
EventCursor = Annotated[str | None, Field(pattern=rf"^{_NUMBER}\.{_NUMBER}$"), _CURSOR]
ExecutionCursor = Annotated[str | None, Field(pattern=rf"^{_NUMBER}\.[0-9]$"), _CURSOR]
EvaluatorCursor = Annotated[str | None, Field(pattern="^[a-z0-9_./-]{1,71}$"), _CURSOR]
SpanCursor = Annotated[str | None, Field(pattern=f"^{_SPAN}$"), _CURSOR]
ArrivalCursor = Annotated[str | None, Field(pattern=f"^[0-9TZ:.-]{{1,27}}_[0-9a-f]{{32}}_{_SPAN}$"), _CURSOR]
