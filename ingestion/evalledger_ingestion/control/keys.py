"""Enrols, retires, revokes and rotates keys. Asking again for what already holds changes nothing."""

from collections.abc import Callable

from evalledger_ingestion.control.writer import ControlWriter, EventDraft, WriteResult
from evalledger_kernel.commands import keys as commands
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_kernel.events.keys import Signer, key_id
from evalledger_kernel.history.team_history import History
from evalledger_schemas.base import HostScope, RotatingKey
from evalledger_schemas.control import KeyRotated
from evalledger_schemas.errors import BadInputError


def enrol(writer: ControlWriter, public_key: str, scope: HostScope) -> WriteResult:
    """Allows a host's key to sign events, at this scope."""
    return writer.record_in(KEYS_STREAM, lambda history: commands.enrol(history.keys, public_key, scope, writer.by))


def retire(writer: ControlWriter, host: str) -> WriteResult:
    """Stops a host's key from signing new events. What it has signed stays trusted."""
    return writer.record_in(KEYS_STREAM, lambda history: commands.retire(history.keys, host, writer.by))


def revoke(writer: ControlWriter, host: str, distrusted_from: int) -> WriteResult:
    """Distrusts what a host's key signed from that position of the log on."""
    return writer.record_in(
        KEYS_STREAM, lambda history: commands.revoke(history.keys, host, distrusted_from, writer.size(), writer.by)
    )


def replace_host(writer: ControlWriter, host: str, public_key: str) -> WriteResult:
    """Enrols the new key at the old one's scope and retires the old one, together."""
    return writer.record_in(
        KEYS_STREAM, lambda history: commands.replace_host(history.keys, host, public_key, writer.by)
    )


def rotate(
    writer: ControlWriter, role: RotatingKey, make_key: Callable[[], str], recovery: Signer | None
) -> WriteResult:
    """Replaces the ledger's key for a role. The event is signed by the old key, or by `recovery` if that is given.

    `make_key` stores a new private key durably, and returns its public half.
    """

    def decide(history: History) -> list[EventDraft]:
        if recovery and recovery.public_key != history.keys.recovery_key:
            raise BadInputError("invalid_key", f"this is not the recovery key that team {writer.team}'s log names")
        signer = recovery or writer.signer_of(getattr(history.keys, f"{role}_key"))
        public_key = make_key()
        if history.keys.key(key_id(public_key)):
            return []
        return [EventDraft(KEYS_STREAM, KeyRotated(role=role, public_key=public_key, by=writer.by), signer=signer)]

    return writer.record([], decide)
