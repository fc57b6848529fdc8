"""Finds the proxy and the trusted certificates for the host's outgoing connections, from its environment variables."""

import asyncio
import os
import ssl
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies_environment

from evalledger_schemas.capabilities import destination_of

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ProxyError(OSError):
    """The host's proxy cannot be used, or has refused. The message never quotes its credentials."""


@dataclass(frozen=True)
class Proxy:
    """A proxy's address. Its credentials are only in `headers`, so that no error about the address can quote them."""

    url: str
    headers: dict[str, str] = field(repr=False)

    @property
    def header_lines(self) -> list[str]:
        return [f"{name}: {value}" for name, value in self.headers.items()]

    async def connect(self) -> Streams:
        """Opens a connection to the proxy itself."""
        parts = urlsplit(self.url)
        tls = tls_context() if parts.scheme == "https" else None
        return await asyncio.open_connection(parts.hostname, parts.port, ssl=tls)

    async def tunnel(self, destination: str) -> Streams:
        """Opens a connection to `host:port` through the proxy."""
        reader, writer = await self.connect()
        try:
            lines = [f"CONNECT {destination} HTTP/1.1", f"Host: {destination}", *self.header_lines, "", ""]
            writer.write("\r\n".join(lines).encode())
            status, _ = await read_head(reader)
            if not 200 <= status < 300:
                raise ProxyError(f"the host's proxy answered {status}")
        except BaseException:
            writer.close()
            raise
        return reader, writer


async def read_head(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    """Reads the head of a proxy's response. Returns its status and its bytes."""
    try:
        head = await reader.readuntil(b"\r\n\r\n")
        return int(head.split(maxsplit=2)[1]), head
    except (EOFError, ValueError, IndexError, asyncio.LimitOverrunError):
        raise ProxyError("the host's proxy gave no HTTP response") from None


@lru_cache(maxsize=4)
def _context_for(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Builds a TLS context.

    OpenSSL reads both variables itself; they are arguments so that a change makes a new context.
    """
    return ssl.create_default_context()


def tls_context() -> ssl.SSLContext:
    """Returns a context that trusts `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else the system's certificates."""
    return _context_for(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


def _is_this_machine(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _exempts(entry: str, host: str, port: str) -> bool:
    """Returns whether an entry of `NO_PROXY` covers the host.

    An entry is `*`, a range of addresses, or a domain with an optional port.
    """
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*").strip(".")
    return entry == "*" or (bool(name) and (host == name or host.endswith(f".{name}")))


def _read_proxy(variable: str, text: str) -> Proxy:
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        if parts.scheme not in ("http", "https") or "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
        address = destination_of(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
    except ValueError:
        raise ProxyError(
            f"{variable} must be an http or https URL, with the special characters of a password percent-encoded"
        ) from None
    headers = {}
    if parts.username or parts.password:
        credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {b64encode(credentials).decode()}"
    return Proxy(f"{parts.scheme}://{address}", headers)


class Proxies:
    """A snapshot of the host's proxy variables. A name in lower case takes precedence over one in upper case."""

    def __init__(self) -> None:
        self._variables = {name: value.strip() for name, value in getproxies_environment().items()}

    def proxy_for(self, url: str) -> Proxy | None:
        """Returns the proxy for a URL, if it has one. This machine's own addresses never have one."""
        scheme = url.partition(":")[0].lower()
        name = scheme if self._variables.get(scheme) else "all"
        if not self._variables.get(name):
            return None
        host, _, port = destination_of(url).rpartition(":")
        host = host.strip("[]")
        entries = self._variables.get("no", "").lower().replace(",", " ").split()
        if _is_this_machine(host) or any(_exempts(entry, host, port) for entry in entries):
            return None
        return _read_proxy(f"{name.upper()}_PROXY", self._variables[name])


def request_options(proxies: Proxies, url: str) -> tuple[dict[str, str], dict[str, Any]]:
    """Returns the further headers, and the options, with which aiohttp is to send a request to that URL."""
    proxy = proxies.proxy_for(url)
    is_secure = url.lower().startswith("https:")
    if proxy is None:
        return {}, {"ssl": tls_context()} if is_secure else {}
    options = {"proxy": proxy.url, "ssl": tls_context()}
    if is_secure:
        return {}, options | {"proxy_headers": proxy.headers}
    return proxy.headers, options  # There is no tunnel, so the proxy reads the request itself.
