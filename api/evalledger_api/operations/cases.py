"""Follows cases across runs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.runs import RunsHandler, row_not_found, with_answers
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.paging import page_of
from evalledger_kernel.rows import key_of_reference, row_state
from evalledger_projections import cases, rows, runs
from evalledger_projections.cases import END_OF_LOG, ComparedRun, Flips
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.operations.cases import (
    CaseNames,
    CasesApi,
    CaseTrial,
    FlakyCase,
    FlakyCases,
    RowReference,
    RunsLookedAt,
)
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.rows import Row
from evalledger_schemas.views import RunView


def _numbers(cursor: str | None) -> tuple[int, ...]:
    return tuple(map(int, cursor.split("."))) if cursor else (END_OF_LOG, 0)


class CasesHandler(Handler):
    group = CasesApi

    def _views(self, ids: Iterable[str]) -> dict[str, RunView]:
        keys = self._keyring()
        with self._database.snapshot() as sql:
            return {run: runs.find(sql, self._team, keys, run) for run in dict.fromkeys(ids)}

    def _names(self, view: RunView, row: Row) -> CaseNames | None:
        if view.erased or not self._may(SEE_CONTENT):
            return None
        answer = with_answers(self._caller, view.run_id, [row])[0].answer
        if answer is None:
            return None
        return CaseNames(label=answer.label, variant=answer.variant, score_names=answer.score_names)

    def _trial(self, view: RunView, row: Row) -> CaseTrial:
        shown = RowView(row=row)
        if view.decided_pass:
            (shown,) = RunsHandler(self._caller).with_grades(view.run_id, view.decided_pass, [shown])
        return CaseTrial(
            run_id=view.run_id,
            run_name=view.name,
            started_at=view.started_at,
            source=view.source,
            tainted=view.tainted,
            erased=view.erased,
            outcome=row_state(shown, None),
            row=row,
            graded=shown.graded,
            names=self._names(view, row),
        )

    def history(self, case: str, *, name: str | None, limit: int, cursor: str | None) -> Page[CaseTrial]:
        self._catch_up()
        found = self._query(cases.rows_of_case, key_of_reference(case), name, _numbers(cursor), limit + 1)
        page = page_of([(f"{position}.{place}", (run, row)) for (position, place), run, row in found], limit)
        views = self._views(run for run, _ in page.items)
        return Page(items=[self._trial(views[run], row) for run, row in page.items], next=page.next)

    def history_of_row(self, run: str, row: int, *, any_name: bool, limit: int, cursor: str | None) -> Page[CaseTrial]:
        view = self._run(run)
        found = self._query(rows.by_index, view.run_id, [row])
        if not found:
            raise row_not_found(view.run_id, row)
        return self.history(found[row].case, name=None if any_name else view.name, limit=limit, cursor=cursor)

    def _evaluators(self, view: RunView) -> tuple[str, ...]:
        """Returns the digests of the evaluators whose scores the run's latest decision read."""
        state = self._state_of(PASSES + view.decided_pass, PassState) if view.decided_pass else None
        return tuple(stage.evaluator.digest for stage in state.plan.stages) if state else ()

    def _pinned_subjects(self, views: list[RunView]) -> set[str]:
        """Returns the subjects whose digests show that they did not change. An address with no version does not."""
        workflows = {view.subject: view.workflow for view in views if view.subject and view.origin == "executed"}
        pinned = set()
        for digest, workflow in workflows.items():
            subject = self._workflow(workflow).version.subject
            assert subject
            separate = subject.separate
            if subject.asserted or separate is None or separate.model or not separate.url:
                pinned.add(digest)
        return pinned

    def _compared(self, views: list[RunView], has_older: bool) -> tuple[list[ComparedRun], RunsLookedAt]:
        """Returns the runs that can show a flaky case, grouped by what they ran, and a count of all the runs."""
        trusted = [view for view in views if not view.tainted]
        subjects = self._pinned_subjects(trusted)
        versions: dict[tuple[object, ...], list[RunView]] = defaultdict(list)
        evaluators = {view.run_id: self._evaluators(view) for view in trusted}
        for view in trusted:
            version = (view.name.casefold(), view.suite, view.subject, evaluators[view.run_id])
            versions[version if view.subject in subjects else (view.run_id,)].append(view)
        with_trials = self._query(cases.with_several_trials, list(evaluators))
        compared = [
            ComparedRun(view.run_id, view.name, number, view.decided_pass, len(evaluators[view.run_id]))
            for number, same in enumerate(versions.values())
            for view in same
            if len(same) > 1 or view.run_id in with_trials
        ]
        pinned = sum(view.subject in subjects for view in trusted)
        repeated = sum(len(same) for same in versions.values() if len(same) > 1)
        return compared, RunsLookedAt(
            repeated=repeated,
            single=pinned - repeated,
            unpinned=len(trusted) - pinned,
            tainted=len(views) - len(trusted),
            has_older=has_older,
        )

    def _flaky_case(self, flips: Flips, views: Mapping[str, RunView]) -> FlakyCase:
        failed = self._query(rows.by_index, flips.failed_run, [flips.failed_row])[flips.failed_row]
        names = self._names(views[flips.failed_run], failed)
        if names is None:
            passed = self._query(rows.by_index, flips.passed_run, [flips.passed_row])[flips.passed_row]
            names = self._names(views[flips.passed_run], passed)
        return FlakyCase(
            case=failed.case,
            variant=failed.variant,
            run_name=views[flips.failed_run].name,
            passed=flips.passed,
            failed=flips.failed,
            last_passed=RowReference(run_id=flips.passed_run, row=flips.passed_row),
            last_failed=RowReference(run_id=flips.failed_run, row=flips.failed_row),
            names=names,
        )

    def flaky(self, *, name: str | None, runs: int, limit: int, cursor: str | None) -> FlakyCases:
        """The cursor has the newest run's position, so that every page looks at the same runs, and then a count."""
        self._catch_up()
        until, offset = _numbers(cursor)
        newest = self._query(cases.newest_runs, name, until, runs + 1)
        views = self._views(run for _, run in newest[:runs])
        compared, looked_at = self._compared(list(views.values()), len(newest) > runs)
        found = self._query(cases.flaky, compared, offset, limit + 1)
        return FlakyCases(
            items=[self._flaky_case(flips, views) for flips in found[:limit]],
            next=f"{newest[0][0]}.{offset + limit}" if len(found) > limit else None,
            runs=looked_at,
        )
