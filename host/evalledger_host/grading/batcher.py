"""Groups the items of many tasks into batches, so that they share the round trips of one blocking call."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from evalledger_schemas.api import MAX_HOST_UPLOAD_BYTES

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MAX_ITEMS = 200
_PAUSE_SECONDS_PER_ITEM = 0.01
_MAX_PAUSE_SECONDS = 0.15


class Batcher(Generic[Item, Answer]):
    """Collects items and passes them to `send` in batches, in a thread.

    `send` gets whatever gathered during its last call, and returns an answer or an error for each item. Most of a small
    batch's cost is the round trip, so after one the batcher lets more gather for a while, unless an item is urgent.
    """

    def __init__(self, send: Callable[[list[Item]], Sequence[Answer | Exception]]) -> None:
        self._send = send
        self._waiting: deque[tuple[Item, int, asyncio.Future[Answer]]] = deque()
        self._urgent = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None

    async def submit(self, item: Item, size: int, is_urgent: bool = False) -> Answer:
        """Queues an item of `size` bytes, and returns its answer once its batch has been sent."""
        if is_urgent:
            self._urgent.set()
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, size, future))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            batch: list[tuple[Item, int, asyncio.Future[Answer]]] = []
            room = MAX_HOST_UPLOAD_BYTES // 2
            while self._waiting and len(batch) < _MAX_ITEMS and room > 0:
                batch.append(self._waiting.popleft())
                room -= batch[-1][1]
            answers: Sequence[Answer | Exception]
            self._urgent.clear()
            try:
                answers = await asyncio.to_thread(self._send, [item for item, _, _ in batch])
            except Exception as error:
                answers = [error] * len(batch)
            for (_, _, future), answer in zip(batch, answers, strict=True):
                if future.done():
                    continue
                if isinstance(answer, Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)
            if room > 0 and len(batch) < _MAX_ITEMS:
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        self._urgent.wait(), min(_PAUSE_SECONDS_PER_ITEM * (len(batch) - 1), _MAX_PAUSE_SECONDS)
                    )
