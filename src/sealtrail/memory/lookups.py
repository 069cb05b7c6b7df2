"""Reading memories from one snapshot. The index only points; the signed records answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from sealtrail.memory.item import MemoryItem, living, stale_index
from sealtrail.memory.ranking import WordCounts, rank
from sealtrail.memory.selection import Selection
from sealtrail.memory.words import Query
from sealtrail.store import Filter
from sealtrail.trail import Record, Snapshot
from sealtrail.trail.search import (
    DELETED,
    READ,
    SAVED,
    UPDATED,
    census_of,
    entry_of,
    index_of,
    proved,
)

_FEW = 1_000  # A selection this small is sorted, rather than looked for in order of importance.
_PAGE = 128


def _items(
    snapshot: Snapshot, scores: Mapping[int, float | None], chosen: Selection
) -> list[MemoryItem]:
    items = living(snapshot, scores)
    if not all(map(chosen.holds, items)):
        raise stale_index()
    return items


def items_at(snapshot: Snapshot, indexes: Iterable[int], chosen: Selection) -> list[MemoryItem]:
    return _items(snapshot, dict.fromkeys(indexes), chosen)


def by_id(snapshot: Snapshot, id: str) -> list[MemoryItem]:
    if (entry := entry_of(snapshot.state, id)) is None:
        return []
    row = next(iter(index_of(snapshot.session).records([entry.record])), None)
    return [MemoryItem.of(proved(row, entry), entry.importance)]


def search(
    snapshot: Snapshot, query: Query, chosen: Selection, limit: int, counts: WordCounts
) -> list[MemoryItem]:
    return _items(snapshot, rank(snapshot, query, chosen.clauses, limit, counts), chosen)


def newest(snapshot: Snapshot, chosen: Selection, limit: int, end: int) -> list[MemoryItem]:
    found = index_of(snapshot.session).newest(chosen.clauses, limit, end=end)
    return items_at(snapshot, found, chosen)


def oldest(snapshot: Snapshot, chosen: Selection, limit: int) -> list[MemoryItem]:
    found = index_of(snapshot.session).newest(chosen.clauses, limit, oldest_first=True)
    return items_at(snapshot, found, chosen)


def important(snapshot: Snapshot, chosen: Selection, limit: int) -> list[MemoryItem]:
    index = index_of(snapshot.session)
    if chosen.clauses and len(few := index.newest(chosen.clauses, _FEW)) < _FEW:
        found = index.most_important([], limit, among=few) if few else []
    else:
        found = index.most_important(chosen.clauses, limit)
    return items_at(snapshot, found, chosen)


def count(snapshot: Snapshot, chosen: Selection) -> int:
    if chosen.clauses:
        return index_of(snapshot.session).count(chosen.clauses)
    return census_of(snapshot.state).memories


def history(snapshot: Snapshot, id: str, limit: int) -> list[Record]:
    session, size = snapshot.session, snapshot.size
    among = {"name": [id.replace("\0", "")], "kind": [SAVED, UPDATED, DELETED, READ]}
    records = [Record(row) for row in session.select(Filter(0, size, among), limit, True)]
    saves = map(Record, session.select(Filter(0, size, among | {"kind": [SAVED]}), limit, True))
    # An erasure names ranges of records, not the memory, so each later one is looked through.
    erased = [record.index for record in saves if record.erased]
    start = min(erased, default=size)
    while rows := session.select(Filter(start, size, {"kind": ["erasure"]}), _PAGE):
        for record in map(Record, rows):
            snapshot.prove(record)
            ranges = record.meta["ranges"]
            if any(first <= index <= last for first, last in ranges for index in erased):
                records.append(record)
        start = rows[-1][0] + 1
    records = sorted(records, key=lambda record: -record.index)[:limit]
    for record in records:
        snapshot.prove(record)
    return records[::-1]
