"""Forwards ports from a sandbox to the gateway, by passing listening sockets out to the host."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.sandbox_scripts import script_text

Address = tuple[str, int]

_HANDOVER_SECONDS = 30


@dataclass(frozen=True)
class ForwardedPorts:
    """The addresses at which a sandbox reaches the gateway.

    `serve` is given a listening socket for each address, in order, and owns them from then on.
    """

    addresses: Sequence[Address]
    serve: Callable[[list[socket.socket]], None]

    def entrypoint_arguments(self, python: Path, channel: socket.socket) -> list[str]:
        """Returns the arguments that go before a command, to open the ports inside its sandbox."""
        addresses = [f"{name}:{port}" for name, port in self.addresses]
        return [
            str(python),
            "-I",
            "-S",
            "-c",
            script_text("sandbox_entrypoint.py"),
            str(channel.fileno()),
            *addresses,
            "--",
        ]

    def receive_listeners(self, channel: socket.socket) -> None:
        """Receives the entrypoint's listening sockets, and hands them to `serve`.

        If the entrypoint fails, it says why in the log and the command never starts.
        """
        listeners: list[socket.socket] = []
        channel.settimeout(_HANDOVER_SECONDS)
        with suppress(OSError):
            for _ in self.addresses:
                listeners += [socket.socket(fileno=descriptor) for descriptor in socket.recv_fds(channel, 1, 1)[1]]
        if len(listeners) == len(self.addresses):
            self.serve(listeners)
        else:
            for listener in listeners:
                listener.close()
