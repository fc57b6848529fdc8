"""Whose signatures count. That is always told from outside the bundle."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evalledger._local.home import Home
from evalledger_host.files import read_input
from evalledger_host.keyfiles import read_public_key
from evalledger_kernel.canonical import read_versioned
from evalledger_kernel.errors import BadInputError, RefusedError, VerificationError
from evalledger_kernel.events.history import replay_keys
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.keys import key_id
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.bundle import TrustFile


@dataclass(frozen=True)
class Trust:
    """A bare key is bound to no team and no log. Trust that nobody chose does not object to another log's proofs."""

    source: str
    keys: Keyring
    team: str | None = None
    checkpoint: Checkpoint | None = None
    chosen: bool = True


def of_keys(paths: Sequence[Path]) -> Trust:
    return Trust(", ".join(map(str, paths)), Keyring.of_hosts([read_public_key(path) for path in paths], None))


def of_home(home: Home, team: str) -> Trust:
    """The keys that the home last saw its ledger's team have, and its own."""
    known = of_file(file) if (file := home.trust_file_of(team)).exists() else None
    own = read_public_key(home.host_key) if home.host_key.exists() else None
    if own and not (known and known.keys.key(key_id(own))):
        bare = Keyring.of_hosts([own], "developer")
        if known is None:
            return Trust(f"this home's own key, {home.host_key}", bare, chosen=False)
        known = replace(known, keys=known.keys.model_copy(update={"hosts": known.keys.hosts | bare.hosts}))
    if known is None:
        raise VerificationError(
            "unknown_key",
            "nothing says whose signature to trust; pass the signer's public key with --key, or --trust",
        )
    return replace(known, chosen=False)


def read_trust_file(path: Path) -> TrustFile:
    try:
        return read_versioned(TrustFile, json.loads(read_input(path, 64 << 20)), newest=2)
    except (ValueError, RecursionError, RefusedError) as error:
        raise BadInputError(
            "invalid_trust_file", f"{path} is not a trust file ({error}); for a PEM key, use --key"
        ) from None


def of_document(trusted: TrustFile, source: str) -> Trust:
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
    return Trust(source, keys, trusted.team, checkpoint)


def of_file(path: Path) -> Trust:
    return of_document(read_trust_file(path), str(path))
