"""A history from a trail's records, as far as they stored their content."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable, Iterator
from typing import Any

from sealtrail.capture import MARK
from sealtrail.gate.history.earlier import EarlierCall
from sealtrail.gate.history.history import History, Inputs
from sealtrail.gate.history.sources import Lineage, RecordRef
from sealtrail.gate.history.values import INPUT, LATER_INPUT, keep, part_of, source_of
from sealtrail.trail import Record, Trail
from sealtrail.trail.calls import Pairing, Work, status_of
from sealtrail.trail.reading import MAX_ALTERNATIVES

CALL_KINDS = ("tool.start", "tool.end", "tool.error")
INPUT_KINDS = ("run.start", "run.inputs")
_CUT = "[cut: "
# With the word that it touches, of which only a part is left.
_GAP = re.compile(rf"(?<!\S)\S*?(?:{re.escape(MARK)}|{re.escape(_CUT)}[^\]]*\])\S*")


class RecordedCalls:
    """Adds the tool calls of records, in the trail's order, to a history.

    What the built-in redaction took out of an argument could have been any value, and a gate
    assumes so. With `trusts_redaction` it is taken for a secret, which no stored value equals.
    """

    def __init__(self, trail_id: str = "", *, trusts_redaction: bool = False) -> None:
        self._trail_id, self._trusts_redaction = trail_id, trusts_redaction
        self._pairing = Pairing(Work)

    @property
    def has_unfinished(self) -> bool:
        return bool(self._pairing.unfinished())

    def add(self, history: History, record: Record, *, by_model: bool = False) -> None:
        work = self._pairing.add(record) if record.kind in CALL_KINDS else None
        if work is None:
            return
        with history.lock:
            history.version += 1
            if record.kind == "tool.start":
                work.start = record
                self._start(history, record)
            elif work.start and status_of(record) == "finished":
                self._end(history, work.start, record, by_model or "by_model" in record.meta)

    def _start(self, history: History, start: Record) -> None:
        history.called[start.name or ""] += 1
        ref, capture = RecordRef({self._trail_id: start.index}), start.capture
        hides = capture.get("cut") or (capture.get("redacted") and not self._trusts_redaction)
        args = None if hides or why_not_stored(start) else keep(start.content)
        if args and isinstance(args.value, dict):
            history.sources.passed(args.value, ref)
        elif not _has_no_arguments(start):
            history.sources.close(ref)

    def _end(self, history: History, start: Record, end: Record, by_model: bool) -> None:
        tool, ref = start.name or "", RecordRef({self._trail_id: end.index})
        args = {} if _has_no_arguments(start) else stored(start)
        result = None if why_not_stored(end) else keep(part_of(end.content, _read(end)))
        if result and isinstance(args, dict):
            hidden = frozenset(name for name, value in args.items() if holds_unknown(value))
            size = result.size + len(str(args))
            history.earlier.add(tool, EarlierCall(args, masked(result.value), ref, size, hidden))
        else:
            history.earlier.forget(tool)
        if not by_model:
            history.sources.is_whole &= bool(result) and not end.capture.get("cut")
            if result:
                history.sources.read(source_of(tool), _without_gaps(result.value), ref)


def give_recorded(history: History, record: Record, given_to: Lineage = ()) -> None:
    """Add the inputs that a record of one of `INPUT_KINDS` holds."""
    # Before `inputs_as` was recorded, nothing said who had written a nested run's inputs.
    prefix = record.meta.get("inputs_as", None if "parent_run" in record.meta else INPUT)
    if prefix in (None, LATER_INPUT):  # Nor do records say which later values no model wrote.
        history.sources.is_whole = False
    if not prefix:
        return
    if why_not_stored(record) or record.capture.get("cut"):
        history.sources.is_whole = False
    if not why_not_stored(record) and isinstance(inputs := part_of(record.content, "inputs"), dict):
        opens = record.kind == "run.start" and "parent_run" not in record.meta
        history.give(Inputs(_without_gaps(inputs), prefix, None if opens else given_to))


def records_of(
    trail: Trail, runs: Iterable[str], kinds: Iterable[str], start: int = 0, end: int | None = None
) -> Iterator[Record]:
    """Those of any number of runs, oldest first."""
    ids, step = list(runs), MAX_ALTERNATIVES
    groups = (ids[at : at + step] for at in range(0, len(ids), step))
    found = [trail.query(kind=kinds, run=group, start=start, end=end) for group in groups]
    return heapq.merge(*found, key=lambda record: record.index)


def why_not_stored(record: Record) -> str | None:
    """Why nothing of a record's content can be relied on."""
    capture = record.capture
    if record.erased:
        return "was erased"
    if capture.get("mode", "full") != "full" or capture.get("withheld"):
        return "was not stored"
    if capture.get("redacted") and "redactor_id" in record.meta | capture:
        return "may have been changed by a redactor"
    return None


def stored(record: Record) -> Any:
    """A record's content, with `Unknown` for whatever it does not hold exactly."""
    from sealtrail.policy import Unknown

    if why := why_not_stored(record):
        return Unknown(why)
    capture, content = record.capture, record.content
    found = masked(content) if capture.get("redacted") or capture.get("cut") else content
    if capture.get("redacted") and found == content:
        return Unknown("may have been changed by a redactor")
    return found


def masked(value: Any) -> Any:
    from sealtrail.policy import Unknown

    if isinstance(value, list):
        return list(map(masked, value))
    if isinstance(value, dict):
        if _CUT in str(value.get("…")):
            return Unknown("was cut short")
        return {key: masked(item) for key, item in value.items()}
    if isinstance(value, str) and (MARK in value or _CUT in value):
        return Unknown("was redacted" if MARK in value else "was cut short")
    return value


def holds_unknown(value: Any) -> bool:
    from sealtrail.policy import Unknown

    if isinstance(value, dict | list):
        return any(map(holds_unknown, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Unknown)


def _read(end: Record) -> str:
    return str(end.meta.get("read", ""))


def _has_no_arguments(start: Record) -> bool:
    """Even a digest says so, by its size."""
    return start.capture.get("size") == len("{}")


def _without_gaps(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_gaps, value))
    if isinstance(value, dict):
        return {_without_gaps(key): _without_gaps(item) for key, item in value.items()}
    if isinstance(value, str) and (MARK in value or _CUT in value):
        parsed = keep(value)
        if parsed and not isinstance(parsed.value, str):
            return _without_gaps(parsed.value)
        # JSON that was cut has lost the names of its sources.
        return "" if value.startswith(("{", "[{", '["')) else _GAP.sub("\0", value)
    return value
