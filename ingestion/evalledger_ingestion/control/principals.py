"""A team's roles and principals."""

from collections.abc import Iterable, Sequence

from evalledger_ingestion.admission import streams
from evalledger_ingestion.control.plane import ControlPlane, Draft, Written
from evalledger_kernel.errors import BadInputError, idempotency_mismatch
from evalledger_kernel.events.access import PRINCIPALS, ROLES, PrincipalState, RoleState
from evalledger_kernel.events.history import History
from evalledger_kernel.permissions import BUILT_IN_ROLES
from evalledger_schemas.access import NewPrincipal, Principal, Role
from evalledger_schemas.control import PrincipalAdded, PrincipalRemoved, RoleDefined, RolesGranted


def roles(plane: ControlPlane, names: Iterable[str]) -> list[Role]:
    """Those of the named roles that exist."""
    names = list(names)
    defined, found = plane.history(ROLES + name for name in names).states, []
    for name in names:
        if isinstance(state := defined.get(ROLES + name), RoleState):
            found.append(Role(name=name, permissions=state.permissions, built_in=False))
        elif name in BUILT_IN_ROLES:
            found.append(Role(name=name, permissions=sorted(set(BUILT_IN_ROLES[name])), built_in=True))
    return found


def listed(plane: ControlPlane, kind: str, after: str, limit: int) -> list[str]:
    with plane.admission.database.reading() as sql:
        return streams.names_under(sql, plane.team, kind, after, limit)


def define_role(plane: ControlPlane, name: str, permissions: Iterable[str]) -> Written:
    wanted = sorted(set(permissions))

    def decide(history: History) -> list[Draft]:
        if name in BUILT_IN_ROLES and ROLES + name not in history.states:
            raise BadInputError("already_exists", f"`{name}` is a built-in role; give yours another name")
        if history.states.get(ROLES + name) == RoleState(permissions=wanted):
            return []
        return [Draft(ROLES + name, RoleDefined(permissions=wanted, by=plane.by))]

    return plane.record([ROLES + name], decide)


def _existing_roles(plane: ControlPlane, names: Iterable[str]) -> list[str]:
    wanted = sorted(set(names))
    if unknown := set(wanted) - {role.name for role in roles(plane, wanted)}:
        raise BadInputError("role_not_found", f"there is no role `{min(unknown)}`; `evalledger team show` lists them")
    return wanted


def principals(plane: ControlPlane, ids: Sequence[str]) -> list[Principal]:
    """Those of them that exist."""
    states = plane.history(PRINCIPALS + principal for principal in ids).states
    with plane.admission.database.reading() as sql:
        sql.execute(
            "SELECT principal, name FROM evalledger.principal_names WHERE team = %s AND principal = ANY(%s)",
            [plane.team, list(ids)],
        )
        names = {row["principal"]: row["name"] for row in sql}
    return [
        Principal(id=principal, name=None if state.removed else names.get(principal), **dict(state))
        for principal in ids
        if isinstance(state := states.get(PRINCIPALS + principal), PrincipalState)
    ]


def find(plane: ControlPlane, reference: str) -> Principal:
    """By id, else by name. A name may look like an id, so it never takes an id's place."""
    with plane.admission.database.reading() as sql:
        sql.execute(
            "SELECT principal FROM evalledger.principal_names WHERE team = %s AND name = %s",
            [plane.team, reference.lower()],
        )
        named = [row["principal"] for row in sql]
    for principal in principals(plane, [reference, *named]):
        if not principal.removed:
            return principal
    raise BadInputError("principal_not_found", f"the team has no `{reference}`; `evalledger team show` lists who is")


def _forget_name(plane: ControlPlane, principal: str) -> None:
    with plane.admission.database.transaction() as sql:
        sql.execute(
            "DELETE FROM evalledger.principal_names WHERE team = %s AND principal = %s", [plane.team, principal]
        )


def _reserve_name(plane: ControlPlane, name: str, principal: str) -> str:
    """Gives whoever has the name. If a crash left it to an id with no event, that id is taken up."""
    while True:
        with plane.admission.database.transaction() as sql:
            sql.execute(
                "INSERT INTO evalledger.principal_names VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
                [plane.team, name, principal],
            )
            sql.execute(
                "SELECT principal FROM evalledger.principal_names WHERE team = %s AND name = %s", [plane.team, name]
            )
            holder: str = row["principal"] if (row := sql.fetchone()) else principal
        if holder == principal or not any(found.removed for found in principals(plane, [holder])):
            return holder
        _forget_name(plane, holder)


def add(plane: ControlPlane, principal: str, new: NewPrincipal) -> tuple[str, Written]:
    """Gives the principal's id. Asking again with the same id and details changes nothing."""
    if (new.kind == "agent") != (new.owner is not None):
        raise BadInputError("invalid_request", "an agent needs an owner, and only an agent has one")
    owner = find(plane, new.owner) if new.owner else None
    if owner and owner.kind == "agent":
        raise BadInputError("invalid_request", "an agent's owner is a person or a service")
    name, owner_id, granted = new.name.lower(), owner.id if owner else None, _existing_roles(plane, new.roles)
    for earlier in principals(plane, [principal]):
        if (earlier.name, earlier.kind, earlier.owner, earlier.roles) != (name, new.kind, owner_id, granted):
            raise idempotency_mismatch()
    holder = _reserve_name(plane, name, principal)
    stream = PRINCIPALS + holder

    def decide(history: History) -> list[Draft]:
        if stream not in history.states:
            return [Draft(stream, PrincipalAdded(kind=new.kind, owner=owner_id, roles=granted, by=plane.by))]
        if holder != principal:
            raise BadInputError("already_exists", f"the team already has `{name}`")
        return []

    return holder, plane.record([stream], decide)


def _change(plane: ControlPlane, principal: str, body: RolesGranted | PrincipalRemoved) -> Written:
    def decide(history: History) -> list[Draft]:
        state = history.states[PRINCIPALS + principal]
        assert isinstance(state, PrincipalState)
        needless = state.removed or (isinstance(body, RolesGranted) and body.roles == state.roles)
        return [] if needless else [Draft(PRINCIPALS + principal, body)]

    return plane.record([PRINCIPALS + principal], decide)


def grant(plane: ControlPlane, principal: str, names: Iterable[str]) -> Written:
    return _change(plane, principal, RolesGranted(roles=_existing_roles(plane, names), by=plane.by))


def remove(plane: ControlPlane, principal: str) -> Written:
    if principal == plane.by:
        raise BadInputError("invalid_request", "you cannot remove yourself; ask another administrator")
    written = _change(plane, principal, PrincipalRemoved(by=plane.by))
    _forget_name(plane, principal)
    return written
