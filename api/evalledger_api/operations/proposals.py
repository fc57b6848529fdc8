"""Records proposals to change a gate's policy, suite or baseline, and the steps that people take on them."""

import json
import re
from difflib import unified_diff
from functools import partialmethod
from itertools import islice

from evalledger_api.operations.handler import Handler
from evalledger_ingestion.control import proposals as control
from evalledger_kernel.commands.proposals import check_baseline_run, check_baseline_suite
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.governance.gates import GateState
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, ProposalState
from evalledger_kernel.paging import page_of
from evalledger_schemas.api import Page
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.governance import Baseline, Change, GovernanceRules
from evalledger_schemas.operations.governance import ProposalsApi
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import ProposalRequest, ProposalStep, ProposalView, StepRequest


class ProposalsHandler(Handler):
    group = ProposalsApi

    def rules(self) -> GovernanceRules:
        return control.rules_in(self._writer.history([GOVERNANCE]))

    def set_rules(self, rules: GovernanceRules) -> GovernanceRules:
        self._caller.note_write(control.set_rules(self._writer, rules))
        return self.rules()

    def _views(self, names: list[str]) -> list[ProposalView]:
        fields = ProposalView.model_fields.keys() - {"id"}
        states = self._states_of(PROPOSALS, names, ProposalState)
        return [ProposalView(id=name, **{key: getattr(state, key) for key in fields}) for name, state in states]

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

    def differences(self, proposal: str) -> Page[str]:
        change = self.get(proposal).change
        gate = self._gate_state(change.gate) or GateState(gate="")
        diff = unified_diff(self._lines_to_compare(gate, change), self._lines_to_compare(change, change), lineterm="")
        return Page(items=list(islice(diff, 2, None)), next=None)  # The first two lines would name files.

    def _change(self, asked: ProposalRequest) -> Change:
        """Checks a request, stores its policy, and returns the change that it proposes."""
        gate = asked.gate or (asked.policy.name if asked.policy else None)
        if gate is None or (asked.policy and asked.policy.name != gate):
            raise BadInputError("invalid_request", "name the gate; a policy is for the gate that has its `name`")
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

    def propose(self, asked: ProposalRequest, *, idempotency_key: str | None) -> ProposalView:
        proposal = self._caller.new_id("proposal", idempotency_key)[:32]
        self._caller.note_write(control.propose(self._writer, proposal, self._change(asked), is_edit=False))
        return self.get(proposal)

    def edit(self, proposal: str, asked: ProposalRequest) -> ProposalView:
        self._caller.note_write(control.propose(self._writer, self.get(proposal).id, self._change(asked), is_edit=True))
        return self.get(proposal)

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
