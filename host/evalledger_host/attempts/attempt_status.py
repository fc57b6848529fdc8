"""Decides whether an attempt succeeded, and if not, why.

Its status is the first failure shown by three sources, in this order: what the host saw (a signal, the clock, a limit,
the gateway), the result files, and the exit code.
"""

import re
from dataclasses import replace

from evalledger_host.attempts.interface import AttemptResult
from evalledger_host.files import tail_of
from evalledger_host.providers import PROVIDERS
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
        return AttemptFailure(results.status, results.cause, explanation)
    return result.exit_failure


def _undeclared_need(version: WorkflowVersion, text: str) -> AttemptFailure | None:
    """Looks in the suite's output for a secret or a host that it needed and the workflow does not declare.

    A client with no key, or no proxy, never reaches the gateway, so only its own error tells what it lacked.
    """
    declared = {*version.suite.environment.secrets, *version.suite.subject_capabilities.secrets}
    if secret := next((name for name in PROVIDERS if name in text and name not in declared), None):
        explanation = f"the suite asks for {secret}, which the workflow does not declare; add `secrets: [{secret}]`"
        return AttemptFailure("unsupported", "undeclared_secret", explanation)
    if local := re.search(r"ECONNREFUSED (127\.0\.0\.1:\d+)", text):
        explanation = (
            f"the suite was refused at {local[1]}; a sandbox reaches a local server only if `network` lists it"
        )
        if local[1] in version.suite.environment.network:
            return None
        return AttemptFailure("unsupported", "undeclared_network", explanation)
    if "name resolution" in text or "getaddrinfo EAI_AGAIN" in text:
        explanation = (
            "the suite looked up a host; it can reach only those in `network`, through the proxy in HTTPS_PROXY"
        )
        return AttemptFailure("unsupported", "undeclared_network", explanation)
    return None


def failure_of(
    version: WorkflowVersion, result: AttemptResult, results: RunResults | None, sandboxed: bool
) -> AttemptFailure | None:
    """Returns why the attempt failed, or None if it succeeded."""
    host_failure = result.ending.failure
    failure = host_failure or _from_results(version, result, results)
    log_tail = tail_of(result.log.path) if result.log else []
    has_trouble = failure or (results and results.has_gaps)
    if sandboxed and has_trouble and (host_failure is None or host_failure.cause == "subject_failed"):
        complaints = [failure.explanation if failure else "", results.rows.first_error if results else "", *log_tail]
        if undeclared := _undeclared_need(version, "\n".join(complaints)):
            failure = undeclared
            if host_failure:
                failure = replace(failure, explanation=f"{failure.explanation}\n{host_failure.explanation}")
    if failure and log_tail and failure.status != "cancelled" and not (host_failure and host_failure.cause in _DENIALS):
        failure = replace(failure, explanation="\n".join([f"{failure.explanation}; its output ends with:", *log_tail]))
    if failure and results and not may_be_scored(version, failure.cause, results):
        withheld = "Its rows are not recorded, because those that failed may have failed for this reason."
        failure = replace(failure, explanation=f"{failure.explanation}\n{withheld}")
    return failure
