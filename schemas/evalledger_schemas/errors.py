"""The product's errors, in three families: bad input, refused trust and an unavailable dependency."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class FileProblem:
    """One thing that is wrong with a file that a person wrote."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class LedgerError(Exception):
    """The base of every error. It has a stable `code`, and a `message` with the cause and its remedy."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class BadInputError(LedgerError):
    """The request was wrong, and the caller can mend it by changing what they gave."""


class ProblemsError(BadInputError):
    """A file that a person wrote has these problems."""

    def __init__(self, code: str, problems: Sequence[FileProblem]) -> None:
        super().__init__(code, "\n".join(map(str, problems)))
        self.problems = problems


class UnavailableError(LedgerError):
    """Something that we depend on is missing, full or out of reach."""


class RefusedError(LedgerError):
    """A record or a signer is not to be trusted. `line` counts from 1 within the batch or file."""

    def __init__(self, code: str, message: str, line: int | None = None) -> None:
        super().__init__(code, message if line is None else f"line {line}: {message}")
        self.line = line

    def at(self, line: int) -> "RefusedError":
        """Returns the same refusal, placed at a line."""
        return type(self)(self.code, self.message, line)


class NotAuthorisedError(RefusedError):
    """The caller's key or token has no right to do this."""


class VerificationError(RefusedError):
    """A stored record is not what was signed."""


def verification_error(error: RefusedError) -> LedgerError:
    """Converts a refusal into the error that `verify` and `audit` report. A later version is not called a forgery."""
    family = BadInputError if error.code == "unsupported_protocol" else VerificationError
    return family(error.code, error.message)


def idempotency_mismatch() -> BadInputError:
    return BadInputError("idempotency_mismatch", "this Idempotency-Key was used for another request")


def run_open(run: str) -> BadInputError:
    return BadInputError("run_open", f"run {run} has not ended; cancel it, or wait for it")
