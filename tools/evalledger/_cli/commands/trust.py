"""The `trust` commands, which show, export and replace the ledger's own keys."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from evalledger._backend.connection import current_home, open_api, open_backend
from evalledger._cli.command_set import CommandSet
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line

app = CommandSet()
group = app.group("trust", "Show, export and replace the ledger's own keys.")


def _key_lines(keys: dict[str, str]) -> list[Line]:
    return [f"  {name:<13}{value}" for name, value in keys.items()]


@group.command("show")
def show_trust() -> Outcome:
    """Show the log's name, its keys and its latest checkpoint."""
    with open_api() as api:
        keys = api.log.keys().model_dump()
        checkpoint = api.log.checkpoint()
    lines = [*_key_lines(keys), "", "The latest signed checkpoint:", *checkpoint.splitlines()]
    return Outcome(keys | {"checkpoint": checkpoint}, lines)


@group.command("export")
def export_trust(
    out: Annotated[
        Path, Option(metavar="FILE", help="Where to write it. Only an earlier trust file of this log is replaced.")
    ] = Path("trust.json"),
) -> Outcome:
    """Write a trust file, for `verify --trust` and `audit --trust`."""
    from evalledger._verify import trust
    from evalledger_host.files import write_private

    with open_backend() as backend:
        document = backend.api.log.trust()
        checkpoint = trust.trust_from_document(document, "the ledger").checkpoint
        trust.check_keys_continue(document, out)
        backend.remember_keys()
    write_private(out, document.model_dump_json(indent=1).encode() + b"\n", replace=True)
    out.chmod(0o644)
    assert checkpoint
    sentence = (
        f"Wrote the public keys of log {checkpoint.origin} to {out}, as of {checkpoint.size:,} events. "
        "The file is safe to share."
    )
    return Outcome({"file": str(out), "origin": checkpoint.origin, "logSize": checkpoint.size}, [sentence])


@group.command("rotate")
def rotate_key(
    role: Annotated[Literal["control", "log"], Argument(case_sensitive=False, help="Which key to replace.")],
    recovery_key: Annotated[
        Path | None, Option(metavar="PEM", help="Sign the change with this key, if the old one is lost or stolen.")
    ] = None,
) -> Outcome:
    """Replace the team's control key or log key."""
    if recovery_key:
        from evalledger._local.ledger import open_ledger
        from evalledger_host.keyfiles import read_signer

        recovery = read_signer(recovery_key)
        with open_ledger(current_home().as_operator("trust rotate --recovery-key")) as local:
            keys = local.api.rotate_with_recovery_key(role, recovery).model_dump()
            local.remember_keys()
    else:
        with open_api(writing=True) as api:
            keys = api.log.rotate(role).model_dump()
    sentence = f"Replaced the {role} key. Back up the server's keys folder, and export trust files again."
    return Outcome(keys, [sentence, "", *_key_lines(keys)])
