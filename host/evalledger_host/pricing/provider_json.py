"""Reads the JSON of a model provider's requests and replies, in which any field may be missing or of the wrong type."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_WRITTEN = ("choices", "output", "content", "candidates")
_ERROR_TYPES = ("error", "response.error", "response.failed")
# OpenRouter's and Together's, DeepSeek's, Z.ai's and vLLM's words for an answer that the server broke off.
_BROKEN_OFF = ("error", "insufficient_system_resource", "network_error", "abort")


def json_object(data: bytes | bytearray) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


def object_at(document: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = document.get(key)
    return value if isinstance(value, dict) else {}


def objects_at(document: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    value = document.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def is_error(document: Mapping[str, Any]) -> bool:
    """Tells whether a reply, or an event of a stream, reports that the provider failed. A refusal is an answer."""
    if document.get("error") or document.get("type") in _ERROR_TYPES or document.get("object") == "error":
        return True
    choices = objects_at(document, "choices")
    is_broken_off = any(one.get("error") or one.get("finish_reason") in _BROKEN_OFF for one in choices)
    return is_broken_off or document.get("status") == "failed"


def written_bytes(document: Mapping[str, Any]) -> int | None:
    """Measures what a model wrote in a whole reply. Gives None for one that has neither an answer nor an error."""
    written = [document[key] for key in _WRITTEN if document.get(key)]
    if not written:
        return 0 if is_error(document) else None
    return len(json.dumps(written, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
