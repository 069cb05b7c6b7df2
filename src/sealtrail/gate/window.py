"""A rolling sum in the signed state, at O(log n) a call however many calls it spans.

Charges in the same second share an entry, which holds the time of the last of them and the running
total. The sum over the window is then the total less that of the newest entry that has left it.
The newest entry lives in the head, so that a busy counter changes one row a call.

A window keeps its own time, which never goes back. When the clock does, nobody can tell whether it
is wrong now or was wrong before. So the window's time goes on from where it was, by an offset. If
the clock returns to its highest reading, it was wrong meanwhile, and that jump is not counted. What
was charged meanwhile then counts as charged at the return.
"""

from __future__ import annotations

from bisect import bisect_right
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

SECOND = 1_000_000
# Far more digits than any sum needs; what still does not fit is rounded against the spender.
EXACT = Context(prec=100, rounding=ROUND_CEILING)
_SWEEP = 2  # Old entries deleted with each charge: more than a charge adds.
_EMPTY = {"time": 0, "total": "0", "gone": "0", "swept": 0, "first": 0, "next": 0}


class Window:
    def __init__(self, state: Any, table: str, key: str, seconds: int, now: int) -> None:
        self._state, self._table, self._key = state, table, key
        head = self._head = dict[str, Any](state.get(table, key) or _EMPTY)
        highest, offset_then, offset = head.pop("clock", (head["time"], 0, 0))
        offset = offset_then if now >= highest else offset
        self._set_back = now + offset < head["time"]
        self._now = max(now + offset, head["time"])
        self._is_behind, offset = now < highest - SECOND, self._now - now
        if offset or self._is_behind:
            head["clock"] = (
                [now, offset, offset] if now >= highest else [highest, offset_then, offset]
            )
        self._advance(self._now - seconds * SECOND)

    @property
    def used(self) -> Decimal:
        return EXACT.subtract(Decimal(self._head["total"]), Decimal(self._head["gone"]))

    def charge(self, amount: Decimal) -> None:
        head = self._head
        if amount:
            if self.used and head["time"] // SECOND != self._now // SECOND:
                entry = [head["time"], head["total"]]
                self._state.put(self._table, self._name(head["next"]), entry)
                head["next"] += 1
            if self._is_behind and "clock" in head:
                highest, _, offset = head["clock"]
                head["clock"] = [highest, -highest, offset]  # So that the return adds no time.
            self._delete_entries(min(head["swept"] + _SWEEP, head["first"]))
            head.update(time=self._now, total=str(EXACT.add(Decimal(head["total"]), amount)))
        if amount or self._set_back:
            self._state.put(self._table, self._key, head)

    def delete(self) -> None:
        self._delete_entries(self._head["next"])
        self._state.delete(self._table, self._key)

    def _delete_entries(self, end: int) -> None:
        for number in range(self._head["swept"], end):
            self._state.delete(self._table, self._name(number))
        self._head["swept"] = end

    def _advance(self, cutoff: int) -> None:
        """Move `first` past the entries that are no later than the cutoff."""
        head = self._head
        if head["time"] <= cutoff:
            head.update(gone=head["total"], first=head["next"])
            return
        # Few entries leave between two calls, so look near the start before bisecting.
        low, high, step = head["first"], head["first"], 1
        while high < head["next"] and self._time(high) <= cutoff:
            low, high, step = high + 1, min(high + step, head["next"]), step * 2
        first = bisect_right(range(high), cutoff, low, high, key=self._time)
        if first > head["first"]:
            head.update(gone=self._entry(first - 1)[1], first=first)

    def _name(self, number: int) -> str:
        return f"{self._key}/{number}"

    def _entry(self, number: int) -> Any:
        return self._state.get(self._table, self._name(number))

    def _time(self, number: int) -> int:
        return int(self._entry(number)[0])
