"""Prints a command's outcome or error, as text or as one JSON object."""

import json
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import Any

from evalledger._cli import terminal
from evalledger._cli.outcome import Exit, Outcome
from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.errors import LedgerError, ProblemsError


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
            terminal.print_lines(outcome.lines, outcome.reveals_credential)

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
                terminal.tell(f"error: {message}")


current: ContextVar[Reply] = ContextVar("reply")


def announce_ready(outcome: Outcome) -> None:
    """Prints the outcome of a command that goes on running, such as `serve`, as soon as it is ready."""
    current.get().print_outcome(outcome)
