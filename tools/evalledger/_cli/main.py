"""The entry point of the `evalledger` command. It imports almost nothing until it knows where the command will run."""

import gc
import sys
from collections.abc import Sequence

from evalledger._cli.preloader import SHORT_COMMANDS


def _run_here(arguments: Sequence[str]) -> int:
    from evalledger._cli.invocation import run_command

    return run_command(arguments)


def _run_short_command(arguments: Sequence[str]) -> int:
    """Runs the command in the preloader if one is waiting. Otherwise it runs it here, and leaves one for the next."""
    from evalledger._cli.preloader import client

    try:
        exit_code = client.run_in_preloader(arguments)
    except (Exception, KeyboardInterrupt) as error:
        from evalledger._cli.invocation import fail_command

        return fail_command(arguments, error)
    if exit_code is None:
        exit_code = _run_here(arguments)
        client.start_preloader()
    return exit_code


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command that the arguments name, by default the process's own, and returns its exit code."""
    # Imports, and batches of events, make thousands of objects that the garbage collector would search in vain.
    gc.set_threshold(50_000)
    if arguments is not None:
        return _run_here(arguments)
    arguments = sys.argv[1:]
    name = next((word for word in arguments if not word.startswith("-")), None)
    if name in SHORT_COMMANDS and "--help" not in arguments:
        return _run_short_command(arguments)
    return _run_here(arguments)
