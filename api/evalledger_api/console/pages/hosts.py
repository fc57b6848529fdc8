"""The keys that may sign runs, and the ledger's own."""

from fastapi import Response

from evalledger_api.console.forms import checked, read_as_file
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.public import access, log
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.access import HostChoice, HostRevocation, NewHost

router = console_router()


@router.get("/hosts")
def hosts_page(viewer: Visit) -> Response:
    listed = sorted(viewer.every(access.list_hosts), key=lambda one: (one.status != "active", one.enrolled_at or ""))
    return viewer.render("hosts", hosts=listed, keys=viewer.ask(log.get_ledger_keys))


@router.post("/hosts")
def act_on_host(viewer: Visit) -> Response:
    form = viewer.form

    def enrol() -> str:
        if "PRIVATE KEY" in form["pem"]:
            form["pem"] = ""
            raise BadInputError("invalid_key", "that is a private key, and was not kept; paste `keys/host.pub.pem`")
        key = read_as_file(viewer.readers.public_key, "the text", form["pem"].encode(errors="replace"))
        viewer.ask(access.enrol_host, new=checked(NewHost, public_key=key, scope=form["scope"]))
        return "/hosts?done=enrolled"

    def retire() -> str:
        viewer.ask(access.retire_host, chosen=checked(HostChoice, host=form["host"]))
        return "/hosts?done=retired"

    def revoke() -> str:
        start = form.whole_number("from", "the first distrusted index")
        viewer.ask(access.revoke_host, asked=checked(HostRevocation, host=form["host"], distrusted_from=start))
        return "/hosts?done=revoked"

    return viewer.submit({"retire": retire, "revoke": revoke}.get(form["do"], enrol), lambda: hosts_page(viewer))
