"""What the gateway saw of a call or a question, on its way to the collector."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic

from evalledger_kernel.grading.capture import MAX_FIELD_BYTES
from evalledger_schemas.events import ZoneName


@dataclass
class Observed:
    """It keeps one byte more of a field than a span can, so that a cut is noticed."""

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
        self.result += data[: MAX_FIELD_BYTES + 1 - len(self.result)]
        self.is_whole = is_last

    def ended(self) -> "Observed":
        self.seconds = monotonic() - self.start
        return self


@dataclass(frozen=True)
class Asked:
    """The host itself put a question to the subject under this trace. `is_seen` if all its calls pass the gateway."""

    trace: str
    is_seen: bool
