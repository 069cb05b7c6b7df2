"""Removing content, on the record, so that the trail still verifies."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from shlex import quote
from typing import Any, Protocol

from sealtrail.capture import Capture
from sealtrail.errors import BadInput, Tampered
from sealtrail.trail.record import BODY, Draft, Record
from sealtrail.trail.scan import Progress
from sealtrail.trail.search import SAVED, forget_erased
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.transaction import Transaction

_PER_COMMIT = 5000
_PER_QUERY = 400


class Erasable(Protocol):
    """What erasing needs of a `Trail`."""

    location: str
    capture: Capture

    @property
    def size(self) -> int: ...
    @property
    def query(self) -> Callable[..., Iterator[Record]]: ...
    @property
    def draft(self) -> Callable[..., Draft]: ...
    def snapshot(self) -> AbstractContextManager[Snapshot]: ...
    def transact(self, work: Callable[[Transaction], Any]) -> Any: ...
    def is_copy(self) -> bool: ...
    def scrub(self) -> None: ...


@dataclass
class Erasure:
    """What an erasure removed, or in a dry run, would remove."""

    records: int = 0
    ranges: list[list[int]] = field(default_factory=list)
    """The first and last index of each stretch of those records."""
    sealed: list[int] = field(default_factory=list)
    """The indexes of the `erasure` records that say so."""
    runs: int = 0
    """How many runs those records belong to."""
    memories: int = 0
    permanent: dict[str, list[list[int]]] = field(default_factory=dict)
    """After erasing by text: each field that still holds it, with those records' stretches."""
    spared: list[list[int]] = field(default_factory=list)
    """After erasing by text: the stretches of records that hold it only within a longer word."""


def erase(
    trail: Erasable,
    chosen: Iterable[Record],
    reason: str | None,
    actor: str | None,
    dry_run: bool,
    progress: Progress | None = None,
    with_last: Callable[[Transaction], None] | None = None,
) -> Erasure:
    """Erase these records, and those about them. `with_last` runs in the last commit.

    `progress` goes through the trail twice: once while choosing, and once while erasing.
    """
    if not dry_run and trail.is_copy():
        place = quote(trail.location)
        raise BadInput(
            f"{trail.location} looks like a copy: this machine last wrote that trail at another"
            " place, and erasing here would leave the original unable to go on. To erase in the"
            f" copy, first run `sealtrail restore {place}`. If the trail itself has moved here,"
            " pass --moved, or call trail.ready() first."
        )
    size, report = trail.size, progress or (lambda done, total: None)
    done, marked = Erasure(), bytearray()  # A byte for each record takes less than a set.
    runs, memories = set[str | None](), set[str | None]()
    for record in _with_content(trail, chosen):
        _mark(marked, record.index)
        runs.add(record.run)
        memories.add(record.name if record.kind == SAVED else None)
        done.records += 1
        if done.records % _PER_COMMIT == 0:
            report(min(record.index, size), 2 * size)
    _refuse_policy_in_force(trail, marked)
    done.ranges = [[found.start(), found.end() - 1] for found in re.finditer(b"\1+", marked)]
    done.runs, done.memories = len(runs - {None}), len(memories - {None})
    if dry_run:
        return done
    indexes = (index for first, last in done.ranges for index in range(first, last + 1))
    while chunk := list(islice(indexes, _PER_COMMIT)):
        content = {"reason": reason} if reason else None
        draft = trail.draft("erasure", content, actor=actor, run=None, capture=trail.capture.full())
        also = with_last if chunk[-1] == done.ranges[-1][1] else None
        done.sealed.append(trail.transact(partial(_erase_chunk, chunk, draft, also)))
        report(size + min(chunk[-1] + 1, size), 2 * size)
    trail.scrub()
    return done


def erase_within(trail: Erasable, tx: Transaction, indexes: Iterable[int]) -> int:
    """Erase records in a transaction, which may have appended them. Returns the erasure's index.

    Each must have had content, and none may be a memory. SQLite's write-ahead log keeps the
    content until it is overwritten, or the trail is closed.
    """
    return _seal(sorted(set(indexes)), trail.draft("erasure", run=None), tx)


def ranges_of(indexes: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for index in indexes:
        if ranges and ranges[-1][1] == index - 1:
            ranges[-1][1] = index
        else:
            ranges.append([index, index])
    return ranges


def _refuse_policy_in_force(trail: Erasable, marked: bytearray) -> None:
    """Workers read a published policy from its record, and could not start without it."""
    with trail.snapshot() as snapshot:
        for name, row in snapshot.state.items("policy.published"):
            if row["text"] < len(marked) and marked[row["text"]]:
                raise BadInput(
                    f"Record {row['text']} is the text of the published policy {name}, so nothing"
                    " was erased. Publish another text under that name first."
                )


def _mark(marks: bytearray, index: int) -> bool:
    """False if it was marked already."""
    if index >= len(marks):
        marks += bytes(index + 1 - len(marks))
    is_new, marks[index] = not marks[index], 1
    return is_new


def _with_content(trail: Erasable, chosen: Iterable[Record]) -> Iterator[Record]:
    """Those that still have content, and the records about them, which may quote it."""
    seen, waiting = bytearray(), list[int]()

    def unseen(records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if not _mark(seen, record.index):
                continue
            waiting.append(record.index)
            if not record.consistent:
                raise Tampered(
                    f"Record {record.index} was altered, and erasing it would hide that."
                    " Run `sealtrail verify` on the trail."
                )
            if record.row[BODY]:
                yield record

    def about_those_waiting(until: int) -> Iterator[Record]:
        while len(waiting) > until:
            some = waiting[-_PER_QUERY:]
            del waiting[-_PER_QUERY:]
            yield from unseen(trail.query(about=some))

    for record in unseen(chosen):
        yield record
        if len(waiting) >= _PER_QUERY:
            yield from about_those_waiting(_PER_QUERY - 1)
    yield from about_those_waiting(0)


def _erase_chunk(
    indexes: Sequence[int],
    draft: Draft,
    also: Callable[[Transaction], None] | None,
    tx: Transaction,
) -> int:
    forget_erased(tx, indexes)
    if also:
        also(tx)
    return _seal(indexes, draft, tx)


def _seal(indexes: Sequence[int], draft: Draft, tx: Transaction) -> int:
    draft.meta.update(records=len(indexes), ranges=ranges_of(indexes))
    tx.then(lambda session: session.erase(indexes))
    return tx.append(draft)
