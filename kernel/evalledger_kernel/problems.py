"""Converts between our errors and HTTP problem documents."""

from evalledger_schemas.api import ErrorKind, Problem
from evalledger_schemas.errors import (
    BadInputError,
    LedgerError,
    NotAuthorisedError,
    RefusedError,
    UnavailableError,
    VerificationError,
)

MEDIA_TYPE = "application/problem+json"

_FAMILIES: dict[ErrorKind, type[LedgerError]] = {
    "bad_input": BadInputError,
    "not_authorised": NotAuthorisedError,
    "verification_failed": VerificationError,
    "refused": RefusedError,
    "unavailable": UnavailableError,
}


def kind_of(error: LedgerError) -> ErrorKind:
    """Returns the name that a problem document gives to this error's family."""
    return next((kind for kind, family in _FAMILIES.items() if isinstance(error, family)), "unavailable")


def error_of(problem: Problem) -> LedgerError:
    """Returns the error that a problem document describes."""
    error = _FAMILIES[problem.kind](problem.code, problem.detail)
    if isinstance(error, RefusedError):
        error.line = problem.line
    return error
