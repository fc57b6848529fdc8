"""Asks a subject that is an HTTP endpoint or an OpenAI-compatible model."""

import json
from dataclasses import dataclass, field
from typing import Any

from evalledger_host.connectors.exchange import BUSY_STATUSES
from evalledger_host.connectors.outages import RETRY_SECONDS, TRANSIENT_CODES, OutageTracker, busy_error
from evalledger_host.gateway.calls import Headers, UpstreamCall, new_traceparent
from evalledger_host.gateway.failures import FailureTracker, GatewayError
from evalledger_host.gateway.listener import GatewayState
from evalledger_host.grants.upstreams import Upstream
from evalledger_host.pricing.provider_json import json_object
from evalledger_host.providers import OPENAI_COMPATIBLE_PATHS
from evalledger_host.retries import RetryPolicy
from evalledger_host.subjects.dispatcher import MAX_ANSWER_BYTES, SubjectFailedError, answer_too_large, as_text
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.workflow import SeparateSubject


@dataclass
class _BufferedReply:
    """Collects a forwarded reply in memory, in place of a sandbox's connection."""

    failures: FailureTracker
    status: int = 0
    body: bytearray = field(default_factory=bytearray)
    headers: dict[str, str] = field(default_factory=dict)
    is_answer: bool = False

    def has_hung_up(self) -> bool:
        return False

    def start(self, status: int, headers: Headers) -> None:
        self.status = status
        self.headers = {name.lower(): value for name, value in headers}

    async def write(self, data: bytes, is_last: bool) -> bool:
        self.body += data
        if len(self.body) > MAX_ANSWER_BYTES:
            raise answer_too_large(self.failures)
        return True


class _UnreachableError(SubjectFailedError):
    """The request never left this host, so it is safe to send again."""


class _BusyError(Exception):
    """The subject refused a request for a reason that waiting may end."""

    def __init__(self, reply: _BufferedReply, refusal: ExecutionError) -> None:
        self.reply = reply
        self.refusal = refusal


_WHILE_UNREACHABLE = RetryPolicy(_UnreachableError, pauses=(0.25, 1, 4))
_WHILE_BUSY = RetryPolicy(_BusyError, pauses=RETRY_SECONDS)


def _messages(question: Any, system_prompt: str | None) -> list[Any]:
    """Returns the chat messages for a question, which may itself be a list of messages."""
    is_chat = isinstance(question, list) and all(isinstance(turn, dict) and "role" in turn for turn in question)
    turns = question if is_chat and question else [{"role": "user", "content": as_text(question)}]
    return [{"role": "system", "content": system_prompt}, *turns] if system_prompt else turns


class EndpointSubject:
    """A subject that is asked over HTTP, through the gateway, so that its calls are metered."""

    def __init__(self, gateway: GatewayState, subject: SeparateSubject, upstream: Upstream) -> None:
        self._gateway = gateway
        self._subject = subject
        self._upstream = upstream
        self._outage = OutageTracker(gateway.failures.check)

    def _call(self, question: Any, trace: str) -> UpstreamCall:
        subject = self._subject
        target = (subject.url or "").removeprefix(self._upstream.url)
        request = {"input": question}
        if subject.model:
            path, mark, query = target.partition("?")
            base = path.rstrip("/") or OPENAI_COMPATIBLE_PATHS[self._upstream.api]
            target = f"{base}/chat/completions{mark}{query}"
            request = {"model": subject.model, "messages": _messages(question, subject.system_prompt)}
        headers = [("Content-Type", "application/json"), ("traceparent", new_traceparent(trace))]
        return UpstreamCall("subject", self._upstream, "POST", target, headers, json.dumps(request).encode(), trace)

    async def _forward(self, call: UpstreamCall) -> _BufferedReply:
        reply = _BufferedReply(self._gateway.failures)
        try:
            reply.is_answer = await self._gateway.forwarder.forward(call, reply)
        except GatewayError as refusal:
            self._gateway.failures.check()
            if refusal.was_never_sent:
                raise _UnreachableError(refusal.message) from None
            raise SubjectFailedError(refusal.message) from None
        return reply

    async def _send(self, call: UpstreamCall) -> _BufferedReply:
        """Sends the call until it reaches the subject. Raises `_BusyError` if the subject says to try later."""
        reply = await _WHILE_UNREACHABLE.call_async(lambda: self._forward(call), self._outage.wait)
        if reply.status not in BUSY_STATUSES:
            self._outage.record(None)
            return reply
        refusal = busy_error(reply.status, reply.headers, bytes(reply.body))
        self._outage.record(refusal)
        if refusal.code in TRANSIENT_CODES:
            raise _BusyError(reply, refusal)
        return reply

    async def _receive(self, call: UpstreamCall) -> _BufferedReply:
        """Returns the subject's reply, waiting while it is busy. Once one question has given up, no other waits."""
        answers_before = self._outage.answers
        await self._outage.wait()
        try:
            return await _WHILE_BUSY.call_async(lambda: self._send(call), self._outage.wait)
        except _BusyError as busy:
            if self._outage.answers == answers_before:
                self._outage.give_up(busy.refusal)
            return busy.reply

    async def __call__(self, question: Any, trace: str) -> Any:
        try:
            reply = await self._receive(self._call(question, trace))
        except ExecutionError as error:
            raise SubjectFailedError(error.message) from None
        text = reply.body.decode(errors="replace")
        if not 200 <= reply.status < 300:
            raise SubjectFailedError(f"the subject answered {reply.status}: {text[:500]}")
        if not reply.is_answer:
            raise SubjectFailedError(f"the subject answered with an error: {text[:500]}")
        match self._subject.model, json_object(reply.body):
            case (None, {"output": output}) | (str(), {"choices": [{"message": {"content": str(output)}}, *_]}):
                return output
            case (None, {"error": error}) if error:
                raise SubjectFailedError(f"the subject answered with an error: {text[:500]}")
            case (None, _):
                return text
        raise SubjectFailedError(f"the model's reply has no text: {text[:500]}")
