"""The `team` commands, which manage teams, their principals (people, services and agents) and their roles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from evalledger._backend.connection import current_home, fetch_all, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import next_step, table
from evalledger._cli.options import PrincipalName
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.access import Principal

app = CommandSet()
group = app.group("team", "Manage teams, their members and their roles.")

Name = Annotated[str, Argument(metavar="NAME")]
Roles = Annotated[
    list[str], Option("--role", metavar="ROLE", help="A role, as `team show` lists them. May be repeated.")
]


def _split_names(values: Sequence[str]) -> list[str]:
    """Returns the names in a repeated option, each of whose values may list several."""
    return [name for value in values for name in value.lower().replace(",", " ").split()]


def _principal_words(principal: Principal) -> str:
    return f"{principal.name} ({principal.kind}), with the roles: {', '.join(principal.roles) or 'none'}"


@group.command("create")
def create_team(name: Name) -> Outcome:
    """Create a team and its first administrator.

    Run it on the server's machine, since it uses the database directly.
    """
    from evalledger._local.ledger import LocalLedger, open_database
    from evalledger_ingestion.control.settings import record_config
    from evalledger_kernel.arguments import build_request
    from evalledger_schemas.access import NewTeam

    home = current_home().as_operator("team create")
    home = home.model_copy(update={"team": build_request(NewTeam, team=name).team})
    with open_database(home) as database:
        local = LocalLedger(home, database)
        if not local.ledger.open_team(name):
            raise BadInputError("already_exists", f"there is already a team {name}")
        token = local.first_administrator()
        local.remember_keys()
        environment = home.host_environment(personal=False)
        if environment.path.exists():
            record_config(local.ledger.writer(name), environment.config)
    lines = [
        f"Created team {name}. Its administrator, `admin`, has this token, which is shown only now:",
        "",
        f"  {token}",
    ]
    return Outcome({"team": name, "token": token}, lines, reveals_credential=True)


@group.command("list")
def list_teams() -> Outcome:
    """List the ledger's teams. A token sees only its own."""
    home = current_home()
    if home.server:
        with open_api() as api:
            teams = [api.team.me().team]
    else:
        from evalledger._local.ledger import open_ledger

        with open_ledger(home) as local:
            teams = local.ledger.teams()
    return Outcome({"teams": teams}, teams)


@group.command("show")
def show_team() -> Outcome:
    """Show who you are in the team.

    An administrator also sees its members and its roles.
    """
    with open_api() as api:
        me = api.team.me()
        who = _principal_words(me.principal) if me.principal else "its operator, since you use its database directly"
        lines: list[Line] = [f"Team {me.team}. You are {who}."]
        if "team.admin" not in me.permissions:
            return Outcome(me.model_dump(), [*lines, f"Your permissions: {', '.join(me.permissions) or 'none'}"])
        principals = [principal for principal in fetch_all(api.team.principals) if not principal.removed]
        roles = fetch_all(api.team.roles)
    names = {principal.id: principal.name or "" for principal in principals}
    rows = [
        (
            names[principal.id],
            principal.id,
            principal.kind,
            names.get(principal.owner, "removed") if principal.owner else "",
            ", ".join(principal.roles),
        )
        for principal in sorted(principals, key=lambda principal: names[principal.id])
    ]
    lines += ["", *table(("PRINCIPAL", "ID", "KIND", "OWNER", "ROLES"), rows)]
    lines += ["", *table(("ROLE", "PERMISSIONS"), [(role.name, " ".join(role.permissions)) for role in roles])]
    data = me.model_dump() | {
        "principals": [principal.model_dump() for principal in principals],
        "roles": [role.model_dump() for role in roles],
    }
    return Outcome(data, lines)


@group.command("add")
def add_principal(
    name: Name,
    roles: Roles,
    kind: Annotated[
        Literal["person", "service", "agent"], Option(case_sensitive=False, help="What the new member is.")
    ] = "person",
    owner: Annotated[str | None, Option(metavar="PRINCIPAL", help="For an agent, who is responsible for it.")] = None,
) -> Outcome:
    """Add a person, a service or an agent to the team."""
    with open_api(writing=True) as api:
        added = api.team.add(name, _split_names(roles), kind=kind, owner=owner)
    return Outcome(added.model_dump(), [f"Added {_principal_words(added)}", *next_step(f"token create {added.name}")])


@group.command("grant")
def grant_roles(principal: PrincipalName, roles: Roles) -> Outcome:
    """Replace a member's roles."""
    with open_api(writing=True) as api:
        changed = api.team.grant(principal, _split_names(roles))
    return Outcome(changed.model_dump(), [f"Changed {_principal_words(changed)}"])


@group.command("remove")
def remove_principal(principal: PrincipalName) -> Outcome:
    """Remove a member from the team.

    Its tokens stop working, and so do those of the agents that it owns.
    """
    with open_api(writing=True) as api:
        removed = api.team.remove(principal)
    return Outcome(removed.model_dump(), [f"Removed {principal}."])


@group.command("role")
def define_role(
    name: Name,
    permissions: Annotated[
        list[str], Option("--permission", metavar="PERMISSION", help="A permission of the role. May be repeated.")
    ],
) -> Outcome:
    """Define a role of your own, or change one."""
    from evalledger_kernel.arguments import build_request
    from evalledger_schemas.access import NewRole

    # Checked here, since the operation would report an invalid name as one that was not found.
    new = build_request(NewRole, name=name.lower(), permissions=_split_names(permissions))
    with open_api(writing=True) as api:
        role = api.team.define_role(new.name, new.permissions)
    return Outcome(role.model_dump(), [f"The role {role.name} has these permissions: {', '.join(role.permissions)}"])
