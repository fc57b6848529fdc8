"""Two runs side by side, worked out from their signed events."""

from itertools import islice

from evalledger_api.operations.basis import closed_pass, events_of, heads_for, is_tainted
from evalledger_api.operations.ledger import Caller
from evalledger_api.operations.runs import Runs
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.events.history import run_stream
from evalledger_kernel.events.work import PASSES
from evalledger_kernel.facts import no_verdict
from evalledger_kernel.gate import comparison
from evalledger_kernel.gate.decide import decide, has_another_grader
from evalledger_kernel.gate.evidence import Evidence
from evalledger_kernel.gate.side import OUTCOME, Side
from evalledger_kernel.gate.words import explain
from evalledger_kernel.governance.gates import GATES
from evalledger_kernel.permissions import SEE_CONTENT
from evalledger_schemas.policy import Policy, Regressions, Rule
from evalledger_schemas.releases import Comparison, ComparisonRequest
from evalledger_schemas.views import RunView


class Comparing:
    def __init__(self, caller: Caller, runs: Runs) -> None:
        self._caller, self._runs = caller, runs

    def _sealed(self, run: str) -> RunView:
        if not (view := self._runs.get(run)).sealed:
            raise BadInputError("not_sealed", f"run {view.run_id} is {view.status}; only finished runs can be compared")
        return view

    def _side(self, policy: Policy, streams: list[str]) -> Side:
        side = Side(policy, any(stream.startswith(PASSES) for stream in streams), keeps=True)
        for stream in streams:
            for event in events_of(self._caller, stream):
                side.follow(event)
        return side

    def compare(self, asked: ComparisonRequest, *, every_case: bool = False) -> Comparison:
        old, new = self._sealed(asked.baseline), self._sealed(asked.candidate)
        pinned = [self._runs.workflow(view.workflow) for view in (old, new)]
        no_regression = Policy(
            name=pinned[1].policy.name, rules=[Rule(regressions=Regressions(max=0, score=asked.score))]
        )
        policy = asked.policy or (pinned[1].policy if pinned[1].policy.reads_baseline else no_regression)
        compared = (rule.regressions or rule.non_inferior for rule in policy.rules)
        score = asked.score or next((rule.score for rule in compared if rule), None)

        read = [head.stream for head in heads_for(self._caller, new.run_id, new.suite, policy, old.run_id)]
        graded, start = closed_pass(self._caller, new.run_id), read.index(run_stream(old.run_id))
        candidate = self._side(policy, [run_stream(new.run_id), *([PASSES + graded] if graded else []), *read[:start]])
        baseline = self._side(policy, [stream for stream in read[start:] if not stream.startswith(GATES)])
        run = Evidence(candidate, baseline, read[-1].startswith(GATES))
        assert run.baseline
        gate, pairs = decide(policy, run), run.pairs(score)
        for view, code in ((old, "baseline_tainted"), (new, "tainted")):
            gate = no_verdict(code) if is_tainted(self._caller, view.run_id) else gate
        may_read = self._caller.permissions.issuperset(SEE_CONTENT)
        scorers = {(one.suite.runner.framework, one.suite.runner.scorer, one.suite.runner.pass_at) for one in pinned}
        graders = [*comparison.changed_graders(baseline, candidate), *[OUTCOME] * (len(scorers) > 1)]
        is_regraded = has_another_grader(policy, run) or ((score or OUTCOME) in graders and not run.is_suite_approved)
        if gate.verdict == "pass" and is_regraded:
            gate = no_verdict("grader_changed")
        return Comparison(
            score=score,
            baseline=comparison.run_side(run.baseline, [one.baseline for one in pairs if one.baseline]),
            candidate=comparison.run_side(run, [one.candidate for one in pairs if one.candidate]),
            paired=comparison.paired(pairs),
            counts=comparison.counts_of(pairs),
            cases=list(islice(comparison.changed_cases(run, pairs), None if every_case else asked.limit)),
            suite_changed=old.suite != new.suite,
            changed_graders=graders,
            gate=gate,
            messages=[explain(reason, policy if asked.policy or may_read else None) for reason in gate.reasons],
        )
