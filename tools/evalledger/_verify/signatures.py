"""Checks signatures a little ahead of their reader, on another core.

A thread would not do: after each signature it would wait for the interpreter. The other process can only save work.
`authenticate` checks whatever it has not vouched for, and every key is looked up again at the line's own turn.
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
from threading import Lock

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import Envelope, Event, FindKey, authenticate, unchecked, unwrap
from evalledger_schemas.events import MeasurementsProjected

Keyed = tuple[bytes | Envelope, str | None]

_FEWEST = 50
_STRETCH = 100
_LONG_LINE = 4_096
_TAG_BYTES = 16
_PART_BYTES = 1 << 19
_CHECKER = Path(__file__).with_name("checker.py")
_raw = lru_cache(maxsize=1024)(b64decode)


def _keyed(line: bytes, find_key: FindKey) -> Keyed:
    try:
        return (envelope := unwrap(line)), find_key(envelope.key_id)
    except RefusedError:
        return line, None


class Signatures:
    """The process starts when it is first worth its while, and is sent `at_once` lines at a time.

    An answer counts only if it opens with its question's random tag: whatever else the interpreter prints would shift
    it onto other lines. Where a new process gives no such answer, no other is started.
    """

    def __init__(self, at_once: int = 250) -> None:
        self._at_once, self._in_use = at_once, Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._tag, self._has_answered = b"", False
        self._can_start = bool(sys.executable) and not getattr(sys, "frozen", False)

    def close(self) -> None:
        self._has_answered = False
        if process := self._process:
            process.kill()
            with suppress(OSError), process:
                self._process = None

    def _send(self, part: Sequence[Keyed]) -> None:
        if not self._can_start:
            return
        command, self._tag = [sys.executable, "-P", str(_CHECKER)], os.urandom(_TAG_BYTES)
        asked = [
            (_raw(key), one.signature + one.signed) if key and isinstance(one, Envelope) else None for one, key in part
        ]
        with suppress(OSError):
            self._process = self._process or subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self._process.stdin
            self._process.stdin.write(len(data := marshal.dumps((self._tag, asked))).to_bytes(4) + data)
            self._process.stdin.flush()

    def _vouched(self, part: Sequence[Keyed]) -> list[Keyed]:
        said = b""
        if part and (process := self._process) and process.stdout:
            answer = process.stdout.read(_TAG_BYTES + len(part))
            if len(answer) == _TAG_BYTES + len(part) and answer.startswith(self._tag):
                said, self._has_answered = answer[_TAG_BYTES:], True
            else:
                self._can_start = self._has_answered
                self.close()
        return [(one, key if said[place : place + 1] == b"\1" else None) for place, (one, key) in enumerate(part)]

    def _part(self, source: Iterator[bytes]) -> Iterator[bytes]:
        room = _PART_BYTES
        for line in islice(source, self._at_once):
            yield line
            if (room := room - len(line)) < 0:
                return

    def ahead(self, lines: Iterable[bytes], find_key: FindKey) -> Generator[Keyed, None, None]:
        """Close it when done: threads take turns."""
        source = iter(lines)
        if len(first := list(islice(source, _FEWEST))) < _FEWEST:
            yield from unchecked(first, find_key)
            return
        source, sent = chain(first, source), list[Keyed]()
        with self._in_use:
            try:
                while (part := [_keyed(line, find_key) for line in self._part(source)]) or sent:
                    done, sent = self._vouched(sent), part
                    if sent:
                        self._send(sent)
                    yield from done
            finally:
                if sent:  # Its answer must not be taken for another's.
                    self.close()


def stretches(lines: Iterable[Keyed], find_key: FindKey) -> Iterator[list[Event] | RefusedError]:
    """Authenticated events: each alone, or a host's consecutive measurements in one stream. It ends at a refusal.

    Doing one step for many events, and then the next, takes half the time of taking each event through every step.
    No line is judged before the last event that could change a key has been taken.
    """
    same: list[Event] = []
    for line, good_under in lines:
        try:
            event = authenticate(line, find_key, good_under)
        except RefusedError as error:
            yield from filter(None, [same, error])
            return
        is_measured = isinstance(event.body, MeasurementsProjected)
        header, first = event.header, (same[0] if same else event).header
        if same and not (is_measured and header.stream == first.stream and header.signer == first.signer):
            yield same
            same = []
        same.append(event)
        if not is_measured or len(same) == _STRETCH or len(event.line) > _LONG_LINE:
            yield same
            same = []
    yield from filter(None, [same])
