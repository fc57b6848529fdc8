"""Compares two runs, from their signed events."""

from evalledger_api.operations.decision_inputs import closed_pass, events_of, heads_for
from evalledger_api.operations.gates import GatesHandler
from evalledger_api.operations.handler import Handler
from evalledger_api.operations.runs import RunsHandler
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import PASSES
from evalledger_kernel.gate import comparison
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.messages import explain
from evalledger_kernel.gate.run_data import OUTCOME, RunData
from evalledger_kernel.gate.verdict import decide
from evalledger_kernel.governance.gates import GATES
from evalledger_kernel.rows import variant_labels
from evalledger_projections import runs
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.releases import ComparisonsApi
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import Comparison, ComparisonRequest
from evalledger_schemas.views import GateView, RunView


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
            for event in events_of(self._caller, stream):
                data.follow(event)
        return data

    def _read_runs(self, old: RunView, new: RunView, policy: Policy) -> tuple[RunData, RunData, bool]:
        """Reads what a decision would: the baseline, the candidate, and whether their change of suite is approved."""
        read = [head.stream for head in heads_for(self._caller, new.run_id, new.suite, policy, old.run_id)]
        baseline_start = read.index(run_stream(old.run_id))
        candidate_streams = [run_stream(new.run_id)]
        if grading_pass := closed_pass(self._caller, new.run_id):
            candidate_streams.append(PASSES + grading_pass)
        candidate = self._read_run(policy, candidate_streams + read[:baseline_start])
        baseline = self._read_run(policy, [stream for stream in read[baseline_start:] if not stream.startswith(GATES)])
        return baseline, candidate, read[-1].startswith(GATES)

    def _trusted(self, gate: GateView, old: RunView, new: RunView) -> GateView:
        """Returns the verdict as far as the keys that signed both runs are still trusted."""
        keys, team = self._writer.history().keys, self._team
        with self._database.autocommit() as sql:
            baseline, candidate = (runs.facts_of(sql, team, view.run_id) for view in (old, new))
        return candidate.trusted_verdict(gate, True, baseline, keys)

    def compare(self, asked: ComparisonRequest, *, every_case: bool = False) -> Comparison:
        """Compares the runs. With `every_case`, as for a report, the request's limit on listed cases is ignored."""
        old, new = self._sealed(asked.baseline), self._sealed(asked.candidate)
        own = GatesHandler(self._caller).find(new.run_id, None).policy
        baseline, candidate, is_suite_approved = self._read_runs(old, new, asked.policy or own)
        if asked.score:
            scores = [None if asked.score == OUTCOME else asked.score]
        else:
            scores = comparison.scores_to_compare(asked.policy or own, baseline, candidate)
        policy = comparison.comparison_policy(own, asked.policy, asked.score, scores)
        baseline.policy = candidate.policy = policy
        run = GateInput(candidate, baseline, is_suite_approved)
        gate = self._trusted(decide(policy, run), old, new)
        found = comparison.describe_comparison(run, scores, gate, new.gate.verdict, None if every_case else asked.limit)
        may_read = self._caller.permissions.issuperset(SEE_CONTENT)
        labels = variant_labels(RunsHandler(self._caller).answer, new) if may_read else None
        shown_policy = policy if asked.policy or may_read else None
        return found.model_copy(update={"messages": [explain(reason, shown_policy, labels) for reason in gate.reasons]})
