"""Records proposals to change a gate's policy, suite or baseline, and the steps that people take on them."""

import json
import re
from difflib import unified_diff
from functools import partialmethod
from itertools import islice

from evalledger_api.operations.gates import GatesHandler
from evalledger_api.operations.handler import Handler
from evalledger_api.operations.proposed_suite import ProposalBasis, ProposedSuites
from evalledger_ingestion.control import proposals as control
from evalledger_ingestion.store import log
from evalledger_kernel.commands.proposal_views import ProposalReader
from evalledger_kernel.commands.proposals import check_baseline_run, check_baseline_suite, check_gate_exists
from evalledger_kernel.content import proposal_owner
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.events.access import PRINCIPALS, PrincipalState
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.governance.effects import effects_of, withdrawal
from evalledger_kernel.governance.gates import GateState, gate_stream
from evalledger_kernel.governance.policy_words import compare_policies
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, ProposalState
from evalledger_kernel.paging import all_items, page_of
from evalledger_projections import cases, suite_cases
from evalledger_schemas.api import MAX_PAGE_ITEMS, Page
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.events import Body
from evalledger_schemas.governance import Activated, Baseline, Change, GovernanceRules, Proposed, Revoked
from evalledger_schemas.operations.governance import ProposalsApi
from evalledger_schemas.policy import Policy
from evalledger_schemas.proposal_changes import CaseEdits, FileEdits, ProposalChanges, ProposalEffects, ProposalReason
from evalledger_schemas.releases import ProposalRequest, ProposalStep, ProposalView, StepRequest


class ProposalsHandler(Handler):
    group = ProposalsApi

    def rules(self) -> GovernanceRules:
        return control.rules_in(self._writer.history([GOVERNANCE]))

    def set_rules(self, rules: GovernanceRules) -> GovernanceRules:
        self._caller.note_write(control.set_rules(self._writer, rules))
        return self.rules()

    def _views(self, names: list[str]) -> list[ProposalView]:
        states = self._states_of(PROPOSALS, names, ProposalState)
        by = self._writer.by
        actor = self._state_of(PRINCIPALS + by, PrincipalState) if by else None
        reader = ProposalReader(by, actor, self._caller.permissions, self.rules(), self._ledger.clock())
        gates = self._writer.history({gate_stream(state.change.gate) for _, state in states})
        return [
            reader.view(name, state, gates.state(gate_stream(state.change.gate), GateState)) for name, state in states
        ]

    def page(self, *, limit: int, cursor: str | None) -> Page[ProposalView]:
        views = self._views(self._names_for_page(PROPOSALS, cursor, limit))
        return page_of([(view.id, view) for view in views], limit)

    def get(self, proposal: str) -> ProposalView:
        wanted = proposal.lower()
        found = []
        if re.fullmatch("[0-9a-f]{1,32}", wanted):
            endings = self._writer.names_under(PROPOSALS + wanted, "", 2) or [""]
            found = self._views([wanted + ending for ending in endings])
        if len(found) != 1:
            raise BadInputError(
                "proposal_not_found", f"no one proposal matches {proposal!r}; `proposal list` shows them"
            )
        return found[0]

    def policy(self, name: str) -> Policy:
        try:
            return self._policy(name)
        except RefusedError:
            raise BadInputError("policy_not_found", f"{name} is not a policy") from None

    def _lines_to_compare(self, source: GateState | Change, change: Change) -> list[str]:
        """Writes out the parts of a gate's state, or of a change, that the change would replace."""
        shown: dict[str, object] = {}
        if change.policy and source.policy:
            shown["policy"] = self.policy(source.policy).model_dump(exclude_defaults=True)
        if change.workflow and source.workflow:
            version = self._workflow(source.workflow).version
            shown["suite"] = version.suite.model_dump(exclude_defaults=True)
            if version.subject_entry:
                shown["subject"] = version.subject_entry
        return json.dumps(shown, indent=1, ensure_ascii=False).splitlines()

    def _last_events(self, proposal: str) -> dict[type[Body], tuple[int, Body]]:
        """Returns a proposal's last event of each type, with its position."""
        entries = log.stream_entries(self._database, self._team, PROPOSALS + proposal)
        placed = ((entry.position, read_admitted(entry.line).body) for entry in entries)
        return {type(body): (position, body) for position, body in placed}

    def _basis(self, proposal: str) -> tuple[ProposalBasis, Proposed]:
        """Returns what a proposal was made against, and the event that made or last edited it."""
        position, made = self._last_events(self.get(proposal).id)[Proposed]
        assert isinstance(made, Proposed)
        gate = GatesHandler(self._caller).history(made.gate).before(position)
        return ProposalBasis(made.change, position, gate or GateState(gate=made.gate)), made

    def changes(self, proposal: str) -> ProposalChanges:
        basis, made = self._basis(proposal)
        reason = policy = None
        if made.reason:
            (stored,) = self._content.find(self._team, proposal_owner(self.get(proposal).id), [made.reason])
            if stored.presence != "erased":
                reason = ProposalReason.model_validate_json(b"".join(stored.segments)).text
        if basis.change.policy:
            earlier = self.policy(basis.gate.policy) if basis.gate.policy else None
            policy = compare_policies(earlier, self.policy(basis.change.policy))
        return ProposalChanges(
            reason=reason,
            is_reason_erased=bool(made.reason) and reason is None,
            policy=policy,
            suite=ProposedSuites(self._caller).summary(basis),
        )

    def cases(self, proposal: str, *, limit: int, cursor: str | None) -> CaseEdits:
        return ProposedSuites(self._caller).cases(self._basis(proposal)[0], int(cursor or 0), limit)

    def files(self, proposal: str, *, limit: int, cursor: str | None) -> FileEdits:
        return ProposedSuites(self._caller).files(self._basis(proposal)[0], int(cursor or 0), limit)

    def effects(self, proposal: str) -> ProposalEffects:
        """A promotion makes no proposal stale, so a step that is still to come is judged by the gate as it is now."""
        view = self.get(proposal)
        events = self._last_events(view.id)
        history = GatesHandler(self._caller).history(view.change.gate)

        def gate_before(step: type[Body]) -> GateState | None:
            return history.before(events[step][0]) if step in events else history.now

        has_activation = view.was_active or view.status not in ("stale", "revoked")
        before = gate_before(Activated if has_activation else Proposed)
        return ProposalEffects(
            activation=effects_of(before, view.change, is_revoked=False) if has_activation else [],
            revocation=effects_of(gate_before(Revoked), view.change, is_revoked=True)
            if view.was_active
            else withdrawal(),
            baseline_before=before.baseline if before else None,
        )

    def differences(self, proposal: str) -> Page[str]:
        change, _, gate = self._basis(proposal)[0]
        diff = unified_diff(self._lines_to_compare(gate, change), self._lines_to_compare(change, change), lineterm="")
        return Page(items=list(islice(diff, 2, None)), next=None)  # The first two lines would name files.

    def _change(self, asked: ProposalRequest) -> Change:
        """Checks a request, stores its policy, and returns the change that it proposes."""
        gate = asked.gate or (asked.policy.name if asked.policy else None)
        if gate is None:
            raise BadInputError("invalid_request", "name the gate that the proposal is for")
        if asked.policy and asked.policy.name != gate:
            raise BadInputError(
                "invalid_request",
                f"the policy is for the gate `{asked.policy.name}`, and the proposal for `{gate}`; "
                "a policy is for the gate that has its `name`, or for `default` if it has none",
            )
        if not (asked.policy or asked.workflow or asked.baseline):
            raise BadInputError("invalid_request", "propose a policy, a suite or a baseline")
        policy = baseline = None
        if asked.policy:
            refuse_secrets(asked.policy.model_dump(), "the policy")
            policy = self._store_policy(asked.policy)
        if asked.baseline:
            run = self._run(asked.baseline)
            check_baseline_run(run)
            baseline = Baseline(run=run.run_id, pass_id=self._closed_pass(run.run_id), suite=run.suite)
        suite = self._workflow(asked.workflow).suite if asked.workflow else None
        if baseline:
            check_baseline_suite(baseline, suite, self._gate_state(gate))
        return Change(gate=gate, policy=policy, suite=suite, workflow=asked.workflow, baseline=baseline)

    def _gates_named_by_runs(self, change: Change) -> set[str]:
        """Returns the gates that the proposed baseline, the suite's last run and the team's last run were held to.

        If nothing has been run, the suite's own policy stands for them.
        """
        self._catch_up()
        found = [run for _, run in self._query(cases.newest_runs, None, cases.END_OF_LOG, 1)]
        if change.suite and change.workflow:
            if not found:
                return {self._workflow(change.workflow).version.policy.name}
            found += self._query(suite_cases.runs_around, change.suite, change.workflow, cases.END_OF_LOG)[:1]
        if change.baseline:
            found.append(change.baseline.run)
        gates = GatesHandler(self._caller)
        own = {self._workflow(self._run(run).workflow).version.policy.name for run in found}
        return own | {decided.policy.name for decided in gates.decided(found)}

    def _record(self, proposal: str, change: Change, reason: str | None, is_edit: bool) -> ProposalView:
        stored = None
        if text := (reason or "").replace("\r\n", "\n").strip():
            refuse_secrets({"reason": text}, "the proposal")
            salt = self._ledger.derive("reason", self._team, proposal)[:32]  # A repeated request gets the same digest.
            stored = ProposalReason(format=1, salt=salt, text=text)
        self._caller.note_write(control.propose(self._writer, proposal, change, stored, is_edit))
        return self.get(proposal)

    def propose(self, asked: ProposalRequest, *, idempotency_key: str | None) -> ProposalView:
        proposal = self._caller.new_id("proposal", idempotency_key)[:32]
        change = self._change(asked)
        is_repeated = self._state_of(PROPOSALS + proposal, ProposalState) is not None
        if not (asked.new_gate or is_repeated):
            gates = [one.gate for one in all_items(GatesHandler(self._caller).page, limit=MAX_PAGE_ITEMS)]
            check_gate_exists(change.gate, gates, () if gates else self._gates_named_by_runs(change))
        return self._record(proposal, change, asked.reason, is_edit=False)

    def edit(self, proposal: str, asked: ProposalRequest) -> ProposalView:
        return self._record(self.get(proposal).id, self._change(asked), asked.reason, is_edit=True)

    def _take_step(
        self, step: ProposalStep, proposal: str, asked: StepRequest, *, idempotency_key: str | None
    ) -> ProposalView:
        view = self.get(proposal)
        request = self._caller.new_id(f"{step}/{view.id}", idempotency_key)[:32]
        self._caller.note_write(control.take_step(self._writer, view.id, view.change.gate, step, asked, request))
        return self.get(view.id)

    review = partialmethod(_take_step, "review")
    approve = partialmethod(_take_step, "approve")
    publish = partialmethod(_take_step, "publish")
    activate = partialmethod(_take_step, "activate")
    revoke = partialmethod(_take_step, "revoke")
