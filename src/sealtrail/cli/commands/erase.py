"""`sealtrail erase`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from sealtrail.cli.common import (
    JsonOption,
    TrailArgument,
    flag,
    open_trail,
    option,
    print_json,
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
    reason: Annotated[str | None, typer.Option(help="Why. It is sealed with the erasure.")] = None,
    by: Annotated[str | None, typer.Option(help="Who erases. This is permanent.")] = None,
    dry_run: Annotated[
        bool, flag("--dry-run", help="Say what would be erased, and change nothing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove content for good. The erasure is sealed, and the trail still verifies.

    Times, kinds, actors, names and meta are permanent. Copies of the trail are not reached.
    """
    from sealtrail.views import parse_time

    if [index, run, older_than].count(None) != 2:
        raise BadInput("Name what to erase, with one of --index, --run and --older-than.")
    before = None if older_than is None else parse_time(older_than, cautious=True)
    with open_trail(location, write=not dry_run) as trail:
        run = one_run(trail, run)
        done = trail.erase(
            index, run=run, older_than=before, reason=reason, actor=by, dry_run=dry_run
        )
        record = None if index is None else trail.get(index)
        repeated = _left_in_run(trail, record, done)
    if as_json:
        asked = {"run": run, "before": before and before.isoformat(), "dry_run": dry_run}
        print_json({**asdict(done), **asked, "left_in_run": repeated})
        return
    scope = f" from before {utc(before)}" if before else ""
    scope += f" of run {run}" if run else ""
    spans = [str(a) if a == b else f"{a} to {b}" for a, b in done.ranges[:_RANGES_SHOWN]]
    listed = ", ".join(spans) + (", and more" if len(done.ranges) > _RANGES_SHOWN else "")
    what = f"the content of {count(done.records, 'record')}{scope}: {listed}."
    if not done.records:
        why = "It was erased already, or there never was any."
        if record:
            why = f"Record {index} " + (
                "was erased already." if record.erased else "never had any."
            )
        say(f"There is no content{scope} to erase. {why}")
        say("Times, kinds, actors, names and meta are permanent, and cannot be erased.")
    elif dry_run:
        say(f"Would erase {what}\nNothing was changed.", lines=True)
    else:
        say(
            f"Erased {what}\nThe erasure is sealed from record {done.sealed[0]}.",
            "green",
            lines=True,
        )
    if record and repeated:
        say(
            f"Other records of its run that still have content, and may repeat it: {repeated:,}."
            f" To erase them too, use --run {record.run}",
            "yellow",
        )


def _left_in_run(trail: Trail, record: Record | None, done: Erasure) -> int:
    if record is None or record.run is None:
        return 0
    gone = {index for first, last in done.ranges for index in range(first, last + 1)}
    rest = trail.erase(run=record.run, dry_run=True).ranges
    return sum(index not in gone for first, last in rest for index in range(first, last + 1))
