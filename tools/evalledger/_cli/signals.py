"""Turns signals such as Ctrl-C into a request to stop, which a command then honours in its own time."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def handled_by(handler: Callable[[int, FrameType | None], object], kinds: Iterable[signal.Signals]) -> Iterator[None]:
    """Installs the handler for these signals, and puts the earlier handlers back afterwards."""
    previous = {kind: signal.signal(kind, handler) for kind in kinds}
    try:
        yield
    finally:
        for kind, earlier in previous.items():
            signal.signal(kind, earlier)


def _set_from_handler(event: Event) -> None:
    # In another thread, because the thread that the signal interrupted may hold the event's lock.
    Thread(target=event.set).start()


@contextmanager
def until_signalled() -> Iterator[Event]:
    """Yields an event that the first SIGINT or SIGTERM sets, for a clean stop. A second one interrupts at once."""
    stopping = Event()

    def handler(*_: object) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        _set_from_handler(stopping)

    with handled_by(handler, STOP_SIGNALS):
        yield stopping


@contextmanager
def cancellation(interrupted: Event) -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether a signal has asked to cancel the run. A signal also sets `interrupted`.

    No signal raises an exception, so the run is still sealed with what it has.
    """
    received = False

    def handler(*_: object) -> None:
        nonlocal received
        received = True
        _set_from_handler(interrupted)

    kinds: list[signal.Signals] = [*STOP_SIGNALS]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under `nohup`, it stays ignored.
        kinds.append(signal.SIGHUP)
    with handled_by(handler, kinds):
        yield lambda: received
