"""Streaming the records that match a filter, a page at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta, timezone

from sealtrail.errors import BadInput
from sealtrail.store import Filter, Store
from sealtrail.trail.periods import Periods
from sealtrail.trail.record import EPOCH, Record
from sealtrail.trail.snapshot import Snapshot

Moment = datetime | date | timedelta | str
PAGE_ROWS = 128  # No read holds a snapshot for long, nor more than a few large records.
FOREVER = 2**62


def microseconds(moment: Moment) -> int:
    """A time without a zone is local, as in `datetime`; a `timedelta` is that long ago."""
    try:
        if isinstance(moment, str):
            moment = datetime.fromisoformat(re.sub("[zZ]$", "+00:00", moment.strip()))
        elif isinstance(moment, timedelta):
            moment = datetime.now(timezone.utc) - moment
        elif not isinstance(moment, datetime):
            moment = datetime.combine(moment, time())
        aware = moment if moment.tzinfo else moment.astimezone()
        return (aware - EPOCH) // timedelta(microseconds=1)
    except (TypeError, ValueError, OverflowError):
        raise BadInput(
            f"{moment!r} is not a time. Give a datetime, a date, a timedelta, or ISO 8601 text."
        ) from None


def stream(store: Store, wanted: Filter, newest_first: bool, page: int) -> Iterator[Record]:
    """The matching records among those that were sealed when the first was asked for."""
    left: list[tuple[int, int]] | None = None  # The ranges of indexes still to read, last first.
    while left is None or left:
        with store.reading() as session:
            if left is None:
                left = _ranges(Snapshot(session), wanted)[:: 1 if newest_first else -1]
                if not left:
                    return
            start, end = left.pop()
            rows = session.select(replace(wanted, start=start, end=end), page, newest_first)
        yield from map(Record, rows)
        if len(rows) == page:
            left.append((start, rows[-1][0]) if newest_first else (rows[-1][0] + 1, end))
        page = PAGE_ROWS


def _ranges(snapshot: Snapshot, wanted: Filter) -> list[tuple[int, int]]:
    start, end = wanted.start, min(wanted.end, snapshot.size)
    if wanted.times:
        return Periods.of(snapshot.state).stretches(*wanted.times, start, end)
    return [(start, end)]
