"""What is worth an alert. An event is made of permanent fields, never of content."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sealtrail import gate
from sealtrail.trail import Record, Trail
from sealtrail.views.model import word

SILENT_SECONDS = 300
"""A witness is silent once a record has waited this long for it."""


class Event(NamedTuple):
    """Events that are equal are counted as one group."""

    type: str
    rule: str | None = None
    agent: str | None = None
    name: str | None = None
    """Of the tool, task, model or witness."""
    by: str | None = None


def sealed_events(trail: Trail, start: int, end: int) -> list[tuple[int, Event]]:
    """Those among a range of records, each with its record's index."""
    denials = trail.query("decision", outcome="deny", start=start, end=end)
    events = [(each.index, _denial(each)) for each in denials if not each.meta.get("shadow")]
    for each in trail.query(("stop", "resume"), start=start, end=end):
        events.append((each.index, Event(each.kind, agent=each.actor, by=word(each.meta, "by"))))
    if any(trail.query("approval.request", start=start, end=end, limit=1)):
        events += (
            (request.index, Event("waiting", request.policy, request.actor, request.name))
            for request in gate.pending(trail, after=start - 1)
            if request.index < end
        )
    return sorted(events, key=lambda pair: pair[0])


def _denial(decision: Record) -> Event:
    meta = decision.meta
    cause = word(meta, "cause") or ""
    by_cause = {"limit": "limit", "stop": "blocked"}.get(cause, "denial")
    kind = "halt" if meta.get("halt") else by_cause
    return Event(kind, word(meta, "policy"), decision.actor, decision.name)


def witness_faults(trail: Trail) -> Iterator[Event]:
    for witness in trail.witnesses.status():
        if witness.failure and witness.failure.cause == "conflict":
            yield Event("witness_conflict", name=witness.name)
        elif witness.lag > SILENT_SECONDS:
            yield Event("witness_silent", name=witness.name)
