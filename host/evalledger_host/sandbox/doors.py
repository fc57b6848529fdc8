"""The addresses at which a sandbox finds the gateway."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.inside import source_of

Address = tuple[str, int]

_HANDOVER_SECONDS = 30


@dataclass(frozen=True)
class Doors:
    """`serve` is given a listening socket for each address, in order, and owns them from then on."""

    addresses: Sequence[Address]
    serve: Callable[[list[socket.socket]], None]

    def doorman(self, python: Path, channel: socket.socket) -> list[str]:
        addresses = [f"{name}:{port}" for name, port in self.addresses]
        return [str(python), "-I", "-S", "-c", source_of("doorman"), str(channel.fileno()), *addresses, "--"]

    def take_over(self, channel: socket.socket) -> None:
        """If the doorman fails, it says why in the log and the command never starts."""
        listeners: list[socket.socket] = []
        channel.settimeout(_HANDOVER_SECONDS)
        with suppress(OSError):
            for _ in self.addresses:
                listeners += [socket.socket(fileno=descriptor) for descriptor in socket.recv_fds(channel, 1, 1)[1]]
        if len(listeners) == len(self.addresses):
            return self.serve(listeners)
        for listener in listeners:
            listener.close()
        return None
