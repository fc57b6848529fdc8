"""Reads an upstream's reply on its way to the sandbox, to mask the secret in it and to find its usage."""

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


class ReplyTooLargeError(Exception):
    """A reply, or one line of a stream, is too large to read."""


class SecretMask:
    """Replaces a secret in a stream of bytes, since some upstreams quote the key in an error."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode() if len(secret) >= _SHORTEST_SECRET else b""
        self._withheld = b""

    def is_in(self, text: str) -> bool:
        return bool(self._secret) and self._secret in text.encode(errors="replace")

    def feed(self, data: bytes, is_last: bool) -> bytes:
        """Returns the masked bytes to send. It holds back only bytes that could be the start of the secret."""
        if not self._secret:
            return data
        data = (self._withheld + data).replace(self._secret, b"*" * len(self._secret))
        if is_last:
            return data
        start = data.find(self._secret[:1], max(0, len(data) - len(self._secret) + 1))
        while start >= 0 and not self._secret.startswith(data[start:]):
            start = data.find(self._secret[:1], start + 1)
        data, self._withheld = (data, b"") if start < 0 else (data[:start], data[start:])
        return data


class ReplyReader:
    """The base of the readers of replies. By itself it passes a reply on unread."""

    def feed(self, data: bytes, is_last: bool) -> bytes:
        """Takes the next part of the reply, and returns the bytes to send on."""
        return data

    def document(self) -> dict[str, Any]:
        """Returns what is known so far of its usage, as if it had not been streamed."""
        return {}

    def problem(self) -> str | None:
        """Returns why a reply that came to its end is no answer, whatever its HTTP status."""
        return None

    def has_ended(self) -> bool:
        """Returns whether a stream has said that the model stopped, with an answer or an error."""
        return False


class EventStreamReader(ReplyReader):
    """Reads server-sent events as they arrive, and keeps what they say of the usage and of how the stream ended.

    With `hide_usage`, it drops the usage event, which only the gateway asked for.
    """

    def __init__(self, hide_usage: bool) -> None:
        self._hide_usage = hide_usage
        self._line = bytearray()
        self._found: dict[str, Any] = {}
        self._has_events = self._has_error = self._is_complete = False

    def take(self, event: dict[str, Any]) -> None:
        """Adds what one event says."""
        # Anthropic's first event has a `message`, with the input's usage. The Responses API's have a `response`.
        body = object_at(event, "message") or object_at(event, "response") or event
        self._has_error |= is_error(event) or is_error(body)
        self._found |= {key: body[key] for key in _KEPT if body.get(key)}
        if container := object_at(event, "delta").get("container"):
            self._found["container"] = container
        candidates = objects_at(body, "candidates")
        if any("groundingMetadata" in one for one in candidates):
            self._found["candidates"] = candidates
        counts = {name: count for name, count in object_at(body, "usage").items() if count is not None}
        if event.get("type") == "message_start":
            counts.pop("output_tokens", None)  # Only the last event knows.
        if counts:
            self._found["usage"] = self._found.get("usage", {}) | counts
        self._is_complete |= (
            event.get("type") in _LAST_EVENTS
            or any(one.get("finish_reason") for one in objects_at(body, "choices"))
            or any(one.get("finishReason") for one in candidates)
            or "blockReason" in object_at(body, "promptFeedback")
        )

    def _is_passed_on(self, line: bytes) -> bool:
        """Reads one line, and returns whether the caller is to get it."""
        if not line.startswith(b"data:"):
            self._has_error |= line.startswith(b"event:") and line[6:].strip() == b"error"
            return True
        if not _WORTH_READING.search(line):
            is_done = line[5:].strip() == b"[DONE]"
            self._is_complete |= is_done and self._has_events
            self._has_events |= not is_done
            return True
        self._has_events = True
        event = json_object(line[5:])
        self.take(event)
        is_only_usage = event.get("choices") == [] and bool(event.get("usage")) and not is_error(event)
        self._is_complete |= is_only_usage
        return not (self._hide_usage and is_only_usage)

    def feed(self, data: bytes, is_last: bool) -> bytes:
        end = len(data) if is_last else data.rfind(b"\n") + 1
        lines = b""
        if end or is_last:
            lines, self._line = bytes(self._line) + data[:end], bytearray()
        self._line += data[end:]
        if len(self._line) > MAX_READ_BYTES:
            raise ReplyTooLargeError
        kept = b"".join(line for line in lines.splitlines(keepends=True) if self._is_passed_on(line))
        return kept if self._hide_usage else data

    def document(self) -> dict[str, Any]:
        """Returns the fields found so far.

        Some streams count as they go, so the usage is left out until the stream has ended.
        """
        if self._is_complete:
            return self._found
        return {key: value for key, value in self._found.items() if not key.startswith("usage")}

    def problem(self) -> str | None:
        if self._has_error:
            return "sent an error in its stream"
        return None if self._is_complete else "closed its stream before the answer's end"

    def has_ended(self) -> bool:
        return self._is_complete or self._has_error


class _ParsedReply(NamedTuple):
    document: dict[str, Any]
    problem: str | None
    has_ended: bool = False


class JsonReplyReader(ReplyReader):
    """Keeps a copy of a reply that is not an event stream, and parses it once it is complete."""

    def __init__(self) -> None:
        self._copy = bytearray()
        self._is_whole = False

    def feed(self, data: bytes, is_last: bool) -> bytes:
        self._copy += data
        self._is_whole = is_last
        if len(self._copy) > MAX_READ_BYTES:
            raise ReplyTooLargeError
        return data

    @cached_property
    def _parsed(self) -> _ParsedReply:
        start = self._copy[:256].lstrip()
        if not self._copy or start.startswith(b"<"):
            return _ParsedReply({}, "sent a web page, or nothing, in place of a model's reply")
        if not start.startswith((b"data:", b"event:", b"[")):
            found = json_object(self._copy)
            return _ParsedReply(found, "sent an error in its reply" if is_error(found) else None)
        stream = EventStreamReader(hide_usage=False)
        if start.startswith(b"["):  # Gemini streams one JSON array, unless it is asked for events.
            for event in objects_at(json_object(b'{"events": %b}' % bytes(self._copy)), "events"):
                stream.take(event)
        else:  # A stream under another content type.
            stream.feed(bytes(self._copy), True)
        return _ParsedReply(stream.document(), stream.problem(), stream.has_ended())

    def document(self) -> dict[str, Any]:
        return self._parsed.document if self._is_whole else {}

    def problem(self) -> str | None:
        return self._parsed.problem

    def has_ended(self) -> bool:
        return self._parsed.has_ended
