"""Finds the tests in a JUnit file, and what its suites say that their tests do not show."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from evalledger_host.files import HashedFile
from evalledger_host.results.common.native import malformed
from evalledger_host.results.junit.elements import MAX_ELEMENT_CHARS, Element, walk
from evalledger_host.results.junit.endings import ERRORS, FAILURES, SKIPS, ending_of_attributes, ending_of_mark
from evalledger_host.results.pytest.properties import Ending, worst_of
from evalledger_schemas.errors import BadInputError

_SUITES = ("testsuites", "testsuite")
_MARKS = (*FAILURES, *ERRORS, *SKIPS)
_MAX_PROPERTIES = 10_000
# The names that these tools give a suite or a file, unless they are told another.
_PYTEST_NAMES, _JEST_NAME = ("pytest", "pytest tests"), "jest tests"


class Case(NamedTuple):
    """One `testcase`, or a suite that has trouble of its own."""

    name: str
    ending: Ending
    properties: list[tuple[str, str]]
    is_from_pytest: bool = False


@dataclass
class _Suite:
    """An open suite. `shown` counts the `tests`, `problems` and `skips` that were found in it, at any depth."""

    element: Element
    shown: Counter[str] = field(default_factory=Counter)
    own_ending: Ending = field(default=Ending("passed"))

    @property
    def name(self) -> str:
        return self.element.attributes.get("name", "")

    def stated(self, total: str) -> int:
        text = self.element.attributes.get(total, "").strip()
        return int(text) if text.isdecimal() and len(text) < 16 else 0

    def unexplained(self) -> Iterator[Ending]:
        """Yields an ending for each total that says worse than the suite shows, and counts it as shown from then on."""
        problems = self.stated("failures") + self.stated("errors")
        skips = max(self.stated("skipped"), self.stated("disabled"))  # Some tools count a test under both.
        if (hidden := problems - self.shown["problems"]) > 0:
            self.shown["problems"] = problems
            yield Ending("errored", f"the suite counts {hidden:,} more failures or errors than its tests show")
        if (hidden := skips - self.shown["skips"]) > 0:
            self.shown["skips"] = skips
            yield Ending("unscored", f"the suite counts {hidden:,} more skips than its tests show")
        if self.name == _JEST_NAME and (todos := self.shown["tests"] - self.stated("tests")) > 0:
            yield Ending("unscored", f"Jest did not run {todos:,} of the tests listed: it writes a `todo` as a pass")


def _name(suites: list[_Suite], *own_parts: str) -> str:
    """Joins the names of the suites and of a test, without any part that the next one starts with or repeats."""
    names = [suite.name for suite in suites if suite.element.name == "testsuite" and suite.name not in _PYTEST_NAMES]
    parts = [part for part in (*names, *own_parts) if part]
    following = [*parts[1:], ""]
    kept = (part for part, later in zip(parts, following, strict=False) if not f"{later} ".startswith(f"{part} "))
    return "::".join(kept)


def _count_mark(suite: _Suite, mark: Element) -> None:
    suite.shown["skips" if mark.name in SKIPS else "problems"] += 1


def _read_case(file: HashedFile, case: Element, events: Iterator[tuple[bool, Element]], suites: list[_Suite]) -> Case:
    """Reads on to the end of a `testcase` that has started."""
    where = f"{file.name}, line {case.line}"
    ending = Ending("passed")
    properties: list[tuple[str, str]] = []
    property_chars = 0
    for starts, element in events:
        if element is case:
            break
        if element.name in ("testcase", *_SUITES):
            raise malformed(where, f"a `testcase` holds a `{element.name}`; only a suite may hold one")
        if starts:
            continue
        if element.name in _MARKS:
            _count_mark(suites[-1], element)
            ending = worst_of([ending, ending_of_mark(element)])
        elif element.name == "property":
            name, value = element.attributes.get("name", ""), element.attributes.get("value", element.text.strip())
            properties.append((name, value))
            property_chars += len(name) + len(value)
            if len(properties) > _MAX_PROPERTIES or property_chars > MAX_ELEMENT_CHARS:
                limits = f"{_MAX_PROPERTIES:,} properties, of {MAX_ELEMENT_CHARS:,} characters in all"
                raise BadInputError("too_large", f"{where}: a test may have {limits}")
    if ending.outcome == "passed":
        ending = ending_of_attributes(case)
        if ending.outcome != "passed":
            suites[-1].shown["skips" if ending.outcome == "unscored" else "problems"] += 1
    suites[-1].shown["tests"] += 1
    name = _name(suites, case.attributes.get("classname", ""), case.attributes.get("name", ""))
    return Case(name, ending, properties, any(suite.name in _PYTEST_NAMES for suite in suites))


def cases_in(file: HashedFile) -> Iterator[Case]:
    """Yields each test. A suite is a case too if it has an error of its own, or a total that its tests do not show."""
    suites: list[_Suite] = []
    events = walk(file)
    for starts, element in events:
        if starts and element.name in _SUITES:
            suites.append(_Suite(element))
        elif not suites:
            raise malformed(file.name, f"a JUnit file starts with `testsuites` or `testsuite`, not `{element.name}`")
        elif starts:
            if element.name == "testcase":
                yield _read_case(file, element, events, suites)
        elif element.name in _MARKS:
            _count_mark(suites[-1], element)
            own = Ending("unscored" if element.name in SKIPS else "errored", ending_of_mark(element).detail)
            suites[-1].own_ending = worst_of([suites[-1].own_ending, own])
        elif element.name in _SUITES:
            suite = suites[-1]
            if (ending := worst_of([suite.own_ending, *suite.unexplained()])).outcome != "passed":
                yield Case(f"{_name(suites) or suite.name or 'the whole file'} (suite)", ending, [])
            suites.pop()
            if suites:
                suites[-1].shown += suite.shown
