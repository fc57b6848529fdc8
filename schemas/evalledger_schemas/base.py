"""The base of every document, and the scalar types that documents share."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

MAX_SAFE_INTEGER = 2**53 - 1

_DAY_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


class Document(BaseModel):
    """The base of every model: strict, immutable and camelCase on the wire. Unknown fields are refused.

    Code builds documents by field name. Readers pass `by_name=False`, so that a key has one spelling.
    """

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )


def omitted_if_none(description: str) -> Any:
    """Declares an optional field that is not written when it is None, so older records keep their exact form."""
    return Field(default=None, description=description, exclude_if=lambda value: value is None)


def time_text(moment: datetime) -> str:
    """Returns a moment in UTC as text of a fixed width, so that times sort as text."""
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"


def time_after(time: str, seconds: int) -> str:
    """Returns the time that is this many seconds later."""
    return time_text(datetime.fromisoformat(time) + timedelta(seconds=seconds))


def days_meant(text: str) -> set[str]:
    """Returns each day, as YYYY-MM-DD, that a typed date can be read as."""
    plain = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.strip())
    words = " ".join(re.split(r"[\s,./-]+", plain))
    days = set()
    for pattern in _DAY_FORMATS:
        with suppress(ValueError):
            days.add(datetime.strptime(words, pattern).replace(tzinfo=UTC).date().isoformat())
    return days


def _real_instant(text: str) -> str:
    datetime.fromisoformat(text)
    return text


Digest = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
# The first 64 bits of a digest. It tells whether a setting is the same in two runs, and names no content.
Fingerprint = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
KeyId = Annotated[str, StringConstraints(pattern=r"^SHA256:[A-Za-z0-9+/]{43}$")]
PublicKey = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=$")]
RunId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
WorkId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
TraceId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
SpanId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
PrincipalId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
TokenId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
TOOL_ID = r"tool:[A-Za-z0-9_.-]{1,32}/[A-Za-z0-9_./-]{1,96}"
ToolId = Annotated[str, StringConstraints(pattern=f"^{TOOL_ID}$")]
RoleName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_-]{0,62}$")]
Team = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")]
Code = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,63}$")]
Name = Annotated[str, StringConstraints(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f\x7f]*$")]
Count = Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)]
Ordinal = Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER)]
Time = Annotated[
    str,
    StringConstraints(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?Z$"),
    AfterValidator(_real_instant),
]

# 400 characters hold any finite double without an exponent.
DecimalText = Annotated[str, StringConstraints(max_length=400, pattern=r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$")]
# Narrow enough that any sum of amounts is still a DecimalText.
Usd = Annotated[str, StringConstraints(pattern=r"^(0|[1-9][0-9]{0,11})(\.[0-9]{1,24})?$")]

Origin = Literal["executed", "imported"]
Isolation = Literal["sandbox", "none"]
SubjectMode = Literal["separate", "in_process"]
HostScope = Literal["managed", "ci", "developer"]
PrincipalKind = Literal["person", "service", "agent"]
RotatingKey = Literal["control", "log"]
Framework = Literal[
    # These have a runner.
    "promptfoo",
    "deepeval",
    "inspect",
    "pytest",
    "command",
    "dataset",
    # These have only a reader of their result files.
    "junit",
    "ragas",
    "lm-eval",
    "pydantic-evals",
    "swe-bench",
    "terminal-bench",
    "harbor",
    "google-adk",
    "remote",
]
Verdict = Literal["pass", "fail", "inconclusive"]
