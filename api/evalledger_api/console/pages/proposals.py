"""Gates, and the proposals that change them."""

from typing import cast, get_args

from fastapi import Response

from evalledger_api.console.forms import checked, read_as_file
from evalledger_api.console.guard import Visit, console_router
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.base import WorkId
from evalledger_schemas.operations.parameters import IdPrefix
from evalledger_schemas.releases import ProposalRequest, ProposalStep, StepRequest

router = console_router()


@router.get("/proposals")
def proposals_page(viewer: Visit) -> Response:
    listed = sorted(viewer.all_items(viewer.api.proposals.page), key=lambda one: one.made_at, reverse=True)
    return viewer.render("proposals", proposals=listed, gates=viewer.all_items(viewer.api.gates.page))


@router.get("/propose")
def propose_page(viewer: Visit, run: str = "") -> Response:
    viewer.require(viewer.api.proposals.propose)
    if not viewer.form:
        viewer.form |= {"run": run, "policy": "own", "suite": "on"}
    return viewer.render("propose", choices=[one for one in viewer.api.runs.page().items if one.sealed])


@router.post("/propose")
def propose(viewer: Visit) -> Response:
    form = viewer.form

    def act() -> str:
        run = viewer.api.runs.get(form["run"])
        policy = own = viewer.api.runs.workflow(run.workflow).policy
        if form["policy"] == "typed":
            policy = read_as_file(viewer.readers.policy, "policy", form["typed"].encode(errors="replace"))
        asked = checked(
            ProposalRequest,
            gate=policy.name if form["policy"] else form["gate"].strip() or own.name,
            policy=policy if form["policy"] else None,
            workflow=run.workflow if form["suite"] else None,
            baseline=run.run_id if form["baseline"] else None,
        )
        return f"/proposals/{viewer.api.proposals.propose(asked, idempotency_key=viewer.key).id}"

    return viewer.submit(act, lambda: propose_page(viewer))


@router.get("/proposals/{proposal}")
def proposal_page(viewer: Visit, proposal: IdPrefix) -> Response:
    """The buttons carry the digest that was read before the differences, so an edit in between voids them."""
    found = viewer.api.proposals.get(proposal)
    differences = viewer.attempt(viewer.api.proposals.differences, found.id)
    return viewer.render("proposal", proposal=found, differences=differences, rules=viewer.api.proposals.rules())


@router.post("/proposals/{proposal}")
def take_step(viewer: Visit, proposal: WorkId) -> Response:
    def act() -> str:
        step = viewer.form["do"]
        if step not in get_args(ProposalStep):
            raise BadInputError("invalid_request", "there is no such step")
        asked = checked(StepRequest, digest=viewer.form["digest"])
        viewer.api.proposals.step(proposal, cast(ProposalStep, step), asked, idempotency_key=viewer.key)
        return f"/proposals/{proposal}"

    return viewer.submit(act, lambda: proposal_page(viewer, proposal))
