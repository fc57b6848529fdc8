"""Notes what DeepEval's result file never says: what was planned, how each test ended, and what classifiers found.

It is a pytest plugin, or starts a script: `deepeval_journal SCRIPT ARGUMENT...`. Each note is one line of JSON, in one
write, because pytest may run in several processes. It runs on the project's own Python, from 3.9, and its own DeepEval.
"""

from __future__ import annotations

import ast
import inspect
import json
import os
import runpy
import sys
import textwrap
import traceback
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, SupportsFloat

import pytest

_JOURNAL = Path(os.environ["EVALLEDGER_JOURNAL"])
# A script's progress is counted in test cases, and pytest's in tests.
_IS_A_SCRIPT = __name__ == "__main__"
_MAX_MESSAGE_CHARS = 4_000
_METRIC_CLASSES = ("BaseMetric", "BaseConversationalMetric")
_JUDGE_CLASSES = (*_METRIC_CLASSES, "BaseClassifier", "DeepEvalBaseLLM")
_JUDGE_MODULES = ("deepeval.evaluate.execute", "deepeval.metrics", "deepeval.models")
# These markers tell pytest how to run a test, and say nothing about its case.
_MECHANICAL_MARKERS = ("parametrize", "usefixtures", "filterwarnings", "skipif", "skip", "xfail")
_LISTS, _SCALARS = (list, tuple), (str, int, float)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
# A test ends as the worst of its reports: its set-up, its body, its subtests and its teardown.
_ENDINGS = ("passed", "skipped", "errored", "judge_raised", "raised", "failed")


@dataclass
class _Execution:
    """One try of one test. `measured` has the latest state of each metric for each test case."""

    id: str
    ending: str = "passed"
    message: str | None = None
    has_reported: bool = False
    cases: int = 0
    measured: dict[str, dict[str, Any]] = field(default_factory=dict)


_execution: _Execution | None = None


def _write_note(kind: str, **members: Any) -> None:
    note = {"deepevalNote": kind, "execution": _execution.id if _execution else "", **members}
    encoder = getattr(import_module("deepeval.test_run.test_run"), "TestRunEncoder", json.JSONEncoder)
    with _JOURNAL.open("ab", buffering=0) as journal:
        journal.write(json.dumps(note, cls=encoder).encode() + b"\n")


def _note_progress(line: str) -> None:
    with suppress(OSError), Path(os.environ["EVALLEDGER_PROGRESS"]).open("a", encoding="ascii") as progress:
        progress.write(f"{line}\n")


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:_MAX_MESSAGE_CHARS]


def _dump(model: Any) -> dict[str, Any]:
    return dict(model.model_dump(by_alias=True, exclude_none=True))


def _grading_error() -> str | None:
    """Returns the error that DeepEval is passing on. It records the test case all the same, in a `finally`."""
    _, error, stack = sys.exc_info()
    if error and stack and stack.tb_frame.f_globals.get("__name__", "").startswith(_JUDGE_MODULES):
        return _describe(error)
    return None


def _watch_cases() -> None:
    """Patches DeepEval to note each test case that it records, with what the classifiers found."""
    manager = import_module("deepeval.test_run.test_run").TestRunManager
    update = manager.update_test_run
    classified: dict[int, list[Any]] = {}

    @wraps(update)
    def noting_update(self: Any, api_test_case: Any, test_case: Any) -> Any:
        case = _dump(api_test_case) | {"classifications": list(map(_dump, classified.pop(id(test_case), [])))}
        error = _grading_error()
        has_grades = any(case.get(key) for key in ("expectationsData", "classifications", "trace"))
        if has_grades or error or case.get("metricsData") != []:
            _write_note("case", case=case, message=error)
            if _execution:
                _execution.cases += 1
        else:
            _write_note("dropped")
        if _IS_A_SCRIPT:
            _note_progress("done")
        return update(self, api_test_case, test_case)

    manager.update_test_run = noting_update
    module: Any = sys.modules.get("deepeval.evaluate.execute.e2e")
    collect = getattr(module, "_collect_classifications", None)
    if collect is None:  # This version has no classifiers.
        return

    @wraps(collect)
    def noting_collect(classifiers: Any, test_case: Any, *arguments: Any, **options: Any) -> Any:
        classified[id(test_case)] = collect(classifiers, test_case, *arguments, **options)
        return classified[id(test_case)]

    module._collect_classifications = noting_collect


def _watch_evaluate() -> None:
    """Patches `evaluate()` to note how many cases it is given."""
    package: Any = import_module("deepeval")
    module: Any = import_module("deepeval.evaluate")
    evaluate = package.evaluate

    @wraps(evaluate)
    def noting_evaluate(test_cases: Any, *arguments: Any, **options: Any) -> Any:
        _write_note("asked", count=len(test_cases))
        if _IS_A_SCRIPT:
            _note_progress(f"planned {len(test_cases)}")
        return evaluate(test_cases, *arguments, **options)

    package.evaluate, module.evaluate = noting_evaluate, noting_evaluate


def _watch_expected_failures() -> None:
    """Patches `pytest.raises` to note when it expected the failure of `assert_test` for the latest test case."""
    exception_info: Any = pytest.ExceptionInfo
    fill = exception_info.fill_unfilled

    @wraps(fill)
    def noting_fill(self: Any, caught: Any) -> None:
        fill(self, caught)
        _, error, stack = caught
        *_, (frame, _) = traceback.walk_tb(stack)
        is_from_deepeval = frame.f_globals.get("__name__", "").startswith("deepeval.")
        is_a_failed_case = isinstance(error, AssertionError) and frame.f_code.co_name == "assert_test"
        if _execution and is_from_deepeval and is_a_failed_case:
            _write_note("expected", count=_execution.cases)

    exception_info.fill_unfilled = noting_fill


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, SupportsFloat) else None


def _keep_measurement(metric: Any, test_case: Any, returned: Any, raised: str | None) -> None:
    """Keeps a metric's state, for a test that calls `measure` by itself and so gives DeepEval no test case."""
    if _execution is None or _execution.cases:
        return
    name = str(getattr(metric, "__name__", type(metric).__name__))
    score, success, threshold, model, error = (
        getattr(metric, attribute, None) for attribute in ("score", "success", "threshold", "evaluation_model", "error")
    )
    error = raised or error
    log = getattr(metric, "verbose_logs", None)
    case_texts = [getattr(test_case, attribute, None) for attribute in ("input", "actual_output", "turns")]
    _execution.measured[f"{name} {threshold} {case_texts}"] = {
        "name": name,
        "score": _number(returned if score is None else score),
        "success": None if success is None else bool(success),
        "threshold": _number(threshold),
        "strictMode": bool(getattr(metric, "strict_mode", False)),
        "evaluationModel": model if isinstance(model, str) else None,
        "verboseLogs": log if isinstance(log, str) else None,
        "error": None if error is None else str(error)[:_MAX_MESSAGE_CHARS],
    }


@contextmanager
def _measuring(metric: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Iterator[SimpleNamespace]:
    test_case = arguments[0] if arguments else options.get("test_case")
    call = SimpleNamespace(returned=None)
    try:
        yield call
    except Exception as error:
        _keep_measurement(metric, test_case, None, _describe(error))
        raise
    _keep_measurement(metric, test_case, call.returned, None)


def _watched(measure: Callable[..., Any]) -> Any:
    """Wraps a metric's `measure` or `a_measure`, to keep the result or the error of each call."""

    @wraps(measure)
    def measuring(self: Any, *arguments: Any, **options: Any) -> Any:
        with _measuring(self, arguments, options) as call:
            call.returned = measure(self, *arguments, **options)
        return call.returned

    @wraps(measure)
    async def measuring_async(self: Any, *arguments: Any, **options: Any) -> Any:
        with _measuring(self, arguments, options) as call:
            call.returned = await measure(self, *arguments, **options)
        return call.returned

    watched: Any = measuring_async if inspect.iscoroutinefunction(measure) else measuring
    watched.is_watched = True
    return watched


def _watch_metric_classes(parent: type[Any]) -> None:
    for child in parent.__subclasses__():
        for name in ("measure", "a_measure"):
            method = vars(child).get(name)
            if inspect.isfunction(method) and not hasattr(method, "is_watched"):
                setattr(child, name, _watched(method))
        _watch_metric_classes(child)


def _judge_raised(error: BaseException) -> bool:
    """Says whether the error, or the one that caused it, came out of a metric, a classifier or a judge's model."""
    for cause in filter(None, (error, error.__cause__ or error.__context__)):
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            classes = {parent.__name__ for parent in type(frame.f_locals.get("self")).__mro__}
            if classes.intersection(_JUDGE_CLASSES) or frame.f_globals.get("__name__", "").startswith(_JUDGE_MODULES):
                return True
    return False


@cache
def _loops_over_cases(function: Any) -> bool:
    """Says whether a test calls `assert_test` or `evaluate` in a loop, so that its rows cannot be counted ahead."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return False
    loops = (node for node in ast.walk(tree) if isinstance(node, _LOOPS))
    calls = (node for loop in loops for node in ast.walk(loop) if isinstance(node, ast.Call))
    names = ("assert_test", "evaluate", "deepeval.assert_test", "deepeval.evaluate")
    return any(ast.unparse(call.func) in names for call in calls)


def _message(report: Any) -> str:
    """Returns why a pytest report is not a pass."""
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail or 'no reason was given'}"[:_MAX_MESSAGE_CHARS]
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])[:_MAX_MESSAGE_CHARS]
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)[:_MAX_MESSAGE_CHARS]
    return str(report.longreprtext)[-_MAX_MESSAGE_CHARS:]


def _end_execution() -> None:
    global _execution
    if _execution and _execution.has_reported:
        measured = [] if _execution.cases else list(_execution.measured.values())
        _write_note("ended", ending=_execution.ending, message=_execution.message, measured=measured)
    _execution = None


def _markers(item: Any) -> dict[str, list[Any]]:
    """Returns the name of each marker that describes a test, with its arguments. An object becomes `{}`."""
    markers: dict[str, list[Any]] = {}
    for marker in item.iter_markers():
        if marker.name not in _MECHANICAL_MARKERS:
            members = (one for given in marker.args for one in (given if isinstance(given, _LISTS) else [given]))
            values = (one.value if isinstance(one, Enum) else one for one in members)
            markers.setdefault(marker.name, []).extend(str(one) if isinstance(one, _SCALARS) else {} for one in values)
    return markers


def pytest_itemcollected(item: Any) -> None:
    """Notes a test before any is deselected, so that one which a filter leaves out is missing."""
    _write_note("collected", test=item.nodeid)


def pytest_collection_finish(session: Any) -> None:
    """Notes how many tests will run. Where several processes each collect them all, only the first does."""
    if getattr(session.config, "workerinput", {}).get("workerid", "gw0") == "gw0":
        _note_progress(f"planned {len(session.items)}")


def pytest_collectreport(report: Any) -> None:
    """Notes a module that was skipped or could not be imported."""
    if not report.passed:
        ending = "skipped" if report.skipped else "errored"
        _write_note("uncollected", test=report.nodeid, name=report.nodeid, ending=ending, message=_message(report))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_setup(item: Any) -> Generator[None, Any, None]:
    """Starts an execution. Of pytest's processes, only the one that runs the test gets here."""
    global _execution
    _end_execution()
    _execution = _Execution(uuid.uuid4().hex)
    for name in _METRIC_CLASSES:
        if parent := getattr(import_module("deepeval.metrics"), name, None):
            _watch_metric_classes(parent)
    is_a_loop = _loops_over_cases(getattr(item, "function", None))
    _write_note("started", test=item.nodeid, name=item.name, loopsOverCases=is_a_loop, markers=_markers(item))
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(call: Any) -> Generator[None, Any, None]:
    """Marks a report with the kind of its error, which the report itself does not keep."""
    report = (yield).get_result()
    if call.excinfo and _judge_raised(call.excinfo.value):
        report.evalledger_ending = "judge_raised"
    elif call.excinfo and not call.excinfo.errisinstance((AssertionError, pytest.fail.Exception)):
        report.evalledger_ending = "raised"


def pytest_runtest_logreport(report: Any) -> None:
    """Keeps the worst ending among a test's reports."""
    if _execution is None:
        return
    _execution.has_reported |= report.when == "call" or not report.passed
    if report.passed:
        return
    if report.skipped:
        ending = "skipped"
    elif report.when == "call":
        ending = getattr(report, "evalledger_ending", "failed")
    else:
        ending = "errored"
    if _ENDINGS.index(ending) > _ENDINGS.index(_execution.ending):
        _execution.ending, _execution.message = ending, _message(report)


def pytest_runtest_logfinish() -> None:
    if _execution:
        _note_progress("done")
    _end_execution()


_watch_cases()
_watch_evaluate()
_watch_expected_failures()

if _IS_A_SCRIPT:
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
