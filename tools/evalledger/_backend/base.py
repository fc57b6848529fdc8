"""The interface through which a command uses a ledger, whether in its own process or on a server."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from evalledger_host.managed.ledger_retries import LedgerRetries
    from evalledger_host.recording.heartbeat import LeaseHeartbeat
    from evalledger_schemas.operations.host import HostApi
    from evalledger_schemas.operations.public import Api


class Backend(Protocol):
    """One team's ledger, opened for a command."""

    team: str

    @property
    def api(self) -> "Api":
        """The public operations."""

    def remember_keys(self) -> None:
        """Saves the team's key history in this home's trust file, from which bundles are verified."""

    def apply_config(self, asking: Collection[str] | None = ()) -> None:
        """Puts this home's config.yaml in force, and probes the connectors and models in `asking`, or all for None."""

    def host_api(self) -> "HostApi":
        """Returns the host's operations, as this home's host key."""

    def retrying_host_api(self, retries: "LedgerRetries") -> "HostApi":
        """Returns the host's operations for recording a run. They wait for a ledger that is away."""

    def holding_run(self, run: str) -> "AbstractContextManager[LeaseHeartbeat]":
        """Holds the lease of a run that this command makes."""

    def import_lock(self, import_key: str) -> AbstractContextManager[object]:
        """Waits until no other command is importing the same files, and keeps the others out."""

    def worker(self, executes: bool, tell: Callable[[str], None]) -> AbstractContextManager[Callable[[str], None]]:
        """Yields a function that takes the id of requested work, and sees that a worker does it."""
