"""The sandbox's first program: `sandbox_entrypoint CHANNEL HOST:PORT... -- COMMAND...`.

It listens at each address in the sandbox's own network, hands those sockets to the host, and becomes the command.
The gateway then accepts on them directly, so there is no relay, and nothing else on the machine can connect to them.

The command starts only if the host is still alive. Bubblewrap ends a sandbox with its host, but not if the host died
while the sandbox was being set up.
"""

import os
import signal
import socket
import sys


def main(channel: str, *arguments: str) -> None:
    separator = arguments.index("--")
    with socket.socket(fileno=int(channel)) as host:
        for address in arguments[:separator]:
            name, _, port = address.rpartition(":")
            family = socket.AF_INET6 if ":" in name else socket.AF_INET
            with socket.create_server((name, int(port)), family=family, backlog=1024) as listener:
                socket.send_fds(host, [b"."], [listener.fileno()])
        host.sendall(b".")  # This fails if the host has died.
    # Python ignores these, and a command would inherit that.
    for kind in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(kind, signal.SIG_DFL)
    command = arguments[separator + 1 :]
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
