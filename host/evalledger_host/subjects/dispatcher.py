"""Passes the runner's questions to the subject. The subject sees nothing but a question's input."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from evalledger_host.gateway.failures import FailureTracker, GatewayError
from evalledger_host.sandbox.failures import AttemptFailure

MAX_ANSWER_BYTES = 16 << 20

_MAX_FAILURES_IN_A_ROW = 20


class SubjectFailedError(Exception):
    """The subject gave no answer to a question."""


def answer_too_large(failures: FailureTracker) -> GatewayError:
    """Ends the attempt because of an answer's size, and returns the error to raise."""
    message = f"the subject's answer is larger than {MAX_ANSWER_BYTES:,} bytes"
    return failures.end(AttemptFailure("resource_exhausted", "answer_too_large", message))


def as_text(question: Any) -> str:
    return question if isinstance(question, str) else json.dumps(question, ensure_ascii=False)


class SubjectDispatcher:
    """Asks the subject at most `concurrency` questions at once, and ends the attempt if it keeps failing."""

    def __init__(
        self, subject: Callable[[Any, str], Awaitable[Any]], concurrency: int, failures: FailureTracker
    ) -> None:
        self._subject = subject
        self._failures = failures
        self._slots = asyncio.Semaphore(concurrency)
        self._failures_in_a_row = 0

    async def ask(self, question: Any, trace: str) -> Any:
        request = hashlib.blake2b(json.dumps(question).encode()).digest()
        async with self._slots:
            self._failures.check()
            call = self._failures.begin(request)
            try:
                answer = await self._subject(question, trace)
            except SubjectFailedError as error:
                failure = AttemptFailure("subject_error", "subject_failed", str(error))
                self._failures.fail(call, failure, grace_seconds=None)
                self._failures_in_a_row += 1
                if self._failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
                    self._failures.end(self._failures.worst_failure() or failure)
                raise GatewayError(502, "subject_failed", str(error)) from None
        self._failures_in_a_row = 0
        self._failures.succeed(call)
        return answer
