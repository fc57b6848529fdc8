"""What can be told about a valid workflow without running it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalledger_host.runners import RUNNERS
from evalledger_host.workflows.resolve import Resolved, resolve
from evalledger_kernel.errors import Problem, ProblemsError
from evalledger_schemas.policy import Condition, CostLimit, Mean, MustPass, PassRate, Provenance
from evalledger_schemas.workflow import WorkflowFile


@dataclass
class Review:
    """`cannot_run` stops a run. With `cannot_pass` it may still be recorded, but will not pass."""

    cannot_run: list[Problem] = field(default_factory=list)
    cannot_pass: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def _never_met(condition: Condition, workflow: WorkflowFile) -> Iterator[str]:
    if isinstance(condition, Provenance):
        if condition.origin == "imported":
            yield "`origin: imported` can never be met: a workflow is executed"
        if condition.subject:
            yield "`subject: separate` can never be met: the subject runs in the framework's process"
    if isinstance(condition, MustPass) and (named := len(set(condition.cases))) > (workflow.expect_cases or named):
        yield f"`mustPass` can never be met: it names {named} cases and `expectCases` is {workflow.expect_cases}"
    if isinstance(condition, PassRate | MustPass | Mean) and "--no-score" in workflow.runner.args:
        yield "this rule can never be met: `--no-score` leaves every row unscored"


def review(resolved: Resolved) -> Review:
    workflow, source, found = resolved.workflow, resolved.source, Review()
    if (runner := RUNNERS.get(workflow.runner.framework)) is None:
        message = (
            f"only {', '.join(RUNNERS)} suites can be run; "
            "run this one yourself and record its result with `evalledger import`"
        )
        found.cannot_run.append(source.problem(("runner", "framework"), message))
        return found
    found.cannot_run += [source.problem(*objection) for objection in runner.objections(workflow.runner)]
    if "--no-log-samples" in workflow.runner.args:
        found.cannot_pass.append(source.problem(("runner", "args"), "`--no-log-samples` leaves no row to judge"))

    pinned = resolved.pinned.version
    arguments = " ".join(workflow.runner.args).replace("=", " ").split()
    if {"--limit", "--sample-id"} & set(arguments) and not workflow.expect_cases:
        message = "the cases that this leaves out will count as missing, unless `expectCases` says how many run"
        found.warnings.append(source.problem(("runner", "args"), message))
    model = arguments[arguments.index("--model") + 1] if "--model" in arguments[:-1] else "none"
    if model.partition("/")[0] not in ("none", "mockllm"):
        message = f"the sandbox has no network, so {model} is out of reach; run the suite yourself and import its log"
        found.warnings.append(source.problem(("runner", "args"), message))
    if resolved.policy_source is None and source.path.with_name("gate.yaml").exists():
        found.warnings.append(source.problem((), "gate.yaml is not used until this file says `gate: gate.yaml`"))
    entry = pinned.suite.runner.entry or ""
    if pinned.subject and {entry, entry.rpartition("@")[0]} & {file.path for file in pinned.subject.files}:
        message = "the entry is part of the subject, so a change to its tests will not change the suite's digest"
        found.warnings.append(source.problem(("subject", "paths"), message))
    policy_source = resolved.policy_source or source
    for number, rule in enumerate(pinned.policy.rules):
        place = ("rules", number)
        found.cannot_pass += [policy_source.problem(place, why) for why in _never_met(rule.condition, workflow)]
        if isinstance(rule.condition, CostLimit) and "--model" in arguments and model == "none":
            message = "with `--model none` no row has a price, and `cost` can never be met on an unknown cost"
            found.cannot_pass.append(policy_source.problem(place, message))
    return found


def resolve_to_run(
    path: Path, gate: Path | None, private: Sequence[Path], copy_to: Path
) -> tuple[Resolved, list[Problem]]:
    """With the problems that do not stop a run."""
    found = review(resolved := resolve(path, gate, private, copy_to))
    if found.cannot_run:
        raise ProblemsError("invalid_workflow", found.cannot_run)
    return resolved, [*found.cannot_pass, *found.warnings]
