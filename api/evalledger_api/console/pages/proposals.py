"""Gates, and the proposals that change them."""

from fastapi import Response

from evalledger_api.console.forms import checked, read_as_file
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.public import governance, releases, runs
from evalledger_api.public.guard import Prefix
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.base import WorkId
from evalledger_schemas.releases import ProposalRequest, StepRequest

router = console_router()


@router.get("/proposals")
def proposals_page(viewer: Visit) -> Response:
    listed = sorted(viewer.every(governance.list_proposals), key=lambda one: one.made_at, reverse=True)
    return viewer.render("proposals", proposals=listed, gates=viewer.every(releases.list_gates))


@router.get("/propose")
def propose_page(viewer: Visit, run: str = "") -> Response:
    viewer.require(governance.make_proposal)
    if not viewer.form:
        viewer.form |= {"run": run, "policy": "own", "suite": "on"}
    return viewer.render("propose", choices=[one for one in viewer.ask(runs.list_runs).items if one.sealed])


@router.post("/propose")
def propose(viewer: Visit) -> Response:
    form = viewer.form

    def act() -> str:
        run = viewer.ask(runs.get_run, run=form["run"])
        policy = own = viewer.ask(runs.get_workflow, digest=run.workflow).policy
        if form["policy"] == "typed":
            policy = read_as_file(viewer.readers.policy, "policy", form["typed"].encode(errors="replace"))
        asked = checked(
            ProposalRequest,
            gate=policy.name if form["policy"] else form["gate"].strip() or own.name,
            policy=policy if form["policy"] else None,
            workflow=run.workflow if form["suite"] else None,
            baseline=run.run_id if form["baseline"] else None,
        )
        return f"/proposals/{viewer.ask(governance.make_proposal, asked=asked, key=viewer.key).id}"

    return viewer.submit(act, lambda: propose_page(viewer))


@router.get("/proposals/{proposal}")
def proposal_page(viewer: Visit, proposal: Prefix) -> Response:
    """The buttons carry the digest that was read before the differences, so an edit in between voids them."""
    found = viewer.ask(governance.get_proposal, proposal=proposal)
    differences = viewer.attempt(governance.get_proposal_differences, proposal=found.id)
    return viewer.render(
        "proposal", proposal=found, differences=differences, rules=viewer.ask(governance.get_governance)
    )


@router.post("/proposals/{proposal}")
def take_step(viewer: Visit, proposal: WorkId) -> Response:
    def act() -> str:
        if (route := governance.TAKING.get(viewer.form["do"])) is None:
            raise BadInputError("invalid_request", "there is no such step")
        viewer.ask(route, proposal=proposal, asked=checked(StepRequest, digest=viewer.form["digest"]), key=viewer.key)
        return f"/proposals/{proposal}"

    return viewer.submit(act, lambda: proposal_page(viewer, proposal))
