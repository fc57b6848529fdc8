"""Retries a host's calls while the ledger's database or bucket is away, or its disk is full.

Giving the work up would lose results that were paid for and are not yet saved, and would use one of the work's few
takeovers. Every call that is sent again is safe to repeat.
"""

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Any, BinaryIO, ParamSpec, TypeVar

from evalledger_host.files import blocks_of, spool_to_file
from evalledger_host.retries import FailedTry, RetryPolicy, backoff
from evalledger_schemas.errors import UnavailableError
from evalledger_schemas.operations.declaration import Arguments, Operation
from evalledger_schemas.operations.host import HostApi

Given = ParamSpec("Given")
Result = TypeVar("Result")

RETRY_SECONDS = 300

_TRANSIENT_CODES = ("database_unavailable", "bucket_unavailable", "disk_full", "storage_unavailable")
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


class RetryingHostApi(HostApi):
    """Wraps a host's operations, and retries those that use content or are declared with `waits_for_storage`.

    The rest need no retries: claims and leases are asked for again anyway, and events are downloaded while nothing is
    unsaved, from a database that no claim can be made without.
    """

    def __init__(self, api: HostApi, retries: LedgerRetries) -> None:
        super().__init__(self._forward)
        self._api = api
        self._retries = retries

    def _forward(self, operation: Operation, arguments: Arguments) -> Any:
        method = self._api.method_for(operation)
        if operation.waits_for_storage:
            return self._retries(method)(*arguments.values())
        with _full_disk_as_unavailable():
            return method(*arguments.values())

    def _download(self, start: Callable[[], Iterator[bytes]]) -> Iterator[bytes]:
        """Yields a download once all of it has come, so that one which breaks off can start again.

        Work can still be claimed while the bucket is away, so giving it up would soon use all of its takeovers.
        """
        with ExitStack() as held:
            file = self._retries(lambda: held.enter_context(spool_to_file(start())))()
            yield from blocks_of(file)

    def suite(self, run: str) -> Iterator[bytes]:
        return self._download(lambda: self._api.suite(run))

    def content(self, run: str, digest: str) -> Iterator[bytes]:
        return self._download(lambda: self._api.content(run, digest))

    def append(self, lines: Sequence[bytes]) -> None:
        self._retries(self._api.append)(lines)

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        self._retries(self._api.put)(owner, documents)

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        def from_the_start() -> None:
            source.seek(0)
            self._api.put_file(owner, digest, source)

        self._retries(from_the_start)()
