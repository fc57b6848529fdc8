"""Records result files that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.files import HashedFile, hash_file
from evalledger_host.recording.recorder import Recorder
from evalledger_host.results.collect import MAX_FILE_BYTES, Results, framework_of
from evalledger_host.results.formats import READER_VERSIONS
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.events import AttemptEnded, AttemptStarted
from evalledger_schemas.policy import Policy
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion


@dataclass(frozen=True)
class ImportSettings:
    policy: Policy
    expect_cases: int | None
    scorer: str | None
    pass_at: str


@dataclass(frozen=True)
class Import:
    files: list[HashedFile]
    workflow: PinnedWorkflow
    key: str


def prepare_import(paths: Sequence[Path], settings: ImportSettings, scratch: Path) -> Import:
    """Works from copies, so that what is read is what is kept. The same bytes given twice count once."""
    if folder := next((path for path in paths if path.is_dir()), None):
        raise BadInputError("unreadable_file", f"{folder} is a folder; name one run's files, such as {folder}/*.eval")
    copies = [hash_file(path, str(path), MAX_FILE_BYTES, scratch / str(number)) for number, path in enumerate(paths)]
    files = list({file.digest: file for file in copies}.values())
    framework = framework_of(files)
    if framework != "inspect" and (settings.scorer or settings.pass_at != "1"):
        raise BadInputError("usage", f"--scorer and --pass-at are for Inspect logs; {framework} judges its own rows")
    runner = PinnedRunner(framework=framework, scorer=settings.scorer, pass_at=settings.pass_at)
    suite = PinnedSuite(origin="imported", runner=runner, expect_cases=settings.expect_cases)
    workflow = PinnedWorkflow.of(WorkflowVersion(format=1, suite=suite, policy=settings.policy))
    return Import(files, workflow, workflow.import_key(READER_VERSIONS[framework], [file.digest for file in files]))


def record_import(recorder: Recorder, prepared: Import, results: Results) -> RunFacts:
    recorder.open(f"{prepared.workflow.version.suite.runner.framework}-import", import_key=prepared.key)
    recorder.record(
        AttemptStarted(
            status="started",
            attempt=1,
            framework_version=results.framework_version,
            isolation="none",
            subject_mode=None,
            host_scope=recorder.host.scope,
        )
    )
    for file in prepared.files:
        recorder.commit_file(1, "result", file)
    recorder.record(
        AttemptEnded(status=results.status, attempt=1, cause=results.cause, exit_code=None, duration_ms=None)
    )
    recorder.accept(1, results)
    return recorder.decide_and_seal()
