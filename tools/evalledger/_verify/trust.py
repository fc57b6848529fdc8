"""Loads the keys that the verifier trusts. They always come from outside the bundle."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.files import read_input
from evalledger_host.keyfiles import read_public_key
from evalledger_kernel.canonical import read_versioned
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.history.team_history import replay_keys
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.bundle import TrustFile
from evalledger_schemas.errors import BadInputError, RefusedError, VerificationError


@dataclass(frozen=True)
class Trust:
    """The keys whose signatures count, and in `source` where they came from.

    A bare public key is bound to no team and no log. Unless the user named these keys (`is_explicit`), a bundle with
    another log's proofs is not refused for that: the proofs only go unchecked. `key_lines` are the events of the
    keys' history.
    """

    source: str
    keys: Keyring
    team: str | None = None
    checkpoint: Checkpoint | None = None
    is_explicit: bool = True
    key_lines: Sequence[str] = ()


def trust_from_keys(paths: Sequence[Path]) -> Trust:
    """Returns trust in the public keys in these PEM files."""
    return Trust(", ".join(map(str, paths)), Keyring.of_hosts([read_public_key(path) for path in paths], None))


def trust_in_own_work(public_key: str, baseline: Trust | None) -> Trust:
    """Returns trust for reading back a bundle just signed with this key, whose baseline verified under `baseline`."""
    keys = baseline.keys if baseline else Keyring()
    hosts = Keyring.of_hosts([public_key, *(host.public_key for host in keys.hosts.values())], None).hosts
    return Trust("the key that signed it", keys.model_copy(update={"hosts": hosts}))


def read_trust_file(path: Path) -> TrustFile:
    """Parses a trust file, without checking its signatures."""
    try:
        return read_versioned(TrustFile, json.loads(read_input(path, 64 << 20)), newest=2)
    except (ValueError, RecursionError, RefusedError) as error:
        raise BadInputError(
            "invalid_trust_file", f"{path} is not a trust file ({error}); for a PEM key, use --key"
        ) from None


def trust_from_document(trusted: TrustFile, source: str) -> Trust:
    """Checks the key history and the checkpoint in a trust file, and returns trust in its keys."""
    try:
        keys = replay_keys(trusted.team, (line.encode(errors="replace") for line in trusted.keys))
    except RefusedError as error:
        raise VerificationError(error.code, f"{source}, `keys`, {error.message}") from None
    try:
        checkpoint = None if trusted.checkpoint is None else Checkpoint.read(trusted.checkpoint)
    except RefusedError as error:
        raise VerificationError(error.code, f"{source}, `checkpoint`: {error.message}") from None
    if checkpoint and not checkpoint.is_signed_by(keys.origin, keys.checkpoint_keys()[:1]):
        raise VerificationError("bad_signature", f"{source}, `checkpoint`: it is not signed by this log's key")
    return Trust(source, keys, trusted.team, checkpoint, key_lines=trusted.keys)


def trust_from_file(path: Path) -> Trust:
    """Reads and checks a trust file, and returns trust in its keys."""
    return trust_from_document(read_trust_file(path), str(path))


def check_keys_continue(trusted: TrustFile, earlier_file: Path) -> None:
    """Raises unless a ledger's key history continues the one in an earlier trust file, if that file exists."""
    known = read_trust_file(earlier_file).keys if earlier_file.exists() else []
    if trusted.keys[: len(known)] != known:
        raise VerificationError(
            "log_forked",
            f"the ledger's keys do not continue those in {earlier_file}; remove it if the log was restored on purpose",
        )
