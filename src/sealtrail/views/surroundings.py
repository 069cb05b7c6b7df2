"""What lies outside one part of a long run, and is needed to show that part truly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sealtrail.trail import Record, Trail
from sealtrail.trail.calls import PHASES, key_of, pair
from sealtrail.trail.reading import MAX_ALTERNATIVES
from sealtrail.views.model import word
from sealtrail.views.records import records_at

MAX_DEPTH = 24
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
        latest = list(_records_of(trail, run, wanted, span))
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


def _records_of(trail: Trail, run: str, wanted: set[_Link], span: range) -> Iterator[Record]:
    for calls in _batches([id for action, id in wanted if action == "tool"]):
        for record in trail.query(list(PHASES), run=run, call=calls):
            if wanted.intersection(_own_link(record)):
                yield record
    for tasks in _batches([id for action, id in wanted if action == "task"]):
        # Tasks are few among a long run's records, so the index of kinds finds them sooner.
        found = trail.query(_TASK_KINDS, task=tasks, start=span.start, end=span.stop)
        yield from (record for record in found if record.run == run)


def _own_link(record: Record) -> list[_Link]:
    key = key_of(record)
    return [(key[1], key[2])] if key and isinstance(key[2], str) else []


def _links(record: Record) -> list[_Link]:
    delegator = word(record.meta, "parent_task") if record.kind == "task.start" else None
    named = ("tool", record.call), ("task", record.task), ("task", delegator)
    return [(action, id) for action, id in named if id]


def _batches(values: list[Any]) -> Iterator[list[Any]]:
    return (values[n : n + MAX_ALTERNATIVES] for n in range(0, len(values), MAX_ALTERNATIVES))
