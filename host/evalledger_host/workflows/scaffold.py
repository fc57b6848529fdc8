"""Finds the suite in a folder, and writes a first workflow and policy for it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.workflows.env_names import EnvDeclarations, propose_declarations
from evalledger_host.workflows.packing import IGNORE_FILE
from evalledger_host.workflows.projects import CONVENTIONS, DiscoveredSuite
from evalledger_host.workflows.python_code import syntax_tree
from evalledger_host.workflows.resolution import WORKFLOW_FILE, resolve_workflow
from evalledger_schemas.base import Framework
from evalledger_schemas.errors import BadInputError

TESTED_VERSIONS = {framework: one.tested_version for framework, one in CONVENTIONS.items() if one.tested_version}

_GATE_FILE = "gate.yaml"
_NOT_THE_SUITE = (".venv", "venv", "node_modules", "logs")
_WORKFLOW = """\
name: {name}
runner:
  framework: {framework}
  version: {version}
  entry: {entry}
{settings}
subject:
  name: {name}
  paths: {paths}  # the agent's own files: changing them leaves the suite's digest alone
environment:
  sandbox: {sandbox}
  timeoutSeconds: 600
  secrets: {secrets}  # by name, such as OPENAI_API_KEY: the suite gets a handle, never the key
{variables}# expectCases: 100  # the rows of a whole run, where the framework's own count is not what you mean
gate: gate.yaml
"""
_GATE = """\
name: {name}
rules:
  - passRate: {{min: 1}}  # every planned case; 0.9 would let one in ten fail
"""


@dataclass(frozen=True)
class ScaffoldReport:
    """What `init` found and wrote. `problem` says why the suite's `.env` files could not be read, if so."""

    written: list[Path]
    framework: Framework
    entry: str
    other_entries: list[str]
    subject_paths: list[str]
    declarations: EnvDeclarations
    problem: str | None = None


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _suite_at(path: Path) -> DiscoveredSuite | None:
    tree = syntax_tree(path)
    for conventions in CONVENTIONS.values():
        if suite := conventions.find_suite(path, tree):
            return suite
    return None


def _find_suites(folder: Path) -> list[DiscoveredSuite]:
    """Returns the suites in a folder: Inspect's first, then those nearest to the top. Raises if there is none."""
    files = [path for depth in range(3) for path in sorted(folder.glob("*/" * depth + "*")) if path.is_file()]
    candidates = [
        path
        for path in files
        if not any(part.startswith(".") or part in _NOT_THE_SUITE for part in path.relative_to(folder).parts)
    ]
    suites = sorted(filter(None, map(_suite_at, candidates)), key=lambda suite: suite.framework != "inspect")
    if not suites:
        *others, last = [f"no {one.suite_description}" for one in CONVENTIONS.values() if one.suite_description]
        raise BadInputError(
            "suite_not_found",
            f"{folder} has {', '.join(others)} and {last}; for a plain dataset, copy the example in examples/dataset",
        )
    return CONVENTIONS[suites[0].framework].join_suites(suites)


def _ignore_text(folder: Path, suite: DiscoveredSuite) -> str:
    patterns = [f"/{name}/" for name in _NOT_THE_SUITE if (folder / name).is_dir()]
    patterns += CONVENTIONS[suite.framework].ignored_patterns
    return "".join(f"{pattern}\n" for pattern in patterns)


def _variable_lines(declarations: EnvDeclarations) -> str:
    lines = []
    if declarations.env:
        lines.append("  env:  # from the suite's .env, which is never packed; a run is refused if the two differ")
        lines += [f"    {_yaml(name)}: {_yaml(value)}" for name, value in declarations.env.items()]
    if declarations.ignored:
        lines.append("  ignoreEnv:  # in the suite's .env too, but a run does without them")
        lines += [f"    - {_yaml(name)}  # {reason}" for name, reason in declarations.ignored.items()]
    return "".join(f"{line}\n" for line in lines)


def write_scaffold(folder: Path, has_sandbox: bool, private: Sequence[Path]) -> ScaffoldReport:
    """Writes a workflow, a policy and an ignore file for the suite in a folder. It overwrites no file of the user's."""
    if not folder.is_dir():
        raise BadInputError("suite_not_found", f"{folder} is not a folder")
    if (folder / WORKFLOW_FILE).exists():
        raise BadInputError("already_exists", f"{folder / WORKFLOW_FILE} exists; edit it, or remove it first")
    suite, *other_suites = _find_suites(folder)
    entry = suite.entry.relative_to(folder).as_posix()
    others = [other.entry.relative_to(folder).as_posix() for other in other_suites]
    paths = [path.relative_to(folder).as_posix() for path in suite.subject_files if path.is_relative_to(folder)]
    name = re.sub(r"[^\w.-]+", "-", folder.resolve().name).strip("-")[:100] or "suite"

    def workflow_text(declarations: EnvDeclarations) -> str:
        return _WORKFLOW.format(
            name=_yaml(name),
            framework=suite.framework,
            version=TESTED_VERSIONS[suite.framework],
            entry=_yaml(entry),
            settings=CONVENTIONS[suite.framework].runner_template.format(packages=_yaml(suite.packages)),
            paths=_yaml(paths),
            sandbox="required" if has_sandbox else "preferred",
            secrets=_yaml(declarations.secrets),
            variables=_variable_lines(declarations),
        )

    declarations = EnvDeclarations(suite.secrets)
    texts = {
        WORKFLOW_FILE: workflow_text(declarations),
        _GATE_FILE: _GATE.format(name=_yaml(f"{name}-release")),
        IGNORE_FILE: _ignore_text(folder, suite),
    }
    written = [folder / name for name, text in texts.items() if text and not (folder / name).exists()]
    for path in written:
        path.write_text(texts[path.name], encoding="utf-8")
    try:
        declarations = propose_declarations(resolve_workflow(folder, None, private))
    except BadInputError as error:
        return ScaffoldReport(written, suite.framework, entry, others, paths, declarations, error.message)
    (folder / WORKFLOW_FILE).write_text(workflow_text(declarations), encoding="utf-8")
    return ScaffoldReport(written, suite.framework, entry, others, paths, declarations)
