"""Gets one execution its saved result, and never pays for it twice.

A call starts only once its permit is in the log, and its result is saved before anything reads it. So the log alone
says, after any crash, whether to call, to read, or to give the call up as unknown.
"""

import asyncio
import secrets
import time
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.gateway.redaction import redacted
from evalledger_host.grading.bench import Bench
from evalledger_host.grading.journal import SETTINGS_CHANGED, NoPermitError, SourceGoneError
from evalledger_host.grading.requests import Request, prepare
from evalledger_host.recording.recorder import new_salt
from evalledger_kernel.canonical import decimal_text, digest
from evalledger_kernel.events import team
from evalledger_kernel.events.executions import MAX_CALLS, Step
from evalledger_kernel.grading import capture
from evalledger_kernel.grading.context import Context
from evalledger_kernel.grading.values import ExecutionError, compact
from evalledger_schemas.evidence import Span, SpanReference
from evalledger_schemas.passes import PaidCallFinished, PaidCallStarted, PaidOutcome

RETRY_SECONDS = (0.25, 1, 4)

_PASSING = ("unreachable", "rate_limited")
_LOST = "its worker was lost during the call, which may have run and is not made again"


class Saved(NamedTuple):
    span: Span
    text: bytes
    finished_at: str


@dataclass
class Payer:
    bench: Bench
    row: int
    stage: int
    step: Step

    def __post_init__(self) -> None:
        self._version = self.bench.plan.stages[self.stage].evaluator
        self._is_own_call = False

    @property
    def _is_a_ceiling(self) -> bool:
        return self._version.kind == "judge" and self.step.reserved_usd is not None

    def _finished(self, outcome: PaidOutcome, code: str | None, **known: Any) -> PaidCallFinished:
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
        await self.bench.journal.record(body, documents=documents)
        if self._is_a_ceiling and self._is_own_call:
            self.bench.reservations.settle()
        self.step = self.step.model_copy(update={"outcome": body.outcome, "code": body.code, "result": body.result})

    async def recover(self) -> None:
        """First of all, even in a pass that is cancelled."""
        if self.step.is_calling:
            await self._finish(self._finished("unknown", "outcome_unknown"))
        if self.step.outcome == "unknown":
            raise ExecutionError("outcome_unknown", _LOST)

    async def saved(self, context: Context, dependencies: list[SpanReference]) -> Saved:
        step = self.step
        if step.result and step.finished_at:
            span, found = await self.bench.read(Span, step.result)
            return Saved(span, (found.text or "").encode(), step.finished_at)
        budget = 1 if self.bench.plan.sample else MAX_CALLS
        if step.calls and not (step.outcome == "not_run" and step.code in _PASSING and step.calls < budget):
            raise ExecutionError(step.code or "outcome_unknown", "the call failed, and its worker was then lost")
        for pause in RETRY_SECONDS[step.calls : budget - 1]:
            try:
                return await self._try(context, dependencies)
            except NotRunError as error:
                if error.code not in _PASSING:
                    raise
            await asyncio.sleep(pause)
        return await self._try(context, dependencies)

    async def _permitted(self, context: Context) -> tuple[Request, PaidCallStarted]:
        assert self._version.resource
        while True:
            self.bench.go_on()
            request = await prepare(self.bench, self.bench.evaluators[self.stage], context)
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
            self.bench.go_on()
            since = self.bench.reservations.settled
            try:
                await self.bench.journal.record(permit)
            except NoPermitError as refusal:
                if refusal.code == "funds_exhausted" and await self.bench.reservations.one_is_given_back(since):
                    continue
                if refusal.code != SETTINGS_CHANGED:
                    raise ExecutionError(refusal.code, team.remedy(refusal.code, self._version)) from None
                await self.bench.read_settings()
            else:
                self.step = Step(calls=permit.call, reserved_usd=permit.reserved_usd)
                self._is_own_call = True
                self.bench.reservations.held += self._is_a_ceiling
                return request, permit

    async def _try(self, context: Context, dependencies: list[SpanReference]) -> Saved:
        # The permit is asked for only once the call can go, so that none outlasts a withdrawal.
        async with self.bench.slots:
            request, permit = await self._permitted(context)
            is_full = self.bench.team.settings.execution_capture == "full"
            started_at, start, payload, fault = self.bench.clock(), time.monotonic(), None, None
            try:
                payload = await request.send()
            except ExecutionError as error:
                fault = error
        known: dict[str, Any] = {"duration_ms": round((time.monotonic() - start) * 1_000)}
        if isinstance(fault, NotRunError):
            await self._finish(self._finished("not_run", fault.code, **known))
            raise NotRunError(fault.code, capture.masked(fault.message, request.secret))
        if request.meter:
            charge = request.meter(payload)
            cost = None if charge.usd is None else decimal_text(Fraction(charge.usd))
            known |= {"cost_usd": cost, "input_tokens": charge.input_tokens, "output_tokens": charge.output_tokens}
        arguments = capture.keep(request.arguments, request.secret) if is_full else capture.Kept(None, False)
        result, transformed, fault = _captured(request, payload, fault)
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
            error=fault.code if fault else None,
            detail=capture.detail_of(fault, request.secret, bool(request.redacted)) if fault else None,
        )
        span, text = capture.observation(span)
        try:
            await self._finish(
                self._finished("failed" if fault else "answered", span.error, **known, result=digest(text)), text
            )
        except SourceGoneError as gone:
            await self._finish(self._finished("failed", gone.code, **known))
            raise
        return Saved(span, text, self.bench.clock())


def _captured(
    request: Request, payload: Any, fault: ExecutionError | None
) -> tuple[capture.Kept, list[str], ExecutionError | None]:
    if not fault:
        payload, transformed = redacted(payload, request.redacted)
        try:
            return capture.keep(compact(payload), request.secret), transformed, None
        except (ValueError, RecursionError):
            fault = ExecutionError("invalid_result", "the answer is not finite JSON")
    return capture.Kept(None, False), [], fault
