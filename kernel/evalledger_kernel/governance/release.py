"""Rules on whether a subject may ship, be rolled back to or become the baseline, from its recorded decisions.

`check`, `promote`, attestations and the console ask this module, and `audit` holds each promotion to it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalledger_kernel.gate.messages import explain
from evalledger_kernel.gate.quarantine import has_expired, quarantined_cases
from evalledger_kernel.gate.verdict import INCOMPARABLE
from evalledger_kernel.governance.authority import DOUBT_MESSAGES, FindWorkflow, RecordedDecision, uses_approved_subject
from evalledger_kernel.governance.commits import COMMIT_REFUSALS, commit_refusal
from evalledger_kernel.governance.gates import GateHistory, GateState
from evalledger_schemas.releases import DecisionAuthority, Release, Tries
from evalledger_schemas.views import GateView

_BASELINE_REASONS = (*INCOMPARABLE, "baseline_tainted")

_PASSED = "its latest decision under this gate is a pass"
_REFUSALS = {
    **COMMIT_REFUSALS,
    "no_decision": "it has no decision under this gate",
    "no_authoritative_decision": "its decisions are all advisory; of the latest, {doubts}",
    "suite_differs": "its other files or settings are not those that were tested; run it again",
    "policy_differs": "it was decided under another policy of this name; run `evalledger gate RUN --gate FILE`",
    "policy_revoked": "its policy has been revoked",
    "suite_revoked": "its suite has been revoked",
    "baseline_revoked": "a baseline that it rests on has been revoked",
    "not_passed": "its latest decision is not a pass: {reasons}",
    "decision_pending": "it is being decided again; wait for that verdict",
    "quarantine_expired": "its pass left out a case whose quarantine has since expired; run `evalledger gate`",
    "decision_outdated": "a label, another grading pass or a stricter gate method has come since its decision; "
    "run `evalledger gate`",
    "decision_superseded": "the gate's policy or baseline has changed since its decision; "
    "run `evalledger gate RUN --gate FILE` with the active policy",
    "suite_superseded": "the gate's suite, or the subject's approved `command` or `url`, has changed since it ran; "
    "run it again",
    "too_many_tries": "it has been tried more often than the policy's `maxTries`",
    "too_many_gate_tries": "the gate has been tried more often than the policy's `maxGateTries`; "
    "proposing a baseline starts the count again",
    "never_promoted": "it never passed this gate and became its baseline, so there is nothing to roll back to",
    "baseline_reset_needed": "a first baseline, or one after a change of suite or a taint, must be proposed",
}


@dataclass(frozen=True)
class ReleaseCandidate:
    """A decision that a release might rest on.

    `verdict` allows for revoked keys. `is_current` returns true unless deciding again is known to change the decision.
    """

    decided: RecordedDecision
    authority: DecisionAuthority
    verdict: GateView
    is_current: Callable[[], bool]


class TryCounts(NamedTuple):
    """How many times a subject and its gate were tried.

    `since` counts the gate's tries since its last promotion, and `around` those between the promotions before and after
    the run.
    """

    subject: Tries
    since: Tries
    around: Tries


class Ruling(NamedTuple):
    """The answer for a subject. `refusal` is None if it may ship. `basis` is the decision that shows why."""

    refusal: str | None
    basis: ReleaseCandidate | None


class ReleaseTarget(NamedTuple):
    """The suite and policy, by digest, that the tested run must have had; and which `run`, if no subject is pinned."""

    suite: str | None = None
    policy: str | None = None
    run: str | None = None


def decision_counts(authority: DecisionAuthority, is_governed: bool) -> bool:
    """Says whether a decision can release anything. Under an ungoverned gate, any can."""
    return authority.authoritative or not is_governed


def has_passed(decided: RecordedDecision, overlooked: Collection[str] = ()) -> bool:
    """Returns whether a decision, as it was signed, has no reason but the `overlooked` ones."""
    return all(reason.code in overlooked for reason in decided.body.reasons)


def overlooked_in_promotion(gate: GateState | None, reset: bool) -> tuple[str, ...]:
    """Returns the reasons that do not stop a run from becoming the baseline."""
    if gate and gate.governed:
        return ()
    if reset:
        return _BASELINE_REASONS
    return () if gate and gate.baseline else ("baseline_missing",)


def chosen_baseline(latest: RecordedDecision, gate: GateHistory) -> str | None:
    """Returns the baseline that deciding again keeps: one that was given in place of an ungoverned gate's own."""
    then = gate.before(latest.position)
    promoted = then.baseline.run if then and then.baseline else None
    return None if gate.is_governed or latest.baseline == promoted else latest.baseline


def _is_over(tries: Tries, most: int | None) -> bool:
    return most is not None and tries.runs + tries.passes > most


def _why_revoked(decided: RecordedDecision, gate: GateState | None) -> str | None:
    used = {"policy": decided.body.policy, "suite": decided.facts.opened.suite, "baseline": decided.baseline}
    return next((f"{part}_revoked" for part, name in used.items() if gate and name in gate.revoked), None)


def _has_baseline_of(decided: RecordedDecision, gate: GateState) -> bool:
    """Says whether the decision was compared with the gate's baseline, is of that baseline, or needs none."""
    was_compared = gate.baseline is not None and decided.baseline == gate.baseline.run
    return was_compared or decided.is_of_baseline(gate) or not decided.policy.reads_baseline


def _is_a_pass(candidate: ReleaseCandidate, overlooked: Collection[str]) -> bool:
    is_trusted = all(reason.code in overlooked for reason in candidate.verdict.reasons)
    return is_trusted and has_passed(candidate.decided, overlooked)


def of_commit(
    found: Sequence[ReleaseCandidate], commit: str, has_same_digests: bool = False
) -> tuple[list[ReleaseCandidate], Ruling]:
    """Returns the decisions whose runs speak for a commit, and the ruling to give if there are none."""
    rulings = [
        Ruling(commit_refusal(one.decided.facts.opened.source, commit, has_same_digests=has_same_digests), one)
        for one in found
    ]
    own = [one.basis for one in rulings if one.basis and not one.refusal]
    return own, next((one for one in rulings if one.refusal), Ruling("commit_not_tested", None))


@dataclass(frozen=True)
class ReleaseRules:
    """The release rules of one gate. Each method takes that gate's decisions of one subject, newest first."""

    gate: GateHistory
    find_workflow: FindWorkflow
    count_tries: Callable[[str, str, str | None], TryCounts]  # By a run's id, its suite and its subject.
    time: str  # When the question is asked.
    may_read_policy: bool = False  # Whether the answer may name the policy's quarantined cases.

    def _tried(self, decided: RecordedDecision) -> TryCounts:
        facts = decided.facts
        return self.count_tries(facts.run, facts.opened.suite, facts.opened.subject)

    def _why_superseded(self, decided: RecordedDecision) -> str | None:
        now = self.gate.now
        if now is None or not now.governed:
            return None
        if decided.facts.opened.suite != now.suite or not uses_approved_subject(decided, now, self.find_workflow):
            return "suite_superseded"
        has_old_baseline = decided.position < self.gate.baseline_proposed_at and not _has_baseline_of(decided, now)
        return "decision_superseded" if decided.body.policy != now.policy or has_old_baseline else None

    def _why_not(self, candidate: ReleaseCandidate, overlooked: Collection[str]) -> str | None:
        decided = candidate.decided
        if revoked := _why_revoked(decided, self.gate.now):
            return revoked
        if decided.is_of_baseline(self.gate.now):
            overlooked = _BASELINE_REASONS
        if not _is_a_pass(candidate, overlooked):
            return "not_passed"
        if decided.facts.awaited:
            return "decision_pending"
        if has_expired(decided.body.quarantine, self.time):
            return "quarantine_expired"
        return self._why_superseded(decided) if candidate.is_current() else "decision_outdated"

    def _why_tried_too_often(self, decided: RecordedDecision) -> str | None:
        tried = self._tried(decided)
        if _is_over(tried.subject, decided.policy.max_tries):
            return "too_many_tries"
        if _is_over(tried.around, decided.policy.max_gate_tries) and not decided.is_of_baseline(self.gate.now):
            return "too_many_gate_tries"
        return None

    def _rule_on(self, found: Sequence[ReleaseCandidate], runs: Sequence[str], overlooked: Collection[str]) -> Ruling:
        """Requires both the latest decision that counts, and that of the newest run, to have passed.

        The second keeps an old run that is decided again from hiding what a newer one showed.
        """
        if not found:
            return Ruling("no_decision", None)
        counted = [one for one in found if decision_counts(one.authority, self.gate.is_governed)]
        if not counted:
            return Ruling("no_authoritative_decision", found[0])
        latest = counted[0]
        of_newest_run = min(counted, key=lambda one: runs.index(one.decided.facts.run))
        for candidate in (latest, of_newest_run):
            if refusal := self._why_not(candidate, overlooked):
                return Ruling(refusal, candidate)
        return Ruling(self._why_tried_too_often(latest.decided), latest)

    def may_ship(self, found: Sequence[ReleaseCandidate], runs: Sequence[str], wanted: ReleaseTarget) -> Ruling:
        """Rules on shipping a subject, by its runs of the `wanted` suite and then by all its `runs`, newest first."""
        whole = self._rule_on(found, runs, ())
        same_suite = [one for one in found if wanted.suite in (None, one.decided.facts.opened.suite)]
        if found and not same_suite:
            return Ruling("suite_differs", whole.basis)
        same_suite = [one for one in same_suite if wanted.run in (None, one.decided.facts.run)]
        ruling = whole if wanted.suite is None else self._rule_on(same_suite, runs, ())
        if ruling.refusal:
            return ruling
        assert ruling.basis
        if wanted.policy not in (None, ruling.basis.decided.body.policy):
            return Ruling("policy_differs", ruling.basis)
        return whole if whole.refusal else ruling

    def may_ship_commit(
        self,
        found: Sequence[ReleaseCandidate],
        runs: Sequence[str],
        commit: str,
        policy: str | None,
        rule_on_subject: Callable[[str | None, str], Ruling],
    ) -> Ruling:
        """Rules on shipping a commit, by the decisions of the `runs` that name it, newest first.

        Each suite that was run from the commit must have passed there, and its subject must still be fit to ship. So
        neither another suite's pass nor an older run can hide a failure. A run whose source is asserted releases
        nothing, but its failure counts.
        """
        own, refused = of_commit(found, commit)
        if not any(decision_counts(one.authority, self.gate.is_governed) for one in own):
            return Ruling("no_authoritative_decision", own[0]) if own else refused
        claimed, _ = of_commit(found, commit, has_same_digests=True)
        wanted = ReleaseTarget(policy=policy)
        own_groups, claimed_groups = self._grouped(own), self._grouped(claimed)
        rulings = [self.may_ship(same, runs, wanted) for same in (*own_groups.values(), *claimed_groups.values())]
        rulings += [rule_on_subject(subject, suite) for subject, suite in claimed_groups]
        return next((one for one in rulings if one.refusal), rulings[0])

    def _grouped(self, found: Sequence[ReleaseCandidate]) -> dict[tuple[str | None, str], list[ReleaseCandidate]]:
        """Groups the decisions that count by their runs' subject and suite."""
        groups: dict[tuple[str | None, str], list[ReleaseCandidate]] = {}
        for one in found:
            if decision_counts(one.authority, self.gate.is_governed):
                opened = one.decided.facts.opened
                groups.setdefault((opened.subject, opened.suite), []).append(one)
        return groups

    def may_roll_back_to_commit(self, found: Sequence[ReleaseCandidate], commit: str) -> Ruling:
        """Accepts a commit if a run that speaks for it may be rolled back to."""
        own, refused = of_commit(found, commit)
        return self.may_roll_back(own, ReleaseTarget()) if own else refused

    def may_roll_back(self, found: Sequence[ReleaseCandidate], wanted: ReleaseTarget) -> Ruling:
        """Accepts a subject that passed and was promoted, whatever is active now, unless some of that is revoked."""
        rulings = []
        for position, then in self.gate.states:
            # Anyone could promote before the gate was governed.
            if then.baseline is None or then.governed != self.gate.is_governed:
                continue
            if wanted.run not in (None, then.baseline.run):
                continue
            of_run = [one for one in found if one.decided.facts.run == then.baseline.run]
            earlier = [one for one in of_run if one.decided.position < position]
            # A proposed baseline may have only advisory decisions. One under the policy that came with it will do.
            counted = [one for one in earlier if decision_counts(one.authority, then.governed)]
            usable = counted or [one for one in earlier if one.decided.body.policy == then.policy]
            if usable:
                rulings.append(Ruling(self._why_no_rollback(usable[0], wanted), usable[0]))
        if not rulings:
            return Ruling("never_promoted", found[0] if found else None)
        return next((ruling for ruling in rulings if ruling.refusal is None), rulings[0])

    def _why_no_rollback(self, candidate: ReleaseCandidate, wanted: ReleaseTarget) -> str | None:
        facts, now = candidate.decided.facts, self.gate.now
        if now and facts.run in now.revoked:
            return "baseline_revoked"
        if wanted.suite not in (None, facts.opened.suite):
            return "suite_differs"
        if not _is_a_pass(candidate, INCOMPARABLE):
            return "not_passed"
        revoked = _why_revoked(candidate.decided, now)
        return revoked or ("suite_revoked" if self._is_entry_revoked(candidate.decided) else None)

    def _is_entry_revoked(self, decided: RecordedDecision) -> bool:
        """Says whether the run's `command` or `url` came with a revoked proposal, and has not been approved again."""
        now = self.gate.now
        if now and now.suite and uses_approved_subject(decided, now, self.find_workflow):
            return False
        revoked = map(self.find_workflow, self.gate.revoked_workflows)
        tested = decided.workflow
        return any(
            (one.suite, one.version.subject_entry) == (tested.suite, tested.version.subject_entry) for one in revoked
        )

    def may_promote(
        self, found: Sequence[ReleaseCandidate], runs: Sequence[str], run: str, reset: bool, is_baseline_tainted: bool
    ) -> Ruling:
        """Rules on making a run the baseline. The run, and its subject, must be fit to ship.

        A governed gate's baseline is replaced only by a run that was compared with it, if the policy compares at all.
        """
        now = self.gate.now
        overlooked = overlooked_in_promotion(now, reset)
        ruling = self._rule_on([one for one in found if one.decided.facts.run == run], runs, overlooked)
        if ruling.refusal:
            return ruling
        whole = self._rule_on(found, runs, overlooked)
        if whole.refusal:
            return whole
        if now is None or not now.governed:
            return ruling
        assert ruling.basis
        decided = ruling.basis.decided
        if now.baseline is None or now.baseline.suite != decided.facts.opened.suite or is_baseline_tainted:
            return Ruling("baseline_reset_needed", ruling.basis)
        return ruling if _has_baseline_of(decided, now) else Ruling("decision_superseded", ruling.basis)

    def release(self, ruling: Ruling, subject: str | None, is_rollback: bool = False) -> Release:
        """Returns the answer that a client is given for a ruling."""
        basis = ruling.basis
        none = Tries(runs=0, passes=0)
        decided = basis.decided if basis else None
        tried = self._tried(decided) if decided else TryCounts(none, none, none)
        shown_policy = decided.policy if decided and self.may_read_policy else None
        return Release(
            gate=self.gate.name,
            governed=self.gate.is_governed,
            subject=subject,
            suite=decided.facts.opened.suite if decided else None,
            workflow=decided.facts.workflow if decided else None,
            policy=decided.body.policy if decided else None,
            allowed=ruling.refusal is None,
            refusal=ruling.refusal,
            message=_message(ruling, is_rollback),
            run_id=decided.facts.run if decided else None,
            standing=basis.authority if basis else None,
            verdict=basis.verdict if basis else None,
            quarantined=quarantined_cases(basis.verdict, shown_policy) if basis else [],
            subject_tries=tried.subject,
            gate_tries=tried.since,
        )


def as_refusal(release: Release, refusal: str) -> Release:
    """Returns the answer turned into a refusal, for a cause that only the client can see."""
    return release.model_copy(update={"allowed": False, "refusal": refusal, "message": _REFUSALS[refusal]})


def _message(ruling: Ruling, is_rollback: bool) -> str:
    refusal, basis = ruling
    if basis is None:
        return _REFUSALS[refusal or "no_decision"]
    if refusal is None and is_rollback:
        return "it was once promoted, and has not been revoked"
    if refusal is None:
        return "it meets every rule except those that compare it with a baseline" if basis.verdict.reasons else _PASSED
    reasons = [*basis.verdict.reasons, *basis.decided.body.reasons]
    return _REFUSALS[refusal].format(
        doubts=" and ".join(DOUBT_MESSAGES[doubt] for doubt in basis.authority.doubts),
        reasons="; ".join(dict.fromkeys(explain(reason, None) for reason in reasons)),
    )
