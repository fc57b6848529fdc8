"""Signs and reads checkpoints and inclusion proofs, in the C2SP forms signed-note, tlog-checkpoint and tlog-proof."""

import hashlib
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass

from evalledger_kernel.events.keys import Signer, is_signed_by
from evalledger_kernel.log.merkle import leaf_hash, proves_inclusion
from evalledger_schemas.errors import RefusedError

_ED25519 = b"\1"
_HASH = r"[A-Za-z0-9+/]{43}="
_NUMBER = r"0|[1-9][0-9]{0,15}"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_SIGNATURE = re.compile(rf"\u2014 ([^\s+]+) ({_BASE64})\n")
_CHECKPOINT = re.compile(rf"([!-~]+)\n({_NUMBER})\n({_HASH})\n(?:[ -~]+\n)*\n(?:{_SIGNATURE.pattern}){{1,32}}")
_PROOF_HEADER = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(rf"{re.escape(_PROOF_HEADER)}\n(?:extra \S+\n)?index ({_NUMBER})\n((?:{_HASH}\n)*)\n(.*)", re.S)


def _key_hint(name: str, public_key: str) -> bytes:
    return hashlib.sha256(name.encode() + b"\n" + _ED25519 + b64decode(public_key)).digest()[:4]


def verifier_key(name: str, public_key: str) -> str:
    """Returns a log's public key in the form that other signed-note tools take."""
    return f"{name}+{_key_hint(name, public_key).hex()}+{b64encode(_ED25519 + b64decode(public_key)).decode()}"


def is_note_signed_by(note: str, name: str, public_key: str) -> bool:
    """Returns whether a note has a good signature by this key. Others, such as a witness's, are ignored."""
    text, _, signatures = note.rpartition("\n\n")
    given = (b64decode(signature) for signer, signature in _SIGNATURE.findall(signatures) if signer == name)
    return any(
        len(signature) == 68
        and signature[:4] == _key_hint(name, public_key)
        and is_signed_by(public_key, f"{text}\n".encode(), signature[4:])
        for signature in given
    )


@dataclass(frozen=True)
class Checkpoint:
    """A signed statement of a log's size and root hash. `note` is its exact text."""

    note: str
    origin: str
    size: int
    root: bytes

    @classmethod
    def sign(cls, signer: Signer, origin: str, size: int, root: bytes) -> "Checkpoint":
        text = f"{origin}\n{size}\n{b64encode(root).decode()}\n"
        signature = _key_hint(origin, signer.public_key) + signer.sign(text.encode())
        return cls(f"{text}\n\u2014 {origin} {b64encode(signature).decode()}\n", origin, size, root)

    @classmethod
    def read(cls, note: str) -> "Checkpoint":
        """Parses a checkpoint. Nothing in it can be trusted until `is_signed_by` has passed."""
        if not (parts := _CHECKPOINT.fullmatch(note)):
            raise RefusedError("malformed", "not a signed checkpoint")
        return cls(note, parts[1], int(parts[2]), b64decode(parts[3]))

    def is_signed_by(self, origin: str | None, public_keys: Sequence[str]) -> bool:
        return self.origin == origin and any(is_note_signed_by(self.note, self.origin, key) for key in public_keys)


@dataclass(frozen=True)
class InclusionProof:
    """A proof that an event is at `index` in the log that a checkpoint describes."""

    index: int
    hashes: Sequence[bytes]
    checkpoint: Checkpoint

    @classmethod
    def read(cls, text: str) -> "InclusionProof":
        if not (parts := _PROOF.fullmatch(text)):
            raise RefusedError("malformed", "not a tlog-proof")
        return cls(int(parts[1]), list(map(b64decode, parts[2].split())), Checkpoint.read(parts[3]))

    @property
    def text(self) -> str:
        hashes = "".join(f"{b64encode(node).decode()}\n" for node in self.hashes)
        return f"{_PROOF_HEADER}\nindex {self.index}\n{hashes}\n{self.checkpoint.note}"

    def proves(self, line: bytes) -> bool:
        """Returns whether the proof holds for this event. The checkpoint's signature is checked separately."""
        return proves_inclusion(leaf_hash(line), self.index, self.checkpoint.size, self.hashes, self.checkpoint.root)
