"""`run` and `import`: the commands that sign a record and decide a gate."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from pydantic import TypeAdapter, ValidationError

from evalledger._cli.outcome import VERDICT_EXITS, Outcome
from evalledger._cli.run_output import SHORT_ID, report_data, report_lines
from evalledger._cli.terminal import tell
from evalledger._local.destination import Destination, Recorded
from evalledger._local.home import Home
from evalledger_host.recording.executing import execute, prepare_execution
from evalledger_host.recording.importing import ImportSettings, prepare_import, record_import
from evalledger_host.recording.recorder import Recorder
from evalledger_host.results.collect import read_results
from evalledger_host.sandbox.process import Workspace
from evalledger_host.scratch import scratch_folder
from evalledger_host.workflows.resolve import read_policy, resolve
from evalledger_host.workflows.review import review
from evalledger_kernel.errors import BadInputError, ProblemsError
from evalledger_kernel.facts import RunFacts
from evalledger_schemas.base import Name
from evalledger_schemas.typed import Number

_SHOWN_ROWS = 10


@contextmanager
def _cancellation() -> Iterator[Callable[[], bool]]:
    """A signal only asks to stop, so that the run is still sealed with what it has."""
    received: list[int] = []
    # A signal that the caller ignores, as `nohup` does, stays ignored; Ctrl-C is always heard.
    kinds = [
        signal.SIGINT,
        signal.SIGTERM,
        *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN),
    ]
    previous = {kind: signal.signal(kind, lambda number, _: received.append(number)) for kind in kinds}
    try:
        yield lambda: bool(received)
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)


def _outcome(recorded: Recorded, explanation: str | None = None) -> Outcome:
    view = recorded.report.view
    data = report_data(recorded.report) | {
        "bundle": str(recorded.bundle) if recorded.bundle else None,
        "explanation": explanation,
        "alreadyRecorded": recorded.already_recorded,
    }
    following = f"verify {quote(str(recorded.bundle))}" if recorded.bundle else f"show {view.run_id[:SHORT_ID]}"
    lines = [*report_lines(recorded.report), "", f"Next: evalledger {following}"]
    return Outcome(data, lines, VERDICT_EXITS[view.gate.verdict])


def _destination(out: Path | None, bundle_only: bool) -> Destination:
    home = Home.from_environment()
    home.create()
    return Destination(home, out, bundle_only, tell, _SHOWN_ROWS)


def run(suite: Path, gate: Path | None, out: Path | None, bundle_only: bool) -> Outcome:
    destination = _destination(out, bundle_only)
    home = destination.home
    with scratch_folder(home.work) as scratch:
        workspace = Workspace(scratch)
        resolved = resolve(suite, gate, home.private, copy_to=workspace.suite)
        found = review(resolved)
        if found.cannot_run:
            raise ProblemsError("invalid_workflow", found.cannot_run)
        for problem in (*found.cannot_pass, *found.warnings):
            tell(f"warning: {problem}")
        execution = prepare_execution(resolved, workspace, home.cache, home.private, tell)

        explanation = None

        def work(recorder: Recorder) -> RunFacts:
            nonlocal explanation
            with _cancellation() as is_cancelled:
                executed = execute(recorder, execution, is_cancelled)
            if explanation := executed.explanation:
                tell(f"The attempt did not succeed: {explanation}")
            return executed.facts

        recorded = destination.record(resolved.pinned, work)
    return _outcome(recorded, explanation)


def import_settings(gate: Path | None, expect_cases: int | None, scorer: str | None, pass_at: str) -> ImportSettings:
    try:
        scorer = TypeAdapter(Name | None).validate_python(scorer)
        pass_at = TypeAdapter(Number).validate_python(pass_at)
    except ValidationError:
        raise BadInputError("usage", "--pass-at takes a number such as 0.5, and --scorer a scorer's name") from None
    return ImportSettings(read_policy(gate), expect_cases, scorer, pass_at)


def import_files(paths: Sequence[Path], settings: ImportSettings, out: Path | None, bundle_only: bool) -> Outcome:
    destination = _destination(out, bundle_only)
    with scratch_folder(destination.home.work) as scratch:
        prepared = prepare_import(paths, settings, scratch)
        if (size := sum(file.size for file in prepared.files)) > 20 << 20:
            tell(f"Reading {size >> 20:,} MiB of results")
        with read_results(prepared.files, prepared.workflow.version.suite) as results:
            recorded = destination.record(
                prepared.workflow, lambda recorder: record_import(recorder, prepared, results), prepared.key
            )
    if recorded.already_recorded:
        tell("These bytes were already imported under these settings; this is that run.")
    return _outcome(recorded)
