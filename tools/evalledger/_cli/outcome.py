"""What a command returns, and the exit code of each verdict and each kind of error."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from evalledger._cli.terminal import Line
from evalledger_schemas.errors import (
    BadInputError,
    LedgerError,
    NotAuthorisedError,
    UnavailableError,
    VerificationError,
)


class Exit(IntEnum):
    """The exit codes of the command."""

    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    GATE_INCONCLUSIVE = 3
    NOT_AUTHORISED = 4
    VERIFICATION_FAILED = 5
    UNAVAILABLE = 6


VERDICT_EXITS = {"pass": Exit.DONE, "fail": Exit.GATE_FAILED, "inconclusive": Exit.GATE_INCONCLUSIVE}

_ERROR_EXITS = {
    BadInputError: Exit.BAD_INPUT,
    NotAuthorisedError: Exit.NOT_AUTHORISED,
    VerificationError: Exit.VERIFICATION_FAILED,
}


@dataclass(frozen=True)
class Outcome:
    """A command's result: `data` for --json, `lines` for people, and the exit code.

    Credentials in it are masked, unless the command's purpose is to print a new one and it sets `reveals_credential`.
    """

    data: dict[str, Any]
    lines: Sequence[Line]
    exit: Exit = Exit.DONE
    reveals_credential: bool = False


def as_ledger_error(error: BaseException) -> LedgerError:
    """Returns any exception as an error with a stable code and a message for the user."""
    if isinstance(error, LedgerError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return UnavailableError("interrupted", "interrupted before it finished; nothing that was recorded is lost")
    if isinstance(error, MemoryError):
        return UnavailableError(
            "out_of_memory", "there is not enough memory for this; nothing that was recorded is lost"
        )
    if isinstance(error, OSError):
        place = f" at {error.filename}" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return UnavailableError(
                "disk_full", f"the disk is full{place} (no space left on device); free some and try again"
            )
        return UnavailableError("storage_unavailable", f"{error.strerror or error}{place}")
    return UnavailableError(
        "internal_error",
        f"a fault in evalledger ({type(error).__name__}: {error}); "
        "set EVALLEDGER_DEBUG=1 for the traceback, and please report it",
    )


def exit_of(error: LedgerError) -> Exit:
    """Returns the exit code for an error.

    An error of any other kind is the refusal of an event that this program signed, and so a fault of evalledger.
    """
    return next((code for family, code in _ERROR_EXITS.items() if isinstance(error, family)), Exit.UNAVAILABLE)
