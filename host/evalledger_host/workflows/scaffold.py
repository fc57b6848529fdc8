"""Writes a first workflow and policy for the Inspect suite in a folder. The suite is read, never run."""

import ast
import json
import re
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.runners.inspect import TESTED_VERSION
from evalledger_host.workflows.packing import IGNORE_FILE
from evalledger_host.workflows.resolve import WORKFLOW_FILE
from evalledger_kernel.errors import BadInputError

_GATE_FILE = "gate.yaml"
_NOT_THE_SUITE = (".venv", "venv", "node_modules", "logs")

_WORKFLOW = """\
name: {name}
runner:
  framework: inspect
  version: {version}
  entry: {entry}
  args: [--model, none]  # the sandbox has no network: the task's own solver must answer
  passAt: 1  # the first scorer decides a case: C, true, or a number from this up; `scorer:` names another
  packages: []  # what the suite imports besides Inspect, such as numpy==2.1.3
subject:
  name: {name}
  paths: {paths}  # the agent's own files: changing them leaves the suite's digest alone
environment:
  sandbox: {sandbox}
  timeoutSeconds: 600
# expectCases: 100  # the rows of a whole run; set it if the file has several tasks
gate: gate.yaml
"""
_GATE = """\
name: {name}
rules:
  - passRate: {{min: 1}}  # every planned case; 0.9 would let one in ten fail
"""


@dataclass(frozen=True)
class Scaffold:
    written: list[Path]
    entry: str
    other_entries: list[str]
    subject_paths: list[str]


def _tree(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, OSError):
        return ast.Module([], [])


def _imports(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def _defines_a_task(tree: ast.Module) -> bool:
    decorators = [mark for node in tree.body if isinstance(node, ast.FunctionDef) for mark in node.decorator_list]
    is_task = any(re.match(r"(\w+\.)?task\b", ast.unparse(mark)) for mark in decorators)
    return is_task and "inspect_ai" in _imports(tree)


def _subject_files(entry: Path) -> list[Path]:
    """A guess: the task's neighbours that it imports and that know nothing of Inspect."""
    neighbours = [entry.with_name(f"{name}.py") for name in sorted(_imports(_tree(entry)))]
    return [path for path in neighbours if path.is_file() and "inspect_ai" not in _imports(_tree(path))]


def _task_files(folder: Path) -> list[Path]:
    candidates = [path for depth in range(3) for path in sorted(folder.glob("*/" * depth + "*.py"))]
    return [
        path
        for path in candidates
        if not any(part.startswith(".") or part in _NOT_THE_SUITE for part in path.relative_to(folder).parts)
        and _defines_a_task(_tree(path))
    ]


def scaffold(folder: Path, has_sandbox: bool) -> Scaffold:
    """Leaves alone any file that is already there."""
    if not folder.is_dir():
        raise BadInputError("suite_not_found", f"{folder} is not a folder")
    if (folder / WORKFLOW_FILE).exists():
        raise BadInputError("already_exists", f"{folder / WORKFLOW_FILE} exists; edit it, or remove it first")
    if not (tasks := _task_files(folder)):
        raise BadInputError(
            "suite_not_found",
            f"no Python file in {folder} defines an Inspect @task; for a Promptfoo or DeepEval suite, "
            "run it yourself and record its result with `evalledger import`",
        )
    entry, *others = (path.relative_to(folder).as_posix() for path in tasks)
    paths = [path.relative_to(folder).as_posix() for path in _subject_files(tasks[0])]
    name = re.sub(r"[^\w.-]+", "-", folder.resolve().name).strip("-")[:100] or "suite"
    texts = {
        WORKFLOW_FILE: _WORKFLOW.format(
            name=json.dumps(name, ensure_ascii=False),
            version=TESTED_VERSION,
            entry=json.dumps(entry, ensure_ascii=False),
            paths=json.dumps(paths, ensure_ascii=False),
            sandbox="required" if has_sandbox else "preferred",
        ),
        _GATE_FILE: _GATE.format(name=json.dumps(f"{name}-release", ensure_ascii=False)),
        IGNORE_FILE: "".join(f"/{name}/\n" for name in _NOT_THE_SUITE if (folder / name).is_dir()),
    }
    written = [folder / name for name, text in texts.items() if text and not (folder / name).exists()]
    for path in written:
        path.write_text(texts[path.name], encoding="utf-8")
    return Scaffold(written, entry, others, paths)
