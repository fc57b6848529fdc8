"""Reads what setup.cfg and setup.py state outright. A setup.py is never run."""

import ast
from configparser import ConfigParser
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalledger_host.runners.dependencies.declared import Declared

_FIELDS = {
    "name": "name",
    "version": "version",
    "python_requires": "requires-python",
    "install_requires": "dependencies",
    "extras_require": "optional-dependencies",
}


def _listed(value: str | list[str]) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    return [line.strip() for line in lines if line.strip() and not line.startswith("file:")]


def _from_config(text: str) -> dict[str, Any]:
    parser = ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=["#"])
    parser.read_dict({"metadata": {}, "options": {}, "options.extras_require": {}})
    parser.read_string(text)
    return {**parser["metadata"], **parser["options"], "extras_require": dict(parser["options.extras_require"])}


def _from_script(declared: Declared, script: Path) -> dict[str, Any]:
    nodes = list(ast.walk(ast.parse(declared.text_of(script))))
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup")]
    given = {word.arg: word.value for call in calls for word in call.keywords if word.arg}
    stated = {}
    for name, value in given.items():
        with suppress(ValueError):
            stated[name] = ast.literal_eval(assigned.get(ast.unparse(value), value))
    if "install_requires" in given and "install_requires" not in stated:
        message = "`install_requires` is computed, and so is not read; list its file under `runner.dependencies`"
        declared.warnings.append(f"{declared.name_of(script)}: {message}")
    return stated


def project_table(declared: Declared, folder: Path) -> dict[str, Any]:
    """Returns what a folder's setuptools files say, as the `[project]` table of a pyproject.toml."""
    stated: dict[str, Any] = {}
    if (folder / "setup.cfg").is_file():
        stated |= _from_config(declared.text_of(folder / "setup.cfg"))
    if (folder / "setup.py").is_file():
        stated |= _from_script(declared, folder / "setup.py")
    stated["install_requires"] = _listed(stated.get("install_requires", []))
    stated["extras_require"] = {name: _listed(value) for name, value in stated.get("extras_require", {}).items()}
    return {field: stated[name] for name, field in _FIELDS.items() if stated.get(name)}
