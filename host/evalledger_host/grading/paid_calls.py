"""Makes the paid call of a judge or a validator, and never pays for it twice.

A call starts only once its permit is in the log, and its result is saved before anything reads it. So the log alone
says, after any crash, whether to call, to read, or to give the call up as unknown.
"""

import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.connectors.outages import RETRY_SECONDS, TRANSIENT_CODES, OutageTracker
from evalledger_host.connectors.redaction import redacted
from evalledger_host.grading.pass_context import PassContext
from evalledger_host.grading.pass_writer import SETTINGS_CHANGED, NoPermitError, SourceGoneError
from evalledger_host.pricing.charges import Charge, usd_text
from evalledger_host.recording.recorder import new_salt
from evalledger_host.retries import FailedTry, RetryPolicy
from evalledger_kernel.canonical import digest, hash_of, parse_finite
from evalledger_kernel.events import grading_settings
from evalledger_kernel.events.executions import MAX_CALLS, ExecutionProgress
from evalledger_kernel.grading import capture
from evalledger_kernel.grading.context import AnswerContext
from evalledger_kernel.grading.judges import question_of
from evalledger_kernel.grading.validators import map_arguments, payload_of
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evaluators import Evaluator, Judge, ScoreDefinition, ToolRule, ToolValidator
from evalledger_schemas.evidence import Span, SpanReference
from evalledger_schemas.passes import PaidCallFinished, PaidCallStarted, PaidOutcome

# A server that this grading pass has never reached more likely has a wrong address than an outage.
_PAUSES_UNREACHED = 5
_NOT_CAPTURED = capture.CapturedText(None, False)
_WORKER_LOST = "its worker was lost during the call, which may have run and is not made again"


@dataclass(frozen=True)
class PreparedRequest:
    """A request that is ready to send.

    `settings` is the head of the team's settings that it follows. Without `meter`, it costs what it reserves.
    """

    settings: int
    arguments: bytes
    reserved_usd: str | None
    secret: str
    redacted: list[str]
    send: Callable[[], Awaitable[Any]]
    meter: Callable[[Any], Charge] | None = None


@lru_cache(maxsize=64)
def _schema_hash(text: bytes) -> str:
    return hash_of(parse_finite(text))


async def _validator_request(
    pass_context: PassContext, validator: ToolValidator, context: AnswerContext
) -> PreparedRequest:
    resource = validator.tool_resource_id
    connector, _, name = resource.removeprefix("tool:").partition("/")
    connection = pass_context.connection(connector)
    tool = (await connection.tools()).get(name)
    if tool is None:
        raise ExecutionError("tool_missing", f"connector `{connector}` no longer lists `{name}`")
    try:
        live = _schema_hash(compact(tool.input_schema))
    except (ValueError, RecursionError):
        live = "one that has no RFC 8785 form"
    if live != validator.schema_hash:
        raise ExecutionError("schema_drift", f"the tool's schema is now {live}, not {validator.schema_hash}")
    team = pass_context.team
    rule = team.rules.rules.get(resource) or ToolRule()
    registered = team.settings.tools.get(resource)
    arguments = map_arguments(validator, context, tool.input_schema, rule.arguments)

    async def send() -> Any:
        return payload_of(await connection.call(tool, arguments, validator.max_response_bytes, validator.timeout_ms))

    fee = registered.fee_usd if registered else None
    return PreparedRequest(team.head, compact(arguments), fee, connection.secret, rule.redact, send)


def _judge_request(
    pass_context: PassContext, judge: Judge, score: ScoreDefinition, context: AnswerContext
) -> PreparedRequest:
    model = pass_context.model(judge.model)
    request_format = model.request_format
    body = model.body(request_format, question_of(judge, score, context), judge.max_output_tokens)
    max_cost = model.max_cost(len(body), judge.max_output_tokens)
    send = partial(model.ask, request_format, body, judge.timeout_ms)
    return PreparedRequest(pass_context.team.head, body, max_cost, model.secret, [], send, model.charge)


async def _prepare(pass_context: PassContext, evaluator: Evaluator, context: AnswerContext) -> PreparedRequest:
    """Returns the request that an evaluator makes about one answer. Preparing it costs nothing."""
    if evaluator.judge:
        return _judge_request(pass_context, evaluator.judge, evaluator.score, context)
    assert evaluator.tool_validator
    return await _validator_request(pass_context, evaluator.tool_validator, context)


class SavedCall(NamedTuple):
    """A finished call's span, as a model and as the bytes that were stored."""

    span: Span
    text: bytes
    finished_at: str


class _Backoff:
    """Chooses the pauses between the tries of one call, and gives the server up if it answered no one meanwhile."""

    def __init__(self, outage: OutageTracker) -> None:
        self._outage = outage
        self._pauses_taken = 0
        self._answers_before = outage.answers

    def pause_after(self, failed: FailedTry[NotRunError]) -> float | None:
        """Returns the seconds to wait before the next try, or None if there is to be none."""
        outage, error = self._outage, failed.error
        if error.code == "form_refused":  # The next try asks in a plainer format.
            return 0
        # A server that answers others, and says when to come back, is only setting the pace.
        is_paced = error.retry_after is not None and outage.answers > self._answers_before
        if self._pauses_taken == 0 or is_paced:
            self._pauses_taken = 0
            self._answers_before = outage.answers
        schedule = RETRY_SECONDS if outage.was_reached else RETRY_SECONDS[:_PAUSES_UNREACHED]
        if self._pauses_taken >= len(schedule):
            if outage.answers == self._answers_before:
                outage.give_up(error)
            return None
        self._pauses_taken += 1
        return schedule[self._pauses_taken - 1]


@dataclass
class PaidCall:
    """The paid call of one execution, with its retries. `step` is how far the log says that it has come."""

    pass_context: PassContext
    row: int
    stage: int
    step: ExecutionProgress

    def __post_init__(self) -> None:
        self._version = self.pass_context.plan.stages[self.stage].evaluator
        self._is_own_call = False
        self._outage = self.pass_context.outages[self._version.resource]

    @property
    def _reserves_a_maximum(self) -> bool:
        """Whether the reservation is a judge's worst case, most of which is released afterwards."""
        return self._version.kind == "judge" and self.step.reserved_usd is not None

    def _finished_event(self, outcome: PaidOutcome, code: str | None, **known: Any) -> PaidCallFinished:
        assert self._version.resource
        fee = self.step.reserved_usd if self._version.kind == "tool_validator" else None
        fields: dict[str, Any] = dict.fromkeys(("input_tokens", "output_tokens", "duration_ms", "result"))
        fields |= {"cost_usd": "0" if outcome == "not_run" else fee, **known}
        return PaidCallFinished(
            row=self.row,
            stage=self.stage,
            call=self.step.calls,
            resource=self._version.resource,
            reserved_usd=self.step.reserved_usd,
            outcome=outcome,
            code=code,
            **fields,
        )

    async def _finish(self, body: PaidCallFinished, *documents: bytes) -> None:
        await self.pass_context.writer.record(body, documents=documents)
        if self._reserves_a_maximum and self._is_own_call:
            self.pass_context.reservations.settle()
        self.step = self.step.model_copy(update={"outcome": body.outcome, "code": body.code, "result": body.result})

    async def recover(self) -> None:
        """Records a call that an earlier worker left under way as unknown, and raises for any unknown call.

        It must come before anything else, even in a grading pass that is cancelled.
        """
        if self.step.is_calling:
            await self._finish(self._finished_event("unknown", "outcome_unknown"))
        if self.step.outcome == "unknown":
            raise ExecutionError("outcome_unknown", _WORKER_LOST)

    async def saved_call(self, context: AnswerContext, dependencies: list[SpanReference]) -> SavedCall:
        """Returns the call's result, from the ledger if it was saved and otherwise by making the call."""
        step = self.step
        if step.result and step.finished_at:
            span, found = await self.pass_context.read(Span, step.result)
            return SavedCall(span, (found.text or "").encode(), step.finished_at)
        if step.calls and not (step.outcome == "not_run" and self._may_retry(step.code)):
            raise ExecutionError(step.code or "outcome_unknown", "the call failed, and its worker was then lost")
        return await self._call_with_retries(context, dependencies)

    def _may_retry(self, code: str | None) -> bool:
        """Returns whether another call may follow one that did not run. A sample does not wait for its server."""
        is_transient = code in TRANSIENT_CODES and not self.pass_context.plan.sample
        return (is_transient or code == "form_refused") and self.step.calls < MAX_CALLS

    async def _call_with_retries(self, context: AnswerContext, dependencies: list[SpanReference]) -> SavedCall:
        """Makes the call, and retries after each transient refusal.

        While it waits, it holds neither funds nor a slot.
        """
        policy = RetryPolicy(NotRunError, _Backoff(self._outage).pause_after, lambda error: self._may_retry(error.code))
        return await policy.call_async(lambda: self._call_once(context, dependencies), self._outage.wait)

    async def _get_permit(self, context: AnswerContext) -> tuple[PreparedRequest, PaidCallStarted]:
        """Prepares the request, and records the permit that reserves its funds."""
        assert self._version.resource
        while True:
            self.pass_context.raise_if_halted()
            request = await _prepare(self.pass_context, self.pass_context.evaluators[self.stage], context)
            permit = PaidCallStarted(
                row=self.row,
                stage=self.stage,
                call=self.step.calls + 1,
                resource=self._version.resource,
                reserved_usd=request.reserved_usd,
                settings=request.settings or 1,
                trace=secrets.token_hex(16),
                span=secrets.token_hex(8),
            )
            self.pass_context.raise_if_halted()
            since = self.pass_context.reservations.settled
            try:
                await self.pass_context.writer.record(permit)
            except NoPermitError as refusal:
                if refusal.code == "funds_exhausted" and await self.pass_context.reservations.wait_for_release(since):
                    continue
                if refusal.code != SETTINGS_CHANGED:
                    raise ExecutionError(refusal.code, grading_settings.remedy(refusal.code, self._version)) from None
                await self.pass_context.reload_settings()
            else:
                self.step = ExecutionProgress(calls=permit.call, reserved_usd=permit.reserved_usd)
                self._is_own_call = True
                if self._reserves_a_maximum:
                    self.pass_context.reservations.held += 1
                return request, permit

    async def _call_once(self, context: AnswerContext, dependencies: list[SpanReference]) -> SavedCall:
        """Gets a permit, sends the request, and saves its span and its cost."""
        # The permit is asked for only once the call can go, so that none outlasts a withdrawal.
        async with self.pass_context.slot(self._outage):
            try:
                request, permit = await self._get_permit(context)
            except NotRunError as error:
                self._outage.record(error)
                raise
            is_full = self.pass_context.team.settings.execution_capture == "full"
            started_at = self.pass_context.clock()
            start = time.monotonic()
            payload = failure = None
            try:
                payload = await request.send()
            except ExecutionError as error:
                failure = error
            self._outage.record(failure)
        known: dict[str, Any] = {"duration_ms": round((time.monotonic() - start) * 1_000)}
        if isinstance(failure, NotRunError):
            await self._finish(self._finished_event("not_run", failure.code, **known))
            raise NotRunError(
                failure.code, capture.without_secret(failure.message, request.secret), failure.retry_after
            )
        if request.meter:
            charge = request.meter(payload)
            cost = None if charge.usd is None else usd_text(charge.usd)
            known |= {"cost_usd": cost, "input_tokens": charge.input_tokens, "output_tokens": charge.output_tokens}
        arguments = capture.capture_text(request.arguments, request.secret) if is_full else _NOT_CAPTURED
        result, transformed, failure = _capture_result(request, payload, failure)
        span = Span(
            salt=new_salt(),
            row=self.row,
            dependencies=dependencies,
            trace_id=permit.trace,
            span_id=permit.span,
            call_id=permit.span,
            resource=permit.resource,
            schema_hash=self._version.schema_hash,
            started_at=started_at,
            duration_ms=known["duration_ms"],
            arguments=arguments.text,
            result=result.text,
            arguments_complete=arguments.complete,
            result_complete=result.complete and not transformed,
            transformed_fields=transformed,
            error=failure.code if failure else None,
            detail=capture.detail_of(failure, request.secret, bool(request.redacted)) if failure else None,
        )
        span, text = capture.span_document(span)
        finished = self._finished_event("failed" if failure else "answered", span.error, **known, result=digest(text))
        try:
            await self._finish(finished, text)
        except SourceGoneError as gone:
            await self._finish(self._finished_event("failed", gone.code, **known))
            raise
        return SavedCall(span, text, self.pass_context.clock())


def _capture_result(
    request: PreparedRequest, payload: Any, failure: ExecutionError | None
) -> tuple[capture.CapturedText, list[str], ExecutionError | None]:
    """Returns the result to keep, the pointers that redacted it, and the call's error if it has one."""
    if not failure:
        payload, transformed = redacted(payload, request.redacted)
        try:
            return capture.capture_text(compact(payload), request.secret), transformed, None
        except (ValueError, RecursionError):
            failure = ExecutionError("invalid_result", "the answer is not finite JSON")
    return _NOT_CAPTURED, [], failure
