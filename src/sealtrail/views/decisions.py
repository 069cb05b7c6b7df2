"""What the gate decided, and why."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sealtrail.jsondata import mapping
from sealtrail.trail import Record, Trail
from sealtrail.views.model import Page, any_altered, word
from sealtrail.views.records import Labels, Selection, list_records, records_at


@dataclass(frozen=True)
class DecisionInfo:
    record: Record
    """It has the index, time, run and actor, and as its name, the tool or task."""
    outcome: str | None
    """allow, flag, deny, or approve: a person was asked, and agreed."""
    action: str | None
    """tool or task."""
    cause: str | None
    """policy, marks, stop, limit, once or approval."""
    policy: str | None
    """The one that decided."""
    policies: list[str]
    """All that matched."""
    reason: str | None
    detail: str | None
    by: str | None
    """Who answered, if a person did."""
    shadow: bool
    """It was recorded and not enforced."""
    halt: bool
    altered: bool
    _start: Record | None = None

    @property
    def args(self) -> Any:
        """`None` if erased or not stored."""
        return mapping(self.record.content).get("args", self._start and self._start.content)


def describe_decision(record: Record, start: Record | None = None) -> DecisionInfo:
    """`start` is that of the call, which holds its arguments if it ran."""
    meta = record.meta
    policies = meta.get("policies")
    return DecisionInfo(
        record=record,
        outcome=record.outcome,
        action=word(meta, "action"),
        cause=word(meta, "cause"),
        policy=word(meta, "policy"),
        policies=list(map(str, policies)) if isinstance(policies, list) else [],
        reason=word(meta, "reason"),
        detail=word(mapping(record.content), "detail"),
        by=word(meta, "by"),
        shadow=meta.get("shadow") is True,
        halt=meta.get("halt") is True,
        altered=any_altered(record, start),
        _start=start,
    )


def list_decisions(
    trail: Trail,
    *,
    outcome: Labels = None,
    run: str | None = None,
    actor: str | None = None,
    name: str | None = None,
    limit: int = 50,
    before: int | None = None,
) -> Page[DecisionInfo]:
    """Decisions, newest first. `outcome=("flag", "deny")` gives those that want a look."""
    selection = Selection("decision", actor, name, run, outcome=outcome)
    page = list_records(trail, selection, limit=limit, before=before)
    # A call's start is sealed right after its decision.
    following = records_at(trail, [decision.index + 1 for decision in page.items])
    described = [
        describe_decision(decision, _if_start_of(decision, following.get(decision.index + 1)))
        for decision in page.items
    ]
    return Page(described, page.before)


def _if_start_of(decision: Record, record: Record | None) -> Record | None:
    start = f"{word(decision.meta, 'action')}.start", decision.task, decision.call
    return record if record and (record.kind, record.task, record.call) == start else None
