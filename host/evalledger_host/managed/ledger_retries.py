"""Retries a host's calls while the ledger's database is away or its disk is full.

Giving the work up would lose results that were paid for and are not yet saved, and would use one of the work's few
takeovers. Every call that is sent again is safe to repeat.
"""

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import BinaryIO, ParamSpec, TypeVar

from evalledger_host.ledger import Dispatch, GradingLedger
from evalledger_host.retries import FailedTry, RetryPolicy, backoff
from evalledger_kernel.errors import UnavailableError

Given = ParamSpec("Given")
Result = TypeVar("Result")

RETRY_SECONDS = 300

_TRANSIENT_CODES = ("database_unavailable", "disk_full", "storage_unavailable")
_BACKOFF = backoff(0.05, 1)


@contextmanager
def _full_disk_as_unavailable() -> Iterator[None]:
    """Raises the error that a server would send for a full disk. A ledger in this process raises an `OSError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UnavailableError("storage_unavailable", f"the disk cannot be written to: {error.strerror}") from error


@dataclass(frozen=True)
class LedgerRetries:
    """A decorator that repeats a call which fails with one of `codes`, until its time is up or `stopping` is set."""

    stopping: Event
    tell: Callable[[str], None]
    codes: tuple[str, ...] = _TRANSIENT_CODES

    def __call__(self, call: Callable[Given, Result]) -> Callable[Given, Result]:
        def retried(*arguments: Given.args, **options: Given.kwargs) -> Result:
            deadline = time.monotonic() + RETRY_SECONDS

            def call_once() -> Result:
                with _full_disk_as_unavailable():
                    return call(*arguments, **options)

            def is_transient(error: UnavailableError) -> bool:
                return error.code in self.codes and time.monotonic() < deadline

            return RetryPolicy(UnavailableError, self._pause_after, is_transient).call(call_once, self.stopping.wait)

        return retried

    def _pause_after(self, failed: FailedTry[UnavailableError]) -> float:
        if failed.number == 1:
            self.tell(f"Waiting: {failed.error.message}")
        return _BACKOFF(failed)


class _PatientGrading:
    def __init__(self, ledger: GradingLedger, retries: LedgerRetries) -> None:
        self.settings, self.stages = retries(ledger.settings), retries(ledger.stages)
        self.standing, self.evaluator = retries(ledger.standing), retries(ledger.evaluator)
        self.definition, self.inputs = retries(ledger.definition), retries(ledger.inputs)
        self.rows, self.keep, self.withdraw = retries(ledger.rows), retries(ledger.keep), retries(ledger.withdraw)
        self.record, self._deliver = ledger.record, ledger.deliver

    def deliver(self, stream: str, spans: Sequence[bytes]) -> list[str]:
        """How long a span may wait is for its caller to say."""
        with _full_disk_as_unavailable():
            return self._deliver(stream, spans)


class RetryingHostApi:
    """Claims and leases are asked for again anyway, and a download comes while nothing is unsaved."""

    def __init__(self, dispatch: Dispatch, retries: LedgerRetries) -> None:
        self._dispatch, self._retries = dispatch, retries
        self.grading: GradingLedger = _PatientGrading(dispatch.grading, retries)
        self.append, self.put = retries(dispatch.append), retries(dispatch.put)
        self.scope, self.earlier_import, self.report = dispatch.scope, dispatch.earlier_import, dispatch.report
        self.claim, self.claim_work = dispatch.claim, dispatch.claim_work
        self.renew, self.release = dispatch.renew, dispatch.release
        self.events, self.suite, self.content = dispatch.events, dispatch.suite, dispatch.content

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        def from_the_start() -> None:
            source.seek(0)
            self._dispatch.put_file(owner, digest, source)

        self._retries(from_the_start)()
