"""Reads how many cases a running suite has finished.

A suite appends lines to the file that `$EVALLEDGER_PROGRESS` names: `planned N` adds N cases to the total, and `done`
says that one has finished. They are only shown, and decide nothing.
"""

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

PROGRESS_FILE = "evalledger-progress"

_READ_BYTES = 256 << 10
_LONGEST_LINE = 32
_PLANNED = re.compile(rb"planned ([0-9]{1,9})")
# A log gets a line at each quarter of the cases, but no sooner than the first of these after the last, and no later
# than the second.
_QUIET_SECONDS = 5
_REPORT_SECONDS = 30


class CaseCount(str):
    """A progress message that the next one replaces on a terminal. A log keeps only those that are milestones."""

    is_milestone = False


def is_worth_logging(message: str) -> bool:
    """Says whether a progress message belongs in a log, where no line can be replaced."""
    return not isinstance(message, CaseCount) or message.is_milestone


class CaseProgress:
    """Follows a suite's progress file, and tells what it says. The suite wrote it, so it is read with care."""

    def __init__(self, folder: Path, tell: Callable[[str], None]) -> None:
        self._path = folder / PROGRESS_FILE
        self._tell = tell
        self._offset = 0
        self._unfinished_line = b""
        self._planned = 0
        self._done = 0
        self._told = ""
        self._logged_quarter = 0
        self._logged_at = 0.0

    def _new_bytes(self) -> bytes:
        with suppress(OSError):
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    return os.pread(descriptor, _READ_BYTES, self._offset)
            finally:
                os.close(descriptor)
        return b""

    def _read(self) -> bool:
        """Counts the next of the new lines, and says whether more may be waiting."""
        data = self._new_bytes()
        self._offset += len(data)
        *lines, rest = (self._unfinished_line + data).split(b"\n")
        self._unfinished_line = rest[:_LONGEST_LINE]
        for line in map(bytes.strip, lines):
            if line == b"done":
                self._done += 1
            elif planned := _PLANNED.fullmatch(line):
                self._planned += int(planned[1])
        return len(data) == _READ_BYTES

    def _words(self) -> str:
        if self._planned >= max(self._done, 1):
            return f"{self._done:,} of {self._planned:,} {'case' if self._planned == 1 else 'cases'}"
        return f"{self._done:,} {'case' if self._done == 1 else 'cases'}" if self._done else ""

    def update(self, elapsed: float) -> None:
        """Tells the count if it has changed, or if nothing has been logged for long. `elapsed` is in seconds."""
        self._read()
        words = self._words()
        quarter = 4 * self._done // self._planned if self._done < self._planned else 0
        silence = elapsed - self._logged_at
        is_milestone = silence >= _REPORT_SECONDS or (quarter > self._logged_quarter and silence >= _QUIET_SECONDS)
        if is_milestone:
            self._logged_quarter, self._logged_at = quarter, elapsed
        if is_milestone or words != self._told:
            self._told = words
            count = CaseCount(f"{words or 'Still running'} after {elapsed:.0f} s")
            count.is_milestone = is_milestone
            self._tell(count)

    def finish(self, elapsed: float) -> None:
        """Tells the last count, as a line that stays."""
        is_behind = self._read()
        if (words := self._words()) and not is_behind:
            self._tell(f"{words} in {elapsed:.0f} s")
