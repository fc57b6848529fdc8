"""Takes uploaded suites, result files and bundles, and exports bundles."""

from collections.abc import Iterator
from itertools import count
from typing import BinaryIO

from evalledger_api.operations.decisions import DecisionsHandler
from evalledger_api.operations.export import export_bundle
from evalledger_api.operations.handler import Handler
from evalledger_api.operations.runs import asserted_source, check_plan
from evalledger_ingestion.admission.bundles import publish
from evalledger_ingestion.content.upload import UploadedArchive
from evalledger_ingestion.control import reconciliation, suites
from evalledger_ingestion.control import runs as control
from evalledger_kernel.archive import write_archive
from evalledger_kernel.canonical import digest, parse_strict, read_versioned
from evalledger_kernel.commands.runs import is_reusable_import
from evalledger_kernel.content import SUITE_FILES, run_owner
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.workflow import MAX_RESULT_FILES, MAX_SUITE_BYTES, PinnedWorkflow
from evalledger_schemas.api import MAX_WORKFLOW_BYTES, Accepted, ResolvedWorkflow
from evalledger_schemas.bundle import RESULTS_FOLDER, SUITE_FOLDER, WORKFLOW_FILE
from evalledger_schemas.control import RunRequested
from evalledger_schemas.errors import BadInputError, NotAuthorisedError, RefusedError, VerificationError
from evalledger_schemas.grading import DecisionRequest
from evalledger_schemas.operations.transfers import TransfersApi
from evalledger_schemas.rows import ImportedFiles
from evalledger_schemas.source import Source
from evalledger_schemas.workflow import WorkflowVersion

# Refusals of a bundle that say nothing against its signatures.
_NOT_FORGERIES = (
    "unsupported_protocol",
    "context_missing",
    "needs_permit",
    "evaluator_not_found",
    "method_outdated",
    "clock_ahead",
)
_REMEDIES = {
    "unknown_key": "; an administrator can enrol it with `evalledger host enrol`",
    "key_inactive": "",
    "wrong_team": "; use that team's token, or make the bundle again with EVALLEDGER_TEAM set to this one",
}


def _read_upload(archive: BinaryIO) -> tuple[UploadedArchive, PinnedWorkflow]:
    """Opens an archive, and reads its workflow. Nothing in it is signed, so a refusal is bad input, not a forgery."""
    try:
        upload = UploadedArchive(archive)
        document = parse_strict(upload.document(WORKFLOW_FILE, MAX_WORKFLOW_BYTES))
        refuse_secrets(document, "the workflow")
        return upload, PinnedWorkflow.of(read_versioned(WorkflowVersion, document))
    except RefusedError as error:
        raise BadInputError(error.code, error.message) from None


class TransfersHandler(Handler):
    group = TransfersApi

    def upload_workflow(self, archive: BinaryIO) -> ResolvedWorkflow:
        upload, workflow = _read_upload(archive)
        workflow.check_layout()
        files, named = upload.objects(SUITE_FOLDER), {file.digest for file in workflow.files}
        if stray := files.keys() - named:
            raise BadInputError("invalid_workflow", f"the workflow has no file with the digest {min(stray)}")
        sizes = self._content.sizes(self._team, SUITE_FILES, list(named)) | files
        if sum(sizes.get(file.digest, 0) for file in workflow.files) > MAX_SUITE_BYTES:
            raise BadInputError("too_large", f"a suite may have {MAX_SUITE_BYTES:,} bytes")
        missing = self._store_suite(workflow, upload, list(files))
        return ResolvedWorkflow(
            workflow=workflow.digest,
            suite=workflow.suite,
            subject=workflow.subject,
            policy=workflow.policy,
            missing=missing,
        )

    def _store_suite(self, workflow: PinnedWorkflow, upload: UploadedArchive, files: list[str]) -> list[str]:
        """Stores a suite and returns the files still missing. The version goes first, so no sweep takes its files."""
        digests = suites.digests_of(workflow)
        suites.refuse_blocked_files(self._writer, workflow, digests)
        self._store_workflow(workflow)
        with suites.lock(self._writer):
            suites.retain(self._writer, workflow)
        try:
            suites.allow_reupload(self._writer, files)
            upload.store(self._content, self._team, SUITE_FILES, SUITE_FOLDER, files)
        finally:
            suites.refuse_blocked_files(self._writer, workflow, files)
        readable = suites.readable_files(self._writer, digests)
        return [digest for digest in digests if not readable.get(digest)]

    def request_import(
        self,
        archive: BinaryIO,
        baseline: str | None,
        name: str | None,
        *,
        commit: str | None,
        branch: str | None,
        repository: str | None,
        pull_request: int | None,
    ) -> Accepted:
        """Queues an import. Its id is derived from the files and settings, so asking again, even at once, finds it."""
        upload, workflow = _read_upload(archive)
        suite, results = workflow.version.suite, list(upload.objects(RESULTS_FOLDER))
        reader = self._ledger.reader_versions.get(suite.runner.framework)
        if suite.origin != "imported" or reader is None or workflow.files:
            raise BadInputError("invalid_workflow", "an import's suite has `origin: imported`, a reader and no files")
        if not 0 < len(results) <= MAX_RESULT_FILES:
            raise BadInputError(
                "invalid_request", f"an import has 1 to {MAX_RESULT_FILES:,} files in {RESULTS_FOLDER}/"
            )
        refuse_secrets({"name": name}, "the import's name")
        source = (
            Source(commit=commit, branch=branch, repository=repository, pull_request=pull_request) if commit else None
        )
        source = asserted_source(source)
        check_plan(self._caller, workflow)
        control.check_baseline(self._writer, baseline, workflow.version.policy)
        self._ledger.check_results(archive)
        key = workflow.import_key(reader, results, name, source)
        for number in count():
            run = self._ledger.derive("import", self._team, key, number)[:32]
            state = control.state_of(self._writer, run)
            if state is None:
                break
            earlier = self._run(run)
            # An open run's own decision is still to come, and is against the baseline that it was asked with.
            if is_reusable_import(earlier) and (earlier.sealed or state.baseline == baseline):
                if earlier.sealed:
                    asked = DecisionRequest(policy=workflow.version.policy, baseline=baseline, reuse=True)
                    DecisionsHandler(self._caller).request(run, asked)
                self._caller.position = self._writer.size()
                return Accepted(run_id=run, position=self._caller.position, repeated=True)
        listing = ImportedFiles(format=1, results=results).model_dump_json().encode()
        self._store_workflow(workflow)
        upload.store(self._content, self._team, run_owner(run), RESULTS_FOLDER, results)
        self._content.put(self._team, run_owner(run), [listing])
        body = RunRequested(
            opening=workflow.import_opening(key, name, source), inputs=digest(listing), parent=None, by=self._writer.by
        )
        return self._accepted(run, control.request(self._writer, run, workflow.digest, body, baseline))

    def publish(self, archive: BinaryIO) -> Accepted:
        try:
            accepted = publish(self._ledger.admission, self._team, archive, self._ledger.check_bundle)
        except RefusedError as error:
            if error.code in _NOT_FORGERIES:
                raise BadInputError(error.code, error.message) from None
            family = NotAuthorisedError if error.code in _REMEDIES else VerificationError
            refusal = family(error.code, error.message + _REMEDIES.get(error.code, ""))
            refusal.line = error.line
            raise refusal from None
        reconciliation.reconcile(self._writer, run=accepted.run_id)  # A restore may have lost the run and its erasure.
        self._caller.position = accepted.position
        return accepted

    def export(self, run: str, *, proofs: bool) -> Iterator[bytes]:
        view = self._run(run)
        if not view.sealed:
            raise BadInputError("not_sealed", f"run {view.run_id} is {view.status}; only a sealed run makes a bundle")
        return write_archive(export_bundle(self._caller, view, proofs))
