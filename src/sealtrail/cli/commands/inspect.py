"""`sealtrail inspect`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import typer

from sealtrail.cli.common import JsonOption, TrailArgument, print_json, reading
from sealtrail.text import count

if TYPE_CHECKING:
    from sealtrail.cli.screen import Screen
    from sealtrail.gate import Stop
    from sealtrail.views import Overview, Usage

app = typer.Typer()
_ROWS = 10
_RUNS = 5


@app.command()
def inspect(location: TrailArgument, as_json: JsonOption = False) -> None:
    """Sum up a trail: its runs, agents, tools, decisions and tokens.

    It reads the signed totals, so it is quick at any size. It does not verify the records.
    """
    from sealtrail.cli.listings import print_runs
    from sealtrail.cli.paging import refuse_if_altered
    from sealtrail.cli.screen import Screen
    from sealtrail.gate import pending, stops
    from sealtrail.views import as_data, list_runs, overview

    with reading(location) as trail:
        view, waiting, stopped = overview(trail), len(pending(trail)), stops(trail)
        witnesses = trail.witnesses.status()
        if as_json:
            data = as_data(view)
            gate = {
                "pending_approvals": waiting,
                "stops": [stop.to_dict() for stop in stopped],
                "witnesses": [each.to_dict() for each in witnesses],
            }
            print_json({**data.pop("summary"), **data, **gate})
            return
        screen = Screen()
        _print_summary(screen, view, waiting, stopped, list(map(str, witnesses)))
        _print_usage(screen, view.usage)
        if runs := list_runs(trail, limit=_RUNS).items:
            screen.line()
            print_runs(screen, runs)
        screen.line()
        screen.line(("Not verified here. To check every record, run `sealtrail verify`.", "dim"))
        refuse_if_altered(any(run.altered for run in runs))


def _print_summary(
    screen: Screen, view: Overview, waiting: int, stopped: list[Stop], witnessed: list[str]
) -> None:
    from sealtrail.cli.listings import tokens, when, work, zoned
    from sealtrail.views.words import duration

    summary = view.summary
    screen.title((view.location, "bold"), "  ", count(summary["records"], "record"))
    ends = {"finished": "run.end", "paused": "run.pause", "failed": "run.error"}
    runs = {word: summary["kinds"].get(kind, 0) for word, kind in ends.items()}
    runs["finished"] = max(0, runs["finished"] - runs["paused"])  # Those have a run.end too.
    took = f"; {duration(summary['duration_us'])} in all" if summary["duration_us"] else ""
    busy = any(summary[name] for name in ("tasks", "steps", "tool_calls", "model_calls"))
    sourced = summary["provenance"]["missing"] < summary["records"]
    approvals = f"{count(waiting, 'call')} for approval: see `sealtrail approvals list`"
    period = f"{when(view.first)} to {zoned(view.last)}" if view.first and view.last else None
    screen.fields(
        [
            *(("Stopped", (f"{s.agent or 'Every agent'}, by {s.by}", "red")) for s in stopped),
            ("Waiting", (approvals, "yellow") if waiting else None),
            ("Period", period),
            ("Runs", _counts({**runs, "unfinished": view.unfinished_runs}) + took),
            ("Work", work(summary) if busy else None),
            ("Tokens", tokens(summary)),
            ("Decisions", _counts(summary["decisions"])),
            ("Kinds", _counts(summary["kinds"])),
            ("Actors", _counts(summary["actors"])),
            ("Provenance", _counts(summary["provenance"]) if sourced else None),
            *(("Witness", sentence) for sentence in witnessed),
            ("Origin", view.origin),
            ("Signer", view.signer),
        ]
    )


def _counts(counts: Mapping[str, int], most: int = 16) -> str:
    from sealtrail.views.words import line

    listed = [f"{amount:,} {line(name, 40)}" for name, amount in counts.items() if amount]
    rest = [f"and {len(listed) - most:,} more"] if len(listed) > most else []
    return ", ".join(listed[:most] + rest)


def _print_usage(screen: Screen, usage: Usage) -> None:
    from sealtrail.cli.listings import figure
    from sealtrail.cli.screen import Column
    from sealtrail.views.words import cost, duration

    calls = {"CALLS": "tool_calls", "FAILED": "tool_errors", "DENIED": "denied"}
    tables = (
        ("AGENT", usage.agents, {"TASKS": "tasks", **calls, "TOKENS": "tokens"}),
        ("TOOL", usage.tools, {**calls, "FLAGGED": "flagged"}),
        ("MODEL", usage.models, {"CALLS": "model_calls", "TOKENS": "tokens"}),
    )
    styles = {"tool_errors": "red", "denied": "red", "flagged": "yellow"}
    for title, rows, stats in tables:
        if not rows:
            continue
        priced = "TOKENS" in stats and any(row.stats["cost_micro_usd"] for row in rows)
        figures = *stats, *["COST"] * priced, "TIME"
        screen.line()
        screen.table(
            [Column(title, least=16), *(Column(name, right=True) for name in figures)],
            (
                [
                    (row.name, "bold"),
                    *(figure(row.stats[stat], styles.get(stat, "")) for stat in stats.values()),
                    *[cost(row.stats) or ("-", "dim")] * priced,
                    duration(row.tool_us + row.model_us or None) or ("-", "dim"),
                ]
                for row in rows[:_ROWS]
            ),
        )
        if len(rows) > _ROWS:
            screen.line((f"and {len(rows) - _ROWS:,} more, which --json lists", "dim"))
