"""The identity of a workflow version.

Digests are taken from the stored JSON, not from the models read out of it, so that no later change to a
model can move them.
"""

from dataclasses import dataclass

from evalledger_kernel.canonical import canonical, digest, parse_strict, read_versioned
from evalledger_kernel.errors import RefusedError
from evalledger_schemas.base import Origin
from evalledger_schemas.events import WorkflowValidated
from evalledger_schemas.workflow import WorkflowVersion


@dataclass(frozen=True)
class PinnedWorkflow:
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
        stored = parse_strict(data)
        version = read_versioned(WorkflowVersion, stored)
        return cls(
            data=data,
            version=version,
            digest=digest(data),
            suite=digest(canonical(stored["suite"])),
            subject=digest(canonical(stored["subject"])) if version.subject else None,
            policy=digest(canonical(stored["policy"])),
        )

    def opening(self, name: str, subject_name: str | None, import_key: str | None) -> WorkflowValidated:
        """The first event of a run of this version."""
        suite = self.version.suite
        origin: Origin = "executed" if suite.runner.entry is not None else "imported"
        return WorkflowValidated(
            name=name,
            origin=origin,
            framework=suite.runner.framework,
            suite=self.suite,
            subject=self.subject,
            subject_name=subject_name,
            policy=self.policy,
            expect_cases=suite.expect_cases,
            sandbox_required=origin == "executed" and suite.environment.sandbox == "required",
            import_key=import_key,
        )

    def check_opening(self, body: WorkflowValidated) -> None:
        if body != self.opening(body.name, body.subject_name, body.import_key):
            raise RefusedError("wrong_workflow", "the event does not describe the workflow that it names")
