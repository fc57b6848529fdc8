"""The `host` commands, which manage the keys that may sign a team's runs."""

from __future__ import annotations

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
from evalledger._cli.terminal import Line
from evalledger_schemas.errors import BadInputError, LedgerError

if TYPE_CHECKING:
    from evalledger_schemas.access import HostKey
    from evalledger_schemas.operations.public import Api

app = CommandSet()
group = app.group("host", "Manage the keys that may sign the team's runs.")

_FINGERPRINT_CHARS = 43

Key = Annotated[str, Argument(metavar="KEY", help="A key's id, as `host list` prints it, or its PEM file.")]
PublicKey = Annotated[Path, Argument(metavar="PEM", help="The host's public key, from its keys/host.pub.pem.")]


def _host_table(hosts: list[HostKey]) -> list[Line]:
    rows = [
        (
            host.key_id,
            host.scope,
            to_minute(host.enrolled_at) if host.enrolled_at else "unknown",
            host.status if host.distrusted_from is None else f"{host.status} from index {host.distrusted_from}",
        )
        for host in sorted(hosts, key=lambda host: host.enrolled_at or "")
    ]
    return table(("KEY", "SCOPE", "ENROLLED (UTC)", "STATUS"), rows)


def _key_id(key: str) -> str:
    """Returns the id of a key that was given by its id or as a PEM file."""
    from evalledger_host.keyfiles import read_public_key
    from evalledger_kernel.events.keys import key_id

    fingerprint = key.strip().removeprefix("SHA256:")
    if len(fingerprint) == _FINGERPRINT_CHARS and not Path(key).exists():
        return f"SHA256:{fingerprint}"
    if not Path(key).is_file():
        raise BadInputError(
            "host_not_found", f"{key} is neither a key's id nor a file; `evalledger host list` has the ids"
        )
    return key_id(read_public_key(Path(key)))


def _change_host(change: Callable[[Api], HostKey]) -> Outcome:
    """Makes the change, and refreshes this home's trust file so that `verify` knows of it at once."""
    with open_backend(writing=True) as backend:
        host = change(backend.api)
        if current_home().trust_file_of(backend.team).exists():
            with suppress(LedgerError):
                backend.remember_keys()
    return Outcome(host.model_dump(), _host_table([host]))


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
    """List the team's host keys."""
    with open_api() as api:
        hosts = fetch_all(api.hosts.page)
    return Outcome({"hosts": [host.model_dump() for host in hosts]}, _host_table(hosts))


@group.command("enroll", hidden=True)
@group.command("enrol")
def enrol_host(
    key: PublicKey,
    scope: Annotated[
        Literal["developer", "ci", "managed"],
        Option(case_sensitive=False, help="Who uses the key: a person, a CI job or a worker."),
    ] = "developer",
) -> Outcome:
    """Let a key sign this team's runs."""
    from evalledger_host.keyfiles import read_public_key

    public_key = read_public_key(key)
    return _change_host(lambda api: api.hosts.enrol(public_key, scope))


@group.command("retire")
def retire_host(key: Key) -> Outcome:
    """Stop a key from signing. What it has signed stays valid."""
    return _change_host(lambda api: api.hosts.retire(_key_id(key)))


@group.command("revoke")
def revoke_host(
    key: Key,
    start: Annotated[
        int, Option("--from", metavar="INDEX", min=0, help="Distrust what it signed from this index of the log on.")
    ] = 0,
) -> Outcome:
    """Permanently distrust a key, and taint the runs that it signed."""
    return _change_host(lambda api: api.hosts.revoke(_key_id(key), distrusted_from=start))


@group.command("rotate")
def rotate_host(key: Key, new: PublicKey) -> Outcome:
    """Retire a key, and enrol a new one with the same scope."""
    from evalledger_host.keyfiles import read_public_key

    return _change_host(lambda api: api.hosts.rotate(_key_id(key), read_public_key(new)))
