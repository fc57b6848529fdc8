"""`proposal`."""

import tempfile
from contextlib import suppress
from pathlib import Path

from evalledger._backend.connect import Api, open_api
from evalledger._cli.commands.acting import whole_id
from evalledger._cli.commands.releasing import gate_name
from evalledger._cli.outcome import Line, Outcome
from evalledger._cli.table import minute, table
from evalledger._cli.terminal import clip
from evalledger._cli.words import SHORT_ID, seconds_in, time_words
from evalledger._client import archives
from evalledger._client.asking import valid
from evalledger._local.home import Home
from evalledger_host.workflows.resolve import read_policy
from evalledger_host.workflows.review import resolve_to_run
from evalledger_kernel.errors import BadInputError, NotAuthorisedError
from evalledger_kernel.paging import every
from evalledger_schemas.governance import GovernanceRules
from evalledger_schemas.releases import ProposalRequest, ProposalStep, ProposalView, StepRequest

_NEXT = {"proposed": "review", "reviewed": "approve", "approved": "publish", "published": "activate"}


def _parts(view: ProposalView) -> str:
    return ", ".join(name for name in ("policy", "suite", "baseline") if getattr(view.change, name))


def _outcome(view: ProposalView, more: list[Line] | None = None) -> Outcome:
    lines: list[Line] = [
        [
            (view.phase.upper(), "bold"),
            f"  proposal {view.id[:SHORT_ID]}: the {_parts(view)} of gate {view.change.gate}",
        ],
        f"  digest   {view.digest}",
        *([f"  baseline run {view.change.baseline.run}"] if view.change.baseline else []),
        *(f"  approved by {one.by or 'the operator'}, until {minute(one.expires_at)} UTC" for one in view.approvals),
        *(more or []),
    ]
    if step := _NEXT.get(view.phase):
        lines += [
            "",
            f"Next: evalledger proposal {step} {view.id[:SHORT_ID]}{f' --digest {view.digest}' * (step == 'approve')}",
        ]
    return Outcome(view.model_dump(), lines)


def _workflow(api: Api, suite: str) -> tuple[str, str]:
    """Its digest, and the name of its own policy."""
    if not Path(suite).exists():
        return (name := api.runs.get(suite).workflow), api.runs.workflow(name).policy.name
    with tempfile.TemporaryDirectory() as copy:
        resolved, _ = resolve_to_run(Path(suite), None, Home.from_environment().private, Path(copy))
        archives.upload(api, resolved, Path(copy))
    return resolved.pinned.digest, resolved.pinned.version.policy.name


def propose(which: str | None, file: Path | None, suite: str | None, baseline: str | None, gate: str | None) -> Outcome:
    policy = read_policy(file) if file else None
    with open_api(writing=True) as api:
        earlier = api.proposals.get(which) if which else None
        workflow, own = _workflow(api, suite) if suite else (None, None)
        name = earlier.change.gate if earlier else gate_name(gate) if gate else policy.name if policy else own
        asked = valid(
            ProposalRequest, gate=name, policy=policy, workflow=workflow, baseline=baseline and whole_id(api, baseline)
        )
        return _outcome(api.proposals.edit(earlier.id, asked) if earlier else api.proposals.propose(asked))


def list_proposals() -> Outcome:
    with open_api() as api:
        gates, views = list(every(api.gates.page)), sorted(every(api.proposals.page), key=lambda view: view.made_at)
    of_gates = [
        (
            "yes" if one.governed else "no",
            *(
                (part or "-").removeprefix("sha256:")[:SHORT_ID]
                for part in (one.policy, one.suite, one.baseline and one.baseline.run)
            ),
            clip(one.gate, 60),
        )
        for one in gates
    ]
    rows = [
        (one.id[:SHORT_ID], minute(one.made_at), one.phase, _parts(one), clip(one.change.gate, 60)) for one in views
    ]
    lines = [
        *table(("GOVERNED", "POLICY", "SUITE", "BASELINE", "GATE"), of_gates),
        "",
        *table(("PROPOSAL", "MADE (UTC)", "PHASE", "CHANGES", "GATE"), rows),
    ]
    return Outcome(
        {"gates": [one.model_dump() for one in gates], "proposals": [one.model_dump() for one in views]}, lines
    )


def show(which: str) -> Outcome:
    with open_api() as api:
        view, changed = api.proposals.get(which), ["What it changes needs evaluation.content.read."]
        with suppress(NotAuthorisedError):
            changed = api.proposals.differences(view.id).items
        now = next((one.baseline for one in every(api.gates.page) if one.gate == view.change.gate), None)
        for sign, baseline in (("-", now), ("+", view.change.baseline)) if view.change.baseline else ():
            if baseline and (run := api.runs.get(baseline.run)):
                passed = f"{run.counts.passed:,} of {run.counts.planned} rows passed"
                changed.append(f"{sign} baseline {run.run_id[:SHORT_ID]}, {run.origin}: {passed}")
    outcome = _outcome(view, ["", *(f"  {line}" for line in changed)])
    return Outcome(outcome.data | {"differences": changed}, outcome.lines)


def take(which: str, step: ProposalStep, digest: str | None) -> Outcome:
    if step == "approve" and not digest:
        raise BadInputError(
            "usage", "give the --digest that `proposal show` printed, so that you approve what you read"
        )
    with open_api(writing=True) as api:
        view = api.proposals.get(which)
        return _outcome(api.proposals.step(view.id, step, valid(StepRequest, digest=digest or view.digest)))


def rules(approvers: int | None, agents: bool | None, expiry: str | None) -> Outcome:
    given = {"approvers": approvers, "agents_may_propose": agents}
    changes = {name: value for name, value in given.items() if value is not None}
    changes |= {"approval_seconds": seconds_in(expiry, "--expiry") or 0} if expiry else {}
    with open_api(writing=bool(changes)) as api:
        found = api.proposals.rules()
        if changes:
            found = api.proposals.set_rules(valid(GovernanceRules, **dict(found) | changes))
    said = f"A proposal needs {found.approvers} approvals, each good for {time_words(found.approval_seconds)}."
    return Outcome(found.model_dump(), [f"{said} Agents may {'' if found.agents_may_propose else 'not '}propose."])
