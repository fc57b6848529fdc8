"""Calls a judge's model at an OpenAI-compatible endpoint, Azure OpenAI or Anthropic's API, and prices the call."""

from fractions import Fraction
from typing import Any

from evalledger_host.connectors.endpoints import endpoint_of
from evalledger_host.connectors.exchange import NotRunError, exchange
from evalledger_host.connectors.http import GuardedClient, IncompleteResponseError
from evalledger_host.connectors.request_formats import RequestFormat
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.pricing.charges import Charge
from evalledger_host.pricing.estimates import ROUTED_MULTIPLE, max_output_tokens
from evalledger_host.pricing.prices import Prices
from evalledger_kernel.canonical import decimal_text, parse_finite
from evalledger_kernel.grading.judges import Question
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evaluators import MAX_RESPONSE_BYTES

_QUOTED_CHARS = 2_000
_NOT_RUN_STATUSES = (400, 402, 404, 413, 422)


class ModelClient:
    """A client for one judge's model.

    Making one raises `NotRunError` if this host lacks the model's address or key. `request_format` is the format for
    the next request.
    """

    def __init__(self, name: str, host_env: HostEnvironment) -> None:
        self._endpoint = endpoint_of(name, host_env)
        self._prices = Prices(host_env.config.prices)
        self._name = name
        self._upstream = self._endpoint.upstream
        self.secret = self._upstream.secret
        self.request_format = RequestFormat.first_for(self._endpoint)
        self._client = GuardedClient()

    def body(self, request_format: RequestFormat, question: Question, max_tokens: int) -> bytes:
        return compact(request_format.request(self._upstream.name, question, max_tokens))

    def max_cost(self, size: int, max_tokens: int) -> str | None:
        """Returns the most USD that a request of `size` bytes can cost, or None if the model has no price.

        No token is shorter than a byte, so the size bounds the input tokens.
        """
        names = (self._name, self._upstream.name)
        rate = self._prices.rate(self._upstream, *names)
        if rate is None:
            return None
        usd = rate.cost(size, max_output_tokens(self._upstream.name, rate, max_tokens))
        if self._prices.is_routed(self._upstream, *names):
            usd *= ROUTED_MULTIPLE
        return decimal_text(Fraction(usd))

    def charge(self, reply: Any) -> Charge:
        """Prices a reply at the rate that was reserved for it.

        Only an Azure deployment is priced by the model that its reply names.
        """
        names = (self._name, self._upstream.name)
        configured = [name for name in names if self._prices.is_configured(name)]
        listed = [name for name in names if self._prices.rate(self._upstream, name)]
        asked_for = [*configured, *listed, self._upstream.name][0]
        known = reply if isinstance(reply, dict) else {}
        if configured or self._upstream.api != "azure":
            known = known | {"model": asked_for}
        flavour = "default" if self._upstream.api == "anthropic" else "chat"
        return self._prices.charge(self._upstream, flavour, asked_for, known)

    def _failure(self, request_format: RequestFormat, status: int, text: str) -> ExecutionError:
        """Returns the error for a failed response, and switches to a plainer format if this one was refused."""
        message = f"the endpoint answered {status}: {text[:_QUOTED_CHARS]}"
        if status not in _NOT_RUN_STATUSES:
            return ExecutionError("model_failed", message)
        plainer = request_format.fallback_for(text)
        if plainer is None:
            return NotRunError("model_failed", message)
        if self.request_format == request_format:  # Otherwise another call has learnt this already.
            self.request_format = plainer
        return NotRunError("form_refused", message)

    async def ask(self, request_format: RequestFormat, body: bytes, timeout_ms: int) -> Any:
        """Sends a request once, and returns the model's reply as parsed JSON."""
        try:
            async with exchange(MAX_RESPONSE_BYTES, timeout_ms) as sent:
                status, reply = await self._client.post(sent, self._endpoint.url, self._endpoint.headers, body)
        except IncompleteResponseError:
            raise ExecutionError("connection_lost", "the connection broke before the model had answered") from None
        if not 200 <= status < 300:
            raise self._failure(request_format, status, reply.decode(errors="replace"))
        try:
            return parse_finite(reply)
        except (ValueError, RecursionError):
            raise ExecutionError("invalid_verdict", "the endpoint's reply is not JSON") from None

    async def aclose(self) -> None:
        await self._client.aclose()
