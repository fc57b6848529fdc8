"""Sends a declared operation to a ledger as an HTTP request, and reads the answer as its declared result."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import replace
from types import NoneType
from typing import Any, get_args, get_origin

from evalledger_host.remote.transport import LedgerRequest, Transport
from evalledger_kernel.arguments import body_of_fields, checked_arguments
from evalledger_schemas.base import Document
from evalledger_schemas.operations.declaration import Arguments, Operation
from evalledger_schemas.views import RunView

_RECONNECT_SECONDS = 0.25
# A server sends something at least every ten seconds while it streams a run's progress.
_PROGRESS_SILENCE_SECONDS = 30


def http_request(operation: Operation, arguments: Arguments) -> LedgerRequest:
    path_values, query, headers = {}, {}, {}
    body: Any = body_of_fields(operation, arguments)
    for parameter in operation.parameters:
        value = arguments[parameter.name]
        if parameter.location == "path":
            path_values[parameter.wire_name] = value
        elif parameter.location == "query":
            query[parameter.wire_name] = value
        elif parameter.location == "header":
            # There is always a key, so that sending again after a lost answer makes nothing twice.
            headers[parameter.wire_name] = value or secrets.token_hex(32)
        elif parameter.encoding:
            body = parameter.encoding.encode(value)
            if parameter.encoding.media_type:
                headers["Content-Type"] = parameter.encoding.media_type
        elif parameter.location in ("body", "archive"):
            body = value
    if isinstance(body, Document) and operation.omit_defaults == "request":
        body = body.model_dump_json(exclude_defaults=True).encode()
        headers["Content-Type"] = "application/json"
    path = operation.path.format(**path_values)
    return LedgerRequest(
        operation.http_method, path, body, query, headers, operation.timeout_seconds, operation.retry_seconds
    )


class HttpSender:
    """Carries out operations through a transport."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def __call__(self, operation: Operation, arguments: Arguments) -> Any:
        return self.send_unchecked(operation, checked_arguments(operation, arguments))

    def send_unchecked(self, operation: Operation, arguments: Arguments) -> Any:
        """Sends arguments that our own code made, and that only the server need check."""
        request = http_request(operation, arguments)
        result_type = operation.wrapped_in or operation.result_type
        if get_origin(result_type) is Iterator:
            if get_args(result_type) == (RunView,):
                return self._follow_run(request)
            return self._transport.download(request)
        if result_type is bytes:
            return self._transport.read(request)
        if result_type is str:
            return self._transport.read(request).decode(errors="replace")
        if result_type is NoneType:
            self._transport.read(request)
            return None
        return operation.unwrap(self._transport.ask(result_type, request))

    def _follow_run(self, request: LedgerRequest) -> Iterator[RunView]:
        """Yields each new view of a run until it has settled. It outlasts a restart of the server."""
        view = self._transport.ask(RunView, LedgerRequest("GET", request.path.removesuffix("/progress")))
        yield view
        # From here on by its id, since `latest` may come to mean another run.
        run_path = f"{request.path.rsplit('/', 2)[0]}/{view.run_id}"
        progress = replace(request, path=f"{run_path}/progress", seconds=_PROGRESS_SILENCE_SECONDS)
        while not view.settled:
            for text in self._transport.listen(progress):
                latest = self._transport.parse(RunView, text)
                if latest != view:
                    view = latest
                    yield view
            if not view.settled:
                time.sleep(_RECONNECT_SECONDS)
                latest = self._transport.ask(RunView, LedgerRequest("GET", run_path))
                if latest != view:
                    view = latest
                    yield view
