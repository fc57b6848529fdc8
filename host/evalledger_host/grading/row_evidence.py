"""Provides the evidence that the executions of one row read.

Each kind is fetched or frozen once, and only if asked for.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from evalledger_host.grading.pass_context import PassContext
from evalledger_host.grading.pass_writer import SourceGoneError
from evalledger_host.recording.recorder import new_salt
from evalledger_kernel.canonical import digest
from evalledger_kernel.grading.capture import generation_evidence
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.evidence import AnswerLink, FrozenEvidence, Span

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
    """The evidence of one row. `published` is the hash of the enrichment's evidence, once it has given any."""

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
                    return HashedEvidence(
                        self.published, (await self._pass_context.read(FrozenEvidence, self.published))[0]
                    )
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
