"""Tracks the failures of a suite's outgoing calls, and decides whether they fail the attempt.

A suite may swallow an error, so the gateway cannot rely on it to report one. Several trials may send the same request,
so a failure belongs to one trial. A call can be the retry only of a failure that was known when the call began, and its
success clears that one alone.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import monotonic

from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_schemas.events import AttemptStatus, ZoneName

# More than any client's own retries, and fewer than those of a framework that never gives up.
_TRIES = 6
# Trials that follow each other quickly look like one that retries. This many end the attempt however quick they are.
_MAX_TRIES = 100


@dataclass(eq=False)
class GatewayError(Exception):
    """An error response that the gateway sends to the caller in place of an upstream's answer."""

    status: int
    code: str
    message: str
    was_never_sent: bool = False


def error_status_for(zone: ZoneName) -> AttemptStatus:
    """Returns the attempt's status when a call from that zone has failed."""
    return "subject_error" if zone == "subject" else "runner_error"


@dataclass(eq=False)
class CallTry:
    """One try of a call, with the failures of the earlier tries that it is taken to repeat.

    `retries` is the client's own count of its earlier tries, if it sends one. `is_final` marks a failure that no
    client retries, so that the same request after it is another trial's.
    """

    request: Hashable
    retries: int | None
    has_hung_up: Callable[[], bool]
    failure: AttemptFailure | None = None
    failures: int = 0
    failing_since: float | None = None
    is_under_way: bool = True
    is_final: bool = False

    def stay_under_way(self) -> None:
        """Marks a call whose work goes on without its connection."""
        self.is_under_way = True
        self.has_hung_up = lambda: False

    def may_be_repeated_by(self, retries: int | None) -> bool:
        """Returns whether a new call, whose client counts `retries` earlier tries, may be a retry of this one."""
        if self.is_final or (self.is_under_way and not self.has_hung_up()):
            return False
        if retries is None or self.retries is None:
            return True
        # A client that has retried by itself, and now sends a first try, has given up and gone on to another trial.
        return retries == self.retries + 1 or retries == self.retries == 0


class FailureTracker:
    """The failures of one attempt's calls.

    `fatal_failure` is a failure that stops the attempt now. Any other counts only if no retry of it succeeds.
    """

    def __init__(self) -> None:
        self.fatal_failure: AttemptFailure | None = None
        self._open: dict[Hashable, list[CallTry]] = {}

    def end(self, failure: AttemptFailure) -> GatewayError:
        """Stops the attempt, and returns the error for the caller. Its status is 403, which no client retries."""
        self.fatal_failure = self.fatal_failure or failure
        return GatewayError(403, failure.cause or failure.status, failure.explanation)

    def check(self) -> None:
        """Raises if the attempt has been stopped."""
        if self.fatal_failure:
            raise self.end(self.fatal_failure)

    def begin(
        self, request: Hashable, retries: int | None = None, has_hung_up: Callable[[], bool] = lambda: False
    ) -> CallTry:
        """Starts a call, which takes over the oldest failure that it may be a retry of."""
        tries = self._open.setdefault(request, [])
        new = CallTry(request, retries, has_hung_up)
        if earlier := next((one for one in tries if one.may_be_repeated_by(retries)), None):
            new.failure, new.failures, new.failing_since = earlier.failure, earlier.failures, earlier.failing_since
            tries.remove(earlier)
        tries.append(new)
        return new

    def fail(self, call: CallTry, failure: AttemptFailure, grace_seconds: float | None = 0) -> None:
        """Records a failed try, and stops the attempt if its trial has failed often and for `grace_seconds`.

        With None, it never stops the attempt.
        """
        call.failure = failure
        call.is_under_way = False
        if grace_seconds is None:
            return
        call.failures += 1
        if call.failing_since is None:
            call.failing_since = monotonic()
        if call.failures >= _MAX_TRIES or (
            call.failures >= _TRIES and monotonic() - call.failing_since >= grace_seconds
        ):
            self.end(failure)

    def succeed(self, call: CallTry) -> None:
        """Records a successful try, which clears the failure that it took over."""
        tries = self._open.get(call.request, [])
        if call in tries:
            tries.remove(call)
        if not tries:
            self._open.pop(call.request, None)

    def record_failure(self, request: Hashable, failure: AttemptFailure, counts_as_try: bool = True) -> None:
        """Records a failure whose call was not begun here."""
        self.fail(self.begin(request), failure, 0 if counts_as_try else None)

    def record_success(self, request: Hashable) -> None:
        """Records a success whose call was not begun here."""
        self.succeed(self.begin(request))

    def worst_failure(self) -> AttemptFailure | None:
        """Returns the failure that decides the attempt's status, if there is one.

        A subject that crashed left an error for its row, so any other failure takes precedence.
        """
        failures = [one.failure for tries in self._open.values() for one in tries if one.failure]
        return self.fatal_failure or min(failures, key=lambda one: one.cause == "subject_failed", default=None)
