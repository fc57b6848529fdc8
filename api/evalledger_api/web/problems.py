"""Turns errors into HTTP responses, whose bodies are problem documents (`application/problem+json`)."""

from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from evalledger_kernel.field_errors import in_plain_words
from evalledger_kernel.problems import MEDIA_TYPE, kind_of
from evalledger_schemas.api import ErrorKind, Problem
from evalledger_schemas.errors import BadInputError, LedgerError, UnavailableError

_STATUS_OF_KIND: dict[ErrorKind, int] = {
    "bad_input": 400, "not_authorised": 403, "verification_failed": 422, "refused": 422, "unavailable": 503,
}  # fmt: skip
_STATUS_OF_CODE = {
    "malformed": 400, "unauthenticated": 401, "method_not_allowed": 405, "content_erased": 410, "too_large": 413,
    "unsupported_media_type": 415, "rate_limited": 429, "internal_error": 500,
    "request_timeout": 408, "too_many_uploads": 429, "headers_too_large": 431, "storage_full": 507,
    **dict.fromkeys(["already_exists", "idempotency_mismatch", "run_open", "run_closed", "conflict"], 409),
    **dict.fromkeys(["pass_open", "pass_closed", "out_of_order", "digest_mismatch", "proposal_stale"], 409),
    **dict.fromkeys(["approval_used", "approval_mismatch", "approval_expired", "approvals_lacking"], 409),
    **dict.fromkeys(["evidence_missing", "evidence_erased", "evidence_expired", "evidence_altered"], 410),
}  # fmt: skip
# The exceptions that become a problem document. Any other is a bug, and becomes a 500.
EXPECTED_ERRORS = (LedgerError, RequestValidationError, HTTPException, ClientDisconnect, OSError)
_RETRYABLE_CODES = (
    "rate_limited", "too_many_uploads", "server_busy", "request_timeout",
    "database_unavailable", "bucket_unavailable", "draining",
)  # fmt: skip


def status_of(error: LedgerError) -> int:
    """Returns the HTTP status of an error."""
    if error.code.endswith("not_found"):
        return 404
    return _STATUS_OF_CODE.get(error.code, _STATUS_OF_KIND[kind_of(error)])


def problem_response(error: LedgerError, headers: dict[str, str] | None = None) -> Response:
    """Returns the response that reports an error."""
    status = status_of(error)
    document = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=error.message.encode(errors="replace").decode(),
        code=error.code,
        kind=kind_of(error),
        line=getattr(error, "line", None),
    )
    headers = dict(headers or {})
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if error.code in _RETRYABLE_CODES:
        headers["Retry-After"] = "1"
    return Response(document.model_dump_json(), status, headers, MEDIA_TYPE)


def client_error(request: Request, error: Exception) -> LedgerError:
    """Converts an expected exception to the error that the client sees, and notes its code for the log."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:200]
        error = BadInputError("invalid_request", f"{place}: {in_plain_words(first)}")
    elif isinstance(error, HTTPException):
        code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "invalid_request")
        error = BadInputError(code, f"{error.detail}; /openapi.json lists the routes")
    elif isinstance(error, ClientDisconnect):
        error = request.state.connection.refusal or BadInputError("malformed", "the body was cut short")
    elif isinstance(error, OSError):
        error = UnavailableError("storage_unavailable", f"the server cannot use its disk: {error.strerror}")
    assert isinstance(error, LedgerError)
    request.state.code = error.code
    if error.code == "database_unavailable":  # Its cause names the database's address.
        request.state.cause = error.message
        error = UnavailableError(error.code, "the server cannot reach its database")
    return error


async def handle_error(request: Request, error: Exception) -> Response:
    """Handles an expected exception by responding with its problem document."""
    return problem_response(client_error(request, error), dict(getattr(error, "headers", None) or {}))
