"""Commands that set up and check a workflow: `init`, `validate` and `pack`. None runs a suite or opens the ledger."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalledger._backend.connection import current_home
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import counted, next_step, short_id
from evalledger._cli.options import Gate, Suite
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line, tell
from evalledger_schemas.errors import BadInputError, ProblemsError, UnavailableError

if TYPE_CHECKING:
    from evalledger_host.workflows.resolution import PackedWorkflow
    from evalledger_host.workflows.scaffold import ScaffoldReport

app = CommandSet()


def _ask(question: str) -> str:
    tell(question)
    return sys.stdin.readline()


def _variables(assignments: list[str]) -> dict[str, str]:
    if not all("=" in one for one in assignments):
        raise BadInputError("usage", "give --env a name and a value, as in --env MODEL=gpt-4o-mini")
    return dict(one.split("=", 1) for one in assignments)


def _suite_lines(made: ScaffoldReport) -> list[Line]:
    """Says what `init` decided about the suite's files and packages."""
    workflow, draft = made.workflow, made.workflow.draft
    lines: list[Line] = []
    if (root := workflow.from_folder(draft.root)) != ".":
        lines.append(f"The root is `{root}`, so the suite starts there, and sees only what is under it.")
    paths = ", ".join(map(workflow.from_folder, workflow.subject_paths))
    guess = f"It now has: {paths}" if paths else "None were found."
    lines.append(f"Check that `subject.paths` in evalledger.yaml lists your agent's own files. {guess}")
    if draft.dependencies:
        lines.append(f"Packages come from {', '.join(map(workflow.from_folder, draft.dependencies))}.")
    lines += [f"A dependency file cannot be used: {problem}." for problem in draft.unread_dependencies]
    if draft.packages:
        lines.append(f"Check these packages, which were guessed from the imports: {', '.join(draft.packages)}.")
    if workflow.included:
        lines.append(
            f"Packed whatever the ignore rules say: {', '.join(map(workflow.from_folder, workflow.included))}."
        )
    return lines + [f"Left out {name}: {reason}." for name, reason in made.left_out.items()]


def _variable_lines(made: ScaffoldReport) -> list[Line]:
    """Says what `init` did with each key, variable and host, and what this machine still has to grant."""
    from evalledger_host.providers import PROVIDERS

    names, draft = made.declarations, made.workflow.draft
    lines: list[Line] = []
    if names.secrets:
        lines.append(
            f"Declared as secrets: {', '.join(names.secrets)}. Export them before you run; "
            "the suite gets a placeholder, and never the real value."
        )
    if unset := [name for name in draft.unset_keys if name not in names.secrets]:
        lines.append(f"The code also names {', '.join(unset)}. If the suite needs one, add it to `secrets`.")
    if names.env:
        lines.append(
            f"Set in `env`: {', '.join(names.env)}. Check that none is a secret, since every run records them."
        )
    lines += [f"Left out {name}: {reason}." for name, reason in names.ignored.items()]
    grants = [f"network: {json.dumps(draft.network)}"] if draft.network else []
    if others := [f"{name}: {{url: https://...}}" for name in names.secrets if name not in PROVIDERS]:
        grants.append(f"secrets: {{{', '.join(others)}}}")
    if grants:
        line = f"teams: {{default: {{{', '.join(grants)}}}}}"
        lines.append(f"Before you run, grant what it reaches: put `{line}` in this machine's config.yaml.")
    return lines


@app.command("init")
def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The suite's folder, or the repository's.")] = Path(),
    entry: Annotated[str | None, Option(metavar="PATH", help="The suite's file, or its folder of tests.")] = None,
    framework: Annotated[
        str | None, Option(metavar="NAME", help="promptfoo, inspect, deepeval, pytest, command or dataset.")
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="The model for a suite that names none.")
    ] = None,
    command: Annotated[
        str | None, Option(metavar="TEXT", help="The command that is the suite, or that answers a dataset.")
    ] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A plain variable for the suite.")] = None,
    include: Annotated[
        list[Path] | None,
        Option(metavar="FILE", exists=True, dir_okay=False, help="Pack this file though it looks like a secret."),
    ] = None,
) -> Outcome:
    """Set up a suite: write its evalledger.yaml and gate.yaml."""
    from evalledger_host.runners import RUNNERS
    from evalledger_host.sandbox.bubblewrap import find_bubblewrap
    from evalledger_host.workflows.discovery.choices import Choices
    from evalledger_host.workflows.scaffold import write_scaffold

    sandbox_problem = None
    try:
        find_bubblewrap()
    except UnavailableError as error:
        sandbox_problem = error.message
    included = tuple(path.parent.resolve() / path.name for path in include or ())
    ask = _ask if sys.stdin and sys.stdin.isatty() else None
    choices = Choices(framework, entry, model, (command or "").strip(), _variables(env or []), included, ask)
    made = write_scaffold(folder, choices, has_sandbox=sandbox_problem is None, private=current_home().private)
    draft = made.workflow.draft
    found = draft.survey.suite.framework
    written = [
        os.path.relpath(path) if path.is_absolute() and not folder.is_absolute() else str(path) for path in made.written
    ]
    entry = folder.resolve().name if made.workflow.entry == "." else made.workflow.entry
    lines: list[Line] = [f"Found a suite for {RUNNERS[found].title} in {entry}"]
    lines += [*(f"Wrote {path}" for path in written), *_suite_lines(made), *_variable_lines(made)]
    lines += [[("warning", "yellow"), f": {warning}"] for warning in made.warnings]
    if made.other_suites:
        lines.append("There are other suites. To use one instead, remove evalledger.yaml and run its command:")
        lines += [f"  {line}" for line in made.other_suites]
    if sandbox_problem:
        lines.append(
            f"evalledger.yaml says `sandbox: preferred`, because {sandbox_problem}. Without a sandbox, a suite "
            "can read your files and signing key, and reach the network. Each run records that it had none."
        )
    data = {
        "written": written,
        "framework": found,
        "entry": made.workflow.entry,
        "root": made.workflow.from_folder(draft.root),
        "subjectPaths": list(map(made.workflow.from_folder, made.workflow.subject_paths)),
        "env": list(made.declarations.env),
        "secrets": made.declarations.secrets,
        "network": draft.network,
        "ignoreEnv": list(made.declarations.ignored),
        "leftOut": made.left_out,
        "otherSuites": made.other_suites,
        "sandbox": "preferred" if sandbox_problem else "required",
    }
    return Outcome(data, [*lines, *next_step(f"run {quote(str(folder))}")])


def _resolve(suite: Path, gate: Path | None) -> PackedWorkflow:
    from evalledger_host.workflows.resolution import resolve_workflow

    return resolve_workflow(suite, gate, current_home().private)


def _digests(resolved: PackedWorkflow) -> dict[str, str | None]:
    pinned = resolved.pinned
    return {"workflow": pinned.digest, "suite": pinned.suite, "subject": pinned.subject, "policy": pinned.policy}


def _digest_lines(resolved: PackedWorkflow) -> list[Line]:
    return [
        f"  {name:<9}{digest or 'not identified separately from the suite'}"
        for name, digest in _digests(resolved).items()
    ]


@app.command("validate")
def validate(suite: Suite = Path(), gate: Gate = None) -> Outcome:
    """Check evalledger.yaml and its policy, without running anything."""
    from evalledger_host.workflows.review import review_workflow

    resolved = _resolve(suite, gate)
    found = review_workflow(resolved)
    if problems := [*found.cannot_run, *found.cannot_pass]:
        raise ProblemsError("invalid_workflow" if found.cannot_run else "rule_never_met", problems)
    data = {"name": resolved.workflow.name, **_digests(resolved), "warnings": list(map(asdict, found.warning))}
    lines: list[Line] = [[(resolved.workflow.name, "bold"), " is valid"], *_digest_lines(resolved)]
    lines += [[("warning", "yellow"), f": {warning}"] for warning in found.warning]
    command = f"run {quote(str(suite))}"
    if gate:
        command += f" --gate {quote(str(gate))}"
    return Outcome(data, [*lines, *next_step(command)])


@app.command("pack")
def pack(suite: Suite = Path(), gate: Gate = None) -> Outcome:
    """List the files that a run would see, with their digests."""
    resolved = _resolve(suite, gate)
    for warning in resolved.warnings:
        tell(f"warning: {warning}")
    subject = resolved.pinned.version.subject
    subject_paths = {file.path for file in subject.files} if subject else set()
    files = []
    lines: list[Line] = [[(resolved.workflow.name, "bold"), f" has {counted(len(resolved.files), 'file')}"]]
    for file in resolved.files:
        part = "subject" if file.path in subject_paths else "suite"
        note = " (executable)" if file.executable else ""
        files.append(file.model_dump() | {"part": part})
        lines.append(f"  {part:<9}{short_id(file.digest)}  {file.path}{note}")
    data = {"name": resolved.workflow.name, **_digests(resolved), "files": files}
    return Outcome(data, [*lines, "", *_digest_lines(resolved)])
