"""A whole trail at a glance, from its signed totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sealtrail.trail import Trail
from sealtrail.trail.open_runs import ABANDONED, OPEN_RUNS
from sealtrail.trail.totals import STATS, Total, stored_totals, summarize

_TOOL_ENDS = ("tool.end", "tool.error")
_LOOKED_UP = 200  # A model can make up any number of names of tools.


@dataclass(frozen=True)
class UsageRow:
    name: str
    stats: dict[str, int]
    """As a run's: tasks, steps, tool_calls, tool_errors, model_calls, denied, flagged, tokens..."""
    tool_us: int
    model_us: int


@dataclass(frozen=True)
class Usage:
    """Each list has the greatest use first."""

    agents: list[UsageRow]
    tools: list[UsageRow]
    models: list[UsageRow]


@dataclass(frozen=True)
class Overview:
    location: str
    origin: str
    signer: str
    """The key that the trail names. Whether to trust it is for `verify` to say."""
    first: datetime | None
    last: datetime | None
    unfinished_runs: int
    summary: dict[str, Any]
    """As `Trail.summary` gives it."""
    usage: Usage


def overview(trail: Trail) -> Overview:
    with trail.snapshot() as snapshot:
        totals = stored_totals(snapshot.state)
        size, checkpoint = snapshot.size, snapshot.checkpoint
        summary = summarize(totals)
        open_runs = sum(1 for _ in snapshot.state.items(OPEN_RUNS))
        return Overview(
            location=trail.location,
            origin=checkpoint.origin,
            signer=str(checkpoint.signer),
            first=snapshot.record(0).time if size else None,
            last=snapshot.record(size - 1).time if size else None,
            unfinished_runs=_unfinished(Counter(summary["kinds"]), open_runs),
            summary=summary,
            usage=_usage(trail, totals),
        )


def _unfinished(kinds: Counter[str], open_runs: int) -> int:
    """An abandoned run has left the signed state, but may have gone on since."""
    without_end = kinds["run.start"] - kinds["run.end"] - kinds["run.error"]
    return max(open_runs, min(without_end, open_runs + kinds[ABANDONED]))


def usage(trail: Trail, run: str | None = None) -> Usage:
    """Calls, tokens and time by agent, tool and model. For one run, this reads all its records."""
    return _usage(trail, trail.totals(run), run)


def _usage(trail: Trail, totals: list[Total], run: str | None = None) -> Usage:
    tools = {total.name for total in totals if total.kind.startswith("tool.")}
    denied = {total.name for total in totals if (total.kind, total.outcome) == ("decision", "deny")}
    denied -= {""}  # The totals keep no names of tasks.
    tools |= denied - _others_among(trail, denied - tools, run)
    working = [t for t in totals if t.kind.partition(".")[0] in ("task", "step", "decision")]
    calls = [total for total in totals if total.kind.startswith("tool.")]
    models = [total for total in totals if total.kind == "model.call"]
    decided = [total for total in working if total.kind == "decision" and total.name in tools]
    return Usage(
        agents=_rows((total.actor, total) for total in (*working, *calls, *models)),
        tools=_rows((total.name, total) for total in (*calls, *decided)),
        models=_rows((total.name, total) for total in models),
    )


def _others_among(trail: Trail, denied: set[str], run: str | None) -> set[str]:
    """The totals do not say whether a name that was only ever denied is a task's or model's."""
    others = set()
    for name in sorted(denied)[:_LOOKED_UP]:
        for last in trail.query("decision", name=name, run=run, limit=1, newest_first=True):
            if last.meta.get("action") in ("task", "model"):
                others.add(name)
    return others


def _rows(named: Iterable[tuple[str, Total]]) -> list[UsageRow]:
    groups: dict[str, list[Total]] = {}
    for name, total in named:
        groups.setdefault(name, []).append(total)
    rows = [_row(name or "(unnamed)", totals) for name, totals in groups.items()]
    return sorted(rows, key=lambda row: (-row.stats["tokens"], -row.stats["tool_calls"], row.name))


def _row(name: str, totals: list[Total]) -> UsageRow:
    summary = summarize(totals)
    return UsageRow(
        name,
        {stat: summary[stat] for stat in STATS},
        tool_us=sum(total.duration_us for total in totals if total.kind in _TOOL_ENDS),
        model_us=sum(total.duration_us for total in totals if total.kind == "model.call"),
    )
