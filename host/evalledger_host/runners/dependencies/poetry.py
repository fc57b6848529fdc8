"""Rewrites Poetry's own tables in the standard notation of a pyproject.toml."""

import re
from collections.abc import Iterator
from typing import Any

Table = dict[str, Any]

_BOUND = re.compile(r"(\^|~=?|[<>!=]=?)?\s*v?(\d[\w.*+!-]*)")


def _bounds(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=') else operator}{version}"
    numbers = [int(number) for number in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]
    if operator == "~":
        place = min(1, len(numbers) - 1)
    else:
        place = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
    limit = ".".join(map(str, [*numbers[:place], numbers[place] + 1]))
    return f">={version.removesuffix('.*')},<{limit}"


def _specifier(constraint: str) -> str:
    """Returns a constraint such as `^1.2` in the standard notation. That has no "or", so the last choice is taken."""
    return ",".join(_bounds(*bound) for bound in _BOUND.findall(constraint.rpartition("|")[2]))


def _python_marker(constraint: str) -> str:
    choices = []
    for choice in filter(None, map(_specifier, constraint.split("|"))):
        bounds = _BOUND.findall(choice)
        terms = [f"python{'_full' if text.count('.') > 1 else ''}_version {sign} '{text}'" for sign, text in bounds]
        choices.append(" and ".join(terms))
    return " or ".join(choices)


def _requirements(name: str, stated: str | Table | list[Table], sources: Table) -> Iterator[str]:
    """Yields one dependency's requirements, and notes in `sources` where it comes from if that is not an index."""
    for choice in stated if isinstance(stated, list) else [stated]:
        table = {"version": choice} if isinstance(choice, str) else choice
        if table.keys() & {"git", "url", "path", "file"}:
            sources[name] = table
        markers = [table.get("markers"), _python_marker(table.get("python", ""))]
        if "platform" in table:
            markers.append(f"sys_platform == '{table['platform']}'")
        marker = " and ".join(f"({text})" for text in markers if text)
        extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
        yield f"{name}{extras}{_specifier(table.get('version', ''))}" + (f" ; {marker}" if marker else "")


def standard_tables(poetry: Table) -> tuple[Table, dict[str, list[str]], Table]:
    """Returns what `[tool.poetry]` says as a `[project]` table, dependency groups, and packages' sources."""
    sources: Table = {}

    def listed(tables: Table) -> list[str]:
        return [text for name, stated in tables.items() for text in _requirements(name, stated, sources)]

    main = dict(poetry.get("dependencies", {}))
    python = main.pop("python", "")
    optional = {name for name, stated in main.items() if isinstance(stated, dict) and stated.get("optional")}
    project: Table = {key: poetry[key] for key in ("name", "version", "scripts") if key in poetry}
    project["entry-points"] = poetry.get("plugins", {})
    project["requires-python"] = _specifier(python)
    project["dependencies"] = listed({name: stated for name, stated in main.items() if name not in optional})
    project["optional-dependencies"] = {
        extra: listed({name: main.get(name, "*") for name in names})
        for extra, names in poetry.get("extras", {}).items()
    }
    groups = {name: listed(group.get("dependencies", {})) for name, group in poetry.get("group", {}).items()}
    groups.setdefault("dev", []).extend(listed(poetry.get("dev-dependencies", {})))
    return project, groups, sources
