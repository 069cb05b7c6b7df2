"""What a series of runs has done in other processes.

The signed state lists the series' runs, counts its tool calls and names their tools. The values
come from those runs' records. Each is proved, and the count shows if one is missing.
"""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Collection
from typing import Any

from sealtrail.gate import accounts
from sealtrail.gate.approvals.states import AnyState
from sealtrail.gate.history.history import History
from sealtrail.gate.history.recorded import (
    CALL_KINDS,
    INPUT_KINDS,
    RecordedCalls,
    give_recorded,
    records_of,
)
from sealtrail.trail import Trail, Transaction, new_id
from sealtrail.trail.kinds import RUN_ENDS

_HEAD = "history"
_NEW: dict[str, Any] = {
    "id": "",
    "runs": 0,
    "calls": 0,
    "called": [],
    "outside": [],  # The tools that a run around the series has called.
    "writer": "",  # It started every call after the first `since`, so it knows of those.
    "since": 0,
}
_KINDS = (*CALL_KINDS, *RUN_ENDS)


class SeriesLink:
    """Keeps one history in step with one series. `own` are the runs that it has seen for itself."""

    def __init__(self, trail: Trail, account: str, history: History, own: Collection[str]) -> None:
        self.trail, self.trail_id, self.account = trail, trail.store.identity, account
        self.calls = 0  # The series' tool calls, when its state was last read.
        self.has_others = False  # Whether it has runs that the history did not see for itself.
        self._history, self._own = history, own
        self._name, self._id = new_id(), ""
        self._noted: Counter[str] = Counter()
        self._settled: set[str] = set()  # Outside tools that the history knows, or has forgotten.
        self._lock = threading.Lock()
        self._synced: int | None = None  # The calls that the history knows of.
        self._runs = self._starts = self._next_record = 0
        self._unended: set[str] = set()
        self._with_inputs: list[str] = []  # The runs whose inputs are still to be read.
        self._recorded = RecordedCalls(self.trail_id)

    @property
    def is_due(self) -> bool:
        """Whether there is more to read, though no new call may have started."""
        unread = self._history.keeps and not self._next_record
        return self._synced is None or unread or self._recorded.has_unfinished

    @property
    def outside(self) -> list[str]:
        """The tools of the history's calls that were made before or around the series."""
        with self._history.lock:
            return list(self._history.begun - self._noted)

    def is_behind(self, state: AnyState) -> bool:
        head = self._head(state)
        self.calls = head["calls"]
        return bool(head["since" if head["writer"] == self._writer else "calls"] > self._known)

    def is_current(self) -> bool:
        """Whether the account is still the same work, and was not finished and begun again."""
        with self.trail.signed_state() as view:
            return bool(self._id and self._id == self._head(view.state)["id"])

    def note_run(self, tx: Transaction, run_id: str, *, has_inputs: bool) -> None:
        state, account = tx.state, self.account
        if not accounts.recall(state, account, f"has run {run_id}"):
            head = self._head(state)
            accounts.remember(state, account, f"has run {run_id}", True)
            accounts.remember(state, account, f"run {head['runs']}", [run_id, has_inputs])
            self._id = head["id"] or run_id
            accounts.remember(
                state, account, _HEAD, {**head, "id": self._id, "runs": head["runs"] + 1}
            )
            accounts.keep_series(tx, account)

    def note_outside(self, tx: Transaction) -> None:
        head = self._head(tx.state)
        if new := [tool for tool in self.outside if tool not in head["outside"]]:
            self._settled.update(new)
            changed = {**head, "outside": [*head["outside"], *new]}
            accounts.remember(tx.state, self.account, _HEAD, changed)

    def note_call(self, tx: Transaction, tool: str) -> None:
        self._noted[tool] += 1
        head = self._head(tx.state)
        since = head["since" if head["writer"] == self._writer else "calls"]
        called = head["called"] if tool in head["called"] else [*head["called"], tool]
        changes = {"calls": head["calls"] + 1, "called": called, "since": since}
        accounts.remember(tx.state, self.account, _HEAD, head | changes | {"writer": self._writer})

    def catch_up(self) -> None:
        """It reads the trail, so it must not be called inside a transaction."""
        history = self._history
        with self._lock:
            with self.trail.signed_state() as view:
                head, size = self._head(view.state), view.size
                for number in range(self._runs, head["runs"]):
                    run_id, has_inputs = accounts.recall(view.state, self.account, f"run {number}")
                    self._unended.add(run_id)
                    if run_id not in self._own:
                        self.has_others = True
                        self._with_inputs += [run_id] * has_inputs
            self._runs, self._id = head["runs"], head["id"]
            with history.lock:
                for tool in head["called"] + head["outside"]:
                    history.called[tool] = history.called[tool] or 1
                history.version += 1
            if history.keeps:
                if unknown := set(head["outside"]) - self._settled:
                    history.forget_calls(unknown)
                    self._settled |= unknown
                self._load(size)
                if self._starts != head["calls"]:
                    history.forget_calls(head["called"])
                    self._starts = head["calls"]
            self._synced = self.calls = head["calls"]

    def _load(self, size: int) -> None:
        for found in records_of(self.trail, self._with_inputs, INPUT_KINDS):
            give_recorded(self._history, self.trail.get(found.index))
        self._with_inputs = []
        for found in records_of(self.trail, self._unended, _KINDS, self._next_record, size):
            run = found.run or ""
            if run not in self._own and found.kind in CALL_KINDS:
                self._recorded.add(self._history, self.trail.get(found.index))
            elif found.kind in RUN_ENDS:
                self._unended.discard(run)
            self._starts += found.kind == "tool.start"
            self._next_record = found.index + 1
        self._next_record = size

    @property
    def _known(self) -> int:
        return self._synced or 0

    @property
    def _writer(self) -> str:
        return f"{self._name} {os.getpid()}"  # A fork has the same name, and another history.

    def _head(self, state: AnyState) -> dict[str, Any]:
        return accounts.recall(state, self.account, _HEAD) or _NEW
