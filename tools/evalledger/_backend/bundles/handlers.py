"""Carries out the operations that read runs, grading passes, decisions, comparisons and reports, from bundles."""

from collections.abc import Iterator
from functools import partial, partialmethod
from typing import ClassVar, TypeVar

from evalledger._backend.bundles.bundle_set import BundleSet, not_in_bundle
from evalledger._backend.bundles.bundled_run import BundledRun
from evalledger._backend.bundles.tables import Place
from evalledger._home import now
from evalledger_api.reports.build import report_comparison, report_run
from evalledger_api.reports.reader import ReportReader
from evalledger_kernel.attempt_logs import framework_output
from evalledger_kernel.gate.calibration import read_calibration
from evalledger_kernel.gate.comparison import compare_runs, with_words
from evalledger_kernel.gate.one_variant import every_label
from evalledger_kernel.governance.gates import GATES
from evalledger_kernel.paging import page_of
from evalledger_kernel.rows import variant_labels
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import ArtifactCommitted
from evalledger_schemas.grading import DecisionView, ExecutionView, PassView
from evalledger_schemas.operations.declaration import ApiGroup
from evalledger_schemas.operations.passes import DecisionsApi, PassesApi
from evalledger_schemas.operations.public import Api
from evalledger_schemas.operations.releases import ComparisonsApi, ReportsApi
from evalledger_schemas.operations.runs import RunsApi
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import Comparison, ComparisonRequest, ReportFormat
from evalledger_schemas.views import RunView
from evalledger_schemas.workflow import WorkflowVersion

Item = TypeVar("Item")

# A page of answers ends early, as a ledger's does, so that long answers do not fill the memory.
_PAGE_BYTES = 8 << 20


def _place(cursor: str | None) -> Place | None:
    return tuple(map(int, cursor.split("."))) if cursor else None


def _page(found: list[tuple[Place, Item]], limit: int) -> Page[Item]:
    return page_of([(".".join(map(str, place)), item) for place, item in found], limit)


def _with_grades(run: BundledRun, pass_id: str, shown: RowView) -> RowView:
    """Adds to a row the scores that a grading pass gave it."""
    row = shown.row.index
    state, executions = run.grading_pass(pass_id), run.executions(pass_id)
    graded = [
        executions.facts_of(row, number).view(pass_id, row, stage, not state.closed).graded_score
        for number, stage in enumerate(state.plan.stages)
    ]
    return shown.model_copy(update={"graded": graded})


class BundleHandler:
    """Carries out those operations of one `group` that a bundle can answer. `api` is for the other groups."""

    group: ClassVar[type[ApiGroup]]

    def __init__(self, bundles: BundleSet, api: Api) -> None:
        self._bundles = bundles
        self._api = api


class RunsHandler(BundleHandler):
    group = RunsApi

    def get(self, run: str, *, position: int | None) -> RunView:
        return self._bundles.run(run).view

    def rows(
        self,
        run: str,
        *,
        answers: bool,
        passed: bool,
        limit: int,
        cursor: str | None,
        graded_by: str | None,
        **filters: str | None,
    ) -> Page[RowView]:
        if any(filters.values()):
            raise not_in_bundle("filtering rows needs a ledger; `evalledger publish` adds a bundle to one")
        bundled = self._bundles.run(run)
        views: list[tuple[Place, RowView]] = []
        bytes_left = _PAGE_BYTES
        for place, row in bundled.rows(graded_by).page(_place(cursor), limit + 1, passed):
            shown = bundled.with_answer(row) if answers and len(views) < limit else RowView(row=row)
            views.append((place, _with_grades(bundled, graded_by, shown) if graded_by else shown))
            bytes_left -= len(shown.answer.model_dump_json()) if shown.answer else 0
            if bytes_left < 0:
                limit = min(limit, len(views))
        return _page(views, limit)

    rows_with_answers = partialmethod(rows, answers=True)
    rows_without_answers = partialmethod(rows, answers=False)

    def answer(self, run: str, index: int) -> RowView:
        bundled = self._bundles.run(run)
        row = bundled.rows().by_index(index)
        if row is None:
            raise BadInputError("row_not_found", f"the bundle has no row {index} of run {bundled.run}")
        return bundled.with_answer(row)

    def artifacts(self, run: str, *, limit: int, cursor: str | None) -> Page[ArtifactCommitted]:
        numbered = [(str(number), one) for number, one in enumerate(self._bundles.own_run(run).artifacts, 1)]
        return page_of(numbered[int(cursor or 0) :], limit)

    def artifact(self, run: str, digest: str) -> Iterator[bytes]:
        return self._bundles.own_run(run).artifact(digest)

    def log(self, run: str, *, attempt: int | None) -> Iterator[bytes]:
        bundled = self._bundles.own_run(run)
        return framework_output(bundled.view, attempt, bundled.artifacts, bundled.artifact)

    def workflow(self, digest: str) -> WorkflowVersion:
        for run in self._bundles.own.values():
            if run.bundle.workflow.digest == digest:
                return run.bundle.workflow.version
        raise BadInputError("workflow_not_found", f"the bundle has no workflow version {digest}")


class PassesHandler(BundleHandler):
    group = PassesApi

    def get(self, pass_id: str) -> PassView:
        return self._bundles.grading_pass(pass_id)

    def executions(self, pass_id: str, *, passed: bool, limit: int, cursor: str | None) -> Page[ExecutionView]:
        view = self.get(pass_id)
        run = self._bundles.own_run(view.run_id)
        stages = run.grading_pass(view.pass_id).plan.stages
        found = run.executions(view.pass_id).page(_place(cursor), limit + 1, passed)
        views = [(at, facts.view(view.pass_id, at[0], stages[at[1]], not view.closed)) for at, facts in found]
        return _page(views, limit)


class DecisionsHandler(BundleHandler):
    group = DecisionsApi

    def get(self, decision: str) -> DecisionView:
        return self._bundles.decision(decision)

    def policy(self, decision: str) -> Policy:
        view = self.get(decision)
        return self._bundles.own_run(view.run_id).bundle.policy(view.policy)


class ComparisonsHandler(BundleHandler):
    group = ComparisonsApi

    def compare(self, asked: ComparisonRequest, *, every_case: bool = False) -> Comparison:
        """Compares the runs. A change of suite is approved only if the candidate's decision signed that it was."""
        old, new = self._bundles.run(asked.baseline), self._bundles.own_run(asked.candidate)
        latest = new.decisions[0]
        has_read_gate = any(head.stream.startswith(GATES) for head in latest.body.inputs)
        read_under = asked.policy or latest.policy
        candidate = new.data(read_under)
        read_calibration(candidate, latest.body.inputs, new.bundle.events)
        labels = (every_label if asked.variants else variant_labels)(self._api.runs.answer, new.view)
        found, policy = compare_runs(
            asked,
            old.data(read_under),
            candidate,
            latest.policy,
            new.view.gate.verdict,
            is_suite_approved=has_read_gate and (latest.baseline, latest.policy.name) == (old.run, read_under.name),
            every_case=every_case,
            variant_labels=labels,
            time=now(),
        )
        return with_words(found, policy, labels)


class _BundleReader(ReportReader):
    """Reads bundles for a report. As in a ledger's report, graded scores do not change the order of the rows."""

    def __init__(self, bundles: BundleSet, api: Api) -> None:
        compare = partial(ComparisonsHandler(bundles, api).compare, every_case=True)
        super().__init__(api, compare, references=bundles.references)
        self._bundles = bundles

    def rows(self, run: str, pass_id: str | None = None, *, answers: bool = False) -> Iterator[RowView]:
        listed = super().rows(run, answers=answers)
        return map(partial(_with_grades, self._bundles.run(run), pass_id), listed) if pass_id else listed


class ReportsHandler(BundleHandler):
    group = ReportsApi

    def of_run(self, run: str, kind: ReportFormat, *, decision: str | None) -> bytes:
        return report_run(_BundleReader(self._bundles, self._api), run, kind, decision)

    def of_comparison(self, asked: ComparisonRequest, kind: ReportFormat) -> bytes:
        return report_comparison(_BundleReader(self._bundles, self._api), asked, kind)
