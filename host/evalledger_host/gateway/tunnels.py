"""Tunnels a sandbox's connections to its declared destinations.

The bytes are passed on unread, so TLS stays between the two ends.
"""

import asyncio
import re
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from evalledger_host.connectors.outbound import Proxies, Proxy, ProxyError, read_head
from evalledger_host.gateway.failures import FailureTracker, GatewayError, error_status_for
from evalledger_host.gateway.meter import Meter
from evalledger_host.grants.grant import Zone
from evalledger_host.pricing.charges import FREE
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.process import Address
from evalledger_host.sandbox.remedies import remedy_for_host
from evalledger_schemas.capabilities import destination_of

HEAD_SECONDS = 120
_CONNECT_SECONDS = 30
_REQUEST_LINE = re.compile(r"(CONNECT) ([!-~]+) HTTP/1\.[01]|([A-Z]+) (http://[!-~]+) (HTTP/1\.[01])")
_LENGTH = re.compile(r"content-length:[ \t]*([0-9]{1,15})[ \t]*", re.IGNORECASE)
_PLAIN_HEADER = re.compile(r"(?!transfer-encoding:|upgrade:|expect:|max-forwards:)[a-z0-9_.-]+:[^\r\n]*", re.IGNORECASE)
_PLAIN_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# With these a proxy says that it did not get an answer for the request.
_PROXY_FAILURES = (407, 502, 503, 504)


def address_of(destination: str) -> Address:
    name, _, port = destination.rpartition(":")
    return name.strip("[]"), int(port)


async def _pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    """Copies one direction of a connection until it ends."""
    try:
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
        if sink.can_write_eof():  # TLS, to a proxy, has no half-closed state.
            sink.write_eof()
    except OSError:
        sink.transport.abort()


@dataclass(frozen=True)
class _PlainRequest:
    """A request in plain HTTP. Its connection is then closed, so that none can follow it to another host."""

    method: str
    url: str
    version: str
    headers: list[str]

    @property
    def body_length(self) -> int | None:
        """The body's length, or None if a proxy is not trusted to read this request.

        Such a request could hide another, or be echoed back.
        """
        if self.method not in _PLAIN_METHODS or not all(map(_PLAIN_HEADER.fullmatch, self.headers)):
            return None
        lengths = [line for line in self.headers if line.lower().startswith("content-length:")]
        if not lengths:
            return 0
        stated = _LENGTH.fullmatch(lengths[0])
        return int(stated[1]) if stated and len(lengths) == 1 else None

    def head(self, proxy: Proxy | None = None) -> bytes:
        """Returns its head as its server takes it, or else as that proxy does."""
        parts = urlsplit(self.url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        kept = [line for line in self.headers if not line.lower().startswith(("proxy-", "connection:"))]
        if proxy:
            host = destination_of(self.url).removesuffix(":80")
            target = f"http://{host}{target}"
            others = [line for line in kept if not line.lower().startswith("host:")]
            kept = [f"Host: {host}", *others, *proxy.header_lines]
        lines = [f"{self.method} {target} {self.version}", *kept, "Connection: close", "", ""]
        return "\r\n".join(lines).encode("latin-1")


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, length: int) -> None:
    while length:
        data = await source.read(min(length, 1 << 16))
        if not data:
            raise ConnectionError("the request broke off")
        length -= len(data)
        sink.write(data)
        await sink.drain()


@dataclass(frozen=True)
class Tunnels:
    """One zone's HTTP proxy.

    Destinations in `blocked` are refused like any undeclared one, but do not end the attempt.
    """

    zone: Zone
    blocked: Collection[str]
    trace: str | None
    meter: Meter
    failures: FailureTracker
    _proxies: Proxies = field(default_factory=Proxies)

    def _check(self, destination: str) -> None:
        """Raises unless the zone declares the destination."""
        if destination in self.zone.network:
            return
        if destination in self.blocked:
            raise GatewayError(403, "blocked", f"{destination} is blocked")
        secrets = [upstream.name for upstream in self.zone.upstreams]
        remedy = remedy_for_host(destination, self.zone.network, secrets, self.zone.name == "subject")
        for upstream in self.zone.upstreams:
            if destination_of(upstream.url) == destination:
                remedy = f"the handle in {upstream.name} works only at the URL in {upstream.url_variables[0]}"
        message = f"the {self.zone.name} tried to reach {destination}, which the workflow does not declare; {remedy}"
        raise self.failures.end(AttemptFailure("unsupported", "undeclared_network", message))

    async def _open(
        self, destination: str, plain: _PlainRequest | None
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, Proxy | None]:
        """Connects to the destination, or else to a proxy that is to read the request, which it then returns too."""
        proxy = self._proxies.proxy_for(plain.url if plain else f"https://{destination}")
        async with asyncio.timeout(_CONNECT_SECONDS):
            if proxy is None:
                return *await asyncio.open_connection(*address_of(destination)), None
            if plain and plain.body_length is not None:  # Many proxies tunnel only to port 443.
                return *await proxy.connect(), proxy
            return *await proxy.tunnel(destination), None

    def _unreachable(self, destination: str, error: Exception) -> GatewayError:
        message = f"{destination} cannot be reached: {str(error) or 'it did not answer'}"
        failure = AttemptFailure(error_status_for(self.zone.name), "upstream_failed", message)
        self.failures.record_failure((self.zone.name, destination), failure)
        return GatewayError(502, "upstream_failed", message)

    async def join(
        self,
        destination: str,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        to_client: bytes = b"",
        plain: _PlainRequest | None = None,
    ) -> None:
        """Connects a client to a destination, meters that as one call, and relays bytes until either end closes."""
        self._check(destination)
        fee = self.meter.fee(destination)
        async with self.meter.call(self.zone.name, destination, self.trace, fee) as record:
            try:
                far_reader, far_writer, proxy = await self._open(destination, plain)
            except (OSError, UnicodeError) as error:
                record.outcome, record.charge = "failed", FREE
                raise self._unreachable(destination, error) from None
            record.outcome, record.charge = "tunnelled", fee
            with closing(far_writer):
                if plain:
                    far_writer.write(plain.head(proxy))
                if plain and proxy:
                    try:
                        # Nothing after the body is sent on, since the proxy would take it to any host.
                        await _copy(reader, far_writer, plain.body_length or 0)
                        status, to_client = await read_head(far_reader)
                        if status in _PROXY_FAILURES:
                            raise ProxyError(f"the host's proxy answered {status}")
                    except OSError as error:
                        record.outcome = "failed"
                        raise self._unreachable(destination, error) from None
                self.failures.record_success((self.zone.name, destination))
                writer.write(to_client)
                if proxy:
                    await _pump(far_reader, writer)
                else:
                    await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

    async def proxy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one connection to the proxy port: CONNECT for HTTPS, or a whole URL for plain HTTP."""
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            if (asked := _REQUEST_LINE.fullmatch(first)) is None:
                raise ValueError
            if asked[1]:
                await self.join(destination_of(asked[2]), reader, writer, to_client=b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                plain = _PlainRequest(asked[3], asked[4], asked[5], headers)
                await self.join(destination_of(plain.url), reader, writer, plain=plain)
            return
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            failure = GatewayError(400, "malformed", "this port is an HTTP proxy")
        except TimeoutError:
            failure = GatewayError(408, "request_timeout", f"no request came within {HEAD_SECONDS} seconds")
        except GatewayError as error:
            failure = error
        body = failure.message.encode(errors="replace")
        head = b"HTTP/1.1 %d Refused\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (failure.status, len(body))
        with suppress(OSError):
            writer.write(head + body)
            await writer.drain()
