"""Connections to declared destinations. Their bytes are passed on unread, so TLS stays between the two ends."""

import asyncio
import re
from collections.abc import Collection
from contextlib import closing, suppress
from urllib.parse import urlsplit

from evalledger_host.gateway.faults import Faults, RefusalError, blamed_on
from evalledger_host.gateway.meter import FREE, Meter
from evalledger_host.grants.grant import Zone
from evalledger_host.sandbox.doors import Address
from evalledger_host.sandbox.stops import Stop
from evalledger_schemas.capabilities import destination_of

_CONNECT_SECONDS = 30
_REQUEST_LINE = re.compile(r"(CONNECT) ([!-~]+) HTTP/1\.[01]|([A-Z]+) (http://[!-~]+) (HTTP/1\.[01])")


def address_of(destination: str) -> Address:
    name, _, port = destination.rpartition(":")
    return name.strip("[]"), int(port)


async def _pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
        sink.write_eof()
    except OSError:
        sink.transport.abort()


def _for_one_request(method: str, url: str, version: str, headers: list[str]) -> bytes:
    """The connection is then closed, so that a client cannot send it a request that was meant for another host."""
    parts = urlsplit(url)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    kept = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
    return "\r\n".join([f"{method} {target} {version}", *kept, "Connection: close", "", ""]).encode("latin-1")


class Tunnels:
    """`blocked` are refused like any undeclared destination, but do not end the attempt."""

    def __init__(self, zone: Zone, blocked: Collection[str], trace: str | None, meter: Meter, faults: Faults) -> None:
        self._zone, self._blocked, self._trace, self._meter, self._faults = zone, blocked, trace, meter, faults

    def _check(self, destination: str) -> None:
        if destination in self._zone.network:
            return
        if destination in self._blocked:
            raise RefusalError(403, "blocked", f"{destination} is blocked")
        key = "subject" if self._zone.name == "subject" else "environment"
        remedy = f"add it to `{key}.network` or, if the suite can do without it, to `environment.blocked`"
        for upstream in self._zone.upstreams:
            if destination_of(upstream.url) == destination:
                remedy = f"the handle in {upstream.name} works only at the URL in {upstream.url_variables[0]}"
        words = f"the {self._zone.name} tried to reach {destination}, which the workflow does not declare; {remedy}"
        raise self._faults.end(Stop("unsupported", "undeclared_network", words))

    async def join(
        self,
        destination: str,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        to_client: bytes = b"",
        to_server: bytes = b"",
    ) -> None:
        self._check(destination)
        fee, request = self._meter.fee(destination), (self._zone.name, destination)
        async with self._meter.call(self._zone.name, destination, self._trace, fee) as ticket:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    far_reader, far_writer = await asyncio.open_connection(*address_of(destination))
            except (OSError, UnicodeError) as error:
                ticket.outcome, ticket.charge = "failed", FREE
                words = f"{destination} cannot be reached: {str(error) or 'it did not answer'}"
                self._faults.failed(request, Stop(blamed_on(self._zone.name), "upstream_failed", words))
                raise RefusalError(502, "upstream_failed", words) from None
            self._faults.succeeded(request)
            ticket.outcome, ticket.charge = "tunnelled", fee
            with closing(far_writer):
                writer.write(to_client)
                far_writer.write(to_server)
                await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

    async def proxy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """An HTTP proxy: CONNECT for HTTPS, and a whole URL for plain HTTP."""
        try:
            first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            if (asked := _REQUEST_LINE.fullmatch(first)) is None:
                raise ValueError
            if asked[1]:
                await self.join(destination_of(asked[2]), reader, writer, to_client=b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                head = _for_one_request(asked[3], asked[4], asked[5], headers)
                await self.join(destination_of(asked[4]), reader, writer, to_server=head)
            return
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            refusal = RefusalError(400, "malformed", "this port is an HTTP proxy")
        except RefusalError as error:
            refusal = error
        body = refusal.message.encode(errors="replace")
        head = b"HTTP/1.1 %d Refused\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (refusal.status, len(body))
        with suppress(OSError):
            writer.write(head + body)
            await writer.drain()
