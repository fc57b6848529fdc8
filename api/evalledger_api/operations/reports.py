"""Gives the report builders a ledger to read, with the caller's permissions."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from evalledger_api.operations.comparisons import ComparisonsHandler
from evalledger_api.operations.decisions import DecisionsHandler
from evalledger_api.operations.gates import GatesHandler
from evalledger_api.operations.handler import Handler
from evalledger_api.operations.ledger import ApiCaller
from evalledger_api.operations.runs import RunsHandler, with_answers
from evalledger_api.reports.build import report_comparison, report_run
from evalledger_api.reports.reader import ReportReader
from evalledger_kernel.permissions import require
from evalledger_projections import rows
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.operations.declaration import ApiGroup, Arguments, Operation
from evalledger_schemas.operations.public import Api
from evalledger_schemas.operations.releases import ReportsApi
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import ComparisonRequest, ReportFormat

_HANDLERS: dict[type[ApiGroup], type[Handler]] = {
    one.group: one for one in (DecisionsHandler, GatesHandler, RunsHandler)
}


class _LedgerReader(ReportReader):
    """Reads a ledger in this process. It fetches answers and graded scores in batches, which no operation does."""

    def __init__(self, caller: ApiCaller) -> None:
        compare = partial(ComparisonsHandler(caller).compare, every_case=True)
        super().__init__(Api(self._call), compare, caller.permissions.issuperset(SEE_CONTENT))
        self._caller = caller

    def _call(self, operation: Operation, arguments: Arguments) -> Any:
        require(self._caller.permissions, operation.needs, operation.needs_any)
        return getattr(_HANDLERS[operation.group](self._caller), operation.function.__name__)(**arguments)

    def policy(self, decision: str) -> Policy:
        """Reads the policy for any caller, since it says which rows failed. Its text is shown only `with_content`."""
        return DecisionsHandler(self._caller).policy(decision)

    def rows(self, run: str, pass_id: str | None = None, *, answers: bool = False) -> Iterator[RowView]:
        listed = super().rows(run, answers=answers)
        while batch := list(islice(listed, MAX_PAGE_ITEMS)):
            yield from RunsHandler(self._caller).with_grades(run, pass_id, batch) if pass_id else batch

    def answers(self, run: str, indices: Sequence[int]) -> Iterator[RowView]:
        require(self._caller.permissions, SEE_CONTENT)
        with self._caller.ledger.database.autocommit() as sql:
            left = list(rows.by_index(sql, self._caller.team, run, indices).values())
        while left:
            answered = with_answers(self._caller, run, left)
            yield from answered
            left = left[len(answered) :]


class ReportsHandler(Handler):
    group = ReportsApi

    def of_run(self, run: str, kind: ReportFormat, *, decision: str | None) -> bytes:
        return report_run(_LedgerReader(self._caller), run, kind, decision)

    def of_comparison(self, asked: ComparisonRequest, kind: ReportFormat) -> bytes:
        return report_comparison(_LedgerReader(self._caller), asked, kind)
