"""Calls a judge's model at an OpenAI-compatible endpoint, Azure OpenAI or Anthropic's API, and prices the call.

If the endpoint refuses a request's format, a plainer one is tried. Every format has the schema in its system prompt,
and every reply is checked against it, so a plainer format loosens nothing.
"""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

from evalledger_host.connectors.endpoints import ModelEndpoint, endpoint_of
from evalledger_host.connectors.exchange import NotRunError, exchange
from evalledger_host.connectors.http import GuardedClient, IncompleteResponseError
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.pricing.charges import Charge, usd_text
from evalledger_host.pricing.estimates import ROUTED_MULTIPLE, max_output_tokens
from evalledger_host.pricing.prices import Prices
from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.judges import Question
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evaluators import MAX_RESPONSE_BYTES

_QUOTED_CHARS = 2_000
_NOT_RUN_STATUSES = (400, 402, 404, 413, 422)
_ABOUT_THE_FORMAT = re.compile(
    r"(response|output)[ _.-]?(format|config|schema|mime)|json[ _-]?(schema|object|mode)|structured[ _-]?output", re.I
)
_NOT_KNOWN = re.compile(
    r"unsupported|not support|unrecogni[sz]ed|unknown|unexpected|extra[ _]|not (permitted|allowed)|instead", re.I
)


@dataclass(frozen=True)
class RequestFormat:
    """How to ask a model for structured output, and what to call the limit on its tokens.

    The first of `formats` and of `limit_names` is in use, and the rest are left to try.
    """

    api: str
    formats: tuple[str, ...]
    limit_names: tuple[str, ...]

    @classmethod
    def first_for(cls, endpoint: ModelEndpoint) -> Self:
        """Returns the format to try first at an endpoint."""
        if endpoint.upstream.api == "anthropic":
            return cls("anthropic", ("json_schema", "text"), ("max_tokens",))
        # Reasoning models refuse the older name. Many other servers ignore the newer, and would write with no limit.
        names = ("max_tokens", "max_completion_tokens")
        accepts_newer_name = endpoint.upstream.api == "azure" or endpoint.url.startswith("https://api.openai.com/")
        return cls("openai", ("json_schema", "json_object", "text"), names[::-1] if accepts_newer_name else names)

    def fallback_for(self, refusal: str) -> Self | None:
        """Returns the format to try next, if the endpoint's error message objects to this one."""
        if len(self.formats) > 1 and _ABOUT_THE_FORMAT.search(refusal):
            return replace(self, formats=self.formats[1:])
        if len(self.limit_names) > 1 and self.limit_names[0] in refusal and _NOT_KNOWN.search(refusal):
            return replace(self, limit_names=self.limit_names[1:])
        return None

    def request(self, model: str, question: Question, max_tokens: int) -> dict[str, Any]:
        """Returns the JSON body that asks a model the question."""
        user_message = {"role": "user", "content": question.prompt}
        request: dict[str, Any] = {"model": model}
        if self.api == "anthropic":
            request |= {"system": question.system, "messages": [user_message]}
            if self.formats[0] == "json_schema":
                request["output_config"] = {"format": {"type": "json_schema", "schema": question.schema}}
        else:
            request["messages"] = [{"role": "system", "content": question.system}, user_message]
            if self.formats[0] == "json_schema":
                named = {"name": "verdict", "strict": True, "schema": question.schema}
                request["response_format"] = {"type": "json_schema", "json_schema": named}
            elif self.formats[0] == "json_object":
                request["response_format"] = {"type": "json_object"}
        return request | {self.limit_names[0]: max_tokens}


class ModelClient:
    """A client for one judge's model.

    Making one raises `NotRunError` if this host lacks the model's address or key. `request_format` is the format for
    the next request.
    """

    def __init__(self, name: str, host_env: HostEnvironment) -> None:
        self._endpoint = endpoint_of(name, host_env)
        self._prices = Prices(host_env.config.prices)
        self._upstream = self._endpoint.upstream
        self._names = (name, self._upstream.name)
        self.secret = self._upstream.secret
        self.request_format = RequestFormat.first_for(self._endpoint)
        self._client = GuardedClient()

    def body(self, request_format: RequestFormat, question: Question, max_tokens: int) -> bytes:
        return compact(request_format.request(self._upstream.name, question, max_tokens))

    def max_cost(self, size: int, max_tokens: int) -> str | None:
        """Returns the most USD that a request of `size` bytes can cost, or None if the model has no price.

        No token is shorter than a byte, so the size bounds the input tokens.
        """
        rate = self._prices.rate(self._upstream, *self._names)
        if rate is None:
            return None
        usd = rate.cost(size, max_output_tokens(self._upstream.name, rate, max_tokens))
        if self._prices.is_routed(self._upstream, *self._names):
            usd *= ROUTED_MULTIPLE
        return usd_text(usd)

    def charge(self, reply: Any) -> Charge:
        """Prices a reply at the rate that was reserved for it.

        Only an Azure deployment is priced by the model that its reply names.
        """
        configured = [name for name in self._names if self._prices.is_configured(name)]
        listed = [name for name in self._names if self._prices.rate(self._upstream, name)]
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
