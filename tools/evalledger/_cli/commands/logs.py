"""The `logs` command, which prints what a run's framework printed."""

import io
from collections.abc import Iterator
from typing import Annotated, TextIO

from typer import Option

from evalledger._backend.connection import open_runs
from evalledger._cli.bundle_output import RunOrBundle, bundles_data
from evalledger._cli.command_set import CommandSet
from evalledger._cli.options import MAX_ROW, Key, Trust
from evalledger._cli.outcome import current_reply
from evalledger._cli.terminal import tell

app = CommandSet()

_PIECE_CHARS = 1 << 18


def _pieces(log: TextIO) -> Iterator[str]:
    """Yields a text in pieces that end with a line, unless that line is very long."""
    while piece := log.read(_PIECE_CHARS):
        yield piece + log.readline(_PIECE_CHARS)


@app.command("logs")
def print_log(
    run: RunOrBundle = "latest",
    attempt: Annotated[
        int | None, Option(metavar="N", min=1, max=MAX_ROW, help="The attempt, from 1. By default, the last.")
    ] = None,
    keys: Key = None,
    trust: Trust = None,
) -> None:
    """Print the output of a run's framework."""
    from evalledger_host.files import spool_to_file

    with open_runs([run], keys, trust) as opened:
        api = opened.api
        view = api.runs.get(opened.runs[0])
        # It is checked against its digest only at its end, so none of it is printed before then.
        with spool_to_file(api.runs.log(view.run_id, attempt=attempt or view.attempts or None)) as log:
            is_empty = not log.read(1)
            log.seek(0)
            text = io.TextIOWrapper(log, encoding="utf-8", errors="replace", newline="")
            data = {"runId": view.run_id, "attempt": attempt or view.attempts} | bundles_data(opened)
            current_reply.get().print_long_text(data, _pieces(text))
    if is_empty:
        tell("The framework printed nothing.")
