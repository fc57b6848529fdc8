"""`host` and `trust`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from shlex import quote

from evalledger._backend.connect import Api, open_api, open_backend
from evalledger._cli.outcome import Line, Outcome
from evalledger._cli.table import minute, table
from evalledger._local.home import Home
from evalledger._verify import trust
from evalledger_host.files import write_private
from evalledger_host.keyfiles import read_public_key, read_signer
from evalledger_kernel.errors import BadInputError, LedgerError, VerificationError
from evalledger_kernel.events.keys import key_id
from evalledger_kernel.paging import every
from evalledger_schemas.access import HostKey
from evalledger_schemas.base import HostScope, RotatingKey


def own_key() -> Outcome:
    home = Home.from_environment()
    home.create()
    signer, file = home.host_signer(), home.public_host_key
    command = f"evalledger host enrol {quote(str(file))} --scope SCOPE"
    scopes = "The scope is for good: managed for a worker, ci for a job, developer for a person."
    lines: list[Line] = [signer.key_id, "", f"Next, as an administrator: {command}", scopes]
    return Outcome({"keyId": signer.key_id, "publicKey": signer.public_key, "file": str(file)}, lines)


def _host_table(hosts: list[HostKey]) -> list[Line]:
    rows = [
        (
            host.key_id,
            host.scope,
            minute(host.enrolled_at) if host.enrolled_at else "unknown",
            host.status + ("" if host.distrusted_from is None else f" from index {host.distrusted_from}"),
        )
        for host in sorted(hosts, key=lambda host: host.enrolled_at or "")
    ]
    return table(("KEY", "SCOPE", "ENROLLED (UTC)", "STATUS"), rows)


def list_hosts() -> Outcome:
    with open_api() as api:
        hosts = list(every(api.hosts.page))
    return Outcome({"hosts": [host.model_dump() for host in hosts]}, _host_table(hosts))


def _id_of(given: str) -> str:
    if len(fingerprint := given.strip().removeprefix("SHA256:")) == 43 and not Path(given).exists():
        return f"SHA256:{fingerprint}"
    if not Path(given).is_file():
        raise BadInputError(
            "host_not_found", f"{given} is neither a key's id nor a file; `evalledger host list` has the ids"
        )
    return key_id(read_public_key(Path(given)))


def _changing(change: Callable[[Api], HostKey]) -> Outcome:
    """So that this home's own `verify` knows of the change at once."""
    with open_backend(home := Home.from_environment(), writing=True) as backend:
        host = change(backend.api)
        if home.trust_file_of(backend.team).exists():
            with suppress(LedgerError):
                backend.remember_keys()
    return Outcome(host.model_dump(), _host_table([host]))


def enrol(key: Path, scope: HostScope) -> Outcome:
    public_key = read_public_key(key)
    return _changing(lambda api: api.hosts.enrol(public_key, scope))


def retire(key: str) -> Outcome:
    return _changing(lambda api: api.hosts.retire(_id_of(key)))


def revoke(key: str, start: int) -> Outcome:
    return _changing(lambda api: api.hosts.revoke(_id_of(key), distrusted_from=start))


def rotate_host(key: str, new: Path) -> Outcome:
    return _changing(lambda api: api.hosts.rotate(_id_of(key), read_public_key(new)))


def _key_lines(keys: dict[str, str]) -> list[Line]:
    return [f"  {name:<13}{value}" for name, value in keys.items()]


def show_trust() -> Outcome:
    with open_api() as api:
        keys, checkpoint = api.log.keys().model_dump(), api.log.checkpoint()
    return Outcome(keys | {"checkpoint": checkpoint}, [*_key_lines(keys), "", *checkpoint.splitlines()])


def export_trust(out: Path) -> Outcome:
    with open_backend(Home.from_environment()) as backend:
        document = backend.api.log.trust()
        checkpoint = trust.of_document(document, "the ledger").checkpoint
        if out.exists() and document.keys[: len(known := trust.read_trust_file(out).keys)] != known:
            raise VerificationError(
                "log_forked",
                f"the ledger's keys do not continue those in {out}; remove it if the log was restored on purpose",
            )
        backend.remember_keys()
    write_private(out, document.model_dump_json(indent=1).encode() + b"\n", replace=True)
    out.chmod(0o644)
    assert checkpoint
    said = f"Wrote the keys of {checkpoint.origin} to {out}, as of {checkpoint.size:,} events. It holds no secret."
    return Outcome({"file": str(out), "origin": checkpoint.origin, "logSize": checkpoint.size}, [said])


def rotate(role: RotatingKey, recovery_key: Path | None) -> Outcome:
    if recovery_key:
        from evalledger._local.ledger import open_ledger

        recovery = read_signer(recovery_key)
        with open_ledger(Home.from_environment().as_operator("trust rotate --recovery-key")) as local:
            keys = local.api.log.rotate(role, recovery=recovery).model_dump()
            local.remember_keys()
    else:
        with open_api(writing=True) as api:
            keys = api.log.rotate(role).model_dump()
    said = f"Replaced the {role} key. Back up the server's keys folder, and export trust files again."
    return Outcome(keys, [said, "", *_key_lines(keys)])
