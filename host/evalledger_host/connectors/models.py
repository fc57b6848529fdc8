"""A judge's model, behind any OpenAI-compatible endpoint."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import httpx2

from evalledger_host.connectors.credentials import model_upstream
from evalledger_host.connectors.exchange import NotRunError, exchange
from evalledger_host.connectors.http import guarded_client
from evalledger_host.gateway.meter import Charge
from evalledger_host.gateway.prices import Prices
from evalledger_host.grants.config import Authority
from evalledger_host.grants.providers import PROVIDERS
from evalledger_kernel.canonical import decimal_text, parse_finite
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evaluators import MAX_RESPONSE_BYTES

_QUOTED_CHARS = 2_000


class Model:
    """Raises `NotRunError` if this host lacks its address or its key."""

    def __init__(self, name: str, authority: Authority) -> None:
        self._upstream, self._prices = model_upstream(name, authority), Prices(authority.config.prices)
        self._name, self.secret = name, self._upstream.secret
        self._client = guarded_client(self._upstream.credential)

    def body(self, request: Mapping[str, Any], max_tokens: int) -> bytes:
        # OpenAI's own reasoning models refuse the older name, which is the only one that many other servers know.
        limit = "max_completion_tokens" if self._upstream.url == PROVIDERS["OPENAI_API_KEY"].url else "max_tokens"
        return compact({"model": self._upstream.name, **request, limit: max_tokens})

    def ceiling(self, size: int, max_tokens: int) -> str | None:
        """The most that a request of `size` bytes can cost, since no token is shorter than a byte."""
        rate = self._prices.rate(self._upstream, self._name, self._upstream.name)
        return decimal_text(Fraction(rate.cost(size, max_tokens))) if rate else None

    def charge(self, reply: Any) -> Charge:
        """At the price that was reserved, whatever the reply calls its model."""
        asked_for = self._name if self._prices.is_configured(self._name) else self._upstream.name
        known = reply | {"model": asked_for} if isinstance(reply, dict) else {}
        return self._prices.charge(self._upstream, "chat", asked_for, known)

    async def ask(self, body: bytes, timeout_ms: int) -> Any:
        url, headers = f"{self._upstream.url}/chat/completions", {"Content-Type": "application/json"}
        try:
            async with exchange(MAX_RESPONSE_BYTES, timeout_ms):
                response = await self._client.post(url, content=body, headers=headers)
        except httpx2.HTTPError:
            raise ExecutionError("connection_lost", "the connection broke before the model had answered") from None
        if not response.is_success:
            family = NotRunError if response.status_code in (400, 402, 404, 413, 422) else ExecutionError
            raise family(
                "model_failed", f"the endpoint answered {response.status_code}: {response.text[:_QUOTED_CHARS]}"
            )
        try:
            return parse_finite(response.content)
        except (ValueError, RecursionError):
            raise ExecutionError("invalid_verdict", "the endpoint's reply is not JSON") from None

    async def aclose(self) -> None:
        await self._client.aclose()
