"""What a run has done so far, for the rules that read it."""

from __future__ import annotations

import threading
from weakref import WeakKeyDictionary

from sealtrail.gate.accounts import USAGE, series_of
from sealtrail.gate.call import Call
from sealtrail.trail import Draft, Run

READ_BY_RULES = frozenset({"usage", "called", "earlier", "sources", "sources_of"})
"""The parts of a policy's context that another call of the same run can change."""


class History:
    """A call counts from the moment that it is decided, under the trail's write lock.

    `version` then changes, and a call that was judged before that is judged again. So parallel
    calls are decided as if one came after the other.
    """

    def __init__(self) -> None:
        self.version = 0
        self._tool_calls = 0
        self._lock = threading.Lock()

    def begin(self, call: Call) -> None:
        self._count(call, 1)

    def cancel(self, call: Call) -> None:
        """The commit that was to start this call has failed."""
        self._count(call, -1)

    def end(self, call: Call, result: object, record: Draft | None, *, by_model: bool) -> None:
        """A tool has returned. `by_model`: an agent or a model ran inside it."""

    def usage(self, run: Run) -> dict[str, int]:
        used = {name: run.stats[name] for name in USAGE}
        used["tool_calls"] = max(used["tool_calls"], self._tool_calls)
        for name, earlier in series.earlier_usage.items() if (series := series_of(run)) else ():
            used[name] += earlier
        return used

    def _count(self, call: Call, step: int) -> None:
        if call.action == "tool":
            with self._lock:
                self._tool_calls += step
                self.version += 1


_histories: WeakKeyDictionary[Run, History] = WeakKeyDictionary()


def history_of(run: Run) -> History:
    return _histories.get(run) or _histories.setdefault(run, History())
