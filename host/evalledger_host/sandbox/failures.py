"""The ways in which an attempt ends, and why it did not succeed."""

from dataclasses import dataclass

from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.events import AttemptStatus


@dataclass(frozen=True)
class AttemptFailure:
    """Why an attempt did not succeed: its status, a stable code for the cause, and words for a person."""

    status: AttemptStatus
    cause: str | None
    explanation: str


@dataclass(frozen=True)
class AttemptEnding:
    """How an attempt's command ended.

    The exit code of a signal is its number plus 128, as in a shell. With no exit code, nothing was seen to run.
    """

    failure: AttemptFailure | None
    exit_code: int | None = None
    duration_ms: int | None = None


CANCELLED = AttemptFailure("cancelled", "interrupted", "the run was interrupted")


class UnsupportedError(BadInputError):
    """The workflow is valid, but this host cannot give it what it asks for."""


def failure_from_error(error: LedgerError) -> AttemptFailure:
    """Returns the failure of an attempt that could not start because of an error."""
    if isinstance(error, BadInputError):
        status: AttemptStatus = "unsupported" if isinstance(error, UnsupportedError) else "invalid_input"
        return AttemptFailure(status, error.code, error.message)
    return AttemptFailure("runner_error", error.code, error.message)
