"""HTTP that counts every byte of a response, refuses compression, follows no redirect and sends nothing twice.

The MCP SDK takes an httpx2 client. Its transport here is aiohttp, whose parser costs a third of httpx2's own.
"""

from collections.abc import AsyncIterator, Mapping
from typing import NoReturn

import aiohttp
import httpx2

from evalledger_host.connectors.exchange import CURRENT, Exchange, NotRunError
from evalledger_kernel.grading.values import ExecutionError

_CONNECT_SECONDS = 5
# A connection that its server is just closing would lose a paid call, so none is kept idle for long.
_IDLE_SECONDS = 1


def _end(exchange: Exchange, fault: ExecutionError | None = None) -> NoReturn:
    if fault:
        exchange.fail(fault)
    raise httpx2.ReadError("the exchange is over")


class _Counted(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, exchange: Exchange) -> None:
        self._response, self._exchange = response, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while block := await self._response.content.readany():
                self._exchange.count(len(block))
                if self._exchange.fault:
                    _end(self._exchange)
                yield block
        except aiohttp.ClientError:
            raise httpx2.ReadError("the response broke off") from None

    async def aclose(self) -> None:
        self._response.release()


def _refusal(response: aiohttp.ClientResponse, family: type[ExecutionError]) -> ExecutionError | None:
    status = response.status
    if status == 429:
        return family("rate_limited", "the server answered 429")
    if status in (401, 403):
        return family("connector_auth", f"the server answered {status}: it refuses this host's credential")
    if 300 <= status < 400:
        return ExecutionError("redirected", f"the server answered {status}; put its final address in config.yaml")
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        return ExecutionError("invalid_result", "the response is compressed, which was not asked for")
    return None


class _Guarded(httpx2.AsyncBaseTransport):
    def __init__(self, seconds: int) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            # An exchange has its own deadline. This later one bounds what the SDK sends by itself.
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=max(seconds, 60) + 5),
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        is_resumption = "last-event-id" in request.headers
        if (exchange := CURRENT.get()) is None or (request.method == "GET" and not is_resumption):
            return httpx2.Response(405)  # No stream is opened for what a server may wish to say unasked.
        family = ExecutionError if is_resumption else NotRunError
        try:
            response = await self._session.request(
                request.method,
                str(request.url),
                data=request.content or None,
                headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
                allow_redirects=False,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            _end(exchange, family("unreachable", f"no connection could be made: {error}"))
        except aiohttp.ClientError:
            raise httpx2.ReadError("there was no response") from None
        if fault := _refusal(response, family):
            response.close()
            _end(exchange, fault)
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_Counted(response, exchange))

    async def aclose(self) -> None:
        await self._session.close()


def guarded_client(headers: Mapping[str, str], seconds: int = 60) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        transport=_Guarded(seconds), headers={**headers, "Accept-Encoding": "identity"}, max_redirects=0
    )
