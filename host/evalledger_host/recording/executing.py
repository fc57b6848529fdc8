"""Runs a suite once and records what happened.

The attempt's status is the first bad news from three witnesses: the host's own record (a signal, the clock,
a limit), the result files, and the exit code.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from evalledger_host.files import HashedFile, hash_file
from evalledger_host.recording.recorder import Recorder, new_salt
from evalledger_host.results.collect import MAX_FILE_BYTES, Results, read_results
from evalledger_host.runners import RUNNERS
from evalledger_host.runners.base import Runner
from evalledger_host.sandbox.bubblewrap import Bubblewrap, find_bubblewrap
from evalledger_host.sandbox.output import UnsafeOutputError, output_files
from evalledger_host.sandbox.process import Runtime, Unconfined, Workspace
from evalledger_host.sandbox.supervise import Ending, Stop, supervise
from evalledger_host.workflows.resolve import Resolved
from evalledger_kernel.errors import BadInputError, UnavailableError
from evalledger_schemas.rows import InstalledPackages
from evalledger_schemas.workflow import PinnedSuite

_LOG_TAIL_BYTES = 4_000


@dataclass(frozen=True)
class Execution:
    """A suite that is ready to run: pinned, copied, installed and given its confinement."""

    suite: PinnedSuite
    workspace: Workspace
    runner: Runner
    runtime: Runtime
    confinement: Bubblewrap | Unconfined


def prepare_execution(
    resolved: Resolved,
    workspace: Workspace,
    cache: Path,
    private: list[Path],
    progress: Callable[[str], None],
) -> Execution:
    """Records nothing: a machine that cannot run the suite says nothing about the subject."""
    confinement: Bubblewrap | Unconfined
    try:
        confinement = find_bubblewrap(private)
    except UnavailableError as error:
        if resolved.workflow.environment.sandbox == "required":
            remedy = "or set `sandbox: preferred` to run without one"
            raise UnavailableError(error.code, f"{error.message}, {remedy}") from None
        progress(f"Running without a sandbox, so the suite can reach your files, keys and network: {error.message}")
        confinement = Unconfined()
    runner = RUNNERS[resolved.workflow.runner.framework]
    runtime = runner.install(resolved.pinned.version.suite.runner, cache, progress)
    return Execution(resolved.pinned.version.suite, workspace, runner, runtime, confinement)


def _judge(ending: Ending, results: Results | None, trouble: Stop | None) -> Stop | None:
    """None means that the attempt succeeded."""
    if stop := ending.stop or trouble:
        return stop
    if results is None:
        return Stop(
            "missing_evidence",
            "no_result",
            f"the framework exited with {ending.exit_code} and left no result",
        )
    if results.cause == "log_unfinished":
        return Stop("runner_error", results.cause, f"the framework exited with {ending.exit_code} before it finished")
    if results.status != "succeeded":
        return Stop(results.status, results.cause, "the framework's own result says that it did not finish")
    if ending.exit_code != 0:
        return Stop("runner_error", "exit_code", f"the framework exited with {ending.exit_code}")
    return None


def _result_files(execution: Execution) -> list[HashedFile]:
    out = execution.workspace.out
    names = [name for name in output_files(out) if execution.runner.is_result(name)]
    return [hash_file(out / name, name, MAX_FILE_BYTES) for name in names]


def _with_log_tail(stop: Stop, log: HashedFile, sandboxed: bool) -> Stop:
    with log.path.open("rb") as file:
        file.seek(-min(log.size, _LOG_TAIL_BYTES), os.SEEK_END)
        lines = [line.rstrip() for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    if not lines or stop.status == "cancelled":
        return stop
    offline = " (the sandbox has no network)" if sandboxed and any("name resolution" in line for line in lines) else ""
    return replace(stop, explanation="\n".join([f"{stop.explanation}{offline}; its output ends with:", *lines[-15:]]))


def execute(recorder: Recorder, execution: Execution, is_cancelled: Callable[[], bool]) -> str | None:
    """Records one attempt and its rows. Gives the reason, in words, if it did not succeed."""
    suite, workspace = execution.suite, execution.workspace
    runtime, confinement = execution.runtime, execution.confinement
    recorder.start_attempt(suite.runner.version, confinement.isolation, "in_process")
    installed = InstalledPackages(format=1, salt=new_salt(), runtime=runtime.name, packages=runtime.packages)
    recorder.commit_document("packages", installed.model_dump_json().encode())
    # The start is durable before the suite runs, so a run cannot be made to vanish by killing it.
    recorder.flush()

    name, sandboxed = recorder.facts.opened.name, confinement.isolation == "sandbox"
    where = "in the sandbox" if sandboxed else "without a sandbox"
    recorder.host.progress(f"Running {name} with {suite.runner.framework} {suite.runner.version} {where}")
    command = execution.runner.command(suite, confinement.places(workspace, runtime.folder))
    with confinement.start(command, workspace, runtime, suite.environment) as process:
        ending = supervise(process, workspace, suite.environment, is_cancelled, recorder.host.progress)

    log = hash_file(workspace.log, "the runner's log", workspace.log.stat().st_size)
    recorder.commit_file("log", log)
    with ExitStack() as held:
        files, results, trouble = [], None, None
        try:
            if not ending.stop or ending.stop.cause != "output_limit":
                files = _result_files(execution)
            results = held.enter_context(read_results(files, suite)) if files else None
        except UnsafeOutputError as error:
            trouble = Stop("runner_error", "unsafe_output", str(error))
        except BadInputError as error:
            too_large = error.code == "too_large"
            trouble = Stop("resource_exhausted" if too_large else "missing_evidence", error.code, error.message)
        for file in files:
            recorder.commit_file("result", file)
        if stop := _judge(ending, results, trouble):
            stop = _with_log_tail(stop, log, sandboxed)
        recorder.end_attempt(stop, ending)
        # From here on, a host that takes the run over need not run the suite again.
        recorder.flush()
        if results:
            recorder.accept(results)
    return stop.explanation if stop else None
