"""The Merkle tree of RFC 6962. A proof is the hashes of some ranges of leaves, which depend only on the sizes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple


class LeafRange(NamedTuple):
    """The leaves from `start` up to, and not including, `end`."""

    start: int
    end: int


def leaf_hash(leaf: bytes) -> bytes:
    return hashlib.sha256(b"\0" + leaf).digest()


def _parent(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def _join(peaks: Sequence[bytes]) -> bytes:
    if not peaks:
        return hashlib.sha256().digest()
    return reduce(lambda right, left: _parent(left, right), reversed(peaks))


@dataclass
class Frontier:
    """The right edge of a tree, which is all that is needed to grow it: the hashes of its `perfect_parts`."""

    size: int = 0
    peaks: list[bytes] = field(default_factory=list)

    def append(self, leaf: bytes) -> list[bytes]:
        """Adds a leaf's hash. Returns the hashes of the perfect subtrees that end with it: of 1, 2, 4... leaves."""
        completed = [leaf]
        self.size += 1
        while self.size % (1 << len(completed)) == 0:
            completed.append(_parent(self.peaks.pop(), completed[-1]))
        self.peaks.append(completed[-1])
        return completed

    @property
    def root(self) -> bytes:
        return _join(self.peaks)


def perfect_parts(span: LeafRange) -> list[LeafRange]:
    """Returns the subtrees of 2^n leaves that make up one node of the tree, largest first."""
    parts = []
    start, end = span
    while start < end:
        size = 1 << (end - start).bit_length() - 1
        parts.append(LeafRange(start, start + size))
        start += size
    return parts


def node_hash(span: LeafRange, perfect: Mapping[LeafRange, bytes]) -> bytes:
    """Returns a node's hash, from the stored hashes of its perfect subtrees."""
    return _join([perfect[part] for part in perfect_parts(span)])


def _halves(span: LeafRange) -> tuple[LeafRange, LeafRange]:
    middle = span.start + (1 << (span.end - span.start - 1).bit_length() - 1)
    return LeafRange(span.start, middle), LeafRange(middle, span.end)


def inclusion_spans(index: int, size: int) -> list[LeafRange]:
    """Returns the nodes whose hashes prove that a leaf is in the tree, from the leaf's sibling upwards."""
    siblings = []
    node = LeafRange(0, size)
    while node.end - node.start > 1:
        left, right = _halves(node)
        node, sibling = (left, right) if index < left.end else (right, left)
        siblings.append(sibling)
    return siblings[::-1]


def proves_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    """Returns whether a proof shows that this leaf hash is at `index` in the tree with this size and root."""
    if not 0 <= index < size:
        return False
    spans = inclusion_spans(index, size)
    if len(spans) != len(proof) or any(len(node) != 32 for node in (leaf, *proof)):
        return False
    for span, sibling in zip(spans, proof, strict=True):
        leaf = _parent(leaf, sibling) if span.start > index else _parent(sibling, leaf)
    return leaf == root


def consistency_spans(old: int, new: int) -> list[LeafRange]:
    """Returns the nodes whose hashes prove that a tree of `new` leaves extends one of `old`, for 0 < old <= new.

    They start with the old tree's last node, unless that is the whole old tree.
    """
    siblings = []
    node = LeafRange(0, new)
    while node.end != old:
        left, right = _halves(node)
        node, sibling = (left, right) if old <= left.end else (right, left)
        siblings.append(sibling)
    return [*([node] if node.start else []), *reversed(siblings)]
