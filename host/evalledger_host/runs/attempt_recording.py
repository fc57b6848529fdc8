"""Prepares and runs one attempt, and records its calls, its files, its status and its rows."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from evalledger_host.attempts.attempt_status import advice_on_rows, failure_of, may_be_scored
from evalledger_host.attempts.interface import (
    AttemptContext,
    AttemptResult,
    PreparedAttempt,
    RefusedAttempt,
    failure_to_read,
)
from evalledger_host.attempts.local_attempt import prepare_local
from evalledger_host.files import HashedFile
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.recording.credential_search import credential_in, masked_copy, masking_notice
from evalledger_host.recording.recorder import Recorder, SigningHost
from evalledger_host.results.run_results import read_results
from evalledger_host.runs.span_collector import SpanCollector
from evalledger_host.sandbox.bubblewrap import Bubblewrap, find_bubblewrap
from evalledger_host.sandbox.failures import UnsupportedError, failure_from_error
from evalledger_host.sandbox.process import NoSandbox, Workspace
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.errors import BadInputError, UnavailableError
from evalledger_schemas.events import CallFinished, RunnerAnswered

_EVENTS_A_SECOND = 32


def _own_confinement(
    workflow: PinnedWorkflow, environment: HostEnvironment, host: SigningHost
) -> Bubblewrap | NoSandbox:
    """Returns this machine's sandbox, or no confinement if it has none and the workflow allows that."""
    try:
        return find_bubblewrap(environment.private_folders)
    except UnavailableError as error:
        if workflow.version.suite.environment.sandbox == "required":
            remedy = "or set `sandbox: preferred` to run without one"
            raise UnavailableError(error.code, f"{error.message}, {remedy}") from None
        host.progress(
            f"Running without a sandbox, so the suite can reach your files, keys and network: {error.message}"
        )
        return NoSandbox()


def prepare_attempt(
    workflow: PinnedWorkflow,
    workspace: Workspace,
    host: SigningHost,
    environment: HostEnvironment,
    cache: Path,
    sandbox: Bubblewrap | None = None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> PreparedAttempt:
    """Returns an attempt that is ready to run, on this machine or on the remote runner that the workflow names.

    It raises if the machine is unfit or the packages cannot be installed. If the host will not grant what the workflow
    asks for, it returns an attempt that fails at once.

    A worker gives its `sandbox`. Otherwise the workflow says whether it can do without one. A worker also gives
    `is_cancelled`, which stops an install. A command's install is stopped by the signal itself.
    """
    version = workflow.version
    confinement = None
    try:
        if version.suite.runner.remote:
            from evalledger_host.remote_runner.client import prepare_remote

            return prepare_remote(workflow, workspace, host, environment)
        confinement = sandbox or _own_confinement(workflow, environment, host)
        return prepare_local(
            version, host.team, workspace, confinement, environment, cache, host.progress, is_cancelled
        )
    except UnsupportedError as error:
        return RefusedAttempt(version, confinement.isolation if confinement else "none", failure_from_error(error))


@contextmanager
def _call_recorder(recorder: Recorder) -> Iterator[Callable[[list[CallFinished | RunnerAnswered]], None]]:
    """Yields a function that records calls while the suite runs, so that a host that dies leaves its spending logged.

    They are recorded in another thread, because a slow ledger must not keep the suite's limits from being watched. Only
    a few are recorded each second, because signing takes the interpreter from the gateway. The rest follow at the end.
    """
    waiting: deque[CallFinished | RunnerAnswered] = deque()
    done = Event()

    def write() -> None:
        while not done.wait(1):
            if waiting:
                for _ in range(min(len(waiting), _EVENTS_A_SECOND)):
                    recorder.record(waiting.popleft())
                recorder.flush()

    def record_calls(bodies: list[CallFinished | RunnerAnswered]) -> None:
        waiting.extend(bodies)
        if writing.done():
            writing.result()

    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(write)
        try:
            yield record_calls
        finally:
            done.set()
    writing.result()
    for body in waiting:
        recorder.record(body)


def _without_credentials(result: AttemptResult, folder: Path, progress: Callable[[str], None]) -> AttemptResult:
    """Replaces each of the attempt's files that holds a credential with a masked copy, written in `folder`.

    An import that holds one is refused, because its owner can mend the file. An attempt has been paid for and must be
    recorded, so its files are masked without asking. An archive that cannot be searched is dropped.
    """

    def screened(file: HashedFile, copy_name: str) -> HashedFile:
        finding = credential_in(file)
        if finding is None:
            return file
        progress(masking_notice(finding))
        return masked_copy(file, folder / copy_name)

    log = None
    try:
        log = screened(result.log, "log") if result.log else None
        files = [screened(file, f"result-{number}") for number, file in enumerate(result.files)]
    except BadInputError as error:
        return replace(result, log=log, files=[]).with_failure(failure_to_read(error))
    return replace(result, log=log, files=files)


def run_attempt(recorder: Recorder, prepared: PreparedAttempt, is_cancelled: Callable[[], bool]) -> str | None:
    """Runs and records the attempt. Returns why it failed, or what the sandbox may have done to its rows, or None."""
    version = prepared.version
    recorder.start_attempt(prepared.framework_version, prepared.isolation, prepared.subject_mode)
    # The start is durable before the suite runs, so a run cannot be made to vanish by killing it.
    recorder.flush()
    run = recorder.facts.run
    attempt = recorder.state.attempt
    collector = None
    with _call_recorder(recorder) as record_calls, ExitStack() as held:
        context = AttemptContext(run, attempt, is_cancelled, recorder.host.progress, record_calls)
        if live := recorder.live:
            collector = held.enter_context(closing(SpanCollector(live, run_stream(run))))
            context = replace(context, observe=collector.observe, settings=live.settings)
        result = prepared.perform(context)
        if collector:
            collector.close(is_cancelled)

    if result.installed:
        recorder.commit_document("packages", result.installed.model_dump_json().encode())
    with ExitStack() as held:
        result = _without_credentials(result, Path(held.enter_context(TemporaryDirectory())), context.progress)
        if result.log:
            recorder.commit_file("log", result.log)
        results = None
        try:
            if result.files:
                results = held.enter_context(read_results(result.files, version.suite, version.policy.tag_keys))
        except BadInputError as error:
            result = result.with_failure(failure_to_read(error))
        for file in result.files:
            recorder.commit_file("result", file)
        if collector and results:
            for linked in collector.links(attempt, results.rows.traces_by_row()):
                recorder.record(linked)
        is_sandboxed = prepared.isolation == "sandbox"
        failure = failure_of(version, result, results, is_sandboxed)
        advice = None if failure else advice_on_rows(version, result, results, is_sandboxed)
        recorder.end_attempt(failure, result.ending, advice)
        # From here on, a host that takes the run over need not run the suite again.
        recorder.flush()
        if results and may_be_scored(version, failure.cause if failure else None, results):
            recorder.record_rows(results)
    return failure.explanation if failure else advice
