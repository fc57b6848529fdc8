"""A minimal HTTP client. Every server is measured with it, so that the figures reflect the server alone."""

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


class Connection:
    """One keep-alive connection. Any status but 200 ends the benchmark."""

    def __init__(self, url: str) -> None:
        self._connection = HTTPConnection(url.removeprefix("http://"), timeout=120)

    def close(self) -> None:
        self._connection.close()

    def send(self, request: Request) -> bytes:
        self._connection.request(*request)
        answer = self._connection.getresponse()
        body = answer.read()
        if answer.status != 200:
            raise SystemExit(f"{request.path} answered {answer.status}: {body[:500]!r}")
        return body


def send_concurrently(url: str, clients: Sequence[Sequence[Request]]) -> None:
    """Sends each client's requests concurrently. A client waits for one response before its next request."""

    def send(requests: Sequence[Request]) -> None:
        with closing(Connection(url)) as connection:
            for request in requests:
                connection.send(request)

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(send, clients))
