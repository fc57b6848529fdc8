"""The HTTP client for calls to judges' models and MCP servers.

It counts every byte of a response, refuses compression, follows no redirect and sends nothing twice.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from typing import NoReturn

import aiohttp

from evalledger_host.connectors.exchange import Exchange, NotRunError
from evalledger_host.connectors.outages import busy_error
from evalledger_host.connectors.outbound import Proxies, ProxyError, request_options
from evalledger_kernel.grading.values import ExecutionError

_CONNECT_SECONDS = 5
# For a whole connection, including the name's lookup and a proxy's own connecting.
_REACH_SECONDS = 20
_REFUSAL_BYTES = 16 << 10
_REFUSAL_SECONDS = 1
# A connection that its server is just closing would lose a paid call, so none is kept idle for long.
_IDLE_SECONDS = 1


class IncompleteResponseError(Exception):
    """No whole response arrived. If the cause is known, the exchange has recorded it."""


def _abort(exchange: Exchange, failure: ExecutionError) -> NoReturn:
    exchange.fail(failure)
    raise IncompleteResponseError


async def body_blocks(response: aiohttp.ClientResponse, exchange: Exchange) -> AsyncIterator[bytes]:
    """Yields a response's body as it arrives, counting it against the exchange's size limit."""
    try:
        while block := await response.content.readany():
            exchange.count(len(block))
            if exchange.failure:
                raise IncompleteResponseError
            yield block
    except aiohttp.ClientError:
        raise IncompleteResponseError from None


async def _read_start(response: aiohttp.ClientResponse) -> bytes:
    """Reads the start of a refusal's body. The call is refused whether or not that arrives."""
    body = b""
    with suppress(aiohttp.ClientError, TimeoutError):
        async with asyncio.timeout(_REFUSAL_SECONDS):
            while len(body) < _REFUSAL_BYTES and not response.content.at_eof():
                body += await response.content.readany()
    return body


def _proxy_error(status: int, error_type: type[ExecutionError]) -> ExecutionError:
    return error_type(
        "connector_auth" if status in (403, 407) else "unreachable", f"the host's proxy answered {status}"
    )


def _response_error(response: aiohttp.ClientResponse, error_type: type[ExecutionError]) -> ExecutionError | None:
    """Returns the error that a response's status or headers amount to, or None if its body should be read."""
    status = response.status
    if status == 429:
        return error_type("rate_limited", "the server answered 429")
    if status == 407:
        return _proxy_error(status, error_type)
    if status in (401, 403):
        return error_type("connector_auth", f"the server answered {status}: it refuses this host's credential")
    if 300 <= status < 400:
        return ExecutionError("redirected", f"the server answered {status}; put its final address in config.yaml")
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        return ExecutionError("invalid_result", "the response is compressed, which was not asked for")
    return None


class GuardedClient:
    """Sends requests through the host's proxy, and ends the exchange of any that is refused or cannot connect."""

    def __init__(self) -> None:
        self._proxies = Proxies()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            headers={"Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def send(
        self,
        exchange: Exchange,
        method: str,
        url: str,
        headers: Iterable[tuple[str, str]],
        body: bytes,
        is_resumption: bool = False,
    ) -> aiohttp.ClientResponse:
        """Sends one request, and returns the response with its body unread.

        A resumption continues a call that has started, so its failure never shows that the call did not run.
        """
        error_type = ExecutionError if is_resumption else NotRunError
        # An exchange has its own deadline. The later one here bounds what the MCP SDK sends by itself.
        read_seconds = max(exchange.seconds, 60) + 5
        timeout = aiohttp.ClientTimeout(connect=_REACH_SECONDS, sock_connect=_CONNECT_SECONDS, sock_read=read_seconds)
        try:
            for_proxy, options = request_options(self._proxies, url)
            response = await self._session.request(
                method,
                url,
                data=body or None,
                headers=[*headers, *for_proxy.items()],
                allow_redirects=False,
                timeout=timeout,
                **options,
            )
        except ProxyError as error:
            _abort(exchange, error_type("not_configured", str(error)))
        except aiohttp.ClientHttpProxyError as error:
            _abort(exchange, _proxy_error(error.status, error_type))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            _abort(exchange, error_type("unreachable", f"no connection could be made: {error}"))
        except aiohttp.ClientError:
            raise IncompleteResponseError from None
        exchange.status = response.status
        failure = _response_error(response, error_type)
        if response.status in exchange.busy and not is_resumption:
            failure = busy_error(response.status, response.headers, await _read_start(response))
        if failure:
            response.close()
            _abort(exchange, failure)
        return response

    async def post(self, exchange: Exchange, url: str, headers: Mapping[str, str], body: bytes) -> tuple[int, bytes]:
        """Sends a POST request, and returns the response's status and whole body."""
        async with await self.send(exchange, "POST", url, headers.items(), body) as response:
            return response.status, b"".join([block async for block in body_blocks(response, exchange)])

    async def aclose(self) -> None:
        await self._session.close()
