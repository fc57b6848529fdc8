"""Prepares and records an import: result files that were made elsewhere."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from evalledger_host.files import HashedFile, hash_file
from evalledger_host.recording.credential_search import REDACT_REMEDY, credential_error, credential_in, masked_copy
from evalledger_host.recording.recorder import Recorder
from evalledger_host.results.folders import names_in, results_in_folder
from evalledger_host.results.formats import FORMATS, READER_VERSIONS
from evalledger_host.results.run_results import MAX_FILE_BYTES, RunResults, check_settings, framework_of
from evalledger_host.results.saved_answers.columns import checked_columns
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.workflows.checkouts import import_source
from evalledger_host.workflows.definition_files import read_plan, read_policy
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.base import Framework
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.policy import Policy
from evalledger_schemas.source import Source
from evalledger_schemas.typed import Number, Positive, TypedName
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, ScorerNames, WorkflowVersion


@dataclass(frozen=True)
class ImportSettings:
    """The options of an import, checked and with their files read."""

    policy: Policy
    expect_cases: int | None
    scorers: tuple[str, ...]
    pass_at: str | None
    plan: GradingPlan | None = None
    redact: bool = False
    name: str | None = None
    columns: dict[str, str] = field(default_factory=dict)

    def runner_for(self, framework: Framework) -> PinnedRunner:
        """Returns the settings with which a format's files are read. Raises if one of them would have no effect."""
        # A pinned workflow cannot tell a stated mark of 1 from no mark.
        if self.pass_at == "1" and not self.scorers and not FORMATS[framework].has_default_pass_mark:
            raise BadInputError("usage", "--pass-at 1 needs --scorer NAME, for each score that must reach 1")
        runner = PinnedRunner(
            framework=framework, scorer=self.scorers, pass_at=self.pass_at or "1", columns=self.columns
        )
        check_settings(runner, framework)
        return runner


@dataclass(frozen=True)
class PreparedImport:
    """Result files that are ready to be recorded, with the workflow that stands for their settings.

    `key` is the same for the same bytes under the same settings, `name` and commit. `masked` describes the first
    credential of each file that was replaced by a masked copy.
    """

    files: list[HashedFile]
    workflow: PinnedWorkflow
    key: str
    masked: list[str]
    name: str | None
    source: Source | None


def import_settings(
    gate: Path | None,
    expect_cases: int | None,
    scorer: str | Sequence[str] | None,
    pass_at: str | None,
    plan: Path | None = None,
    redact: bool = False,
    name: str | None = None,
    columns: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
) -> ImportSettings:
    """Checks an import's options, and reads its gate and grading plan. `columns` pairs fields with headers."""
    try:
        expect_cases = TypeAdapter(Positive | None).validate_python(expect_cases)
        scorers = () if scorer is None else tuple(TypeAdapter(ScorerNames).validate_python(scorer))
        pass_at = TypeAdapter(Number | None).validate_python(pass_at)
    except ValidationError:
        raise BadInputError(
            "usage", "--pass-at takes a number such as 0.5, --scorer a scorer's name and --expect-cases a count"
        ) from None
    try:
        name = None if name is None else TypeAdapter(TypedName).validate_python(name.strip())
    except ValidationError:
        raise BadInputError("usage", "--name takes 1 to 128 characters, on one line") from None
    chosen = checked_columns(columns.items() if isinstance(columns, Mapping) else columns or ())
    refuse_secrets({"scorer": list(scorers), "name": name, "columns": list(chosen.values())}, "the import's settings")
    grading_plan = read_plan(plan) if plan else None
    return ImportSettings(read_policy(gate), expect_cases, scorers, pass_at, grading_plan, redact, name, chosen)


def _files_at(path: Path, columns: Mapping[str, str]) -> list[Path]:
    """Returns a file itself, or the result files in a folder."""
    if not path.is_dir():
        return [path]
    return results_in_folder(path, sorted(names_in(path)), str(path), columns)


def _distinct(files: Sequence[HashedFile]) -> list[HashedFile]:
    return list({file.digest: file for file in files}.values())


def prepare_import(paths: Sequence[Path], settings: ImportSettings, scratch: Path) -> PreparedImport:
    """Copies the files to `scratch`, searches them for credentials, and works out their workflow.

    It works from copies so that what is read is what is stored. The same bytes given twice count once.
    """
    paths = [file for path in paths for file in _files_at(path, settings.columns)]
    copies = [hash_file(path, str(path), MAX_FILE_BYTES, scratch / str(number)) for number, path in enumerate(paths)]
    files = _distinct(copies)
    masked = []
    for number, file in enumerate(files):
        if finding := credential_in(file):
            if not settings.redact:
                raise credential_error(finding, REDACT_REMEDY)
            files[number] = masked_copy(file, scratch / f"masked-{number}")
            masked.append(finding)
    files = _distinct(files)
    framework = framework_of(files, settings.columns, settings.scorers)
    runner = settings.runner_for(framework)
    suite = PinnedSuite(origin="imported", runner=runner, expect_cases=settings.expect_cases, grading=settings.plan)
    workflow = PinnedWorkflow.of(WorkflowVersion(format=1, suite=suite, policy=settings.policy))
    source = import_source()
    key = workflow.import_key(READER_VERSIONS[framework], [file.digest for file in files], settings.name, source)
    return PreparedImport(files, workflow, key, masked, settings.name, source)


def import_attempt(
    recorder: Recorder, files: Sequence[HashedFile], results: RunResults, uploaded: bool = False
) -> None:
    """Records the files as one attempt, and their rows. If `uploaded`, the ledger already has the files."""
    recorder.start_attempt(results.framework_version, "none", None)
    for file in files:
        recorder.commit_file("result", file, uploaded)
    failure = AttemptFailure(results.status, results.cause, results.explanation)
    recorder.end_attempt(None if results.status == "succeeded" else failure)
    recorder.record_rows(results)
