"""Applies the same request limits to a remote runner as to a server's listeners."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from fastapi import FastAPI, Request, Response

from evalledger_api.web.anonymous_limit import AnonymousLimit
from evalledger_api.web.limits import UploadLimit
from evalledger_api.web.problems import client_error, problem_response
from evalledger_host.remote_runner.server import MAX_ARCHIVE_BYTES, RunnerService, create_app
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.remote import AttemptRequest


@dataclass(frozen=True)
class _ServerLimiter:
    """A runner's `RequestLimiter`, made of the server's own limits."""

    tokenless: AnonymousLimit
    uploads: UploadLimit

    def count_unsigned(self, http: Request) -> LedgerError | None:
        self.tokenless.count(http, "signature")
        return self.tokenless.refusal(http)

    def upload_slot(self, http: Request, request: AttemptRequest) -> AbstractContextManager[None]:
        # The message names no host, so each run counts as a caller.
        http.state.team, http.state.caller = request.team, request.run
        return self.uploads.slot_for(http, MAX_ARCHIVE_BYTES, is_archive=True)

    def problem(self, http: Request, error: Exception) -> Response:
        return problem_response(client_error(http, error))


def runner_app(service: RunnerService, tokenless_rate: int, max_uploads: int) -> FastAPI:
    """Returns the runner's web application, with limits on unsigned requests and on uploads."""
    return create_app(service, _ServerLimiter(AnonymousLimit(tokenless_rate), UploadLimit(max_uploads)))
