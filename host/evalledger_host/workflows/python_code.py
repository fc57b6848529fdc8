"""Reads a suite's Python, without running it, to guess its agent's files and the keys and packages that it needs."""

import ast
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from evalledger_host.providers import PROVIDERS

_OPENAI, _AZURE, _GEMINI = "OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "GEMINI_API_KEY"
# By the module that is imported: its package, and the key that it reads.
_CLIENTS = {
    "openai": ("openai", _OPENAI),
    "anthropic": ("anthropic", "ANTHROPIC_API_KEY"),
    "google.genai": ("google-genai", _GEMINI),
}


def _clients(imported: Collection[str]) -> list[tuple[str, str]]:
    """Returns the package and the usual key of each model client among the imported names."""
    return [
        client for module, client in _CLIENTS.items() if any(f"{name}.".startswith(f"{module}.") for name in imported)
    ]


def keys_named_in(text: str) -> set[str]:
    """Returns the well-known providers' keys whose names are in a text."""
    return {name for name in PROVIDERS if re.search(rf"\b{name}\b", text)}


def _keys_of_code(imported: Collection[str], code: str) -> set[str]:
    """Guesses the keys that one Python file needs.

    A key that the code names stands in for a client's usual one, where that client speaks its API.
    """
    named = keys_named_in(code)
    usual = {key for _, key in _clients(imported)}
    if "AzureOpenAI" in code:
        usual.add(_AZURE)
        if not re.search(r"\b(Async)?OpenAI\(", code):
            usual.discard(_OPENAI)
    named_apis = {PROVIDERS[name].api for name in named}
    return named | {key for key in usual if PROVIDERS[key].api not in named_apis}


def syntax_tree(path: Path) -> ast.Module:
    """Parses a Python file. Any other file, and one that cannot be parsed, gives an empty module."""
    if path.suffix != ".py":
        return ast.Module([], [])
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, OSError, RecursionError):
        return ast.Module([], [])


def imported_names(tree: ast.Module) -> Iterator[str]:
    """Yields the dotted name of everything that a module imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_packages(tree: ast.Module) -> set[str]:
    """Returns the top-level packages that a module imports from."""
    return {name.partition(".")[0] for name in imported_names(tree)}


def keys_and_packages(files: list[Path]) -> tuple[set[str], list[str]]:
    """Returns the providers' keys, and the client packages, that the Python among these files uses."""
    trees = [syntax_tree(path) for path in files]
    imported = {name for tree in trees for name in imported_names(tree)}
    keys = {key for tree in trees for key in _keys_of_code(set(imported_names(tree)), ast.unparse(tree))}
    return keys, sorted(package for package, _ in _clients(imported))
