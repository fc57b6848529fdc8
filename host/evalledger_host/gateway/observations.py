"""Defines what the gateway observed of a call or a question, which the collector turns into spans."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic

from evalledger_kernel.grading.capture import MAX_FIELD_BYTES
from evalledger_schemas.events import ZoneName


@dataclass
class ObservedCall:
    """One call to a model or a tool. It keeps one byte more of a field than a span can, so that a cut is noticed."""

    zone: ZoneName
    trace: str | None
    parent: str | None
    resource: str
    secret: str = field(repr=False)
    arguments: bytes
    result: bytearray = field(default_factory=bytearray)
    is_whole: bool = False
    was_sent: bool = True
    schema_hash: str | None = None
    transformed: list[str] = field(default_factory=list)
    error: str | None = None
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    start: float = field(default_factory=monotonic)
    seconds: float = 0

    def __post_init__(self) -> None:
        self.arguments = self.arguments[: MAX_FIELD_BYTES + 1]

    def received(self, data: bytes, is_last: bool) -> None:
        """Adds a part of the call's result."""
        self.result += data[: MAX_FIELD_BYTES + 1 - len(self.result)]
        self.is_whole = is_last

    def replace_result(self, whole: bytes) -> None:
        self.result.clear()
        self.received(whole, True)

    def ended(self) -> "ObservedCall":
        """Records the call's duration, and returns the call."""
        self.seconds = monotonic() - self.start
        return self


@dataclass(frozen=True)
class SubjectQuestion:
    """A question that the host put to the subject under this trace.

    `is_observable` is true if all the subject's calls go through the gateway.
    """

    trace: str
    is_observable: bool
