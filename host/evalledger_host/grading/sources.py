"""The evidence that the executions of one row can read. Each kind is fetched or frozen once, and only if asked for."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from evalledger_host.grading.bench import Bench
from evalledger_host.grading.journal import SourceGoneError
from evalledger_host.recording.recorder import new_salt
from evalledger_kernel.canonical import digest
from evalledger_kernel.grading.capture import freeze_generation
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.evidence import FrozenEvidence, Link, Span

_UNTIED = (
    "this answer has no captured calls of its own: with capture on, each answer must record a trace that no other "
    "does, and each tool call must carry one of those (docs/evidence.md, Tying calls to an answer)"
)
_OF_ENRICHMENT = "; for the enrichment's evidence, plan this stage with `evidenceFrom: enrichment`"


class Source(NamedTuple):
    """Frozen evidence whose sources have just been checked, under its hash."""

    name: str
    frozen: FrozenEvidence


class Sources:
    """`published` is the hash of the row's enrichment, once that has ended with one."""

    def __init__(self, bench: Bench, row: int) -> None:
        self._bench, self._row = bench, row
        self._found: dict[bool | None, asyncio.Task[Source]] = {}
        self.published: str | None = None

    async def _once(self, key: bool | None, find: Callable[[], Coroutine[Any, Any, Source]]) -> Source:
        if key not in self._found:
            self._found[key] = asyncio.create_task(find())
        return await self._found[key]

    async def of_enrichment(self) -> Source:
        async def read() -> Source:
            try:
                if self.published:
                    return Source(self.published, (await self._bench.read(FrozenEvidence, self.published))[0])
                reason = "the enrichment gave no evidence for this row"
            except SourceGoneError as error:
                reason = error.message
            raise ExecutionError("enrichment_unavailable", reason)

        return await self._once(None, read)

    async def of_generation(self, name: str | None, with_messages: bool) -> Source:
        async def freeze() -> Source:
            if name is None:
                is_enriched = any(stage.role == "enrichment" for stage in self._bench.plan.stages)
                raise SourceGoneError(_UNTIED + _OF_ENRICHMENT * is_enriched)
            link, found = await self._bench.read(Link, name)
            if [digest(text.encode()) for text in found.spans] != [one.digest for one in link.dependencies]:
                raise SourceGoneError
            evidence = freeze_generation([Span.model_validate_json(text) for text in found.spans], with_messages)
            frozen = FrozenEvidence(salt=new_salt(), row=self._row, dependencies=link.dependencies, evidence=evidence)
            await self._bench.journal.keep(text := frozen.model_dump_json().encode())
            return Source(digest(text), frozen)

        return await self._once(with_messages, freeze)
