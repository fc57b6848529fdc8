"""The workflow: `evalledger.yaml` as typed, and the version that pins it.

A pinned document leaves out every field that has its default. A default therefore never changes, and a
field added later does not move an existing digest. Stored documents are read with these models too, so
their checks may be relaxed and never tightened; a new check on typed files belongs to the host.
"""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from evalledger_schemas.base import Digest, Document, Framework, Origin
from evalledger_schemas.capabilities import Budget, Capabilities, Destination, Variable, WebAddress
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import MAX_SCORES
from evalledger_schemas.typed import AnyCase, Number, Positive, Text, TypedName

EXACT_VERSION = re.compile(r"[0-9][0-9A-Za-z.+-]{0,63}")


def _exact_version(text: str) -> str:
    if not EXACT_VERSION.fullmatch(text):
        raise ValueError("write one exact version, such as 0.3.298")
    return text


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _one_spelling(names: object) -> object:
    """Pins one name as itself, and several in order, so that the same choice always has the same digest."""
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return names
    distinct = tuple(sorted(set(names)))
    return distinct[0] if len(distinct) == 1 else distinct or None


ScorerNames = Annotated[
    list[TypedName],
    Field(min_length=1, max_length=MAX_SCORES),
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1}),
]


class RunnerSettings(Document):
    """The framework that runs the suite, and how its scores are read."""

    framework: Annotated[Framework, AnyCase]
    version: Annotated[Text, AfterValidator(_exact_version)] | None = None
    entry: Text | None = Field(default=None, description="The suite's file or folder. Only `command` needs none.")
    args: list[Text] = Field(default=[])
    packages: list[Text] = Field(default=[])
    dependencies: list[Text] = Field(default=[], description="The project's own requirement, project and lock files.")
    python: Text | None = Field(default=None, description="The Python version that the suite needs, such as 3.12.")
    command: list[Text] = Field(default=[], description="The program that the command runner starts.")
    columns: dict[TypedName, Text] = Field(default={}, description="The header that holds each field of a table.")
    scorer: ScorerNames | None = None
    pass_at: Number = "1"
    remote: TypedName | None = None
    conversation: TypedName | None = None


class SeparateSubject(Document):
    """How to ask a subject that is not in the runner's process: a command, an HTTP endpoint or a model."""

    command: list[Text] = Field(default=[])
    packages: list[Text] = Field(default=[])
    env: dict[Variable, Text] = Field(default={})
    url: WebAddress | None = None
    model: TypedName | None = None
    system_prompt: Text | None = None
    concurrency: Annotated[Positive, Field(le=64)] = 4


class SubjectSettings(SeparateSubject, Capabilities):
    """The agent under test: files of the suite's folder, or a version deployed elsewhere."""

    name: TypedName
    paths: list[Text] = Field(default=[])
    version: TypedName | None = None


class Environment(Capabilities):
    """What the runner is given, and its limits."""

    sandbox: Annotated[Literal["required", "preferred"], AnyCase] = "required"
    timeout_seconds: Positive = 600
    memory_mb: Positive = 4096
    max_processes: Positive = 256
    max_output_mb: Positive = 1024
    env: dict[Variable, Text] = Field(default={})
    ignore_env: list[Variable] = Field(
        default=[], description="Names in the suite's .env files that the run does without."
    )
    blocked: list[Destination] = Field(default=[], description="What the suite may try to reach, and does without.")
    budget: Budget = Field(default_factory=Budget)
    call_timeout_seconds: Positive = 300


class WorkflowFile(Document):
    """An `evalledger.yaml`."""

    name: TypedName
    root: Text = "."
    include: list[Text] = Field(
        default=[], description="Files to pack although they are ignored, or look like credential files."
    )
    runner: RunnerSettings
    subject: SubjectSettings | None = None
    environment: Environment = Field(default_factory=Environment)
    expect_cases: Positive | None = None
    grading: GradingPlan | None = None
    gate: Text | None = None


class PackedFile(Document):
    """One file of a suite or a subject, pinned by its digest."""

    path: str
    executable: bool
    digest: Digest


class PinnedRunner(Document):
    """The runner as it is pinned. An import has no version, entry or arguments, only how its files were read."""

    framework: Framework
    version: str | None = None
    entry: str | None = None
    args: list[str] = Field(default=[])
    packages: list[str] = Field(default=[])
    dependencies: list[str] = Field(default=[])
    python: str | None = None
    command: list[str] = Field(default=[])
    columns: dict[str, str] = Field(default={})
    scorer: Annotated[str | tuple[str, ...] | None, BeforeValidator(_one_spelling)] = None
    pass_at: Number = "1"
    remote: str | None = None
    conversation: str | None = None

    @property
    def scorer_names(self) -> tuple[str, ...]:
        """Returns the names of the scores that were chosen to decide a row."""
        return (self.scorer,) if isinstance(self.scorer, str) else self.scorer or ()


class PinnedSuite(Document):
    """The suite as it is pinned: its files, runner, environment and grading plan.

    What the subject may reach belongs here too, so that a change to the agent cannot widen it unnoticed.
    """

    origin: Origin = "executed"
    files: list[PackedFile] = Field(default=[])
    runner: PinnedRunner
    environment: Environment = Field(default_factory=Environment)
    expect_cases: Positive | None = None
    subject_capabilities: Capabilities = Field(default_factory=Capabilities)
    grading: GradingPlan | None = None


class AssertedVersion(Document):
    """The stated version of a subject that is deployed elsewhere. Nothing checks it."""

    name: str
    version: str


class PinnedSubject(Document):
    """The subject as it is pinned: its files or its stated version, and how it is reached."""

    files: list[PackedFile] = Field(default=[])
    asserted: AssertedVersion | None = None
    separate: SeparateSubject | None = None


class WorkflowVersion(Document):
    """A bundle's `workflow.json`. Its digest is the workflow's identity in every event."""

    format: Literal[1]
    suite: PinnedSuite
    subject: PinnedSubject | None = None
    policy: Policy

    @property
    def separate_subject(self) -> SeparateSubject | None:
        return self.subject.separate if self.subject else None

    @property
    def subject_entry(self) -> dict[str, list[str] | str]:
        """Returns the `command` or `url` that reaches the subject. A governed gate approves it with the suite."""
        separate = self.separate_subject or SeparateSubject()
        return separate.model_dump(include={"command", "url"}, exclude_defaults=True)
