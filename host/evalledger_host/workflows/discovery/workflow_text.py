"""Writes a drafted workflow as YAML that a person can read and edit."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.workflows.discovery.draft import Draft
from evalledger_host.workflows.discovery.model_clients import optional_hosts
from evalledger_host.workflows.env_names import EnvDeclarations
from evalledger_host.workflows.projects import CONVENTIONS

_FOR_A_SHELL = re.compile(r"[<>|&;]+|\S*\$\{?[A-Z_]\S*")


def quoted(value: object) -> str:
    """Returns a text or a list as YAML."""
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class WorkflowText:
    """A draft with what packing it showed. A dataset's subject is separate, so its needs go under `subject`."""

    draft: Draft
    name: str
    tested_version: str | None
    subject_paths: Sequence[Path]
    included: Sequence[Path]
    has_sandbox: bool

    def from_folder(self, path: Path) -> str:
        """Returns a path as the workflow file spells it."""
        return os.path.relpath(path, self.draft.survey.project.folder)

    @property
    def entry(self) -> str:
        suite = self.draft.survey.suite
        return self.from_folder(suite.entry) + (f"@{suite.task}" if suite.task else "")

    def _paths(self, paths: Sequence[Path]) -> str:
        return quoted([self.from_folder(path) for path in paths])

    def _command(self) -> str:
        words = self.draft.survey.command
        command = [os.path.relpath(word, self.draft.root) if isinstance(word, Path) else word for word in words]
        if isinstance(words[0], Path):
            command[0] = f"./{command[0]}"
        # Only a shell expands a variable or redirects output.
        if command[0] not in ("sh", "bash") and any(map(_FOR_A_SHELL.fullmatch, command)):
            spelt = (word if _FOR_A_SHELL.fullmatch(word) else shlex.quote(word) for word in command)
            command = ["sh", "-c", " ".join(spelt)]
        return quoted(command)

    def _runner(self) -> Iterator[str]:
        draft, suite = self.draft, self.draft.survey.suite
        yield f"  framework: {suite.framework}"
        if self.tested_version and not draft.names_framework:
            yield f"  version: {self.tested_version}"
        if suite.framework != "command" or suite.entry.is_file():
            yield f"  entry: {quoted(self.entry)}"
        if suite.framework == "command":
            yield f"  command: {self._command()}  # it writes its results to $EVALLEDGER_RESULTS"
        if draft.survey.arguments:
            yield f"  args: {quoted(draft.survey.arguments)}"
        yield from (f"  {line}" for line in CONVENTIONS[suite.framework].runner_lines)
        if draft.dependencies:
            yield f"  dependencies: {self._paths(draft.dependencies)}"
        if suite.framework != "dataset":
            yield f"  packages: {quoted(draft.packages)}  # what else it loads; guessed from its imports"

    def _needs(self, declarations: EnvDeclarations) -> Iterator[str]:
        yield f"  secrets: {quoted(declarations.secrets)}  # by name: the suite gets a handle, never the key"
        if self.draft.network:
            yield f"  network: {quoted(self.draft.network)}"
        if declarations.env:
            yield "  env:  # recorded with every run; one that a .env file sets must have the same value there"
            yield from (f"    {quoted(name)}: {quoted(value)}" for name, value in declarations.env.items())

    def _subject(self, declarations: EnvDeclarations) -> Iterator[str]:
        survey = self.draft.survey
        yield f"  name: {quoted(self.name)}"
        comment = "the agent's own files: changing them leaves the suite's digest alone"
        yield f"  paths: {self._paths(self.subject_paths)}  # {comment}"
        if survey.suite.framework != "dataset":
            return
        if survey.subject_model:
            yield f"  model: {quoted(survey.subject_model)}"
        else:
            yield f"  command: {self._command()}  # reads a question on standard input, and prints its answer"
            yield f"  packages: {quoted(self.draft.packages)}"
        yield from self._needs(declarations)

    def _environment(self, declarations: EnvDeclarations) -> Iterator[str]:
        yield f"  sandbox: {'required' if self.has_sandbox else 'preferred'}"
        yield "  timeoutSeconds: 600"
        if self.draft.survey.suite.framework != "dataset":
            yield from self._needs(declarations)
        reach = self.draft.survey.reach
        if blocked := optional_hosts({*reach.python_imports, *reach.node_imports}).difference(self.draft.network):
            yield f"  blocked: {quoted(sorted(blocked))}  # a library calls it, and works without"
        if declarations.ignored:
            yield "  ignoreEnv:  # in the suite's .env too, but a run does without them"
            yield from (f"    - {quoted(name)}  # {reason}" for name, reason in declarations.ignored.items())

    def render(self, declarations: EnvDeclarations) -> str:
        """Returns the content of the workflow file."""
        lines = [f"name: {quoted(self.name)}"]
        if (root := self.from_folder(self.draft.root)) != ".":
            lines.append(f"root: {quoted(root)}  # the folder that is packed, and in which the suite starts")
        if self.included:
            lines.append(f"include: {self._paths(self.included)}  # the suite reads these; they are packed as they are")
        lines += ["runner:", *self._runner()]
        lines += ["subject:", *self._subject(declarations)]
        lines += ["environment:", *self._environment(declarations)]
        lines.append(
            "# expectCases: 100  # the rows of a whole run, where the framework's own count is not what you mean"
        )
        return "\n".join([*lines, "gate: gate.yaml", ""])
