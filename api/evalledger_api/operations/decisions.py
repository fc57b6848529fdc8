"""Asking a host to decide a sealed run again, and reading what it decided."""

from evalledger_api.operations.ledger import Caller, page
from evalledger_api.operations.log import workflow_document
from evalledger_api.operations.runs import Runs
from evalledger_ingestion.control import work as control
from evalledger_ingestion.control.runs import check_baseline
from evalledger_ingestion.store.database import Sql
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner
from evalledger_kernel.errors import idempotency_mismatch
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.work import DECISIONS, DecisionState
from evalledger_kernel.grading.views import decision_view
from evalledger_kernel.workflow import policy_bytes, read_policy
from evalledger_projections import runs, work
from evalledger_schemas.api import Page
from evalledger_schemas.grading import DecisionRequest, DecisionView
from evalledger_schemas.policy import Policy


class Decisions:
    def __init__(self, caller: Caller, runs: Runs) -> None:
        self._caller, self._ledger, self._team, self._runs = caller, caller.ledger, caller.team, runs

    def page(self, run: str, *, limit: int = 100, cursor: str | None = None) -> Page[DecisionView]:
        run, keys = self._runs.get(run).run_id, self._caller.plane.history().keys
        with self._ledger.database.snapshot() as sql:
            found = work.of_run(sql, self._team, run, DECISIONS, int(cursor) if cursor else None, limit + 1)
            views = [(str(one.opened_at), self._view(sql, one, keys)) for one in found]
        return page(views, limit)

    def _view(self, sql: Sql, found: work.Listed, keys: Keyring) -> DecisionView:
        assert isinstance(found.state, DecisionState)
        facts, baseline = (
            runs.facts_of(sql, self._team, found.state.run),
            runs.facts_if(sql, self._team, found.state.baseline),
        )
        return decision_view(found.id, found.state, facts, keys, baseline)

    def get(self, decision: str) -> DecisionView:
        self._ledger.projector.reach(self._team)
        keys = self._caller.plane.history().keys
        with self._ledger.database.snapshot() as sql:
            return self._view(sql, work.find(sql, self._team, DECISIONS, decision), keys)

    def policy(self, decision: str) -> Policy:
        name = self.get(decision).policy
        return read_policy(workflow_document(self._caller, name), name)

    def request(self, run: str, asked: DecisionRequest, *, idempotency_key: str | None = None) -> DecisionView:
        view, decision = self._runs.get(run), self._caller.new_id("decision", idempotency_key)[:32]
        check_baseline(
            self._caller.plane,
            asked.baseline,
            given := asked.policy or self._runs.workflow(view.workflow).policy,
            view.run_id,
        )
        policy = digest(document := policy_bytes(given))
        self._ledger.content.put(self._team, definition_owner(policy), [document])
        self._caller.wrote(
            control.request_decision(self._caller.plane, view.run_id, DECISIONS + decision, policy, asked.baseline)
        )
        if ((made := self.get(decision)).run_id, made.policy) != (view.run_id, policy):
            raise idempotency_mismatch()
        return made
