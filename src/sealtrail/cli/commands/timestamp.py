"""`sealtrail timestamp`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from sealtrail.cli.common import JsonOption, TrailArgument, open_trail, option, print_json, say
from sealtrail.text import count

app = typer.Typer()


@app.command()
def timestamp(
    location: TrailArgument,
    tsa: Annotated[str, option("URL", "An RFC 3161 timestamp authority.")],
    tsa_cert: Annotated[
        Path | None, option("FILE", "Its root certificate, to check the answer at once.")
    ] = None,
    timeout: Annotated[float, option("SECONDS", "How long to wait.")] = 10.0,
    as_json: JsonOption = False,
) -> None:
    """Have an outside authority date the newest checkpoint, and seal its answer.

    The authority is sent only a hash. `sealtrail verify --tsa-cert` checks the answer later.
    """
    from sealtrail import evidence

    with open_trail(location, write=True) as trail:
        record = evidence.timestamp(trail, tsa, certificate=tsa_cert, timeout=timeout)
    meta = record.meta
    if as_json:
        checked = tsa_cert is not None
        print_json({"index": record.index, "authority": record.name, "checked": checked, **meta})
        return
    dated = count(meta["size"], "record")
    say(f"{record.name} dates the first {dated} to {meta['time']}.", "green")
    unchecked = "" if tsa_cert else " Its signature was not checked; --tsa-cert does that."
    say(f"The answer is sealed as record {record.index}.{unchecked}")
