"""Which records belong to one tool call or task. Every view and piece of evidence asks here.

A piece of work leaves up to four records, in this order, and any of them may be absent:

    approval.request -> decision -> tool.start -> tool.end or tool.error

A task's records are alike. They belong together if they have the same run and the same id, or,
where there is no id, the same actor and name. An end belongs to the latest start that has none
yet, so a retry does not hide that the first attempt's outcome is unknown.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from sealtrail.trail.record import Record

T = TypeVar("T")
Phase = Literal["request", "decision", "start", "end"]
Status = Literal["finished", "paused", "failed"]
Key = tuple[str, str, "str | tuple[str, str]"]
"""The run; "tool" or "task"; the id, or else the actor and the name."""

PHASES: dict[str, Phase] = {
    "approval.request": "request",
    "decision": "decision",
    "tool.start": "start",
    "task.start": "start",
    "tool.end": "end",
    "tool.error": "end",
    "task.end": "end",
    "task.error": "end",
}
STARTS = tuple(kind for kind, phase in PHASES.items() if phase == "start")
ENDS = tuple(kind for kind, phase in PHASES.items() if phase == "end")


def key_of(record: Record) -> Key | None:
    """What the records of one call or task share. `None` for any other record."""
    _, _, kind, run, _, task, call, _, actor, name = record.row[:10]  # Quicker than by name.
    if (phase := PHASES.get(kind)) is None:
        return None
    action = kind[:4] if phase in ("start", "end") else record.meta.get("action")
    if action not in ("tool", "task"):
        return None
    return run, action, (call if action == "tool" else task) or (actor, name)


def status_of(end: Record) -> Status:
    """How a call or a task ended."""
    if end.kind.endswith(".error"):
        return "failed"
    return "paused" if end.meta.get("paused") is True else "finished"


def is_final(decision: Record) -> bool:
    """Whether no start follows a decision, as the call was denied or repeats an earlier one."""
    denied = decision.outcome == "deny" and decision.meta.get("shadow") is not True
    return denied or "repeats" in decision.meta


class Pairing(Generic[T]):
    """Takes records in the trail's order, and gives the same value for those of one call or task.

    `new` makes that value from the first of them. Only work that has not ended is held.
    """

    def __init__(self, new: Callable[[Record], T]) -> None:
        self._new = new
        self._waiting: dict[Key, T] = {}  # Asked about or allowed, and not started.
        self._started: dict[Key, list[T]] = {}

    def add(self, record: Record) -> T | None:
        """`None` if the record is not of a call or task. An end with no start gets a new value."""
        if (key := key_of(record)) is None:
            return None
        phase = PHASES[record.kind]
        if phase == "end" and (started := self._started.get(key)):
            work = started.pop()
            if not started:
                del self._started[key]
            return work
        work = self._waiting.pop(key) if key in self._waiting else self._new(record)
        if phase == "start":
            self._started.setdefault(key, []).append(work)
        elif phase == "request" or (phase == "decision" and not is_final(record)):
            self._waiting[key] = work
        return work

    def get(self, key: Key) -> T | None:
        """The latest work with this key that has not ended."""
        started = self._started.get(key)
        return started[-1] if started else self._waiting.get(key)

    def forget(self, key: Key, work: T) -> None:
        """Stop waiting for the rest of its records."""
        if self._waiting.get(key) is work:
            del self._waiting[key]
        elif others := [each for each in self._started.pop(key, ()) if each is not work]:
            self._started[key] = others

    def unfinished(self) -> list[T]:
        """What has started and not ended."""
        return [work for started in self._started.values() for work in started]

    def unstarted(self) -> list[T]:
        """What was asked about or allowed, and has not started."""
        return list(self._waiting.values())


@dataclass(slots=True, eq=False)
class Work:
    """The records of one call or task. Of several requests or decisions, it has the last."""

    first: Record
    request: Record | None = None
    decision: Record | None = None
    start: Record | None = None
    end: Record | None = None


def pair(records: Iterable[Record]) -> Iterator[Work]:
    """Each call and task as its last record is met, and then those with no end, oldest first."""
    pairing = Pairing(Work)
    for record in records:
        if work := pairing.add(record):
            phase = PHASES[record.kind]
            setattr(work, phase, record)
            if phase == "end" or (phase == "decision" and is_final(record)):
                yield work
    yield from sorted(pairing.unfinished() + pairing.unstarted(), key=lambda each: each.first.index)
