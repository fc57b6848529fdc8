"""A pytest plugin that notes each test that is collected, and how each try of it starts and ends.

Each note is one line of JSON, in one write, from the process that saw it: pytest may run in several, and any of them
may die. It runs in the suite's own environment, so it must work from Python 3.10 and pytest 7 on.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import math
import os
import re
import secrets
import traceback
import unittest
from collections import Counter
from collections.abc import Generator, Mapping
from pathlib import Path, PurePath
from typing import Any

import pytest

# These are opened once, because a test may replace `open` or clear the environment.
_JOURNAL = Path(os.environ["EVALLEDGER_PYTEST_JOURNAL"]).open("ab", buffering=0)  # noqa: SIM115
_PROGRESS = Path(os.environ.get("EVALLEDGER_PROGRESS", os.devnull)).open("ab", buffering=0)  # noqa: SIM115
_ENCODER = json.JSONEncoder()
_ROOT = Path.cwd()
# The start of a path into the suite, which differs from one machine to the next.
_FROM_ROOT = re.compile(rf"(?<![\w./]){re.escape(str(_ROOT))}/")

_MAX_MESSAGE_CHARS = 4_000
_MAX_OBJECT_DEPTH = 4
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_SEQUENCES, _SETS = (list, tuple), (set, frozenset)
# These markers tell pytest how to run a test, and say nothing about its case.
_MECHANICAL_MARKERS = ("parametrize", "usefixtures", "filterwarnings", "skipif")
# pytest reports unittest's set-up and teardown as part of the test's body.
_UNITTEST_FIXTURES = ("_callSetUp", "_callTearDown", "_callCleanup")
# These call `pytest.fail` for a test that ran out of time, or that nothing could run.
_HARNESS_MODULES = ("pytest_timeout", "_pytest.python")
_NOT_AWAITED = "unittest never awaited this test; derive its class from IsolatedAsyncioTestCase"
_RETURNED_FALSE = "the test returned False, which pytest takes for a pass; write `assert` in place of `return`"
_HAS_CONSTRUCTOR = "pytest leaves out a class that has an `__init__`; use `setup_method` instead"
# These apply `-k`, `-m` and `--deselect`.
_FILTER_MODULES = ("_pytest.mark", "_pytest.main")

_occurrences: Counter[str] = Counter()
_has_collected_all = False


@dataclasses.dataclass
class _Test:
    """A collected test, with its latest try. `occurrence` tells apart tests that have the same name."""

    name: str
    occurrence: int
    execution: str = ""
    problems: list[dict[str, str]] = dataclasses.field(default_factory=list)
    has_run: bool = False
    # The properties that the test had before its first try. pytest keeps those of earlier tries too.
    first_properties: list[Any] | None = None
    earlier_properties: int = 0


_TEST = pytest.StashKey[_Test]()


def _note(kind: str, **members: Any) -> None:
    _JOURNAL.write(_ENCODER.encode({"pytestNote": kind, **members}).encode() + b"\n")


def _fields(value: Any) -> Any:
    """Returns what stands for an object that is not plain data: its name, its fields or its text."""
    if isinstance(value, PurePath):
        return str(value)
    if inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value):
        return getattr(value, "__qualname__", value.__name__)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    kind: Any = type(value)
    if hasattr(kind, "tolist"):  # NumPy's numbers and arrays.
        return value.tolist()
    if hasattr(kind, "model_dump"):
        return value.model_dump()
    if kind.__repr__ is object.__repr__:
        public = {name: one for name, one in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
        return public or kind.__qualname__
    return _ADDRESS.sub("", str(value) if hasattr(kind, "__float__") else repr(value))


def _plain(value: Any, depth: int = 0) -> Any:
    """Returns any value as JSON that is the same in every run: with no address, and no path to the suite's root."""
    if isinstance(value, enum.Enum):
        return _plain(value.value, depth)
    if isinstance(value, str):
        return _FROM_ROOT.sub("", value) if value.startswith("/") else value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Mapping):
        return {str(_plain(key, depth)): _plain(one, depth) for key, one in value.items()}
    if isinstance(value, _SEQUENCES):
        return [_plain(one, depth) for one in value]
    if isinstance(value, _SETS):
        return sorted((_plain(one, depth) for one in value), key=repr)
    return _plain(_fields(value), depth + 1) if depth < _MAX_OBJECT_DEPTH else type(value).__qualname__


def _as_json(value: Any) -> Any:
    """Returns a value as JSON, or its type's name if it holds itself or its own code raises."""
    try:
        return _plain(value)
    except Exception:
        return type(value).__qualname__


def _name(node: Any) -> str:
    """Returns a node's id as seen from the suite's root, wherever pytest's own `rootdir` is."""
    _, separator, rest = node.nodeid.partition("::")
    return f"{os.path.relpath(node.path, _ROOT)}{separator}{_FROM_ROOT.sub('', rest)}"


@functools.cache
def _code_digest(function: Any) -> str | None:
    """Returns the digest of a test function's statements, whatever their comments and layout, if it has a source."""
    try:
        source = inspect.getsource(function)
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            statements = node.body[1:] if ast.get_docstring(node) else node.body
            return hashlib.sha256("\n".join(map(ast.unparse, statements)).encode()).hexdigest()
    return None


def _test_of(item: Any) -> _Test:
    """Returns an item's test. The first call notes it, before any test can have changed its parameters."""
    if _TEST not in item.stash:
        name = _name(item)
        _occurrences[name] += 1
        item.stash[_TEST] = _Test(name, _occurrences[name])
        given = item.callspec.params if hasattr(item, "callspec") else {}
        parameters = {key: _as_json(value) for key, value in given.items()}
        function = getattr(item, "function", None)
        code = _code_digest(function) if inspect.isfunction(function) else None
        _note("collected", test=name, occurrence=_occurrences[name], parameters=parameters, code=code)
    test: _Test = item.stash[_TEST]
    return test


def _markers(item: Any) -> dict[str, list[Any]]:
    """Returns the arguments of the markers of each name, from the nearest to the test outwards."""
    markers: dict[str, list[Any]] = {}
    for marker in item.iter_markers():
        if marker.name in _MECHANICAL_MARKERS:
            continue
        positional = marker.args[0] if len(marker.args) == 1 else marker.args or None
        named = {"args": marker.args, **marker.kwargs} if marker.args else marker.kwargs
        markers.setdefault(marker.name, []).append(_as_json(named if marker.kwargs else positional))
    return markers


def _is_a_verdict(error: BaseException) -> bool:
    """Says whether an exception is a test's own judgement, and not a sign that something broke."""
    kind = type(error).__name__
    if kind in ("ExceptionGroup", "BaseExceptionGroup", "MultipleDoctestFailures"):
        return any(map(_is_a_verdict, getattr(error, "exceptions", None) or getattr(error, "failures", ())))
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(frame.f_code.co_name in _UNITTEST_FIXTURES for frame in frames):
        return False
    if isinstance(error, pytest.fail.Exception):
        modules = [frame.f_globals.get("__name__") for frame in frames]
        caller = next((module for module in reversed(modules) if module != "_pytest.outcomes"), None)
        return caller not in _HARNESS_MODULES
    return isinstance(error, AssertionError) or kind == "DocTestFailure"


def _is_never_awaited(item: Any) -> bool:
    """Says whether a test is a coroutine in a plain `TestCase`, which unittest passes without running it."""
    owner = getattr(item, "cls", None)
    if not (owner and issubclass(owner, unittest.TestCase) and inspect.iscoroutinefunction(item.obj)):
        return False
    running = ("__call__", "run", "_callTestMethod")
    return all(getattr(owner, name, None) is getattr(unittest.TestCase, name, None) for name in running)


def _has_unreachable_tests(collector: Any) -> bool:
    """Says whether a class of this module has tests that pytest passes over, with only a warning."""
    if type(collector) is not pytest.Class:
        return False
    owner: Any = collector.obj
    is_meant = owner.__module__ == collector.module.__name__ and getattr(owner, "__test__", True)
    methods = (name for name, member in vars(owner).items() if inspect.isfunction(member))
    return bool(is_meant) and owner.__init__ is not object.__init__ and any(map(collector.funcnamefilter, methods))


def _reason(report: Any) -> str:
    """Returns pytest's own words for a skip, a failure or an error."""
    shown = report.longrepr
    if isinstance(shown, tuple):
        text = shown[-1]
    elif getattr(shown, "reprcrash", None):
        text = shown.reprcrash.message
    else:
        text = getattr(shown, "errorstring", None) or report.longreprtext[-_MAX_MESSAGE_CHARS:]
    return str(text)[:_MAX_MESSAGE_CHARS]


def _problem(item: Any, call: Any, report: Any) -> dict[str, str] | None:
    """Returns why one phase of a test, or one subtest, is not a pass."""
    if hasattr(report, "wasxfail") and not report.failed:
        return {"kind": "xpassed" if report.passed else "xfailed", "message": str(report.wasxfail)}
    if report.passed:
        is_hollow = report.when == "call" and _is_never_awaited(item)
        return {"kind": "not_run", "message": _NOT_AWAITED} if is_hollow else None
    if report.skipped:
        kind = "skipped"
    elif report.when != "call":
        kind = report.when
    else:
        kind = "failed" if call.excinfo is None or _is_a_verdict(call.excinfo.value) else "raised"
    return {"kind": kind, "message": _reason(report)}


class _ProgressCounter:
    """Counts each finished test, in the one process that hears of them all."""

    def __init__(self) -> None:
        self._finished: set[str] = set()

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid not in self._finished:  # A rerun finishes again.
            self._finished.add(nodeid)
            _PROGRESS.write(b"done\n")


def _filters(options: Any) -> tuple[str, str, set[str]]:
    return options.keyword, options.markexpr, set(options.deselect or ())


class _Selection:
    """Finds the tests that `-k`, `-m` and `--deselect` leave out, as the arguments and pytest's settings state them.

    A hook may change those filters, or add a marker that they name, only when a key or a service is absent. So after
    either, no test counts as filtered out.
    """

    def __init__(self, options: Any) -> None:
        self._stated = _filters(options)
        self._words = set(re.findall(r"\w+", f"{options.keyword} {options.markexpr}".lower())) - {"and", "or", "not"}
        self._first_labels: dict[int, tuple[Any, list[str]]] = {}
        self._left_out: set[int] = set()

    def _labels(self, item: Any) -> list[str]:
        """Returns those of a test's markers and keywords that the filters may match."""
        names = [*(marker.name for marker in item.iter_markers()), *item.listextrakeywords()]
        return sorted(name for name in names if any(word in name.lower() for word in self._words))

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item: Any) -> None:
        self._first_labels[id(item)] = item, self._labels(item)

    def pytest_deselected(self, items: Any) -> None:
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        if next(name for name in callers if not name.startswith((__name__, "pluggy"))) in _FILTER_MODULES:
            self._left_out.update(map(id, items))

    def count_filtered_out(self, session: Any) -> int:
        is_relabelled = any(self._labels(item) != first for item, first in self._first_labels.values())
        if is_relabelled or _filters(session.config.option) != self._stated:
            return 0
        return len(self._left_out.intersection(self._first_labels).difference(map(id, session.items)))


_SELECTION = pytest.StashKey[_Selection]()


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> None:
    """Takes the filters before any `conftest.py` can change them."""
    early_config.stash[_SELECTION] = _Selection(early_config.known_args_namespace)
    early_config.pluginmanager.register(early_config.stash[_SELECTION])


def pytest_configure(config: Any) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_ProgressCounter())
        _note("opened", version=pytest.__version__)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report(collector: Any) -> Generator[None, Any, None]:
    """Notes a module or a class that was skipped, or could not be collected."""
    outcome = yield
    if outcome.excinfo is not None:
        return
    if not (report := outcome.get_result()).passed:
        problem = {"kind": "collection_skipped" if report.skipped else "collection", "message": _reason(report)}
    elif not report.result and _has_unreachable_tests(collector):
        problem = {"kind": "collection_skipped", "message": _HAS_CONSTRUCTOR}
    else:
        return
    _note("uncollected", test=_name(collector), problems=[problem])


def pytest_itemcollected(item: Any) -> None:
    """Notes a test before any filter can leave it out."""
    _test_of(item)


def pytest_collection_modifyitems() -> None:
    """Remembers that collection reached its end. pytest calls `pytest_collection_finish` even if it broke off."""
    global _has_collected_all
    _has_collected_all = True


def pytest_collection_finish(session: Any) -> None:
    """Notes how many of the collected tests pytest means to run, and how many the stated filters left out."""
    if _has_collected_all:
        selected = {id(_test_of(item)) for item in session.items}
        _note("selected", count=len(selected), filtered=session.config.stash[_SELECTION].count_filtered_out(session))
        if getattr(session.config, "workerinput", {}).get("workerid", "gw0") == "gw0":
            _PROGRESS.write(b"planned %d\n" % len({item.nodeid for item in session.items}))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_setup(item: Any) -> Generator[None, Any, None]:
    """Starts a try of a test."""
    test = _test_of(item)
    test.execution, test.problems, test.has_run = secrets.token_hex(8), [], False
    if test.first_properties is None:
        test.first_properties = list(item.user_properties)
    test.earlier_properties = len(item.user_properties)
    markers = _markers(item)
    _note(
        "started",
        test=test.name,
        occurrence=test.occurrence,
        execution=test.execution,
        markers={name: arguments[0] for name, arguments in markers.items()},
        outerMarkers={name: arguments[1:] for name, arguments in markers.items() if arguments[1:]},
    )
    yield


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_pyfunc_call(pyfuncitem: Any) -> Generator[None, Any, None]:
    """Watches for a test that returns its verdict, where it should assert it."""
    function = pyfuncitem.obj

    @functools.wraps(function)
    def watched(*arguments: Any, **named: Any) -> Any:
        result = function(*arguments, **named)
        if type(result).__name__ in ("bool", "bool_") and not result:  # NumPy has its own.
            _test_of(pyfuncitem).problems.append({"kind": "not_run", "message": _RETURNED_FALSE})
        return result

    if not (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)):
        pyfuncitem.obj = watched
    yield
    pyfuncitem.obj = function


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, None]:
    """Keeps each report's problem before a plugin that reruns tests can hide it, and ends the try at its teardown."""
    report = (yield).get_result()
    test = _test_of(item)
    test.has_run |= report.when == "call"
    if problem := _problem(item, call, report):
        test.problems.append(problem)
    if report.when == "teardown":
        if not (test.has_run or test.problems):
            test.problems.append({"kind": "not_run", "message": "pytest set the test up, and never ran it"})
        recorded = [*(test.first_properties or []), *item.user_properties[test.earlier_properties :]]
        properties = [[str(name), _as_json(value)] for name, value in recorded]
        _note("ended", execution=test.execution, problems=test.problems, properties=properties)


def pytest_sessionfinish(session: Any) -> None:
    if not hasattr(session.config, "workerinput"):
        _note("closed")
