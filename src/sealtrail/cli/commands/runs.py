"""`sealtrail runs`, `show`, `tasks` and `steps`."""

from __future__ import annotations

import sys
from enum import Enum
from functools import partial
from typing import Annotated, Any

import typer

from sealtrail.cli.common import JsonOption, TrailArgument, option, reading
from sealtrail.cli.filters import (
    Actor,
    Before,
    Every,
    Filters,
    Full,
    Limit,
    RunArgument,
    RunOption,
    Since,
    Until,
    filter_option,
    one_run,
)

app = typer.Typer()
Name = Annotated[str | None, filter_option("NAME", "Its name.", "--name")]


class Status(str, Enum):
    finished = "finished"
    paused = "paused"
    failed = "failed"
    unfinished = "unfinished"


@app.command()
def runs(
    location: TrailArgument,
    name: Name = None,
    metadata: Annotated[
        list[str] | None, filter_option("KEY=VALUE", "May be repeated.", "--metadata", "-m")
    ] = None,
    status: Annotated[
        Status | None,
        filter_option("WORD", "finished, paused, failed or unfinished.", case_sensitive=False),
    ] = None,
    actor: Actor = None,
    tool: Annotated[str | None, filter_option("NAME", "With a call of this tool.")] = None,
    outcome: Annotated[
        str | None,
        filter_option("WORD", "With this decision: allow, flag, approve, deny or would_deny."),
    ] = None,
    rule: Annotated[str | None, filter_option("ID", "With a call that this rule matched.")] = None,
    since: Since = None,
    until: Until = None,
    before: Before = None,
    limit: Limit = None,
    every: Every = False,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first."""
    from sealtrail.cli.listings import print_runs
    from sealtrail.cli.paging import page_size, print_list
    from sealtrail.views import every_run, list_runs, parse_metadata

    with reading(location) as trail:
        times = Filters(since=since, until=until).selection(trail)
        wanted: dict[str, Any] = {
            "name": name,
            "metadata": parse_metadata(metadata or ()),
            "status": status and status.value,
            "actor": actor,
            "tool": tool,
            "outcome": outcome and outcome.lower(),
            "rule": rule,
            "since": times.since,
            "until": times.until,
            "before": before,
        }
        limit = page_size(limit, 20, every, as_json)
        found = list_runs(trail, limit=limit, **wanted) if limit else every_run(trail, **wanted)
        print_list(found, "run", print_runs, as_json)


@app.command()
def show(
    location: TrailArgument,
    run: RunArgument = None,
    run_option: RunOption = None,
    full: Full = False,
    start: Annotated[
        int, option("INDEX", "Start at this record.", "--from", show_default=False)
    ] = 0,
    limit: Annotated[
        int | None, option("N", "Read at most N records.", "--limit", "-n", min=1)
    ] = None,
    every: Every = False,
    as_json: JsonOption = False,
) -> None:
    """Show a run as a tree of tasks, steps, calls and decisions. By default, the last."""
    from sealtrail.cli.paging import json_pieces, page_size, refuse_if_altered, remark
    from sealtrail.cli.run_view import print_run
    from sealtrail.cli.screen import Screen
    from sealtrail.views import find_run, run_tree

    with reading(location) as trail:
        chosen = one_run(trail, run, run_option) or find_run(trail, "last")
        limit = page_size(limit, 2000, every, as_json) or sys.maxsize
        tree = run_tree(trail, chosen, start=start, limit=limit)
        if as_json:
            sys.stdout.writelines(json_pieces(tree))
            print()
        else:
            print_run(Screen(), tree, full=full)
        if tree.earlier or tree.next_start is not None:
            total = f" of {tree.run.records:,}" if tree.run.records else ""
            onward = "" if tree.next_start is None else f" For more, add --from {tree.next_start}."
            remark(f"This is part of the run: {tree.shown:,}{total} records.{onward}")
        refuse_if_altered(tree.altered)


@app.command()
def tasks(
    location: TrailArgument,
    run: RunArgument = None,
    run_option: RunOption = None,
    actor: Actor = None,
    name: Name = None,
    before: Before = None,
    limit: Limit = None,
    every: Every = False,
    full: Full = False,
    as_json: JsonOption = False,
) -> None:
    """List tasks with their results, of one run or of all."""
    from sealtrail.cli.listings import print_tasks, print_whole_tasks
    from sealtrail.cli.paging import page_size, print_list
    from sealtrail.views import Page, every_task, list_tasks

    draw = print_whole_tasks if full else print_tasks
    with reading(location) as trail:
        chosen = one_run(trail, run, run_option)
        wanted: dict[str, Any] = {"run": chosen, "actor": actor, "name": name, "before": before}
        if limit := page_size(limit, 50, every, as_json):
            page = list_tasks(trail, limit=limit, **wanted)
            print_list(Page(page.items[::-1], page.before), "task", draw, as_json)
        else:
            print_list(every_task(trail, **wanted), "task", draw, as_json)


@app.command()
def steps(
    location: TrailArgument,
    run: RunArgument = None,
    run_option: RunOption = None,
    actor: Actor = None,
    task: Annotated[str | None, filter_option("ID", "A task's id.")] = None,
    before: Before = None,
    limit: Limit = None,
    every: Every = False,
    full: Full = False,
    as_json: JsonOption = False,
) -> None:
    """Show what agents thought, did and saw, in one run or in all."""
    from sealtrail.cli.listings import print_steps
    from sealtrail.cli.paging import newest_records, page_size, print_list
    from sealtrail.views import Selection

    with reading(location) as trail:
        chosen = one_run(trail, run, run_option)
        selection = Selection("step", actor, run=chosen, task=task, end=before)
        found = newest_records(trail, selection, page_size(limit, 50, every, as_json))
        print_list(found, "step", partial(print_steps, full=full), as_json)
