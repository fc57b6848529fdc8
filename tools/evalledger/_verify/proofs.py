"""Checks a bundle's inclusion proofs, and what depends on its events' positions in the log.

Those positions show whether a key signed before it was retired or revoked, and in which order decisions were made.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from evalledger._verify.folder import BundleFolder
from evalledger._verify.trust import Trust
from evalledger_kernel.archive import archive_name
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.work import id_of
from evalledger_kernel.log.checkpoint import Checkpoint, InclusionProof
from evalledger_schemas.bundle import CHECKPOINT_FILE, EVENTS_FILE, PROOF_SUFFIX, PROOFS_FOLDER
from evalledger_schemas.errors import RefusedError


@dataclass
class ProofResult:
    """What a bundle's proofs showed.

    `log_size` is the size of the checkpoint, and `indices` the events' log indices by hash. Both are empty unless a
    trusted key signed the checkpoint.
    """

    log_size: int | None = None
    indices: dict[str, int] = field(default_factory=dict)
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)


def _proven_indices(folder: BundleFolder, checkpoint: Checkpoint, events: Iterable[Event]) -> dict[str, int]:
    """Checks each event's inclusion proof against the checkpoint, and returns the events' log indices by hash."""
    indices: dict[str, int] = {}
    for event in events:
        name = archive_name(PROOFS_FOLDER, event.hash) + PROOF_SUFFIX
        proof = folder.note(name, InclusionProof.read)
        if proof.checkpoint != checkpoint or not proof.proves(event.line):
            raise RefusedError("bad_proof", f"{name} does not place its event under the bundle's checkpoint")
        indices[event.hash] = proof.index
    return indices


def _is_trusted(checkpoint: Checkpoint, trust: Trust) -> bool:
    """Returns whether the trusted log signed the checkpoint. Raises if it should have and did not, or has forked."""
    if trust.keys.origin is None or (checkpoint.origin != trust.keys.origin and not trust.is_explicit):
        return False
    if not checkpoint.is_signed_by(trust.keys.origin, trust.keys.checkpoint_keys()):
        raise RefusedError(
            "bad_proof",
            f"{CHECKPOINT_FILE} is not signed by the log of {trust.source}; if its key has been replaced, "
            "export the older of the two again",
        )
    known = trust.checkpoint
    if known and known.size == checkpoint.size and known.root != checkpoint.root:
        raise RefusedError("log_forked", f"{CHECKPOINT_FILE} and {trust.source} show two logs of the same size")
    return True


def _check_signer(signer: str, last_index: int | None, trust: Trust, result: ProofResult) -> None:
    """Checks that a key which has since been revoked signed early enough. `last_index` is None if it is not proven."""
    key = trust.keys.key(signer)
    if key and (key.role, key.status) == ("control", "revoked") and last_index is None:
        raise RefusedError(
            "tainted", f"{signer} was replaced as lost or stolen, and no proof places its events in the log"
        )
    host = trust.keys.hosts.get(signer)
    if host is None or host.status == "active":
        return
    if host.status == "revoked" and (last_index is None or trust.keys.distrusts(signer, last_index)):
        raise RefusedError(
            "tainted",
            f"{signer} is revoked from log index {host.distrusted_from}, and nothing shows the run to be earlier",
        )
    if last_index is None:
        result.not_checked.append(f"that the run was signed before {signer} was retired")


def check_proofs(folder: BundleFolder, trust: Trust, last_events: list[Event]) -> ProofResult:
    """Checks that the log holds `last_events`, and that no signer is distrusted.

    They are each host's last event in each stream, and the last of each stream of the context.
    """
    result = ProofResult()
    indices: dict[str, int] = {}  # The log index of each signer's last event.
    if not folder.has(CHECKPOINT_FILE):
        result.not_checked.append("that a log holds this run: the bundle has no checkpoint, which `export` adds")
    else:
        checkpoint = folder.note(CHECKPOINT_FILE, Checkpoint.read)
        proven = _proven_indices(folder, checkpoint, last_events)
        if _is_trusted(checkpoint, trust):
            result.log_size = checkpoint.size
            result.indices = proven
            for event in last_events:
                indices[event.header.signer] = max(proven[event.hash], indices.get(event.header.signer, 0))
            result.checked.append(f"that {checkpoint.origin} holds the run, as of {checkpoint.size:,} events")
        else:
            result.not_checked.append(f"the signature of {checkpoint.origin} on the checkpoint: that takes --trust")
    for signer in dict.fromkeys(event.header.signer for event in last_events):
        _check_signer(signer, indices.get(signer), trust, result)
    if trust.checkpoint:
        result.checked.append(f"that the trust file, made at {trust.checkpoint.size:,} events, distrusts no signer")
    return result


class LaterDecision(NamedTuple):
    """A decision that was made after the run's own. `line` and `hash` are those of its `gate.decided` event."""

    stream: str
    line: int
    hash: str
    requested_at: str

    @property
    def request_order(self) -> tuple[datetime, str]:
        return datetime.fromisoformat(self.requested_at), self.stream


def check_order(decisions: Sequence[LaterDecision], log_indices: Mapping[str, int]) -> None:
    """Checks the order of a bundle's later decisions, because the last of them is the verdict in force.

    Each has its own stream, so no chain signs their order in `events.jsonl`. It must be their order in the log where
    trusted proofs give that (`log_indices`, by hash), and otherwise the order of their signed requests' times.
    """
    for earlier, later in pairwise(decisions):
        if log_indices:
            is_in_order = log_indices[earlier.hash] < log_indices[later.hash]
            cause = "the log has it first"
        else:
            is_in_order = earlier.request_order < later.request_order
            cause = "it was requested first; if the two overlapped, export the run again, with its proofs"
        if not is_in_order:
            raise RefusedError(
                "decisions_reordered",
                f"{EVENTS_FILE}, line {later.line}: decision {id_of(later.stream)} follows "
                f"{id_of(earlier.stream)}, but {cause}",
            )
