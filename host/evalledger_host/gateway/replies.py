"""An upstream's reply on its way to the sandbox: the secret is taken out of it, and its usage is read."""

import re
from functools import cached_property
from typing import Any, NamedTuple

from evalledger_host.pricing.provider_json import is_error, json_object, object_at, objects_at

MAX_READ_BYTES = 64 << 20

# Anything shorter is a placeholder such as `none`, which would be found in honest answers too.
_SHORTEST_SECRET = 8
_WORTH_READING = re.compile(
    rb'"(?:(?:usage|usageMetadata|response|groundingMetadata)"\s*:\s*\{|(?:finish_reason|finishReason)"\s*:\s*"'
    rb'|(?:error|response\.error|response\.failed|message_stop|blockReason)")'
)
_KEPT = ("id", "status", "error", "model", "modelVersion", "service_tier", "output", "container", "usageMetadata")
_LAST_EVENTS = ("message_delta", "message_stop", "response.completed", "response.incomplete", "response.failed")


class TooLargeError(Exception):
    pass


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

    def feed(self, data: bytes, is_last: bool) -> bytes:
        return data

    def document(self) -> dict[str, Any]:
        """Gives what is known so far of its usage, as if it had not been streamed."""
        return {}

    def trouble(self) -> str | None:
        """Says why a reply that came to its end is no answer, whatever its HTTP status."""
        return None

    def has_ended(self) -> bool:
        """Tells whether a stream has said that the model stopped, with an answer or an error."""
        return False


class _Events:
    """What a stream's events have said of its usage and of how it ended."""

    def __init__(self) -> None:
        self.found: dict[str, Any] = {}
        self.has_error = self.has_ended = False

    def take(self, event: dict[str, Any]) -> None:
        # Anthropic's first event has a `message`, with the input's usage. The Responses API's have a `response`.
        body = object_at(event, "message") or object_at(event, "response") or event
        self.has_error |= is_error(event) or is_error(body)
        self.found |= {key: body[key] for key in _KEPT if body.get(key)}
        if container := object_at(event, "delta").get("container"):
            self.found["container"] = container
        candidates = objects_at(body, "candidates")
        if any("groundingMetadata" in one for one in candidates):
            self.found["candidates"] = candidates
        counts = {name: count for name, count in object_at(body, "usage").items() if count is not None}
        if event.get("type") == "message_start":
            counts.pop("output_tokens", None)  # Only the last event knows.
        if counts:
            self.found["usage"] = self.found.get("usage", {}) | counts
        self.has_ended |= (
            event.get("type") in _LAST_EVENTS
            or any(one.get("finish_reason") for one in objects_at(body, "choices"))
            or any(one.get("finishReason") for one in candidates)
            or "blockReason" in object_at(body, "promptFeedback")
        )

    def document(self) -> dict[str, Any]:
        """Some streams count as they go, so the usage of one that has not ended is not the call's."""
        if self.has_ended:
            return self.found
        return {key: value for key, value in self.found.items() if not key.startswith("usage")}

    def trouble(self) -> str | None:
        if self.has_error:
            return "sent an error in its stream"
        return None if self.has_ended else "closed its stream before the answer's end"


class _Reading(NamedTuple):
    document: dict[str, Any]
    trouble: str | None
    has_ended: bool = False


class JsonReply(Reply):
    def __init__(self) -> None:
        self._copy, self._is_whole = bytearray(), False

    def feed(self, data: bytes, is_last: bool) -> bytes:
        self._copy += data
        self._is_whole = is_last
        if len(self._copy) > MAX_READ_BYTES:
            raise TooLargeError
        return data

    @cached_property
    def _read(self) -> _Reading:
        start = self._copy[:256].lstrip()
        if not self._copy or start.startswith(b"<"):
            return _Reading({}, "sent a web page, or nothing, in place of a model's reply")
        if start.startswith((b"data:", b"event:")):  # A stream under another content type.
            stream = EventReply(hide_usage=False)
            stream.feed(bytes(self._copy), True)
            return _Reading(stream.document(), stream.trouble(), stream.has_ended())
        if not start.startswith(b"["):
            found = json_object(self._copy)
            return _Reading(found, "sent an error in its reply" if is_error(found) else None)
        events = _Events()  # Gemini streams one JSON array, unless it is asked for events.
        for event in objects_at(json_object(b'{"events": %b}' % bytes(self._copy)), "events"):
            events.take(event)
        return _Reading(events.document(), events.trouble(), events.has_ended or events.has_error)

    def document(self) -> dict[str, Any]:
        return self._read.document if self._is_whole else {}

    def trouble(self) -> str | None:
        return self._read.trouble

    def has_ended(self) -> bool:
        return self._read.has_ended


class EventReply(Reply):
    """Server-sent events. With `hide_usage`, the gateway asked for the usage, and the client does not expect it."""

    def __init__(self, hide_usage: bool) -> None:
        self._hide_usage = hide_usage
        self._line = bytearray()
        self._events, self._has_events = _Events(), False

    def _is_passed_on(self, line: bytes) -> bool:
        if not line.startswith(b"data:"):
            self._events.has_error |= line.startswith(b"event:") and line[6:].strip() == b"error"
            return True
        if not _WORTH_READING.search(line):
            is_done = line[5:].strip() == b"[DONE]"
            self._events.has_ended |= is_done and self._has_events
            self._has_events |= not is_done
            return True
        self._has_events = True
        self._events.take(event := json_object(line[5:]))
        is_only_usage = event.get("choices") == [] and bool(event.get("usage")) and not is_error(event)
        self._events.has_ended |= is_only_usage
        return not (self._hide_usage and is_only_usage)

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
        return self._events.document()

    def trouble(self) -> str | None:
        return self._events.trouble()

    def has_ended(self) -> bool:
        return self._events.has_ended or self._events.has_error
