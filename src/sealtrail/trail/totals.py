"""Counts, tokens and time, added up as records are sealed, so that reading them needs no scan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from operator import add
from typing import Any, NamedTuple

import msgspec

from sealtrail.trail.provenance import STATUSES
from sealtrail.trail.record import Draft
from sealtrail.trail.state import PendingState, State

_TABLE = "total"
_COUNTED = {
    "task.start": "tasks",
    "task.error": "task_errors",
    "step": "steps",
    "tool.start": "tool_calls",
    "tool.error": "tool_errors",
    "model.call": "model_calls",
}
_OUTCOMES = {"deny": "denied", "flag": "flagged", "would_deny": "would_deny"}
# Other names, such as those of documents and tasks, may all differ, and would make the totals as
# long as the trail.
_NAMED = {"decision", "model.call", "tool.start", "tool.end", "tool.error"}
_USAGE = ("input_tokens", "output_tokens", "tokens", "cost_micro_usd", "unpriced")
STATS = (*_COUNTED.values(), *_OUTCOMES.values(), *_USAGE)
OTHERS = "(others)"
"""Stands for each new name once there are `MAX_TOTALS` totals, and each new actor at twice that."""
MAX_TOTALS = 10_000
_SIZE = "size"  # The key under which the table has its number of totals.

_Key = tuple[str, ...]
"""A `Total`'s first five fields, or a rule and an outcome."""


class Total(NamedTuple):
    """The sum over the records that agree in the first five fields."""

    kind: str
    actor: str
    name: str
    outcome: str
    """`would_deny` for a denial in shadow mode."""
    provenance: str
    records: int
    input_tokens: int
    output_tokens: int
    duration_us: int
    cost_micro_usd: int
    unpriced: int
    """Model calls whose cost is not known."""


def _amount(value: object) -> int:
    return value if type(value) is int and 0 < value < 2**53 else 0


def _usage(meta: Mapping[str, Any]) -> tuple[int, int, int, int]:
    """A model call's tokens in and out, its cost, and 1 if it has none."""
    cost = meta.get("cost_micro_usd")
    read, written = _amount(meta.get("input_tokens")), _amount(meta.get("output_tokens"))
    return read, written, _amount(cost), int(type(cost) is not int and not meta.get("failed"))


def _outcome(outcome: str, meta: Mapping[str, Any]) -> str:
    return "would_deny" if outcome == "deny" and meta.get("shadow") is True else outcome


class Totals:
    """Sums by kind, actor, outcome, provenance status and, for tools and models, name."""

    __slots__ = ("_fired", "_sums")

    def __init__(self) -> None:
        self._sums: dict[_Key, list[int]] = {}
        self._fired: dict[_Key, int] = {}

    def add(
        self, kind: str, actor: str, name: str, outcome: str, source: str, meta: Mapping[str, Any]
    ) -> None:
        if kind not in _NAMED:
            name = ""
        elif kind == "decision":
            outcome = _outcome(outcome, meta)
            if meta.get("action") == "task":
                name = ""
            rules = meta.get("policies")
            for rule in rules if rules and type(rules) is list else [meta.get("policy")]:
                if type(rule) is str:
                    self._fired[rule, outcome] = self._fired.get((rule, outcome), 0) + 1
        key = kind, actor, name, outcome, source
        if (sums := self._sums.get(key)) is None:
            sums = self._sums[key] = [0, 0, 0, 0, 0, 0]
        sums[0] += 1
        if "duration_us" in meta:
            sums[3] += _amount(meta["duration_us"])
        if kind == "model.call":
            for at, amount in zip((1, 2, 4, 5), _usage(meta), strict=True):
                sums[at] += amount

    def __iter__(self) -> Iterator[Total]:
        return (Total._make((*key, *sums)) for key, sums in self._sums.items())

    def add_to(self, state: PendingState) -> None:
        for fields, sums in self._sums.items():
            key = _text(fields)
            if (before := state.get(_TABLE, key)) is None:
                key, before = _new_total(state, fields)
            elif len(before) < len(sums):
                before = _with_cost(fields[0], before)
            state.put(_TABLE, key, list(map(add, before, sums)))
        for fields, count in self._fired.items():
            key = _text(fields)
            state.put(_TABLE, key, state.get(_TABLE, key, 0) + count)


@lru_cache(maxsize=4096)
def _text(fields: _Key) -> str:
    return msgspec.json.encode(fields).decode()


def _new_total(state: PendingState, fields: _Key) -> tuple[str, list[int]]:
    """The key under which to count records of a new sort, and its sums so far."""
    kind, actor, name, *rest = fields
    size = state.get(_TABLE, _SIZE) or sum(1 for _ in state.items(_TABLE))
    if size >= MAX_TOTALS:
        name = name and OTHERS
    if size >= 2 * MAX_TOTALS:
        actor = actor and OTHERS
    key = _text((kind, actor, name, *rest))
    if (before := state.get(_TABLE, key)) is None:
        state.put(_TABLE, _SIZE, size + 1)
    return key, _with_cost(kind, before or [0, 0, 0, 0])


def _with_cost(kind: str, sums: list[int]) -> list[int]:
    """Format 1 kept no costs."""
    return sums if len(sums) > 4 else [*sums, 0, sums[0] if kind == "model.call" else 0]


def stored_totals(state: State) -> list[Total]:
    rows = ((msgspec.json.decode(k), v) for k, v in state.items(_TABLE) if isinstance(v, list))
    return sorted(Total(*fields, *_with_cost(fields[0], sums)) for fields, sums in rows)


def stored_rule_totals(state: State) -> dict[tuple[str, str], int]:
    rows = ((k, v) for k, v in state.items(_TABLE) if k != _SIZE and isinstance(v, int))
    return dict(sorted((tuple(msgspec.json.decode(key)), count) for key, count in rows))


def new_stats() -> dict[str, int]:
    return dict.fromkeys(STATS, 0)


def _count(stats: dict[str, int], kind: str, outcome: str, n: int) -> None:
    if stat := _OUTCOMES.get(outcome) if kind == "decision" else _COUNTED.get(kind):
        stats[stat] += n


def _count_usage(stats: dict[str, int], read: int, written: int, cost: int, unpriced: int) -> None:
    for name, amount in zip(_USAGE, (read, written, read + written, cost, unpriced), strict=True):
        stats[name] += amount


def count_draft(stats: dict[str, int], draft: Draft) -> None:
    """Add one record to a run's statistics."""
    _count(stats, draft.kind, draft.outcome and _outcome(draft.outcome, draft.meta), 1)
    if draft.kind == "model.call":
        _count_usage(stats, *_usage(draft.meta))


def summarize(totals: Iterable[Total]) -> dict[str, Any]:
    kinds: Counter[str] = Counter()
    actors: Counter[str] = Counter()
    decisions: Counter[str] = Counter()
    provenance = dict.fromkeys(STATUSES, 0)
    stats = new_stats()
    duration = 0
    for total in totals:
        kinds[total.kind] += total.records
        status = total.provenance or "missing"
        provenance[status] = provenance.get(status, 0) + total.records
        if total.actor:
            actors[total.actor] += total.records
        if total.kind == "decision" and total.outcome:
            decisions[total.outcome] += total.records
        if total.kind in ("run.end", "run.error"):
            duration += total.duration_us
        _count(stats, total.kind, total.outcome, total.records)
        _count_usage(
            stats, total.input_tokens, total.output_tokens, total.cost_micro_usd, total.unpriced
        )
    return {
        "records": kinds.total(),
        "kinds": dict(kinds.most_common()),
        "actors": dict(actors.most_common()),
        "decisions": dict(decisions.most_common()),
        "provenance": provenance,
        "runs": kinds["run.start"],
        **stats,
        "duration_us": duration,
    }
