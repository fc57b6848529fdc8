"""Commands that set up and check a workflow: `init`, `validate` and `pack`. None runs a suite or opens the ledger."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from evalledger._backend.connection import current_home
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import counted, next_step, short_id
from evalledger._cli.options import Gate, Suite
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line, tell
from evalledger_schemas.errors import ProblemsError, UnavailableError

if TYPE_CHECKING:
    from evalledger_host.workflows.resolution import PackedWorkflow
    from evalledger_host.workflows.scaffold import ScaffoldReport

app = CommandSet()


def _variable_lines(made: ScaffoldReport) -> list[Line]:
    """Says what `init` did with each variable in the suite's .env files."""
    names = made.declarations
    lines: list[Line] = []
    if names.secrets:
        lines.append(
            f"Declared as secrets: {', '.join(names.secrets)}. Export them before you run; "
            "the suite gets a placeholder, and never the real value."
        )
    if names.env:
        lines.append(
            f"Copied from .env: {', '.join(names.env)}. Check that none is a secret, since every run records them."
        )
    lines += [f"Left out {name}: {reason}." for name, reason in names.ignored.items()]
    if made.problem:
        lines.append("The .env files were not read, and the suite cannot run until you fix this:")
        lines += made.problem.splitlines()
    return lines


@app.command("init")
def init(folder: Annotated[Path, Argument(metavar="DIR", help="The suite's folder.")] = Path()) -> Outcome:
    """Set up a suite: write its evalledger.yaml and gate.yaml."""
    from evalledger_host.runners import RUNNERS
    from evalledger_host.sandbox.bubblewrap import find_bubblewrap
    from evalledger_host.workflows.scaffold import write_scaffold

    sandbox_problem = None
    try:
        find_bubblewrap()
    except UnavailableError as error:
        sandbox_problem = error.message
    made = write_scaffold(folder, has_sandbox=sandbox_problem is None, private=current_home().private)
    lines: list[Line] = [
        f"Found a suite for {RUNNERS[made.framework].title} in {made.entry}",
        *(f"Wrote {path}" for path in made.written),
    ]
    if made.other_entries:
        lines.append(f"There are also suites in {', '.join(made.other_entries)}; to use one, change `runner`.")
    guess = f"It now has: {', '.join(made.subject_paths)}" if made.subject_paths else "None were found."
    lines.append(f"Check that `subject.paths` in evalledger.yaml lists your agent's own files. {guess}")
    lines += _variable_lines(made)
    if sandbox_problem:
        lines.append(
            f"evalledger.yaml says `sandbox: preferred`, because {sandbox_problem}. Without a sandbox, a suite "
            "can read your files and signing key, and reach the network. Each run records that it had none."
        )
    data = {
        "written": list(map(str, made.written)),
        "framework": made.framework,
        "entry": made.entry,
        "env": list(made.declarations.env),
        "secrets": made.declarations.secrets,
        "ignoreEnv": list(made.declarations.ignored),
        "sandbox": "preferred" if sandbox_problem else "required",
        "problem": made.problem,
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
