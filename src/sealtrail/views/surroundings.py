"""What lies outside one part of a long run, and is needed to show that part truly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sealtrail.trail import Record, Trail
from sealtrail.trail.calls import PHASES, is_final, key_of, pair
from sealtrail.trail.reading import MAX_ALTERNATIVES
from sealtrail.views.model import word
from sealtrail.views.records import records_at

MAX_DEPTH = 24
_FIRST_REACH = 512  # Records on each side of a part.
_Link = tuple[str, str]  # "tool" or "task", and its id.
_TASK_KINDS = [kind for kind in PHASES if kind.startswith("task.")]


def surroundings(trail: Trail, run: str, part: list[Record], span: range) -> list[Record]:
    """The other records of the calls and tasks that `part` belongs to, and of those above them.

    `span` holds the indexes of the whole run.
    """
    whole = (work.first for work in pair(part) if work.start and work.end)
    looked_up = {link for record in whole for link in _own_link(record)}
    found: list[Record] = []
    latest = part
    for _ in range(MAX_DEPTH):
        if not (wanted := {link for record in latest for link in _links(record)} - looked_up):
            break
        looked_up |= wanted
        latest = list(_nearest_records(trail, run, wanted, part, span))
        found += latest
    # A decision is sealed right before its start, and a request may be answered much later.
    near = {each.index - 1 for each in (*part[:1], *found) if PHASES.get(each.kind) == "start"}
    near |= {each.about or 0 for each in part if each.kind == "approval.answer"}
    beside = records_at(trail, sorted(near)).values()
    found += (
        each
        for each in beside
        if each.run == run
        and PHASES.get(each.kind) in ("request", "decision")
        and looked_up.issuperset(_own_link(each))
    )
    return found


def answers_to(trail: Trail, records: Iterable[Record]) -> Iterator[Record]:
    """People answer from other processes, so their answers are not among the run's records."""
    asked = [record.index for record in records if record.kind == "approval.request"]
    for some in _batches(asked):
        yield from trail.query("approval.answer", about=some)


def _nearest_records(
    trail: Trail, run: str, wanted: set[_Link], part: list[Record], span: range
) -> Iterator[Record]:
    """Ids have no index, so look ever further from the part, until each call or task is whole."""
    reach = _FIRST_REACH
    while wanted:
        start, end = max(part[0].index - reach, span.start), part[-1].index + reach
        is_last = start == span.start and end >= span.stop
        found: dict[_Link, list[Record]] = {}
        for record in _records_of(trail, run, wanted, start, None if is_last else end, span):
            for link in wanted.intersection(_own_link(record)):
                found.setdefault(link, []).append(record)
        whole = {link for link, its in found.items() if is_last or _is_whole(its, part, start)}
        yield from (record for link in whole for record in found[link])
        wanted, reach = set() if is_last else wanted - whole, reach * 8


def _records_of(
    trail: Trail, run: str, wanted: set[_Link], start: int, end: int | None, span: range
) -> Iterator[Record]:
    for calls in _batches([id for action, id in wanted if action == "tool"]):
        yield from trail.query(list(PHASES), run=run, call=calls, start=start, end=end)
    for tasks in _batches([id for action, id in wanted if action == "task"]):
        # Tasks are few among a long run's records, so the index of kinds finds them sooner.
        found = trail.query(_TASK_KINDS, task=tasks, start=start, end=end or span.stop)
        yield from (record for record in found if record.run == run)


def _is_whole(records: list[Record], part: list[Record], edge: int) -> bool:
    """Whether one call's or task's records need no others, such as a request that they cite."""
    asked = {word(each.meta, "request") for each in records if each.kind == "approval.request"}
    cited = {word(each.meta, name) for each in records for name in ("request", "replaces")}
    ended = all(
        work.end if work.start else work.decision and is_final(work.decision)
        for work in pair(records)
    )
    # A start at the `edge` of what was read may have its decision just beyond it.
    return ended and cited <= {*asked, None} and edge < records[0].index <= part[-1].index


def _own_link(record: Record) -> list[_Link]:
    key = key_of(record)
    return [(key[1], key[2])] if key and isinstance(key[2], str) else []


def _links(record: Record) -> list[_Link]:
    delegator = word(record.meta, "parent_task") if record.kind == "task.start" else None
    named = ("tool", record.call), ("task", record.task), ("task", delegator)
    return [(action, id) for action, id in named if id]


def _batches(values: list[Any]) -> Iterator[list[Any]]:
    return (values[n : n + MAX_ALTERNATIVES] for n in range(0, len(values), MAX_ALTERNATIVES))
