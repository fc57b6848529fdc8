"""Reads the JSON of a model provider's requests and replies, in which any field may be missing or of the wrong type."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_WRITTEN = ("choices", "output", "content", "candidates")
_ERROR_TYPES = ("error", "response.error", "response.failed")
# OpenRouter's and Together's, DeepSeek's, Z.ai's and vLLM's words for an answer that the server broke off.
_BROKEN_OFF = ("error", "insufficient_system_resource", "network_error", "abort")

# The terms on which a call is served, where they change its price, such as (("speed", "fast"),).
Terms = tuple[tuple[str, str], ...]

_ORDINARY_TERMS = ("", "auto", "default", "standard", "on_demand", "unspecified", "global", "not_available")
_TERM_NAMES = {
    "service_tier": "service_tier", "serviceTier": "service_tier", "speed": "speed", "inference_geo": "inference_geo",
}  # fmt: skip


def json_object(data: bytes | bytearray) -> dict[str, Any]:
    """Parses a JSON object. Returns an empty one for anything else."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


def object_at(document: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Returns the object under a key, or an empty one."""
    value = document.get(key)
    return value if isinstance(value, dict) else {}


def objects_at(document: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    """Returns the objects in the list under a key, or an empty list."""
    value = document.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def is_error(document: Mapping[str, Any]) -> bool:
    """Returns whether a reply, or an event of a stream, reports that the provider failed. A refusal is an answer."""
    if document.get("error") or document.get("type") in _ERROR_TYPES or document.get("object") == "error":
        return True
    choices = objects_at(document, "choices")
    is_broken_off = any(one.get("error") or one.get("finish_reason") in _BROKEN_OFF for one in choices)
    return is_broken_off or document.get("status") == "failed"


def written_bytes(document: Mapping[str, Any]) -> int | None:
    """Measures what a model wrote in a whole reply. Returns None for one that has neither an answer nor an error."""
    written = [document[key] for key in _WRITTEN if document.get(key)]
    if not written:
        return 0 if is_error(document) else None
    return len(json.dumps(written, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))


def terms_of(*documents: Mapping[str, Any]) -> Terms:
    """Returns the terms that are not the ordinary ones. A later document overrules an earlier."""
    stated = {
        name: document[key].lower()[:32]
        for document in documents
        for key, name in _TERM_NAMES.items()
        if isinstance(document.get(key), str)
    }
    return tuple(sorted((name, value) for name, value in stated.items() if value not in _ORDINARY_TERMS))
