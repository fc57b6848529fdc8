"""How a command ends: the outcome or error that it prints, as text or as one JSON object, and its exit code."""

import errno
import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any

from evalledger._cli.terminal import Line, harmless_output, print_lines, tell
from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.errors import (
    BadInputError,
    LedgerError,
    NotAuthorisedError,
    ProblemsError,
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


@dataclass
class Reply:
    """The standard output of one command. With --json, it holds exactly one object."""

    command: str | None
    as_json: bool
    is_printed: bool = False

    def _print_json(self, ok: bool, body: dict[str, Any], reveals_credential: bool = False) -> None:
        text = json.dumps({"ok": ok, "command": self.command, **body})
        print(text if reveals_credential else mask_credentials(text), flush=True)

    def print_outcome(self, outcome: Outcome) -> None:
        self.is_printed = True
        if self.as_json:
            self._print_json(outcome.exit == Exit.DONE, {"data": outcome.data}, outcome.reveals_credential)
        else:
            print_lines(outcome.lines, outcome.reveals_credential)

    def print_long_text(self, data: dict[str, Any], pieces: Iterable[str]) -> None:
        """Prints a text piece by piece, until its reader stops. With --json, it is the member `text` of the data."""
        self.is_printed = True
        try:
            if self.as_json:
                empty = json.dumps({"ok": True, "command": self.command, "data": data | {"text": ""}})
                opening, quote, closing = empty.rpartition('"')
                sys.stdout.write(opening)
                sys.stdout.writelines(json.dumps(mask_credentials(piece))[1:-1] for piece in pieces)
                print(quote + closing)
            else:
                sys.stdout.writelines(map(harmless_output, pieces))
            sys.stdout.flush()
        except BrokenPipeError:
            with suppress(OSError):
                sys.stdout.close()

    def print_error(self, error: LedgerError) -> None:
        """Prints the error as the JSON object if that is still due, and otherwise as text on standard error."""
        problems = error.problems if isinstance(error, ProblemsError) else ()
        if self.as_json and not self.is_printed:
            details: dict[str, Any] = {"code": error.code, "message": error.message}
            if problems:
                details["problems"] = [asdict(problem) for problem in problems]
            self._print_json(False, {"error": details})
        else:
            for message in [str(problem) for problem in problems] or [error.message]:
                tell(f"error: {message}")


current_reply: ContextVar[Reply] = ContextVar("reply")


def announce_ready(outcome: Outcome) -> None:
    """Prints the outcome of a command that goes on running, such as `serve`, as soon as it is ready."""
    current_reply.get().print_outcome(outcome)
