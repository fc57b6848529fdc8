"""Chooses the result files among all that a tool left in a folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from evalledger_host.files import hash_file
from evalledger_host.results.common.table import listed
from evalledger_host.results.formats import FORMATS, detect_format
from evalledger_host.results.run_results import MAX_FILE_BYTES
from evalledger_schemas.base import Framework
from evalledger_schemas.errors import BadInputError

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xml", ".eval")


def _is_candidate(name: PurePosixPath) -> bool:
    return name.suffix.lower() in _SUFFIXES and not any(part.startswith(".") for part in name.parts)


def _framework(path: Path, name: str, columns: Mapping[str, str]) -> Framework | None:
    """Returns the format of a file, or None for JSON or XML of no known format, such as a tool's settings.

    A table or a damaged file that cannot be read raises, because it may hold the rows that failed.
    """
    is_document = path.suffix.lower() in (".json", ".xml")
    try:
        return detect_format(hash_file(path, name, MAX_FILE_BYTES), columns)[0]
    except BadInputError as error:
        if error.code == "unrecognised_result" and is_document:
            return None
        raise


def _matching(names: Sequence[PurePosixPath], patterns: Sequence[str], top: PurePosixPath) -> set[PurePosixPath]:
    """Returns the names that match a pattern whole, as seen from the folder `top`."""
    below = (name for name in names if name.is_relative_to(top))
    return {name for name in below if any(("/" / name.relative_to(top)).match(f"/{one}") for one in patterns)}


def results_in_folder(folder: Path, names: Sequence[str], title: str, columns: Mapping[str, str]) -> list[Path]:
    """Returns the result files among `names`, which are paths in `folder`. `title` is the folder's name in messages."""
    candidates = sorted(filter(_is_candidate, map(PurePosixPath, names)), key=lambda name: (len(name.parts), name))
    chosen: dict[PurePosixPath, Framework] = {}
    # The folders in which a format has said which files are its results.
    settled: set[PurePosixPath] = set()
    for name in candidates:
        if not settled.isdisjoint(name.parents):
            continue
        if (framework := _framework(folder / name, f"{title}/{name}", columns)) is None:
            continue
        chosen[name] = framework
        if patterns := FORMATS[framework].folder_patterns:
            chosen |= dict.fromkeys(_matching(candidates, patterns, name.parent), framework)
            settled.add(name.parent)
    if set(chosen.values()) != {"dataset"}:
        # Beside a tool's own results, a JSON file with a `name` or an `input` is its settings or its cases.
        chosen = {name: found for name, found in chosen.items() if found != "dataset" or name.suffix.lower() != ".json"}
    if not chosen:
        has = f"it has {listed(names)}" if names else "it is empty"
        raise BadInputError(
            "unrecognised_result",
            f"{title} has no result file of a known format whose name ends in {', '.join(_SUFFIXES)}; {has}",
        )
    return [folder / name for name in sorted(chosen)]
