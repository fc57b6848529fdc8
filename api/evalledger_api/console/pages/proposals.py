"""The pages that list gates, and create and advance the proposals that change them."""

from typing import cast, get_args

from fastapi import Response

from evalledger_api.console.forms import read_as_file
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_kernel.arguments import build_request
from evalledger_schemas.base import WorkId
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.parameters import IdPrefix
from evalledger_schemas.releases import ProposalRequest, ProposalStep, StepRequest

router = console_router()


@router.get("/proposals")
def proposals_page(viewer: CurrentViewer) -> Response:
    proposals = sorted(viewer.all_items(viewer.api.proposals.page), key=lambda one: one.made_at, reverse=True)
    return viewer.render("proposals", proposals=proposals, gates=viewer.all_items(viewer.api.gates.page))


@router.get("/propose")
def propose_page(viewer: CurrentViewer, run: str = "") -> Response:
    viewer.require(viewer.api.proposals.propose)
    if not viewer.form:
        viewer.form |= {"run": run, "policy": "own", "suite": "on"}
    return viewer.render("propose", choices=[one for one in viewer.api.runs.page().items if one.sealed])


@router.post("/propose")
def propose(viewer: CurrentViewer) -> Response:
    form = viewer.form

    def act() -> str:
        run = viewer.api.runs.get(form["run"])
        runs_policy = viewer.api.runs.workflow(run.workflow).policy
        policy = runs_policy
        if form["policy"] == "typed":
            policy = read_as_file(viewer.readers.policy, "policy", form["typed"].encode(errors="replace"))
        request = build_request(
            ProposalRequest,
            gate=policy.name if form["policy"] else form["gate"].strip() or runs_policy.name,
            policy=policy if form["policy"] else None,
            workflow=run.workflow if form["suite"] else None,
            baseline=run.run_id if form["baseline"] else None,
        )
        proposal = viewer.api.proposals.propose(request, idempotency_key=viewer.idempotency_key)
        return f"/proposals/{proposal.id}"

    return viewer.submit(act, lambda: propose_page(viewer))


@router.get("/proposals/{proposal}")
def proposal_page(viewer: CurrentViewer, proposal: IdPrefix) -> Response:
    """Shows a proposal, and how it differs from what is active.

    The buttons carry the digest that was read before the differences, so they fail if it is edited in between.
    """
    view = viewer.api.proposals.get(proposal)
    differences = viewer.attempt(viewer.api.proposals.differences, view.id)
    return viewer.render("proposal", proposal=view, differences=differences, rules=viewer.api.proposals.rules())


@router.post("/proposals/{proposal}")
def take_step(viewer: CurrentViewer, proposal: WorkId) -> Response:
    """Reviews, approves, publishes, activates or revokes a proposal."""

    def act() -> str:
        step = viewer.form["do"]
        if step not in get_args(ProposalStep):
            raise BadInputError("invalid_request", "there is no such step")
        request = build_request(StepRequest, digest=viewer.form["digest"])
        viewer.api.proposals.step(proposal, cast(ProposalStep, step), request, idempotency_key=viewer.idempotency_key)
        return f"/proposals/{proposal}"

    return viewer.submit(act, lambda: proposal_page(viewer, proposal))
