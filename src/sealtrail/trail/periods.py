"""The earliest and latest time of each stretch of records, kept in the signed state.

Clocks step back, so the records are not in order of time. With these a time filter reads only the
stretches that can hold a match. Stretches are joined in pairs as the trail grows, so there are
never many.
"""

from __future__ import annotations

from typing import NamedTuple

from sealtrail.store import Session
from sealtrail.trail.state import PendingState, State

STEP = 1024
"""The periods are brought up to date each time that the trail passes a multiple of this."""
_ROW = ("period", "all")
_FIRST_WIDTH = 4096
_MAX_STRETCHES = 512
_CATCH_UP = 256 * STEP  # A trail of format 1 starts with none, and no commit may take long.


class Periods(NamedTuple):
    covered: int = 0
    """The number of records that they cover. Later ones may have any time."""
    width: int = _FIRST_WIDTH
    times: list[list[int]] = []  # noqa: RUF012

    @classmethod
    def of(cls, state: State | PendingState) -> Periods:
        return cls(*state.get(*_ROW, ()))

    def including(self, first: int, earliest: int, latest: int) -> None:
        """Take in the times of some records of one stretch, which start at the index `first`."""
        if (number := first // self.width) >= len(self.times):
            self.times.append([earliest, latest])
        else:
            known = self.times[number]
            self.times[number] = [min(known[0], earliest), max(known[1], latest)]

    def stretches(self, since: int, until: int, start: int, end: int) -> list[tuple[int, int]]:
        """The ranges of indexes, from `start` up to `end`, in which those times may occur."""
        width, found = self.width, list[tuple[int, int]]()
        ranges = [
            (number * width, min((number + 1) * width, self.covered))
            for number, (earliest, latest) in enumerate(self.times)
            if earliest < until and latest >= since
        ]
        for first, last in (*ranges, (self.covered, end)):
            if found and found[-1][1] == first:
                found[-1] = found[-1][0], last
            else:
                found.append((first, last))
        clipped = ((max(first, start), min(last, end)) for first, last in found)
        return [(first, last) for first, last in clipped if first < last]


def update_periods(session: Session, state: PendingState, size: int) -> None:
    """Extend them over the stored records, of which there are `size`."""
    covered, width, times = Periods.of(state)
    end = min(size - size % STEP, covered + _CATCH_UP)
    while end > width * _MAX_STRETCHES:
        pairs = (times[at : at + 2] for at in range(0, len(times), 2))
        times = [[min(t[0] for t in pair), max(t[1] for t in pair)] for pair in pairs]
        width *= 2
    periods = Periods(end, width, list(times))
    while covered < end:
        stop = min(end, (covered // width + 1) * width)
        periods.including(covered, *session.time_range(covered, stop))
        covered = stop
    state.put(*_ROW, periods)
