"""The keys that may sign runs, and the ledger's own."""

from fastapi import Response

from evalledger_api.console.forms import checked, read_as_file
from evalledger_api.console.guard import Visit, console_router
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.access import NewHost

router = console_router()


@router.get("/hosts")
def hosts_page(viewer: Visit) -> Response:
    listed = sorted(
        viewer.all_items(viewer.api.hosts.page), key=lambda one: (one.status != "active", one.enrolled_at or "")
    )
    return viewer.render("hosts", hosts=listed, keys=viewer.api.log.keys())


@router.post("/hosts")
def act_on_host(viewer: Visit) -> Response:
    form = viewer.form

    def enrol() -> str:
        if "PRIVATE KEY" in form["pem"]:
            form["pem"] = ""
            raise BadInputError("invalid_key", "that is a private key, and was not kept; paste `keys/host.pub.pem`")
        key = read_as_file(viewer.readers.public_key, "the text", form["pem"].encode(errors="replace"))
        new = checked(NewHost, public_key=key, scope=form["scope"])
        viewer.api.hosts.enrol(new.public_key, new.scope)
        return "/hosts?done=enrolled"

    def retire() -> str:
        viewer.api.hosts.retire(form["host"])
        return "/hosts?done=retired"

    def revoke() -> str:
        start = form.whole_number("from", "the first distrusted index")
        viewer.api.hosts.revoke(form["host"], distrusted_from=start)
        return "/hosts?done=revoked"

    return viewer.submit({"retire": retire, "revoke": revoke}.get(form["do"], enrol), lambda: hosts_page(viewer))
