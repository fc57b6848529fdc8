"""The `host` commands, which manage the keys that may sign a team's runs."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from evalledger._backend.connection import current_home, fetch_all, open_api, open_backend
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import table, to_minute
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import confirm_at_a_terminal
from evalledger_schemas.errors import BadInputError, LedgerError, UnavailableError

if TYPE_CHECKING:
    from evalledger_schemas.access import HostKey
    from evalledger_schemas.operations.public import Api

app = CommandSet()
group = app.group("host", "Manage the keys that may sign the team's runs.")

_KEY_ID = re.compile("(?:SHA256:)?([A-Za-z0-9+/]{43})")
_HEADINGS = ("KEY", "SCOPE", "ENROLLED (UTC)", "STATUS")

Key = Annotated[str, Argument(metavar="KEY", help="A key's id or name, from `host list`, or its PEM file.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask first at a terminal.")]
PublicKey = Annotated[Path, Argument(metavar="PEM", help="The host's public key, from its keys/host.pub.pem.")]


def _minute(time: str | None, if_none: str) -> str:
    return to_minute(time) if time else if_none


def _host_cells(host: HostKey) -> tuple[str, ...]:
    status = host.status if host.distrusted_from is None else f"{host.status} from index {host.distrusted_from}"
    return host.key_id, host.scope, _minute(host.enrolled_at, "unknown"), status


def _key_named(api: Api, name: str) -> str:
    """Returns the id of the one key that has this name, in any letter case."""
    wanted = " ".join(name.split()).casefold()
    named = [host for host in fetch_all(api.hosts.page) if host.name and host.name.casefold() == wanted]
    if not named:
        raise BadInputError(
            "host_not_found", f"{name} is not a key's id, name or file; `evalledger host list` has the ids"
        )
    if len(named) > 1:
        keys = ", ".join(f"{host.key_id} ({host.status})" for host in named)
        raise BadInputError("usage", f"several keys are named {name}, so give the id of one: {keys}")
    return named[0].key_id


def _key_id(api: Api, key: str) -> str:
    """Returns the id of a key that was given by its id, as a PEM file, or by its name."""
    from evalledger_host.keyfiles import read_public_key
    from evalledger_kernel.events.keys import key_id

    if Path(key).is_file():
        return key_id(read_public_key(Path(key)))
    if written := _KEY_ID.fullmatch(key.strip()):
        return f"SHA256:{written[1]}"
    return _key_named(api, key)


def _change_host(change: Callable[[Api], HostKey]) -> Outcome:
    """Makes the change, and refreshes this home's trust file so that `verify` knows of it at once."""
    with open_backend(writing=True) as backend:
        host = change(backend.api)
        if current_home().trust_file_of(backend.team).exists():
            with suppress(LedgerError):
                backend.remember_keys()
    return Outcome(host.model_dump(), table((*_HEADINGS, "NAME"), [(*_host_cells(host), host.name or "-")]))


def _make_key_pair(out: Path) -> Outcome:
    """Makes a key pair for a CI secret. It is not this home's key, and its private half is never printed."""
    from evalledger_host.keyfiles import load_and_publish_signer, public_key_path

    public = public_key_path(out) if out.name else out
    for path in (out, public):
        if path.exists() or path.is_symlink():
            raise BadInputError("already_exists", f"{path} exists; remove it or choose another --out")
    try:
        signer = load_and_publish_signer(out)
    except OSError as error:
        raise BadInputError("unwritable_file", f"cannot write {out}: {error.strerror}") from None
    lines = [
        signer.key_id,
        "",
        f"Put the content of {out} in the CI secret EVALLEDGER_HOST_KEY, then delete that file. Never commit it.",
        f"Keep {public}, which is public: `--key {quote(str(public))}` trusts what the key signs.",
    ]
    data = {"keyId": signer.key_id, "publicKey": signer.public_key, "file": str(public), "privateFile": str(out)}
    return Outcome(data, lines)


@group.command("key")
def show_own_key(
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Instead, make a new key for a CI secret in this file, and its .pub.pem beside it."
        ),
    ] = None,
) -> Outcome:
    """Show this machine's public host key, creating it if needed."""
    if out:
        return _make_key_pair(out)
    home = current_home()
    home.create()
    signer = home.host_signer()
    file = str(home.publish_host_key())
    lines = [
        signer.key_id,
        "",
        f"Next, as an administrator: evalledger host enrol {quote(file)} --scope SCOPE",
        "SCOPE is managed for a worker, ci for a CI job, or developer for a person. It cannot be changed later.",
    ]
    return Outcome({"keyId": signer.key_id, "publicKey": signer.public_key, "file": file}, lines)


@group.command("list")
def list_hosts() -> Outcome:
    """List the team's host keys, with their runs and last contact."""
    with open_api() as api:
        hosts = fetch_all(api.hosts.page)
    rows = [
        (*_host_cells(host), f"{host.runs:,}", _minute(host.last_seen_at, "-"), host.name or "-")
        for host in sorted(hosts, key=lambda host: host.enrolled_at or "")
    ]
    lines = table((*_HEADINGS, "RUNS", "LAST SEEN (UTC)", "NAME"), rows)
    return Outcome({"hosts": [host.model_dump() for host in hosts]}, lines)


@group.command("enroll", hidden=True)
@group.command("enrol")
def enrol_host(
    key: PublicKey,
    scope: Annotated[
        Literal["developer", "ci", "managed"],
        Option(case_sensitive=False, help="Who uses the key: a person, a CI job or a worker."),
    ] = "developer",
    name: Annotated[str | None, Option("--name", metavar="NAME", help="What people call the machine.")] = None,
) -> Outcome:
    """Let a key sign this team's runs."""
    from evalledger_host.keyfiles import read_public_key

    public_key = read_public_key(key)
    return _change_host(lambda api: api.hosts.enrol(public_key, scope, name=name))


@group.command("rename")
def rename_host(key: Key, name: Annotated[str, Argument(metavar="NAME", help="An empty one removes it.")]) -> Outcome:
    """Give a key a name, which is a label for people."""
    return _change_host(lambda api: api.hosts.rename(_key_id(api, key), name))


def _confirm(api: Api, host: str, yes: bool, revoking_from: int | None = None) -> None:
    """Says what retiring or revoking a key would do. A ledger that cannot work that out must still stop the key."""
    from evalledger_kernel.events.key_warnings import retirement_warnings, revocation_warnings

    is_retiring = revoking_from is None
    try:
        impact = api.hosts.impact(host, distrusted_from=revoking_from or 0)
        warnings = retirement_warnings(impact) if is_retiring else revocation_warnings(impact)
    except UnavailableError as error:
        warnings = [f"What this affects is not known: {error.message}"]
    if warnings:
        confirm_at_a_terminal(warnings, "Retire the key?" if is_retiring else "Revoke the key?", yes)


@group.command("retire")
def retire_host(key: Key, yes: Yes = False) -> Outcome:
    """Stop a key from signing. What it has signed stays valid."""

    def retire(api: Api) -> HostKey:
        host = _key_id(api, key)
        _confirm(api, host, yes)
        return api.hosts.retire(host)

    return _change_host(retire)


@group.command("revoke")
def revoke_host(
    key: Key,
    start: Annotated[
        int, Option("--from", metavar="INDEX", min=0, help="Distrust what it signed from this index of the log on.")
    ] = 0,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say how many runs it would taint.")] = False,
    yes: Yes = False,
) -> Outcome:
    """Permanently distrust a key, and taint the runs that it signed."""
    from evalledger_kernel.events.key_warnings import revocation_warnings

    if dry_run:
        with open_api() as api:
            impact = api.hosts.impact(_key_id(api, key), distrusted_from=start)
        return Outcome(impact.model_dump(), [*revocation_warnings(impact), "Nothing was revoked."])

    def revoke(api: Api) -> HostKey:
        host = _key_id(api, key)
        _confirm(api, host, yes, revoking_from=start)
        return api.hosts.revoke(host, distrusted_from=start)

    return _change_host(revoke)


@group.command("rotate")
def rotate_host(key: Key, new: PublicKey) -> Outcome:
    """Retire a key, and enrol a new one with the same scope and name."""
    from evalledger_host.keyfiles import read_public_key

    return _change_host(lambda api: api.hosts.rotate(_key_id(api, key), read_public_key(new)))
