"""Resolves a workflow file to its version. It runs nothing, and reports every problem at once."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from evalledger_host.workflows.checkouts import checkout_source
from evalledger_host.workflows.commit_trees import PackedFolder, UnreadableTreeError
from evalledger_host.workflows.definition_files import parse_without_secrets
from evalledger_host.workflows.git import top_of
from evalledger_host.workflows.git_ignores import ignores_above
from evalledger_host.workflows.packing import Packer, pack_empty
from evalledger_host.workflows.projects import conventions_of
from evalledger_host.yaml_file import D, Place, YamlFile
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.base import Document
from evalledger_schemas.capabilities import Capabilities
from evalledger_schemas.errors import BadInputError, FileProblem, ProblemsError
from evalledger_schemas.events import WorkflowValidated
from evalledger_schemas.policy import Policy, every_case_passes
from evalledger_schemas.source import Source
from evalledger_schemas.workflow import (
    AssertedVersion,
    PackedFile,
    PinnedRunner,
    PinnedSubject,
    PinnedSuite,
    SeparateSubject,
    WorkflowFile,
    WorkflowVersion,
)

_FILE_URL = re.compile(r"file://([^\s\"',\]}]+)")

WORKFLOW_FILE = "evalledger.yaml"

_MOST_DIFFERENCES = 100

_GIT_UNAVAILABLE = "`git ls-files` fails here, so a file that an ignore rule matches is left out even if git tracks it"


def _texts(values: Any) -> Iterator[tuple[int, str]]:
    if isinstance(values, list):
        yield from ((number, value) for number, value in enumerate(values) if isinstance(value, str))


@dataclass
class _PathChecker:
    """Resolves the paths in a workflow file, and reports each bad one to `source`.

    They start at the workflow's own `folder`, and stay in its `root`. `packed` has the paths of the suite's files.
    """

    source: YamlFile
    folder: Path
    root: Path

    def _path_from_root(self, place: Place, text: str, start: Path) -> str | None:
        """Returns a path as seen from the root. One that leaves the root is reported, and gives None."""
        path = Path(os.path.normpath(start / text))
        if Path(text).is_absolute() or not path.is_relative_to(self.root):
            self.source.report(place, f"`{text}` leaves the suite's root; move it inside, or set `root:`")
            return None
        return path.relative_to(self.root).as_posix()

    def entry(self, packed: set[str]) -> str | None:
        """Returns the entry's path from the root, with any `@task` after it, or None if the suite lacks it."""
        text = self.source.get("runner", "entry")
        if not isinstance(text, str):
            return None
        place = ("runner", "entry")
        if (entry := self._path_from_root(place, text, self.folder)) is None:
            return None
        conventions = conventions_of(str(self.source.get("runner", "framework")).lower())
        if conventions.entry_may_be_folder and any(Path(path).is_relative_to(entry) for path in packed):
            return entry
        file = entry if entry in packed else entry.rpartition("@")[0]
        if file not in packed:
            self.source.report(place, f"`{text}` is not a file of the suite: it is absent or ignored")
            return None
        task = entry[len(file) + 1 :]
        if task and task.encode(errors="replace") not in (self.root / file).read_bytes():
            self.source.report(place, f"`{file}` has no task `{task}`")
        if entry.startswith("-"):
            self.source.report(place, f"`{text}` would be read as an option; rename the file")
        if file.endswith((".yaml", ".yml", ".json")) and not conventions.entry_is_data:
            self._check_file_urls(self.root / file)
        return entry

    def dependencies(self, packed: set[str]) -> list[str]:
        """Returns the path from the root of each file under `runner.dependencies`, once and in their order."""
        found = []
        for number, text in _texts(self.source.get("runner", "dependencies")):
            place = ("runner", "dependencies", number)
            if (path := self._path_from_root(place, text, self.folder)) is None:
                continue
            if path not in packed:
                self.source.report(place, f"`{text}` is not a file of the suite: it is absent or ignored")
            found.append(path)
        return list(dict.fromkeys(found))

    def _check_file_urls(self, config: Path) -> None:
        for target in _FILE_URL.findall(config.read_text(encoding="utf-8", errors="replace")):
            self._path_from_root(("runner", "entry"), target, config.parent)

    def check_arguments(self) -> None:
        """Checks that no argument of the runner leaves the root, in which the runner starts.

        An argument may be any text, so only one with a plain `..` counts as a path.
        """
        for number, argument in _texts(self.source.get("runner", "args")):
            value = argument.rpartition("=")[2].removeprefix("file://")
            if ".." in Path(value).parts:
                self._path_from_root(("runner", "args", number), value, self.root)

    def included(self) -> dict[str, Place]:
        """Returns the path from the root of each file under `include`, with its place in the workflow."""
        found: dict[str, Place] = {}
        for number, text in _texts(self.source.get("include")):
            path = None if "\0" in text else self._path_from_root(("include", number), text, self.folder)
            if path is not None:
                found[path] = ("include", number)
        return found

    def check_included(self, included: dict[str, Place], packed: set[str]) -> None:
        """Checks that each file under `include` was packed."""
        for path, place in included.items():
            if path not in packed:
                advice = "name each file by its own path, and no folder, pattern or .env file"
                self.source.report(place, f"`{path}` is not a file that can be packed; {advice}")

    def subject_files(self, packed: set[str]) -> set[str]:
        """Returns the packed files that `subject.paths` matches."""
        chosen: set[str] = set()
        for number, text in _texts(self.source.get("subject", "paths")):
            place = ("subject", "paths", number)
            if (wanted := self._path_from_root(place, text, self.folder)) is not None:
                matches = {path for path in packed if Path(path).is_relative_to(wanted) or fnmatchcase(path, wanted)}
                if not matches:
                    self.source.report(place, f"`{text}` matches no file of the suite: it is absent or ignored")
                chosen |= matches
        return chosen


class Checkout(NamedTuple):
    """The commit that a suite was packed from. `doubts` says why its files are not known to be that commit's."""

    source: Source | None
    doubts: list[str]


@dataclass(frozen=True)
class PackedWorkflow:
    """A workflow file with its suite packed and its version pinned.

    `root` has the packed files, and may be a copy. `source_root` is the folder that they were packed from.
    `empty_env_files` are packed with no content, because the framework needs them to exist.
    """

    workflow: WorkflowFile
    pinned: PinnedWorkflow
    root: Path
    files: list[PackedFile]
    source: YamlFile
    policy_source: YamlFile | None
    source_root: Path
    empty_env_files: set[str]
    warnings: list[FileProblem]
    packed: PackedFolder

    @cached_property
    def checkout(self) -> Checkout:
        """The commit that is checked out, and how the packed files compare with it."""
        outer, inner = sorted([self.source_root, self.packed.definitions[0].parent])
        top = top_of(outer) or top_of(inner)
        source = checkout_source(top)
        if top is None:
            return Checkout(source, ["the suite is in no git repository"])
        if source is None or source.commit is None or source.asserted:
            return Checkout(source, [f"git names no commit in {top}; `git log -1` there says why"])
        try:
            found = list(islice(self.packed.differences(top, source.commit), _MOST_DIFFERENCES))
        except UnreadableTreeError as error:
            return Checkout(source, [str(error)])
        return Checkout(source.model_copy(update={"dirty": bool(found)}), found)

    def opening(self) -> WorkflowValidated:
        """Returns the first event of a run that this machine makes of it."""
        subject = self.workflow.subject
        return self.pinned.opening(self.workflow.name, subject.name if subject else None, None, self.checkout.source)


def _workflow_path(path: Path) -> Path:
    file = path / WORKFLOW_FILE if path.is_dir() else path
    if not path.exists() or (path == file and path.suffix == ".py"):
        raise BadInputError("workflow_not_found", f"{path} is not a suite's folder, nor its {WORKFLOW_FILE}")
    if not file.is_file():
        raise BadInputError("workflow_not_found", f"there is no {file}; `evalledger init` writes one")
    return file


def _named_path(source: YamlFile, key: str) -> Path | None:
    text = source.get(key)
    return source.path.parent / text if isinstance(text, str) and "\0" not in text else None


def _real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _in_real_folder(file: Path) -> Path:
    return _real_path(file.parent) / file.name


def _root(source: YamlFile, folder: Path) -> Path | None:
    root = _real_path(_named_path(source, "root") or folder)
    if root.is_dir() and (folder.is_relative_to(root) or root.is_relative_to(folder)):
        return root
    source.report(("root",), "`root` must be a folder above or below the workflow's own")
    return None


def _own_policy_path(source: YamlFile, folders: Sequence[Path]) -> Path | None:
    if (path := _named_path(source, "gate")) is None:
        return None
    if not any(_real_path(path).is_relative_to(folder) for folder in folders):
        source.report(("gate",), f"`{source.get('gate')}` leaves the suite's root; pass it with --gate")
    elif not path.is_file():
        source.report(("gate",), f"there is no file `{source.get('gate')}`")
    else:
        return path
    return None


def _policies_in(folder: Path) -> list[Path]:
    """Returns the policy files in a folder.

    They all stay out of the suite, so that choosing one with --gate changes no other digest.
    """
    return [path for path in folder.glob("*.y*ml") if path.is_file() and YamlFile(path).is_a(Policy)]


def _env_files_to_empty(workflow: WorkflowFile, root: Path, entry: str, files: Sequence[PackedFile]) -> set[str]:
    """Returns the `.env` files in the root that the framework requires, and that were left out of the suite."""
    named = conventions_of(workflow.runner.framework).required_env_files(root, root / entry, workflow.runner.args)
    inside = {path.relative_to(root).as_posix() for path in named if path.is_relative_to(root)}
    return inside.difference(file.path for file in files)


def _part(model: type[D], whole: Document) -> D:
    """Returns the fields of a document that a narrower model has, as that model."""
    return model.model_validate({name: getattr(whole, name) for name in model.model_fields})


def _pin(
    workflow: WorkflowFile, policy: Policy, runner: PinnedRunner, files: list[PackedFile], subject_paths: set[str]
) -> PinnedWorkflow:
    """Returns the workflow version. The files in `subject_paths` are the subject's, and the others the suite's."""
    subject = None
    capabilities = Capabilities()
    if named := workflow.subject:
        capabilities = _part(Capabilities, named)
        separate = _part(SeparateSubject, named)
        subject = PinnedSubject(
            files=[file for file in files if file.path in subject_paths],
            asserted=AssertedVersion(name=named.name, version=named.version) if named.version else None,
            separate=None if separate == SeparateSubject() else separate,
        )
    suite = PinnedSuite(
        files=[file for file in files if file.path not in subject_paths],
        runner=runner,
        environment=workflow.environment,
        expect_cases=workflow.expect_cases,
        subject_capabilities=capabilities,
        grading=workflow.grading,
    )
    subject = None if subject == PinnedSubject() else subject
    return PinnedWorkflow.of(WorkflowVersion(format=1, suite=suite, subject=subject, policy=policy))


def resolve_workflow(
    path: Path, gate: Path | None, private: Sequence[Path], copy_to: Path | None = None
) -> PackedWorkflow:
    """Reads a workflow, packs its suite and pins its version. Raises with every problem that it finds.

    `gate` replaces the workflow's own policy. Nothing under a `private` folder is packed. `copy_to` receives exactly
    the bytes that were pinned.
    """
    source = YamlFile(_workflow_path(path), allow_null=True)
    workflow = parse_without_secrets(source, WorkflowFile)
    folder = _real_path(source.path.parent)
    runner = workflow.runner if workflow else None
    if runner and conventions_of(runner.framework).needs_version and not (runner.version or runner.dependencies):
        source.report(("runner",), "`runner.version` is required, unless `dependencies` settles it")
    if runner and runner.entry is None and runner.framework != "command":
        source.report(("runner",), "`runner.entry` is required: the file or folder that holds the suite")
    # A pinned workflow cannot tell a stated mark of 1 from no mark, and some formats then hold no score to it.
    states_full_marks = runner and "pass_at" in runner.model_fields_set and runner.pass_at == "1"
    if runner and runner.framework == "command" and states_full_marks and not runner.scorer:
        source.report(("runner", "passAt"), "`passAt: 1` needs `scorer`, with each score that must reach 1")
    root = _root(source, folder)
    own_policy = _own_policy_path(source, [folder, root or folder])
    policy_path = gate or own_policy
    policy_source = YamlFile(policy_path) if policy_path else None
    policy = parse_without_secrets(policy_source, Policy) if policy_source else every_case_passes()

    entry = None
    files, dependencies = [], []
    subject_files, empty_env_files = set(), set()
    packing_problems, warnings = [], []
    if root and source.data is not None:
        left_out = {_in_real_folder(file) for file in (source.path, gate, own_policy, *_policies_in(folder)) if file}
        path_checker = _PathChecker(source, folder, root)
        included = path_checker.included()
        git = ignores_above(root, folder / source.path.name)
        packer = Packer(root, left_out, [_real_path(path) for path in private], git, included)
        files = packer.pack(copy_to)
        packed = {file.path for file in files}
        entry = path_checker.entry(packed)
        dependencies = path_checker.dependencies(packed)
        # They are installed beside the graders, so a change to them is a change to the suite.
        subject_files = path_checker.subject_files(packed).difference(dependencies)
        path_checker.check_arguments()
        path_checker.check_included(included, packed)
        files = [file for file in files if file.path not in packer.refused]
        if workflow and entry and entry not in packer.refused and not source.problems:
            empty_env_files = _env_files_to_empty(workflow, root, entry, files)
        refusals = [problem for name, problem in packer.refused.items() if name not in empty_env_files]
        packing_problems = packer.problems + refusals
        warnings = [
            FileProblem(str(one.top), None, _GIT_UNAVAILABLE) for one in packer.repositories if one.may_be_wrong
        ]

    problems = sorted(source.problems, key=lambda problem: problem.line or 0)
    if policy_source:
        problems += policy_source.problems
    problems += packing_problems
    if problems:
        only_policy = policy_source is not None and problems == policy_source.problems
        raise ProblemsError("invalid_policy" if only_policy else "invalid_workflow", problems)
    assert workflow
    assert policy
    assert root
    files = sorted([*files, *(pack_empty(name, copy_to) for name in empty_env_files)], key=lambda file: file.path)
    pinned_runner = PinnedRunner.model_validate(dict(workflow.runner) | {"entry": entry, "dependencies": dependencies})
    pinned = _pin(workflow, policy, pinned_runner, files, subject_files)
    definitions = [_in_real_folder(file) for file in (source.path, policy_path) if file]
    packed_folder = PackedFolder(root, copy_to or root, files, definitions, left_out, included, empty_env_files)
    return PackedWorkflow(
        workflow, pinned, copy_to or root, files, source, policy_source, root, empty_env_files, warnings, packed_folder
    )
