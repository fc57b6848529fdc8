"""Finds the suites in a folder by what their files hold."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.results.saved_answers.columns import read_cases
from evalledger_host.workflows.discovery import promptfoo_config
from evalledger_host.workflows.discovery.inspect_tasks import has_task
from evalledger_host.workflows.discovery.project import has_test_name, list_folder, text_of
from evalledger_host.workflows.discovery.python_code import (
    calls_in,
    has_tests,
    imported_packages,
    last_name,
    syntax_tree,
)
from evalledger_host.workflows.discovery.reach import NODE_SUFFIXES
from evalledger_schemas.base import Framework
from evalledger_schemas.errors import BadInputError

RESULTS_VARIABLE = "EVALLEDGER_RESULTS"
_PROGRAM_SUFFIXES = (".py", ".sh", ".rb", ".go", *NODE_SUFFIXES)
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
SUITE_FOLDER = re.compile(r"tests?|\w*evals?|evaluations?")
_WORTH_PARSING = re.compile(r"inspect_ai|deepeval|def test")
# A suite is chosen without asking only if no other is of the same rank or a better one.
_EVAL_SUITE, _BESIDE_A_USUAL_ONE, _EVAL_TESTS, _TESTS, _LOOSE_TESTS, _TABLE = range(6)


@dataclass(frozen=True)
class Candidate:
    """A suite that `init` could set up. The lower its rank, the likelier it is the one that is meant."""

    framework: Framework
    entry: Path
    rank: int = _EVAL_SUITE
    task: str = ""


def own_files(folder: Path) -> list[Path]:
    """Returns the files under a folder that may be a suite's, which leaves out hidden folders and built copies."""
    return [
        path
        for path in list_folder(folder).files
        if not any(name.startswith(".") or name in ("build", "dist") for name in path.relative_to(folder).parts[:-1])
    ]


def _is_dataset(path: Path) -> bool:
    try:
        return path.suffix.lower() in _TABLE_SUFFIXES and next(read_cases(path, path.name), None) is not None
    except BadInputError:
        return False


def framework_of(path: Path) -> Framework | None:
    """Returns the framework whose suite a file is, going by its content."""
    if promptfoo_config.is_config(path):
        return "promptfoo"
    text = text_of(path) if path.suffix in _PROGRAM_SUFFIXES else ""
    if _WORTH_PARSING.search(text):
        tree = syntax_tree(path)
        uses_deepeval = "deepeval" in imported_packages(tree)
        if has_task(tree):
            return "inspect"
        if has_tests(tree) and (has_test_name(path) or "assert" in text):
            # `deepeval test run` takes a file only if its name starts with `test_`.
            return "deepeval" if uses_deepeval and path.name.startswith("test_") else "pytest"
        is_server = imported_packages(tree) & {"streamlit", "flask", "fastapi", "gradio"}
        if (
            uses_deepeval
            and not is_server
            and {"assert_test", "evaluate", "evals_iterator"} & set(map(last_name, calls_in(tree)))
        ):
            return "deepeval"
    return "command" if RESULTS_VARIABLE in text else None


def _together(files: Sequence[Path]) -> Path:
    """Returns the one file, or the folder that holds them all."""
    return Path(os.path.commonpath(files))


def _test_groups(folder: Path, files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Groups test files by the outermost folder with a name such as `evals`, or else `tests`, or else by their own."""
    groups = defaultdict(list)
    for file in files:
        inside = [parent for parent in reversed(file.parents) if parent.is_relative_to(folder)]
        named = [one for one in inside if SUITE_FOLDER.fullmatch(one.name)]
        groups[min(named, key=lambda one: "eval" not in one.name, default=file.parent)].append(file)
    return groups


def _promptfoo_suites(files: Sequence[Path]) -> Iterator[Candidate]:
    """Prefers the config that Promptfoo itself would take, if all the others are beside it or below."""
    usual = [file for file in files if promptfoo_config.USUAL_NAME.fullmatch(file.name)]
    first = [file for file in usual if all(other.is_relative_to(file.parent) for other in files)]
    for file in files:
        yield Candidate("promptfoo", file, _BESIDE_A_USUAL_ONE if first and file not in first else _EVAL_SUITE)


def _deepeval_suites(folder: Path, files: Sequence[Path]) -> Iterator[Candidate]:
    tests = [file for file in files if has_tests(syntax_tree(file))]
    groups = _test_groups(folder, tests)
    named_evals = [home for home in groups if home != folder and "eval" in home.name]
    for home, group in groups.items():
        is_second = named_evals and home not in named_evals
        yield Candidate("deepeval", _together(group), _BESIDE_A_USUAL_ONE if is_second else _EVAL_SUITE)
    for file in files:
        if file not in tests:
            yield Candidate("deepeval", file, _BESIDE_A_USUAL_ONE if tests else _EVAL_SUITE)


def _pytest_suites(folder: Path, files: Sequence[Path]) -> Iterator[Candidate]:
    for home, group in _test_groups(folder, list(filter(has_test_name, files))).items():
        if SUITE_FOLDER.fullmatch(home.name):
            yield Candidate("pytest", home, _EVAL_TESTS if "eval" in home.name else _TESTS)
        else:
            yield Candidate("pytest", _together(group), _LOOSE_TESTS)
    for file in files:
        if not has_test_name(file):
            yield Candidate("pytest", file, _EVAL_TESTS if "eval" in file.name else _LOOSE_TESTS)


def find_candidates(folder: Path, framework: Framework | None) -> list[Candidate]:
    """Returns the suites under a folder, the likeliest first. With a framework, it returns only those of that one."""
    files = own_files(folder)
    found: dict[Framework | None, list[Path]] = defaultdict(list)
    for file in files:
        found[framework_of(file)].append(file)
    if framework == "pytest":
        found["pytest"] += [file for file in found["deepeval"] if has_tests(syntax_tree(file))]
    candidates = [
        *(Candidate("inspect", file) for file in found["inspect"]),
        *_promptfoo_suites(found["promptfoo"]),
        *_deepeval_suites(folder, found["deepeval"]),
        *(Candidate("command", file) for file in found["command"]),
        *_pytest_suites(folder, found["pytest"]),
    ]
    if framework == "dataset" or not candidates:
        candidates += [
            Candidate("dataset", file, _TABLE) for file in files if "result" not in file.name and _is_dataset(file)
        ]
    return sorted((one for one in candidates if framework in (None, one.framework)), key=lambda one: one.rank)


def framework_of_entry(entry: Path) -> Framework | None:
    """Returns the framework of a file or a folder of tests that the user named."""
    if entry.is_dir():
        tests = {framework_of(file) for file in own_files(entry) if has_test_name(file)}
        return next((framework for framework in ("deepeval", "pytest") if framework in tests), None)
    return framework_of(entry) or ("dataset" if entry.suffix.lower() in _TABLE_SUFFIXES else None)
