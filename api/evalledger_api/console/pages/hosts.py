"""The page that lists, enrols, retires and revokes the keys that may sign runs. It also shows the ledger's own keys."""

from fastapi import Response

from evalledger_api.console.forms import read_as_file
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_kernel.arguments import build_request
from evalledger_schemas.access import NewHost
from evalledger_schemas.errors import BadInputError

router = console_router()


@router.get("/hosts")
def hosts_page(viewer: CurrentViewer) -> Response:
    hosts = viewer.all_items(viewer.api.hosts.page)
    hosts.sort(key=lambda host: (host.status != "active", host.enrolled_at or ""))
    return viewer.render("hosts", hosts=hosts, keys=viewer.api.log.keys())


@router.post("/hosts")
def act_on_host(viewer: CurrentViewer) -> Response:
    """Enrols, retires or revokes a host's key, according to the button that was pressed."""
    form = viewer.form

    def enrol() -> str:
        if "PRIVATE KEY" in form["pem"]:
            form["pem"] = ""
            raise BadInputError("invalid_key", "that is a private key, and was not kept; paste `keys/host.pub.pem`")
        key = read_as_file(viewer.readers.public_key, "the text", form["pem"].encode(errors="replace"))
        host = build_request(NewHost, public_key=key, scope=form["scope"])
        viewer.api.hosts.enrol(host.public_key, host.scope)
        return "/hosts?done=enrolled"

    def retire() -> str:
        viewer.api.hosts.retire(form["host"])
        return "/hosts?done=retired"

    def revoke() -> str:
        index = form.whole_number("from", "the first distrusted index")
        viewer.api.hosts.revoke(form["host"], distrusted_from=index)
        return "/hosts?done=revoked"

    return viewer.submit({"retire": retire, "revoke": revoke}.get(form["do"], enrol), lambda: hosts_page(viewer))
