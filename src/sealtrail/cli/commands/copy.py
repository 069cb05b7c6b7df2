"""`sealtrail copy`."""

from __future__ import annotations

from typing import Annotated

import typer

from sealtrail.cli.common import (
    JsonOption,
    argument,
    cleaning_up_on_sigterm,
    print_json,
    progress,
    say,
    say_signer,
)
from sealtrail.text import count

app = typer.Typer()


@app.command()
def copy(
    source: Annotated[str, argument("SOURCE", "A trail's path or URL.")],
    destination: Annotated[str, argument("DEST", "A path or URL where there is no trail yet.")],
    as_json: JsonOption = False,
) -> None:
    """Back up a live trail, or move one between SQLite and PostgreSQL.

    The copy has the same records and checkpoint, and is verified before it appears. No signing
    key is needed, and nothing is overwritten.
    """
    from sealtrail.store import open_store
    from sealtrail.trail.copy import copy as copy_trail

    with cleaning_up_on_sigterm(), progress("Copying") as report:
        verdict = copy_trail(source, destination, report)
    old, new = open_store(source).location, open_store(destination).location
    if as_json:
        return print_json({"source": old, "destination": new, **verdict.to_dict()})
    say(f"Copied {count(verdict.records, 'record')} from {old} to {new}", "green")
    say_signer(verdict)
    if not verdict.intact:
        say("  note    The copy is consistent, but its key is not trusted here.", "yellow")
    return None
