"""Says which labels a run's gate waits for, and which answers to label next."""

from functools import cache

from evalledger_api.operations.gates import GatesHandler
from evalledger_api.operations.handler import Handler
from evalledger_api.operations.label_scores import LabelScores
from evalledger_api.operations.runs import RunsHandler, row_count, with_answers
from evalledger_ingestion.store import log
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.gate.label_quotas import Quota, quotas_of
from evalledger_kernel.gate.messages import slice_words
from evalledger_kernel.governance.authority import RecordedDecision
from evalledger_kernel.grading.scores import scale_of
from evalledger_projections import labels, review_queue, rows
from evalledger_projections.review_queue import QueueOrder, QueuePlace
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.operations.labels import LabelQuota, ReviewProgress, ScoreProgress
from evalledger_schemas.views import RunView


class ReviewQueue(Handler):
    """Goes by the policy of a run's latest decision, which the next one keeps unless it is given another."""

    def _latest_decision(self, run: RunView) -> RecordedDecision | None:
        return next(GatesHandler(self._caller).decided([run.run_id]), None)

    def _quotas(self, decided: RecordedDecision | None) -> list[Quota]:
        if decided is None:
            return []
        events = self._events_of(run_stream(decided.facts.run))
        return list(quotas_of(decided.policy, decided.facts, events, self._ledger.clock()))

    def _stream_length(self, stream: str) -> int:
        return self._query(log.stream_length, stream, None)

    def progress(self, run: RunView) -> ReviewProgress:
        decided = self._latest_decision(run)
        quotas = self._quotas(decided)
        definitions = LabelScores(self._caller).of_run(run)
        counts = self._query(labels.count_labelled, run.run_id)
        rows_labelled = cache(lambda score: self._query(labels.rows_labelled, run.run_id, score))
        group_names = RunsHandler(self._caller).variant_labels(run) if any(one.group for one in quotas) else {}

        def filled(quota: Quota) -> LabelQuota:
            labelled = (
                counts.get(quota.score, 0) if quota.rows is None else len(quota.rows & rows_labelled(quota.score))
            )
            cases = slice_words(quota.rule, quota.group, group_names)
            return LabelQuota(cases=cases or None, labelled=labelled, needed=quota.needed)

        scores = [
            ScoreProgress(
                name=name,
                definition=definitions.get(name),
                labelled=counts.get(name, 0),
                quotas=[filled(quota) for quota in quotas if quota.score == name],
            )
            for name in dict.fromkeys([*definitions, *(quota.score for quota in quotas)])
        ]
        return ReviewProgress(
            rows=row_count(run),
            scores=scores,
            reads_labels=decided is not None and decided.policy.reads_labels,
            has_unread_labels=decided is not None and not decided.has_read_all_labels(self._stream_length),
        )

    def _rows_awaited(self, run: RunView, score: str) -> set[int]:
        """Returns the rows of each slice in which the gate needs more labels of a score."""
        quotas = [one for one in self._quotas(self._latest_decision(run)) if one.score == score]
        labelled = self._query(labels.rows_labelled, run.run_id, score) if any(one.rows for one in quotas) else set()
        return {row for one in quotas if one.rows and len(one.rows & labelled) < one.needed for row in one.rows}

    def page(self, run: RunView, score: str, only_mine: bool, limit: int, cursor: str | None) -> Page[RowView]:
        """Lists the answers that have no label of a score or, with `only_mine`, none from the caller."""
        scores = LabelScores(self._caller)
        order = QueueOrder(
            score=scale_of(scores.require(run, score)),
            pass_id=run.selected_pass,
            stages=[stage.evaluator.score for stage in scores.stages_of(run.selected_pass)],
            first_rows=self._rows_awaited(run, score),
        )
        after = QueuePlace(*map(int, cursor.split("."))) if cursor else None
        places = self._query(
            review_queue.page,
            run.run_id,
            order,
            only_by=only_mine,
            labeller=self._writer.by,
            after=after,
            limit=limit + 1,
        )
        indices = [place.row for place in places[:limit]]
        found = self._query(rows.by_index, run.run_id, indices)
        views = with_answers(self._caller, run.run_id, [found[index] for index in indices])
        if run.selected_pass:
            views = RunsHandler(self._caller).with_grades(run.run_id, run.selected_pass, views)
        # Large answers end the page early.
        last = places[len(views) - 1] if len(views) < len(places) else None
        return Page(items=views, next=f"{last.tier}.{last.row}" if last else None)
