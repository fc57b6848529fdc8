"""Whose signatures count. That is always told from outside the bundle."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.files import read_input
from evalledger_host.keyfiles import read_public_key
from evalledger_kernel.canonical import read_versioned
from evalledger_kernel.errors import BadInputError, RefusedError, VerificationError
from evalledger_kernel.events.history import replay_keys
from evalledger_kernel.events.keyring import Keyring
from evalledger_schemas.bundle import TrustFile


@dataclass(frozen=True)
class Trust:
    """A bare key is bound to no team."""

    source: str
    keys: Keyring
    team: str | None = None


def of_keys(paths: Sequence[Path]) -> Trust:
    return Trust(", ".join(map(str, paths)), Keyring.of_hosts([read_public_key(path) for path in paths], None))


def of_home(host_key: Path) -> Trust:
    if not host_key.exists():
        raise VerificationError(
            "unknown_key",
            "nothing says whose signature to trust; pass the signer's public key with --key, or --trust",
        )
    return Trust(f"this home's own key, {host_key}", Keyring.of_hosts([read_public_key(host_key)], "developer"))


def of_file(path: Path) -> Trust:
    try:
        trusted = read_versioned(TrustFile, json.loads(read_input(path, 64 << 20)))
    except (ValueError, RecursionError, RefusedError) as error:
        raise BadInputError(
            "invalid_trust_file", f"{path} is not a trust file ({error}); for a PEM key, use --key"
        ) from None
    try:
        keys = replay_keys(trusted.team, (line.encode(errors="replace") for line in trusted.keys))
    except RefusedError as error:
        raise VerificationError(error.code, f"{path}, `keys`, {error.message}") from None
    return Trust(str(path), keys, trusted.team)
