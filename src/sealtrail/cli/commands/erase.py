"""`sealtrail erase`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from sealtrail.cli.common import (
    JsonOption,
    TrailArgument,
    flag,
    open_for_person,
    option,
    print_json,
    progress,
    say,
)
from sealtrail.cli.filters import one_run, run_option
from sealtrail.errors import BadInput
from sealtrail.text import count, utc

if TYPE_CHECKING:
    from sealtrail.trail import Record, Trail
    from sealtrail.trail.erasure import Erasure

app = typer.Typer()
_RANGES_SHOWN = 10


@app.command()
def erase(
    location: TrailArgument,
    index: Annotated[int | None, option("N", "Erase this record.")] = None,
    run: Annotated[str | None, run_option("Erase this run")] = None,
    older_than: Annotated[
        str | None, option("AGE", "Erase all before an age, such as 90d, or a date.")
    ] = None,
    text: Annotated[
        str | None, option("VALUE", "Erase each run, memory and other record that holds this.")
    ] = None,
    partial: Annotated[
        bool, flag("--partial", help="With --text, also where it is part of a longer word.")
    ] = False,
    reason: Annotated[str | None, typer.Option(help="Why. It is sealed with the erasure.")] = None,
    by: Annotated[str | None, typer.Option(help="Who erases. This is permanent.")] = None,
    dry_run: Annotated[
        bool, flag("--dry-run", help="Say what would be erased, and change nothing.")
    ] = False,
    moved: Annotated[
        bool, flag("--moved", help="This is the trail itself at a new place, and no copy.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove content for good. The erasure is sealed, and the trail still verifies.

    Times, kinds, actors, names and meta are permanent. Copies of the trail are not reached.
    """
    from sealtrail.views import parse_time

    if [index, run, older_than, text].count(None) != 3:
        raise BadInput("Name what to erase, with one of --index, --run, --older-than and --text.")
    if partial and text is None:
        raise BadInput("--partial says how to match --text. Give that too, or leave it out.")
    before = None if older_than is None else parse_time(older_than, cautious=True)
    with open_for_person(location, write=not dry_run) as trail:
        run = one_run(trail, run)
        if moved and not dry_run:
            trail.ready()
        with progress("Searching" if dry_run else "Erasing") as report:
            done = trail.erase(
                index,
                run=run,
                older_than=before,
                text=text,
                partial=partial,
                reason=reason,
                actor=by,
                dry_run=dry_run,
                progress=report,
            )
        record = None if index is None else trail.get(index)
        repeated = _left_in_run(trail, record, done)
    if as_json:
        asked = {"run": run, "before": before and before.isoformat(), "dry_run": dry_run}
        print_json({**asdict(done), **asked, "left_in_run": repeated})
        return
    scope = f" from before {utc(before)}" if before else f" of run {run}" if run else ""
    if text is not None:
        scope = _reach(done) if done.records else " with that text"
    _say_result(done, scope, record, dry_run)
    if record and repeated:
        say(
            f"Other records of its run that still have content, and may repeat it: {repeated:,}."
            f" To erase them too, use --run {record.run}",
            "yellow",
        )
    if text is not None:
        _say_what_remains(done)


def _say_result(done: Erasure, scope: str, record: Record | None, dry_run: bool) -> None:
    what = f"the content of {count(done.records, 'record')}{scope}: {_listed(done.ranges)}."
    if not done.records:
        why = "It was erased already, or there never was any."
        if record:
            why = "was erased already." if record.erased else "never had any."
            why = f"Record {record.index} {why}"
        say(f"There is no content{scope} to erase. {why}")
        say("Times, kinds, actors, names and meta are permanent, and cannot be erased.")
    elif dry_run:
        say(f"Would erase {what}")
        say("Nothing was changed.")
    else:
        say(f"Erased {what}", "green")
        say(f"The erasure is sealed from record {done.sealed[0]}.", "green")


def _reach(done: Erasure) -> str:
    memories = f"{done.memories:,} {'memory' if done.memories == 1 else 'memories'}"
    return f" ({count(done.runs, 'run')}, {memories})"


def _say_what_remains(done: Erasure) -> None:
    if done.permanent:
        say("These permanent fields still hold the text:", "yellow")
        width = max(map(len, done.permanent))
        for name, ranges in done.permanent.items():
            say(f"  {name:{width}}  {count(_size(ranges), 'record')}: {_listed(ranges)}")
    else:
        say("No permanent field holds the text.")
    if done.spared:
        say(
            f"Left alone, as the text is only part of a longer word there:"
            f" {count(_size(done.spared), 'record')} ({_listed(done.spared)})."
            " To erase there too, add --partial.",
            "yellow",
        )


def _size(ranges: list[list[int]]) -> int:
    return sum(last + 1 - first for first, last in ranges)


def _listed(ranges: list[list[int]]) -> str:
    spans = [str(a) if a == b else f"{a} to {b}" for a, b in ranges[:_RANGES_SHOWN]]
    return ", ".join(spans) + (", and more" if len(ranges) > _RANGES_SHOWN else "")


def _left_in_run(trail: Trail, record: Record | None, done: Erasure) -> int:
    if record is None or record.run is None:
        return 0
    gone = {index for first, last in done.ranges for index in range(first, last + 1)}
    rest = trail.erase(run=record.run, dry_run=True).ranges
    return sum(index not in gone for first, last in rest for index in range(first, last + 1))
