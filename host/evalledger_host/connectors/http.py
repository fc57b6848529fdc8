"""HTTP that counts every byte of a response, refuses compression and follows no redirect."""

import ssl
from collections.abc import AsyncIterator, Mapping
from typing import NoReturn

import httpx2

from evalledger_host.connectors.exchange import CURRENT, Exchange, NotRunError
from evalledger_kernel.grading.values import ExecutionError

# Past the longest timeout of an evaluator. It bounds what the SDK sends on its own.
_SILENCE_SECONDS = 65


def _end(exchange: Exchange, fault: ExecutionError | None = None) -> NoReturn:
    if fault:
        exchange.fail(fault)
    raise httpx2.ReadError("the exchange is over")


class _Counted(httpx2.AsyncByteStream):
    def __init__(self, inner: httpx2.AsyncByteStream, exchange: Exchange) -> None:
        self._inner, self._exchange = inner, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for block in self._inner:
            self._exchange.count(len(block))
            if self._exchange.fault:
                _end(self._exchange)
            yield block

    async def aclose(self) -> None:
        await self._inner.aclose()


def _refusal(response: httpx2.Response, is_first: bool) -> ExecutionError | None:
    """A later request of an exchange resumes a call that has run."""
    family, status = NotRunError if is_first else ExecutionError, response.status_code
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        return ExecutionError("invalid_result", "the response is compressed, which was not asked for")
    if status == 429:
        return family("rate_limited", "the server answered 429")
    if status in (401, 403):
        return family("connector_auth", f"the server answered {status}: it refuses this host's credential")
    if 300 <= status < 400:
        return ExecutionError("redirected", f"the server answered {status}; put its final address in config.yaml")
    return None


class _Guarded(httpx2.AsyncBaseTransport):
    def __init__(self, inner: httpx2.AsyncBaseTransport) -> None:
        self._inner = inner

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        is_first = "last-event-id" not in request.headers
        if (exchange := CURRENT.get()) is None or (request.method == "GET" and is_first):
            return httpx2.Response(405)  # No stream is opened for what a server may wish to say unasked.
        try:
            response = await self._inner.handle_async_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout) as error:
            family = NotRunError if is_first else ExecutionError
            _end(exchange, family("unreachable", f"no connection could be made: {error}"))
        if fault := _refusal(response, is_first):
            await response.aclose()
            _end(exchange, fault)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Counted(response.stream, exchange)
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()


def guarded_client(url: str, headers: Mapping[str, str]) -> httpx2.AsyncClient:
    trusted = url.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # A connection that its server is just closing would lose a paid call, so none is kept idle for long.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=1)
    return httpx2.AsyncClient(
        transport=_Guarded(httpx2.AsyncHTTPTransport(verify=trusted, limits=limits)),
        headers={**headers, "Accept-Encoding": "identity"},
        timeout=httpx2.Timeout(_SILENCE_SECONDS, connect=5),
        max_redirects=0,
    )
