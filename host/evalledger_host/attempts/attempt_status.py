"""Decides whether an attempt succeeded, and if not, why.

Its status is the first failure shown by three sources, in this order: what the host saw (a signal, the clock, a limit,
the gateway), the result files, and the exit code.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from evalledger_host.attempts.diagnosis import FAILED_LOOKUP, Diagnosis, keys_named_in
from evalledger_host.attempts.interface import AttemptResult
from evalledger_host.files import tail_of
from evalledger_host.results.run_results import RunResults
from evalledger_host.runners import RUNNERS
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_schemas.workflow import WorkflowVersion

# With these causes, the host or an upstream denied the suite an answer, and the suite may have graded the error.
_DENIALS = {
    "budget_exhausted", "connection_limit", "gateway_fault", "reply_too_large", "request_too_large", "answer_too_large",
    "secret_refused", "subject_stalled", "undeclared_call", "undeclared_network", "undeclared_secret", "unpriced_call",
    "upstream_failed", "upstream_redirected", "upstream_stalled", "wrong_version",
}  # fmt: skip
_SEARCHED_ROWS = 5_000
_SEARCHED_ANSWERS = 100
_SEARCHED_CHARS = 4_000
_SEARCHED_LOG_BYTES = 128 << 10
_EXPLANATIONS = {
    "test_failed_without_a_row": "a test failed outside its metrics, and left no failed row",
    "target_refused": "Promptfoo gave up on its target, and left the rest unasked",
}


def may_be_scored(version: WorkflowVersion, cause: str | None, results: RunResults) -> bool:
    """Returns whether the attempt's rows may be recorded.

    A failure that the host or an upstream may have caused must not be recorded as the subject's.
    """
    is_denial = cause in _DENIALS or cause == "subject_failed"
    if version.suite.runner.framework == "dataset":  # Its driver marks the row, unless a command hid the error.
        has_command = bool(version.separate_subject and version.separate_subject.command)
        is_denial = cause in _DENIALS and (has_command or cause != "upstream_failed")
    return not (is_denial and results.rows.has_a_failure)


def _from_results(version: WorkflowVersion, result: AttemptResult, results: RunResults | None) -> AttemptFailure | None:
    """Returns the failure that the result files show, or else the one that the exit code shows."""
    exited = f"the framework exited with {result.ending.exit_code}"
    if results is None:
        return AttemptFailure("missing_evidence", "no_result", f"{exited} and left no result")
    package = RUNNERS[version.suite.runner.framework].package or ""
    installed = result.installed.packages.get(package) if result.installed else None
    if installed and results.framework_version not in (None, installed):
        explanation = (
            f"the result is from version {results.framework_version} of the framework, not the pinned {installed}"
        )
        return AttemptFailure("unsupported", "wrong_version", explanation)
    if results.cause == "log_unfinished":
        return AttemptFailure("runner_error", results.cause, f"{exited} before it finished")
    if results.status != "succeeded":
        explanation = _EXPLANATIONS.get(results.cause or "", "the framework's own result says that it did not finish")
        return AttemptFailure(results.status, results.cause, results.explanation or explanation)
    return result.exit_failure


def _diagnosis(version: WorkflowVersion, host_failure: AttemptFailure | None) -> Diagnosis:
    """Returns the diagnosis for the sandbox that the attempt's errors came from."""
    has_command = bool(version.separate_subject and version.separate_subject.command)
    has_subject_failed = host_failure is not None and host_failure.cause == "subject_failed"
    return Diagnosis(version, has_command and (has_subject_failed or version.suite.runner.framework == "dataset"))


def _complaints_of_rows(results: RunResults) -> Iterator[str]:
    """Yields the errors and the outputs of the first rows that did not pass, where a suite may have put an error."""
    answers = (answer for row, answer in islice(results.rows, _SEARCHED_ROWS) if row.outcome != "passed")
    for saved in map(json.loads, islice(answers, _SEARCHED_ANSWERS)):
        for text in (saved["detail"], saved["output"]):
            if isinstance(text, str):
                yield text[:_SEARCHED_CHARS]
    if results.rows.first_error:
        yield results.rows.first_error


def _ends_of(log: Path) -> str:
    with log.open("rb") as file:
        start = file.read(_SEARCHED_LOG_BYTES)
        file.seek(max(len(start), log.stat().st_size - _SEARCHED_LOG_BYTES))
        return (start + file.read()).decode(errors="replace")


def _findings(diagnosis: Diagnosis, result: AttemptResult, complaints: list[str]) -> list[str]:
    return diagnosis.findings("\n".join(complaints), _ends_of(result.log.path) if result.log else "")


def _undeclared_need(version: WorkflowVersion, diagnosis: Diagnosis, text: str) -> AttemptFailure | None:
    """Looks in the suite's last errors for a secret or a host that it needed and the workflow does not declare.

    A client with no key, or no proxy, never reaches the gateway, so only its own error tells what it lacked.
    """
    declared = {*version.suite.environment.secrets, *version.suite.subject_capabilities.secrets}
    if explanation := next(diagnosis.asks_for(keys_named_in(text) - declared), None):
        return AttemptFailure("unsupported", "undeclared_secret", explanation)
    if local := re.search(r"ECONNREFUSED (127\.0\.0\.1:\d+)", text):
        is_undeclared = local[1] not in version.suite.environment.network
    else:
        is_undeclared = bool(FAILED_LOOKUP.search(text))
    if is_undeclared:
        return AttemptFailure("unsupported", "undeclared_network", "the sandbox kept the suite from a host")
    return None


def _diagnosed(
    version: WorkflowVersion, result: AttemptResult, results: RunResults | None, failure: AttemptFailure | None
) -> AttemptFailure | None:
    """Returns a sandboxed attempt's failure, if it has one, with what the sandbox kept from it ahead of the rest."""
    host_failure = result.ending.failure
    diagnosis = _diagnosis(version, host_failure)
    explanation = failure.explanation if failure else ""
    if host_failure is None or host_failure.cause == "subject_failed":
        log_tail = tail_of(result.log.path) if result.log else []
        last_errors = "\n".join([explanation, results.rows.first_error if results else "", *log_tail])
        if undeclared := _undeclared_need(version, diagnosis, last_errors):
            failure = undeclared
    if failure is None:
        return None
    findings = _findings(diagnosis, result, [explanation, *(_complaints_of_rows(results) if results else ())])
    lines = [*findings, failure.explanation, host_failure.explanation if host_failure else ""]
    return replace(failure, explanation="\n".join(filter(None, dict.fromkeys(lines))))


def failure_of(
    version: WorkflowVersion, result: AttemptResult, results: RunResults | None, sandboxed: bool
) -> AttemptFailure | None:
    """Returns why the attempt failed, or None if it succeeded."""
    host_failure = result.ending.failure
    failure = host_failure or _from_results(version, result, results)
    has_trouble = failure or (results and results.has_gaps)
    # A framework may retry what the sandbox refuses until its time is up.
    if sandboxed and has_trouble and (host_failure is None or host_failure.cause in ("subject_failed", "time_limit")):
        failure = _diagnosed(version, result, results, failure)
    log_tail = tail_of(result.log.path) if result.log else []
    if failure and log_tail and failure.status != "cancelled" and not (host_failure and host_failure.cause in _DENIALS):
        failure = replace(failure, explanation="\n".join([f"{failure.explanation}; its output ends with:", *log_tail]))
    if failure and results and not may_be_scored(version, failure.cause, results):
        withheld = "Its rows are not recorded, because those that failed may have failed for this reason."
        failure = replace(failure, explanation=f"{failure.explanation}\n{withheld}")
    return failure


def advice_on_rows(
    version: WorkflowVersion, result: AttemptResult, results: RunResults | None, sandboxed: bool
) -> str | None:
    """Returns what the sandbox may have kept from the rows that did not pass, in an attempt that succeeded."""
    if not (sandboxed and results):
        return None
    complaints = list(_complaints_of_rows(results))
    if not (complaints or results.has_gaps or results.rows.has_a_failure):
        return None
    return "\n".join(_findings(_diagnosis(version, None), result, complaints)) or None
