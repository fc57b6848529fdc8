"""Reads runs and their rows, and asks for new runs."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial, partialmethod
from typing import Any

from evalledger_api.operations.dates import period_of, range_of
from evalledger_api.operations.handler import Handler, log_entry
from evalledger_api.operations.ledger import ApiCaller
from evalledger_ingestion.content.blob_store import BlobStoreError
from evalledger_ingestion.content.store import ContentLookup
from evalledger_ingestion.control import evaluators, suites
from evalledger_ingestion.control import runs as control
from evalledger_ingestion.store import log
from evalledger_kernel.attempt_logs import framework_output
from evalledger_kernel.commands.runs import not_found
from evalledger_kernel.content import run_owner
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.events.lifecycle import RunState, run_control_stream, run_stream
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.grading.views import ExecutionFacts
from evalledger_kernel.paging import page_of
from evalledger_kernel.rows import key_of_reference, row_with_answer, variant_labels
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_projections import artifacts, executions, links, rows, run_search
from evalledger_schemas.api import Accepted, LogEntry, Page, RowView
from evalledger_schemas.control import RunRequested
from evalledger_schemas.errors import BadInputError, LedgerError, idempotency_mismatch, run_open
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.events import ArtifactCommitted, WorkflowValidated
from evalledger_schemas.operations.runs import RunsApi
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.rows import Row
from evalledger_schemas.source import Source
from evalledger_schemas.views import RunView
from evalledger_schemas.workflow import WorkflowVersion

PROGRESS_SECONDS = 0.25

_PAGE_BYTES = 8 << 20
_MAX_ANSWER_BYTES = 128 << 20
_ANSWERS_AT_ONCE = 100

# The name of each policy that this process has read, by its digest. The digest covers the name, so none goes stale.
_POLICY_NAMES: dict[str, str] = {}


def _with_answer(row: Row, found: ContentLookup) -> RowView:
    if found.size > _MAX_ANSWER_BYTES:
        return RowView(row=row, unavailable="its answer is too large to show; export the run")
    try:
        return row_with_answer(row, list(found.segments))
    except BlobStoreError:  # An outage must be raised, or a grading pass would record the answer as lost.
        raise
    except LedgerError as error:
        return RowView(row=row, unavailable=error.message)


def with_answers(caller: ApiCaller, run: str, wanted: Sequence[Row]) -> list[RowView]:
    """Returns rows with their answers, stopping after the one whose answer fills the page."""
    views = []
    bytes_left = _PAGE_BYTES
    for start in range(0, len(wanted), _ANSWERS_AT_ONCE):
        batch = wanted[start : start + _ANSWERS_AT_ONCE]
        stored = caller.ledger.content.find(caller.team, run_owner(run), [row.answer for row in batch])
        for row, answer in zip(batch, stored, strict=True):
            views.append(_with_answer(row, answer))
            bytes_left -= answer.size
            if bytes_left < 0:
                return views
    return views


def row_count(run: RunView) -> int:
    """Returns how many rows the run has recorded."""
    return run.counts.passed + run.counts.failed + run.counts.errored + run.counts.unscored


def row_not_found(run: str, index: int) -> BadInputError:
    return BadInputError("row_not_found", f"run {run} has no row {index}; rows count from 0")


def check_plan(caller: ApiCaller, workflow: PinnedWorkflow) -> None:
    """Checks that the team has the evaluators that the workflow pins, and that the caller may set them to work."""
    if plan := workflow.version.suite.grading:
        caller.require_evidence_access(evaluators.stages_of(caller.writer, plan))


def asserted_source(source: Source | None) -> Source | None:
    """Returns the source of a run that a worker will make. A worker sees no git, so it is asserted."""
    if source is None or source.commit is None:
        return None
    refuse_secrets(source.model_dump(), "the run's source")
    return source.as_asserted()


class RunsHandler(Handler):
    group = RunsApi

    def page(
        self,
        *,
        limit: int,
        cursor: str | None,
        position: int | None,
        gate: str | None,
        since: str | None,
        until: str | None,
        unpriced_since: str | None,
        **filters: Any,
    ) -> Page[RunView]:
        """Lists runs. The other `filters` are fields of `RunFilter`, and go to it as they are."""
        now = datetime.fromisoformat(self._ledger.clock())
        start, end = range_of(since, until, now)
        self._catch_up(position)
        wanted = run_search.RunFilter(
            start=start,
            end=end,
            unpriced_since=None if unpriced_since is None else period_of(unpriced_since, now).start.date(),
            policies=None if gate is None else self._policies_of_gate(gate),
            before=int(cursor) if cursor else None,
            **filters,
        )
        keys = self._keyring()
        with self._database.snapshot() as sql:
            return run_search.search(sql, self._team, keys, wanted, limit)

    def _policies_of_gate(self, gate: str) -> list[str]:
        """Lists the digests of the policies with this name that any run is under. No event has a policy's name."""
        in_use = self._query(run_search.policies_in_use)
        for policy, workflow in in_use.items():
            if policy not in _POLICY_NAMES:
                pinned = self._workflow(workflow)
                _POLICY_NAMES[policy] = (
                    pinned.version.policy if policy == pinned.policy else self._policy(policy)
                ).name
        return [policy for policy in in_use if _POLICY_NAMES[policy] == gate]

    def get(self, run: str, *, position: int | None) -> RunView:
        return self._run(run, position)

    def follow(self, run: str) -> Iterator[RunView]:
        view = self._run(run)
        yield view
        while not view.settled:
            time.sleep(PROGRESS_SECONDS)
            latest = self._run(view.run_id)
            if latest != view:
                view = latest
                yield view

    def rows(
        self,
        run: str,
        *,
        answers: bool,
        limit: int,
        cursor: str | None = None,
        passed: bool = True,
        graded_by: str | None = None,
        case: str | None = None,
        variant: str | None = None,
        category: str | None = None,
    ) -> Page[RowView]:
        run = self._run(run).run_id
        after = tuple(map(int, cursor.split("."))) if cursor else None
        stages = len(self.grading_pass(run, graded_by).plan.stages) if graded_by else 0
        wanted = rows.RowFilter(case and key_of_reference(case), variant, category)
        with self._database.autocommit() as sql:
            if graded_by:
                found = rows.of_graded_run(sql, self._team, run, wanted, graded_by, stages, after, limit + 1, passed)
            else:
                found = rows.of_run(sql, self._team, run, wanted, after, limit + 1, passed)
        views = [RowView(row=row, traces=[], graded=[]) for _, row in found]
        if answers and found:
            answered = with_answers(self._caller, run, [row for _, row in found[:limit]])
            limit = len(answered)  # Large answers end the page early.
            views[:limit] = answered
        if graded_by:
            views = self.with_grades(run, graded_by, views)
        cursors = (".".join(map(str, place)) for place, _ in found)
        return page_of(list(zip(cursors, views, strict=True)), limit)

    rows_with_answers = partialmethod(rows, answers=True)
    rows_without_answers = partialmethod(rows, answers=False)

    def grading_pass(self, run: str, pass_id: str) -> PassState:
        """Returns the state of one of the run's grading passes. A sample is none."""
        state = self._state_of(PASSES + pass_id, PassState)
        if state is None or state.run != run or state.plan.sample:
            raise BadInputError("pass_not_found", f"run {run} has no grading pass {pass_id}")
        return state

    def with_grades(self, run: str, pass_id: str, views: Sequence[RowView]) -> list[RowView]:
        """Adds to each row the scores that a grading pass gave it."""
        state = self.grading_pass(run, pass_id)
        found = self._query(executions.of_rows, pass_id, [view.row.index for view in views])
        graded = []
        for view in views:
            row = view.row.index
            scores = [
                found.get((row, number), ExecutionFacts()).view(pass_id, row, stage, not state.closed).graded_score
                for number, stage in enumerate(state.plan.stages)
            ]
            graded.append(view.model_copy(update={"graded": scores}))
        return graded

    def answer(self, run: str, index: int) -> RowView:
        run = self._run(run).run_id
        with self._database.autocommit() as sql:
            found = rows.by_index(sql, self._team, run, [index])
            if not found:
                raise row_not_found(run, index)
            link = links.of_rows(sql, self._team, run, [index]).get(index)
        (view,) = with_answers(self._caller, run, [found[index]])
        return view.model_copy(update={"traces": link.traces if link else []})

    def variant_labels(self, view: RunView) -> dict[str, str]:
        """Returns a readable name for each of the run's variants, or none for a caller without content permission."""
        return variant_labels(self.answer, view) if self._may(SEE_CONTENT) else {}

    def artifacts(self, run: str, *, limit: int, cursor: str | None) -> Page[ArtifactCommitted]:
        run = self._run(run).run_id
        found = self._query(artifacts.of_run, run, int(cursor or 0), limit + 1)
        return page_of([(str(seq), artifact) for seq, artifact in found], limit)

    def artifact(self, run: str, digest: str) -> Iterator[bytes]:
        (found,) = self._content.find(self._team, run_owner(self._run(run).run_id), [digest])
        if found.presence == "absent":
            raise BadInputError("artifact_not_found", f"the run has no artifact {digest}")
        return found.segments

    def log(self, run: str, *, attempt: int | None) -> Iterator[bytes]:
        view = self._run(run)
        committed = (one for _, one in self._query(artifacts.of_run, view.run_id, 0, 2**31))
        return framework_output(view, attempt, committed, partial(self.artifact, view.run_id))

    def events(self, run: str, *, limit: int, cursor: str | None) -> Page[LogEntry]:
        """Merges the run's control stream with its own. The cursor counts the events given so far of each."""
        run = self._run(run).run_id
        given = list(map(int, (cursor or "0.0").split(".")))
        with self._database.snapshot() as sql:
            entries = sorted(
                (entry, which)
                for which, stream in enumerate((run_control_stream(run), run_stream(run)))
                for entry in log.stream_page(sql, self._team, stream, given[which], limit + 1)
            )
        found = []
        for entry, which in entries:
            given[which] += 1
            found.append((f"{given[0]}.{given[1]}", log_entry(entry)))
        return page_of(found, limit)

    def workflow(self, digest: str) -> WorkflowVersion:
        return self._workflow(digest).version

    def _state(self, run: str) -> RunState:
        state = control.state_of(self._writer, run)
        if state is None:
            raise not_found(run)
        return state

    def _queue(
        self,
        workflow: PinnedWorkflow,
        opening: WorkflowValidated,
        parent: str | None,
        idempotency_key: str | None,
        baseline: str | None,
    ) -> Accepted:
        if opening.origin != "executed":
            raise BadInputError("not_runnable", "this is an import, so there is no suite to run")
        workflow.check_layout()
        check_plan(self._caller, workflow)
        control.check_baseline(self._writer, baseline, workflow.version.policy)
        run = self._caller.new_id("run", idempotency_key)[:32]
        body = RunRequested(opening=opening, inputs=None, parent=parent, by=self._writer.by)
        with suites.lock(self._writer):
            # A repeated request is answered as before, whatever has happened to its files since.
            if control.state_of(self._writer, run) is None:
                suites.require_files(self._writer, workflow)
                self._content.require_room(self._team)
                suites.retain(self._writer, workflow)
            written = control.request(self._writer, run, workflow.digest, body, baseline)
        state = self._state(run)
        if (state.workflow, state.request, state.baseline) != (workflow.digest, body, baseline):
            raise idempotency_mismatch()
        return self._accepted(run, written)

    def request(
        self,
        workflow: str,
        name: str,
        *,
        subject_name: str | None,
        idempotency_key: str | None,
        baseline: str | None,
        plan: GradingPlan | None,
        source: Source | None,
    ) -> Accepted:
        pinned = self._workflow(workflow)
        if plan and plan != pinned.version.suite.grading:
            suite = pinned.version.suite.model_copy(update={"grading": plan})
            pinned = PinnedWorkflow.of(pinned.version.model_copy(update={"suite": suite}))
            check_plan(self._caller, pinned)
            self._store_workflow(pinned)
            source = source and source.model_copy(update={"dirty": True})  # This plan is not the commit's.
        opening = pinned.opening(name, subject_name, None, asserted_source(source))
        return self._queue(pinned, opening, None, idempotency_key, baseline)

    def retry(self, run: str, *, idempotency_key: str | None) -> Accepted:
        state = self._state(run)
        if not state.closed:
            raise run_open(run)
        opening = state.request.opening if state.request else state.opened
        assert opening
        opening = opening.model_copy(update={"source": asserted_source(opening.source)})
        return self._queue(self._workflow(state.workflow), opening, run, idempotency_key, state.baseline)

    def cancel(self, run: str) -> Accepted:
        check_plan(self._caller, self._workflow(self._state(run).workflow))
        return self._accepted(run, control.cancel(self._writer, run))

    def erase(self, run: str) -> Accepted:
        """Erases the run, and its uploaded suite if nothing else uses that."""
        written = control.erase(self._writer, run)
        suites.erase_if_unused(self._writer, self._state(run).workflow)
        return self._accepted(run, written)
