"""A judge's model: behind an OpenAI-compatible endpoint, Azure OpenAI or Anthropic's own API."""

from fractions import Fraction
from typing import Any

from evalledger_host.connectors.endpoints import endpoint_of
from evalledger_host.connectors.exchange import NotRunError, exchange
from evalledger_host.connectors.forms import Form
from evalledger_host.connectors.http import GuardedClient, IncompleteResponseError
from evalledger_host.grants.config import Authority
from evalledger_host.pricing.charges import Charge
from evalledger_host.pricing.estimates import ROUTED_MULTIPLE, most_output
from evalledger_host.pricing.prices import Prices
from evalledger_kernel.canonical import decimal_text, parse_finite
from evalledger_kernel.grading.judges import Question
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evaluators import MAX_RESPONSE_BYTES

_QUOTED_CHARS = 2_000
_TURNED_AWAY = (400, 402, 404, 413, 422)


class Model:
    """Raises `NotRunError` if this host lacks its address or its key. `form` is the one to ask in next."""

    def __init__(self, name: str, authority: Authority) -> None:
        self._endpoint, self._prices = endpoint_of(name, authority), Prices(authority.config.prices)
        self._name, self._upstream = name, self._endpoint.upstream
        self.secret, self.form = self._upstream.secret, Form.first_for(self._endpoint)
        self._client = GuardedClient()

    def body(self, form: Form, question: Question, max_tokens: int) -> bytes:
        return compact(form.request(self._upstream.name, question, max_tokens))

    def ceiling(self, size: int, max_tokens: int) -> str | None:
        """The most that a request of `size` bytes can cost, since no token is shorter than a byte."""
        names = (self._name, self._upstream.name)
        rate = self._prices.rate(self._upstream, *names)
        if rate is None:
            return None
        usd = rate.cost(size, most_output(self._upstream.name, rate, max_tokens))
        if self._prices.is_routed(self._upstream, *names):
            usd *= ROUTED_MULTIPLE
        return decimal_text(Fraction(usd))

    def charge(self, reply: Any) -> Charge:
        """At the price that was reserved. Only an Azure deployment is priced by the model that its reply names."""
        names = (self._name, self._upstream.name)
        configured = [name for name in names if self._prices.is_configured(name)]
        listed = [name for name in names if self._prices.rate(self._upstream, name)]
        asked_for = [*configured, *listed, self._upstream.name][0]
        known = reply if isinstance(reply, dict) else {}
        if configured or self._upstream.api != "azure":
            known = known | {"model": asked_for}
        flavour = "default" if self._upstream.api == "anthropic" else "chat"
        return self._prices.charge(self._upstream, flavour, asked_for, known)

    def _failure(self, form: Form, status: int, text: str) -> ExecutionError:
        words = f"the endpoint answered {status}: {text[:_QUOTED_CHARS]}"
        if status not in _TURNED_AWAY:
            return ExecutionError("model_failed", words)
        plainer = form.after(text)
        if plainer is None:
            return NotRunError("model_failed", words)
        if self.form == form:  # Otherwise another call has learnt this already.
            self.form = plainer
        return NotRunError("form_refused", words)

    async def ask(self, form: Form, body: bytes, timeout_ms: int) -> Any:
        try:
            async with exchange(MAX_RESPONSE_BYTES, timeout_ms) as sent:
                status, reply = await self._client.post(sent, self._endpoint.url, self._endpoint.headers, body)
        except IncompleteResponseError:
            raise ExecutionError("connection_lost", "the connection broke before the model had answered") from None
        if not 200 <= status < 300:
            raise self._failure(form, status, reply.decode(errors="replace"))
        try:
            return parse_finite(reply)
        except (ValueError, RecursionError):
            raise ExecutionError("invalid_verdict", "the endpoint's reply is not JSON") from None

    async def aclose(self) -> None:
        await self._client.aclose()
