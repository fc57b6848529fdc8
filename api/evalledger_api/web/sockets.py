"""Low-level socket functions: identifying a peer, measuring delivery, and raising the limit on open files."""

import resource
import socket
import struct
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network

# `tcpi_bytes_acked` and `tcpi_notsent_bytes`, of Linux's `struct tcp_info`.
_TCP_INFO = struct.Struct("=120xQ16xI")
# A connection needs its socket, and the file that it uploads or downloads.
_FILES_PER_CONNECTION = 2
# For the database, the bucket, and other processes' pipes.
_OTHER_FILES = 256


def peer_of(address: str) -> str:
    """Returns the peer that an address counts as. For IPv6 that is its /64, since one machine can use all of it."""
    if ":" not in address:
        return address
    parsed = IPv6Address(address)
    return str(parsed.ipv4_mapped or IPv6Network((int(parsed), 64), strict=False))


def delivery(connection: socket.socket) -> tuple[int, int]:
    """Returns how many bytes the peer has acknowledged, and how many are waiting for it to make room.

    The kernel and TLS each buffer megabytes, so only the kernel can tell a slow reader from one that has stopped.
    """
    try:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    except OSError:
        info = b""
    delivered, waiting = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
    return delivered, waiting


def discard_unsent(connection: socket.socket) -> None:
    """Makes closing the socket discard its unsent data, which frees the kernel's buffer at once."""
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def connections_that_fit(wanted: int, listeners: int) -> int:
    """Raises the limit on open files as far as needed and allowed. Returns the connections each listener can have."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted * listeners * _FILES_PER_CONNECTION + _OTHER_FILES
    allowed = max(soft, min(needed, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    spare = allowed - min(_OTHER_FILES, allowed // 2)
    return max(1, min(wanted, spare // (listeners * _FILES_PER_CONNECTION)))
