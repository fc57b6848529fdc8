"""Listens on the gateway's ports for one sandbox, and routes its requests.

The sandbox gets a handle, a random stand-in, in place of each real key. Only this listener knows those handles, and
only its own sandbox can connect to it. So a handle is good for one upstream, in one zone, until the listener closes.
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

from evalledger_host.gateway.calls import CREDENTIAL_HEADERS, Headers, UpstreamCall, new_traceparent
from evalledger_host.gateway.failures import FailureTracker, GatewayError
from evalledger_host.gateway.forwarder import Forwarder
from evalledger_host.gateway.meter import Meter
from evalledger_host.gateway.tunnels import Tunnels, address_of
from evalledger_host.grants.grant import Zone
from evalledger_host.grants.upstreams import Upstream
from evalledger_host.pricing.provider_json import json_object
from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.process import Address, ForwardedPorts, NoSandbox
from evalledger_kernel.grading.values import follow

MAX_REQUEST_BYTES = 32 << 20
# Each takes up to two of the host's file descriptors, of which a process often has 1,024.
MAX_CONNECTIONS = 400
# For a head, a body or the next request. It is longer than any client keeps a spare connection.
WAIT_SECONDS = 120

Ask = Callable[[Any, str], Awaitable[Any]]
_StreamHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[Any, Any, None]]
_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")
TraceContext = tuple[str | None, str | None]


class ToolServer(Protocol):
    """Answers a sandbox's MCP requests. Only an attempt that declares tools has one, as the SDK is slow to load."""

    async def answer(self, zone: Zone, connector: str, message: dict[str, Any], trace_context: TraceContext) -> str: ...

    async def aclose(self) -> None: ...


@dataclass
class GatewayState:
    """The state that all the listeners of one attempt share. `calls` are the requests that are under way."""

    loop: asyncio.AbstractEventLoop
    confinement: Bubblewrap | NoSandbox
    blocked: Collection[str]
    failures: FailureTracker
    meter: Meter
    forwarder: Forwarder
    calls: set[asyncio.Task[Any]] = field(default_factory=set)
    listeners: "set[SandboxListener]" = field(default_factory=set)
    tools: ToolServer | None = None


def is_loopback(destination: str) -> bool:
    return bool(re.fullmatch(r"(127(\.\d+){3}|\[::1\]):\d+", destination))


def _new_handle() -> str:
    return f"evalledger-{secrets.token_hex(24)}"


def _matches(shown: str, handle: str) -> bool:
    """Compares a value with a handle in constant time."""
    return compare_digest(shown.encode(errors="replace"), handle.encode())


def _without_key(target: str) -> str:
    """Removes Gemini's `key` parameter from a path and query."""
    path, _, query = target.partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] != "key")
    return f"{path}?{kept}" if kept else path


class _HttpCaller:
    """Writes a forwarded reply to the sandbox's connection. A reply that arrives in one piece is sent in one."""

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
        is_connected = not self.has_hung_up()
        if self.response is None:
            if is_last:
                self.response = web.Response(body=data, status=self._status, headers=self._headers)
                data = b""
            else:
                self.response = web.StreamResponse(status=self._status, headers=self._headers)
        if is_connected:
            with suppress(ConnectionError):
                await self.response.prepare(self._request)
                await (self.response.write_eof(data) if is_last else self.response.write(data))
        return is_connected


class SandboxListener:
    """One sandbox's API port and proxy port.

    With `trace`, all its calls belong to that trace, whatever they say. With `ask`, it also takes questions for the
    subject.
    """

    def __init__(self, gateway: GatewayState, zone: Zone, trace: str | None = None, ask: Ask | None = None) -> None:
        self._gateway = gateway
        self._zone = zone
        self._trace = trace
        self._ask = ask
        self._handles = {upstream.name: (upstream, _new_handle()) for upstream in zone.upstreams}
        self._subject_handle = _new_handle()
        self._connectors = {_new_handle(): name for name in {tool[5:].partition("/")[0] for tool in zone.tools}}
        self._tunnels = Tunnels(zone, gateway.blocked, trace, gateway.meter, gateway.failures)
        # No client sends these to a proxy, so the sandbox gets a port of the same number that leads to each.
        is_sandboxed = gateway.confinement.isolation == "sandbox"
        self._loopback_destinations = [one for one in zone.network if is_sandboxed and is_loopback(one)]
        self._api_port, self._proxy_port = gateway.confinement.ports(
            2, [address_of(one)[1] for one in self._loopback_destinations]
        )
        self._servers: list[asyncio.Server] = []
        self._http: web.Server | None = None
        self._arriving = 0
        self._streams: set[asyncio.Task[Any]] = set()

    def variables(self) -> dict[str, str]:
        """Returns the environment variables that give the sandbox its handles and point its clients here."""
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
            variables["TRACEPARENT"] = new_traceparent(self._trace)
        return variables

    @staticmethod
    def _prefix(upstream: Upstream) -> str:
        """Returns an upstream's base path at the gateway. It keeps the `/v1` that some clients look for."""
        version = "/v1" if URL(upstream.url).path.endswith("/v1") else ""
        return f"/{upstream.name}{version}"

    @property
    def forwarded_ports(self) -> ForwardedPorts:
        """The ports to forward from the sandbox. They must be opened from a thread other than the gateway's."""
        ours: list[Address] = [("127.0.0.1", self._api_port), ("127.0.0.1", self._proxy_port)]
        return ForwardedPorts(
            [*ours, *map(address_of, self._loopback_destinations)],
            lambda sockets: asyncio.run_coroutine_threadsafe(self._open(sockets), self._gateway.loop).result(),
        )

    async def _open(self, sockets: list[socket.socket]) -> None:
        self._gateway.listeners.add(self)
        self._http = http = web.Server(
            self._handle_request,
            access_log=None,
            auto_decompress=False,
            lingering_time=1,
            keepalive_timeout=WAIT_SECONDS,
        )
        api, *others = sockets

        def arrived() -> None:
            self._arriving -= 1

        def factory() -> web.RequestHandler:
            """Makes a connection's protocol and counts it at once, since the server counts a burst only later."""
            self._check_connection_limit()
            self._arriving += 1
            self._gateway.loop.call_soon(arrived)
            return http()

        self._servers.append(await self._gateway.loop.create_server(factory, sock=api, backlog=1024))
        serving: list[_StreamHandler] = [
            self._tunnels.proxy,
            *(partial(self._tunnels.join, one) for one in self._loopback_destinations),
        ]
        for listening, serve in zip(others, serving, strict=True):
            self._servers.append(await asyncio.start_server(partial(self._accept, serve), sock=listening, backlog=1024))

    def stop_listening(self) -> None:
        for server in self._servers:
            server.close()

    async def close(self) -> None:
        """Revokes the handles and closes the connections. A call that is under way goes on, so that it is metered."""
        self.stop_listening()
        self._gateway.listeners.discard(self)
        self._handles = {}
        self._connectors = {}
        self._ask = None
        for task in self._streams:
            task.cancel()
        await asyncio.gather(*self._streams, return_exceptions=True)
        for connection in self._http.connections if self._http else ():
            if connection.transport:
                connection.transport.close()

    @property
    def _connections(self) -> int:
        return self._arriving + len(self._streams) + (len(self._http.connections) if self._http else 0)

    def _check_connection_limit(self) -> None:
        """Ends the attempt if a new connection is one too many."""
        if sum(listener._connections for listener in self._gateway.listeners) >= MAX_CONNECTIONS:
            message = f"the suite held {MAX_CONNECTIONS} connections to the gateway at once; lower its concurrency"
            self._gateway.failures.end(AttemptFailure("resource_exhausted", "connection_limit", message))
            self._gateway.loop.call_soon(self.stop_listening)

    def _accept(self, serve: _StreamHandler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def tunnel() -> None:
            with closing(writer), suppress(GatewayError, OSError):
                await serve(reader, writer)

        self._check_connection_limit()
        task = asyncio.create_task(tunnel())
        self._streams.add(task)
        task.add_done_callback(self._streams.discard)

    async def _read_body(self, request: web.BaseRequest) -> bytes:
        """Reads a request's body, and ends the attempt if it is too large or too slow."""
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
            message = f"the {self._zone.name} took over {WAIT_SECONDS} seconds to send the gateway a request"
            raise self._gateway.failures.end(AttemptFailure("timed_out", "request_stalled", message)) from None
        message = f"the {self._zone.name} sent the gateway a request larger than {MAX_REQUEST_BYTES:,} bytes"
        raise self._gateway.failures.end(AttemptFailure("resource_exhausted", "request_too_large", message))

    def _upstream(self, request: web.BaseRequest) -> tuple[Upstream, str, str]:
        """Returns the upstream whose handle the request shows, that handle, and the target to ask it for."""
        if granted := self._handles.get(request.raw_path.partition("?")[0][1:].partition("/")[0]):
            named = granted[0]
            target = request.raw_path.removeprefix(self._prefix(named))
            shown = [request.headers.get(name, "") for name in (named.header, *CREDENTIAL_HEADERS)]
            if named.api == "gemini":
                shown.append(request.query.get("key", ""))
                target = _without_key(target)
            for upstream, handle in self._handles.values():
                # Two names for one provider's key share the variables that hold its address.
                is_same_place = upstream is named or (
                    named.url_variables and upstream.url_variables == named.url_variables
                )
                if is_same_place and any(_matches(value.rpartition(" ")[2], handle) for value in shown if value):
                    return upstream, handle, target
        raise GatewayError(401, "invalid_handle", "this is not a handle for that upstream, in this zone and attempt")

    def _trace_context(self, traceparent: object) -> TraceContext:
        """Returns the trace and the parent span of a call, from its `traceparent` if that is allowed here."""
        stated = _TRACEPARENT.fullmatch(traceparent) if isinstance(traceparent, str) else None
        return (stated[1], stated[2]) if stated and self._trace in (None, stated[1]) else (self._trace, None)

    async def _serve_tools(self, request: web.BaseRequest, connector: str) -> web.StreamResponse:
        """Answers a request in MCP's streamable HTTP, with no session and no stream."""
        assert self._gateway.tools
        if request.method != "POST":
            return web.Response(status=405)
        message = json_object(await self._read_body(request))
        if "method" not in message:
            raise GatewayError(400, "malformed", "POST one JSON-RPC request")
        if "id" not in message:
            return web.Response(status=202)
        stated = follow(message, ["params", "_meta", "traceparent"])
        trace_context = self._trace_context(request.headers.get("traceparent", stated))
        return web.json_response(text=await self._gateway.tools.answer(self._zone, connector, message, trace_context))

    async def _serve(self, request: web.BaseRequest, caller: _HttpCaller) -> web.StreamResponse:
        """Routes a request to the subject, a connector or an upstream."""
        trace, parent = self._trace_context(request.headers.get("traceparent"))
        if (ask := self._ask) and _matches(request.raw_path, f"/-/{self._subject_handle}"):
            question = json_object(await self._read_body(request))
            if "input" not in question:
                raise GatewayError(400, "malformed", 'POST a JSON object with an "input"')
            trace = trace or secrets.token_hex(16)
            output = await ask(question["input"], trace)
            return web.json_response({"output": output, "traceparent": new_traceparent(trace)})
        for handle, connector in self._connectors.items():
            if _matches(request.raw_path, f"/-/{handle}"):
                return await self._serve_tools(request, connector)
        upstream, handle, target = self._upstream(request)
        headers = list(request.headers.items())
        body = await self._read_body(request)
        call = UpstreamCall(self._zone.name, upstream, request.method, target, headers, body, trace, parent, handle)
        await self._gateway.forwarder.forward(call, caller)
        assert caller.response is not None
        return caller.response

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        """Serves a request, and turns any failure into an error response."""
        caller = _HttpCaller(request)
        task = asyncio.current_task()
        assert task
        self._gateway.calls.add(task)
        try:
            return await self._serve(request, caller)
        except GatewayError as error:
            failure = error
        except (ConnectionError, web.RequestPayloadError):
            failure = GatewayError(400, "malformed", "the request's body was cut short")
        except Exception as error:  # A fault of ours must not reach the suite as if it were the model's answer.
            message = f"a fault in evalledger's gateway ({type(error).__name__}); please report it"
            failure = self._gateway.failures.end(AttemptFailure("runner_error", "gateway_fault", message))
        finally:
            self._gateway.calls.discard(task)
        if caller.response is not None and request.transport:  # Part of a reply must not pass for the whole.
            request.transport.abort()
        problem = {"type": failure.code, "code": failure.code, "message": failure.message}
        return web.json_response({"type": "error", "error": problem}, status=failure.status)
