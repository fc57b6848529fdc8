"""Raw connections to a listener that a test has started, for requests that no HTTP client would send."""

import json
import socket
import ssl
from contextlib import suppress
from http.client import HTTPResponse
from urllib.parse import urlsplit

# Far past each limit that a test sets. It is only reached if the limit is not enforced.
TIMEOUT_SECONDS = 20


def connect(url, source="127.0.0.1", handshake=True, receive_buffer=None):
    parts = urlsplit(url)
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.settimeout(TIMEOUT_SECONDS)
    connection.bind((source, 0))
    connection.connect((parts.hostname, parts.port))
    if parts.scheme == "https" and handshake:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context.wrap_socket(connection)
    return connection


def head(method, path, token=None, **headers):
    fields = {"Host": "test", **({"Authorization": f"Bearer {token}"} if token else {}), **headers}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name.replace('_', '-')}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def send(connection, *blocks):
    """Sends the blocks, and returns whether the listener took them all."""
    try:
        for block in blocks:
            connection.sendall(block)
    except (ConnectionError, ssl.SSLError):
        return False
    return True


def answer(connection):
    """Reads the next response, and returns its status and, if it is a problem, its code."""
    with HTTPResponse(connection) as response:
        response.begin()
        body = response.read()
    is_problem = response.headers["Content-Type"] == "application/problem+json"
    return response.status, json.loads(body)["code"] if is_problem else None


def exchange(url, *blocks, **options):
    with connect(url, **options) as connection:
        send(connection, *blocks)
        return answer(connection)


def until_closed(connection):
    """Returns all that arrives before the listener closes the connection."""
    received = bytearray()
    with suppress(ConnectionError, ssl.SSLEOFError):
        while block := connection.recv(1 << 16):
            received += block
    return bytes(received)
