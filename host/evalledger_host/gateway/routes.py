"""Lists the routes of each provider that a suite may call.

A provider's key can also train models, store files and create keys, and none of that is allowed.
"""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from evalledger_host.grants.upstreams import Upstream

# A follow-up reads, cancels or deletes a response, which was metered when it was made.
Metering = Literal["tokens", "free", "fee", "follow_up"]


class ProviderRoute(NamedTuple):
    """An allowed route, and how it is metered.

    `flavour` is the format in which its reply reports usage, and `writes` says whether it produces output tokens.
    `model` and `response` are those that its path names.
    """

    metering: Metering
    flavour: str = ""
    writes: bool = True
    model: str | None = None
    response: str | None = None


def _openai_routes(base: str) -> dict[str, ProviderRoute]:
    return {
        f"POST {base}(/chat)?/completions": ProviderRoute("tokens", "chat"),
        f"POST {base}/responses(/compact)?": ProviderRoute("tokens", "responses"),
        f"POST {base}/embeddings": ProviderRoute("tokens", "embeddings", writes=False),
        f"POST {base}/(moderations|responses/input_tokens)": ProviderRoute("free"),
        f"POST {base}/(images|audio)/[a-z]+": ProviderRoute("fee"),
        f"GET {base}/models(/.+)?": ProviderRoute("free"),
        f"(GET|DELETE) {base}/responses/(?P<response>[^/]+)": ProviderRoute("follow_up", "responses"),
        f"GET {base}/responses/(?P<response>[^/]+)/input_items": ProviderRoute("follow_up", "responses"),
        f"POST {base}/responses/(?P<response>[^/]+)/cancel": ProviderRoute("follow_up", "responses"),
    }


_OPENAI = _openai_routes("(/openai)?(/v1|/deployments/(?P<model>[^/]+))?")
_GOOGLE = "(/v1(alpha|beta)?)?"
_GEMINI_MODEL = f"POST {_GOOGLE}/models/(?P<model>[^/:]+)(:|%3[Aa])"
_PATTERNS = {
    "openai": _OPENAI,
    "azure": _OPENAI,
    "anthropic": {
        "POST (/v1)?/messages": ProviderRoute("tokens", "default"),
        "POST (/v1)?/messages/count_tokens": ProviderRoute("free"),
        "GET (/v1)?/models(/.+)?": ProviderRoute("free"),
    },
    "gemini": {
        f"{_GEMINI_MODEL}(generateContent|streamGenerateContent)": ProviderRoute("tokens", "gemini"),
        f"{_GEMINI_MODEL}(embedContent|batchEmbedContents)": ProviderRoute("tokens", "gemini", writes=False),
        f"{_GEMINI_MODEL}countTokens": ProviderRoute("free"),
        f"GET {_GOOGLE}/models(/[^/:]+)?": ProviderRoute("free"),
        **_openai_routes(f"{_GOOGLE}/openai"),
    },
}
_MODEL_ROUTES = {api: [(re.compile(text), route) for text, route in known.items()] for api, known in _PATTERNS.items()}
# Each is a way out of the upstream's base path at some server.
_ESCAPE = re.compile(r"(^|[/\\])\.\.([/\\;]|$)|%2e|%2f|%5c", re.IGNORECASE)


def route_of(upstream: Upstream, method: str, target: str) -> ProviderRoute | None:
    """Returns the route of a call, or None if it is not allowed.

    `target` is what follows the upstream's URL, as it was sent.
    """
    path = target.partition("?")[0]
    if path[:1] not in ("", "/") or _ESCAPE.search(unquote(path)) or method in ("TRACE", "CONNECT"):
        return None
    if upstream.api == "http":
        return ProviderRoute("fee")
    for pattern, route in _MODEL_ROUTES[upstream.api]:
        if found := pattern.fullmatch(f"{method} {path}"):
            named = {name: unquote(text) for name, text in found.groupdict().items() if text}
            if any("/" in text for text in named.values()):
                return None
            return route._replace(model=named.get("model"), response=named.get("response"))
    return None
