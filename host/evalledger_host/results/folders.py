"""Chooses the result files among all that a tool left in a folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from xml.parsers import expat

from evalledger_host.files import HashedFile, hash_file
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import malformed
from evalledger_host.results.common.table import listed
from evalledger_host.results.formats import FORMATS, detect_format
from evalledger_host.results.run_results import MAX_FILE_BYTES
from evalledger_host.results.saved_answers.answer_table import AnswerTable
from evalledger_schemas.base import Framework
from evalledger_schemas.errors import BadInputError

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xml", ".eval")


def _is_candidate(name: PurePosixPath) -> bool:
    return name.suffix.lower() in _SUFFIXES and not any(part.startswith(".") for part in name.parts)


def _check_left_out(file: HashedFile, unrecognised: BadInputError) -> None:
    """Raises unless a file of no known format is whole JSON or XML, and no table. Else it may hold rows that failed."""
    suffix = file.path.suffix.lower()
    if suffix == ".xml":
        try:
            with file.path.open("rb") as source:
                expat.ParserCreate().ParseFile(source)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise malformed(file.name, f"the XML is cut off or damaged ({error}); get the whole file") from None
    elif suffix == ".json":
        with open_json(file) as stream:
            is_list = stream.peek() == "["
            for _ in stream.items() if is_list else stream.members():
                if is_list and stream.peek() == "{":
                    raise unrecognised
            if stream.peek():
                raise unrecognised
    else:
        raise unrecognised


def _framework(file: HashedFile, columns: Mapping[str, str]) -> Framework | None:
    """Returns the format of a file, or None for JSON or XML of no known format, such as a tool's settings."""
    try:
        return detect_format(file, columns)[0]
    except BadInputError as error:
        if error.code != "unrecognised_result":
            raise
        _check_left_out(file, error)
        return None


def _is_ungraded_json(file: HashedFile, columns: Mapping[str, str]) -> bool:
    """Says whether saved answers may as well be a tool's settings or its cases, which have a `name` or an `input`."""
    if file.path.suffix.lower() != ".json":
        return False
    table = AnswerTable(file, columns, ())
    return not (table.has_verdicts or any(map(table.is_stated_score, table.score_names)))


def _matching(names: Sequence[PurePosixPath], patterns: Sequence[str], top: PurePosixPath) -> set[PurePosixPath]:
    """Returns the names that match a pattern whole, as seen from the folder `top`."""
    below = (name for name in names if name.is_relative_to(top))
    return {name for name in below if any(("/" / name.relative_to(top)).match(f"/{one}") for one in patterns)}


def names_in(folder: Path) -> Iterator[str]:
    """Yields the paths in a folder's tree, without hidden folders. Raises where a part of it would go unread."""

    def refuse(error: OSError) -> None:
        raise BadInputError("usage", f"cannot list {error.filename}: {error.strerror}; name the result files instead")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for inner in (Path(parent, name) for name in folders):
            if not inner.resolve().is_relative_to(folder.resolve()):
                raise BadInputError("usage", f"{inner} is a link that leaves {folder}; name the result files instead")
        for path in (Path(parent, name) for name in files):
            # A broken link is kept, so that it is refused if it should have been a result.
            if path.is_file() or not path.exists():
                yield path.relative_to(folder).as_posix()


def results_in_folder(folder: Path, names: Sequence[str], title: str, columns: Mapping[str, str]) -> list[Path]:
    """Returns the result files among `names`, which are paths in `folder`. `title` is the folder's name in messages."""
    candidates = sorted(filter(_is_candidate, map(PurePosixPath, names)), key=lambda name: (len(name.parts), name))
    chosen: dict[PurePosixPath, Framework] = {}
    ungraded: set[PurePosixPath] = set()
    # The folders of which a format has said which files in their sub-folders are its results.
    settled: set[PurePosixPath] = set()
    for name in candidates:
        if not settled.isdisjoint(name.parent.parents):
            continue
        file = hash_file(folder / name, f"{title}/{name}", MAX_FILE_BYTES)
        if (framework := _framework(file, columns)) is None:
            continue
        chosen[name] = framework
        if framework == "dataset" and _is_ungraded_json(file, columns):
            ungraded.add(name)
        patterns = FORMATS[framework].folder_patterns
        if name.name in patterns:
            chosen |= dict.fromkeys(_matching(candidates, patterns, name.parent), framework)
            settled.add(name.parent)
    if set(chosen.values()) != {"dataset"}:
        chosen = {name: found for name, found in chosen.items() if name not in ungraded}
    if not chosen:
        has = f"it has {listed(names)}" if names else "it is empty"
        raise BadInputError(
            "unrecognised_result",
            f"{title} has no result file of a known format whose name ends in {', '.join(_SUFFIXES)}; {has}",
        )
    return [folder / name for name in sorted(chosen)]
