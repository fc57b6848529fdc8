"""A host's side of the internal listener's routes for passes, decisions and capture."""

from collections.abc import Iterator, Sequence

from evalledger_host.remote.transport import Call, Transport
from evalledger_schemas.api import Page
from evalledger_schemas.evaluators import Evaluator, GradingPlan
from evalledger_schemas.events import StreamHead
from evalledger_schemas.grading import Deposited, GradedRow, HostSettings, Stages, Wanted, Withdrawn, WorkStanding
from evalledger_schemas.passes import Stage
from evalledger_schemas.releases import Inputs

_WORK = "/ingest/v1/work"
_DELIVERY_SECONDS = 10


class GradingClient:
    def __init__(self, transport: Transport) -> None:
        self._transport, self._ask = transport, transport.ask

    def settings(self) -> HostSettings:
        return self._ask(HostSettings, Call("GET", "/ingest/v1/settings"))

    def stages(self, plan: GradingPlan) -> list[Stage]:
        return self._ask(Stages, Call("POST", "/ingest/v1/stages", plan)).stages

    def standing(self, stream: str) -> WorkStanding:
        return self._ask(WorkStanding, Call("GET", f"{_WORK}/{stream}"))

    def evaluator(self, stream: str, stage: int) -> Evaluator:
        return self._ask(Evaluator, Call("GET", f"{_WORK}/{stream}/evaluators/{stage}"))

    def definition(self, stream: str, name: str) -> bytes:
        return self._transport.read(Call("GET", f"{_WORK}/{stream}/definitions/{name}"))

    def record(self, stream: str, other: str) -> Iterator[bytes]:
        return self._transport.download(Call("GET", f"{_WORK}/{stream}/events", query={"of": other}))

    def inputs(self, stream: str, baseline: str | None) -> list[StreamHead]:
        return self._ask(Inputs, Call("GET", f"{_WORK}/{stream}/inputs", query={"baseline": baseline})).heads

    def rows(self, stream: str, start: int) -> Page[GradedRow]:
        return self._ask(Page[GradedRow], Call("GET", f"{_WORK}/{stream}/rows", query={"start": start}))

    def keep(self, stream: str, documents: Sequence[bytes]) -> list[str]:
        return self._ask(Deposited, Call("POST", f"{_WORK}/{stream}/evidence", b"\n".join(documents))).gone

    def deliver(self, stream: str, spans: Sequence[bytes]) -> list[str]:
        """It is tried once: how long a span may wait is for its caller to say."""
        call = Call("POST", f"{_WORK}/{stream}/spans", b"\n".join(spans), seconds=_DELIVERY_SECONDS, patience=0)
        return self._ask(Deposited, call).gone

    def withdraw(self, stream: str, names: Sequence[str]) -> list[Withdrawn]:
        return self._ask(Page[Withdrawn], Call("POST", f"{_WORK}/{stream}/reads", Wanted(digests=list(names)))).items
