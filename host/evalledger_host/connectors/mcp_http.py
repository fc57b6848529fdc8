"""Lets the MCP SDK send its requests with the connectors' HTTP client.

The SDK accepts only an httpx2 client, so this gives it one that opens no connection itself. With httpx2's own
connections, a grading pass is over a tenth slower.
"""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp
import httpx2

from evalledger_host.connectors.exchange import CURRENT_EXCHANGE, Exchange
from evalledger_host.connectors.http import GuardedClient, IncompleteResponseError, body_blocks


@dataclass(eq=False)
class _ResponseBody(httpx2.AsyncByteStream):
    """The body of an aiohttp response, as the SDK reads it."""

    response: aiohttp.ClientResponse
    exchange: Exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for block in body_blocks(self.response, self.exchange):
                yield block
        except IncompleteResponseError:
            raise httpx2.ReadError("the response broke off") from None

    async def aclose(self) -> None:
        self.response.release()


class _SdkTransport(httpx2.AsyncBaseTransport):
    """Sends each of the SDK's requests as part of the current task's exchange."""

    def __init__(self) -> None:
        self._client = GuardedClient()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = CURRENT_EXCHANGE.get()
        is_resumption = "last-event-id" in request.headers
        if exchange is None or (request.method == "GET" and not is_resumption):
            return httpx2.Response(405)  # No stream is opened for messages that the server sends unasked.
        url = str(request.url.copy_with(raw_path=request.url.raw_path))  # A proxy is given `/` for an empty path.
        headers = [(name.decode(), value.decode()) for name, value in request.headers.raw]
        try:
            response = await self._client.send(exchange, request.method, url, headers, request.content, is_resumption)
        except IncompleteResponseError:
            raise httpx2.ReadError("there was no response") from None
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_ResponseBody(response, exchange))

    async def aclose(self) -> None:
        await self._client.aclose()


def sdk_client(headers: Mapping[str, str]) -> httpx2.AsyncClient:
    """Returns the client to give the SDK. It adds `headers` to every request."""
    headers = {**headers, "Accept-Encoding": "identity"}
    return httpx2.AsyncClient(transport=_SdkTransport(), headers=headers, max_redirects=0)
