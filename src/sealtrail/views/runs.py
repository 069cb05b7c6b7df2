"""Finding and listing runs."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from heapq import merge
from typing import Any, Literal

from sealtrail.errors import BadInput
from sealtrail.jsondata import mapping
from sealtrail.trail import Record, Trail
from sealtrail.trail.kinds import RUN_ENDS
from sealtrail.trail.open_runs import ABANDONED, OPEN_RUNS
from sealtrail.trail.totals import STATS
from sealtrail.views.decisions import OUTCOMES, matching_decisions
from sealtrail.views.model import Page, any_altered, number, page_of
from sealtrail.views.records import Selection

RunStatus = Literal["finished", "paused", "failed", "unfinished", "unknown"]
RUN_STATUSES = ("finished", "failed", "paused", "unfinished")
_KIND_OF_STATUS = {"finished": "run.end", "paused": "run.pause", "failed": "run.error"}
_NAMED_IN_ERROR = 5


class NoSuchRun(BadInput):
    """No run, or more than one, answers to that. Give more of its id."""


@dataclass(frozen=True)
class RunInfo:
    id: str
    name: str | None
    status: RunStatus
    """`paused`: it ended to wait, and any more of its work is in a later run. `unfinished`: under
    way, or its process died. `unknown`: an id that `run()` did not make."""
    metadata: dict[str, Any]
    started: datetime
    last_active: datetime
    duration_us: int | None
    records: int | None
    stats: dict[str, int]
    """Every name in `STATS`: tasks, steps, tool_calls, denied, flagged, tokens and so on."""
    start: Record
    end: Record | None
    """Its content is the result, or the error's type and message."""
    altered: bool


def find_run(trail: Trail, wanted: str) -> str:
    """The id of the run that `wanted` names: "last", an id, or the start of only one id."""
    wanted = trail.capture.label(wanted.strip())
    if wanted.lower() == "last":
        starts = trail.query(kind="run.start", newest_first=True)
        if run := next((start.run for start in starts if start.run), None):
            return run
        raise NoSuchRun(
            f"{trail.location} holds no run yet. `sealtrail query` lists what is outside runs."
        )
    for prefix in dict.fromkeys((wanted, wanted.lower())) if wanted else ():
        found = _ids_starting(trail, prefix)
        if len(found) == 1 or prefix in found:
            return found[0]
        if found:
            raise NoSuchRun(
                f"More than one run begins with {wanted!r}, such as {', '.join(found)}."
                " Give more of the id."
            )
    raise NoSuchRun(
        f"There is no run {wanted!r}. Give `last`, or the start of an id from `sealtrail runs`."
    )


def _ids_starting(trail: Trail, prefix: str) -> list[str]:
    """One step through the index for each id, however many records it has."""
    found: list[str] = []
    with trail.snapshot() as snapshot:
        while len(found) < _NAMED_IN_ERROR:
            run = snapshot.session.next_run(found[-1] if found else prefix, or_same=not found)
            if not (isinstance(run, str) and run.startswith(prefix)):
                break
            found.append(run)
    return found


def get_run(trail: Trail, run: str) -> RunInfo:
    """The run with this whole id."""
    start = _first(trail, run) if run else None
    if start is None:
        raise NoSuchRun(f"There is no run {run!r}. `sealtrail runs` lists them.")
    return _describe(trail, start)


def parse_metadata(pairs: Iterable[str]) -> dict[str, str]:
    """A run's metadata as people type it: KEY=VALUE for each entry."""
    parts = [pair.partition("=") for pair in pairs]
    if not all(key.strip() and equals for key, equals, _ in parts):
        raise BadInput("Write metadata as KEY=VALUE, such as env=prod.")
    return {key.strip(): value.strip() for key, _, value in parts}


def list_runs(
    trail: Trail,
    *,
    name: str | None = None,
    metadata: Mapping[str, object] | None = None,
    status: str | None = None,
    actor: str | None = None,
    tool: str | None = None,
    outcome: str | None = None,
    rule: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int = 20,
    before: int | None = None,
    start: int = 0,
) -> Page[RunInfo]:
    """Runs, newest first; with any status but `unfinished`, by when they ended.

    The times bound a run's start. A key of `metadata` may be a dotted path, and "3" matches 3.
    With `actor`, `tool`, `outcome` or `rule`, a run must hold one record that has them all.
    Only the indexes from `start` up to `before` are looked through.
    """
    if status is not None and status not in RUN_STATUSES:
        raise BadInput(f"A run's status is one of {', '.join(RUN_STATUSES)}, not {status!r}.")
    if outcome is not None and outcome not in OUTCOMES:
        raise BadInput(f"An outcome is one of {', '.join(OUTCOMES)}, not {outcome!r}.")
    selection = Selection("run.start", name=name, since=since, until=until, start=start, end=before)
    if status == "unfinished":
        indexes = range(start, sys.maxsize if before is None else before)
        both = _open(trail, indexes), _abandoned(trail, indexes)
        starts: Iterable[tuple[int, Record]] = merge(*both, key=lambda pair: -pair[0])
    elif status:
        ends = replace(selection, kind=_KIND_OF_STATUS[status], until=None).read(
            trail, newest_first=True
        )
        starts = ((end.index, _first(trail, end.run) or end) for end in ends if end.run)
    else:
        starts = ((r.index, r) for r in selection.read(trail, newest_first=True) if r.run)

    def has_call(run: str | None) -> bool:
        calls = Selection(("tool.start", "decision") if tool else None, actor, tool, run)
        if outcome or rule:
            return any(matching_decisions(trail, calls, outcome, rule))
        return not (actor or tool) or any(calls.read(trail, 1))

    def wanted(first: Record) -> bool:
        return (
            (name is None or first.name == trail.capture.label(name))
            and (since is None or first.time >= since)
            and (until is None or first.time < until)
            and all(_holds(first.meta.get("metadata"), *pair) for pair in (metadata or {}).items())
            and has_call(first.run)
        )

    pauses = next(trail.query("run.pause", limit=1), None) is not None
    runs = ((index, _describe(trail, first, pauses)) for index, first in starts if wanted(first))
    return page_of(
        (pair for pair in runs if not (pauses and _has_other_status(pair[1], status))), limit
    )


def every_run(trail: Trail, before: int | None = None, **filters: Any) -> Iterator[RunInfo]:
    """All that `list_runs` would list, newest first, holding only a page of them at a time."""
    while True:
        page = list_runs(trail, **filters, limit=200, before=before)
        yield from page.items
        if (before := page.before) is None:
            return


def _has_other_status(run: RunInfo, status: str | None) -> bool:
    """A paused run has a `run.end` too, and a run may yet fail after its `run.pause`."""
    return status in ("finished", "paused") and run.status != status


def _first(trail: Trail, run: str) -> Record | None:
    return next(trail.query(run=run, limit=1), None)


def _last(trail: Trail, run: str | None, end: int | None = None) -> Record | None:
    return next(trail.query(run=run or "", end=end, limit=1, newest_first=True), None)


def _abandoned(trail: Trail, indexes: range) -> Iterator[tuple[int, Record]]:
    for record in trail.query(ABANDONED, start=indexes.start, end=indexes.stop, newest_first=True):
        if record == _last(trail, record.run):
            yield record.index, _first(trail, record.run or "") or record


def _open(trail: Trail, indexes: range) -> Iterator[tuple[int, Record]]:
    with trail.snapshot() as snapshot:
        runs = [run for run, _ in snapshot.state.items(OPEN_RUNS)]
    starts = {start.index: start for run in runs if (start := _first(trail, run))}
    for index in sorted(starts, reverse=True):
        if index in indexes:
            yield index, starts[index]


def _holds(values: object, key: str, wanted: object) -> bool:
    if not isinstance(values, dict):
        return False
    if key not in values:
        head, dot, rest = key.partition(".")
        return bool(dot) and _holds(values.get(head), rest, wanted)
    value = values[key]
    spelled = not isinstance(value, str) and json.dumps(value).lower() == str(wanted).lower()
    return bool(value == wanted or spelled)


def _describe(trail: Trail, start: Record, may_pause: bool = True) -> RunInfo:
    run = start.run or ""
    with trail.snapshot() as snapshot:  # First: a run that is not open by now has its end.
        live = snapshot.state.get(OPEN_RUNS, run)
    last = _last(trail, run) or start
    if live is None and last.kind == ABANDONED:  # It was silent so long that it left the state.
        live = {**mapping(last.meta.get("stats")), "records": last.meta.get("records")}
        last = _last(trail, run, last.index) or start
    began = start.kind == "run.start"
    end = last if last.kind in RUN_ENDS else None
    if end is None and live is None and began:  # Notes may follow the end.
        end = next(trail.query(RUN_ENDS, run=run, newest_first=True, limit=1), None)
    status: RunStatus = "unknown" if live is None else "unfinished"
    stats = mapping(live)
    if end:
        status = "failed" if end.kind == "run.error" else "finished"
        if status == "finished" and may_pause:  # By kind, as the run may be long.
            pauses = trail.query("run.pause", start=start.index, end=end.index, newest_first=True)
            status = "paused" if any(each.run == run for each in pauses) else status
        stats = {**mapping(end.meta.get("stats")), "records": end.meta.get("records")}
    # A run that `Trail.run` made has a start, and is open or has an end; an id that a user made up
    # has none of these. Anything between means that a record was deleted.
    lacking = (status == "unknown") == began
    return RunInfo(
        id=run,
        name=start.name if began else None,
        status=status,
        metadata=mapping(start.meta.get("metadata")) if began else {},
        started=start.time,
        last_active=(end or last).time,
        duration_us=number(end.meta, "duration_us") if end else None,
        records=number(stats, "records"),
        stats={name: number(stats, name) or 0 for name in STATS},
        start=start,
        end=end,
        altered=lacking or any_altered(start, end),
    )
