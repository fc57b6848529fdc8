"""Joins the pieces of a model's streamed reply into one ordinary reply, so that its text can be searched."""

from typing import Any

from evalledger_host.gateway.replies import MAX_READ_BYTES
from evalledger_host.pricing.provider_json import is_error
from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.capture import MAX_FIELD_BYTES
from evalledger_kernel.grading.values import compact

_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_MAY_BE_REPEATED = ("role", "id", "type", "name", "finish_reason")


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    """Merges a delta into an object, joining strings and lists. Raises `ValueError` if they contradict each other."""
    for key, value in piece.items():
        existing = whole.get(key)
        if existing is None and not isinstance(value, dict | list):
            whole[key] = value
        elif isinstance(value, dict):
            whole[key] = {} if existing is None else existing
            _merge(whole[key], value)
        elif isinstance(value, list):
            whole[key] = [] if existing is None else existing
            for item in value:
                _add(whole[key], item)
        elif isinstance(value, str) and not (key in _MAY_BE_REPEATED and value == existing):
            whole[key] += value
            if len(whole[key]) > MAX_FIELD_BYTES:
                raise ValueError
        elif value not in (None, existing):
            raise ValueError


def _add(items: list[Any], item: Any) -> None:
    """Adds an item to a list. An item with an `index` continues the earlier one that has the same."""
    if not (isinstance(item, dict) and "index" in item):
        return items.append(item)
    existing = next((one for one in items if one["index"] == item["index"]), None)
    if existing is None:
        existing = {}
        items.append(existing)
    return _merge(existing, item)


class StreamAssembler:
    """Assembles one stream of OpenAI's completions or responses, Anthropic's messages or Gemini's content."""

    def __init__(self, flavour: str) -> None:
        readers = {"chat": self._take_chat, "responses": self._take_responses, "gemini": self._take_gemini}
        self._take = readers.get(flavour, self._take_messages)
        self._line = bytearray()
        self._data = bytearray()
        self._size = 0
        self._reply: dict[str, Any] = {}
        self._has_ended = self._is_broken = False

    def _take_chat(self, event: dict[str, Any]) -> None:
        choices = self._reply.setdefault("choices", [])
        for choice in event.pop("choices"):
            piece = {"message" if key == "delta" else key: value for key, value in choice.items()}
            _add(choices, {"index": 0} | piece)
        self._reply |= {key: value for key, value in event.items() if value}
        self._has_ended = bool(choices) and all(choice.get("finish_reason") for choice in choices)

    def _take_responses(self, event: dict[str, Any]) -> None:
        if event["type"] in ("response.completed", "response.incomplete"):
            self._reply, self._has_ended = event["response"], bool(event["response"]["output"])

    def _take_gemini(self, event: dict[str, Any]) -> None:
        candidates = self._reply.setdefault("candidates", [])
        for piece in event.pop("candidates", []):
            index = piece.get("index", 0)
            if index == len(candidates):
                candidates.append({"content": {"role": "model", "parts": []}})
            parts = candidates[index]["content"]["parts"]
            for part in piece.pop("content", {}).get("parts", []):
                if parts and "text" in part and "text" in parts[-1] and part.get("thought") == parts[-1].get("thought"):
                    _merge(parts[-1], part)
                else:
                    parts.append(part)
            candidates[index] |= piece
        self._reply |= event
        self._has_ended = bool(candidates) and all(one.get("finishReason") for one in candidates)

    def _take_messages(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "message_start" if not self._reply:
                self._reply = event["message"]
            case "content_block_start" if event["index"] == len(self._reply["content"]):
                self._reply["content"].append(event["content_block"])
            case "content_block_delta":
                piece = {key: value for key, value in event["delta"].items() if key != "type"}
                piece = {"citations": [piece["citation"]]} if "citation" in piece else piece
                _merge(self._reply["content"][event["index"]], piece)
            case "message_delta":
                counts = {name: count for name, count in event.get("usage", {}).items() if count is not None}
                self._reply |= event["delta"] | {"usage": self._reply.get("usage", {}) | counts}
            case "message_stop":
                for block in self._reply["content"]:
                    if text := block.pop("partial_json", None):
                        block["input"] = parse_finite(text)
                self._has_ended = True
            case kind if kind not in ("ping", "content_block_stop"):
                raise ValueError

    def _read(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        elif line and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            raise ValueError
        elif not line and (data := bytes(self._data).strip()):
            self._data.clear()
            if data == b"[DONE]":
                self._has_ended |= bool(self._reply.get("choices"))
                return
            event = parse_finite(data)
            if is_error(event):
                raise ValueError
            self._take(event)

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        self._is_broken |= self._size > MAX_READ_BYTES
        if self._is_broken:
            return
        self._line += data
        if b"\n" in data:
            *lines, self._line = self._line.split(b"\n")
            try:
                for line in lines:
                    self._read(line.removesuffix(b"\r"))
            except _UNREADABLE:
                self._is_broken = True

    def whole(self) -> bytes | None:
        """Returns the assembled reply, or None unless the stream came to its own end and all of it was understood."""
        self.feed(b"\n\n")
        try:
            return compact(self._reply) if self._has_ended and not self._is_broken else None
        except _UNREADABLE:
            return None
