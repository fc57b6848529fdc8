"""Turns signals such as Ctrl-C into a request to stop, which a command then honours in its own time."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from types import FrameType


@contextmanager
def handled_by(handler: Callable[[int, FrameType | None], object], *more: signal.Signals) -> Iterator[None]:
    """Installs the handler for SIGINT, SIGTERM and any `more`, and puts the earlier handlers back afterwards."""
    previous = {kind: signal.signal(kind, handler) for kind in (signal.SIGINT, signal.SIGTERM, *more)}
    try:
        yield
    finally:
        for kind, earlier in previous.items():
            signal.signal(kind, earlier)


@contextmanager
def until_signalled() -> Iterator[Event]:
    """Yields an event that the first SIGINT or SIGTERM sets, for a clean stop. A second one interrupts at once."""
    stopping = Event()

    def handler(*_: object) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        # In another thread, because the thread that the signal interrupted may hold the event's lock.
        Thread(target=stopping.set).start()

    with handled_by(handler):
        yield stopping
