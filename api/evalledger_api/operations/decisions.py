"""Asks a host to decide a sealed run again, and reads what it decided."""

import re
from functools import cached_property

from evalledger_api.operations.gates import GatesHandler
from evalledger_api.operations.handler import Handler
from evalledger_ingestion.control import work as control
from evalledger_ingestion.control.runs import check_baseline, state_of
from evalledger_ingestion.store.database import Sql
from evalledger_kernel.canonical import digest
from evalledger_kernel.commands.runs import decision_terms
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.work import DECISIONS, DecisionState, id_of
from evalledger_kernel.governance.authority import RecordedDecision
from evalledger_kernel.governance.release import chosen_baseline
from evalledger_kernel.grading.views import decision_view, own_decision_view
from evalledger_kernel.paging import page_of
from evalledger_kernel.workflow import policy_bytes
from evalledger_projections import runs, work
from evalledger_schemas.api import Page
from evalledger_schemas.errors import BadInputError, idempotency_mismatch
from evalledger_schemas.grading import DecisionRequest, DecisionView
from evalledger_schemas.operations.passes import DecisionsApi
from evalledger_schemas.policy import Policy


class DecisionsHandler(Handler):
    group = DecisionsApi

    @cached_property
    def _gates(self) -> GatesHandler:
        return GatesHandler(self._caller)

    def page(self, run: str, *, limit: int, cursor: str | None) -> Page[DecisionView]:
        run, keys = self._run(run).run_id, self._keyring()
        with self._database.snapshot() as sql:
            found = work.of_run(sql, self._team, run, DECISIONS, int(cursor) if cursor else None, limit + 1)
            views = [(str(one.opened_at), self._view(sql, one, keys)) for one in found]
        return page_of(views, limit)

    def _view(self, sql: Sql, found: work.WorkEntry, keys: Keyring) -> DecisionView:
        assert isinstance(found.state, DecisionState)
        facts = runs.facts_of(sql, self._team, found.state.run)
        baseline = runs.facts_or_none(sql, self._team, found.state.baseline)
        calibration = (runs.facts_or_none(sql, self._team, run) for run in found.state.calibration_runs)
        return decision_view(found.id, found.state, facts, keys, baseline, calibration)

    def get(self, decision: str) -> DecisionView:
        if re.fullmatch("[0-9a-f]{32}", decision) and state_of(self._writer, decision):
            own = self._gates.find(decision, decision)
            return own_decision_view(own.facts, own.body, self._gates.verdict_of(own))
        self._catch_up()
        keys = self._keyring()
        with self._database.snapshot() as sql:
            return self._view(sql, work.find(sql, self._team, DECISIONS, decision), keys)

    def policy(self, decision: str) -> Policy:
        view = self.get(decision)
        if view.decision_id == view.run_id:
            return self._workflow(self._run(view.run_id).workflow).version.policy
        return self._policy(view.policy)

    def _equivalent(self, latest: RecordedDecision, policy: Policy, baseline: str | None) -> DecisionView | None:
        """Returns the decision, awaited or made, that a new one with this policy and baseline would only repeat."""
        facts, name = latest.facts, digest(policy_bytes(policy))
        if facts.awaited:
            awaited = self.get(facts.awaited)
            is_same = (awaited.policy, awaited.baseline, awaited.pass_id) == (name, baseline, facts.selected_pass)
            return awaited if is_same else None
        heads = self._heads_for(facts.run, facts.opened.suite, policy, baseline) + self._calibration_heads(policy)
        if latest.body.policy == name and self._gates.is_current(latest) and latest.reads_only(heads):
            return self.get(id_of(latest.stream))
        return None

    def _last_choices(self, latest: RecordedDecision) -> tuple[Policy, str | None]:
        """Returns the policy, and any baseline in place of the gate's own, of the run's last requested decision."""
        if awaited := latest.facts.awaited:
            return self.policy(awaited), self.get(awaited).baseline
        return latest.policy, chosen_baseline(latest, self._gates.history(latest.policy.name))

    def request(self, run: str, asked: DecisionRequest, *, idempotency_key: str | None = None) -> DecisionView:
        view = self._run(run)
        if not view.sealed:
            raise BadInputError("not_sealed", f"run {view.run_id} has not finished, or was abandoned")
        if asked.policy:
            refuse_secrets(asked.policy.model_dump(), "the policy")
        latest = self._gates.find(view.run_id, None)
        policy, baseline = decision_terms(asked, *self._last_choices(latest))
        check_baseline(self._writer, baseline, policy, view.run_id)
        equivalent = self._equivalent(latest, policy, baseline) if asked.reuse else None
        if equivalent:
            return equivalent
        decision = self._caller.new_id("decision", idempotency_key)[:32]
        name = self._store_policy(policy)
        self._caller.note_write(
            control.request_decision(self._writer, view.run_id, DECISIONS + decision, name, baseline)
        )
        made = self.get(decision)
        if made.run_id != view.run_id or (asked.policy and made.policy != name):
            raise idempotency_mismatch()
        return made
