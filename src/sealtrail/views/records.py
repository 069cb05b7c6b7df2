"""Choosing records, a page at a time or as they are sealed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sealtrail.errors import BadInput, Tampered
from sealtrail.store import Filter
from sealtrail.trail import Record, Trail
from sealtrail.trail.query import PAGE_ROWS
from sealtrail.views.model import Page, page_of

Labels = str | Sequence[str] | None


@dataclass(frozen=True)
class Selection:
    """The filters of `Trail.query`, as a value."""

    kind: Labels = None
    actor: Labels = None
    name: Labels = None
    run: Labels = None
    task: Labels = None
    call: Labels = None
    outcome: Labels = None
    provenance: Labels = None
    about: int | None = None
    text: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    start: int | None = None
    end: int | None = None

    def __post_init__(self) -> None:
        if self.since and self.until and self.since > self.until:
            raise BadInput("The time `since` is later than `until`, so nothing can match.")

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def within(self, start: int = 0, end: int | None = None) -> Selection:
        """Narrowed to the indexes from `start` up to `end`."""
        ends = [bound for bound in (self.end, end) if bound is not None]
        return replace(self, start=max(self.start or 0, start), end=min(ends, default=None))

    def read(
        self, trail: Trail, limit: int | None = None, *, newest_first: bool = False
    ) -> Iterator[Record]:
        return trail.query(**self.given, limit=limit, newest_first=newest_first)


EVERYTHING = Selection()


def list_records(
    trail: Trail, selection: Selection = EVERYTHING, *, limit: int = 50, before: int | None = None
) -> Page[Record]:
    found = selection.within(end=before).read(trail, max(limit, 0) + 1, newest_first=True)
    return page_of(((record.index, record) for record in found), limit)


def records_at(trail: Trail, indexes: Sequence[int]) -> dict[int, Record]:
    """Those of these records that exist, by index, in a few reads."""
    found = {}
    for first in range(0, len(indexes), PAGE_ROWS):
        some = indexes[first : first + PAGE_ROWS]
        with trail.snapshot() as snapshot:
            wanted = Filter(min(some), min(max(some) + 1, snapshot.size), {"idx": some})
            rows = snapshot.session.select(wanted, len(some))
        found.update({record.index: record for record in map(Record, rows)})
    return found


def follow(trail: Trail, selection: Selection, start: int) -> Iterator[Record]:
    """Each matching record from index `start` on, once, waiting for more without end."""
    earlier = trail.checkpoint()
    while True:
        yield from selection.within(start, earlier.size).read(trail)
        start = max(start, earlier.size)
        trail.wait_for_change(earlier.size, 1.0)
        with trail.snapshot() as snapshot:
            if fault := snapshot.difference_from(earlier):
                raise Tampered(
                    f"The trail was replaced while it was followed: {fault}."
                    " Run `sealtrail verify` on it."
                )
            earlier = snapshot.checkpoint
