"""Reads pip's requirements files."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from evalledger_host.runners.dependencies.declared import Declared, Need, dependency_error, need_of, not_from_index

# Reads the project in a folder, with these extras.
ProjectReader = Callable[[Declared, Path, Sequence[str]], None]

PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_HASH = re.compile(r"\s--hash[\s=]+(sha\d+:[0-9a-fA-F]+)")
_FOLDER = re.compile(r"(?:file:)?(?P<path>\.[^\[;]*|[\w.-]+/[^\[;]*)(?:\[(?P<extras>[\w., -]*)\])?")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host", "--no-index")
# They say how to install, and not what.
_IGNORED_OPTIONS = ("--pre", "--prefer-binary", "--only-binary", "--no-binary", "--require-hashes", "--use-feature")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line that says something, with its number. A line that ends in a backslash goes on in the next."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        content = _COMMENT.sub("", line).strip()
        parts.append(content.removesuffix("\\"))
        if not content.endswith("\\"):
            if whole := " ".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


def _read_folder(declared: Declared, file: Path, written: str, origin: str, read_project: ProjectReader) -> None:
    """Reads the project that a line such as `-e .[test]` names.

    pip takes the path from the folder in which it is started: the file's own, or else one above it.
    """
    match = _FOLDER.fullmatch(written if "/" in written or written.startswith(".") else f"./{written}")
    if not match or "://" in written:
        raise not_from_index(origin, "this package")
    path = match["path"].strip()
    starts = [folder for folder in file.parents if folder.is_relative_to(declared.root)]
    start = next((one for one in starts if any((one / path / name).is_file() for name in PROJECT_FILES)), file.parent)
    folder = declared.locate(start, path, origin)
    if not folder.is_dir():
        raise not_from_index(origin, folder.name)
    read_project(declared, folder, re.findall(r"[\w.-]+", match["extras"] or ""))


def read_requirements(declared: Declared, file: Path, needs: list[Need], read_project: ProjectReader) -> None:
    """Adds a file's lines to `needs`, which are the declared requirements or constraints."""
    if not declared.is_first_visit(file, "constraints" if needs is declared.constraints else "requirements"):
        return
    for number, line in _lines(declared.text_of(file)):
        origin = f"{declared.name_of(file)}:{number}"
        match = _OPTION.fullmatch(line)
        option, value = (match[1], match[2].strip("\"'")) if match else (None, line)
        if option in ("-r", "--requirement"):
            read_requirements(declared, declared.locate(file.parent, value, origin), needs, read_project)
        elif option in ("-c", "--constraint"):
            read_requirements(declared, declared.locate(file.parent, value, origin), declared.constraints, read_project)
        elif option in ("-e", "--editable") or _FOLDER.fullmatch(line):
            _read_folder(declared, file, value, origin, read_project)
        elif option in _INDEX_OPTIONS:
            message = f"`{option}` is not followed; packages come from the index in this machine's own uv settings"
            declared.warnings.append(f"{origin}: {message}")
        elif option is None:
            needs.append(need_of(_HASH.sub("", line).strip(), origin, _HASH.findall(line)))
        elif option not in _IGNORED_OPTIONS:
            raise dependency_error(origin, f"`{option}` is not an option of a requirements file; remove it")
