"""Runs one evaluator on one answer. The outcome is a measurement or an error, and an error is never a score."""

from contextlib import suppress
from dataclasses import dataclass, field

from evalledger_host.grading.paid_calls import PaidCall, SavedCall
from evalledger_host.grading.pass_context import HaltedError, PassContext
from evalledger_host.grading.pass_writer import SourceGoneError
from evalledger_host.grading.row_evidence import RowEvidence
from evalledger_host.recording.recorder import new_salt
from evalledger_kernel.canonical import digest, parse_finite
from evalledger_kernel.credentials import holds_mask
from evalledger_kernel.events.executions import ExecutionProgress
from evalledger_kernel.grading import capture
from evalledger_kernel.grading.assertions import assertion_holds
from evalledger_kernel.grading.calls import check_tools
from evalledger_kernel.grading.context import ANSWER_ROOTS, AnswerContext
from evalledger_kernel.grading.evaluators import assertion_measurement, inner_pointers, reads_evidence, reads_messages
from evalledger_kernel.grading.judges import verdict_in
from evalledger_kernel.grading.scores import value_of
from evalledger_kernel.grading.validators import read_result
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.evidence import ExecutionResult, FrozenEvidence, Measurement, SpanReference
from evalledger_schemas.grading import GradedRow
from evalledger_schemas.passes import EnrichmentPublished, ExecutionBody, ExecutionEnded

EVIDENCE_SECONDS = 300
# Nothing is made from a judge's own span, so a slow collector does not hold its verdict up.
_JUDGE_SPAN_SECONDS = 2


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
            fault = error
        except (HaltedError, LedgerError):
            raise
        except Exception as error:  # It must not lose the calls that other executions have paid for.
            fault = ExecutionError(
                "internal_error", f"a fault in evalledger ({type(error).__name__}); please report it"
            )
            with suppress(ExecutionError):
                await self._paid_call.recover()
        self._documents = []
        self._evidence = None
        with suppress(SourceGoneError):
            return await self._record_outcome(fault)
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
        return await (
            self._judge_measurement(saved_call) if self._evaluator.judge else self._validator_measurement(saved_call)
        )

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
        fault = outcome if isinstance(outcome, ExecutionError) else None
        measurement = outcome if isinstance(outcome, Measurement) else None
        judgment = ExecutionResult(
            salt=new_salt(),
            row=self._quoted_row,
            dependencies=self._dependencies,
            measurement=measurement,
            message=capture.detail_of(fault, "", is_redacted=False) if fault else None,
        )
        text = judgment.model_dump_json().encode()
        ended = ExecutionEnded(
            row=self.index,
            stage=self.stage,
            state=measurement.disposition if measurement else "errored",
            code=fault.code if fault else None,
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
