"""How records, runs, tasks and steps look in a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime

from sealtrail.cli.screen import Column, Screen, Span
from sealtrail.text import count, dollars
from sealtrail.trail import Record
from sealtrail.views import RunInfo, TaskInfo
from sealtrail.views.words import (
    absence,
    content_line,
    cost,
    duration,
    gist,
    line,
    spelled,
    step_parts,
)

ID_LENGTH = 8
ALTERED = ("ALTERED", "red")
_COLOURS = {
    **dict.fromkeys(("finished", "allow", "approve", "approved"), "green"),
    **dict.fromkeys(("unfinished", "unknown", "waiting", "paused", "flag", "flagged"), "yellow"),
    "not started": "yellow",
    **dict.fromkeys(("failed", "deny", "denied", "rejected", "expired", "stopped"), "red"),
}


def status(word: str | None) -> tuple[str, str]:
    return word or "", _COLOURS.get(word or "", "")


def when(time: datetime, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """In the local zone, as times are typed."""
    try:
        return time.astimezone().strftime(pattern)
    except (OverflowError, ValueError):  # An edited time can lie at the end of the calendar.
        return time.strftime(pattern)


def zoned(time: datetime) -> str:
    return when(time, "%Y-%m-%d %H:%M:%S %Z")


def figure(amount: int | None, style: str = "") -> Span:
    return (f"{amount:,}", style) if amount else ("-", "dim")


def short_id(run: str | None) -> Span:
    """An id of sealtrail's is told apart by its start. One that a user made up may not be."""
    generated = run and len(run) == 16 and not run.strip("0123456789abcdef")
    return (run or "")[: ID_LENGTH if generated else None], "cyan"


def work(stats: Mapping[str, int]) -> str:
    def failing(name: str) -> str:
        return f" ({stats[name]:,} failed)" if stats[name] else ""

    return (
        f"{count(stats['tasks'], 'task')}{failing('task_errors')}, {count(stats['steps'], 'step')},"
        f" {count(stats['tool_calls'], 'tool call')}{failing('tool_errors')},"
        f" {count(stats['model_calls'], 'model call')}"
    )


def tokens(stats: Mapping[str, int]) -> str | None:
    said = f"{stats['tokens']:,} ({stats['input_tokens']:,} in, {stats['output_tokens']:,} out)"
    if stats["cost_micro_usd"]:
        said += f", {dollars(stats['cost_micro_usd'])}"
        said += f" and {count(stats['unpriced'], 'unpriced call')}" if stats["unpriced"] else ""
    return said if stats["tokens"] else None


def print_records(screen: Screen, records: Iterable[Record], *, ready: int | None = None) -> None:
    """`ready` says that only so many are at hand, and the rest are yet to be sealed."""
    wide = (screen.width or 120) >= 120
    columns = [
        Column("#", right=True),
        Column("TIME"),
        Column("RUN", needs=110),
        Column("KIND", least=16),
        Column("ACTOR", least=8, needs=70),
        Column("NAME", least=14),
        Column("SUMMARY", least=24),
    ]

    def row(record: Record) -> list[Span | list[Span]]:
        summary: list[Span] = [] if record.consistent else [ALTERED, " "]
        if record.outcome and not record.kind.startswith("approval."):
            summary += [status(record.outcome), " "]
        return [
            (str(record.index), "dim"),
            when(record.time) if wide else _briefly(record.time),
            short_id(record.run),
            (record.kind, "red" if record.kind.endswith(".error") else ""),
            record.actor or "",
            (record.name or "", "bold"),
            [*summary, gist(record)],
        ]

    if ready is None:
        screen.table(columns, map(row, records))
    else:
        widths = (4, 19 if wide else 8, ID_LENGTH, 16, 12, 18, 40)
        screen.table(columns, map(row, records), sample=ready, widths=widths)


def _briefly(time: datetime) -> str:
    today = when(time, "%F") == datetime.now().strftime("%F")
    return when(time, "%H:%M:%S" if today else "%Y-%m-%d %H:%M")


def _print_heading(screen: Screen, record: Record, *rest: Span) -> None:
    mark: list[Span] = [] if record.consistent else [" ", ALTERED]
    screen.title((f"#{record.index} ", "dim"), *rest, *mark)


def print_whole_records(screen: Screen, records: Iterable[Record]) -> None:
    for record in screen.apart(records):
        _print_record(screen, record)


def _print_record(screen: Screen, record: Record) -> None:
    _print_heading(screen, record, (record.kind, "bold"))
    content = record.content
    screen.fields(
        [
            ("Time", when(record.time, "%Y-%m-%d %H:%M:%S.%f %Z")),
            ("Actor", record.actor),
            ("Name", record.name),
            ("Outcome", record.outcome and status(record.outcome)),
            ("Run", record.run),
            ("Task", record.task),
            ("Call", record.call),
            ("About", None if record.about is None else f"#{record.about}"),
            ("Meta", spelled(record.meta) if record.meta else None),
            ("Source", spelled(record.provenance.to_dict()) if record.provenance else None),
            ("Capture", line(record.capture)),
            ("Content", absence(record) if content is None else spelled(content, indent=2)),
        ],
        indent=2,
    )


def print_runs(screen: Screen, runs: Iterable[RunInfo]) -> None:
    columns = [
        Column("RUN"),
        Column("NAME", least=12),
        Column("STARTED"),
        Column("STATUS"),
        Column("TIME", right=True),
        Column("TASKS", right=True, needs=100),
        Column("CALLS", right=True, needs=76),
        Column("DENIED", right=True, needs=66),
        Column("FLAGGED", right=True, needs=120),
        Column("TOKENS", right=True, needs=76),
        Column("COST", right=True, needs=90),
        Column("METADATA", least=16, needs=110),
    ]
    rows = (
        [
            short_id(run.id),
            (run.name or "", "bold"),
            when(run.started, "%Y-%m-%d %H:%M"),
            ALTERED if run.altered else status(run.status),
            duration(run.duration_us),
            figure(run.stats["tasks"]),
            figure(run.stats["tool_calls"]),
            figure(run.stats["denied"], "red"),
            figure(run.stats["flagged"], "yellow"),
            figure(run.stats["tokens"]),
            cost(run.stats) or ("-", "dim"),
            (line(run.metadata), "dim"),
        ]
        for run in runs
    )
    screen.table(columns, rows)


def print_tasks(screen: Screen, tasks: Iterable[TaskInfo]) -> None:
    columns = [
        Column("RUN"),
        Column("STARTED", needs=110),
        Column("TASK", least=14),
        Column("AGENT", least=10),
        Column("STATUS"),
        Column("TIME", right=True),
        Column("RESULT", least=24),
    ]

    def row(task: TaskInfo) -> list[Span | list[Span]]:
        return [
            short_id(task.run),
            when(task.started),
            [("└ " if task.parent_task else "", "dim"), (task.name or "", "bold")],
            task.actor or "",
            ALTERED if task.altered else status(task.status),
            duration(task.duration_us),
            content_line(task.end) if task.end else line(task.denial or ""),
        ]

    screen.table(columns, map(row, tasks))


def print_whole_tasks(screen: Screen, tasks: Iterable[TaskInfo]) -> None:
    for task in screen.apart(tasks):
        _print_task(screen, task)


def _print_task(screen: Screen, task: TaskInfo) -> None:
    took = f" in {duration(task.duration_us)}" if task.duration_us is not None else ""
    state = ALTERED if task.altered else status(task.status)
    _print_heading(screen, task.start, (task.name or "task", "bold"), " ", state, took)
    asked = task.asked if isinstance(task.asked, dict) else {"description": whole(task.start)}
    screen.fields(
        [
            ("Agent", task.actor),
            ("Run", task.run),
            ("Task", task.id),
            ("For task", task.parent_task),
            ("Started", zoned(task.started)),
            ("Asked", spelled(asked.get("description") or "")),
            ("Expected", spelled(asked.get("expected_output") or "")),
            ("Denied", task.denial),
            ("Error" if task.status == "failed" else "Result", whole(task.end)),
        ],
        indent=2,
    )


def print_steps(screen: Screen, steps: Iterable[Record], *, full: bool) -> None:
    for step in screen.apart(steps):
        about: list[Span] = [(step.actor or "step", "bold"), "  ", (zoned(step.time), "dim")]
        _print_heading(screen, step, *about, *(["  ", short_id(step.run)] if step.run else []))
        parts = step_parts(step) or {"content": whole(step)}
        fields: list[tuple[str, Span | None]] = [
            (part.capitalize().ljust(len("observation")), spelled(value) if full else line(value))
            for part, value in parts.items()
        ]
        if tool := step.meta.get("claimed_tool"):
            claim = f"The model wrote a result of {line(tool)} itself"
            fields.append(("Finding", (claim, "yellow")))
        screen.fields(fields, indent=2)


def whole(record: Record | None) -> str:
    if record is None:
        return ""
    if record.content is None or record.kind.endswith(".error"):
        return content_line(record, 2**20)
    return spelled(record.content)
