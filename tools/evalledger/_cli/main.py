"""The `evalledger` command: its arguments, and its one way out.

Each command imports its work when it is called, so that `--help` loads no database or web library.
"""

import io
import json
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from evalledger._cli import terminal
from evalledger._cli.outcome import Exit, Outcome, as_ledger_error, exit_of
from evalledger_kernel.errors import BadInputError, LedgerError, ProblemsError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]
Suite = Annotated[Path, Argument(metavar="DIR", help="The folder of evalledger.yaml, or the file itself.")]
Gate = Annotated[Path | None, Option(metavar="FILE", help="Decide under this policy.")]
Out = Annotated[Path | None, Option(metavar="BUNDLE", help="Also write the run's record to this new folder.")]
BundleOnly = Annotated[bool, Option("--bundle-only", help="Write only a bundle, and use no database.")]
Limit = Annotated[int, Option(metavar="N", min=1, max=1_000_000, help="List at most this many.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"evalledger {version('evalledger')}")
        raise typer.Exit


@app.callback()
def evalledger(
    as_json: Json = False,
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """A release gate for AI agents that cannot go green by accident, and whose verdict anyone can check.

    Exit codes: 0 done or passed, 1 gate failed, 2 bad usage or input, 3 gate inconclusive, 4 not authorised,
    5 verification failed, 6 a dependency is unavailable.
    """


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The suite's folder.")] = Path(),
    as_json: Json = False,
) -> Outcome:
    """Write evalledger.yaml and gate.yaml for a suite."""
    from evalledger._cli.commands import workflows

    return workflows.init(folder)


@app.command()
def pack(suite: Suite = Path(), gate: Gate = None, as_json: Json = False) -> Outcome:
    """List the files that a run would see, with digests."""
    from evalledger._cli.commands import workflows

    return workflows.pack(suite, gate)


@app.command()
def validate(suite: Suite = Path(), gate: Gate = None, as_json: Json = False) -> Outcome:
    """Check a workflow and its policy, running nothing."""
    from evalledger._cli.commands import workflows

    return workflows.validate(suite, gate)


@app.command()
def run(
    suite: Suite = Path(),
    gate: Gate = None,
    out: Out = None,
    bundle_only: BundleOnly = False,
    as_json: Json = False,
) -> Outcome:
    """Run a suite, sign its record and decide the gate."""
    from evalledger._cli.commands import recording

    return recording.run(suite, gate, out, bundle_only)


@app.command("import")
def import_(
    files: Annotated[list[Path], Argument(metavar="FILE", help="The result files of one run.")],
    expect_cases: Annotated[
        int | None, Option(metavar="N", min=1, max=1_000_000_000, help="The rows that a whole run gives.")
    ] = None,
    gate: Gate = None,
    scorer: Annotated[str | None, Option(metavar="NAME", help="The Inspect scorer that decides a row.")] = None,
    pass_at: Annotated[str, Option(metavar="NUMBER", help="The least Inspect score that passes.")] = "1",
    out: Out = None,
    bundle_only: BundleOnly = False,
    as_json: Json = False,
) -> Outcome:
    """Record and gate results that were made elsewhere.

    Takes Promptfoo's .json and .jsonl, DeepEval's .json, and Inspect's .eval and .json.
    """
    from evalledger._cli.commands import recording

    settings = recording.import_settings(gate, expect_cases, scorer, pass_at)
    return recording.import_files(files, settings, out, bundle_only)


@app.command()
def runs(limit: Limit = 50, as_json: Json = False) -> Outcome:
    """List the runs, newest first."""
    from evalledger._cli.commands import reading

    return reading.runs(limit)


@app.command()
def show(
    run: Annotated[str, Argument(metavar="RUN", help="An id, a unique prefix of one, or `latest`.")] = "latest",
    with_passed: Annotated[bool, Option("--all", help="List the rows that passed too.")] = False,
    limit: Limit = 50,
    as_json: Json = False,
) -> Outcome:
    """Show a run's verdict and the rows that did not pass."""
    from evalledger._cli.commands import reading

    return reading.show(run, limit, with_passed)


@app.command()
def verify(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A folder that --out wrote.")],
    key: Annotated[list[Path] | None, Option(metavar="PEM", help="Trust this host key; may be repeated.")] = None,
    trust: Annotated[Path | None, Option(metavar="FILE", help="Trust the keys of this trust file.")] = None,
    as_json: Json = False,
) -> Outcome:
    """Check a bundle offline, and recompute its verdict.

    Without --key or --trust, only this home's own key is trusted.
    """
    from evalledger._cli.commands import verifying

    return verifying.verify(bundle, key or [], trust)


@app.command()
def rebuild(as_json: Json = False) -> Outcome:
    """Make the read models again from the signed log."""
    from evalledger._cli.commands import reading

    return reading.rebuild()


@app.command()
def doctor(as_json: Json = False) -> Outcome:
    """Check this machine: home, key, database and sandbox."""
    from evalledger._cli.commands import doctor

    return doctor.doctor()


def _dispatch(arguments: list[str]) -> Outcome | None:
    """None where the arguments asked only for help or the version."""
    command = typer.main.get_command(app)
    try:
        with command.make_context("evalledger", arguments) as context:
            outcome: Outcome = command.invoke(context)
            return outcome
    except typer.Exit:
        return None
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "evalledger")
        raise BadInputError("usage", f"{error.format_message()} (see `{path} --help`)") from None


def _error_data(error: LedgerError) -> dict[str, Any]:
    problems = {"problems": list(map(asdict, error.problems))} if isinstance(error, ProblemsError) else {}
    return {"code": error.code, "message": error.message, **problems}


def _answer(arguments: list[str]) -> Exit:
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    as_json = "--json" in options
    name = next((word for word in options if not word.startswith("-")), None)
    try:
        if (outcome := _dispatch(arguments)) is None:
            return Exit.DONE
    except (Exception, KeyboardInterrupt) as raised:
        if os.environ.get("EVALLEDGER_DEBUG"):
            traceback.print_exc()
        error = as_ledger_error(raised)
        if as_json:
            print(json.dumps({"ok": False, "command": name, "error": _error_data(error)}), flush=True)
        else:
            for message in error.problems if isinstance(error, ProblemsError) else [error.message]:
                terminal.tell(f"error: {message}")
        return exit_of(error)
    if as_json:
        print(json.dumps({"ok": outcome.exit == Exit.DONE, "command": name, "data": outcome.data}), flush=True)
    else:
        terminal.show(outcome.lines)
    return outcome.exit


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(_answer(list(sys.argv[1:] if arguments is None else arguments)))
    except (OSError, KeyboardInterrupt) as error:
        # An answer that could not be delivered is not a verdict, least of all Python's own exit code 1.
        terminal.tell(f"error: could not write the answer: {as_ledger_error(error).message}")
        with suppress(OSError):
            sys.stdout.close()
        return Exit.UNAVAILABLE
    finally:
        signal.signal(signal.SIGTERM, previous)
