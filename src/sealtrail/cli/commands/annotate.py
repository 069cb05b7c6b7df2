"""`sealtrail annotate`."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from sealtrail.cli.common import (
    JsonOption,
    TrailArgument,
    argument,
    open_for_person,
    option,
    print_json,
    say,
)
from sealtrail.errors import BadInput

app = typer.Typer()
_stated = partial(option, rich_help_panel="Provenance")


@app.command()
def annotate(
    location: TrailArgument,
    index: Annotated[int, argument("INDEX", "The record's number.")],
    note: Annotated[str | None, argument("NOTE", "What to say of it.")] = None,
    note_option: Annotated[str | None, typer.Option("--note", hidden=True)] = None,
    by: Annotated[str | None, option("NAME", "Who says so. Default: this user.")] = None,
    source_url: Annotated[str | None, _stated("URL", "Where its content came from.")] = None,
    author: Annotated[str | None, _stated("NAME", "Who wrote that.")] = None,
    created_at: Annotated[str | None, _stated("DATE", "When, kept as it is typed.")] = None,
    version: Annotated[str | None, _stated("TEXT", "Its version.")] = None,
    licence: Annotated[str | None, _stated("TEXT", "Its licence.", "--license")] = None,
    as_json: JsonOption = False,
) -> None:
    """Add a note or provenance to a record. The record stays as it is, and the note is sealed."""
    from sealtrail.gate import current_user
    from sealtrail.trail import Provenance

    if note and note_option:
        raise BadInput("There are two notes. Give one, in quotes.")
    source = Provenance(source_url, author, created_at, version, licence)
    with open_for_person(location) as trail:
        record = trail.annotate(
            index,
            (note or note_option or "").strip(),
            provenance=None if source.status == "missing" else source,
            actor=by or current_user(),
        )
    if as_json:
        print_json(record.to_dict())
    else:
        say(f"Sealed as record {record.index}, about record {index}.")
