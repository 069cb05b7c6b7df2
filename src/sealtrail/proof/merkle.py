"""The Merkle tree of RFC 6962, section 2.1."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

Subtree = tuple[int, int]
"""A perfect subtree as (level, position): the 2**level leaves from position * 2**level."""


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def fold(peaks: Sequence[bytes]) -> bytes:
    """The root over adjacent perfect subtrees of falling size."""
    if not peaks:
        return sha256().digest()
    root = peaks[-1]
    for peak in reversed(peaks[:-1]):
        root = node_hash(peak, root)
    return root


def subtrees(start: int, end: int) -> Iterator[Subtree]:
    """The fewest perfect subtrees that cover the leaves from `start` up to `end`."""
    while start < end:
        level = (end - start).bit_length() - 1
        if start:
            level = min(level, (start & -start).bit_length() - 1)
        yield level, start >> level
        start += 1 << level


class Frontier:
    """The right edge of a tree: enough to give its root and to grow it."""

    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)

    def copy(self) -> Frontier:
        return Frontier(self.size, self.peaks)

    def root(self) -> bytes:
        return fold(self.peaks)

    def extend(self, hashes: Sequence[bytes], level: int = 0) -> list[tuple[int, int, list[bytes]]]:
        """Append whole subtrees of one level; by default, leaves.

        Returns the nodes that this completes, as (level, first position, hashes).
        """
        position = self.size >> level
        self.size += len(hashes) << level
        completed = []
        unpaired = []
        nodes = list(hashes)
        while nodes:
            completed.append((level, position, nodes))
            if position & 1:
                nodes = [self.peaks.pop(), *nodes]
            if len(nodes) & 1:
                unpaired.append(nodes[-1])
            pairs = iter(nodes)
            nodes = list(map(node_hash, pairs, pairs))
            level, position = level + 1, position >> 1
        self.peaks.extend(reversed(unpaired))
        return completed


def _split(start: int, end: int) -> int:
    """Where a range of leaves divides: after the largest power of two below its length."""
    return start + (1 << (end - start - 1).bit_length() - 1)


def audit_path(index: int, size: int) -> list[tuple[int, int]]:
    """The leaf ranges whose roots prove that a leaf is in a tree, nearest first (2.1.1)."""
    path = []
    start, end = 0, size
    while end - start > 1:
        split = _split(start, end)
        if index < split:
            path.append((split, end))
            end = split
        else:
            path.append((start, split))
            start = split
    return path[::-1]


def includes(root: bytes, size: int, index: int, leaf: bytes, proof: Sequence[bytes]) -> bool:
    """Whether `proof` shows `leaf` at `index` in the tree with this root and size."""
    if not 0 <= index < size or any(len(node) != 32 for node in (leaf, *proof)):
        return False
    path = audit_path(index, size)
    if len(path) != len(proof):
        return False
    node = leaf
    for (start, _), sibling in zip(path, proof, strict=True):
        node = node_hash(node, sibling) if index < start else node_hash(sibling, node)
    return node == root


def consistency_path(old_size: int, size: int) -> list[tuple[int, int]]:
    """The leaf ranges whose roots prove that a tree grew from an older one (2.1.2)."""
    if not 0 < old_size < size:
        return []
    path = []
    start, end = 0, size
    while end > old_size:
        split = _split(start, end)
        if old_size <= split:
            path.append((split, end))
            end = split
        else:
            path.append((start, split))
            start = split
    if start:  # Otherwise this range is the old tree, whose root the verifier has.
        path.append((start, end))
    return path[::-1]


def extends(root: bytes, size: int, old_root: bytes, old_size: int, proof: Sequence[bytes]) -> bool:
    """Whether `proof` shows that the tree with this root and size starts with the old one."""
    path = consistency_path(old_size, size)
    if not 0 <= old_size <= size or len(proof) != len(path) or any(len(n) != 32 for n in proof):
        return False
    if old_size == 0:
        return old_root == fold([]) and (size > 0 or root == old_root)
    old = new = old_root
    for (start, end), node in zip(path, proof, strict=True):
        if end == old_size:  # The old tree's last subtree, with which a proof starts.
            old = new = node
        elif start < old_size:
            old, new = node_hash(node, old), node_hash(node, new)
        else:
            new = node_hash(new, node)
    return (old, new) == (old_root, root)
