"""Runs one evaluator on one answer. The outcome is a measurement or an error, and an error is never a score."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evalledger_host.grading.paid_calls import PaidCall, SavedCall
from evalledger_host.grading.pass_context import HaltedError, PassContext
from evalledger_host.grading.pass_writer import SourceGoneError
from evalledger_host.recording.recorder import new_salt
from evalledger_kernel.canonical import digest, parse_finite
from evalledger_kernel.credentials import holds_mask
from evalledger_kernel.events.executions import ExecutionProgress
from evalledger_kernel.grading import capture
from evalledger_kernel.grading.assertions import assertion_holds
from evalledger_kernel.grading.calls import check_tools
from evalledger_kernel.grading.capture import generation_evidence
from evalledger_kernel.grading.context import ANSWER_ROOTS, AnswerContext
from evalledger_kernel.grading.evaluators import assertion_measurement, inner_pointers, reads_evidence, reads_messages
from evalledger_kernel.grading.judges import verdict_in
from evalledger_kernel.grading.scores import value_of
from evalledger_kernel.grading.validators import read_result
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.evidence import AnswerLink, ExecutionResult, FrozenEvidence, Measurement, Span, SpanReference
from evalledger_schemas.grading import GradedRow
from evalledger_schemas.passes import EnrichmentPublished, ExecutionBody, ExecutionEnded

EVIDENCE_SECONDS = 300
# Nothing is made from a judge's own span, so a slow collector does not hold its verdict up.
_JUDGE_SPAN_SECONDS = 2
_NO_LINKED_CALLS = (
    "this answer has no captured calls of its own: with capture on, each answer must record a trace that no other "
    "does, and each tool call must carry one of those (docs/reference/evidence.md, Tying calls to an answer)"
)
_ENRICHMENT_HINT = "; for the enrichment's evidence, plan this stage with `evidenceFrom: enrichment`"


class HashedEvidence(NamedTuple):
    """Frozen evidence whose sources have just been checked. `name` is its hash."""

    name: str
    frozen: FrozenEvidence


class RowEvidence:
    """The evidence that one row's executions read. Each kind is fetched or frozen once, and only if asked for.

    `published` is the hash of the enrichment's evidence, once it has given any.
    """

    def __init__(self, pass_context: PassContext, row: int) -> None:
        self._pass_context = pass_context
        self._row = row
        self._found: dict[bool | None, asyncio.Task[HashedEvidence]] = {}
        self.published: str | None = None

    async def _once(self, key: bool | None, find: Callable[[], Coroutine[Any, Any, HashedEvidence]]) -> HashedEvidence:
        if key not in self._found:
            self._found[key] = asyncio.create_task(find())
        return await self._found[key]

    async def from_enrichment(self) -> HashedEvidence:
        """Returns the evidence that the row's enrichment published."""

        async def read() -> HashedEvidence:
            try:
                if self.published:
                    frozen, _ = await self._pass_context.read(FrozenEvidence, self.published)
                    return HashedEvidence(self.published, frozen)
                reason = "the enrichment gave no evidence for this row"
            except SourceGoneError as error:
                reason = error.message
            raise ExecutionError("enrichment_unavailable", reason)

        return await self._once(None, read)

    async def from_generation(self, name: str | None, with_messages: bool) -> HashedEvidence:
        """Freezes and returns the calls that the subject made for this answer.

        `name` is the hash of the link to them.
        """

        async def freeze() -> HashedEvidence:
            if name is None:
                is_enriched = any(stage.role == "enrichment" for stage in self._pass_context.plan.stages)
                raise SourceGoneError(_NO_LINKED_CALLS + _ENRICHMENT_HINT if is_enriched else _NO_LINKED_CALLS)
            link, found = await self._pass_context.read(AnswerLink, name)
            if [digest(text.encode()) for text in found.spans] != [one.digest for one in link.dependencies]:
                raise SourceGoneError
            evidence = generation_evidence([Span.model_validate_json(text) for text in found.spans], with_messages)
            frozen = FrozenEvidence(salt=new_salt(), row=self._row, dependencies=link.dependencies, evidence=evidence)
            text = frozen.model_dump_json().encode()
            await self._pass_context.writer.keep(text)
            return HashedEvidence(digest(text), frozen)

        return await self._once(with_messages, freeze)


@dataclass
class EvaluatorExecution:
    """One stage of a grading pass on one row. `step` is how far the log says that it has come."""

    pass_context: PassContext
    index: int
    row: GradedRow | None
    stage: int
    step: ExecutionProgress
    _dependencies: list[SpanReference] = field(default_factory=list)
    _evidence: str | None = None
    _documents: list[bytes] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._evaluator = self.pass_context.evaluators[self.stage]
        self._is_dependent = self.pass_context.plan.stages[self.stage].evidence_from == "enrichment"
        self._paid_call = PaidCall(self.pass_context, self.index, self.stage, self.step)
        self._quoted_row: int | None = self.index

    async def run(self, row_evidence: RowEvidence) -> str | None:
        """Runs the execution to its end. Returns the hash of the evidence that it published, if it is an enrichment."""
        if self.step.ended:
            return self.step.published
        try:
            await self._paid_call.recover()
            self.pass_context.raise_if_halted()
            if carried := await self._reusable_result(row_evidence):
                return await self._record_end(carried)
            measurement = await self._measure(await self._read_context(row_evidence))
            value = value_of(measurement, self._evaluator.score)
            return await self._record_outcome(measurement, None if self.pass_context.plan.sample else value)
        except ExecutionError as error:
            failure = error
        except (HaltedError, LedgerError):
            raise
        except Exception as error:  # It must not lose the calls that other executions have paid for.
            message = f"a fault in evalledger ({type(error).__name__}); please report it"
            failure = ExecutionError("internal_error", message)
            with suppress(ExecutionError):
                await self._paid_call.recover()
        self._documents = []
        self._evidence = None
        with suppress(SourceGoneError):
            return await self._record_outcome(failure)
        self._dependencies = []
        self._quoted_row = None
        return await self._record_outcome(SourceGoneError())

    async def _reusable_result(self, row_evidence: RowEvidence) -> ExecutionEnded | None:
        """Returns the earlier result that this grading pass reuses, if any. Raises if the rules now give it no score.

        An earlier release left out a tool's argument whose pointer went into text, and still called the tool.
        """
        carried = next((one for one in self.row.carried if one.stage == self.stage), None) if self.row else None
        if carried is None or (self._is_dependent and not row_evidence.published):
            return None
        if pointers := inner_pointers(self._evaluator):
            context = await self._read_context(row_evidence)
            for pointer in pointers:
                context.find(pointer)
        return carried

    async def _read_context(self, row_evidence: RowEvidence) -> AnswerContext:
        """Returns the answer and the evidence that the evaluator reads. Raises if the row cannot be graded."""
        source = await row_evidence.from_enrichment() if self._is_dependent else None
        if self.row is None or self.row.answer is None:
            self._quoted_row = None
            raise ExecutionError("answer_unavailable", (self.row and self.row.unavailable) or "the run has no such row")
        if self.row.row.outcome == "errored":
            raise ExecutionError("answer_errored", "the row ended in an error, so it has no answer to grade")
        if holds_mask([getattr(self.row.answer, root) for root in ANSWER_ROOTS]):
            raise ExecutionError("answer_masked", "a credential in this answer was masked, so it is not what was said")
        if not reads_evidence(self._evaluator):
            return AnswerContext(self.row.answer)
        source = source or await row_evidence.from_generation(self.row.link, reads_messages(self._evaluator))
        self._dependencies, self._evidence = source.frozen.dependencies, source.name
        return AnswerContext(self.row.answer, source.frozen.evidence.model_dump())

    async def _measure(self, context: AnswerContext) -> Measurement:
        if assertion := self._evaluator.assertion:
            check_tools(assertion, context, self.pass_context.team.settings.tools)
            return assertion_measurement(assertion_holds(assertion, context))
        saved_call = await self._paid_call.saved_call(context, self._dependencies)
        if self._evaluator.judge:
            return await self._judge_measurement(saved_call)
        return await self._validator_measurement(saved_call)

    async def _judge_measurement(self, saved_call: SavedCall) -> Measurement:
        span = saved_call.span
        level = self.pass_context.team.settings.execution_capture
        if level != "off":
            is_full = level == "full" and span.arguments is not None
            text = saved_call.text if is_full else capture.span_document(capture.without_bodies(span))[1]
            with suppress(SourceGoneError):
                await self.pass_context.deliver(text, saved_call.finished_at, _JUDGE_SPAN_SECONDS)
        if span.error:
            raise ExecutionError(span.error, span.detail or "")
        try:
            return verdict_in(parse_finite(span.result or ""))
        except ValueError:
            raise ExecutionError("invalid_verdict", "the model's reply was too long to keep") from None

    async def _validator_measurement(self, saved_call: SavedCall) -> Measurement:
        span = saved_call.span
        await self.pass_context.deliver(saved_call.text, saved_call.finished_at, EVIDENCE_SECONDS)
        own = SpanReference(trace_id=span.trace_id, span_id=span.span_id, digest=digest(saved_call.text))
        self._dependencies = [*span.dependencies, own]
        if span.error:
            raise ExecutionError(span.error, span.detail or "")
        result = read_result(capture.whole_result(span))
        evidence = capture.validator_evidence(span, result)
        frozen = FrozenEvidence(salt=new_salt(), row=self.index, dependencies=self._dependencies, evidence=evidence)
        self._documents = [frozen.model_dump_json().encode()]
        self._evidence = digest(self._documents[0])
        return result.measurement

    async def _record_outcome(self, outcome: Measurement | ExecutionError, value: str | None = None) -> str | None:
        """Stores the measurement or the error as a protected document, and records the execution's end."""
        failure = outcome if isinstance(outcome, ExecutionError) else None
        measurement = outcome if isinstance(outcome, Measurement) else None
        result = ExecutionResult(
            salt=new_salt(),
            row=self._quoted_row,
            dependencies=self._dependencies,
            measurement=measurement,
            message=capture.detail_of(failure, "", is_redacted=False) if failure else None,
        )
        text = result.model_dump_json().encode()
        ended = ExecutionEnded(
            row=self.index,
            stage=self.stage,
            state=measurement.disposition if measurement else "errored",
            code=failure.code if failure else None,
            value=value,
            result=digest(text),
            evidence=self._evidence,
            carried=None,
        )
        return await self._record_end(ended, *self._documents, text)

    async def _record_end(self, ended: ExecutionEnded, *documents: bytes) -> str | None:
        """Appends the execution's last events. Returns the hash of the evidence that it published, if any."""
        bodies: list[ExecutionBody] = [ended]
        is_enrichment = self.pass_context.plan.stages[self.stage].role == "enrichment"
        published = ended.evidence if is_enrichment and ended.state == "scored" else None
        if published:
            bodies.insert(0, EnrichmentPublished(row=self.index, stage=self.stage, evidence=published))
        await self.pass_context.writer.record(*bodies, documents=documents)
        return published
