"""What went wrong between a suite and the outside. A suite may swallow the error, so the attempt is judged here."""

from collections import Counter
from collections.abc import Hashable

from evalledger_host.sandbox.stops import Stop
from evalledger_schemas.events import AttemptStatus, ZoneName

# More than any client's own retries, and fewer than those of a framework that never gives up.
_TRIES = 6


class RefusalError(Exception):
    """The caller gets this in place of an upstream's answer."""

    def __init__(self, status: int, code: str, message: str, never_left: bool = False) -> None:
        self.status, self.code, self.message, self.never_left = status, code, message, never_left


def blamed_on(zone: ZoneName) -> AttemptStatus:
    return "subject_error" if zone == "subject" else "runner_error"


class Faults:
    """`ending` stops the attempt now. Any other failure counts only if the same request never succeeds after it."""

    def __init__(self) -> None:
        self.ending: Stop | None = None
        self._outstanding: dict[Hashable, Stop] = {}
        self._tries: Counter[Hashable] = Counter()

    def end(self, stop: Stop) -> RefusalError:
        """403, which no client retries."""
        self.ending = self.ending or stop
        return RefusalError(403, stop.cause or stop.status, stop.explanation)

    def check(self) -> None:
        if self.ending:
            raise self.end(self.ending)

    def failed(self, request: Hashable, stop: Stop, is_a_try: bool = True) -> None:
        self._outstanding[request] = stop
        self._tries[request] += is_a_try
        if self._tries[request] >= _TRIES:
            self.end(stop)

    def succeeded(self, request: Hashable) -> None:
        self._outstanding.pop(request, None)
        self._tries.pop(request, None)

    def verdict(self) -> Stop | None:
        """A subject that crashed left an error for its row, so any other failure is the worse news."""
        outstanding = sorted(self._outstanding.values(), key=lambda stop: stop.cause == "subject_failed")
        return self.ending or next(iter(outstanding), None)
