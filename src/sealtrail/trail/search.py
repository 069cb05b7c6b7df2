"""What ties the index of memories to the signature.

The signed state lists each living memory with the hash of its record, and that record seals the
tokens under which it is found. So checking or rebuilding the index needs no key, and does not
depend on how this release, or this Python, would split the text into words.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

import msgspec

from sealtrail.errors import Tampered
from sealtrail.store import Row, Session
from sealtrail.store.search import IndexRow, SearchIndex
from sealtrail.store.sqlite_search import SqliteIndex
from sealtrail.store.sqlite_session import SqliteSession
from sealtrail.trail.record import BODY, LEAF, Draft, Record, pack_entry
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.state import PendingState, State
from sealtrail.trail.transaction import Transaction

SAVED, UPDATED, DELETED, READ = "memory.save", "memory.update", "memory.delete", "memory.read"
LIVING = "memory"
"""The state table with an `Entry` for each memory, by its id."""
_CENSUS = "memory.census", "all"
_BATCH = 128
REPEATS = {1: "w", 2: "x", 3: "y", 4: "z", 5: "v", 7: "u", 11: "r", 17: "q"}
"""The counts of a word that the index tells apart, with the first letter of their tokens."""
SAMPLE = 32
"""One memory in so many is sampled, to tell how common a common word is."""


class Entry(NamedTuple):
    record: int
    """The index of the record with its present text."""
    seal: str
    """`seal_of` that record."""
    importance: float
    first: int
    """The index of the record with its first text."""
    length: int
    dimensions: int


class Census(NamedTuple):
    """Sums over the living memories."""

    memories: int = 0
    words: int = 0
    vectors: int = 0
    dimensions: int = 0


class Searchable(msgspec.Struct, omit_defaults=True):
    """What a memory is found by. It is sealed beside the content, and erased with it."""

    length: int
    terms: str
    """The tokens of its words, in order, with spaces between."""
    labels: str
    vector: bytes = b""
    """Little-endian 32-bit floats."""

    def row(self, entry: Entry) -> IndexRow:
        counts = Counter(self.terms.split())
        tokens = [self.terms, *map(filtering, self.labels.split())]
        for word, count in counts.items():
            if count > 1:
                tokens += [repeated(word, n) for n in REPEATS if 1 < n <= count]
        if int(entry.seal, 16) % SAMPLE == 0:
            tokens += map(sampled, counts)
        return IndexRow(entry.record, entry.importance, self.length, " ".join(tokens), self.labels)


def repeated(word: str, times: int) -> str:
    """The token of the memories that use a word at least so many times."""
    return REPEATS[times] + word[1:]


def sampled(word: str) -> str:
    """The token of the sampled memories that use a word."""
    return f"p{word[1:]}"


def filtering(label: str) -> str:
    """The token by which a label narrows a search."""
    return f"f{label}"


class _Body(msgspec.Struct):
    search: Searchable


_decode_body = msgspec.json.Decoder(_Body).decode


def searchable(index: int, body: bytes) -> Searchable:
    try:
        return _decode_body(body).search
    except (TypeError, ValueError, RecursionError, msgspec.DecodeError):
        raise altered(index) from None


def altered(index: object) -> Tampered:
    return Tampered(
        f"The memory in record {index} differs from what was signed."
        " Run `sealtrail verify` on the trail."
    )


def index_of(session: Session) -> SearchIndex:
    if isinstance(session, SqliteSession):
        return SqliteIndex(session)
    from sealtrail.store.postgres_search import PostgresIndex  # Needs an optional extra.

    return PostgresIndex(session)


def entry_of(state: State | PendingState, id: str) -> Entry | None:
    stored = state.get(LIVING, id)
    return Entry(*stored) if stored else None


def entries_of(state: State, ids: Iterable[str]) -> dict[str, Entry]:
    return {id: Entry(*stored) for id, stored in state.get_many(LIVING, ids).items()}


def census_of(state: State | PendingState) -> Census:
    return Census(*state.get(*_CENSUS, ()))


def seal_of(d: Draft) -> str:
    """A hash of all that a record will hold but its place, which only the commit gives it."""
    meta, digest = msgspec.json.encode(d.meta).decode(), sha256(d.salt + d.body).digest()
    links = d.task, d.call, d.about, d.actor, d.name, d.outcome, d.provenance
    return _seal((d.time, d.kind, d.run, *links, meta, digest))


def _seal(fields: Row) -> str:
    return sha256(pack_entry(fields)).hexdigest()[:32]


def proved(row: Row | None, entry: Entry) -> Record:
    """The record that a signed entry names, with its content. Raises if this is not it."""
    if row:
        record = Record(row)
        if _seal(row[1:4] + row[5:LEAF]) == entry.seal and row[BODY] and record.consistent:
            return record
    raise altered(entry.record)


def put_entries(tx: Transaction, entries: Mapping[str, Entry | None]) -> None:
    """Change which memories live. The rows of the records that they had leave the index."""
    memories, words, vectors, dimensions = census_of(tx.state)
    gone = []
    for id, new in entries.items():
        if old := entry_of(tx.state, id):
            gone.append(old.record)
            memories, words = memories - 1, words - old.length
            vectors -= bool(old.dimensions)
        if new:
            tx.state.put(LIVING, id, new)
            memories, words = memories + 1, words + new.length
            vectors, dimensions = vectors + bool(new.dimensions), new.dimensions or dimensions
        else:
            tx.state.delete(LIVING, id)
    tx.state.put(*_CENSUS, Census(memories, words, vectors, dimensions if vectors else 0))
    if gone:
        tx.then(lambda session: index_of(session).remove(gone))


def forget_erased(tx: Transaction, indexes: Sequence[int]) -> None:
    """End the memories whose records this transaction erases. `indexes` are in order."""
    if tx.state.get(*_CENSUS) is None:
        return
    index, saved = index_of(tx.session), dict[int, str]()
    for start in range(0, len(indexes), _BATCH):
        records = map(Record, index.records(indexes[start : start + _BATCH]))
        saved |= {record.index: record.name or "" for record in records if record.kind == SAVED}
    if saved:
        entries = ((id, entry_of(tx.state, id)) for id in saved.values())
        put_entries(tx, {id: None for id, entry in entries if entry and entry.record in saved})
        tx.then(lambda session: index_of(session).purge())


def _signed_rows(snapshot: Snapshot) -> Iterator[list[IndexRow]]:
    """What the index should hold, in no useful order."""
    index = index_of(snapshot.session)
    entries = (Entry(*stored) for _, stored in snapshot.state.items(LIVING))
    while batch := list(islice(entries, _BATCH)):
        rows = {row[0]: row for row in index.records(entry.record for entry in batch)}
        yield [searchable(e.record, proved(rows.get(e.record), e).row[BODY]).row(e) for e in batch]


def rebuild_index(session: Session) -> None:
    """Make the index anew from the signed records. It changes no record and needs no key."""
    index_of(session).replace_all(_signed_rows(Snapshot(session)))


def index_faults(snapshot: Snapshot) -> list[str]:
    """How the index differs from what the signed memories call for."""
    fault = _first_fault(snapshot)
    advice = "`sealtrail memory TRAIL --rebuild` makes it anew"
    return [f"the memory index was edited: {fault}; {advice}"] if fault else []


def _first_fault(snapshot: Snapshot) -> str | None:
    index = index_of(snapshot.session)
    # Both sides add up a salted hash of each (row, token), which needs no order and no memory.
    salt, balance, count = os.urandom(16).hex(), 0, 0
    for batch in _signed_rows(snapshot):
        stored = {row[0]: row for row in index.rows(row.idx for row in batch)}
        for row in batch:
            if stored.get(row.idx) != row:
                return f"the memory in record {row.idx} is missing or changed there"
            for key, tokens in index.filed(row):
                balance += sum(map(hash, map(f"{salt}{key} ".__add__, set(tokens.split()))))
        count += len(batch)
    if index.count([]) != count:
        return "rows were added"
    try:
        for token, found in index.postings():
            balance -= sum([hash(f"{salt}{idx} {token}") for idx in found])
    except Tampered as error:
        return str(error).partition(". Run `")[0]
    return "its words lead to other memories than those that hold them" if balance else None
