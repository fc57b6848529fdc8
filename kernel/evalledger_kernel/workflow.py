"""Pins a workflow version and its policy by their digests, checks events against it, and compares versions.

Digests are taken from the stored JSON, not from the models read out of it, so that no later change to a
model can move them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from evalledger_kernel.canonical import canonical, digest, hash_of, parse_strict, read_document
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.events import WorkflowValidated
from evalledger_schemas.passes import PassPlanned
from evalledger_schemas.policy import Policy
from evalledger_schemas.source import Source
from evalledger_schemas.workflow import PackedFile, PinnedSubject, WorkflowVersion

MAX_RESULT_FILES = 1_000
MAX_SUITE_FILES = 50_000
MAX_SUITE_BYTES = 2 << 30
MAX_SUITE_DEPTH = 100
_MAX_PATH_BYTES = 2_048
_MAX_NAME_BYTES = 255


def policy_bytes(policy: Policy) -> bytes:
    """Returns a policy's canonical bytes, whose digest is the one that it has in a workflow version."""
    return canonical(policy.model_dump(exclude_defaults=True))


def read_policy(data: bytes, name: str) -> Policy:
    """Parses a stored policy, after checking that its digest is `name`."""
    if digest(data) != name:
        raise RefusedError("artifact_altered", f"what is stored as policy {name} is not that policy")
    try:
        return read_document(Policy, parse_strict(data))
    except RefusedError as error:
        raise RefusedError("unsupported_protocol", f"the policy needs a newer evalledger ({error.message})") from None


@dataclass(frozen=True)
class PinnedWorkflow:
    """A workflow version with its exact bytes, its digest, and the digests of its suite, subject and policy."""

    data: bytes
    version: WorkflowVersion
    digest: str
    suite: str
    subject: str | None
    policy: str

    @classmethod
    def of(cls, version: WorkflowVersion) -> "PinnedWorkflow":
        return cls.read(canonical(version.model_dump(exclude_defaults=True)))

    @classmethod
    def read(cls, data: bytes) -> "PinnedWorkflow":
        """Parses stored bytes. A trusted event names them by digest, so an unknown field means a newer version."""
        stored = parse_strict(data)
        try:
            version = read_document(WorkflowVersion, stored)
        except RefusedError as error:
            message = f"the workflow version needs a newer evalledger ({error.message})"
            raise RefusedError("unsupported_protocol", message) from None
        return cls(
            data=data,
            version=version,
            digest=digest(data),
            suite=hash_of(stored["suite"]),
            subject=hash_of(stored["subject"]) if version.subject else None,
            policy=hash_of(stored["policy"]),
        )

    @property
    def files(self) -> list[PackedFile]:
        return [*self.version.suite.files, *(self.version.subject.files if self.version.subject else [])]

    def check_layout(self) -> None:
        """Checks that an untrusted list of files can be written inside one folder, and nowhere else."""
        if len(self.files) > MAX_SUITE_FILES:
            raise BadInputError("too_large", f"a suite may have {MAX_SUITE_FILES:,} files")
        previous: list[bytes] = []
        for names in sorted(file.path.encode().split(b"/") for file in self.files):
            path = b"/".join(names)
            if (
                len(path) > _MAX_PATH_BYTES
                or len(names) > MAX_SUITE_DEPTH + 1
                or any(name in (b"", b".", b"..") or len(name) > _MAX_NAME_BYTES for name in names)
            ):
                raise BadInputError("invalid_workflow", f"`{path.decode()[:200]}` is not a plain path in the suite")
            if previous and names[: len(previous)] == previous:
                raise BadInputError("invalid_workflow", f"`{path.decode()[:200]}` collides with another file")
            previous = names

    def opening(
        self, name: str, subject_name: str | None, import_key: str | None, source: Source | None = None
    ) -> WorkflowValidated:
        """Returns the first event of a run of this version."""
        suite = self.version.suite
        return WorkflowValidated(
            name=name,
            origin=suite.origin,
            framework=suite.runner.framework,
            suite=self.suite,
            subject=self.subject,
            subject_name=subject_name,
            policy=self.policy,
            expect_cases=suite.expect_cases,
            sandbox_required=suite.origin == "executed" and suite.environment.sandbox == "required",
            import_key=import_key,
            source=source,
        )

    @property
    def _default_import_name(self) -> str:
        return f"{self.version.suite.runner.framework}-import"

    def import_opening(
        self, import_key: str, name: str | None = None, source: Source | None = None
    ) -> WorkflowValidated:
        return self.opening(name or self._default_import_name, None, import_key, source)

    def import_key(
        self, reader_version: int, results: Iterable[str], name: str | None = None, source: Source | None = None
    ) -> str:
        """Returns the key that identifies an import, whatever its files' names and order.

        A run cannot be renamed, so the same files under another run's name, or at another commit, are another import.
        """
        named = {} if name in (None, self._default_import_name) else {"name": name}
        named |= {"commit": source.commit} if source and source.commit else {}
        return hash_of({"workflow": self.digest, "readerVersion": reader_version, "results": sorted(results), **named})

    def check_opening(self, body: WorkflowValidated) -> None:
        """Checks that a run's first event describes this version."""
        if body != self.opening(body.name, body.subject_name, body.import_key, body.source):
            raise RefusedError("wrong_workflow", "the event does not describe the workflow that it names")

    def check_plan(self, body: PassPlanned) -> None:
        """Checks that a run's first grading pass follows the plan that this version pins."""
        plan = self.version.suite.grading
        pinned = [(one.evaluator_id, one.version, one.evidence_from) for one in (plan.stages if plan else [])]
        found = [(one.evaluator.evaluator_id, one.evaluator.version, one.evidence_from) for one in body.stages]
        is_enriched = body.stages[0].role == "enrichment"
        if not plan or found != pinned or is_enriched != bool(plan.enrichment) or body.carried_from:
            raise RefusedError("wrong_workflow", "the pass does not follow the plan that the workflow pins")


def _files(version: WorkflowVersion) -> dict[str, tuple[str, bool, bool]]:
    """Gives each path's digest, whether it is executable, and whether it is the subject's."""
    subject = version.subject or PinnedSubject()
    files = {file.path: (file.digest, file.executable, False) for file in version.suite.files}
    return files | {file.path: (file.digest, file.executable, True) for file in subject.files}


def _settings(version: WorkflowVersion) -> dict[str, Any]:
    """Gives each setting by the key that it has in a workflow file."""
    suite, subject = version.suite.model_dump(), version.subject or PinnedSubject()
    sections = {
        "runner": suite["runner"],
        "environment": suite["environment"],
        "subject": {
            **suite["subjectCapabilities"],
            **(subject.separate.model_dump(exclude_defaults=True) if subject.separate else {}),
            "version": subject.asserted,
        },
    }
    settings = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    return settings | {key: suite[key] for key in ("origin", "expectCases", "grading")}


def differences(tested: WorkflowVersion, other: WorkflowVersion) -> Iterator[str]:
    """Yields a phrase for each file and each setting that differs. The policy is not compared."""
    before, after = _files(tested), _files(other)
    for path in sorted(before.keys() | after.keys()):
        if path not in before:
            yield f"{path} was added"
        elif path not in after:
            yield f"{path} was removed"
        elif before[path][:2] != after[path][:2]:
            yield f"{path} was changed"
        elif before[path] != after[path]:
            yield f"{path} was moved into or out of `subject.paths`"
    old_settings, new_settings = _settings(tested), _settings(other)
    for key in sorted(old_settings.keys() | new_settings.keys()):
        if old_settings.get(key) != new_settings.get(key):
            yield f"`{key}` was changed"
