"""Lets many tasks share the round trips of one blocking call."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from evalledger_kernel.grading.capture import MAX_DEPOSIT_BYTES

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MAX_ITEMS = 200
_REST_AN_ITEM = 0.01
_LONGEST_REST = 0.15


class Batcher(Generic[Item, Answer]):
    """`send` gets whatever gathered while its last call was under way, and gives an answer or an error for each.

    Most of a small batch's cost is the round trip. So it then lets more gather for a while, unless one is urgent.
    """

    def __init__(self, send: Callable[[list[Item]], Sequence[Answer | Exception]]) -> None:
        self._send = send
        self._waiting: deque[tuple[Item, int, asyncio.Future[Answer]]] = deque()
        self._urgent = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None

    async def submit(self, item: Item, size: int, is_urgent: bool = False) -> Answer:
        if is_urgent:
            self._urgent.set()
        self._waiting.append((item, size, future := asyncio.get_running_loop().create_future()))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._drain())
        answer: Answer = await future
        return answer

    async def _drain(self) -> None:
        while self._waiting:
            batch, room = list[tuple[Item, int, asyncio.Future[Answer]]](), MAX_DEPOSIT_BYTES // 2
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
                    await asyncio.wait_for(self._urgent.wait(), min(_REST_AN_ITEM * (len(batch) - 1), _LONGEST_REST))
