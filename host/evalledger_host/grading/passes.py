"""Takes a pass from wherever its log stands to its seal. Only a few rows are in memory at once."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress

from evalledger_host.grading.bench import Bench, HaltedError
from evalledger_host.grading.execution import Execution
from evalledger_host.grading.journal import Journal
from evalledger_host.grading.sources import Sources
from evalledger_host.grants.config import Authority
from evalledger_host.ledger import Dispatch
from evalledger_host.recording.recorder import Host
from evalledger_kernel.errors import LedgerError
from evalledger_kernel.events.envelope import Author
from evalledger_kernel.events.executions import Step
from evalledger_kernel.events.work import PassState
from evalledger_schemas.grading import GradedRow
from evalledger_schemas.passes import PassCompleted, PassPlanned

_ROWS_A_SLOT = 10
_WATCH_SECONDS = 0.05
# A worker that must stop waits this long for the calls that it has paid for.
_GRACE_SECONDS = 15


async def _grade_row(bench: Bench, index: int, row: GradedRow | None, steps: list[Step]) -> None:
    sources = Sources(bench, index)

    async def execute(stage: int) -> str | None:
        with suppress(HaltedError):
            return await Execution(bench, index, row, stage, steps[stage]).run(sources)
        return None

    dependents = [number for number, stage in enumerate(bench.plan.stages) if stage.evidence_from == "enrichment"]
    async with asyncio.TaskGroup() as group:
        for number in set(range(1, len(steps))).difference(dependents):
            group.create_task(execute(number))
        sources.published = await execute(0)
        for number in dependents:
            group.create_task(execute(number))


class Pass:
    """`is_cancelled` raises if this host must let the pass go."""

    def __init__(
        self, host: Host, authority: Authority, dispatch: Dispatch, author: Author, is_cancelled: Callable[[], bool]
    ) -> None:
        self._host, self._authority, self._ledger = host, authority, dispatch.grading
        self._stream, self._is_cancelled = author.stream, is_cancelled
        standing = self._ledger.standing(author.stream)
        self._state = PassState.model_validate_json(standing.state) if standing.state else None
        self._journal = Journal(host, dispatch, author, standing.head)
        self._open, self._reached = (self._state.open, self._state.reached) if self._state else ({}, 0)

    def finish(self, pinned: Callable[[], PassPlanned] | None = None) -> None:
        """`pinned` gives the plan of a pass that nobody requested."""
        if self._state and self._state.closed:
            return
        plan = self._state.plan if self._state else pinned and pinned()
        assert plan
        if not self._state or self._state.phase == "new":
            self._journal.append([plan])
        try:
            is_whole = asyncio.run(self._grade(plan))
        except ExceptionGroup as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None
        self._journal.append([PassCompleted(status="completed" if is_whole else "cancelled")])

    async def _rows(self, bench: Bench) -> AsyncIterator[tuple[int, GradedRow | None, list[Step]]]:
        """Once halted, only those that an earlier worker left open."""
        plan, place = bench.plan, min(self._open, default=self._reached)
        while place < (self._reached if bench.is_halted else plan.rows):
            page = await asyncio.to_thread(self._ledger.rows, self._stream, place)
            found, end = {one.row.index: one for one in page.items}, int(page.next or plan.rows)
            for at in range(place, end):
                index = plan.sample[at] if plan.sample else at
                if at in self._open or (at >= self._reached and not bench.is_halted):
                    yield index, found.get(index), self._open.get(at) or [Step()] * len(plan.stages)
            place = min((at for at in (*self._open, self._reached) if at >= end), default=end)

    async def _grade_rows(self, bench: Bench) -> None:
        window = asyncio.Semaphore(_ROWS_A_SLOT * self._authority.config.concurrency)
        async with asyncio.TaskGroup() as group:
            async for index, row, steps in self._rows(bench):
                await window.acquire()
                group.create_task(_grade_row(bench, index, row, steps)).add_done_callback(lambda _: window.release())

    async def _grade(self, plan: PassPlanned) -> bool:
        """False if it was cancelled."""
        bench = Bench(self._host, self._authority, self._ledger, self._journal, self._stream, plan)
        async with aclosing(bench):
            bench.is_halted = self._is_cancelled()
            grading = asyncio.create_task(self._grade_rows(bench))
            try:
                while not (await asyncio.wait([grading], timeout=_WATCH_SECONDS))[0]:
                    bench.is_halted = self._is_cancelled() or bench.is_halted
            except LedgerError:
                bench.is_halted = True
                with suppress(Exception):
                    await asyncio.wait_for(grading, _GRACE_SECONDS)
                raise
            grading.result()
            return not bench.is_halted
