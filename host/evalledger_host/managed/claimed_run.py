"""Makes a run that a worker has claimed, from the suite or the result files that its client uploaded."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from evalledger_host.attempts.attempt_status import may_be_scored
from evalledger_host.attempts.worker_resources import WorkerResources, receive_suite
from evalledger_host.files import HashedFile, hash_file
from evalledger_host.recording.recorder import Recorder, SigningHost
from evalledger_host.results.formats import READER_VERSIONS
from evalledger_host.results.run_results import MAX_FILE_BYTES, read_results
from evalledger_host.runners.installer import InstallCancelledError
from evalledger_host.runs.attempt_recording import prepare_attempt, run_attempt
from evalledger_host.runs.driver import RUN_CANCELLED, RunDriver, RunSource
from evalledger_host.runs.imports import import_attempt
from evalledger_host.sandbox.failures import AttemptFailure, failure_from_error
from evalledger_host.sandbox.process import Workspace
from evalledger_kernel.facts import RunFacts
from evalledger_schemas.api import Claim
from evalledger_schemas.errors import BadInputError, UnavailableError
from evalledger_schemas.operations.host import HostApi
from evalledger_schemas.rows import ImportedFiles


def finish_claimed_run(
    resources: WorkerResources,
    host: SigningHost,
    api: HostApi,
    claim: Claim,
    folder: Path,
    is_cancelled: Callable[[], bool],
) -> RunFacts:
    """Takes a claimed run from wherever its log stands to its seal, working in `folder`."""
    source = _ClaimedRun(resources, api, claim, folder)
    if source.is_import:
        # Any client can upload any file, so reading one must not meet a policy that asks for a more trusted host.
        host = replace(host, scope="developer")
    recorder = Recorder(host, api, claim.run, source.workflow, api.grading)
    recorder.resume(api.events(claim.run))
    return RunDriver(recorder, api, lambda: resources.environment, is_cancelled).finish(source)


@dataclass
class _ClaimedRun(RunSource):
    """Attempts a requested run. What keeps an attempt from starting is recorded as that attempt's failure."""

    resources: WorkerResources
    api: HostApi
    claim: Claim
    folder: Path

    max_attempts = 3

    def __post_init__(self) -> None:
        self.workflow = receive_suite(self.api.suite(self.claim.run), self.claim.workflow, self.folder / "files")
        self._suite = self.workflow.version.suite
        self._tag_keys = self.workflow.version.policy.tag_keys
        self.is_import = self._suite.origin == "imported"

    def open(self, recorder: Recorder) -> None:
        recorder.record(self.claim.request.opening)

    def attempt(self, recorder: Recorder, is_cancelled: Callable[[], bool]) -> None:
        try_attempt = self._import if self.is_import else self._execute
        if failure := try_attempt(recorder, is_cancelled):
            recorder.start_attempt(None, "none" if self.is_import else "sandbox", None)
            recorder.end_attempt(failure)

    def _execute(self, recorder: Recorder, is_cancelled: Callable[[], bool]) -> AttemptFailure | None:
        """Runs the suite and records the attempt, or returns why it could not start."""
        resources = self.resources
        assert resources.sandbox
        workspace = Workspace(self.folder / f"attempt-{recorder.state.attempt + 1}")
        try:
            resources.unpack_runnable(self.workflow, self.folder / "files", workspace.suite)
            prepared = prepare_attempt(
                self.workflow,
                workspace,
                recorder.host,
                resources.environment,
                resources.cache,
                resources.sandbox,
                is_cancelled,
            )
        except InstallCancelledError:
            return RUN_CANCELLED
        except (BadInputError, UnavailableError) as error:
            # On a worker that is stopping, `is_cancelled` raises, which leaves the run to another worker.
            return RUN_CANCELLED if is_cancelled() else failure_from_error(error)
        if is_cancelled():
            return RUN_CANCELLED
        run_attempt(recorder, prepared, is_cancelled)
        return None

    def _import(self, recorder: Recorder, is_cancelled: Callable[[], bool]) -> AttemptFailure | None:
        """Reads the uploaded result files and records the attempt, or returns why it could not start."""
        request = self.claim.request
        assert request.inputs
        listing = b"".join(self.api.content(self.claim.run, request.inputs))
        digests = ImportedFiles.model_validate_json(listing).results
        reader_version = READER_VERSIONS.get(self._suite.runner.framework, 0)
        opening = request.opening
        if self.workflow.import_key(reader_version, digests, opening.name, opening.source) != opening.import_key:
            return AttemptFailure("unsupported", "reader_version", "the worker and the server run different versions")
        with ExitStack() as held:
            try:
                files = self._download(digests)
                results = held.enter_context(read_results(files, self._suite, self._tag_keys))
            except BadInputError as error:
                return AttemptFailure("invalid_input", error.code, error.message)
            if is_cancelled():
                return RUN_CANCELLED
            import_attempt(recorder, files, results, uploaded=True)
        return None

    def resume_rows(self, recorder: Recorder) -> None:
        ended = recorder.facts.ended
        has_failed = recorder.state.phase == "stopped"
        try:
            with read_results(self._download(recorder.result_digests), self._suite, self._tag_keys) as results:
                if may_be_scored(self.workflow.version, ended.cause if ended else None, results):
                    recorder.record_rows(results)
        except BadInputError:
            # A failed attempt may have left files that its own worker could not read either.
            if not has_failed:
                raise

    def _download(self, digests: list[str]) -> list[HashedFile]:
        files = []
        for number, digest in enumerate(digests, 1):
            path = self.folder / f"result-{number}"
            with path.open("wb") as file:
                file.writelines(self.api.content(self.claim.run, digest))
            files.append(hash_file(path, f"result file {number}", MAX_FILE_BYTES))
        if [file.digest for file in files] != digests:
            raise UnavailableError("content_unavailable", "the result files from the ledger do not match their digests")
        return files
