"""Reads from a request to a model how many tokens and tool uses it allows."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from evalledger_host.pricing.provider_json import Terms, object_at, objects_at, terms_of
from evalledger_host.results.common.native import whole_number

# What a provider puts around the messages, and what it adds to explain tools.
_FRAME_TOKENS, _TOOL_TOKENS = 128, 4_096
# GPT-4o mini counts the most for one image, at about 48,000.
_IMAGE_TOKENS = 50_000
_TOOL_USES = 20

# A body with none of these has no media. Plain searches are several times quicker than one pattern.
_MEDIA_HINTS = (
    b"image",
    b"file",
    b"document",
    b"audio",
    b"video",
    b"inline",
    b"item_reference",
    b"encrypted_",
    b'"id"',
)
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_UNMEASURED_KINDS = (
    "file", "input_file", "document", "document_url", "input_audio", "audio_url", "video_url", "item_reference",
    "compaction", "container_upload",
)  # fmt: skip
_STORED_INPUT = ("previous_response_id", "conversation", "cachedContent", "cached_content", "container")
_CALLERS_TOOLS = re.compile(r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|computer|memory)\w*")
_SEARCHES = re.compile(r"-search-|:online$")
_SEARCH_SETTINGS = ("web_search_options", "search_parameters", "plugins")
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
_REASONING_LIMITS = ("budget_tokens", "max_tokens", "thinkingBudget", "thinking_budget")
_CHOICES = ("n", "best_of", "candidateCount", "candidate_count")


@dataclass(frozen=True)
class RequestLimits:
    """The usage that a request allows. None is a limit that it does not state.

    `has_unseen_input` if it names input that only the provider can measure, such as a file or an earlier response.
    `has_unlimited_tool` if nothing limits the uses of a provider's own tool, so that `tool_uses` is a guess.
    """

    models: tuple[str, ...]
    terms: Terms
    input_tokens: int
    has_unseen_input: bool
    output_tokens: int | None
    reasoning_tokens: int | None
    choices: int
    tool_uses: int
    has_unlimited_tool: bool
    rounds: int


def _largest(document: Mapping[str, Any], names: tuple[str, ...]) -> int | None:
    stated = [whole_number(document[name]) for name in names if name in document]
    return max((count for count in stated if count is not None), default=None)


def _objects_in(value: object) -> Iterator[dict[str, Any]]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting.extend(item.values())
        elif isinstance(item, list):
            waiting.extend(item)


def _media(request: Mapping[str, Any]) -> tuple[int, bool]:
    """Returns the tokens that its images count for beyond their bytes, and whether it has other media."""
    tokens, has_unseen_input = 0, False
    for item in _objects_in([value for name, value in request.items() if name != "tools"]):
        kind, media_type = item.get("type"), item.get("mimeType") or item.get("mime_type")
        if kind in _IMAGES or str(media_type).startswith("image/"):
            texts = [value for one in _objects_in(item) for value in one.values() if isinstance(value, str)]
            tokens += _IMAGE_TOKENS - max(map(len, texts))
        elif kind in _UNMEASURED_KINDS or media_type or item.keys() & {"fileUri", "file_uri"} or item.keys() == {"id"}:
            has_unseen_input = True
    return tokens, has_unseen_input


def _tool_uses(request: Mapping[str, Any]) -> tuple[int, bool]:
    """Returns how often the provider may run tools of its own, and whether one of them has no limit."""
    is_search_model = _SEARCHES.search(str(request.get("model")))
    uses = _TOOL_USES if is_search_model or any(name in request for name in _SEARCH_SETTINGS) else 0
    has_unlimited_tool = False
    for tool in objects_at(request, "tools"):
        if "type" in tool:
            is_the_callers = bool(_CALLERS_TOOLS.fullmatch(str(tool["type"])))
        else:  # Anthropic's function, or Gemini's.
            is_the_callers = "name" in tool or tool.keys() <= {"functionDeclarations", "function_declarations"}
        if not is_the_callers:
            limit = whole_number(tool.get("max_uses")) or whole_number(request.get("max_tool_calls"))
            uses += limit or _TOOL_USES
            has_unlimited_tool |= not limit
    return uses, has_unlimited_tool


def read_limits(model: object, request: Mapping[str, Any], body: bytes, has_output: bool) -> RequestLimits:
    """Returns what a parsed request allows.

    No token of text is shorter than a byte, so the body's size bounds the input. `has_output` is false for a route that
    writes no tokens, such as embeddings.
    """
    settings = object_at(request, "generationConfig") or object_at(request, "generation_config") or request
    reasoning: dict[str, Any] = {}
    for name in ("thinking", "reasoning", "thinkingConfig", "thinking_config"):
        reasoning |= object_at(settings, name)
    image_tokens, has_media = _media(request) if any(hint in body for hint in _MEDIA_HINTS) else (0, False)
    tool_uses, has_unlimited_tool = _tool_uses(request)
    prompt, others = request.get("prompt"), request.get("models")
    models = [model, *(others if isinstance(others, list) else ())]
    models += [one.get("model") for name in ("fallbacks", "tools") for one in objects_at(request, name)]
    is_stored = isinstance(prompt, dict) or any(map(request.get, _STORED_INPUT))
    prompts = len(prompt) if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else 1
    return RequestLimits(
        models=tuple(name[:256].removeprefix("models/") for name in models if isinstance(name, str)) or ("",),
        terms=terms_of(request),
        input_tokens=len(body) + image_tokens + (_TOOL_TOKENS if request.get("tools") else _FRAME_TOKENS),
        has_unseen_input=has_media or is_stored or tool_uses > 0,
        output_tokens=(_largest(settings, _OUTPUT_LIMITS) or None) if has_output else 0,
        reasoning_tokens=_largest(reasoning, _REASONING_LIMITS) if has_output else 0,
        choices=(_largest(settings, _CHOICES) or 1) * prompts,
        tool_uses=tool_uses,
        has_unlimited_tool=has_unlimited_tool,
        rounds=2 if request.get("context_management") else 1,  # A compaction is a call within the call.
    )
