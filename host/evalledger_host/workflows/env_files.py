"""Finds and reads the `.env` files that a suite would load without evalledger, and that are not packed with it.

Each framework's own files are in its `ProjectConventions`. A person may start a framework in the root, beside the
workflow or beside the entry, so each of those counts as a working folder.

The suite's code may load more. With python-dotenv, that is the nearest `.env` in or above the file's folder. With
Node's dotenv, it is `.env` in the working folder or beside the file. Any code may also name such a file.

No message quotes a line or a value.
"""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream

from evalledger_host.files import read_input
from evalledger_host.variables import inheritable_variables
from evalledger_host.workflows.projects import conventions_of, is_env_file, nearest_env_file
from evalledger_host.workflows.resolution import PackedWorkflow
from evalledger_schemas.errors import BadInputError, FileProblem, ProblemsError

_MAX_BYTES = 1 << 20
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_REFERENCE = re.compile(r"\$\{([^}:]*)")

_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
_CODE_SUFFIXES = (".py", ".sh", *_NODE_SUFFIXES)
_MAX_CODE_BYTES = 8 << 20
_TEMPLATE = re.compile(r"\.(example|sample|template|tmpl|dist)\b", re.IGNORECASE)
_USES_DOTENV = re.compile(r"dotenv|loadEnvFile|\bdecouple\b")
_NAMED_FILE = re.compile(r"""(?:["'`}]|--env-file[= ]|\bsource |\s\. )([\w./-]{0,200}\.env(?:\.[\w.-]{0,50})?)(?!\w)""")


@dataclass(frozen=True)
class EnvVariable:
    """One variable of a `.env` file. `references` are the variables whose values were put into this one's."""

    name: str
    value: str = field(repr=False)
    file: Path
    line: int
    references: Sequence[str] = ()


def _line_of(binding: Binding) -> int:
    """Returns the line of the name. The parser counts the blank lines before it as part of the binding."""
    text = binding.original.string
    return binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")


def _bindings(path: Path) -> list[Binding]:
    try:
        if not path.is_file():
            raise BadInputError("unreadable_file", "this is not a plain file, so its names cannot be read")
        data = read_input(path, _MAX_BYTES)
        if b"\0" in data:
            raise BadInputError("unreadable_file", "this is not UTF-8 text; save it as that")
    except BadInputError as error:
        raise ProblemsError("invalid_workflow", [FileProblem(str(path), None, error.message)]) from None
    bindings = list(parse_stream(io.StringIO(data.decode("utf-8-sig", errors="replace"), newline=None)))
    unreadable = [one for one in bindings if one.error or (one.key and not _NAME.fullmatch(one.key))]
    if unreadable:
        message = "this line is not NAME=value, with only letters, digits and `_` in the name; mend or remove it"
        raise ProblemsError("invalid_workflow", [FileProblem(str(path), _line_of(one), message) for one in unreadable])
    return bindings


def _as_node_reads(binding: Binding) -> str:
    """Returns the value as Node's dotenv has it: backticks quote, and any `#` outside quotes starts a comment."""
    value, written = binding.value or "", binding.original.string.partition("=")[2].lstrip()
    if written.startswith("`"):
        return written[1:].partition("`")[0]
    return value if written.startswith(("'", '"')) else value.partition("#")[0].strip()


def _read_env_file(path: Path, as_node: bool) -> dict[str, EnvVariable]:
    """Returns the variables by name, as Python's or Node's dotenv would set them. Only Python's expands `${NAME}`."""
    bindings = [binding for binding in _bindings(path) if binding.key and binding.value is not None]
    expanded = resolve_variables(((binding.key or "", binding.value) for binding in bindings), override=True)
    variables = {}
    for binding in bindings:
        name = binding.key or ""
        if as_node:
            variables[name] = EnvVariable(name, _as_node_reads(binding), path, _line_of(binding))
        else:
            references = _REFERENCE.findall(binding.value or "")
            variables[name] = EnvVariable(name, expanded[name] or "", path, _line_of(binding), references)
    return variables


@dataclass(frozen=True)
class LoadedEnv:
    """The variables that one loader would set. `by_subject` is for a subject that is a command of its own."""

    variables: dict[str, EnvVariable]
    by_subject: bool = False


class EnvSearch:
    """The search of one resolved workflow for the `.env` files that its framework and its code load."""

    def __init__(self, resolved: PackedWorkflow) -> None:
        self._resolved = resolved
        self._root = resolved.source_root
        self._runner = resolved.pinned.version.suite.runner
        self._conventions = conventions_of(self._runner.framework)
        self._packed = {self._root / file.path for file in resolved.files if file.path not in resolved.empty_env_files}
        self._entry = self._root / (self._runner.entry or "")
        beside_entry = self._entry if self._entry.is_dir() else self._entry.parent
        self._working_folders = list(dict.fromkeys([self._root, resolved.source.path.parent.resolve(), beside_entry]))

    def required_files(self) -> list[Path]:
        """Returns the files that the suite tells the framework to load."""
        return self._conventions.required_env_files(self._root, self._entry, self._runner.args)

    def _framework_files(self, folder: Path) -> list[Path]:
        def read_values(paths: Iterable[Path]) -> dict[str, str]:
            found = self._read(paths, self._conventions.uses_node_dotenv)
            return {name: variable.value for name, variable in found.items()}

        variables = {**inheritable_variables(), **self._resolved.workflow.environment.env}
        return [*self._conventions.default_env_files(folder, variables, read_values), *self.required_files()]

    def _named_in(self, text: str, folder: Path) -> Iterator[Path]:
        """Finds the files that code names, from its own folder or any above it in the root.

        A name that ends in a dot is completed when the code runs, so every file that it starts counts.
        """
        folders = [parent for parent in (folder, *folder.parents) if parent.is_relative_to(self._root)]
        for name in sorted(set(_NAMED_FILE.findall(text))):
            for path in (
                Path(os.path.normpath(parent / way)) for parent in folders for way in (name, name.lstrip("/"))
            ):
                found = sorted(path.parent.glob(f"{glob.escape(path.name)}*")) if name.endswith(".") else [path]
                yield from (one for one in found if not _TEMPLATE.search(one.name))

    def _files_loaded_by(self, file: Path) -> Iterator[Path]:
        with file.open("rb") as source:
            text = source.read(_MAX_CODE_BYTES).decode("utf-8-sig", errors="replace")
        if _USES_DOTENV.search(text):
            yield from nearest_env_file(file.parent) if file.suffix == ".py" else [file.with_name(".env")]
            yield self._root / ".env"
        yield from self._named_in(text, file.parent)

    def _read(self, paths: Iterable[Path], as_node: bool) -> dict[str, EnvVariable]:
        variables: dict[str, EnvVariable] = {}
        for path in paths:
            if is_env_file(path) and path not in self._packed:
                variables |= _read_env_file(path, as_node)
        return variables

    def _loaded_by_code(self, of_framework: Sequence[Path]) -> Iterator[LoadedEnv]:
        version = self._resolved.pinned.version
        command = version.separate_subject.command if version.separate_subject else []
        subject_files = {self._root / file.path for file in version.subject.files} if version.subject else set()
        found: dict[tuple[Path, bool], bool] = {}
        for file in sorted(path for path in self._packed if path.suffix in _CODE_SUFFIXES):
            by_subject = bool(command) and file in subject_files
            for path in self._files_loaded_by(file):
                found.setdefault((path, by_subject), file.suffix in _NODE_SUFFIXES)
        for path in self._named_in(" ".join(f'"{word}' for word in command), self._root):
            found.setdefault((path, True), command[0] == "node")
        for (path, by_subject), as_node in found.items():
            if by_subject or path not in of_framework:
                yield LoadedEnv(self._read([path], as_node), by_subject)

    def loaded(self) -> list[LoadedEnv]:
        """Reads what each loader would set, the framework first. Raises if a file cannot be read."""
        layers = [self._framework_files(folder) for folder in self._working_folders]
        by_framework = [LoadedEnv(self._read(paths, self._conventions.uses_node_dotenv)) for paths in layers]
        return [*by_framework, *self._loaded_by_code([path for paths in layers for path in paths])]
