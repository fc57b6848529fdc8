"""Finds what would stop a valid workflow from running or from passing, without running it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from evalledger_host.runners import RUNNERS
from evalledger_host.runners.base import FrameworkRunner, WorkflowIssue
from evalledger_host.runners.dependencies.project import review_dependencies
from evalledger_host.runners.python_runtime import review_requirements
from evalledger_host.workflows.checkouts import job_sources
from evalledger_host.workflows.env_names import env_problems
from evalledger_host.workflows.projects import conventions_of
from evalledger_host.workflows.resolution import PackedWorkflow, resolve_workflow
from evalledger_kernel.gate.policy_review import policy_issues
from evalledger_schemas.base import time_text
from evalledger_schemas.capabilities import Capabilities
from evalledger_schemas.conditions import Condition
from evalledger_schemas.errors import FileProblem, ProblemsError
from evalledger_schemas.policy import MustPass, Provenance
from evalledger_schemas.workflow import EXACT_VERSION, WorkflowVersion

_LOW_LOCAL_PORT = re.compile(r"(127\.[\d.]+|\[::1\]):(\d{1,3}|10[01]\d|102[0-3])")

_POLICY_KEYS = ("rules", "quarantine")


@dataclass
class WorkflowReview:
    """The problems of a workflow, by severity. With `cannot_pass`, a run is recorded but will not pass."""

    cannot_run: list[FileProblem] = field(default_factory=list)
    cannot_pass: list[FileProblem] = field(default_factory=list)
    warning: list[FileProblem] = field(default_factory=list)


def _why_never_met(condition: Condition, version: WorkflowVersion) -> Iterator[str]:
    expected = version.suite.expect_cases
    if isinstance(condition, Provenance):
        if condition.origin == "imported":
            yield "`origin: imported` can never be met: a workflow is executed"
        if condition.subject and version.separate_subject is None:
            yield "`subject: separate` can never be met: the subject has no `command`, `url` or `model`"
    if isinstance(condition, MustPass):
        named = len(set(condition.cases))
        if expected and named > expected:
            yield f"`mustPass` can never be met: it names {named} cases and `expectCases` is {expected}"


def _review_subject(version: WorkflowVersion) -> Iterator[WorkflowIssue]:
    entry = version.suite.runner.entry or ""
    subject = version.separate_subject
    if version.subject and {entry, entry.rpartition("@")[0]} & {file.path for file in version.subject.files}:
        if subject:
            yield WorkflowIssue(
                ("subject", "paths"), "these paths include the entry; a separate subject must not see it"
            )
        else:
            message = "the entry is part of the subject, so a change to its tests will not change the suite's digest"
            yield WorkflowIssue(("subject", "paths"), message, "warning")
    declared = version.suite.subject_capabilities
    if not (subject and (subject.command or subject.url or subject.model)):
        if subject or declared != Capabilities():
            message = "give the subject a `command`, `url` or `model`; otherwise it has what `environment` declares"
            yield WorkflowIssue(("subject",), message)
        return
    if subject.command and (subject.url or subject.model):
        yield WorkflowIssue(("subject", "command"), "a subject is a `command`, or else a `url` or a `model`")
    if len(subject.command) == 1 and " " in subject.command[0]:
        yield WorkflowIssue(
            ("subject", "command"), f"`{subject.command[0]}` is one word; put a comma between its words"
        )
    if not subject.command and (
        subject.packages or subject.env or declared.mounts or declared.network or declared.tools
    ):
        yield WorkflowIssue(
            ("subject",), "`packages`, `env`, `mounts`, `network` and `tools` are for a subject with a `command`"
        )
    if subject.system_prompt and not subject.model:
        yield WorkflowIssue(("subject", "systemPrompt"), "`systemPrompt` is for a subject with a `model`")
    if subject.model and not (subject.url or declared.secrets):
        yield WorkflowIssue(("subject", "model"), "say where the model is: `secrets: [OPENAI_API_KEY]`, or a `url`")
    yield from review_requirements(("subject", "packages"), subject.packages)


def _review_network(version: WorkflowVersion) -> Iterator[WorkflowIssue]:
    for key, declared in (("environment", version.suite.environment), ("subject", version.suite.subject_capabilities)):
        for number, destination in enumerate(declared.network):
            if _LOW_LOCAL_PORT.fullmatch(destination):
                message = f"a sandbox cannot be given {destination}; give the local server's port, from 1024 up"
                yield WorkflowIssue((key, "network", number), message)


def _blocking_issue(version: WorkflowVersion, runner: FrameworkRunner) -> WorkflowIssue | None:
    """Returns an issue with the runner's own settings, which has to be mended before the rest is reviewed."""
    settings = version.suite.runner
    is_left_to_dependencies = settings.version is None and bool(settings.dependencies)
    if runner.package and not is_left_to_dependencies and not EXACT_VERSION.fullmatch(settings.version or ""):
        return WorkflowIssue(("runner",), f"`runner.version` is required: one exact version of {runner.title}")
    if not runner.package and settings.version:
        return WorkflowIssue(("runner", "version"), f"remove `version`: {runner.title} is part of evalledger")
    if settings.framework != "dataset" and settings.conversation:
        return WorkflowIssue(("runner", "conversation"), "`conversation` is for the dataset runner")
    for key, value in (("command", settings.command), ("columns", settings.columns)):
        if value and settings.framework != "command":
            return WorkflowIssue(("runner", key), f"remove `{key}`: it is for `framework: command`")
    suite_paths = {file.path for file in version.suite.files}
    for number, path in enumerate(settings.dependencies):
        if path not in suite_paths:
            message = f"`{path}` is not a file of the suite: it is absent or ignored"
            return WorkflowIssue(("runner", "dependencies", number), message)
    return None if settings.framework == "command" and settings.entry is None else _entry_issue(version)


def _entry_issue(version: WorkflowVersion) -> WorkflowIssue | None:
    settings = version.suite.runner
    conventions = conventions_of(settings.framework)
    entry = settings.entry or "-"
    entry_paths = {entry, entry.rpartition("@")[0]} if conventions.entry_may_name_task else {entry}
    packed = [*version.suite.files, *(version.subject.files if version.subject else [])]
    is_file = any(file.path in entry_paths for file in packed)
    is_folder = conventions.entry_may_be_folder and any(Path(file.path).is_relative_to(entry) for file in packed)
    if entry.startswith("-") or not (is_file or is_folder):
        return WorkflowIssue(
            ("runner", "entry"), f"`{settings.entry}` is not a file of the suite: it is absent or ignored"
        )
    return None


def workflow_issues(version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
    """Yields each issue with a workflow version whose files are in `root`."""
    if (runner := RUNNERS.get(version.suite.runner.framework)) is None:
        message = f"name the suite's own framework ({', '.join(RUNNERS)}), and its remote runner as `remote: NAME`"
        yield WorkflowIssue(("runner", "framework"), message)
    elif issue := _blocking_issue(version, runner):
        yield issue
    else:
        yield from runner.review(version, root)
        yield from review_dependencies(version.suite.runner, root)
        yield from _review_subject(version)
        yield from _review_network(version)
        for number, rule in enumerate(version.policy.rules):
            for why in _why_never_met(rule.condition, version):
                yield WorkflowIssue(("rules", number), why, "cannot_pass")
        for place, message, severity in policy_issues(version.policy, time_text(datetime.now(UTC))):
            yield WorkflowIssue(place, message, severity)


def _rule_order(issue: WorkflowIssue) -> tuple[str | int, ...]:
    """Sorts the workflow's own issues first, and then the policy's by their rule."""
    return issue.place if issue.place[0] in _POLICY_KEYS else ()


def review_workflow(resolved: PackedWorkflow) -> WorkflowReview:
    """Returns the problems of a resolved workflow, each with its file and line."""
    source = resolved.source
    review = WorkflowReview(warning=list(resolved.warnings))
    for place, message, severity in sorted(workflow_issues(resolved.pinned.version, resolved.root), key=_rule_order):
        file = (resolved.policy_source or source) if place[0] in _POLICY_KEYS else source
        getattr(review, severity).append(file.problem(place, message))
    review.cannot_run += env_problems(resolved)
    if resolved.policy_source is None and source.path.with_name("gate.yaml").exists():
        review.warning.append(source.problem((), "gate.yaml is not used until this file says `gate: gate.yaml`"))
    if resolved.policy_source is None and resolved.workflow.grading:
        review.warning.append(source.problem(("grading",), "no policy reads these scores, so they cannot fail the run"))
    return review


def _commit_warnings(resolved: PackedWorkflow) -> list[FileProblem]:
    """Warns in a CI job, where a run is meant to speak for its commit, if it will not."""
    if not (job_sources() and resolved.checkout.doubts):
        return []
    return [resolved.source.problem((), f"this run will speak for no commit: {resolved.checkout.doubts[0]}")]


def resolve_to_run(
    path: Path, gate: Path | None, private: Sequence[Path], copy_to: Path
) -> tuple[PackedWorkflow, list[FileProblem]]:
    """Resolves and reviews a workflow, and returns it with its warnings. Raises if it cannot run."""
    resolved = resolve_workflow(path, gate, private, copy_to)
    review = review_workflow(resolved)
    if review.cannot_run:
        raise ProblemsError("invalid_workflow", review.cannot_run)
    return resolved, [*review.cannot_pass, *review.warning, *_commit_warnings(resolved)]
