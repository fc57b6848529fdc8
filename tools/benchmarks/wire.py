"""The lightest client, the same for every server, so that a figure is the server's."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    body: bytes | None
    headers: Mapping[str, str]


class Wire:
    def __init__(self, url: str) -> None:
        self._connection = HTTPConnection(url.removeprefix("http://"), timeout=120)

    def close(self) -> None:
        self._connection.close()

    def send(self, request: Request) -> bytes:
        self._connection.request(*request)
        body = (answer := self._connection.getresponse()).read()
        if answer.status != 200:
            raise SystemExit(f"{request.path} answered {answer.status}: {body[:500]!r}")
        return body


def send_together(url: str, clients: Sequence[Sequence[Request]]) -> None:
    """Each client waits for one answer before it sends its next request."""

    def send(requests: Sequence[Request]) -> None:
        with closing(Wire(url)) as wire:
            for request in requests:
                wire.send(request)

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(send, clients))
