"""Which calls a handle is good for. A model provider's key can also train, store and mint keys; none of that passes."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from evalledger_host.grants.upstreams import Upstream

Metering = Literal["tokens", "free", "fee"]


class Route(NamedTuple):
    """`flavour` is the form in which its reply reports usage."""

    metering: Metering
    flavour: str = ""


_MODEL_ROUTES = {
    "openai": {
        "POST (/chat)?/completions": Route("tokens", "chat"),
        "POST /responses": Route("tokens", "responses"),
        "POST /embeddings": Route("tokens", "embeddings"),
        "POST /(moderations|responses/input_tokens)": Route("free"),
        "POST /(images|audio)/[a-z]+": Route("fee"),
        "GET /models(/.+)?": Route("free"),
    },
    "anthropic": {
        "POST (/v1)?/messages": Route("tokens", "default"),
        "POST (/v1)?/messages/count_tokens": Route("free"),
        "GET (/v1)?/models(/.+)?": Route("free"),
    },
}
# Each is a way out of the upstream's base path at some server.
_ESCAPE = re.compile(r"(^|[/\\])\.\.([/\\;]|$)|%2e|%2f|%5c", re.IGNORECASE)


def route_of(upstream: Upstream, method: str, target: str) -> Route | None:
    """`target` is what follows the upstream's URL, as it was sent."""
    path = target.partition("?")[0]
    if path[:1] not in ("", "/") or _ESCAPE.search(unquote(path)) or method in ("TRACE", "CONNECT"):
        return None
    if upstream.api == "http":
        return Route("fee")
    known = _MODEL_ROUTES[upstream.api]
    return next((known[pattern] for pattern in known if re.fullmatch(pattern, f"{method} {path}")), None)
