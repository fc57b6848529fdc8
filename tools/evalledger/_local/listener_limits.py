"""The limits that a server or a remote runner puts on its HTTP listeners."""

from collections.abc import Callable
from dataclasses import dataclass

from evalledger_api.web.connection import ConnectionLimits
from evalledger_api.web.sockets import connections_that_fit


@dataclass(frozen=True)
class ListenerLimits:
    """The limits on connections, uploads and slow clients, as the command's options gave them."""

    connections: int
    uploads: int
    tokenless_rate: int
    head_seconds: int
    stall_seconds: int
    idle_seconds: int

    def for_each_of(self, listeners: int, warn: Callable[[str], object]) -> ConnectionLimits:
        """Returns the limits of each of a process's listeners, with no more connections than it can open files for."""
        connections = connections_that_fit(self.connections, listeners)
        if connections < self.connections:
            warn(f"the limit on open files leaves room for only {connections} connections to each listener")
        return ConnectionLimits(connections, self.head_seconds, self.stall_seconds, self.idle_seconds)
