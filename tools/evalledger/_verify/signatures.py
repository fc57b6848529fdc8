"""Checks signatures in a child process, a little ahead of the code that reads the events.

A thread would not help, since after each signature it would wait for the interpreter's lock. The child can only save
work: `authenticate` checks whatever it has not vouched for, and looks each key up again when the line's turn comes.
"""

import marshal
import os
import subprocess
import sys
from base64 import b64decode
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from evalledger_host.variables import inheritable_variables
from evalledger_kernel.events.envelope import Envelope, Event, FindKey, authenticate, unwrap
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import MeasurementsProjected

# A line, or its parsed envelope, with a public key if one is known.
KeyedLine = tuple[bytes | Envelope, str | None]

_MIN_LINES = 50
_MAX_GROUP_EVENTS = 100
_LONG_LINE_BYTES = 4_096
_TAG_BYTES = 16
_BATCH_BYTES = 1 << 19
_CHECKER = Path(__file__).with_name("checker.py")
_decode_key = lru_cache(maxsize=1024)(b64decode)


def _with_key(line: bytes, find_key: FindKey) -> KeyedLine:
    try:
        envelope = unwrap(line)
        return envelope, find_key(envelope.key_id)
    except RefusedError:
        return line, None


class SignaturePrecheck:
    """The child process that checks signatures. It starts when first needed, and takes `batch_size` lines at a time.

    A reply counts only if it starts with its batch's random tag, since anything else that the interpreter printed would
    shift the results onto other lines. If a new process gives no such reply, no other is started.
    """

    def __init__(self, batch_size: int = 250) -> None:
        self._batch_size = batch_size
        self._process: subprocess.Popen[bytes] | None = None
        self._tag = b""
        self._has_replied = False
        self._can_start = bool(sys.executable) and not getattr(sys, "frozen", False)

    def close(self) -> None:
        self._has_replied = False
        process = self._process
        if process:
            process.kill()
            with suppress(OSError), process:
                self._process = None

    def _send(self, batch: Sequence[KeyedLine]) -> None:
        if not self._can_start:
            return
        command = [sys.executable, "-P", str(_CHECKER)]
        self._tag = os.urandom(_TAG_BYTES)
        messages = [
            (_decode_key(key), line.signature + line.signed) if key and isinstance(line, Envelope) else None
            for line, key in batch
        ]
        with suppress(OSError):
            self._process = self._process or subprocess.Popen(
                command,
                env=inheritable_variables(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self._process.stdin
            data = marshal.dumps((self._tag, messages))
            self._process.stdin.write(len(data).to_bytes(4) + data)
            self._process.stdin.flush()

    def _receive(self, batch: Sequence[KeyedLine]) -> list[KeyedLine]:
        """Reads the reply to a batch. Each line keeps its key only if the child found its signature valid."""
        results = b""
        process = self._process
        if batch and process and process.stdout:
            reply = process.stdout.read(_TAG_BYTES + len(batch))
            if len(reply) == _TAG_BYTES + len(batch) and reply.startswith(self._tag):
                results = reply[_TAG_BYTES:]
                self._has_replied = True
            else:
                self._can_start = self._has_replied
                self.close()
        return [(line, key if results[index : index + 1] == b"\1" else None) for index, (line, key) in enumerate(batch)]

    def _next_batch(self, source: Iterator[bytes]) -> Iterator[bytes]:
        room = _BATCH_BYTES
        for line in islice(source, self._batch_size):
            yield line
            room -= len(line)
            if room < 0:
                return

    def precheck(self, lines: Iterable[bytes], find_key: FindKey) -> Generator[KeyedLine, None, None]:
        """Yields each line, with the key under which its signature is valid, or None if that is still to be checked."""
        source = iter(lines)
        first = list(islice(source, _MIN_LINES))
        if len(first) < _MIN_LINES:
            yield from ((line, None) for line in first)
            return
        source = chain(first, source)
        sent = list[KeyedLine]()
        try:
            while True:
                batch = [_with_key(line, find_key) for line in self._next_batch(source)]
                if not (batch or sent):
                    return
                done = self._receive(sent)
                sent = batch
                if sent:
                    self._send(sent)
                yield from done
        finally:
            if sent:  # The reply to this batch must not be taken for the reply to the next.
                self.close()


def authenticated_groups(lines: Iterable[KeyedLine], find_key: FindKey) -> Iterator[list[Event] | RefusedError]:
    """Authenticates lines and yields their events in groups. If a line is refused, it yields the error and ends.

    A group is one event, or a host's consecutive measurements in one stream. Doing one step for many events, and then
    the next, takes half the time of taking each event through every step. No line is checked until the caller has taken
    every earlier event that could change a key.
    """
    group: list[Event] = []
    for line, valid_under in lines:
        try:
            event = authenticate(line, find_key, valid_under)
        except RefusedError as error:
            if group:
                yield group
            yield error
            return
        is_measurement = isinstance(event.body, MeasurementsProjected)
        header = event.header
        first = (group[0] if group else event).header
        if group and not (is_measurement and header.stream == first.stream and header.signer == first.signer):
            yield group
            group = []
        group.append(event)
        if not is_measurement or len(group) == _MAX_GROUP_EVENTS or len(event.line) > _LONG_LINE_BYTES:
            yield group
            group = []
    if group:
        yield group
