"""Fuzzes checkpoints and inclusion proofs. No change may make the log's key vouch for another tree or position."""

from functools import cache
from pathlib import Path

from evalledger._verify.trust import trust_from_file
from evalledger_kernel.log.checkpoint import Checkpoint, InclusionProof
from evalledger_schemas.errors import RefusedError
from fuzz.mutation import mutate_text
from fuzz.target import FIXTURES, Target, contents

_RELEASED = FIXTURES / "format-4"


@cache
def _keys() -> tuple[str | None, list[str]]:
    keys = trust_from_file(_RELEASED / "trust.json").keys
    return keys.origin, list(keys.checkpoint_keys())


@cache
def _log() -> list[bytes]:
    return (_RELEASED / "log" / "log.jsonl").read_bytes().splitlines()


@cache
def _checkpoints() -> list[bytes]:
    own = contents(_RELEASED, "*/checkpoint")
    return [*own, *(note + "\u2014 witness AAAAAAAA\n".encode() for note in own)]


def _is_signed(checkpoint: Checkpoint) -> bool:
    if not checkpoint.is_signed_by(*_keys()):
        return False
    signed = [Checkpoint.read(note.decode()) for note in _checkpoints()]
    assert (checkpoint.size, checkpoint.root) in [(one.size, one.root) for one in signed], "another tree is signed"
    assert checkpoint.note.partition("\n\n")[0] in [one.note.partition("\n\n")[0] for one in signed]
    return True


def _check_checkpoint(data: bytes, _: Path) -> bool:
    try:
        checkpoint = Checkpoint.read(data.decode(errors="replace"))
    except RefusedError:
        return False
    return _is_signed(checkpoint)


def _check_proof(data: bytes, _: Path) -> bool:
    try:
        proof = InclusionProof.read(data.decode(errors="replace"))
    except RefusedError:
        return False
    assert InclusionProof.read(proof.text) == proof
    proven = [index for index, line in enumerate(_log()) if proof.proves(line)]
    if not (_is_signed(proof.checkpoint) and proven):
        return False
    assert proven == [proof.index], "an event is proven at a place that is not its own"
    return True


CHECKPOINTS = Target(_checkpoints, mutate_text, _check_checkpoint)
PROOFS = Target(lambda: contents(_RELEASED, "bundle/proofs/*"), mutate_text, _check_proof)
