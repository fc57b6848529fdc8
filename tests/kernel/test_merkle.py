import hashlib
import json
from base64 import b64decode, b64encode

import pytest

from evalledger_kernel.log import merkle
from evalledger_kernel.log.checkpoint import Checkpoint, InclusionProof, is_note_signed_by, verifier_key
from evalledger_kernel.log.merkle import Frontier, LeafRange, leaf_hash
from evalledger_schemas.errors import RefusedError
from tests.support.paths import shared_file
from tests.support.streams import HOST, OTHER_HOST


def vector(name):
    return json.loads(shared_file(f"vectors/{name}.json").read_bytes())


class Tree:
    def __init__(self, leaves):
        frontier, self.perfect, self.roots = Frontier(), {}, [Frontier().root]
        self.leaves = list(map(leaf_hash, leaves))
        for end, leaf in enumerate(self.leaves, 1):
            self.perfect |= {LeafRange(end - 2**level, end): node for level, node in enumerate(frontier.append(leaf))}
            self.roots.append(frontier.root)

    def proof(self, spans):
        return [merkle.node_hash(span, self.perfect) for span in spans]


def proves_consistency(old, new, proof, old_root, new_root):
    """Checks a consistency proof, as a client of the log would."""
    if not 0 < old <= new:
        return False
    spans = merkle.consistency_spans(old, new)
    if len(spans) != len(proof):
        return False
    steps = list(zip(spans, proof, strict=True))
    before = after = steps.pop(0)[1] if steps and spans[0].end == old else old_root
    for span, sibling in steps:
        if span.start >= old:
            after = merkle._parent(after, sibling)
        else:
            before, after = merkle._parent(sibling, before), merkle._parent(sibling, after)
    return (before, after) == (old_root, new_root)


def corruptions(proof):
    wrong = hashlib.sha256(b"wrong").digest()
    yield from ([*proof[:at], wrong, *proof[at + 1 :]] for at in range(len(proof)))
    yield from ([*proof[:at], *proof[at + 1 :]] for at in range(len(proof)))
    yield [*proof, wrong]


def test_the_rfc_6962_vectors():
    vectors = vector("merkle/rfc6962")
    tree = Tree(map(bytes.fromhex, vectors["leaves"]))
    assert [root.hex() for root in tree.roots] == vectors["roots"]
    for case in vectors["inclusion"]:
        proof, place = list(map(b64decode, case["proof"] or [])), (case["leafIdx"], case["treeSize"])
        holds = merkle.proves_inclusion(b64decode(case["leafHash"]), *place, proof, b64decode(case["root"]))
        assert holds != case["wantErr"], case["source"]
    for case in vectors["consistency"]:
        proof, sizes = list(map(b64decode, case["proof"] or [])), (case["size1"], case["size2"])
        holds = proves_consistency(*sizes, proof, b64decode(case["root1"]), b64decode(case["root2"]))
        assert holds != case["wantErr"], case["source"]


def test_every_proof_of_small_trees_holds_and_no_corruption_of_one_does():
    tree = Tree(bytes([number]) for number in range(34))
    for size in range(1, 35):
        for index in range(size):
            proof, leaf, root = tree.proof(merkle.inclusion_spans(index, size)), tree.leaves[index], tree.roots[size]
            assert merkle.proves_inclusion(leaf, index, size, proof, root)
            assert not merkle.proves_inclusion(leaf, index ^ 1, size, proof, root)
            assert not any(merkle.proves_inclusion(leaf, index, size, bad, root) for bad in corruptions(proof))
            old = index + 1
            proof, roots = tree.proof(merkle.consistency_spans(old, size)), (tree.roots[old], root)
            assert proves_consistency(old, size, proof, *roots)
            assert not proves_consistency(old, size, proof, tree.roots[index], root)
            assert not any(proves_consistency(old, size, bad, *roots) for bad in corruptions(proof))


def test_a_proof_reads_a_logarithmic_number_of_stored_hashes():
    size = 2**50 - 1
    for spans in (merkle.inclusion_spans(12_345, size), merkle.consistency_spans(2**40 + 7, size)):
        assert sum(len(merkle.perfect_parts(span)) for span in spans) <= 100


def public_key_in(vkey):
    name, _, key = vkey.split("+", 2)
    return name, b64encode(b64decode(key)[1:]).decode()


def test_the_signed_note_vector():
    example = vector("note/signed-note-example")
    name, key = public_key_in(example["vkey"])
    assert (verifier_key(name, key), is_note_signed_by(example["note"], name, key)) == (example["vkey"], True)
    assert not is_note_signed_by(example["note"].replace("an example", "another"), name, key)


def test_a_real_logs_checkpoint_and_proof():
    real = vector("note/rekor-v2-staging")
    name, key = public_key_in(real["vkey"])
    proof = InclusionProof.read(
        "\n".join(["c2sp.org/tlog-proof@v1", "index 645", *real["proof"], "", real["checkpoint"]])
    )
    assert proof.checkpoint.is_signed_by(name, [key])
    assert merkle.proves_inclusion(b64decode(real["leafHash"]), proof.index, 646, proof.hashes, proof.checkpoint.root)


def test_a_checkpoint_is_bound_to_its_key_origin_size_and_root_and_may_be_cosigned():
    signed = Checkpoint.sign(HOST, "ours", 7, bytes(32))
    witness = Checkpoint.sign(OTHER_HOST, "witness", 7, bytes(32)).note.splitlines(keepends=True)[-1]
    assert Checkpoint.read(signed.note) == signed
    assert Checkpoint.read(signed.note + witness).is_signed_by("ours", [HOST.public_key])
    assert not signed.is_signed_by("ours", [OTHER_HOST.public_key])
    assert not signed.is_signed_by("theirs", [HOST.public_key])
    for old, new in (("\n7\n", "\n8\n"), ("\nAAAA", "\nBAAA"), ("=\n\n", "=\nextra\n\n")):
        assert not Checkpoint.read(signed.note.replace(old, new)).is_signed_by("ours", [HOST.public_key])
    for bad in ("", signed.note[:-1], signed.note.replace("\n7", "\n07"), signed.note.replace("\n", "\r\n")):
        with pytest.raises(RefusedError):
            Checkpoint.read(bad)
