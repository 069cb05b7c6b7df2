"""Counting the agents, tags and scopes in use, without reading the whole index each time."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from sealtrail.memory import lookups
from sealtrail.memory.item import stale_index
from sealtrail.memory.selection import Selection, labels_of
from sealtrail.trail import Snapshot
from sealtrail.trail.search import census_of, index_of

_PAGE = 128
_KEPT_SELECTIONS = 256


class _Tally(NamedTuple):
    """The labels in use in a selection, when the trail had `size` records."""

    origin: str
    size: int
    memories: int
    counts: Counter[str]
    spelled: dict[str, str]
    """Each label's name, as its newest memory spells it."""


class Names:
    """Reads only what was saved since it was last asked, unless a memory has gone since."""

    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}

    def counted(self, snapshot: Snapshot, chosen: Selection, kind: str) -> dict[str, int]:
        """The names of one kind of label, most used first."""
        key = repr(chosen.clauses)
        tally = _tally(snapshot, chosen, self._tallies.get(key))
        if len(self._tallies) > _KEPT_SELECTIONS:
            self._tallies.clear()
        self._tallies[key] = tally
        named = [(tally.spelled[t], n) for t, n in tally.counts.items() if t.startswith(kind)]
        return dict(sorted(named, key=lambda pair: (-pair[1], pair[0])))


def _tally(snapshot: Snapshot, chosen: Selection, known: _Tally | None) -> _Tally:
    index, origin = index_of(snapshot.session), snapshot.checkpoint.origin
    memories = census_of(snapshot.state).memories
    if not (
        known
        and known.origin == origin
        and known.size <= snapshot.size
        and known.memories + index.rows_from(known.size) == memories
    ):
        known = _Tally(origin, 0, 0, Counter(), {})
    counts, spelled = known.counts.copy(), known.spelled.copy()
    newest: dict[str, int] = {}
    for labels, rows, last in index.label_groups(chosen.clauses, known.size):
        for token in str(labels).split():
            counts[token] += rows
            newest[token] = max(int(last), newest.get(token, 0))
    # The index holds only digests, so each name is read from a memory that has it.
    examples = sorted(set(newest.values()))
    for start in range(0, len(examples), _PAGE):
        for item in lookups.items_at(snapshot, examples[start : start + _PAGE], chosen):
            spelled |= labels_of(item.agent, item.tags, item.scope)
    if counts.keys() - spelled:
        raise stale_index()
    return _Tally(origin, snapshot.size, memories, counts, spelled)
