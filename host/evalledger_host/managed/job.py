"""Takes one claimed run from wherever its log stands to its seal.

Nothing is carried over from an earlier worker but the log and the content that it names. An attempt that was left
open is closed and tried again; any later step is resumed, so no row is recorded twice.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from evalledger_host.attempts.judgment import may_be_scored
from evalledger_host.attempts.machine import Machine
from evalledger_host.attempts.prepare import prepare
from evalledger_host.files import HashedFile, hash_file
from evalledger_host.grading.work import grade_pinned
from evalledger_host.ledger import Dispatch
from evalledger_host.managed.suite import receive_suite, unpack
from evalledger_host.recording.executing import execute
from evalledger_host.recording.importing import import_attempt
from evalledger_host.recording.recorder import Host, Recorder
from evalledger_host.results.collect import MAX_FILE_BYTES, read_results
from evalledger_host.results.formats import READER_VERSIONS
from evalledger_host.sandbox.process import Workspace
from evalledger_host.sandbox.stops import Stop, stop_for
from evalledger_kernel.errors import BadInputError, UnavailableError
from evalledger_kernel.facts import RunFacts
from evalledger_schemas.api import Claim
from evalledger_schemas.rows import ImportedFiles

MAX_ATTEMPTS = 3
# Only what says nothing about the suite or its subject is tried again.
_RETRIED = ("host_lost", "install_failed")
_CANCELLED = Stop("cancelled", "interrupted", "the run was cancelled")


class Job:
    def __init__(
        self,
        machine: Machine,
        host: Host,
        dispatch: Dispatch,
        claim: Claim,
        folder: Path,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._machine, self._dispatch, self._claim = machine, dispatch, claim
        self._folder, self._is_cancelled = folder, is_cancelled
        self._workflow = receive_suite(dispatch.suite(claim.run), claim.workflow, folder / "files")
        self._suite = self._workflow.version.suite
        if self._suite.origin == "imported":
            # Any client can upload any file, so reading one must not meet a policy that asks for a better host.
            host = replace(host, scope="developer")
        self._recorder = Recorder(host, dispatch, claim.run, self._workflow, dispatch.grading)
        self._recorder.resume(dispatch.events(claim.run))

    def finish(self) -> RunFacts:
        recorder = self._recorder
        if recorder.state.phase == "new":
            recorder.record(self._claim.request.opening)
        elif recorder.state.phase == "attempting":
            lost = Stop("runner_error", "host_lost", "its worker was lost, or stopped")
            recorder.end_attempt(_CANCELLED if self._is_cancelled() else lost)
        elif recorder.state.phase in ("succeeded", "stopped", "measuring") and not self._is_due_an_attempt():
            self._resume_measuring()
        while self._is_due_an_attempt():
            if self._suite.origin == "imported":
                self._import()
            else:
                self._execute()
        grade_pinned(recorder, self._machine.authority, self._dispatch, self._is_cancelled)
        return recorder.decide_and_seal()

    def _is_due_an_attempt(self) -> bool:
        state, ended = self._recorder.state, self._recorder.facts.ended
        if state.phase == "stopped" and ended:
            return ended.cause in _RETRIED and state.attempt < MAX_ATTEMPTS
        return state.phase == "validated"

    def _fail_to_start(self, stop: Stop) -> None:
        self._recorder.start_attempt(None, "none" if self._suite.origin == "imported" else "sandbox", None)
        self._recorder.end_attempt(stop)

    def _execute(self) -> None:
        machine, host = self._machine, self._recorder.host
        assert machine.sandbox
        workspace = Workspace(self._folder / f"attempt-{self._recorder.state.attempt + 1}")
        try:
            unpack(self._workflow, self._folder / "files", workspace.suite)
            machine.check_runnable(self._workflow.version, workspace.suite)
            execution = prepare(self._workflow, workspace, host, machine.authority, machine.cache, machine.sandbox)
        except (BadInputError, UnavailableError) as error:
            return self._fail_to_start(stop_for(error))
        if self._is_cancelled():
            return self._fail_to_start(_CANCELLED)
        execute(self._recorder, execution, self._is_cancelled)
        return None

    def _download(self, digests: list[str]) -> list[HashedFile]:
        files = []
        for number, digest in enumerate(digests, 1):
            with (path := self._folder / f"result-{number}").open("wb") as file:
                file.writelines(self._dispatch.content(self._claim.run, digest))
            files.append(hash_file(path, f"result file {number}", MAX_FILE_BYTES))
        if [file.digest for file in files] != digests:
            raise UnavailableError("content_unavailable", "the ledger sent other bytes than the run's result files")
        return files

    def _import(self) -> None:
        request = self._claim.request
        assert request.inputs
        digests = ImportedFiles.model_validate_json(
            b"".join(self._dispatch.content(self._claim.run, request.inputs))
        ).results
        if self._workflow.import_key(READER_VERSIONS.get(self._suite.runner.framework, 0), digests) != (
            request.opening.import_key
        ):
            return self._fail_to_start(
                Stop("unsupported", "reader_version", "the worker's version is not the server's")
            )
        with ExitStack() as held:
            try:
                files = self._download(digests)
                results = held.enter_context(read_results(files, self._suite))
            except BadInputError as error:
                return self._fail_to_start(Stop("invalid_input", error.code, error.message))
            if self._is_cancelled():
                return self._fail_to_start(_CANCELLED)
            return import_attempt(self._recorder, files, results, uploaded=True)

    def _resume_measuring(self) -> None:
        """An attempt that was stopped may have left files that its own worker could not read either."""
        recorder = self._recorder
        ended, is_optional = recorder.facts.ended, recorder.state.phase == "stopped"
        if recorder.state.has_result and not (ended and ended.cause in _RETRIED):
            with (
                suppress(*[BadInputError] * is_optional),
                read_results(self._download(recorder.result_digests), self._suite) as results,
            ):
                if may_be_scored(self._workflow.version, ended.cause if ended else None, results):
                    recorder.accept(results)
