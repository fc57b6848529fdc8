"""Decides what a new workflow leaves out of its suite and what it takes in, so that the suite can be packed."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalledger_host.workflows.discovery.draft import Draft
from evalledger_host.workflows.discovery.project import list_folder
from evalledger_host.workflows.packing import credential_problem
from evalledger_host.workflows.projects import CONVENTIONS
from evalledger_kernel.workflow import MAX_SUITE_BYTES, MAX_SUITE_FILES
from evalledger_schemas.errors import FileProblem, ProblemsError

# Every run copies and hashes the suite, so its bulk is left out well before the limits, if nothing reads it.
_LARGE_BYTES = MAX_SUITE_BYTES // 20
_MANY_FILES = MAX_SUITE_FILES // 10


@dataclass
class Exclusions:
    """The lines for the ignore file, and why each file or folder of the user's own is among them."""

    patterns: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, reason: str | None = None) -> None:
        self.patterns.append("/" + re.sub(r"([\\*?\[\] ])", r"\\\1", name))
        if reason:
            self.reasons[name] = reason


def bulk_to_leave_out(draft: Draft) -> Exclusions:
    """Leaves out what tools made, the frameworks' logs, and large folders and files that the suite does not reach."""
    root, suite = draft.root, draft.survey.suite
    exclusions = Exclusions(list(CONVENTIONS[suite.framework].ignored_patterns))
    listing = list_folder(root)
    logs = {file.parent for file in listing.files if file.suffix == ".eval" and file.parent.name == "logs"}
    holding_needed = {folder for path in draft.needed for folder in (path, *path.parents)}
    for folder in sorted({*listing.generated, *logs, *root.glob("logs/")} - holding_needed):
        if f"{folder.name}/" not in exclusions.patterns:
            exclusions.add(f"{folder.relative_to(root).as_posix()}/")
    sizes: Counter[Path] = Counter()
    counts: Counter[Path] = Counter()
    for file in listing.files:
        apart = [path for path in (file, *file.parents) if path not in holding_needed and path.is_relative_to(root)]
        if apart and draft.needed.isdisjoint(file.parents) and not file.is_relative_to(suite.entry):
            sizes[apart[-1]] += file.stat().st_size
            counts[apart[-1]] += 1
    for path in sorted(sizes):
        if sizes[path] > _LARGE_BYTES or counts[path] > _MANY_FILES:
            exclusions.add(path.relative_to(root).as_posix(), "it is large, and the suite does not seem to read it")
    return exclusions


def leave_out_unpackable(draft: Draft, problems: Sequence[FileProblem], exclusions: Exclusions) -> None:
    """Leaves out each file that cannot be packed. Raises if the suite reads one of them."""
    fatal = []
    for problem in problems:
        path = draft.root / problem.file
        reason = problem.message.partition(";")[0]
        is_in_needed_folder = problem.line and not draft.needed.isdisjoint(path.parents)
        if any(needed.is_relative_to(path) for needed in draft.needed) or is_in_needed_folder:
            remedy = "copy it into the project" if path.is_symlink() else "if it is no secret, give it to --include"
            fatal.append(FileProblem(str(path), problem.line, f"{reason}, and the suite needs it; {remedy}"))
        else:
            exclusions.add(problem.file, reason)
    if fatal:
        raise ProblemsError("invalid_workflow", fatal)


def ignored_but_needed(draft: Draft, packed: Collection[Path]) -> list[Path]:
    """Returns the files that the suite reads and that an ignore rule leaves out. Raises if one may hold a secret."""
    files = sorted(path for path in draft.needed if path not in packed and path.is_file())
    problems = [credential_problem(path.relative_to(draft.root).as_posix(), path, path) for path in files]
    leave_out_unpackable(draft, list(filter(None, problems)), Exclusions())
    return files
