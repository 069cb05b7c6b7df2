"""`sealtrail query` and `sealtrail tail`."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Annotated

import typer

from sealtrail.cli.common import JsonOption, TrailArgument, flag, option, reading
from sealtrail.cli.filters import Every, Filters, Full, Limit, with_filters
from sealtrail.errors import BadInput

app = typer.Typer()


@app.command()
@with_filters
def query(
    filters: Filters,
    location: TrailArgument,
    index: Annotated[
        int | None, option("INDEX", "Show this one record, proved and whole.", "--index")
    ] = None,
    limit: Limit = None,
    every: Every = False,
    full: Full = False,
    as_json: JsonOption = False,
) -> None:
    """Find records by kind, agent, tool, run, time or text.

    A record must match every filter. A filter that is repeated takes any of its values.
    """
    from sealtrail.cli.listings import print_records, print_whole_records
    from sealtrail.cli.paging import newest_records, page_size, print_list

    with reading(location) as trail:
        if index is None:
            limit = page_size(limit, 100, every, as_json)
            found = newest_records(trail, filters.selection(trail), limit)
        elif filters == Filters():
            found, full = [trail.get(index)], True
        else:
            raise BadInput("--index names one record, so it takes no filter.")
        draw = print_whole_records if full else print_records
        print_list(found, "record", draw, as_json, partial(filters.hints, trail))


@app.command()
@with_filters
def tail(
    filters: Filters,
    location: TrailArgument,
    follow: Annotated[
        bool, flag("--follow", "-f", help="Go on with each new record, until Ctrl-C.")
    ] = False,
    limit: Annotated[int, option("N", "Begin with the newest N.", "--limit", "-n", min=0)] = 10,
    full: Full = False,
    as_json: JsonOption = False,
) -> None:
    """Show the newest records, and with --follow, each new one as it is sealed.

    With --follow, --json prints one object to a line.
    """
    from sealtrail import views
    from sealtrail.cli.listings import print_records, print_whole_records
    from sealtrail.cli.paging import print_list, refusing_altered
    from sealtrail.cli.screen import Screen
    from sealtrail.views.formats import json_line

    with reading(location) as trail:
        selection, size = filters.selection(trail), trail.size
        recent = list(selection.within(end=size).read(trail, limit, newest_first=True))[::-1]
        if not follow:
            draw = print_whole_records if full else print_records
            print_list(recent, "record", draw, as_json, partial(filters.hints, trail))
            return
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        coming = chain(recent, views.follow(trail, selection, size))
        with refusing_altered(coming) as records, suppress(KeyboardInterrupt):
            if as_json:
                for record in records:
                    print(json_line(views.as_data(record)))
            elif full:
                print_whole_records(Screen(), records)
            else:
                print_records(Screen(), records, ready=len(recent))
