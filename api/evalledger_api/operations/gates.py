"""A gate's state, each decision's standing under it, and whether a subject may ship."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from evalledger_api.operations.basis import is_tainted
from evalledger_api.operations.ledger import Caller, page
from evalledger_api.operations.log import workflow_document
from evalledger_api.operations.runs import Runs
from evalledger_ingestion.control import principals
from evalledger_ingestion.control.plane import Draft
from evalledger_ingestion.store import log
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.history import History
from evalledger_kernel.events.work import PASSES, PassState, id_of
from evalledger_kernel.facts import no_verdict
from evalledger_kernel.gate.decide import INCOMPARABLE
from evalledger_kernel.gate.words import explain
from evalledger_kernel.governance import authority
from evalledger_kernel.governance.authority import Decided
from evalledger_kernel.governance.gates import GATES, GateState, gate_after, gate_stream, is_stray
from evalledger_kernel.paging import every
from evalledger_kernel.workflow import read_policy
from evalledger_projections import decisions, runs
from evalledger_schemas.api import MAX_PAGE_ITEMS, Page
from evalledger_schemas.governance import Baseline, BaselinePromoted, GateChanged
from evalledger_schemas.releases import GateStatus, Promotion, Release, Standing, Tries
from evalledger_schemas.views import GateView

_REFUSALS = {
    "no_decision": "it has no decision under this gate",
    "no_authoritative_decision": "its decisions are all advisory; of the latest, {doubts}",
    "policy_revoked": "its policy has been revoked",
    "suite_revoked": "its suite has been revoked",
    "baseline_revoked": "its baseline has been revoked",
    "not_passed": "its latest decision is not a pass: {reasons}",
    "decision_outdated": "a label or another pass has come since its decision; run `evalledger gate`",
    "too_many_tries": "it has been tried more often than the policy's `maxTries`",
    "too_many_gate_tries": "the gate has been tried more often than the policy's `maxGateTries`; "
    "proposing a baseline starts the count again",
    "decision_superseded": "the gate's policy or baseline has changed since its decision; run `evalledger gate`",
    "baseline_reset_needed": "a first baseline, or one after a change of suite or a taint, must be proposed",
}


class _Tried(NamedTuple):
    """The last two are the gate's: since its last promotion, and between the two promotions around one run."""

    subject: Tries
    since: Tries
    around: Tries


def _status(state: GateState) -> GateStatus:
    return GateStatus(**{name: getattr(state, name) for name in GateStatus.model_fields})


def _is_superseded(decided: Decided, gate: GateState) -> bool:
    """Promoting it could lower the baseline."""
    is_compared = not decided.policy.reads_baseline or decided.baseline == (gate.baseline and gate.baseline.run)
    return not decided.is_of_baseline(gate) and not (is_compared and decided.body.policy == gate.policy)


class Gates:
    def __init__(self, caller: Caller, runs: Runs) -> None:
        self._caller, self._plane, self._team, self._runs = caller, caller.plane, caller.team, runs
        self._database, self._workflow = caller.ledger.database, cache(runs.pinned)

    def page(self, *, limit: int = 100, cursor: str | None = None) -> Page[GateStatus]:
        names = principals.listed(self._plane, GATES, cursor or "", limit + 1)
        history = self._plane.history(GATES + name for name in names)
        return page(
            [(name, _status(state)) for name in names if (state := history.state(GATES + name, GateState))], limit
        )

    def _history(self, gate: str) -> list[tuple[int, GateState]]:
        """Its state after each of its events, by position."""
        states: list[tuple[int, GateState]] = []
        for entry in log.stream_entries(self._database, self._team, gate_stream(gate)):
            if isinstance(body := read_admitted(entry.line).body, GateChanged | BaselinePromoted):
                states.append((entry.position, gate_after(states[-1][1] if states else None, body)))
        return states

    def _length(self, before: int | None, stream: str) -> int:
        with self._database.reading() as sql:
            return log.stream_length(sql, self._team, stream, before)

    def decided(self, of_runs: Sequence[str]) -> Iterator[Decided]:
        """Newest first. A run's own decision counts once the run is sealed."""
        with self._database.reading() as sql:
            found = [
                (one, runs.facts_of(sql, self._team, one.run)) for one in decisions.of_runs(sql, self._team, of_runs)
            ]
        for one, facts in (pair for pair in found if pair[1].sealed):
            workflow, name = self._workflow(facts.workflow), one.body.policy
            policy = (
                workflow.version.policy
                if name == workflow.policy
                else read_policy(workflow_document(self._caller, name), name)
            )
            made = Decided(one.stream, one.position, one.body, facts, policy, workflow, None)
            stream = PASSES + made.passes.get(one.run, "")
            graded = self._plane.history([stream]).state(stream, PassState)
            yield replace(made, plan=graded.plan if graded else None)

    def standing_of(self, decided: Decided, states: list[tuple[int, GateState]] | None = None) -> Standing:
        states = self._history(decided.policy.name) if states is None else states
        then = next((state for position, state in reversed(states) if position < decided.position), None)
        return authority.standing_of(decided, then, partial(self._length, decided.position))

    def find(self, run: str, decision: str | None) -> Decided:
        """Its latest, unless one is named. The run's own goes by the run's id."""
        for decided in self.decided([self._runs.get(run).run_id]):
            if id_of(decided.stream).startswith((decision or "").lower()):
                return decided
        raise BadInputError("decision_not_found", "the run has no such decision, or has not finished")

    def standing(self, run: str, *, decision: str | None = None) -> Standing:
        return self.standing_of(self.find(run, decision))

    def verdict_of(self, decided: Decided) -> GateView:
        if is_tainted(self._caller, decided.facts.run, with_later=not decided.stream.startswith("run/")):
            return no_verdict("tainted")
        signed = GateView(verdict=decided.body.verdict, reasons=decided.body.reasons)
        return (
            no_verdict("baseline_tainted")
            if decided.baseline and is_tainted(self._caller, decided.baseline)
            else signed
        )

    def _why_not(self, decided: Decided, gate: GateState | None, overlooked: Sequence[str]) -> str | None:
        if revoked := authority.why_revoked(decided, gate):
            return revoked
        overlooked = [*overlooked, *["baseline_missing"] * decided.is_of_baseline(gate)]
        if any(reason.code not in overlooked for reason in (*self.verdict_of(decided).reasons, *decided.body.reasons)):
            return "not_passed"
        is_selected = decided.passes.get(decided.facts.run) == decided.facts.selected_pass
        return None if is_selected and decided.has_read_all_labels(partial(self._length, None)) else "decision_outdated"

    def _tries(self, decided: Decided | None, states: list[tuple[int, GateState]]) -> _Tried:
        if decided is None:
            none = Tries(runs=0, passes=0)
            return _Tried(none, none, none)
        baselines = [None, *(state.baseline for _, state in states)]
        promoted = [
            position
            for (position, state), before in zip(states, baselines, strict=False)
            if state.baseline not in (None, before)
        ]
        suite, subject = decided.facts.opened.suite, decided.facts.opened.subject
        with self._database.reading() as sql:
            since = runs.tries(sql, self._team, suite, after=max(promoted, default=0))
            turn = bisect(promoted, runs.opened_at(sql, self._team, decided.facts.run))
            around = runs.tries(sql, self._team, suite, None, *[0, *promoted][turn : turn + 2])
            return _Tried(runs.tries(sql, self._team, suite, subject) if subject else around, since, around)

    def _judge(
        self, gate: str, subject: str | None, of_runs: list[str], overlooked: Sequence[str] = ()
    ) -> tuple[Release, Decided | None]:
        states = self._history(gate)
        now = states[-1][1] if states else None
        governed = now is not None and now.governed
        found = [(one, self.standing_of(one, states)) for one in self.decided(of_runs) if one.policy.name == gate]
        counted = [pair for pair in found if pair[1].authoritative or not governed]
        # Deciding an old run again must not hide what a newer one showed.
        of_newest_run = min(counted, key=lambda pair: of_runs.index(pair[0].facts.run), default=None)
        due = [pair for pair in counted if pair is counted[0] or pair is of_newest_run]
        judged = [(pair, self._why_not(pair[0], now, overlooked)) for pair in due]
        chosen, refusal = next((one for one in judged if one[1]), judged[0]) if judged else (None, None)
        decided, standing = chosen or (found[0] if found else (None, None))
        tries = self._tries(decided, states)
        if not (chosen and decided):
            refusal = "no_authoritative_decision" if found else "no_decision"
        elif not refusal and authority.is_over(tries.subject, decided.policy.max_tries):
            refusal = "too_many_tries"
        elif (
            not refusal
            and authority.is_over(tries.around, decided.policy.max_gate_tries)
            and not decided.is_of_baseline(now)
        ):
            refusal = "too_many_gate_tries"
        verdict = self.verdict_of(decided) if decided else None
        passed = (
            "it meets every rule that a baseline can"
            if verdict and verdict.reasons
            else "its latest decision is a pass"
        )
        reasons = [*verdict.reasons, *decided.body.reasons] if verdict and decided else []
        words = _REFUSALS.get(refusal or "", passed).format(
            doubts=" and ".join(authority.WORDS[doubt] for doubt in standing.doubts) if standing else "",
            reasons="; ".join(dict.fromkeys(explain(reason, None) for reason in reasons)),
        )
        return Release(
            gate=gate,
            governed=governed,
            subject=subject,
            allowed=refusal is None,
            refusal=refusal,
            message=words,
            run_id=decided.facts.run if decided else None,
            standing=standing,
            verdict=verdict,
            subject_tries=tries.subject,
            gate_tries=tries.since,
        ), decided

    def _runs_of(self, subject: str | None, run: str | None) -> list[str]:
        """A run that pins no subject stands for itself."""
        with self._database.reading() as sql:
            return runs.of_subject(sql, self._team, subject) if subject else list(filter(None, [run]))

    def check(self, gate: str, *, subject: str | None = None, run: str | None = None) -> Release:
        if bool(subject) == bool(run):
            raise BadInputError("invalid_request", "give either a subject's digest or a run")
        self._caller.ledger.projector.reach(self._team)
        if run:
            run, subject = (view := self._runs.get(run)).run_id, view.subject
        return self._judge(gate, subject, self._runs_of(subject, run))[0]

    def is_stray(self, gate: str) -> bool:
        return is_stray(gate, every(self.page, limit=MAX_PAGE_ITEMS))

    def promote(self, run: str, asked: Promotion) -> Release:
        """It changes nothing unless the answer is `allowed`."""
        view = self._runs.get(run)
        gate, made = asked.gate or self.find(view.run_id, None).policy.name, list[Release]()
        if not asked.gate and self.is_stray(gate):
            raise BadInputError("gate_not_governed", f"`{gate}` is not one of the governed gates; name the gate")

        def decide(history: History) -> list[Draft]:
            state = history.state(gate_stream(gate), GateState) or GateState(gate=gate)
            unusable = (
                (*INCOMPARABLE, "baseline_tainted") if asked.reset else ("baseline_missing",) * (not state.baseline)
            )
            overlooked = () if state.governed else unusable
            release, decided = self._judge(gate, view.subject, [view.run_id], overlooked)
            whole = self._judge(gate, view.subject, self._runs_of(view.subject, view.run_id), overlooked)[0]
            release = whole if release.allowed and not whole.allowed else release
            old = state.baseline
            if (
                release.allowed
                and state.governed
                and (not old or old.suite != view.suite or is_tainted(self._caller, old.run))
            ):
                release = release.but(allowed=False, refusal=(code := "baseline_reset_needed"), message=_REFUSALS[code])
            elif release.allowed and state.governed and decided and _is_superseded(decided, state):
                release = release.but(allowed=False, refusal=(code := "decision_superseded"), message=_REFUSALS[code])
            made.append(release)
            new = decided and Baseline(run=view.run_id, pass_id=decided.passes.get(view.run_id), suite=view.suite)
            if not (release.allowed and decided and new) or new == old:
                return []
            return [
                Draft(
                    gate_stream(gate),
                    BaselinePromoted(gate=gate, baseline=new, decision=decided.stream, by=self._plane.by),
                )
            ]

        self._caller.wrote(self._plane.record([gate_stream(gate)], decide))
        return made[-1]
