"""One sandbox's way into the gateway.

Its handles are known to it alone, and only its own sandbox can connect to it. So a handle is good for one upstream,
in one zone, and dies with the entrance.
"""

import asyncio
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from hmac import compare_digest
from typing import Any, Protocol

from aiohttp import web
from yarl import URL

from evalledger_host.gateway.calls import CREDENTIAL_HEADERS, Call, Headers
from evalledger_host.gateway.faults import Faults, RefusalError
from evalledger_host.gateway.forward import Forwarder
from evalledger_host.gateway.meter import Meter
from evalledger_host.gateway.tunnels import Tunnels, address_of
from evalledger_host.grants.grant import Zone
from evalledger_host.grants.upstreams import Upstream
from evalledger_host.pricing.provider_json import json_object
from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.sandbox.doors import Address, Doors
from evalledger_host.sandbox.process import Unconfined
from evalledger_host.sandbox.stops import Stop
from evalledger_kernel.grading.values import follow

MAX_REQUEST_BYTES = 32 << 20
# Each takes up to two of the host's file descriptors, of which a process often has 1,024.
MAX_CONNECTIONS = 400
# For a head, a body or the next request. It is longer than any client keeps a spare connection.
WAIT_SECONDS = 120

Ask = Callable[[Any, str], Awaitable[Any]]
_Streams = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[Any, Any, None]]
_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")
Traced = tuple[str | None, str | None]


class ToolServer(Protocol):
    """Answers a sandbox's MCP requests. Only an attempt that declares tools has one, as the SDK is slow to load."""

    async def answer(self, zone: Zone, connector: str, message: dict[str, Any], traced: Traced) -> str: ...

    async def aclose(self) -> None: ...


@dataclass
class Shared:
    """What all the entrances of one attempt have in common. `calls` are those under way."""

    loop: asyncio.AbstractEventLoop
    confinement: Bubblewrap | Unconfined
    blocked: Collection[str]
    faults: Faults
    meter: Meter
    forwarder: Forwarder
    calls: set[asyncio.Task[Any]] = field(default_factory=set)
    entrances: "set[Entrance]" = field(default_factory=set)
    tools: ToolServer | None = None


def is_loopback(destination: str) -> bool:
    return bool(re.fullmatch(r"(127(\.\d+){3}|\[::1\]):\d+", destination))


def _new_handle() -> str:
    return f"evalledger-{secrets.token_hex(24)}"


def _is(shown: str, handle: str) -> bool:
    return compare_digest(shown.encode(errors="replace"), handle.encode())


def _without_key(target: str) -> str:
    path, _, query = target.partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] != "key")
    return f"{path}?{kept}" if kept else path


class _Client:
    """A reply that arrives in one piece leaves in one."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self._status = 0
        self._headers: Headers = ()
        self.response: web.StreamResponse | None = None

    def has_hung_up(self) -> bool:
        return self._request.transport is None

    def start(self, status: int, headers: Headers) -> None:
        self._status, self._headers = status, headers

    async def write(self, data: bytes, is_last: bool) -> bool:
        is_there = not self.has_hung_up()
        if self.response is None:
            kind = partial(web.Response, body=data) if is_last else web.StreamResponse
            self.response, data = kind(status=self._status, headers=self._headers), b"" if is_last else data
        if is_there:
            with suppress(ConnectionError):
                await self.response.prepare(self._request)
                await (self.response.write_eof(data) if is_last else self.response.write(data))
        return is_there


class Entrance:
    """With `trace`, all its calls belong to that trace, whatever they say. With `ask`, it leads to the subject."""

    def __init__(self, shared: Shared, zone: Zone, trace: str | None = None, ask: Ask | None = None) -> None:
        self._shared, self._zone, self._trace, self._ask = shared, zone, trace, ask
        self._handles = {upstream.name: (upstream, _new_handle()) for upstream in zone.upstreams}
        self._subject_handle = _new_handle()
        self._connectors = {_new_handle(): name for name in {tool[5:].partition("/")[0] for tool in zone.tools}}
        self._tunnels = Tunnels(zone, shared.blocked, trace, shared.meter, shared.faults)
        # No client sends these to a proxy, so the sandbox gets a port of the same number that leads to each.
        is_sandboxed = shared.confinement.isolation == "sandbox"
        self._local = [one for one in zone.network if is_sandboxed and is_loopback(one)]
        self._api_port, self._proxy_port = shared.confinement.ports(2, [address_of(one)[1] for one in self._local])
        self._servers: list[asyncio.Server] = []
        self._http: web.Server | None = None
        self._arriving = 0
        self._streams: set[asyncio.Task[Any]] = set()

    def variables(self) -> dict[str, str]:
        base, proxy = f"http://127.0.0.1:{self._api_port}", f"http://127.0.0.1:{self._proxy_port}"
        proxies = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1,localhost,::1"}
        variables = proxies | {name.lower(): value for name, value in proxies.items()} | {"NODE_USE_ENV_PROXY": "1"}
        for name, (upstream, handle) in self._handles.items():
            variables |= {name: handle} | dict.fromkeys(upstream.url_variables, base + self._prefix(upstream))
        for handle, name in self._connectors.items():
            variables[f"EVALLEDGER_MCP_{re.sub('[.-]', '_', name).upper()}_URL"] = f"{base}/-/{handle}"
        if self._ask:
            variables["EVALLEDGER_SUBJECT_URL"] = f"{base}/-/{self._subject_handle}"
        if self._trace:
            variables["TRACEPARENT"] = f"00-{self._trace}-{secrets.token_hex(8)}-01"
        return variables

    @staticmethod
    def _prefix(upstream: Upstream) -> str:
        """It keeps the `/v1` that some clients look for."""
        return f"/{upstream.name}" + "/v1" * URL(upstream.url).path.endswith("/v1")

    @property
    def doors(self) -> Doors:
        """To be opened from another thread than the gateway's."""
        ours: list[Address] = [("127.0.0.1", self._api_port), ("127.0.0.1", self._proxy_port)]
        return Doors(
            [*ours, *map(address_of, self._local)],
            lambda listeners: asyncio.run_coroutine_threadsafe(self._open(listeners), self._shared.loop).result(),
        )

    async def _open(self, listeners: list[socket.socket]) -> None:
        self._shared.entrances.add(self)
        self._http = http = web.Server(
            self._answer, access_log=None, auto_decompress=False, lingering_time=1, keepalive_timeout=WAIT_SECONDS
        )
        api, *others = listeners

        def arrived() -> None:
            self._arriving -= 1

        def factory() -> Any:
            """A burst is all accepted before the server counts any of it."""
            protocol = self._counted(http)
            self._arriving += 1
            self._shared.loop.call_soon(arrived)
            return protocol

        self._servers.append(await self._shared.loop.create_server(factory, sock=api, backlog=1024))
        serving: list[_Streams] = [self._tunnels.proxy, *(partial(self._tunnels.join, one) for one in self._local)]
        for listener, serve in zip(others, serving, strict=True):
            self._servers.append(await asyncio.start_server(partial(self._accept, serve), sock=listener, backlog=1024))

    def stop_listening(self) -> None:
        for server in self._servers:
            server.close()

    async def close(self) -> None:
        """A call that is under way goes on, to be metered."""
        self.stop_listening()
        self._shared.entrances.discard(self)
        self._handles, self._connectors, self._ask = {}, {}, None
        for task in self._streams:
            task.cancel()
        await asyncio.gather(*self._streams, return_exceptions=True)
        for connection in self._http.connections if self._http else ():
            if connection.transport:
                connection.transport.close()

    @property
    def _connections(self) -> int:
        return self._arriving + len(self._streams) + (len(self._http.connections) if self._http else 0)

    def _counted(self, make: Callable[[], Any]) -> Any:
        if sum(entrance._connections for entrance in self._shared.entrances) >= MAX_CONNECTIONS:
            words = f"the suite held {MAX_CONNECTIONS} connections to the gateway at once; lower its concurrency"
            self._shared.faults.end(Stop("resource_exhausted", "connection_limit", words))
            self._shared.loop.call_soon(self.stop_listening)
        return make()

    def _accept(self, serve: _Streams, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def tunnel() -> None:
            with closing(writer), suppress(RefusalError, OSError):
                await serve(reader, writer)

        self._streams.add(task := self._counted(lambda: asyncio.create_task(tunnel())))
        task.add_done_callback(self._streams.discard)

    async def _body(self, request: web.BaseRequest) -> bytes:
        if request.content.is_eof() and request.content.total_bytes <= MAX_REQUEST_BYTES:
            return request.content.read_nowait()  # Most bodies come with their head, and need no timer.
        body = bytearray()
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while max(len(body), request.content_length or 0) <= MAX_REQUEST_BYTES:
                    if not (data := await request.content.readany()):
                        return bytes(body)
                    body += data
        except TimeoutError:
            words = f"the {self._zone.name} took over {WAIT_SECONDS} seconds to send the gateway a request"
            raise self._shared.faults.end(Stop("timed_out", "request_stalled", words)) from None
        words = f"the {self._zone.name} sent the gateway a request past {MAX_REQUEST_BYTES:,} bytes"
        raise self._shared.faults.end(Stop("resource_exhausted", "request_too_large", words))

    def _upstream(self, request: web.BaseRequest) -> tuple[Upstream, str, str]:
        """Gives the upstream whose handle the request shows, that handle, and the target to ask it for."""
        if granted := self._handles.get(request.raw_path.partition("?")[0][1:].partition("/")[0]):
            named = granted[0]
            target = request.raw_path.removeprefix(self._prefix(named))
            shown = [request.headers.get(name, "") for name in (named.header, *CREDENTIAL_HEADERS)]
            if named.api == "gemini":
                shown.append(request.query.get("key", ""))
                target = _without_key(target)
            for upstream, handle in self._handles.values():
                # Two names for one provider's key share the variables that hold its address.
                is_there = upstream is named or (named.url_variables and upstream.url_variables == named.url_variables)
                if is_there and any(_is(value.rpartition(" ")[2], handle) for value in shown if value):
                    return upstream, handle, target
        raise RefusalError(401, "invalid_handle", "this is not a handle for that upstream, in this zone and attempt")

    def _traced(self, traceparent: object) -> Traced:
        said = _TRACEPARENT.fullmatch(traceparent) if isinstance(traceparent, str) else None
        return (said[1], said[2]) if said and self._trace in (None, said[1]) else (self._trace, None)

    async def _serve_tools(self, request: web.BaseRequest, connector: str) -> web.StreamResponse:
        """MCP's streamable HTTP, with no session and no stream."""
        assert self._shared.tools
        if request.method != "POST":
            return web.Response(status=405)
        if "method" not in (message := json_object(await self._body(request))):
            raise RefusalError(400, "malformed", "POST one JSON-RPC request")
        if "id" not in message:
            return web.Response(status=202)
        said = follow(message, ["params", "_meta", "traceparent"])
        traced = self._traced(request.headers.get("traceparent", said))
        return web.json_response(text=await self._shared.tools.answer(self._zone, connector, message, traced))

    async def _serve(self, request: web.BaseRequest, client: _Client) -> web.StreamResponse:
        trace, parent = self._traced(request.headers.get("traceparent"))
        if (ask := self._ask) and _is(request.raw_path, f"/-/{self._subject_handle}"):
            if "input" not in (question := json_object(await self._body(request))):
                raise RefusalError(400, "malformed", 'POST a JSON object with an "input"')
            output = await ask(question["input"], trace := trace or secrets.token_hex(16))
            return web.json_response({"output": output, "traceparent": f"00-{trace}-{secrets.token_hex(8)}-01"})
        for handle, connector in self._connectors.items():
            if _is(request.raw_path, f"/-/{handle}"):
                return await self._serve_tools(request, connector)
        upstream, handle, target = self._upstream(request)
        headers, body = list(request.headers.items()), await self._body(request)
        call = Call(self._zone.name, upstream, request.method, target, headers, body, trace, parent, handle)
        await self._shared.forwarder.forward(call, client)
        assert client.response is not None
        return client.response

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        client, task = _Client(request), asyncio.current_task()
        assert task
        self._shared.calls.add(task)
        try:
            return await self._serve(request, client)
        except RefusalError as error:
            refusal = error
        except (ConnectionError, web.RequestPayloadError):
            refusal = RefusalError(400, "malformed", "the request's body was cut short")
        except Exception as error:  # A fault of ours must not reach the suite as if it were the model's answer.
            words = f"a fault in evalledger's gateway ({type(error).__name__}); please report it"
            refusal = self._shared.faults.end(Stop("runner_error", "gateway_fault", words))
        finally:
            self._shared.calls.discard(task)
        if client.response is not None and request.transport:  # Part of a reply must not pass for the whole.
            request.transport.abort()
        problem = {"type": refusal.code, "code": refusal.code, "message": refusal.message}
        return web.json_response({"type": "error", "error": problem}, status=refusal.status)
