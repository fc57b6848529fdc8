"""Loads a gate's history and a subject's decisions, and asks the kernel whether the subject may ship."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.ledger import ApiCaller
from evalledger_ingestion.control.writer import EventDraft
from evalledger_ingestion.store import log
from evalledger_kernel.canonical import canonical
from evalledger_kernel.decision_currency import is_current
from evalledger_kernel.events.envelope import read_admitted, wrap
from evalledger_kernel.events.work import DECISIONS, PASSES, PassState, id_of, signed_verdict
from evalledger_kernel.facts import no_verdict
from evalledger_kernel.gate.quarantine import has_expired
from evalledger_kernel.governance import attestation, authority
from evalledger_kernel.governance.authority import RecordedDecision
from evalledger_kernel.governance.commits import commit_refusal, tested_commit
from evalledger_kernel.governance.gates import GATES, GateHistory, GateState, gate_stream, is_stray
from evalledger_kernel.governance.release import (
    ReleaseCandidate,
    ReleaseRules,
    ReleaseTarget,
    Ruling,
    TryCounts,
    as_refusal,
    of_commit,
)
from evalledger_kernel.history.team_history import History
from evalledger_kernel.paging import all_items, page_of
from evalledger_projections import decisions, runs
from evalledger_schemas.api import MAX_PAGE_ITEMS, Page
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.governance import Baseline, BaselinePromoted, GateChanged
from evalledger_schemas.operations.releases import AttestationsApi, GatesApi
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.releases import Attestation, DecisionAuthority, GateStatus, Promotion, Release
from evalledger_schemas.views import GateView, RunView


def _status(state: GateState) -> GateStatus:
    return GateStatus(**{name: getattr(state, name) for name in GateStatus.model_fields})


class GatesHandler(Handler):
    group = GatesApi

    def __init__(self, caller: ApiCaller) -> None:
        super().__init__(caller)
        self._cached_workflow = cache(self._workflow)

    def page(self, *, limit: int, cursor: str | None = None) -> Page[GateStatus]:
        states = self._states_of(GATES, self._names_for_page(GATES, cursor, limit), GateState)
        return page_of([(name, _status(state)) for name, state in states], limit)

    def history(self, gate: str) -> GateHistory:
        """Loads every state that a gate has had."""
        entries = log.stream_entries(self._database, self._team, gate_stream(gate))
        bodies = ((entry.position, read_admitted(entry.line).body) for entry in entries)
        return GateHistory(
            gate, ((at, body) for at, body in bodies if isinstance(body, GateChanged | BaselinePromoted))
        )

    def _stream_length(self, before: int | None, stream: str) -> int:
        return self._query(log.stream_length, stream, before)

    def decided(self, of_runs: Sequence[str]) -> Iterator[RecordedDecision]:
        """Yields the runs' decisions, newest first. A run's own decision counts once the run is sealed."""
        with self._database.autocommit() as sql:
            found = [
                (one, runs.facts_of(sql, self._team, one.run)) for one in decisions.of_runs(sql, self._team, of_runs)
            ]
        for one, facts in found:
            if not facts.sealed:
                continue
            workflow = self._cached_workflow(facts.workflow)
            policy = workflow.version.policy if one.body.policy == workflow.policy else self._policy(one.body.policy)
            made = RecordedDecision(one.stream, one.position, one.body, facts, policy, workflow, None)
            graded = self._state_of(PASSES + made.passes.get(one.run, ""), PassState)
            yield replace(made, plan=graded.plan if graded else None)

    def authority_of(self, decided: RecordedDecision, gate: GateHistory | None = None) -> DecisionAuthority:
        """Says whether a decision was authoritative, by its gate's state at that point of the log."""
        then = (gate or self.history(decided.policy.name)).before(decided.position)
        return authority.check_authority(
            decided, then, partial(self._stream_length, decided.position), self._cached_workflow
        )

    def find(self, run: str, decision: str | None) -> RecordedDecision:
        """Returns the run's latest decision, unless one is named. The run's own goes by the run's id."""
        for decided in self.decided([self._run(run).run_id]):
            if id_of(decided.stream).startswith((decision or "").lower()):
                return decided
        raise BadInputError("decision_not_found", "the run has no such decision, or has not finished")

    def standing(self, run: str, *, decision: str | None = None) -> DecisionAuthority:
        return self.authority_of(self.find(run, decision))

    def verdict_of(self, decided: RecordedDecision) -> GateView:
        """Returns a decision's verdict, as far as the keys that signed its run and baseline are still trusted."""
        if any(map(self._is_tainted, decided.calibration_runs)):
            return no_verdict("calibration_tainted")
        baseline = self._query(runs.facts_or_none, decided.baseline)
        is_later = decided.stream.startswith(DECISIONS)
        return decided.facts.trusted_verdict(signed_verdict(decided.body), is_later, baseline, self._keyring())

    def is_current(self, decided: RecordedDecision) -> bool:
        """Says whether the decision still stands: deciding again now is not known to change it."""
        if has_expired(decided.body.quarantine, self._ledger.clock()):
            return False
        return is_current(decided, partial(self._stream_length, None), self._events_of)

    def _count_tries(self, gate: GateHistory, run: str, suite: str, subject: str | None) -> TryCounts:
        """Counts the runs and regrades that were tried on a suite: by the subject, and between promotions."""
        with self._database.autocommit() as sql:
            since = runs.count_tries(sql, self._team, suite, after=gate.last_promotion)
            bounds = gate.promotions_around(runs.opened_at(sql, self._team, run))
            around = runs.count_tries(sql, self._team, suite, None, *bounds)
            return TryCounts(runs.count_tries(sql, self._team, suite, subject) if subject else around, since, around)

    def _load(self, gate: str, of_runs: Sequence[str]) -> tuple[ReleaseRules, list[ReleaseCandidate]]:
        """Loads a gate's release rules, and the decisions of these runs that were made under that gate."""
        history = self.history(gate)
        found = [
            ReleaseCandidate(
                one, self.authority_of(one, history), self.verdict_of(one), cache(partial(self.is_current, one))
            )
            for one in self.decided(of_runs)
            if one.policy.name == gate
        ]
        count_tries = cache(partial(self._count_tries, history))
        rules = ReleaseRules(history, self._cached_workflow, count_tries, self._ledger.clock(), self._may(SEE_CONTENT))
        return rules, found

    def _runs_of(self, subject: str | None, suite: str | None) -> list[str]:
        """Lists a subject's runs, newest first. Where none is pinned, the suite stands for it."""
        return self._query(runs.of_subject, subject) if subject else self._query(runs.of_whole_suite, suite)

    def _runs_like(self, view: RunView) -> list[str]:
        """Lists the runs that tested the same thing. An import stands alone, since nothing pins what it tested."""
        return [view.run_id] if view.origin == "imported" else self._runs_of(view.subject, view.suite)

    def check(
        self,
        gate: str,
        *,
        subject: str | None = None,
        run: str | None = None,
        suite: str | None = None,
        policy: str | None = None,
        rollback: bool = False,
        commit: str | None = None,
    ) -> Release:
        if (run and (subject or suite)) or not (run or subject or suite or commit):
            raise BadInputError(
                "invalid_request", "give a commit, or either a run or the digest of a subject, of a suite or of both"
            )
        self._catch_up()
        if run:
            view = self._run(run)
            subject, of_runs = view.subject, self._runs_like(view)
            wanted = ReleaseTarget(view.suite, policy, None if subject else view.run_id)
        elif subject or suite:
            of_runs, wanted = self._runs_of(subject, suite), ReleaseTarget(suite, policy)
        else:
            assert commit
            return self._check_commit(gate, commit, policy, rollback)
        rules, found = self._load(gate, of_runs)
        ruling = rules.may_roll_back(found, wanted) if rollback else rules.may_ship(found, of_runs, wanted)
        release = rules.release(ruling, subject, rollback)
        if commit is None or not release.allowed:
            return release
        if run and (refusal := commit_refusal(view.source, commit)):
            return as_refusal(release, refusal)
        named = [one for one in found if wanted.suite in (None, one.decided.facts.opened.suite)]
        own, refused = of_commit(named, commit, has_same_digests=suite is not None)
        if not own:
            return rules.release(refused, subject)
        ruling = rules.may_roll_back(own, wanted) if rollback else rules.may_ship(own, of_runs, wanted)
        return rules.release(ruling, subject, rollback)

    def _check_commit(self, gate: str, commit: str, policy: str | None, rollback: bool) -> Release:
        """Says whether a commit may ship, by every run that was made from it."""
        of_runs = self._query(runs.of_commit, commit)
        rules, found = self._load(gate, of_runs)

        @cache
        def rule_on_subject(subject: str | None, suite: str) -> Ruling:
            of_subject = self._runs_of(subject, suite)
            _, decisions_of_subject = self._load(gate, of_subject)
            return rules.may_ship(decisions_of_subject, of_subject, ReleaseTarget(suite, policy))

        if rollback:
            ruling = rules.may_roll_back_to_commit(found, commit)
        else:
            ruling = rules.may_ship_commit(found, of_runs, commit, policy, rule_on_subject)
        return rules.release(ruling, ruling.basis.decided.facts.opened.subject if ruling.basis else None, rollback)

    def is_stray(self, gate: str) -> bool:
        """Says whether a gate is ungoverned in a team that has governed ones."""
        return is_stray(gate, all_items(self.page, limit=MAX_PAGE_ITEMS))

    def promote(self, run: str, asked: Promotion) -> Release:
        view = self._run(run)
        gate = asked.gate or self.find(view.run_id, None).policy.name
        if not asked.gate and self.is_stray(gate):
            raise BadInputError("gate_not_governed", f"`{gate}` is not one of the governed gates; name the gate")

        releases: list[Release] = []

        def decide(history: History) -> list[EventDraft]:
            state = history.state(gate_stream(gate), GateState)
            old = state.baseline if state else None
            of_runs = self._runs_like(view)
            rules, found = self._load(gate, of_runs)
            is_old_tainted = old is not None and self._is_tainted(old.run)
            ruling = rules.may_promote(found, of_runs, view.run_id, asked.reset, is_old_tainted)
            releases.append(rules.release(ruling, view.subject))
            if ruling.refusal or ruling.basis is None:
                return []
            decided = ruling.basis.decided
            new = Baseline(run=view.run_id, pass_id=decided.passes.get(view.run_id), suite=view.suite)
            promoted = BaselinePromoted(gate=gate, baseline=new, decision=decided.stream, by=self._writer.by)
            return [] if new == old else [EventDraft(gate_stream(gate), promoted)]

        self._caller.note_write(self._writer.record([gate_stream(gate)], decide))
        return releases[-1]


class AttestationsHandler(Handler):
    group = AttestationsApi

    def of_run(self, run: str, *, decision: str | None) -> Attestation:
        """Signs a statement of a decision with the team's control key."""
        gates = GatesHandler(self._caller)
        decided = gates.find(run, decision)
        keys = self._keyring()
        decision_authority = gates.authority_of(decided)
        release = gates.check(decision_authority.gate, run=decided.facts.run)
        is_stray_gate = gates.is_stray(decision_authority.gate)
        is_shippable = attestation.may_ship(release, decision_authority, is_stray_gate)
        if is_shippable and (commit := tested_commit(decided.facts.opened.source)):
            is_shippable = gates.check(decision_authority.gate, commit=commit).allowed
        statement = attestation.statement_of(
            decided,
            gates.verdict_of(decided) if decision else self._run(decided.facts.run).gate,
            decision_authority,
            team=self._team,
            log_origin=keys.origin,
            is_shippable=is_shippable,
            time=self._ledger.clock(),
        )
        signer = self._writer.signer_of(keys.control_key or "")
        envelope = wrap(signer, canonical(statement), attestation.PAYLOAD_TYPE).decode()
        return Attestation(envelope=envelope, key_id=signer.key_id, public_key=signer.public_key, statement=statement)
