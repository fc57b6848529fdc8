"""The pages that list, enrol, name, retire and revoke the keys that may sign runs, and show the ledger's own keys."""

from fastapi import Response

from evalledger_api.console.forms import read_as_file
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.events.key_warnings import retirement_warnings, revocation_warnings
from evalledger_schemas.access import HostImpact, ListedHost
from evalledger_schemas.base import HostScope
from evalledger_schemas.errors import BadInputError

router = console_router()

_SCOPES: dict[HostScope, str] = {"developer": "A developer's machine", "ci": "A CI job", "managed": "A worker"}
_FIRST_DISTRUSTED = "first distrusted event"


@router.get("/hosts")
def hosts_page(viewer: CurrentViewer) -> Response:
    hosts = viewer.all_items(viewer.api.hosts.page)
    hosts.sort(key=lambda host: (host.status != "active", host.enrolled_at or ""))
    return viewer.render("hosts", hosts=hosts, scopes=_SCOPES, keys=viewer.api.log.keys())


def _listed(viewer: Viewer, key: str) -> ListedHost:
    host = next((host for host in viewer.all_items(viewer.api.hosts.page) if host.key_id == key), None)
    if host is None:
        raise BadInputError("host_not_found", "the team has no host with that key")
    return host


def _typed_impact(viewer: Viewer, key: str) -> HostImpact:
    """Returns what a revocation would do from the event that the form has, which at first is the log's start."""
    start = viewer.form.whole_number("from", _FIRST_DISTRUSTED) if "from" in viewer.form else 0
    return viewer.api.hosts.impact(key, distrusted_from=start)


@router.get("/hosts/key")
def host_page(viewer: CurrentViewer, host: str = "") -> Response:
    """Shows one key, and says what retiring or revoking it would do."""
    found = _listed(viewer, host)
    impact = viewer.maybe(_typed_impact, viewer, host)
    return viewer.render(
        "host",
        host=found,
        scopes=_SCOPES,
        impact=impact,
        revocation_warnings=revocation_warnings(impact) if impact else [],
        retirement_warnings=retirement_warnings(impact) if impact else [],
    )


def _enrol(viewer: Viewer) -> str:
    form = viewer.form
    if "PRIVATE KEY" in form["pem"]:
        form["pem"] = ""
        raise BadInputError("invalid_key", "that is a private key, and was not kept; paste `keys/host.pub.pem`")
    key = read_as_file(viewer.readers.public_key, "the text", form["pem"].encode(errors="replace"))
    scope = next((scope for scope in _SCOPES if scope == form["scope"]), None)
    if scope is None:
        raise BadInputError("invalid_request", "choose the key's scope")
    viewer.api.hosts.enrol(key, scope, name=form["name"])
    return "/hosts?done=enrolled"


def _rename(viewer: Viewer) -> str:
    viewer.api.hosts.rename(viewer.form["host"], viewer.form["name"])
    return "/hosts?done=renamed"


def _require_warning(viewer: Viewer, impact: HostImpact) -> None:
    """Refuses to stop the last worker from a page that was drawn while there was another."""
    if impact.last_worker and not viewer.form["last_worker"]:
        raise BadInputError("not_confirmed", "this key has become the team's last worker, so nothing was done")


def _retire(viewer: Viewer) -> str:
    _require_warning(viewer, viewer.api.hosts.impact(viewer.form["host"]))
    viewer.api.hosts.retire(viewer.form["host"])
    return "/hosts?done=retired"


def _revoke(viewer: Viewer) -> str:
    """Revokes a key, but only from the event for which the page had counted the runs."""
    form = viewer.form
    start = form.whole_number("from", _FIRST_DISTRUSTED)
    impact = viewer.api.hosts.impact(form["host"], distrusted_from=start)
    if form["counted"] != str(impact.distrusted_from) and start == impact.distrusted_from:
        raise BadInputError("not_confirmed", "nothing was revoked yet: check the new count, and revoke again")
    _require_warning(viewer, impact)
    viewer.api.hosts.revoke(form["host"], distrusted_from=start)
    return "/hosts?done=revoked"


@router.post("/hosts")
def act_on_host(viewer: CurrentViewer) -> Response:
    """Does what the button that was pressed asks for."""
    action, key = viewer.form["do"], viewer.form["host"]
    if action == "enrol":
        viewer.require(viewer.api.hosts.enrol)
        return viewer.submit(lambda: _enrol(viewer), lambda: hosts_page(viewer))
    _listed(viewer, key)
    if act := {"rename": _rename, "retire": _retire, "revoke": _revoke}.get(action):
        return viewer.submit(lambda: act(viewer), lambda: host_page(viewer, key))
    counted = viewer.attempt(_typed_impact, viewer, key)
    viewer.problem = None if isinstance(counted, HostImpact) else counted
    return host_page(viewer, key)
