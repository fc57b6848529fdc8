"""Reads Python without running it: its imports, its calls, and the paths and addresses that it spells out."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from evalledger_host.workflows.discovery.project import normal, text_of

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_SAME_PATH = ("Path", "str", "abspath", "realpath", "normpath", "fspath", "resolve", "absolute", "as_posix")
_MAX_STEPS = 20
# A line at the margin, with its decorators and the lines that continue it.
_TOP_LEVEL = re.compile(r"(?m)^(?:@.*\n)*\w.*(?:\n(?![\w@]).*)*")


def _statements(code: str) -> list[ast.stmt] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError):
        return None


def syntax_tree(path: Path) -> ast.Module:
    """Parses a Python file. Any other file gives an empty module.

    The project's Python may be newer than ours, so a statement that cannot be parsed is skipped.
    """
    code = text_of(path) if path.suffix == ".py" else ""
    statements = _statements(code)
    if statements is None:
        statements = [one for part in _TOP_LEVEL.findall(code) for one in _statements(part) or ()]
    return ast.Module(statements, [])


def names_imported_by(node: ast.AST) -> list[str]:
    """Returns the dotted names that one statement or call imports, unless it is relative or no import."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [f"{node.module}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Call) and last_name(node) in ("import_module", "importorskip") and node.args:
        return re.findall(r"^\w[\w.]*$", literal_text(node.args[0]) or "")
    return []


def imported_names(tree: ast.AST) -> set[str]:
    """Returns the dotted name of everything that a module imports."""
    return {name for node in ast.walk(tree) for name in names_imported_by(node)}


def imported_packages(tree: ast.AST) -> set[str]:
    """Returns the top-level packages that a module imports from."""
    return {name.partition(".")[0] for name in imported_names(tree)}


def last_name(node: ast.AST) -> str:
    """Returns the last name of `a.b.c` or of a call to it, and nothing for any other expression."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def calls_in(tree: ast.AST) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def keyword_of(call: ast.Call, *names: str | None) -> ast.expr | None:
    """Returns the argument that a call gives under any of these names. None stands for `**settings`."""
    return next((keyword.value for keyword in call.keywords if keyword.arg in names), None)


def literal_text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def unconditional_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes that run whenever a module is imported: those in no function, branch or `try`."""
    waiting = [node]
    while waiting:
        yield (current := waiting.pop())
        if not isinstance(current, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.If | ast.IfExp | ast.Try):
            waiting += ast.iter_child_nodes(current)


def has_tests(tree: ast.Module) -> bool:
    """Says whether a module has a function or a method that pytest would take for a test."""
    methods = [inner for node in tree.body if isinstance(node, ast.ClassDef) for inner in node.body]
    functions = [node for node in (*tree.body, *methods) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    return any(function.name.startswith("test") for function in functions)


class Constants:
    """Works out the texts and paths that one file builds from literals, its own names and `__file__`."""

    def __init__(self, file: Path, tree: ast.Module) -> None:
        self._file = file
        self._assigned: dict[str, ast.expr] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                self._assigned.setdefault(last_name(target), node.value)

    def value(self, node: ast.AST | None, steps: int = _MAX_STEPS) -> str | None:
        """Returns an expression's text, or None if only running it would tell. A variable gives its default."""
        if not steps:
            return None
        steps -= 1
        match node:
            case ast.Name(id="__file__"):
                return str(self._file)
            case ast.Attribute(value=inner, attr="parent"):
                return self._above(inner, 1, steps)
            case ast.Subscript(value=ast.Attribute(value=inner, attr="parents"), slice=ast.Constant(value=int(level))):
                return self._above(inner, min(level, _MAX_STEPS) + 1, steps)
            case ast.Attribute(attr="pardir"):
                return ".."
            case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self"), attr=name):
                return self.value(self._assigned.get(name), steps)
            case ast.BinOp(left=left, op=ast.Div() | ast.Add() as operator, right=right):
                return self._joined([left, right], "/" if isinstance(operator, ast.Div) else "", steps)
            case ast.JoinedStr(values=parts):
                return self._joined(parts, "", steps)
            case ast.FormattedValue(value=inner):
                return self.value(inner, steps)
            case ast.Call():
                return self._value_of_call(node, steps)
        return literal_text(node)

    def start_of(self, node: ast.AST | None) -> str:
        """Returns as much of the start of a text as is known."""
        if isinstance(node, ast.Name):
            node = self._assigned.get(node.id)
        if isinstance(node, ast.JoinedStr) and node.values:
            return self.value(node) or self.value(node.values[0]) or ""
        return self.value(node) or (self.value(node.left) if isinstance(node, ast.BinOp) else "") or ""

    def _above(self, node: ast.expr, levels: int, steps: int) -> str | None:
        path = self.value(node, steps)
        return None if path is None else str(normal(Path(path, *[os.pardir] * levels)))

    def _joined(self, nodes: list[ast.expr], separator: str, steps: int) -> str | None:
        parts = []
        for node in nodes:
            if (part := self.value(node, steps)) is None:
                return None
            parts.append(part)
        return separator.join(parts)

    def _value_of_call(self, call: ast.Call, steps: int) -> str | None:
        name = last_name(call)
        owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        if name in _SAME_PATH:
            return self._joined(call.args or owner, "/", steps)
        if name == "dirname" and call.args:
            return self._above(call.args[0], 1, steps)
        if name == "join" and owner and last_name(owner[0]) == "path":
            return self._joined(call.args, "/", steps)
        if name == "joinpath":
            return self._joined([*owner, *call.args], "/", steps)
        if name == "with_name" and owner:
            return self._joined([*owner, ast.Constant(os.pardir), *call.args], "/", steps)
        if name in ("getenv", "get") and len(call.args) == 2:
            return self.value(call.args[1], steps)
        return "." if name in ("getcwd", "cwd") else None
