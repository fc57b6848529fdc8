"""The remote runner's HTTP server.

It checks each request in this order:

1. its signature, by a host that this runner serves for that team;
2. that it is for this runner, and has not expired;
3. that its nonce is new;
4. that its attempt and idempotency key belong together.

Only then is its body read. Attempts are made one at a time, in the order of their arrival.
"""

import asyncio
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, closing
from pathlib import Path
from threading import Event
from typing import BinaryIO, Protocol, cast

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from evalledger_host.attempts.interface import AttemptResult
from evalledger_host.attempts.worker_resources import WorkerResources
from evalledger_host.remote_runner.job import RunnerJob
from evalledger_host.remote_runner.protocol import MESSAGE_HEADER, PATH, write_result
from evalledger_host.remote_runner.store import RunnerStore
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_kernel.canonical import digest
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.problems import MEDIA_TYPE
from evalledger_kernel.remote import read_request, sign_message
from evalledger_kernel.workflow import MAX_SUITE_BYTES
from evalledger_schemas.errors import BadInputError, LedgerError, RefusedError
from evalledger_schemas.remote import AttemptRequest, AttemptResponse

_LONG_POLL_SECONDS = 0.5
MAX_ARCHIVE_BYTES = MAX_SUITE_BYTES + (128 << 20)
_MAX_WAITING = 32
_STATUSES = {"not_found": 404, "conflict": 409, "replayed": 409, "result_gone": 410, "too_large": 413, "busy": 503}
_ONLY_ROUTE = f"a runner takes only POST {PATH}"
_RESTARTED = AttemptFailure("runner_error", "runner_lost", "the remote runner stopped in the middle of the attempt")


def _message(http: Request) -> bytes:
    return http.headers.get(MESSAGE_HEADER, "").encode("latin-1")


def _refusal_response(error: RefusedError) -> Response:
    status = _STATUSES.get(error.code, 403)
    problem = {"title": "Refused", "status": status, "code": error.code, "detail": error.message}
    return JSONResponse(problem, status, media_type=MEDIA_TYPE)


class RunnerService:
    """Accepts attempts from the configured hosts, runs them, and signs the answers.

    `hosts` has each team's public keys.
    """

    def __init__(self, resources: WorkerResources, signer: Signer, folder: Path, tell: Callable[[str], None]) -> None:
        host_env = resources.environment
        self._resources = resources
        self._signer = signer
        self._folder = folder
        self._tell = tell
        self.hosts = {
            team: [host_env.public_key(file) for file in settings.hosts]
            for team, settings in host_env.config.teams.items()
            if settings.hosts
        }
        if not self.hosts:
            line = "teams: {default: {hosts: [host.pub.pem]}}"
            raise BadInputError("invalid_config", f"this runner serves no host; put `{line}` in {host_env.path}")
        self._jobs: dict[str, tuple[RunnerJob, asyncio.Future[str]]] = {}
        self._executor = ThreadPoolExecutor(1)

    async def _receive(self, http: Request) -> BinaryIO:
        """Saves the request's body, a suite's archive, in a temporary file."""
        with ExitStack() as held:
            suite = held.enter_context(tempfile.TemporaryFile())
            async for block in http.stream():
                suite.write(block)
                if suite.tell() > MAX_ARCHIVE_BYTES:
                    raise RefusedError("too_large", f"a suite's archive may have {MAX_ARCHIVE_BYTES:,} bytes")
            suite.seek(0)
            held.pop_all()
        return cast(BinaryIO, suite)

    def _begin(self, request: AttemptRequest, suite: BinaryIO) -> None:
        name = self._store.name_of(request)
        job = RunnerJob(self._resources, request, self._tell)
        self._store.begin(request)
        self._tell(f"Attempt {request.attempt} of run {request.run}, for team {request.team}")
        loop = asyncio.get_running_loop()
        work = loop.run_in_executor(self._executor, job.run, suite, self._store.result_file(request))
        self._jobs[name] = job, work

        def finished(_: object) -> None:
            del self._jobs[name]
            self._store.finish(request, work.result())

        work.add_done_callback(finished)

    async def _progress(self, request: AttemptRequest, http: Request) -> tuple[bool, str | None]:
        """Starts, cancels or briefly waits for the attempt. Returns whether it has begun, and its result's digest."""
        if not self._store.find(request)[0]:
            if "transfer-encoding" not in http.headers and not int(http.headers.get("content-length", 0)):
                return False, None
            if len(self._jobs) >= _MAX_WAITING:
                raise RefusedError("busy", f"{_MAX_WAITING} attempts are waiting")
            suite = await self._receive(http)
            if self._store.find(request)[0]:  # Its own retry got there first.
                suite.close()
            else:
                self._begin(request, suite)
        if running := self._jobs.get(self._store.name_of(request)):
            job, work = running
            job.last_polled = time.monotonic()
            job.cancelled = job.cancelled or request.cancel
            await asyncio.wait([work], timeout=_LONG_POLL_SECONDS)
        elif self._store.find(request)[1] is None:
            result = write_result(self._store.result_file(request), AttemptResult.failed(_RESTARTED), [])
            self._store.finish(request, result)
        return self._store.find(request)

    def authenticate(self, http: Request) -> AttemptRequest:
        """Checks the signed message, and uses up its nonce."""
        if (http.method, http.scope["path"]) != ("POST", PATH):
            raise RefusedError("not_found", _ONLY_ROUTE)
        request = read_request(_message(http), self.hosts, self._signer.key_id, int(time.time()))
        self._store.use_nonce(request)
        return request

    async def answer(self, http: Request, request: AttemptRequest) -> Response:
        """Returns the signed response to an authenticated request, with the result's archive once there is one."""
        begun, result = await self._progress(request, http)
        if result and not self._store.result_file(request).exists():
            raise RefusedError("result_gone", "the attempt was made, and its result is no longer kept")
        response = AttemptResponse(
            request=digest(_message(http)),
            state="done" if result else "running" if begun else "suite_needed",
            result=result,
        )
        headers = {MESSAGE_HEADER: sign_message(self._signer, response).decode()}
        if result:
            return FileResponse(self._store.result_file(request), headers=headers)
        return Response(headers=headers)

    async def serve(self, listening: AbstractAsyncContextManager[None], stopping: Event) -> None:
        """Serves until `stopping` is set.

        Then it cancels each attempt, and gives its host a moment to collect the result.
        """
        with closing(RunnerStore(self._folder)) as self._store:
            async with listening:
                while not await asyncio.to_thread(stopping.wait, 10):
                    self._store.remove_expired(int(time.time()))
                while self._jobs:
                    for job, _ in self._jobs.values():
                        job.cancelled = True
                    await asyncio.sleep(2 * _LONG_POLL_SECONDS)


class RequestLimiter(Protocol):
    """Applies a server's limits to a runner's requests. They are defined in a package that the host may not import."""

    def count_unsigned(self, http: Request) -> LedgerError | None:
        """Counts a request that has no valid signature. Returns the error to answer with if its sender is too fast."""

    def upload_slot(self, http: Request, request: AttemptRequest) -> AbstractContextManager[None]:
        """Holds one of the places for uploads while the request is answered, or raises if none is free."""

    def problem(self, http: Request, error: Exception) -> Response:
        """Returns the problem document for a request that met a limit or was cut short."""


def create_app(service: RunnerService, limiter: RequestLimiter) -> FastAPI:
    """Returns the runner's web application, which has one route."""
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )

    @app.post(PATH)
    async def attempt(http: Request) -> Response:
        try:
            request = service.authenticate(http)
        except RefusedError as error:
            raise limiter.count_unsigned(http) or error from None
        with limiter.upload_slot(http, request):
            return await service.answer(http, request)

    @app.exception_handler(LedgerError)
    @app.exception_handler(ClientDisconnect)
    async def failed(http: Request, error: Exception) -> Response:
        return _refusal_response(error) if isinstance(error, RefusedError) else limiter.problem(http, error)

    @app.exception_handler(HTTPException)
    async def no_route(http: Request, _: Exception) -> Response:
        return await failed(http, limiter.count_unsigned(http) or RefusedError("not_found", _ONLY_ROUTE))

    return app
