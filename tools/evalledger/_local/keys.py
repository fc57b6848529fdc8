"""Stores the ledger's own keys as files in one folder."""

import secrets
from pathlib import Path

from evalledger_host.files import read_input, write_private
from evalledger_host.keyfiles import load_or_create_signer
from evalledger_kernel.events.keys import Signer, key_id
from evalledger_schemas.errors import BadInputError, NotAuthorisedError

_CONTENT_KEY_BYTES = 32


class KeyFolder:
    """The keys that sign control events and checkpoints, and the key that encrypts content."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found: dict[str, Signer] = {}

    def signer(self, name: str) -> Signer:
        """Returns the key with that name, which is made on first use."""
        return load_or_create_signer(self._folder / f"{name}.pem")

    def holds(self, public_key: str) -> bool:
        """Returns whether the folder has the private half of a control or log key.

        An unknown key makes it read the folder again, so a rotation by another process needs no restart.
        """
        if public_key not in self._found:
            paths = [*self._folder.glob("control*.pem"), *self._folder.glob("log*.pem")]
            self._found = {signer.public_key: signer for signer in map(load_or_create_signer, paths)}
        return public_key in self._found

    def signer_of(self, public_key: str) -> Signer:
        """Returns the private half of a control or log key, or raises if the folder does not have it."""
        if not self.holds(public_key):
            raise NotAuthorisedError(
                "unknown_key",
                f"this team's log is signed with {key_id(public_key)}, which this home does not have; use the keys "
                "folder of the home that opened it, or set EVALLEDGER_TEAM to a team of your own",
            )
        return self._found[public_key]

    def content_key(self) -> bytes:
        """Returns the key that encrypts content. It is made only if this home has never opened a team's log."""
        path = self._folder / "content.key"
        # In this order, because a process that opens a log makes this key before the control key.
        has_opened_a_log = any(self._folder.glob("control*.pem"))
        if not path.exists():
            if has_opened_a_log:
                raise BadInputError(
                    "key_lost",
                    f"{path} is gone, and nothing that was stored can be read without it; restore it from a backup. "
                    "To go on with only the verdicts, write 32 random bytes to that file, and start a new team",
                )
            write_private(path, secrets.token_bytes(_CONTENT_KEY_BYTES))
        key = read_input(path, 1 << 10)
        if len(key) != _CONTENT_KEY_BYTES:
            raise BadInputError("invalid_key", f"{path} is damaged; restore it from a backup")
        return key
