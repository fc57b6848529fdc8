"""Follows a suite's imports and paths through its project, and tells the application's files from the suite's."""

import ast
import glob
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from evalledger_host.workflows.discovery.model_clients import imports_any, providers_imported
from evalledger_host.workflows.discovery.project import Project, exists, list_folder, normal, text_of
from evalledger_host.workflows.discovery.python_code import (
    Constants,
    Definition,
    imported_names,
    last_name,
    literal_text,
    names_imported_by,
    syntax_tree,
    unconditional_nodes,
)

# What a `tests` file imports is taken for the application. What a `grader` imports stays with the suite.
Side = Literal["tests", "grader", "subject"]

NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", ".jsx")
_FRAMEWORKS = {"pytest", "deepeval", "inspect_ai", "ragas"}
# An application imports these to be traced, which does not make it a part of the suite.
_TRACING = ("deepeval.tracing", "deepeval.integrations", "deepeval.openai", "deepeval.anthropic")
_SUITE_NAME = re.compile(
    r"(^|[_.-])(conftest|tests?|evals?|evaluat\w+|metrics?|scor(ers?|ing)|judges?|graders?|rubrics?|assert\w*|"
    r"datasets?|goldens?|cases|fixtures?|expected|baselines?|benchmarks?)([_.-]|$)"
)
_PROMPT_FILE = re.compile(r"(prompt|skill).*\.(txt|md|j2|jinja2?)$", re.IGNORECASE)
# A line of `[project.scripts]`.
_PROGRAM = re.compile(r"""(?m)^"?([\w.-]+)"? *= *["']([\w.]+):[\w.]+["']""")
_LOOKS_LIKE_PATH = re.compile(r"[^\n\0:<>|]{1,300}")
_WRITES = re.compile(r"write_\w+|to_(csv|json|excel|parquet)|mkdir|makedirs|savefig|FileHandler")
_OPENS = re.compile(r"open|read_\w+|listdir|scandir|walk|glob|join|\w*(Loader|Reader)|add_\w+_file")

_NODE_COMMENT = re.compile(r"(?ms)^\s*//.*?$|^\s*/\*.*?\*/")
_NODE_IMPORT = re.compile(r"""(?:\bfrom|\bimport\s*\(?|\brequire\s*\()\s*["']([^"'\s]+)["']""")
# One quoted text, or several in a row as `path.join` takes them.
_QUOTED = r"""["'`]([^"'`\n]{1,300})["'`]"""
_QUOTED_RUN = re.compile(rf"{_QUOTED}(?:\s*,\s*{_QUOTED})*")
_NODE_BUILT_IN = re.compile(
    r"node:.*|assert|async_hooks|buffer|child_process|crypto|dns|events|fs|https?|http2|module|net|os|path|perf_hooks|"
    r"process|querystring|readline|stream|string_decoder|timers|tls|tty|url|util|v8|vm|worker_threads|zlib"
)


@dataclass
class PythonFile:
    """A Python file that the suite reaches. `used` has only the statements and definitions that it may run.

    A file is late if it is imported only inside a function or a branch of the application.
    """

    path: Path
    side: Side
    constants: Constants
    is_late: bool = False
    used: ast.Module = field(default_factory=lambda: ast.Module([], []))


def _is_skipped_on_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and bool(re.match(r"__name__ ==|(\w+\.)?TYPE_CHECKING", ast.unparse(node.test)))


def _is_registered(node: Definition) -> bool:
    """Says whether a decorator such as `@app.get(...)` may call a definition that no code names."""
    return any(isinstance(one, ast.Call) and isinstance(one.func, ast.Attribute) for one in node.decorator_list)


def _optional_imports(statement: ast.stmt) -> set[ast.AST]:
    attempts = (node for node in ast.walk(statement) if isinstance(node, ast.Try))
    guarded = (node for node in attempts if not any(_gives_up(handler) for handler in node.handlers))
    return {inner for node in guarded for inner in ast.walk(node) if isinstance(inner, ast.Import | ast.ImportFrom)}


def _gives_up(handler: ast.ExceptHandler) -> bool:
    return any(isinstance(node, ast.Raise) or last_name(node) in ("exit", "skip") for node in ast.walk(handler))


def _is_write(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    modes = [literal_text(argument) or "" for argument in (*node.args, *(one.value for one in node.keywords))]
    opens_to_write = last_name(node) == "open" and any(re.fullmatch(r"[wax][bt+]*", mode) for mode in modes)
    return opens_to_write or bool(_WRITES.fullmatch(last_name(node)))


def _spelt_paths(statement: ast.stmt, constants: Constants) -> Iterator[tuple[str, bool]]:
    """Yields each whole text in a statement that may be a path to read, and whether it is opened as it stands."""
    opened: set[ast.AST] = set()
    waiting: list[ast.AST] = [statement]
    while waiting:
        node = waiting.pop()
        if _is_write(node):
            continue
        if (text := constants.value(node)) is not None:
            if node in opened or isinstance(node, ast.Call) or "/" in text or "." in text:
                yield text, node in opened
            continue
        if isinstance(node, ast.Call) and _OPENS.fullmatch(last_name(node)):
            owner = node.func.value if isinstance(node.func, ast.Attribute) else node.func
            is_path_method = last_name(node) in ("read_text", "read_bytes") or constants.value(owner) is not None
            opened.update([owner] if is_path_method else node.args[:1])
            opened.update(one.value for one in node.keywords if one.arg == "file_path")
        waiting += ast.iter_child_nodes(node)


def has_suite_name(path: Path, start: Path) -> bool:
    """Says whether a file, or a folder on the way to it from the suite's, is named like graders or test data."""
    names = path.relative_to(os.path.commonpath([path, start])).parts
    is_among_tests = path.is_relative_to(start) and start.name in ("test", "tests")
    return is_among_tests or any(_SUITE_NAME.search(name.lower()) for name in names)


def _module_files(folder: Path, dotted: str) -> list[Path]:
    """Returns the files that importing a name from a folder would run."""
    files = []
    for name in filter(None, dotted.split(".")):
        folder /= name
        files += [path for path in (folder / "__init__.py", folder.with_suffix(".py")) if exists(path)][:1]
    return files


class Reach:
    """The files of a project that a suite reaches, and the packages that those import.

    `import_folders` must be on Python's path, and `needed_folders` inside the root. The code names each of
    `named_folders`, and may read from it. `working_folders` maps each folder from which the code opens a relative path
    to one such path.
    """

    def __init__(self, project: Project, start: Path) -> None:
        self._project = project
        self._start = start
        self.sides: dict[Path, Side] = {}
        self.python: dict[Path, PythonFile] = {}
        self.scripts: dict[Path, str] = {}
        self.python_imports: set[str] = set()
        self._early_imports: set[str] = set()
        self._is_late = False
        self.node_imports: set[str] = set()
        self.import_folders: list[Path] = []
        self.needed_folders: set[Path] = set()
        self.named_folders: set[Path] = set()
        self._has_unknown_path = False
        self.working_folders: dict[Path, str] = {}
        self._own_path: list[Path] = []
        self._used_names: set[str] = set()
        self._unused: dict[str, list[tuple[PythonFile, ast.stmt]]] = defaultdict(list)
        self._waiting: list[tuple[PythonFile, ast.stmt]] = []

    @property
    def late_imports(self) -> set[str]:
        """The imports that the application makes only on some path through it, other than of model clients."""
        return {name for name in self.python_imports - self._early_imports if not providers_imported([name])}

    def follow(self, path: Path, side: Side, as_script: bool = True) -> None:
        """Adds a file that the framework itself loads, with everything that it reaches.

        A script can import what is beside it. pytest puts the folder above a test's outermost package on the path.
        """
        if path.suffix == ".py":
            homes = (folder for folder in path.parents if as_script or not exists(folder / "__init__.py"))
            self.add_to_path(next(homes, path.parent))
        self._add(path, side, is_started=True)
        if path in self.python and self.sides[path] == "subject" and side != "subject":
            self.sides[path] = side
        if path in self.python:
            for waiting in self._unused.values():
                self._waiting += [one for one in waiting if one[0].path == path]
                waiting[:] = [one for one in waiting if one[0].path != path]
        self._read_waiting()

    def _read_waiting(self) -> None:
        while self._waiting:
            self._read_statement(*self._waiting.pop(0))
        self._is_late = False

    def add_to_path(self, folder: Path) -> None:
        """Notes a folder that the framework or the code itself puts on Python's path."""
        if folder not in self._own_path:
            self._own_path.append(folder)

    def follow_programs(self) -> None:
        """Follows each of the project's own programs that the tests name, as they do to start a server."""
        tests = [file for file in self.python.values() if file.side == "tests"]
        texts = {literal_text(node) for file in tests for node in ast.walk(file.used)}
        for folder in self._project.folders_from(self._start):
            for name, module in _PROGRAM.findall(text_of(folder / "pyproject.toml")):
                files = _module_files(folder, module) or _module_files(folder / "src", module)
                if name in texts and files and files[-1] not in self.sides:
                    self._add(files[-1], "subject", is_started=True)
        self._read_waiting()

    def follow_inline(self, config: Path, code: str) -> None:
        """Follows the imports of Python that is written inside a config."""
        self._has_unknown_path |= "sys.path" in code
        file = PythonFile(config, "grader", Constants(config, ast.Module([], [])))
        self.add_to_path(config.parent)
        for name in re.findall(r"\w+", code):
            self._use(name)
        for name in re.findall(r"(?m)^\s*(?:from|import) ([\w.]+)", code):
            if not self._import(file, name):
                self._add_package(name)
        self._read_waiting()

    def _add(self, path: Path, side: Side, is_started: bool = False) -> None:
        if path in self.sides or not self._project.may_reach(path):
            return
        self.sides[path] = side
        if path.suffix == ".py":
            self._add_python(path, side, is_started)
        elif path.suffix in (*NODE_SUFFIXES, ".sh") and path.is_file():
            self._add_script(path, side)

    def _add_python(self, path: Path, side: Side, is_started: bool) -> None:
        tree = syntax_tree(path)
        if not is_started and side != "grader":
            imported = {name for name in imported_names(tree) if not imports_any([name], _TRACING)}
            is_of_suite = imports_any(imported, _FRAMEWORKS) or (side == "tests" and has_suite_name(path, self._start))
            self.sides[path] = "tests" if is_of_suite else "subject"
        file = self.python[path] = PythonFile(path, self.sides[path], Constants(path, tree), self._is_late)
        for node in tree.body:
            if is_started:
                self._waiting.append((file, node))
            elif isinstance(node, Definition) and node.name not in self._used_names and not _is_registered(node):
                self._unused[node.name].append((file, node))
            elif not _is_skipped_on_import(node):
                self._waiting.append((file, node))

    def _use(self, name: str) -> None:
        """Notes that code which may run has a name in it, so that each definition of that name may run too."""
        self._used_names.add(name)
        self._waiting += self._unused.pop(name, [])

    def _add_package(self, imported: str) -> None:
        self.python_imports.add(imported)
        if not self._is_late:
            self._early_imports.add(imported)

    def _read_statement(self, file: PythonFile, statement: ast.stmt) -> None:
        file.used.body.append(statement)
        optional = _optional_imports(statement)
        nodes = list(ast.walk(statement))
        for node in nodes:
            name = node.name if isinstance(node, ast.alias) and node.asname else last_name(node)
            self._use(name)
            if isinstance(node, ast.Call) and name in ("insert", "append") and "sys.path" in ast.unparse(node.func):
                self._extend_path(file, node)
        always_run = set(unconditional_nodes(statement))
        for node in nodes:
            self._is_late = file.side == "subject" and (file.is_late or node not in always_run)
            if isinstance(node, ast.ImportFrom) and 0 < node.level < len(file.path.parts):
                for alias in node.names:
                    self._add_modules(file, file.path.parents[node.level - 1], f"{node.module or ''}.{alias.name}")
            for name in names_imported_by(node):
                if not self._import(file, name) and node not in optional:
                    self._add_package(name)
        for text, is_opened in _spelt_paths(statement, file.constants):
            self.add_spelt_path(file.path, file.side, text, is_opened)

    def _extend_path(self, file: PythonFile, call: ast.Call) -> None:
        text = file.constants.value(call.args[-1]) if call.args else None
        if text is None:
            self._has_unknown_path = True
            return
        found = (normal(base / text) for base in self._project.folders_from(self._start))
        if folder := next(filter(self._project.may_reach, found), None):
            self.add_to_path(folder)
            if not Path(text).is_absolute() and folder not in self.import_folders:
                self.import_folders.append(folder)

    def _add_modules(self, file: PythonFile, folder: Path, dotted: str) -> bool:
        modules = _module_files(folder, dotted)
        for module in modules:
            self._add(module, file.side)
        return bool(modules)

    def _import(self, file: PythonFile, dotted: str) -> bool:
        """Follows an import, and says whether it is of the standard library or the project."""
        package = dotted.partition(".")[0]
        if package in sys.stdlib_module_names:
            return True
        if package in _FRAMEWORKS:
            return False
        # The inside of a package is not on the path, where its modules would hide libraries of the same name.
        around = [one for one in self._project.folders_from(file.path.parent) if not exists(one / "__init__.py")]
        above = [*self._project.folders_from(self._start), *around]
        folders = [*self._own_path, *above, *(one / "src" for one in above)]
        if self._has_unknown_path and not providers_imported([dotted]):
            folders += self._module_homes.get(package, [])
        for folder in dict.fromkeys(folders):
            # A module such as `llm/openai.py` means the library when it imports its own name.
            if folder / f"{package}.py" != file.path and self._add_modules(file, folder, dotted):
                self.needed_folders.add(folder)
                if folder not in self._own_path and folder not in self.import_folders:
                    self.import_folders.append(folder)
                return True
        return False

    @cached_property
    def _module_homes(self) -> dict[str, list[Path]]:
        """The folders from which each of the project's top-level modules could be imported."""
        homes = defaultdict(list)
        for file in list_folder(self._project.top).files:
            module = file.parent if file.name == "__init__.py" else file
            if file.suffix == ".py" and not exists(module.with_name("__init__.py")):
                homes[module.stem].append(module.parent)
        return homes

    def _matches(self, path: Path) -> list[Path]:
        """Returns what is at a path, or what it matches as a pattern."""
        is_pattern = "*" in path.name and bool(path.suffix) and path.is_relative_to(self._project.limit)
        found = map(Path, glob.glob(str(path), recursive=True)) if is_pattern else [path]  # noqa: PTH207
        return sorted(filter(self._project.may_reach, found))

    def add_spelt_path(self, source: Path, side: Side, text: str, is_opened: bool = False) -> None:
        """Adds what a text in a file names, if it is a path from that file's folder or from one above the suite."""
        if not _LOOKS_LIKE_PATH.fullmatch(text) or text.strip() in (".", "./", "/") or text.startswith("*"):
            return
        above = self._project.folders_from(self._start)
        is_relative = not Path(text).is_absolute()
        bases = [base for base in dict.fromkeys([*above, source.parent]) if self._matches(normal(base / text))]
        for path in self._matches(normal(bases[0] / text)) if bases else ():
            if source.is_relative_to(path) or self._start.is_relative_to(path) or path in self._own_path:
                self.named_folders.add(path if path.is_dir() else path.parent)
                continue
            if is_relative and bases[0] != source.parent:
                self.needed_folders.add(bases[0])
            if is_relative and is_opened and len(bases) == 1 and bases[0] in above:
                self.working_folders.setdefault(bases[0], text)
            is_prompt = _PROMPT_FILE.search("/".join(path.parts[-2:])) and not has_suite_name(path, self._start)
            if side == "tests" and is_prompt and not path.is_relative_to(self._start):
                self._add(path, "subject")
            else:
                self._add(path, "tests" if side == "subject" and has_suite_name(path, self._start) else side)

    def _add_script(self, path: Path, side: Side) -> None:
        text = self.scripts[path] = _NODE_COMMENT.sub("", text_of(path))
        for name in _NODE_IMPORT.findall(text) if path.suffix != ".sh" else ():
            if module := self._node_module(path, name):
                is_application = (
                    side == "tests" and not has_suite_name(module, self._start) and module.suffix != ".json"
                )
                self._add(module, "subject" if is_application else side)
            elif not name.startswith((".", "/", "@/", "~/", "#")):
                package = "/".join(name.split("/")[: 2 if name.startswith("@") else 1])
                if not _NODE_BUILT_IN.fullmatch(package):
                    self.node_imports.add(package)
        spelt = re.findall(r"[\w./-]+", text) if path.suffix == ".sh" else []
        for run in _QUOTED_RUN.finditer(text):
            parts = [re.sub(r"^\$\{\w+\}", "", part).lstrip("/") for part in re.findall(_QUOTED, run[0])]
            parts = [part.partition("${")[0] for part in parts]
            spelt += [*parts, "/".join(parts)]
        for one in dict.fromkeys(spelt):
            if "/" in one or "." in one:
                self.add_spelt_path(path, side, one)

    def _node_module(self, source: Path, name: str) -> Path | None:
        if name.startswith(("@/", "~/")):
            above = self._project.folders_from(source.parent)
            stems = [base / name[2:] for folder in above for base in (folder, folder / "src")]
        else:
            stems = [normal(source.parent / name)] if name.startswith(".") else []
        endings = ["", *NODE_SUFFIXES, ".json", *(f"/index{suffix}" for suffix in NODE_SUFFIXES)]
        spellings = [way for stem in stems for way in (str(stem), str(stem).removesuffix(".js"))]
        paths = (Path(way + ending) for way in spellings for ending in endings)
        return next((path for path in paths if exists(path) and path.is_file()), None)
