"""Runs one command in this process, prints its outcome and returns its exit code."""

import io
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress

import typer

from evalledger._backend import signals
from evalledger._cli import root, terminal
from evalledger._cli.outcome import Exit, Outcome, Reply, as_ledger_error, current_reply, exit_of
from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.errors import BadInputError


def _invoke(arguments: list[str]) -> Outcome | None:
    """Parses the arguments and runs the command.

    Returns None for help, for the version, and for a long-running command that printed its outcome as it started.
    """
    command = root.root_command()
    try:
        with command.make_context("evalledger", arguments) as context:
            outcome: Outcome | None = command.invoke(context)
            return outcome
    except typer.Exit:
        return None
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "evalledger")
        raise BadInputError("usage", f"{error.format_message()} (see `{path} --help`)") from None


def _run(arguments: list[str], invoke: Callable[[list[str]], Outcome | None]) -> Exit:
    # The name and --json are read before parsing, so that a usage error is reported as JSON too.
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    words = [word for word in options if not word.startswith("-")]
    name_length = 2 if words and root.is_group(words[0]) else 1
    reply = Reply(" ".join(words[:name_length]) or None, as_json="--json" in options)
    current_reply.set(reply)
    try:
        outcome = invoke(arguments)
    except (Exception, KeyboardInterrupt) as raised:
        if os.environ.get("EVALLEDGER_DEBUG"):
            print(mask_credentials(traceback.format_exc()), end="", file=sys.stderr)
        error = as_ledger_error(raised)
        reply.print_error(error)
        return exit_of(error)
    if outcome is None:
        return Exit.DONE
    reply.print_outcome(outcome)
    return outcome.exit


def run_command(arguments: Sequence[str], invoke: Callable[[list[str]], Outcome | None] = _invoke) -> int:
    """Runs the command that the arguments name, and returns its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A job that a shell put in the background starts with SIGINT ignored, and must still be able to cancel its run.
    with signals.handled_by(signal.default_int_handler):
        try:
            return int(_run(list(arguments), invoke))
        except (OSError, KeyboardInterrupt) as error:
            # Left uncaught, this would exit with 1, which means that the gate failed.
            terminal.tell(f"error: could not write the output: {as_ledger_error(error).message}")
            with suppress(OSError):
                sys.stdout.close()
            return Exit.UNAVAILABLE


def fail_command(arguments: Sequence[str], error: BaseException) -> int:
    """Prints the error as the command itself would have, and returns its exit code."""

    def fail(_: list[str]) -> None:
        raise error

    return run_command(arguments, fail)
