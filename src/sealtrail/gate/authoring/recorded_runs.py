"""Runs and their histories, rebuilt from records, and what can be asked of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from sealtrail.gate.accounts import series_name
from sealtrail.gate.call import Call
from sealtrail.gate.history import History, history_of
from sealtrail.gate.history.earlier import EarlierCall
from sealtrail.gate.history.lookups import Lookups
from sealtrail.gate.history.recorded import (
    CALL_KINDS,
    INPUT_KINDS,
    RecordedCalls,
    give_recorded,
    holds_unknown,
    masked,
)
from sealtrail.gate.history.runs import nest
from sealtrail.gate.history.sources import Found, RecordRef
from sealtrail.gate.history.values import keep
from sealtrail.gate.no_trail import MemoryTrail
from sealtrail.policy import Policy, Unavailable, Unknown
from sealtrail.trail import Draft, Record, Run
from sealtrail.trail.kinds import RUN_ENDS

KINDS = (*INPUT_KINDS, *CALL_KINDS, *RUN_ENDS, "run.resume", "task.start", "model.call", "decision")
"""The records that `RecordedRuns` needs."""
_HELD = 64  # Runs that have ended, in case one is resumed.
ELSEWHERE = "depends on records that are not at hand"


@dataclass(eq=False)
class RecordedRun:
    run: Run  # For the runs of a series, that of the first.
    start: Record | None
    parent: RecordedRun | None = None
    is_whole: bool = True  # False if it went on from work whose records were not given.
    lossy: bool = False  # Whether the types in some result may have become text.
    series: str = ""

    @property
    def knows_history(self) -> bool:
        return self.is_whole and (self.parent is None or self.parent.knows_history)

    def sources_of(self, value: object) -> set[str]:
        """Where the run has read a value so far, as far as its records tell."""
        history, kept = history_of(self.run), None if holds_unknown(value) else keep(value)
        return set(history.shared.sources.of(kept.value, history.sees) if kept else ())


class RecordedRuns:
    """Takes records in the trail's order. Ask `of` a record before you `add` it.

    Without `values`, histories hold only the tools called. With `is_partial`, the records of
    other runs may be missing.
    """

    def __init__(self, *, values: bool = True, is_partial: bool = False) -> None:
        self._values, self._is_partial = values, is_partial
        self._memory = MemoryTrail()
        self._calls = RecordedCalls(trusts_redaction=True)
        self._open: dict[str, RecordedRun] = {}
        self._series: dict[str, RecordedRun] = {}  # By name, of the runs that are open or held.
        self._ended: dict[str, None] = {}
        self._seen_series: set[str] = set()
        self._by_model: dict[str, bool] = {}  # By call under way, whether a model ran in it.

    def of(self, record: Record) -> RecordedRun | None:
        """None outside a run."""
        if record.run is None:
            return None
        found = self._open.get(record.run) or self._begin(record)
        if (name := record.meta.get("series")) and name != found.series:
            found = self._open[record.run] = self._resume(found, str(name))
        return found

    def add(self, record: Record) -> None:
        if (found := self.of(record)) is None:
            return
        history, kind = history_of(found.run), record.kind
        if kind in INPUT_KINDS and self._values:
            give_recorded(history.shared, record, history.lineage)
        elif kind == "run.resume":
            name = series_name(record.meta.get("first_run", ""))
            self._open[record.run or ""] = self._resume(found, name, must_exist=True)
        elif kind in CALL_KINDS:
            self._add_call(found, history.shared, record)
        elif kind in RUN_ENDS:
            self._end(record.run or "", found)
        elif kind in ("task.start", "model.call") and record.call in self._by_model:
            self._by_model[record.call] = True  # Older records do not say so on the call's end.
        counted: RecordedRun | None = found
        while counted:
            counted.run.count(cast(Draft, record))
            counted = counted.parent

    def _add_call(self, found: RecordedRun, history: History, record: Record) -> None:
        if not self._values:
            history.called[record.name or ""] += 1
        elif record.kind == "tool.start":
            self._by_model[record.call or ""] = False
            self._calls.add(history, record)
        else:
            found.lossy |= bool(record.capture.get("lossy"))
            self._calls.add(history, record, by_model=self._by_model.pop(record.call or "", False))

    def _begin(self, record: Record) -> RecordedRun:
        run = Run(self._memory, None, None, None, None)
        run.id = record.run or ""
        start = record if record.kind == "run.start" else None
        absent: Any = Unknown(ELSEWHERE)
        run.sealed_metadata = masked(start.meta.get("metadata", {})) if start else absent
        outer = start.meta.get("parent_run") if start else None
        parent = self._open.get(str(outer))
        is_whole = start is not None and bool(parent or not outer)
        found = RecordedRun(run, start, parent, is_whole, series=series_name(run.id))
        nest(run, parent.run if parent else None).shared.keeps = True
        self._open[run.id] = self._series[found.series] = found
        return found

    def _resume(self, new: RecordedRun, name: str, *, must_exist: bool = False) -> RecordedRun:
        """Go on with the series' first run, which takes the new one's inputs and metadata."""
        self._series.pop(new.series, None)
        self._ended.pop(name, None)
        first = self._series.setdefault(name, new)
        if first is new:
            lacks_past = must_exist or self._is_partial or name in self._seen_series
            new.series, new.is_whole = name, new.is_whole and not lacks_past
        else:
            first.run.sealed_metadata = new.run.sealed_metadata
            history = history_of(first.run)
            if new.start and self._values:
                give_recorded(history.shared, new.start, history.lineage)
        self._seen_series.add(name)
        return first

    def _end(self, run_id: str, found: RecordedRun) -> None:
        del self._open[run_id]
        history_of(found.run).shared.leave(run_id)
        self._ended[found.series] = None
        if len(self._ended) > _HELD:
            del self._ended[oldest := next(iter(self._ended))]
            self._series.pop(oldest, None)


class RecordedLookups(Lookups):
    """Answers from the rebuilt history where that is whole, and else from what was sealed."""

    def __init__(
        self,
        run: RecordedRun | None,
        meta: Mapping[str, Any],
        call: Call,
        policy: Policy,
        *,
        is_partial: bool,
    ) -> None:
        history = history_of(run.run if run else _OUTSIDE)
        super().__init__(history, call, policy, "", is_sealed=False)
        self._sealed: Mapping[str, Any] = meta.get("history", {})
        self._is_same_policy = meta.get("policy_digest") == policy.digest
        self._is_shared = bool(self._sealed.get("shared"))
        self._is_whole = bool(run and run.knows_history) and not (is_partial and self._is_shared)
        self._in_run = run is not None

    def called(self) -> object:
        if "called" in self._sealed:
            return frozenset(self._sealed["called"])
        return super().called() if self._is_whole else Unknown(ELSEWHERE)

    def sources(self, value: object, argument: str | None) -> Found:
        if not self._in_run:
            return {}
        is_exact = self._is_whole and self._shared.sources.is_whole and not holds_unknown(value)
        prefers_sealed = self._is_shared or "forgot" in self._sealed or not is_exact
        if prefers_sealed and (found := self._sealed_sources(argument)) is not None:
            return found
        if not is_exact:
            hidden = "depends on content that was not stored whole"
            raise Unavailable(hidden if self._is_whole else ELSEWHERE)
        return super().sources(value, argument)

    def earlier(self, tool: str) -> EarlierCall | None:
        sealed = {each["tool"]: each for each in self._sealed.get("earlier", ())}.get(tool, {})
        try:
            if isinstance(self._call.args, Unknown):
                raise Unavailable(self._call.args.why)
            found = super().earlier(tool)
            is_the_one = found and self._record(found.record) == {"record": sealed.get("record")}
            if self._is_whole or is_the_one:
                return found
            raise Unavailable(ELSEWHERE)
        except Unavailable:
            if sealed.get("absent"):
                return None
            raise

    def argument(self, name: str) -> object:
        args: Any = self._call.args
        if isinstance(args, Unknown) and self._sealed_sources(name) is None:
            raise Unavailable(args.why)
        return args if isinstance(args, Unknown) else args.get(name)

    def _sealed_sources(self, argument: str | None) -> Found | None:
        """A decision seals every source that its own policy names, and abridges the others."""
        if argument is not None:
            listed = [e for e in self._sealed.get("sources", ()) if e["argument"] == argument]
        else:  # The same policy asks for the same items in the same order.
            listed = self._sealed.get("items", [])[len(self._items) :] * self._is_same_policy
        if not listed:
            return None
        found: Found = {
            each["source"]: RecordRef({"": each["record"]}) if "record" in each else None
            for each in listed[0]["in"]
        }
        is_abridged = "more" in listed[0] or any("*" in source for source in found)
        return None if is_abridged and not self._is_same_policy else found


_OUTSIDE = MemoryTrail()
