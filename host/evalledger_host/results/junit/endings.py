"""Says how a test ended, from the elements and attributes with which each tool marks that."""

import re

from evalledger_host.results.junit.elements import Element
from evalledger_host.results.pytest.properties import Ending
from evalledger_schemas.rows import Outcome

# Maven Surefire writes each earlier try of a test: as `flaky…` if a later try passed, and otherwise as `rerun…`.
FAILURES = ("failure", "flakyfailure", "rerunfailure")
ERRORS = ("error", "flakyerror", "rerunerror")
SKIPS = ("skipped", "skip")

_MAX_DETAIL_CHARS = 4_000
# Some tools give a `status` or a `result`. Any word that is not here, such as `notrun`, leaves the test unscored.
_STATUSES: dict[str, Outcome] = {
    **dict.fromkeys(["run", "completed", "pass", "passed", "success", "ok"], "passed"),
    **dict.fromkeys(["fail", "failed", "failure"], "failed"),
    **dict.fromkeys(["error", "errored"], "errored"),
}
_LEADING_NAME = re.compile(r"\s*([\w.$]+)(?: \[\w+\])?(?::|$)")
_EXCEPTION = re.compile(r"\w(Error|Exception|Timeout)$")
_ASSERTION = re.compile(r"Assert|Expectation|ConditionNotSatisfied|MultipleFailures")
# Node wraps what a test threw. Its other types of failure are those of a test that could not run to its end.
_NODE_THROWN, _NODE_CAUSE = "testCodeFailure", re.compile(r"\bcause: \[?(\w+)")
_NODE_BREAKDOWNS = ("hookFailed", "cancelledByParent", "testTimeoutFailure", "testAborted")
# pytest adds this to a test's failed subtests, which say for themselves whether they are assertions.
_SUBTEST_SUMMARY = re.compile(r"contains \d+ failed subtests?")


def _is_a_breakdown(failure: Element) -> bool:
    """Says whether a `failure` names an exception that is no assertion. Most tools write both alike."""
    kind, message = failure.attributes.get("type", ""), failure.attributes.get("message", "")
    if kind in _NODE_BREAKDOWNS or _SUBTEST_SUMMARY.fullmatch(message):
        return True
    if kind == _NODE_THROWN:
        named = _NODE_CAUSE.search(failure.text)
    else:
        named = _LEADING_NAME.match(kind or message or failure.text)
    return bool(named and _EXCEPTION.search(named[1]) and not _ASSERTION.search(named[1]))


def ending_of_mark(mark: Element) -> Ending:
    """Returns the ending that one of the `FAILURES`, `ERRORS` or `SKIPS` gives."""
    message, text = mark.attributes.get("message", "").strip(), mark.text.strip()
    detail = (text if text.startswith(message) else f"{message}\n{text}".strip())[:_MAX_DETAIL_CHARS]
    if mark.name in SKIPS:
        return Ending("unscored", f"skipped: {message or text}"[:_MAX_DETAIL_CHARS].removesuffix(": "))
    if mark.name.startswith("flaky"):
        detail = f"before it passed on a rerun: {detail}"
    return Ending("errored" if mark.name in ERRORS or _is_a_breakdown(mark) else "failed", detail or None)


def ending_of_attributes(case: Element) -> Ending:
    """Returns the ending that a `testcase` states by itself."""
    if not (case.attributes.get("name") or case.attributes.get("classname")):
        return Ending("errored", "the test has no name, which is how pytest writes one that it was stopped in")
    for key in ("status", "result"):
        word = case.attributes.get(key, "").strip()
        if word and (outcome := _STATUSES.get(word.lower(), "unscored")) != "passed":
            return Ending(outcome, f"its {key} is `{word[:100]}`")
    return Ending("passed")
