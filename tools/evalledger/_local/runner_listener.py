"""Puts a remote runner behind the same limits as a server's listeners."""

from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from evalledger_api.web.problems import as_told, problem
from evalledger_api.web.tokenless import Tokenless
from evalledger_api.web.uploads import Uploads
from evalledger_host.remote_runner.server import MAX_ARCHIVE_BYTES, RunnerService, refused
from evalledger_kernel.errors import LedgerError, RefusedError


@dataclass(frozen=True)
class RunnerApp:
    """The ASGI app of a remote runner. It limits unsigned requests and uploads before the runner sees them."""

    service: RunnerService
    tokenless: Tokenless
    uploads: Uploads

    async def _answer(self, http: Request) -> Response:
        try:
            request = self.service.authenticate(http)
        except RefusedError as error:
            self.tokenless.count(http, "signature")
            raise self.tokenless.refusal(http) or error from None
        # The message names no host, so each run counts as a caller.
        http.state.team, http.state.caller = request.team, request.run
        with self.uploads.place_for(http, MAX_ARCHIVE_BYTES, is_archive=True):
            return await self.service.answer(http, request)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        try:
            response = await self._answer(http)
        except RefusedError as error:
            response = refused(error)
        except (LedgerError, ClientDisconnect) as error:
            response = problem(as_told(http, error))
        await response(scope, receive, send)
