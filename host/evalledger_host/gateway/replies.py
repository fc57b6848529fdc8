"""An upstream's reply on its way to the sandbox: the secret is taken out of it, and its usage is read."""

import json
import re
from contextlib import suppress
from typing import Any

MAX_READ_BYTES = 64 << 20

# Anything shorter is a placeholder such as `none`, which would be found in honest answers too.
_SHORTEST_SECRET = 8
_WORTH_READING = re.compile(rb'"(usage|error)"\s*:\s*\{')


class TooLargeError(Exception):
    pass


def json_object(data: bytes | bytearray) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


class Mask:
    """Some upstreams quote the key in an error. Only bytes that could be the start of it are ever held back."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode() if len(secret) >= _SHORTEST_SECRET else b""
        self._held = b""

    def is_in(self, text: str) -> bool:
        return bool(self._secret) and self._secret in text.encode(errors="replace")

    def feed(self, data: bytes, is_last: bool) -> bytes:
        if not self._secret:
            return data
        data = (self._held + data).replace(self._secret, b"*" * len(self._secret))
        if is_last:
            return data
        start = data.find(self._secret[:1], max(0, len(data) - len(self._secret) + 1))
        while start >= 0 and not self._secret.startswith(data[start:]):
            start = data.find(self._secret[:1], start + 1)
        data, self._held = (data, b"") if start < 0 else (data[:start], data[start:])
        return data


class Reply:
    """A reply that is only passed on. `feed` gives what to send."""

    has_error = False

    def feed(self, data: bytes, is_last: bool) -> bytes:
        return data

    def document(self) -> dict[str, Any]:
        """With its `usage`, as if it had not been streamed."""
        return {}


class JsonReply(Reply):
    def __init__(self) -> None:
        self._copy = bytearray()

    def feed(self, data: bytes, is_last: bool) -> bytes:
        self._copy += data
        if len(self._copy) > MAX_READ_BYTES:
            raise TooLargeError
        return data

    def document(self) -> dict[str, Any]:
        self.has_error = bool((found := json_object(self._copy)).get("error"))
        return found


class EventReply(Reply):
    """Server-sent events. With `hide_usage`, the gateway asked for the usage, and the client does not expect it."""

    def __init__(self, hide_usage: bool) -> None:
        self._hide_usage = hide_usage
        self._line = bytearray()
        self._found: dict[str, Any] = {}

    def _is_passed_on(self, line: bytes) -> bool:
        if not (line.startswith(b"data:") and _WORTH_READING.search(line)):
            return True
        event = json_object(line[5:])
        # Anthropic's first event has a `message`, with the input's usage; the Responses API's last a `response`.
        body = next((event[key] for key in ("message", "response") if isinstance(event.get(key), dict)), event)
        self.has_error = self.has_error or bool(body.get("error"))
        if not isinstance(usage := body.get("usage"), dict):
            return True
        counts = {name: count for name, count in usage.items() if count is not None}
        if event.get("type") == "message_start":
            counts.pop("output_tokens", None)  # Only the last event knows.
        self._found |= {key: body[key] for key in ("model", "service_tier") if key in body}
        self._found["usage"] = self._found.get("usage", {}) | counts
        return not (self._hide_usage and event.get("choices") == [])

    def feed(self, data: bytes, is_last: bool) -> bytes:
        end = len(data) if is_last else data.rfind(b"\n") + 1
        lines = b""
        if end or is_last:
            lines, self._line = bytes(self._line) + data[:end], bytearray()
        self._line += data[end:]
        if len(self._line) > MAX_READ_BYTES:
            raise TooLargeError
        kept = b"".join(line for line in lines.splitlines(keepends=True) if self._is_passed_on(line))
        return kept if self._hide_usage else data

    def document(self) -> dict[str, Any]:
        return self._found
