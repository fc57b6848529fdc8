"""All that a host knows of the ledger: in its own process, over HTTP or, for recording alone, a bundle on disk."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, Protocol

from evalledger_schemas.api import Claim, ClaimRequest, Lease, Page
from evalledger_schemas.base import HostScope
from evalledger_schemas.evaluators import Evaluator, GradingPlan
from evalledger_schemas.events import StreamHead
from evalledger_schemas.grading import (
    GradedRow,
    HostSettings,
    Reports,
    Withdrawn,
    WorkClaim,
    WorkClaimRequest,
    WorkStanding,
)
from evalledger_schemas.passes import Stage


class Ledger(Protocol):
    """What a call was given outlives the process once it returns; a bundle's, once the bundle is finished."""

    def put(self, owner: str, documents: Sequence[bytes]) -> None: ...

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None: ...

    def append(self, lines: Sequence[bytes]) -> None: ...


class GradingLedger(Protocol):
    """`stream` is that of work which the host holds. `keep` and `deliver` give the digests that were not taken."""

    def settings(self) -> HostSettings: ...

    def stages(self, plan: GradingPlan) -> list[Stage]: ...

    def standing(self, stream: str) -> WorkStanding: ...

    def evaluator(self, stream: str, stage: int) -> Evaluator: ...

    def definition(self, stream: str, name: str) -> bytes: ...

    def record(self, stream: str, other: str) -> Iterator[bytes]: ...

    def inputs(self, stream: str, baseline: str | None) -> list[StreamHead]: ...

    def rows(self, stream: str, start: int) -> Page[GradedRow]: ...

    def keep(self, stream: str, documents: Sequence[bytes]) -> list[str]: ...

    def deliver(self, stream: str, spans: Sequence[bytes]) -> list[str]: ...

    def withdraw(self, stream: str, names: Sequence[str]) -> list[Withdrawn]: ...


class Dispatch(Ledger, Protocol):
    """A live ledger, which also hands out work. The last three give a file's blocks, for an assigned run only."""

    @property
    def grading(self) -> GradingLedger: ...

    def scope(self) -> HostScope: ...

    def earlier_import(self, import_key: str) -> str | None:
        """This host's own run of those files and settings: sealed, or stopped while it graded."""

    def claim(self, asked: ClaimRequest) -> Claim | None: ...

    def claim_work(self, asked: WorkClaimRequest) -> WorkClaim | None: ...

    def report(self, found: Reports) -> None: ...

    def renew(self, run: str, lease: str) -> Lease: ...

    def release(self, run: str, lease: str) -> None: ...

    def events(self, run: str) -> Iterator[bytes]: ...

    def suite(self, run: str) -> Iterator[bytes]: ...

    def content(self, run: str, digest: str) -> Iterator[bytes]: ...
