"""What the executions of one pass share: the ledger, the team's settings, the connections, and when to stop."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from evalledger_host.connectors.outages import Outage
from evalledger_host.grading.batcher import Batcher
from evalledger_host.grading.journal import Journal, SourceGoneError
from evalledger_host.grants.config import Authority
from evalledger_host.ledger import GradingLedger
from evalledger_host.recording.recorder import Host
from evalledger_kernel.canonical import digest
from evalledger_kernel.errors import UnavailableError
from evalledger_kernel.grading.capture import MAX_EVIDENCE_BYTES
from evalledger_schemas.evidence import Link, Protected
from evalledger_schemas.grading import HostSettings, Withdrawn
from evalledger_schemas.passes import PassPlanned

if TYPE_CHECKING:
    from evalledger_host.connectors.mcp import Connection
    from evalledger_host.connectors.models import Model

P = TypeVar("P", bound=Protected)

_PAUSE_SECONDS = 0.2


class HaltedError(Exception):
    """The execution stays as the log has it."""


class Reservations:
    """Of this pass's calls to models, each of which holds far more than it will cost."""

    def __init__(self) -> None:
        self.held = self.settled = 0

    def settle(self) -> None:
        self.held, self.settled = self.held - 1, self.settled + 1

    async def one_is_given_back(self, since: int) -> bool:
        """False at once if none is held, and none has been settled since that count."""
        while self.held and self.settled == since:
            await asyncio.sleep(_PAUSE_SECONDS / 4)
        return self.settled > since


class Bench:
    def __init__(
        self, host: Host, authority: Authority, ledger: GradingLedger, journal: Journal, stream: str, plan: PassPlanned
    ) -> None:
        self.clock, self.journal, self.plan = host.clock, journal, plan
        self.evaluators = [ledger.evaluator(stream, number) for number in range(len(plan.stages))]
        self.team = ledger.settings()
        self._slots = asyncio.Semaphore(authority.config.concurrency)
        self.outages = defaultdict[str | None, Outage](lambda: Outage(self.go_on))
        self.is_halted, self.reservations = False, Reservations()
        self._authority, self._ledger, self._stream = authority, ledger, stream
        self._connections: dict[str, Connection] = {}
        self._models: dict[str, Model] = {}
        self._settings = Batcher[None, HostSettings](lambda asked: [ledger.settings()] * len(asked))
        self._reads = Batcher[str, Withdrawn](lambda names: ledger.withdraw(stream, names))
        self._deliveries = Batcher[bytes, bool](self._deliver)

    def go_on(self) -> None:
        if self.is_halted:
            raise HaltedError

    @asynccontextmanager
    async def slot(self, outage: Outage) -> AsyncIterator[None]:
        """Holds a place for one call. A call that its server keeps waiting leaves the place to others."""
        while True:
            await outage.wait()
            async with self._slots:
                if not outage.is_holding():
                    yield
                    return

    async def read_settings(self) -> None:
        self.team = await self._settings.submit(None, 0)

    # Each library is loaded only for a plan that needs it, because that takes longer than most passes.
    def connection(self, name: str) -> "Connection":
        from evalledger_host.connectors.mcp import Connection

        if name not in self._connections:
            self._connections[name] = Connection(name, self._authority)
        return self._connections[name]

    def model(self, name: str) -> "Model":
        from evalledger_host.connectors.models import Model

        if name not in self._models:
            self._models[name] = Model(name, self._authority)
        return self._models[name]

    async def read(self, kind: type[P], name: str) -> tuple[P, Withdrawn]:
        """Exactly that hash, and only once the ledger has checked its sources."""
        found = await self._reads.submit(name, MAX_EVIDENCE_BYTES // (1 if kind is Link else 8))
        if found.text is None or digest(found.text.encode()) != name:
            raise SourceGoneError(found.reason)
        return kind.model_validate_json(found.text), found

    def _deliver(self, spans: Sequence[bytes]) -> list[bool]:
        gone = self._ledger.deliver(self._stream, spans)
        return [digest(span) not in gone for span in spans]

    async def deliver(self, span: bytes, since: str, seconds: float) -> None:
        """Returns once the observation store has it. It is tried at least once, however long ago `since` is."""
        while True:
            try:
                if await self._deliveries.submit(span, len(span)):
                    return
                raise SourceGoneError
            except UnavailableError:
                if (datetime.fromisoformat(self.clock()) - datetime.fromisoformat(since)).total_seconds() >= seconds:
                    raise SourceGoneError(
                        f"its span had not reached the observation store after {seconds:g} s"
                    ) from None
            self.go_on()
            await asyncio.sleep(_PAUSE_SECONDS)

    async def aclose(self) -> None:
        await asyncio.gather(*(one.aclose() for one in self._connections.values()))
        await asyncio.gather(*(one.aclose() for one in self._models.values()))
