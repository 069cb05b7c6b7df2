"""What the gate decided, and why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sealtrail.jsondata import mapping
from sealtrail.trail import Record, Trail
from sealtrail.trail.calls import STARTS, key_of
from sealtrail.views.model import Page, any_altered, page_of, texts, word
from sealtrail.views.records import Labels, Selection, records_at

WOULD_DENY = "would_deny"
"""Stands for the outcome of a denial in shadow mode, which stopped nothing."""
OUTCOMES = ("allow", "flag", "approve", "deny", WOULD_DENY)


@dataclass(frozen=True)
class DecisionInfo:
    record: Record
    """It has the index, time, run and actor, and as its name, the tool or task."""
    outcome: str | None
    """allow, flag, deny, or approve: a person was asked, and agreed."""
    action: str | None
    """tool, task or model."""
    cause: str | None
    """policy, marks, stop, limit, once or approval."""
    policy: str | None
    """The one that decided."""
    policies: list[str]
    """All that matched."""
    reason: str | None
    detail: str | None
    why: list[str]
    """The facts of the run that the rules read, as sentences."""
    by: str | None
    """Who answered, if a person did. Under a quorum, all who approved."""
    shadow: bool
    """It was recorded and not enforced."""
    halt: bool
    altered: bool
    _start: Record | None = None

    @property
    def denied(self) -> bool:
        """Whether the call was in fact refused."""
        return self.outcome == "deny" and not self.shadow

    @property
    def args(self) -> Any:
        """`None` if erased or not stored."""
        return mapping(self.record.content).get("args", self._start and self._start.content)


def describe_decision(record: Record, start: Record | None = None) -> DecisionInfo:
    """`start` is that of the call, which holds its arguments if it ran."""
    meta = record.meta
    return DecisionInfo(
        record=record,
        outcome=record.outcome,
        action=word(meta, "action"),
        cause=word(meta, "cause"),
        policy=word(meta, "policy"),
        policies=texts(meta, "policies"),
        reason=word(meta, "reason"),
        detail=word(mapping(record.content), "detail"),
        why=texts(meta, "why"),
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
    rule: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int = 50,
    before: int | None = None,
    start: int = 0,
) -> Page[DecisionInfo]:
    """Decisions, newest first. `outcome=("flag", "deny")` gives those that want a look.

    `rule` is the id of any rule that matched. It has no index, so bound a search with `start`.
    """
    selection = Selection(None, actor, name, run, since=since, until=until, start=start, end=before)
    found = matching_decisions(trail, selection, outcome, rule)
    page = page_of(((record.index, record) for record in found), limit)
    # A call's start is sealed right after its decision.
    following = records_at(trail, [decision.index + 1 for decision in page.items])
    described = [
        describe_decision(decision, _if_start_of(decision, following.get(decision.index + 1)))
        for decision in page.items
    ]
    return Page(described, page.before)


def matching_decisions(
    trail: Trail, selection: Selection, outcome: Labels, rule: str | None
) -> Iterator[Record]:
    """Newest first."""
    wanted = [outcome] if isinstance(outcome, str) else outcome
    stored = wanted and ["deny" if each == WOULD_DENY else each for each in wanted]
    selection = replace(selection, kind="decision", outcome=stored, text=rule)
    for record in selection.read(trail, newest_first=True):
        if (not wanted or outcome_of(record) in wanted) and (not rule or rule in rules_of(record)):
            yield record


def outcome_of(decision: Record) -> str | None:
    shadowed = decision.outcome == "deny" and decision.meta.get("shadow") is True
    return WOULD_DENY if shadowed else decision.outcome


def rules_of(decision: Record) -> set[str]:
    """The ids of all the rules that matched."""
    return {*texts(decision.meta, "policies"), word(decision.meta, "policy") or ""} - {""}


def _if_start_of(decision: Record, record: Record | None) -> Record | None:
    return (
        record if record and record.kind in STARTS and key_of(record) == key_of(decision) else None
    )
