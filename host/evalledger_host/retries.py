"""The one retry policy, for blocking and asynchronous calls alike.

Most calls succeed at once, so the first try is a plain call. `tenacity` is imported and set up only after a failure.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from tenacity import RetryCallState

Error = TypeVar("Error", bound=Exception)
Result = TypeVar("Result")


@dataclass(frozen=True)
class FailedTry(Generic[Error]):
    """One failure of a call: its error, its number counting from 1, and the seconds since the first failure."""

    error: Error
    number: int
    elapsed: float


def backoff(first: float, longest: float) -> Callable[[FailedTry[Any]], float]:
    """Returns pauses that start at `first` seconds and double until they reach `longest`."""
    # The exponent is capped so that a very long wait cannot overflow a float.
    return lambda failed: min(first * 2.0 ** min(failed.number - 1, 64), longest)


@dataclass(frozen=True)
class RetryPolicy(Generic[Error]):
    """Repeats a call that raises `error_type`. When it gives up, it raises the call's last error.

    `pauses` lists the seconds to wait before each further try, and the policy gives up when they run out. It may
    instead be a function, called once for each failure, that returns the next pause, or None to give up.
    `when` picks the errors that are worth another try.
    """

    error_type: type[Error]
    pauses: Sequence[float] | Callable[[FailedTry[Error]], float | None]
    when: Callable[[Error], bool] = lambda _: True

    def call(self, function: Callable[[], Result], sleep: Callable[[float], bool | None] = time.sleep) -> Result:
        """Returns the result of `function`. It gives up if `sleep` returns True, as `Event.wait` does once set."""
        try:
            return function()
        except self.error_type as error:
            retries = _Retries(self, error)
        from tenacity import Retrying

        def sleep_or_give_up(seconds: float) -> None:
            if sleep(float(seconds)):
                raise retries.last_error

        def try_again() -> Result:
            retries.replay_first_failure()
            return function()

        return Retrying(sleep=sleep_or_give_up, **retries.options())(try_again)

    async def call_async(
        self, function: Callable[[], Awaitable[Result]], sleep: Callable[[float], Awaitable[None]]
    ) -> Result:
        """Returns the awaited result of `function`. An error that `sleep` raises ends the retries."""
        try:
            return await function()
        except self.error_type as error:
            retries = _Retries(self, error)
        from tenacity import AsyncRetrying

        async def try_again() -> Result:
            retries.replay_first_failure()
            return await function()

        return await AsyncRetrying(sleep=sleep, **retries.options())(try_again)

    def _pause_after(self, failed: FailedTry[Error]) -> float | None:
        if not self.when(failed.error):
            return None
        if callable(self.pauses):
            return self.pauses(failed)
        return self.pauses[failed.number - 1] if failed.number <= len(self.pauses) else None


class _Retries(Generic[Error]):
    """The retries of one call whose first try has failed, in the terms that `tenacity` takes."""

    def __init__(self, policy: RetryPolicy[Error], first_error: Error) -> None:
        self.last_error = first_error
        self._policy = policy
        self._is_replayed = False
        self._pause: float | None = None

    def replay_first_failure(self) -> None:
        """Raises the first try's error, once, so that `tenacity` counts that try too."""
        if not self._is_replayed:
            self._is_replayed = True
            raise self.last_error

    def options(self) -> dict[str, Any]:
        return {"retry": self._should_retry, "wait": lambda _: self._pause}

    def _should_retry(self, state: "RetryCallState") -> bool:
        error = state.outcome.exception() if state.outcome else None
        if not isinstance(error, self._policy.error_type):
            return False
        self.last_error = error
        self._pause = self._policy._pause_after(FailedTry(error, state.attempt_number, state.seconds_since_start or 0))
        return self._pause is not None
