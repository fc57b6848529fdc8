"""The pages that list gates, and create and advance the proposals that change them."""

from typing import cast, get_args
from unicodedata import normalize

from fastapi import Response
from fastapi.responses import RedirectResponse

from evalledger_api.console.forms import read_as_file
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_picker import run_choices
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.arguments import build_request
from evalledger_schemas.base import WorkId
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evidence import MAX_REASONING_CHARS
from evalledger_schemas.operations.parameters import IdPrefix, NumberCursor
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import ProposalRequest, ProposalStep, StepRequest
from evalledger_schemas.views import RunView

router = console_router()

# The form's choice of gate is this, or an existing gate's name after `_EXISTING`.
_NEW_GATE = "new"
_EXISTING = "is:"


@router.get("/proposals")
def proposals_page(viewer: CurrentViewer) -> Response:
    proposals = sorted(viewer.all_items(viewer.api.proposals.page), key=lambda one: one.made_at, reverse=True)
    return viewer.render("proposals", proposals=proposals, gates=viewer.all_items(viewer.api.gates.page))


@router.get("/propose")
def propose_page(viewer: CurrentViewer, run: str = "") -> Response:
    viewer.require(viewer.api.proposals.propose)
    gates = [(_EXISTING + one.gate, one.gate) for one in viewer.all_items(viewer.api.gates.page)]
    if not viewer.form:
        only_gate = gates[0][0] if len(gates) == 1 else ""
        viewer.form |= {"run": run, "policy": "own", "suite": "on", "gate": only_gate if gates else _NEW_GATE}
    choices = run_choices(viewer, viewer.form["run"])
    return viewer.render("propose", choices=choices, gates=sorted(gates), max_reason=MAX_REASONING_CHARS)


def _chosen_gate(viewer: Viewer) -> str:
    form = viewer.form
    if form["gate"].startswith(_EXISTING):
        return form["gate"].removeprefix(_EXISTING)
    if form["gate"] != _NEW_GATE:
        raise BadInputError("invalid_request", "choose the gate that the proposal is for")
    name = normalize("NFC", form["new_gate"].strip())
    if not name:
        raise BadInputError("invalid_request", "give the new gate a name: the `name` in its policy")
    return name


def _chosen_run(viewer: Viewer) -> RunView:
    if not viewer.form["run"]:
        raise BadInputError("invalid_request", "choose the run to take the policy, the suite or the baseline from")
    return viewer.api.runs.get(viewer.form["run"])


def _chosen_policy(viewer: Viewer) -> Policy | None:
    if viewer.form["policy"] == "typed":
        return read_as_file(viewer.readers.policy, "policy", viewer.form["typed"].encode(errors="replace"))
    return viewer.api.runs.workflow(_chosen_run(viewer).workflow).policy if viewer.form["policy"] else None


@router.post("/propose")
def propose(viewer: CurrentViewer) -> Response:
    form = viewer.form

    def act() -> str:
        request = build_request(
            ProposalRequest,
            policy=_chosen_policy(viewer),
            workflow=_chosen_run(viewer).workflow if form["suite"] else None,
            baseline=_chosen_run(viewer).run_id if form["baseline"] else None,
            gate=_chosen_gate(viewer),
            new_gate=form["gate"] == _NEW_GATE,
            reason=form["reason"],
        )
        proposal = viewer.api.proposals.propose(request, idempotency_key=viewer.idempotency_key)
        return f"/proposals/{proposal.id}"

    return viewer.submit(act, lambda: propose_page(viewer))


@router.get("/proposals/{proposal}")
def proposal_page(
    viewer: CurrentViewer, proposal: IdPrefix, cases: NumberCursor = None, files: NumberCursor = None, digest: str = ""
) -> Response:
    """Shows a proposal, how it differs from what it was made against, and its effects.

    The buttons carry the digest that was read before the changes, so they fail if it is edited in between. The links
    to later pages carry it as `digest`, so nobody approves one version after reading the first page of another.
    """
    api = viewer.api.proposals
    view = api.get(proposal)
    if digest and digest != view.digest:
        return RedirectResponse(f"/console/proposals/{view.id}?edited=true#", 303)
    effects = api.effects(view.id)
    baselines = [("Before", effects.baseline_before), ("Proposed", view.change.baseline)]
    has_suite = view.change.suite and viewer.may(api.changes)
    return viewer.render(
        "proposal",
        proposal=view,
        effects=effects,
        changes=viewer.attempt(api.changes, view.id),
        cases=viewer.attempt(api.cases, view.id, cursor=cases) if has_suite else None,
        files=viewer.attempt(api.files, view.id, cursor=files) if has_suite else None,
        baselines=[(label, viewer.api.runs.get(one.run)) for label, one in baselines if one and view.change.baseline],
    )


@router.post("/proposals/{proposal}")
def take_step(viewer: CurrentViewer, proposal: WorkId) -> Response:
    """Reviews, approves, publishes, activates or revokes a proposal."""

    def act() -> str:
        step = viewer.form["do"]
        if step not in get_args(ProposalStep):
            raise BadInputError("invalid_request", "there is no such step")
        if step == "revoke" and not viewer.form["was_active"] and viewer.api.proposals.get(proposal).phase == "active":
            raise BadInputError(
                "conflict",
                "it was activated after you opened this page, so revoking it now changes the gate; look again",
            )
        request = build_request(StepRequest, digest=viewer.form["digest"])
        viewer.api.proposals.step(proposal, cast(ProposalStep, step), request, idempotency_key=viewer.idempotency_key)
        return f"/proposals/{proposal}"

    return viewer.submit(act, lambda: proposal_page(viewer, proposal))
