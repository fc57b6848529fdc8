"""Builds a judge's request in the format that its endpoint accepts, falling back to a plainer one after a refusal.

Every format has the schema in its system prompt, and every reply is checked against it, so a plainer format loosens
nothing.
"""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

from evalledger_host.connectors.endpoints import ModelEndpoint
from evalledger_kernel.grading.judges import Question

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
