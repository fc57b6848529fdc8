"""The `proposal` commands, which change a governed gate's policy, suite or baseline through review and approval."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evalledger._backend.connection import current_home, fetch_all, full_run_id, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.gates import gate_name
from evalledger._cli.formatting import counted, duration_words, short_id, table, to_minute
from evalledger._cli.options import GateName, Limit, parse_duration
from evalledger._cli.outcome import Outcome
from evalledger._cli.proposal_output import describe, proposal_lines
from evalledger._cli.terminal import clip
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.operations.public import Api
    from evalledger_schemas.policy import Policy
    from evalledger_schemas.releases import ProposalStep, ProposalView

app = CommandSet()
group = app.group("proposal", "Propose, review and approve changes to a gate.")

Proposal = Annotated[str, Argument(metavar="PROPOSAL", help="A proposal's id, or a unique prefix of it.")]
PolicyFile = Annotated[Path | None, Option("--policy", metavar="FILE", help="The policy to propose.")]
Suite = Annotated[str | None, Option(metavar="DIR|RUN", help="The suite to propose: its folder, or a run of it.")]
Baseline = Annotated[str | None, Option(metavar="RUN", help="The run to propose as the baseline.")]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why the change is wanted, for the approver to read.")]
NewGate = Annotated[bool, Option("--new-gate", help="Confirm that the gate is a new one.")]
Digest = Annotated[
    str | None, Option(metavar="SHA256", help="The digest that `proposal show` printed. `approve` requires it.")
]


def _outcome(api: Api, view: ProposalView) -> Outcome:
    """Returns a proposal as it stands after a command, with its effects for people to read."""
    return Outcome(view.model_dump(), proposal_lines(view, api.proposals.effects(view.id)))


def _proposed_workflow(api: Api, suite: str) -> tuple[str, str]:
    """Returns the digest of a run's or a folder's workflow, and the name of its policy. A folder is uploaded."""
    from tempfile import TemporaryDirectory

    from evalledger._client import archives
    from evalledger_host.workflows.review import resolve_to_run

    if not Path(suite).exists():
        workflow = api.runs.get(suite).workflow
        return workflow, api.runs.workflow(workflow).policy.name
    with TemporaryDirectory() as copy:
        resolved, _ = resolve_to_run(Path(suite), None, current_home().private, Path(copy))
        archives.upload(api, resolved, Path(copy))
    return resolved.pinned.digest, resolved.pinned.version.policy.name


def _request(
    api: Api, gate: str | None, policy: Policy | None, suite: str | None, baseline: str | None
) -> dict[str, Any]:
    """Builds a proposal. Without `gate`, it is for the gate that the policy names, or else the suite's own policy."""
    workflow, suite_gate = _proposed_workflow(api, suite) if suite else (None, None)
    if gate is None:
        gate = policy.name if policy else suite_gate
    baseline = baseline and full_run_id(api, baseline)
    return {"gate": gate, "policy": policy, "workflow": workflow, "baseline": baseline}


@group.command("create")
def create_proposal(
    policy_file: PolicyFile = None,
    suite: Suite = None,
    baseline: Baseline = None,
    gate: GateName = None,
    reason: Reason = None,
    new_gate: NewGate = False,
) -> Outcome:
    """Propose a policy, a suite, a baseline, or several together."""
    from evalledger_host.workflows.definition_files import read_policy

    policy = read_policy(policy_file) if policy_file else None
    with open_api(writing=True) as api:
        request = _request(api, gate_name(gate) if gate else None, policy, suite, baseline)
        view = api.proposals.propose(request | {"reason": reason, "newGate": new_gate})
        return _outcome(api, view)


@group.command("edit")
def edit_proposal(
    proposal: Proposal,
    policy_file: PolicyFile = None,
    suite: Suite = None,
    baseline: Baseline = None,
    reason: Reason = None,
) -> Outcome:
    """Replace everything in a proposal.

    Its reviews and approvals no longer count.
    """
    from evalledger_host.workflows.definition_files import read_policy

    policy = read_policy(policy_file) if policy_file else None
    with open_api(writing=True) as api:
        earlier = api.proposals.get(proposal)
        request = _request(api, earlier.change.gate, policy, suite, baseline)
        return _outcome(api, api.proposals.edit(earlier.id, request | {"reason": reason}))


@group.command("list")
def list_proposals() -> Outcome:
    """List the gates and the proposals."""
    with open_api() as api:
        gates = fetch_all(api.gates.page)
        views = sorted(fetch_all(api.proposals.page), key=lambda view: view.made_at)
    gate_rows = [
        (
            "yes" if gate.governed else "no",
            short_id(gate.policy or "-"),
            short_id(gate.suite or "-"),
            short_id(gate.baseline.run) if gate.baseline else "-",
            clip(gate.gate, 60),
        )
        for gate in gates
    ]
    proposal_rows = [
        (
            short_id(view.id),
            to_minute(view.made_at),
            view.status_words.lower(),
            ", ".join(view.change.parts),
            clip(view.change.gate, 60),
        )
        for view in views
    ]
    lines = [
        *table(("GOVERNED", "POLICY", "SUITE", "BASELINE", "GATE"), gate_rows),
        "",
        *table(("PROPOSAL", "MADE (UTC)", "STATUS", "CHANGES", "GATE"), proposal_rows),
    ]
    data = {"gates": [gate.model_dump() for gate in gates], "proposals": [view.model_dump() for view in views]}
    return Outcome(data, lines)


@group.command("show")
def show_proposal(proposal: Proposal, limit: Limit = 50) -> Outcome:
    """Show what a proposal changes, why, and with what effects.

    It lists the cases, the files' lines and the policy's rules that differ from those that it was proposed against.
    """
    with open_api() as api:
        return describe(api, api.proposals.get(proposal), limit)


def _take_step(proposal: str, step: ProposalStep, digest: str | None) -> Outcome:
    with open_api(writing=True) as api:
        before = api.proposals.get(proposal)
        return _outcome(api, api.proposals.step(before.id, step, {"digest": digest or before.digest}))


@group.command("review")
def review(proposal: Proposal, digest: Digest = None) -> Outcome:
    """Record that you have read a proposal."""
    return _take_step(proposal, "review", digest)


@group.command("approve")
def approve(proposal: Proposal, digest: Digest = None) -> Outcome:
    """Approve a proposal that someone else made."""
    if not digest:
        raise BadInputError(
            "usage", "give the --digest that `proposal show` printed, so that you approve what you read"
        )
    return _take_step(proposal, "approve", digest)


@group.command("publish")
def publish(proposal: Proposal, digest: Digest = None) -> Outcome:
    """Make an approved proposal final, ready to activate.

    This uses up its approvals, and it can no longer be edited.
    """
    return _take_step(proposal, "publish", digest)


@group.command("activate")
def activate(proposal: Proposal, digest: Digest = None) -> Outcome:
    """Put a published proposal into effect."""
    return _take_step(proposal, "activate", digest)


@group.command("revoke")
def revoke(proposal: Proposal, digest: Digest = None) -> Outcome:
    """Withdraw a proposal.

    If it was active, nothing that was decided under it may ship.
    """
    return _take_step(proposal, "revoke", digest)


@group.command("rules")
def proposal_rules(
    approvers: Annotated[
        int | None, Option(metavar="N", min=1, max=10, help="How many approvals a proposal needs.")
    ] = None,
    agents: Annotated[bool | None, Option("--agents/--no-agents", help="Whether agents may make proposals.")] = None,
    expiry: Annotated[str | None, Option(metavar="TIME", help="How long an approval lasts, such as 7d.")] = None,
) -> Outcome:
    """Show or change the team's rules for proposals."""
    given = {"approvers": approvers, "agentsMayPropose": agents}
    changes = {name: value for name, value in given.items() if value is not None}
    if expiry:
        changes["approvalSeconds"] = parse_duration(expiry, "--expiry") or 0
    with open_api(writing=bool(changes)) as api:
        rules = api.proposals.rules()
        if changes:
            rules = api.proposals.set_rules(rules.model_dump() | changes)
    sentences = (
        f"A proposal needs {counted(rules.approvers, 'approval')}.",
        f"An approval lasts for {duration_words(rules.approval_seconds)}.",
        f"Agents {'may' if rules.agents_may_propose else 'may not'} propose.",
    )
    return Outcome(rules.model_dump(), [" ".join(sentences)])
