"""Defines a team's roles, and adds, finds and removes its principals: people, services and agents."""

from collections.abc import Iterable, Sequence

from evalledger_ingestion.control.writer import ControlWriter, WriteResult
from evalledger_ingestion.store.retries import retry_while_none
from evalledger_kernel.commands.principals import owner_of
from evalledger_kernel.events.access import PRINCIPALS, ROLES, PrincipalState, RoleState, name_digest
from evalledger_kernel.history.team_history import History
from evalledger_kernel.permissions import BUILT_IN_ROLES
from evalledger_schemas.access import NewPrincipal, Principal, Role
from evalledger_schemas.control import ControlBody, PrincipalAdded, PrincipalRemoved, RoleDefined, RolesGranted
from evalledger_schemas.errors import BadInputError, idempotency_mismatch

_HOLDER_OF_NAME = "SELECT principal FROM evalledger.principal_names WHERE team = %s AND name = %s"
_NAME_OR_ID = "SELECT * FROM evalledger.principal_names WHERE team = %s AND (name = %s OR principal = %s)"


def roles(writer: ControlWriter, names: Iterable[str]) -> list[Role]:
    """Returns those of the named roles that exist, built-in ones included."""
    names = list(names)
    defined = writer.history(ROLES + name for name in names).states
    found = []
    for name in names:
        if isinstance(state := defined.get(ROLES + name), RoleState):
            found.append(Role(name=name, permissions=state.permissions, built_in=False))
        elif name in BUILT_IN_ROLES:
            found.append(Role(name=name, permissions=sorted(set(BUILT_IN_ROLES[name])), built_in=True))
    return found


def define_role(writer: ControlWriter, name: str, permissions: Iterable[str]) -> WriteResult:
    """Creates one of the team's own roles, or replaces its permissions."""
    wanted = sorted(set(permissions))

    def decide(history: History) -> list[ControlBody]:
        if name in BUILT_IN_ROLES and ROLES + name not in history.states:
            raise BadInputError("already_exists", f"`{name}` is a built-in role; give yours another name")
        if history.states.get(ROLES + name) == RoleState(permissions=wanted):
            return []
        return [RoleDefined(permissions=wanted, by=writer.by)]

    return writer.record_in(ROLES + name, decide)


def _existing_roles(writer: ControlWriter, names: Iterable[str]) -> list[str]:
    """Returns the names in order, and raises if one is not a role."""
    wanted = sorted(set(names))
    if unknown := set(wanted) - {role.name for role in roles(writer, wanted)}:
        raise BadInputError("role_not_found", f"there is no role `{min(unknown)}`; `evalledger team show` lists them")
    return wanted


def principals(writer: ControlWriter, ids: Sequence[str]) -> list[Principal]:
    """Returns those of the principals with these ids that exist.

    A removed one has no name, and nor has one whose stored name is not the one that the log has a digest of.
    """
    states = writer.history(PRINCIPALS + principal for principal in ids).states
    query = "SELECT * FROM evalledger.principal_names WHERE team = %s AND principal = ANY(%s)"
    stored = {row["principal"]: row for row in writer.database.rows(query, [writer.team, list(ids)])}
    found = []
    for principal in ids:
        if isinstance(state := states.get(PRINCIPALS + principal), PrincipalState):
            row = stored.get(principal)
            name = row["name"] if row and state.has_name(row["salt"], row["name"]) else None
            found.append(Principal(id=principal, name=name, **state.model_dump(exclude={"name_digest"})))
    return found


def find(writer: ControlWriter, reference: str) -> Principal:
    """Finds a principal by id, or else by name. A name may look like an id, so the id is tried first."""
    named = writer.database.column(_HOLDER_OF_NAME, [writer.team, reference.lower()])
    for principal in principals(writer, [reference, *named]):
        if not principal.removed and (principal.id == reference or principal.name):
            return principal
    raise BadInputError("principal_not_found", f"the team has no `{reference}`; `evalledger team show` lists members")


def _forget_name(writer: ControlWriter, principal: str) -> None:
    statement = "DELETE FROM evalledger.principal_names WHERE team = %s AND principal = %s"
    with writer.database.transaction() as sql:
        sql.execute(statement, [writer.team, principal])


def _reserve_name(writer: ControlWriter, name: str, principal: str) -> tuple[str, str]:
    """Reserves a name for the principal if it is free, and returns the id that has it, and its salt.

    If a crash left the name to an id with no event, that id is used.
    """

    def attempt() -> tuple[str, str] | None:
        with writer.database.transaction() as sql:
            sql.execute(
                "INSERT INTO evalledger.principal_names VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
                [writer.team, name, principal],
            )
            rows = {row["name"]: row for row in sql.execute(_NAME_OR_ID, [writer.team, name, principal])}
        if not rows:  # Its holder was removed just now.
            return None
        if name not in rows:  # The same request has reserved another name.
            raise idempotency_mismatch()
        holder = rows[name]["principal"]
        if holder == principal or not any(found.removed for found in principals(writer, [holder])):
            return holder, rows[name]["salt"]
        _forget_name(writer, holder)
        return None

    return retry_while_none(attempt)


def add(writer: ControlWriter, principal: str, new: NewPrincipal) -> tuple[str, WriteResult]:
    """Adds a principal, and returns its id. Asking again with the same id and details changes nothing."""
    owner_id = owner_of(new, lambda reference: find(writer, reference))
    name = new.name.lower()
    granted = _existing_roles(writer, new.roles)
    for earlier in principals(writer, [principal]):
        if (earlier.name, earlier.kind, earlier.owner, earlier.roles) != (name, new.kind, owner_id, granted):
            raise idempotency_mismatch()
    holder, salt = _reserve_name(writer, name, principal)
    added = PrincipalAdded(
        kind=new.kind, owner=owner_id, roles=granted, name_digest=name_digest(salt, name), by=writer.by
    )
    stream = PRINCIPALS + holder

    def decide(history: History) -> list[ControlBody]:
        if stream not in history.states:
            return [added]
        if holder != principal:
            raise BadInputError("already_exists", f"the team already has `{name}`")
        return []

    return holder, writer.record_in(stream, decide)


def _change(writer: ControlWriter, principal: str, body: RolesGranted | PrincipalRemoved) -> WriteResult:
    def decide(history: History) -> list[ControlBody]:
        state = history.states[PRINCIPALS + principal]
        assert isinstance(state, PrincipalState)
        needless = state.removed or (isinstance(body, RolesGranted) and body.roles == state.roles)
        return [] if needless else [body]

    return writer.record_in(PRINCIPALS + principal, decide)


def grant(writer: ControlWriter, principal: str, names: Iterable[str]) -> WriteResult:
    """Replaces a principal's roles with these."""
    return _change(writer, principal, RolesGranted(roles=_existing_roles(writer, names), by=writer.by))


def remove(writer: ControlWriter, principal: str) -> WriteResult:
    """Removes a principal, and forgets its name."""
    if principal == writer.by:
        raise BadInputError("invalid_request", "you cannot remove yourself; ask another administrator")
    written = _change(writer, principal, PrincipalRemoved(by=writer.by))
    _forget_name(writer, principal)
    return written
