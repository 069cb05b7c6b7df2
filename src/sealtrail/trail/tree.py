"""The Merkle tree as it is stored: each leaf in its record, and the upper nodes in a table."""

from __future__ import annotations

from collections.abc import Iterable

from sealtrail.errors import Tampered
from sealtrail.proof.merkle import Frontier, Subtree, audit_path, fold, subtrees
from sealtrail.store import Session

STORED_LEVEL = 6
"""Nodes below this level are computed from their leaves, 32 at most."""


def node_id(level: int, position: int) -> int:
    """The node's place in an in-order walk, so that new nodes land near the table's end."""
    return ((2 * position + 1) << level) - 1


def grow(frontier: Frontier, leaves: list[bytes]) -> list[tuple[int, bytes]]:
    """Append leaves, and return the rows that the `tree` table gains, lowest level first."""
    if len(levels := frontier.extend(leaves)) <= STORED_LEVEL:
        return []
    return [
        (node_id(level, position), node)
        for level, first, nodes in levels[STORED_LEVEL:]
        for position, node in enumerate(nodes, first)
    ]


class StoredTree:
    """Hashes as they are stored. They mean nothing until compared with a signed root."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[Subtree, bytes] = {}

    def extended(self, frontier: Frontier, size: int) -> Frontier:
        """A copy of `frontier`, grown to `size` with what is stored."""
        grown = frontier.copy()
        for level, node in self.covering(frontier.size, size):
            grown.extend([node], level)
        return grown

    def covering(self, start: int, end: int) -> list[tuple[int, bytes]]:
        """The level and hash of each of `subtrees(start, end)`."""
        wanted = list(subtrees(start, end))
        self._load(wanted)
        return [(level, self._known[level, position]) for level, position in wanted]

    def prefetch(self, spans: Iterable[tuple[int, int]]) -> None:
        """Read at once what `extended` and `covering` will need for each (start, end)."""
        self._load(subtree for start, end in spans for subtree in subtrees(start, end))

    def root(self, size: int) -> bytes:
        return self.extended(Frontier(), size).root()

    def inclusion_proof(self, index: int, size: int) -> list[bytes]:
        path = [list(subtrees(start, end)) for start, end in audit_path(index, size)]
        self._load(subtree for step in path for subtree in step)
        return [fold([self._known[subtree] for subtree in step]) for step in path]

    def _load(self, wanted: Iterable[Subtree]) -> None:
        upper: dict[int, Subtree] = {}
        tiles: dict[int, list[Subtree]] = {}
        for level, position in wanted:
            if (level, position) in self._known:
                continue
            if level >= STORED_LEVEL:
                upper[node_id(level, position)] = level, position
            else:
                tiles.setdefault(position >> STORED_LEVEL - level, []).append((level, position))
        if upper:
            stored = self._session.nodes(list(upper))
            for number, subtree in upper.items():
                self._known[subtree] = _hash(stored.get(number))
        for lower in tiles.values():
            spans = [range(position << level, position + 1 << level) for level, position in lower]
            leaves = self._session.leaves(min(s.start for s in spans), max(s.stop for s in spans))
            for subtree, span in zip(lower, spans, strict=True):
                frontier = Frontier()
                frontier.extend([_hash(leaves.get(index)) for index in span])
                self._known[subtree] = frontier.root()


def _hash(stored: object) -> bytes:
    if not isinstance(stored, bytes) or len(stored) != 32:
        raise Tampered("Part of the trail is missing. Run `sealtrail verify` on it.")
    return stored
