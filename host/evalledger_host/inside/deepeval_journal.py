"""Notes what a DeepEval suite set out to do, which its result file never says.

It is a pytest plugin, or starts a script: `deepeval_journal SCRIPT ARGUMENT...`. Each note is one line, in one write,
because pytest may run in several processes: `[what, test, count]`.
"""

import json
import os
import runpy
import sys
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

_test = ""
_tests_with_rows: set[str] = set()


def _note(what: str, test: str, count: int = 1) -> None:
    with Path(os.environ["EVALLEDGER_JOURNAL"]).open("ab", buffering=0) as journal:
        journal.write(json.dumps([what, test, count]).encode() + b"\n")


def _watch_deepeval() -> None:
    package: Any = import_module("deepeval")
    module: Any = import_module("deepeval.evaluate")
    test_run = import_module("deepeval.test_run").TestRun
    add_test_case, evaluate = test_run.add_test_case, package.evaluate

    @wraps(add_test_case)
    def adding(self: Any, api_test_case: Any) -> Any:
        _note("passed_row" if api_test_case.success else "failed_row", _test)
        _tests_with_rows.add(_test)
        return add_test_case(self, api_test_case)

    @wraps(evaluate)
    def evaluating(test_cases: Any, *arguments: Any, **options: Any) -> Any:
        _note("asked", _test, len(test_cases))
        return evaluate(test_cases, *arguments, **options)

    test_run.add_test_case, package.evaluate, module.evaluate = adding, evaluating, evaluating


def pytest_itemcollected(item: Any) -> None:
    """Before any test is deselected, so that one which a filter leaves out is missing."""
    _note("collected", item.nodeid)


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _note("uncounted", report.nodeid)


def pytest_runtest_logstart(nodeid: str) -> None:
    global _test
    _test = nodeid


def pytest_runtest_logreport(report: Any) -> None:
    """A test that skips or xfails after a row has broken off too."""
    if report.failed or (report.skipped and report.nodeid in _tests_with_rows):
        _note("failed", report.nodeid)


_watch_deepeval()

if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
