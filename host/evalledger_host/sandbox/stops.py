"""Why an attempt did not succeed."""

from dataclasses import dataclass

from evalledger_kernel.errors import BadInputError, LedgerError
from evalledger_schemas.events import AttemptStatus


@dataclass(frozen=True)
class Stop:
    status: AttemptStatus
    cause: str | None
    explanation: str


@dataclass(frozen=True)
class Ending:
    """A signal's number is given as a shell gives it, plus 128. With no exit code, nothing was seen to run."""

    stop: Stop | None
    exit_code: int | None = None
    duration_ms: int | None = None


CANCELLED = Stop("cancelled", "interrupted", "the run was interrupted")


class UnsupportedError(BadInputError):
    """The workflow is sound, and this host cannot give it what it asks for."""


def stop_for(error: LedgerError) -> Stop:
    """Of an attempt that could not start."""
    if isinstance(error, BadInputError):
        status: AttemptStatus = "unsupported" if isinstance(error, UnsupportedError) else "invalid_input"
        return Stop(status, error.code, error.message)
    return Stop("runner_error", error.code, error.message)
