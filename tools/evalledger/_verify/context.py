"""Reads a bundle's `context.jsonl`, and names the file and line of an event that is refused."""

import sqlite3
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import dataclass

from evalledger._verify.event_table import EventTable
from evalledger._verify.folder import BundleFolder
from evalledger._verify.trust import Trust
from evalledger_kernel.events.envelope import Event, authenticate
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.history.event_types import EVENT_TYPES
from evalledger_schemas.bundle import CONTEXT_FILE
from evalledger_schemas.control import ControlBody
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import (
    StreamHead,
    WorkflowCompleted,
)


@dataclass(slots=True)
class ErrorLocation:
    """A context manager that adds a file and line to any refusal raised inside it.

    It is a class because one is entered for each event, and `contextmanager` would be slow.
    """

    file: str
    line: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RefusedError):
            remedy = ""
            if error.code == "unknown_key":
                remedy = "; if you trust it, give a trust file that is new enough to have it (--trust)"
                if self.file == CONTEXT_FILE:
                    remedy += "; for the host that signed a baseline, a further --key will do"
                else:
                    remedy += ", or the key itself (--key)"
            raise RefusedError(error.code, f"{self.file}, line {self.line}: {error.message}{remedy}") from None


class BundleContext:
    """The contents of `context.jsonl`: the run's control events, and in `lines` the streams that its decisions read.

    Those streams' signatures and chains are checked, and the decisions name their heads. Their own verdicts are not
    recomputed.
    """

    def __init__(self, folder: BundleFolder, trust: Trust, resources: ExitStack) -> None:
        self.lines = EventTable(resources.enter_context(closing(sqlite3.connect(""))))
        self.control_events: deque[tuple[int, Event]] = deque()
        self.last_events: dict[tuple[str, str], Event] = {}
        self.heads: dict[str, StreamHead] = {}
        self.baseline_hosts: dict[str | None, str] = {}
        for number, line in enumerate(folder.context(), 1):
            with ErrorLocation(CONTEXT_FILE, number):
                self._add(number, authenticate(line, trust.keys.find), folder.manifest.run, trust.keys)

    def _add(self, number: int, event: Event, run: str, keys: Keyring) -> None:
        header = event.header
        is_control = isinstance(event.body, ControlBody)
        self.last_events[header.stream, CONTEXT_FILE if is_control else header.signer] = event
        if header.run == run and is_control:
            self.control_events.append((number, event))
            return
        head = self.heads.get(header.stream)
        expected = (head.seq + 1, head.hash) if head else (1, None)
        if header.run == run or (header.seq, header.prev) != expected:
            raise RefusedError("wrong_run", "the event is not the next of a stream that belongs here")
        declared, key = EVENT_TYPES[type(event.body)], keys.key(header.signer)
        if not (key and key.role in declared.signers(event.body) and declared.belongs_in(header.stream)):
            raise RefusedError("wrong_host", f"{header.signer} may not sign {event.body.TYPE} in {header.stream}")
        self.heads[header.stream] = event.head
        self.lines.add(event)
        if isinstance(event.body, WorkflowCompleted):
            self.baseline_hosts[header.run] = header.signer
