"""Numbers each run's records, and keeps its counts in the signed state until it ends."""

from __future__ import annotations

from itertools import islice

from sealtrail.store import Filter, Session
from sealtrail.trail.kinds import RUN_ENDS
from sealtrail.trail.record import Draft
from sealtrail.trail.snapshot import TRAIL_TABLE, Snapshot
from sealtrail.trail.state import PendingState
from sealtrail.trail.totals import count_draft, new_stats

OPEN_RUNS = "run"
"""The state table with each unfinished run's statistics and number of records."""
ABANDONED = "run.abandon"
"""Takes a silent run's counts out of the state. A later record of the run brings them back."""

_DAY = 86_400 * 10**6
_SILENCE = 30 * _DAY
_ABANDONED_AT_ONCE = 1000
_REMEMBERED = 4096


class OpenRuns:
    """The runs that one commit adds to."""

    __slots__ = ("_closed", "_counts", "_session", "_state", "started")

    def __init__(self, session: Session, state: PendingState, closed: set[str]) -> None:
        self._session = session
        self._state = state
        self._closed = closed
        """Ids known to be neither open nor abandoned, which spares asking again."""
        self._counts: dict[str, dict[str, int] | None] = {}
        self.started = False

    def number(self, draft: Draft) -> int:
        """Count a record into its run. The run's last record seals the count."""
        run, kind = draft.run, draft.kind
        if kind == "run.start":
            self._counts[run] = {"records": 0, **new_stats()}
            self.started = True
        elif run not in self._counts:
            stored = self._state.get(OPEN_RUNS, run) or self._abandoned(run)
            self._counts[run] = stored and new_stats() | stored
        if (stats := self._counts[run]) is None:
            return -1
        seq = stats["records"]
        stats["records"] = seq + 1
        count_draft(stats, draft)
        if kind in RUN_ENDS or kind == ABANDONED:
            stats.pop("active", None)
            draft.meta.update(records=stats.pop("records"), stats=stats)
            self._counts[run] = None
        return seq

    def _abandoned(self, run: str) -> dict[str, int] | None:
        if run in self._closed:
            return None
        if self._state.get(TRAIL_TABLE, "abandons"):
            snapshot = Snapshot(self._session)
            last = self._session.select(Filter(0, snapshot.size, {"run": [run]}), 1, True)
            if last and last[0][2] == ABANDONED:
                meta = snapshot.record(last[0][0]).meta
                return {"records": meta["records"], **meta["stats"]}
        if len(self._closed) >= _REMEMBERED:
            self._closed.clear()
        self._closed.add(run)
        return None

    def silent(self, now: int) -> list[Draft]:
        """Once a day, the records that set aside the runs whose process seems to have died."""
        if abs(now - self._state.get(TRAIL_TABLE, "swept", 0)) < _DAY:
            return []
        rows = [row for row in self._state.items(OPEN_RUNS) if row[0] not in self._counts]
        for run, stats in rows:
            if "active" not in stats:  # Format 1 kept no time.
                self._state.put(OPEN_RUNS, run, {**stats, "active": now})
        runs = (run for run, stats in rows if abs(now - stats.get("active", now)) > _SILENCE)
        drafts = [Draft.own(ABANDONED, {}, run) for run in islice(runs, _ABANDONED_AT_ONCE)]
        if drafts:
            self._state.put(TRAIL_TABLE, "abandons", True)
        if len(drafts) < _ABANDONED_AT_ONCE:
            self._state.put(TRAIL_TABLE, "swept", now)
        return drafts

    def save(self, now: int) -> None:
        for run, stats in self._counts.items():
            if stats:
                stats["active"] = now
                self._state.put(OPEN_RUNS, run, stats)
            else:
                self._state.delete(OPEN_RUNS, run)
