"""Listing tasks, each with how it ended."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from heapq import merge
from itertools import islice
from typing import Any, Literal

from sealtrail.trail import Record, Trail
from sealtrail.trail.calls import Pairing, status_of
from sealtrail.views.decisions import describe_decision
from sealtrail.views.model import Page, any_altered, name_of, number, page_of, word
from sealtrail.views.records import Selection, records_at
from sealtrail.views.runs import get_run
from sealtrail.views.words import grounds

TaskStatus = Literal["finished", "paused", "failed", "unfinished", "denied"]
_KINDS = ("task.start", "task.end", "task.error")
_LONG_RUN = 20_000
_AT_A_TIME = 64


@dataclass(frozen=True)
class TaskInfo:
    id: str | None
    name: str | None
    actor: str | None
    run: str | None
    status: TaskStatus
    parent_task: str | None
    """The task that delegated this one."""
    started: datetime
    duration_us: int | None
    start: Record
    """Its content is the description and the expected output. If denied, it is the decision."""
    denial: str | None
    """Why it was denied."""
    end: Record | None
    """Its content is the result, or the error's type and message."""
    altered: bool

    @property
    def asked(self) -> Any:
        """The description and the expected output. `None` if erased or not stored."""
        return describe_decision(self.start).args if self.status == "denied" else self.start.content


def list_tasks(
    trail: Trail,
    *,
    run: str | None = None,
    actor: str | None = None,
    name: str | None = None,
    limit: int = 50,
    before: int | None = None,
    start: int = 0,
) -> Page[TaskInfo]:
    """The tasks that started or were denied, newest first, from index `start` up to `before`."""
    tasks = _Tasks(trail, run, actor, name)
    started = page_of(((r.index, r) for r in tasks.starts(start, before, newest_first=True)), limit)
    # Denials may be many, and of tools. Those before a full page of starts cannot be on it.
    denials = tasks.denials(started.before or start, before, newest_first=True)
    denied = page_of(((denial.index, denial) for denial in denials), limit)
    both = sorted((*started.items, *denied.items), key=lambda each: -each.index)
    shown = both[:limit]
    more = len(both) > limit or started.before is not None or denied.before is not None
    wanted = {each.index for each in shown if each.kind == "task.start"}
    found = (pair for pair in tasks.endings(min(wanted, default=0)) if pair[0] in wanted)
    ends = dict(islice(found, len(wanted)))
    described = [_describe(each, ends.get(each.index)) for each in shown]
    return Page(described, shown[-1].index if more else None)


def every_task(trail: Trail, before: int | None = None, **filters: Any) -> Iterator[TaskInfo]:
    """All that `list_tasks` would list, oldest first, holding only a few of their records."""
    tasks = _Tasks(trail, **filters)
    before = trail.size if before is None else before
    end_of = {start: end.index for start, end in tasks.endings(0)}
    starts = merge(tasks.starts(0, before), tasks.denials(0, before), key=lambda each: each.index)
    while some := list(islice(starts, _AT_A_TIME)):
        ends = records_at(trail, [end_of[each.index] for each in some if each.index in end_of])
        yield from (_describe(each, ends.get(end_of.get(each.index, -1))) for each in some)


class _Tasks:
    """Reads the records of the tasks that match some filters."""

    def __init__(
        self,
        trail: Trail,
        run: str | None = None,
        actor: str | None = None,
        name: str | None = None,
    ) -> None:
        self._trail, self._run = trail, run
        self._selection = Selection(None, actor, name, run)
        if run and ((info := get_run(trail, run)).records or 0) >= _LONG_RUN:
            # Tasks are few among a long run's records, so the index of kinds finds them sooner.
            last = next(trail.query(run=run, limit=1, newest_first=True), info.start)
            self._selection = Selection(None, actor, name).within(info.start.index, last.index + 1)

    def starts(self, start: int, end: int | None, newest_first: bool = False) -> Iterator[Record]:
        return self._read(start, end, newest_first, kind="task.start")

    def denials(self, start: int, end: int | None, newest_first: bool = False) -> Iterator[Record]:
        for denial in self._read(start, end, newest_first, kind="decision", outcome="deny"):
            if denial.meta.get("action") == "task" and denial.meta.get("shadow") is not True:
                yield denial

    def endings(self, start: int) -> Iterator[tuple[int, Record]]:
        """Each end, with the index of its start."""
        pairing = Pairing(lambda first: first.index)
        for record in self._read(start, None, False, kind=_KINDS):
            first = pairing.add(record)
            if first is not None and first != record.index:
                yield first, record

    def _read(
        self, start: int, end: int | None, newest_first: bool, **filters: Any
    ) -> Iterator[Record]:
        wanted = replace(self._selection, **filters).within(start, end)
        found = wanted.read(self._trail, newest_first=newest_first)
        return (record for record in found if self._run in (None, record.run))


def _describe(start: Record, end: Record | None) -> TaskInfo:
    decision = describe_decision(start) if start.kind == "decision" else None
    status: TaskStatus = "denied" if decision else "unfinished"
    if end:
        status = status_of(end)
    return TaskInfo(
        id=start.task,
        name=name_of(start),
        actor=start.actor,
        run=start.run,
        status=status,
        parent_task=word(start.meta, "parent_task"),
        started=start.time,
        duration_us=number(end.meta, "duration_us") if end else None,
        start=start,
        denial=grounds(decision.policy, decision.reason) if decision else None,
        end=end,
        altered=any_altered(start, end),
    )
