"""The Merkle tree of RFC 6962. A proof is the hashes of a list of spans, which depends only on the sizes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple


class Span(NamedTuple):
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
    """All that is needed to grow a tree: the hashes of the `perfect_parts` of its leaves."""

    size: int = 0
    peaks: list[bytes] = field(default_factory=list)

    def append(self, leaf: bytes) -> list[bytes]:
        """Takes a leaf's hash. Gives those of the perfect subtrees that end with it: of 1, 2, 4... leaves."""
        completed = [leaf]
        self.size += 1
        while self.size % (1 << len(completed)) == 0:
            completed.append(_parent(self.peaks.pop(), completed[-1]))
        self.peaks.append(completed[-1])
        return completed

    @property
    def root(self) -> bytes:
        return _join(self.peaks)


def perfect_parts(span: Span) -> list[Span]:
    """The subtrees of 2^n leaves that make up one node of the tree, largest first."""
    parts, (start, end) = [], span
    while start < end:
        parts.append(Span(start, start := start + (1 << (end - start).bit_length() - 1)))
    return parts


def hash_of(span: Span, perfect: Mapping[Span, bytes]) -> bytes:
    return _join([perfect[part] for part in perfect_parts(span)])


def _halves(span: Span) -> tuple[Span, Span]:
    middle = span.start + (1 << (span.end - span.start - 1).bit_length() - 1)
    return Span(span.start, middle), Span(middle, span.end)


def inclusion_spans(index: int, size: int) -> list[Span]:
    """From the leaf's sibling upwards."""
    siblings, node = [], Span(0, size)
    while node.end - node.start > 1:
        left, right = _halves(node)
        node, sibling = (left, right) if index < left.end else (right, left)
        siblings.append(sibling)
    return siblings[::-1]


def proves_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or len(spans := inclusion_spans(index, size)) != len(proof):
        return False
    if any(len(node) != 32 for node in (leaf, *proof)):
        return False
    for span, sibling in zip(spans, proof, strict=True):
        leaf = _parent(leaf, sibling) if span.start > index else _parent(sibling, leaf)
    return leaf == root


def consistency_spans(old: int, new: int) -> list[Span]:
    """For 0 < old <= new. It starts with the old tree's last node, unless that is the whole old tree."""
    siblings, node = [], Span(0, new)
    while node.end != old:
        left, right = _halves(node)
        node, sibling = (left, right) if old <= left.end else (right, left)
        siblings.append(sibling)
    return [*([node] if node.start else []), *reversed(siblings)]


def proves_consistency(old: int, new: int, proof: Sequence[bytes], old_root: bytes, new_root: bytes) -> bool:
    if not 0 < old <= new or len(spans := consistency_spans(old, new)) != len(proof):
        return False
    steps = list(zip(spans, proof, strict=True))
    before = after = steps.pop(0)[1] if steps and spans[0].end == old else old_root
    for span, sibling in steps:
        if span.start >= old:
            after = _parent(after, sibling)
        else:
            before, after = _parent(sibling, before), _parent(sibling, after)
    return (before, after) == (old_root, new_root)
