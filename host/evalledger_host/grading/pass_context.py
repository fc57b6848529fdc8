"""Holds what the executions of one grading pass share: the ledger, the team's settings and the connections."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from evalledger_host.connectors.outages import OutageTracker
from evalledger_host.grading.batcher import Batcher
from evalledger_host.grading.pass_writer import PassWriter, SourceGoneError
from evalledger_host.grants.config import HostEnvironment
from evalledger_kernel.canonical import digest
from evalledger_kernel.grading.capture import MAX_EVIDENCE_BYTES
from evalledger_schemas.errors import UnavailableError
from evalledger_schemas.evidence import AnswerLink, ProtectedDocument
from evalledger_schemas.grading import EvidenceDocument, HostSettings
from evalledger_schemas.operations.host import HostGradingApi
from evalledger_schemas.passes import PassPlanned

if TYPE_CHECKING:
    from evalledger_host.connectors.mcp import McpConnection
    from evalledger_host.connectors.models import ModelClient

P = TypeVar("P", bound=ProtectedDocument)

_PAUSE_SECONDS = 0.2


class HaltedError(Exception):
    """The grading pass is stopping. The execution is left as the log has it."""


class OpenReservations:
    """Counts the funds reservations of a grading pass's calls to models.

    Each reserves far more than it will cost, so waiting for one can free funds.
    """

    def __init__(self) -> None:
        self.held = self.settled = 0

    def settle(self) -> None:
        self.held -= 1
        self.settled += 1

    async def wait_for_release(self, since: int) -> bool:
        """Waits until more than `since` reservations have been settled. Returns False if none is left that could be."""
        while self.held and self.settled == since:
            await asyncio.sleep(_PAUSE_SECONDS / 4)
        return self.settled > since


@dataclass
class PassContext:
    """The state and the services that all the executions of one grading pass use."""

    clock: Callable[[], str]
    host_env: HostEnvironment
    ledger: HostGradingApi
    writer: PassWriter
    stream: str
    plan: PassPlanned
    is_halted: bool = False

    def __post_init__(self) -> None:
        self.evaluators = [self.ledger.evaluator(self.stream, number) for number in range(len(self.plan.stages))]
        self.team = self.ledger.settings()
        self.outages = defaultdict[str | None, OutageTracker](lambda: OutageTracker(self.raise_if_halted))
        self.reservations = OpenReservations()
        self._slots = asyncio.Semaphore(self.host_env.config.concurrency)
        self._connections: dict[str, McpConnection] = {}
        self._models: dict[str, ModelClient] = {}
        self._settings = Batcher[None, HostSettings](lambda asked: [self.ledger.settings()] * len(asked))
        self._reads = Batcher[str, EvidenceDocument](lambda names: self.ledger.read_evidence(self.stream, names))
        self._deliveries = Batcher[bytes, bool](self._deliver)

    def raise_if_halted(self) -> None:
        if self.is_halted:
            raise HaltedError

    @asynccontextmanager
    async def slot(self, outage: OutageTracker) -> AsyncIterator[None]:
        """Holds one of the places for concurrent calls.

        A call that must wait for its server leaves the place to others.
        """
        while True:
            await outage.wait()
            async with self._slots:
                if not outage.must_wait():
                    yield
                    return

    async def reload_settings(self) -> None:
        self.team = await self._settings.submit(None, 0)

    # Each library is loaded only for a plan that needs it, because that takes longer than most grading passes.
    def connection(self, name: str) -> "McpConnection":
        from evalledger_host.connectors.mcp import McpConnection

        if name not in self._connections:
            self._connections[name] = McpConnection(name, self.host_env)
        return self._connections[name]

    def model(self, name: str) -> "ModelClient":
        from evalledger_host.connectors.models import ModelClient

        if name not in self._models:
            self._models[name] = ModelClient(name, self.host_env)
        return self._models[name]

    async def read(self, kind: type[P], name: str) -> tuple[P, EvidenceDocument]:
        """Returns the protected document with exactly that hash, once the ledger has checked its sources."""
        found = await self._reads.submit(name, MAX_EVIDENCE_BYTES // (1 if kind is AnswerLink else 8))
        if found.text is None or digest(found.text.encode()) != name:
            raise SourceGoneError(found.reason)
        return kind.model_validate_json(found.text), found

    def _deliver(self, spans: Sequence[bytes]) -> list[bool]:
        gone = self.ledger.store_spans(self.stream, spans)
        return [digest(span) not in gone for span in spans]

    async def deliver(self, span: bytes, since: str, seconds: float) -> None:
        """Sends a span to the observation store, and retries until `seconds` after the time `since`.

        It is tried at least once, however long ago that is.
        """
        while True:
            try:
                if await self._deliveries.submit(span, len(span)):
                    return
                raise SourceGoneError
            except UnavailableError:
                if (datetime.fromisoformat(self.clock()) - datetime.fromisoformat(since)).total_seconds() >= seconds:
                    reason = f"its span had not reached the observation store after {seconds:g} s"
                    raise SourceGoneError(reason) from None
            self.raise_if_halted()
            await asyncio.sleep(_PAUSE_SECONDS)

    async def aclose(self) -> None:
        await asyncio.gather(*(one.aclose() for one in self._connections.values()))
        await asyncio.gather(*(one.aclose() for one in self._models.values()))
