"""Sends HTTP requests to a ledger's server, for hosts and SDK clients alike.

A problem document is raised as the error that it was on the server. Every request made through this module is safe to
repeat, so it outlasts a restart of the server by sending again.
"""

import json
import ssl
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, TypeVar

import httpx2
from pydantic import ValidationError

from evalledger_host.files import blocks_of
from evalledger_host.retries import FailedTry, RetryPolicy, backoff
from evalledger_kernel import archive
from evalledger_kernel.problems import error_of
from evalledger_schemas.api import Problem
from evalledger_schemas.base import Document
from evalledger_schemas.errors import BadInputError, LedgerError, UnavailableError

D = TypeVar("D", bound=Document)
Result = TypeVar("Result")

_CONNECT_SECONDS = 5
# A server that has never answered is more likely misnamed than restarting.
_FIRST_CONTACT_SECONDS = 1
_LONGEST_PAUSE = 1
_BACKOFF = backoff(0.05, _LONGEST_PAUSE)
# A server that is busy is at work, and the uploads ahead of ours may be long ones.
_BUSY_CODES = ("server_busy", "too_many_uploads")
_BUSY_SECONDS = 900


@dataclass(frozen=True)
class LedgerRequest:
    """One HTTP request to a ledger.

    A file as `body` is sent as an archive. `seconds` limits each silence of the server. `retry_seconds` limits the time
    spent on retries, in place of the transport's own limit.
    """

    method: str
    path: str
    body: Document | bytes | BinaryIO | None = None
    query: Mapping[str, str | int | bool | None] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    seconds: float = 600
    retry_seconds: float | None = None


class _TransientError(Exception):
    """Wraps an error that may go away by itself, so that the request is sent again."""

    def __init__(self, error: LedgerError, least_pause: float = 0) -> None:
        self.error = error
        self.least_pause = least_pause


def checked_url(url: str, setting: str) -> str:
    """Returns the URL without a trailing slash, or raises an error that names `setting` if it is unusable."""
    try:
        parsed = httpx2.URL(url.strip())
    except (httpx2.InvalidURL, UnicodeError):
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or parsed.query:
        raise BadInputError("invalid_setting", f"{setting} must be a URL such as https://ledger.example:8420")
    return str(parsed).rstrip("/")


class Transport:
    """A pool of connections to one server. It retries each request for up to `retry_seconds` seconds."""

    def __init__(self, url: str, credential: Callable[[], str] | None, retry_seconds: float) -> None:
        self.url = url
        self._credential = credential
        self._retry_seconds = retry_seconds
        self._has_answered = False
        # Under the server's five seconds, so that no request is sent down a connection that it is closing.
        limits = httpx2.Limits(keepalive_expiry=2)
        # Loading the system's certificates takes longer than most requests, and plain HTTP has no use for them.
        trusted = url.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._client = httpx2.Client(base_url=url, limits=limits, verify=trusted)

    def close(self) -> None:
        self._client.close()

    def _error_of(self, response: httpx2.Response) -> Exception:
        """Returns the exception to raise for a response that is not a success."""
        try:
            error = error_of(Problem.model_validate_json(response.read(), extra="ignore"))
        except ValidationError:
            message = f"{self.url} answered {response.status_code}, and not as evalledger does"
            if response.status_code in (408, 429, 502, 503, 504):
                return _TransientError(UnavailableError("server_unavailable", message))
            return UnavailableError("unexpected_answer", f"{message}; check the address, and any proxy before it")
        if error.code == "not_found":
            return BadInputError("invalid_setting", f"{self.url} has no {response.url.path}; check its port and path")
        return _TransientError(error, _LONGEST_PAUSE) if "retry-after" in response.headers else error

    @contextmanager
    def _exchange(self, call: LedgerRequest) -> Iterator[httpx2.Response]:
        """Sends the request once, and yields its successful response before the body is read."""
        headers = dict(call.headers)
        content: bytes | Iterator[bytes] | None
        if isinstance(call.body, Document):
            content = call.body.model_dump_json().encode()
            headers["Content-Type"] = "application/json"
        elif call.body is None or isinstance(call.body, bytes):
            content = call.body
        else:
            headers |= {"Content-Type": archive.MEDIA_TYPE, "Content-Length": str(call.body.seek(0, 2))}
            call.body.seek(0)
            content = blocks_of(call.body)
        if self._credential:
            headers["Authorization"] = f"Bearer {self._credential()}"
        query = {name: value for name, value in call.query.items() if value is not None}
        timeout = httpx2.Timeout(call.seconds, connect=_CONNECT_SECONDS)
        try:
            with self._client.stream(
                call.method, call.path, content=content, params=query, headers=headers, timeout=timeout
            ) as response:
                self._has_answered = True
                if not response.is_success:
                    raise self._error_of(response)
                yield response
        except httpx2.RequestError as error:
            cause = f"cannot reach {self.url}: {str(error) or type(error).__name__}"
            raise _TransientError(UnavailableError("server_unavailable", cause)) from None

    def _retry_policy(self, call: LedgerRequest) -> RetryPolicy[_TransientError]:
        allowed = self._retry_seconds if call.retry_seconds is None else call.retry_seconds

        def pause_after(failed: FailedTry[_TransientError]) -> float | None:
            nonlocal allowed
            if failed.error.error.code in _BUSY_CODES and call.retry_seconds is None:
                allowed = max(allowed, _BUSY_SECONDS)
            limit = allowed if self._has_answered else min(allowed, _FIRST_CONTACT_SECONDS)
            return max(_BACKOFF(failed), failed.error.least_pause) if failed.elapsed < limit else None

        return RetryPolicy(_TransientError, pause_after)

    def _send(self, call: LedgerRequest, use: Callable[[httpx2.Response], Result]) -> Result:
        """Sends the request until it succeeds or its time is up, and returns what `use` makes of the response."""

        def send_once() -> Result:
            with self._exchange(call) as response:
                return use(response)

        try:
            return self._retry_policy(call).call(send_once)
        except _TransientError as transient:
            raise transient.error from None

    def read(self, call: LedgerRequest) -> bytes:
        """Returns the body of the response."""
        return self._send(call, httpx2.Response.read)

    def parse(self, model: type[D], text: bytes | str) -> D:
        """Parses a response as `model`. Unknown fields are ignored, since a later server may add some."""
        try:
            return model.model_validate(json.loads(text), extra="ignore")
        except (ValueError, RecursionError):
            raise UnavailableError(
                "unexpected_answer", f"{self.url} answered in a form that this evalledger does not know"
            ) from None

    def ask(self, model: type[D], call: LedgerRequest) -> D:
        return self.parse(model, self.read(call))

    def download(self, call: LedgerRequest) -> Iterator[bytes]:
        """Yields the response's body in blocks.

        It is saved to a temporary file first, so that a broken download starts again before anything has used it.
        """
        with tempfile.TemporaryFile() as file:

            def save(response: httpx2.Response) -> None:
                file.seek(0)
                file.truncate()
                file.writelines(response.iter_bytes())

            self._send(call, save)
            file.seek(0)
            yield from blocks_of(file)

    def listen(self, call: LedgerRequest) -> Iterator[str]:
        """Yields the data of server-sent events, until the stream ends or breaks."""
        try:
            with self._exchange(call) as response:
                yield from (event.data for event in httpx2.EventSource(response) if event.data)
        except _TransientError:
            return
