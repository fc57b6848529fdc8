"""Compares two runs, from their signed events."""

from evalledger_api.operations.gates import GatesHandler
from evalledger_api.operations.handler import Handler
from evalledger_api.operations.runs import RunsHandler
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import PASSES
from evalledger_kernel.gate import comparison
from evalledger_kernel.gate.calibration import read_calibration
from evalledger_kernel.gate.one_variant import every_label
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.replay import split_streams
from evalledger_projections import runs
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.releases import ComparisonsApi
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import Comparison, ComparisonRequest
from evalledger_schemas.views import RunView


class ComparisonsHandler(Handler):
    group = ComparisonsApi

    def _sealed(self, run: str) -> RunView:
        view = self._run(run)
        if not view.sealed:
            raise BadInputError("not_sealed", f"run {view.run_id} is {view.status}; only finished runs can be compared")
        return view

    def _read_run(self, policy: Policy, streams: list[str]) -> RunData:
        data = RunData(policy, any(stream.startswith(PASSES) for stream in streams), keeps=True)
        for stream in streams:
            for event in self._events_of(stream):
                data.follow(event)
        return data

    def _read_runs(self, old: RunView, new: RunView, policy: Policy) -> tuple[RunData, RunData, bool]:
        """Reads what a decision would: the baseline, the candidate, and whether their change of suite is approved."""
        read = [head.stream for head in self._heads_for(new.run_id, new.suite, policy, old.run_id)]
        label_streams, baseline_streams, is_suite_approved = split_streams(read, old.run_id)
        candidate_streams = [run_stream(new.run_id)]
        if grading_pass := self._closed_pass(new.run_id):
            candidate_streams.append(PASSES + grading_pass)
        candidate = self._read_run(policy, candidate_streams + label_streams)
        read_calibration(candidate, self._calibration_heads(policy), self._events_of)
        return self._read_run(policy, baseline_streams), candidate, is_suite_approved

    def _variant_labels(self, run: RunView, asked: ComparisonRequest) -> dict[str, str]:
        handler = RunsHandler(self._caller)
        if asked.variants and self._may(SEE_CONTENT):
            return every_label(handler.answer, run)
        return handler.variant_labels(run)

    def compare(self, asked: ComparisonRequest, *, every_case: bool = False) -> Comparison:
        """Compares the runs. With `every_case`, as for a report, the request's `limit` and `offset` are ignored."""
        old, new = self._sealed(asked.baseline), self._sealed(asked.candidate)
        own = GatesHandler(self._caller).find(new.run_id, None).policy
        baseline, candidate, is_suite_approved = self._read_runs(old, new, asked.policy or own)
        labels = self._variant_labels(new, asked)
        found, policy = comparison.compare_runs(
            asked,
            baseline,
            candidate,
            own,
            new.gate.verdict,
            is_suite_approved=is_suite_approved,
            every_case=every_case,
            variant_labels=labels,
            time=self._ledger.clock(),
        )
        old_facts, new_facts = (self._query(runs.facts_of, view.run_id) for view in (old, new))
        gate = new_facts.trusted_verdict(found.gate, True, old_facts, self._keyring())
        shown_policy = policy if asked.policy or self._may(SEE_CONTENT) else None
        return comparison.with_words(found.model_copy(update={"gate": gate}), shown_policy, labels)
