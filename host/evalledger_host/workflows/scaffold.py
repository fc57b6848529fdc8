"""Writes a first workflow and policy for the suite in a folder, and keeps them only if the suite can run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalledger_host.runners import deepeval, inspect, promptfoo, pytest
from evalledger_host.workflows.discovery.choices import Choices, choose_suite, listed
from evalledger_host.workflows.discovery.draft import Draft, draft_workflow, subject_paths
from evalledger_host.workflows.discovery.exclusions import (
    Exclusions,
    bulk_to_leave_out,
    ignored_but_needed,
    leave_out_unpackable,
)
from evalledger_host.workflows.discovery.workflow_text import WorkflowText, quoted
from evalledger_host.workflows.env_names import EnvDeclarations, propose_declarations
from evalledger_host.workflows.git_ignores import ignores_above
from evalledger_host.workflows.packing import IGNORE_FILE, Packer
from evalledger_host.workflows.resolution import WORKFLOW_FILE, resolve_workflow
from evalledger_host.workflows.review import review_workflow
from evalledger_schemas.errors import BadInputError, FileProblem, ProblemsError

TESTED_VERSIONS = {
    "promptfoo": promptfoo.TESTED_VERSION,
    "inspect": inspect.TESTED_VERSION,
    "deepeval": deepeval.TESTED_VERSION,
    "pytest": pytest.TESTED_VERSION,
}

_GATE_FILE = "gate.yaml"
_GATE = """\
name: {name}
rules:
  - passRate: {{min: 1}}  # every planned case; 0.9 would let one in ten fail
"""


@dataclass(frozen=True)
class ScaffoldReport:
    """What `init` found and wrote. `other_suites` has the command that sets up each of the others."""

    written: list[Path]
    workflow: WorkflowText
    declarations: EnvDeclarations
    left_out: dict[str, str]
    other_suites: list[str]
    warnings: list[FileProblem]


@dataclass
class _Changes:
    """The files that `init` has written, each with its earlier content, so that all can be undone."""

    before: dict[Path, bytes | None] = field(default_factory=dict)

    def write(self, path: Path, text: str) -> None:
        """Writes a file. What the user had in it stays, above the text."""
        if path.is_symlink():
            raise BadInputError("already_exists", f"{path} is a link; remove it, or put the file itself there")
        try:
            earlier = self.before[path] if path in self.before else path.read_bytes() if path.exists() else None
            path.write_bytes((earlier.rstrip(b"\n") + b"\n" if earlier else b"") + text.encode(errors="replace"))
        except OSError as error:
            raise BadInputError("unwritable_file", f"{path} cannot be written: {error.strerror}") from None
        self.before[path] = earlier

    def undo(self) -> None:
        for path, earlier in self.before.items():
            if earlier is None:
                path.unlink()
            else:
                path.write_bytes(earlier)


def _write_ignores(root: Path, exclusions: Exclusions, changes: _Changes) -> None:
    path = root / IGNORE_FILE
    earlier = changes.before.get(path, path.read_bytes() if path.is_file() else None) or b""
    new = [line for line in exclusions.patterns if line.encode(errors="replace") not in earlier.splitlines()]
    if new:
        changes.write(path, "".join(f"{line}\n" for line in new))


def _pack(draft: Draft, included: Sequence[Path], private: Sequence[Path]) -> tuple[set[Path], list[FileProblem]]:
    """Returns the files that a run would pack, and those that it would refuse."""
    root = draft.root
    git = ignores_above(root, draft.survey.project.folder / WORKFLOW_FILE)
    names = [path.relative_to(root).as_posix() for path in included]
    packer = Packer(root, (), [path.resolve() for path in private], git, names)
    packed = {root / file.path for file in packer.pack() if file.path not in packer.refused}
    return packed, [*packer.problems, *packer.refused.values()]


def _write_reviewed(
    folder: Path, workflow: WorkflowText, private: Sequence[Path], changes: _Changes
) -> tuple[EnvDeclarations, list[FileProblem]]:
    """Writes the workflow with the names in its `.env` files declared, and reviews it as `run` will."""
    drafted = EnvDeclarations(workflow.draft.secrets, workflow.draft.variables)
    changes.write(folder / WORKFLOW_FILE, workflow.render(drafted))
    if not (folder / _GATE_FILE).exists():
        changes.write(folder / _GATE_FILE, _GATE.format(name=quoted(f"{workflow.name}-release")))
    resolved = resolve_workflow(folder, None, private)
    declarations = propose_declarations(resolved, drafted)
    if declarations != drafted:
        changes.write(folder / WORKFLOW_FILE, workflow.render(declarations))
        resolved = resolve_workflow(folder, None, private)
    review = review_workflow(resolved)
    if review.cannot_run:
        raise ProblemsError("invalid_workflow", review.cannot_run)
    return declarations, [*review.cannot_pass, *review.warning]


def _without_workflow_lines(error: ProblemsError, folder: Path) -> ProblemsError:
    """Places each problem of the workflow file at its folder, since that file is not kept."""
    problems = [
        FileProblem(str(folder), None, one.message) if Path(one.file).name == WORKFLOW_FILE else one
        for one in error.problems
    ]
    return ProblemsError(error.code, [*problems, FileProblem(str(folder), None, "nothing was written")])


def write_scaffold(folder: Path, choices: Choices, has_sandbox: bool, private: Sequence[Path]) -> ScaffoldReport:
    """Writes a workflow, a policy and an ignore file for the suite in a folder, or raises and leaves all as it was.

    It overwrites no file of the user's, though it may add lines to their ignore file.
    """
    if not folder.is_dir():
        raise BadInputError("suite_not_found", f"{folder} is not a folder; to name the suite's file, use --entry")
    if (folder / WORKFLOW_FILE).exists():
        raise BadInputError("already_exists", f"{folder / WORKFLOW_FILE} exists; edit it, or remove it first")
    suite, others = choose_suite(folder, choices)
    draft = draft_workflow(suite, folder.resolve(), choices)
    name = re.sub(r"[^\w.-]+", "-", folder.resolve().name).strip("-")[:100] or "suite"
    changes = _Changes()
    try:
        exclusions = bulk_to_leave_out(draft)
        _write_ignores(draft.root, exclusions, changes)
        packed, unpackable = _pack(draft, choices.include, private)
        leave_out_unpackable(draft, unpackable, exclusions)
        _write_ignores(draft.root, exclusions, changes)
        included = [*choices.include, *ignored_but_needed(draft, packed)]
        workflow = WorkflowText(
            draft,
            name,
            TESTED_VERSIONS.get(suite.framework),
            subject_paths(draft, packed.union(included)),
            included,
            has_sandbox,
        )
        declarations, warnings = _write_reviewed(folder, workflow, private, changes)
    except BaseException as error:
        changes.undo()
        if isinstance(error, ProblemsError):
            raise _without_workflow_lines(error, folder) from None
        raise
    written = sorted(changes.before, key=lambda path: path.name == IGNORE_FILE)
    return ScaffoldReport(written, workflow, declarations, exclusions.reasons, listed(folder, others), warnings)
