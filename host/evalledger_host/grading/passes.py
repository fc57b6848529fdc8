"""Runs a grading pass from wherever its log stops until it is sealed. Only a few rows are in memory at once."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from evalledger_host.grading.execution import EvaluatorExecution, RowEvidence
from evalledger_host.grading.pass_context import HaltedError, PassContext
from evalledger_host.grading.pass_writer import PassWriter
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.recording.recorder import SigningHost
from evalledger_kernel.events.envelope import EventAuthor
from evalledger_kernel.events.executions import ExecutionProgress
from evalledger_kernel.events.work import PassState
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.grading import GradedRow
from evalledger_schemas.operations.host import HostApi
from evalledger_schemas.passes import PassCompleted, PassPlanned

_ROWS_PER_SLOT = 10
_WATCH_SECONDS = 0.05
# A worker that must stop waits this long for the calls that it has paid for.
_GRACE_SECONDS = 15


async def _grade_row(context: PassContext, index: int, row: GradedRow | None, steps: list[ExecutionProgress]) -> None:
    """Runs every stage on one row. Stages that read the enrichment's evidence wait for the first stage."""
    row_evidence = RowEvidence(context, index)

    async def execute(stage: int) -> str | None:
        with suppress(HaltedError):
            return await EvaluatorExecution(context, index, row, stage, steps[stage]).run(row_evidence)
        return None

    dependents = [number for number, stage in enumerate(context.plan.stages) if stage.evidence_from == "enrichment"]
    async with asyncio.TaskGroup() as group:
        for number in set(range(1, len(steps))).difference(dependents):
            group.create_task(execute(number))
        row_evidence.published = await execute(0)
        for number in dependents:
            group.create_task(execute(number))


@dataclass
class GradingPass:
    """One grading pass on this host. `is_cancelled` raises if the host must hand the grading pass back."""

    host: SigningHost
    host_env: HostEnvironment
    api: HostApi
    author: EventAuthor
    is_cancelled: Callable[[], bool]

    def __post_init__(self) -> None:
        stored = self.api.grading.stream_state(self.author.stream)
        self._state = PassState.model_validate_json(stored.state) if stored.state else None
        self._writer = PassWriter(self.host.clock, self.api, self.author, stored.head)
        self._open, self._reached = (self._state.open, self._state.reached) if self._state else ({}, 0)

    def finish(self, pinned: Callable[[], PassPlanned] | None = None) -> None:
        """Grades what is left, and seals the grading pass.

        `pinned` returns the plan when it comes from a workflow and not from a request.
        """
        if self._state and self._state.closed:
            return
        plan = self._state.plan if self._state else pinned and pinned()
        assert plan
        if not self._state or self._state.phase == "new":
            self._writer.append([plan])
        try:
            is_complete = asyncio.run(self._grade(plan))
        except ExceptionGroup as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None
        self._writer.append([PassCompleted(status="completed" if is_complete else "cancelled")])

    async def _rows(self, context: PassContext) -> AsyncIterator[tuple[int, GradedRow | None, list[ExecutionProgress]]]:
        """Yields the rows that are left to grade.

        Once halted, it yields only those that an earlier worker left open.
        """
        plan = context.plan
        place = min(self._open, default=self._reached)
        while place < (self._reached if context.is_halted else plan.rows):
            page = await asyncio.to_thread(self.api.grading.rows, self.author.stream, place)
            found = {one.row.index: one for one in page.items}
            end = int(page.next or plan.rows)
            for at in range(place, end):
                index = plan.sample[at] if plan.sample else at
                if at in self._open or (at >= self._reached and not context.is_halted):
                    yield index, found.get(index), self._open.get(at) or [ExecutionProgress()] * len(plan.stages)
            place = min((at for at in (*self._open, self._reached) if at >= end), default=end)

    async def _grade_rows(self, context: PassContext) -> None:
        window = asyncio.Semaphore(_ROWS_PER_SLOT * self.host_env.config.concurrency)
        async with asyncio.TaskGroup() as group:
            async for index, row, steps in self._rows(context):
                await window.acquire()
                task = group.create_task(_grade_row(context, index, row, steps))
                task.add_done_callback(lambda _: window.release())

    async def _grade(self, plan: PassPlanned) -> bool:
        """Grades the rows while watching for a cancellation. Returns False if the grading pass was cancelled."""
        context = PassContext(self.host.clock, self.host_env, self.api.grading, self._writer, self.author.stream, plan)
        async with aclosing(context):
            context.is_halted = self.is_cancelled()
            grading = asyncio.create_task(self._grade_rows(context))
            try:
                while not (await asyncio.wait([grading], timeout=_WATCH_SECONDS))[0]:
                    context.is_halted = self.is_cancelled() or context.is_halted
            except LedgerError:
                context.is_halted = True
                with suppress(Exception):
                    await asyncio.wait_for(grading, _GRACE_SECONDS)
                raise
            grading.result()
            return not context.is_halted
