"""`sealtrail prove`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from sealtrail.cli.common import (
    JsonOption,
    TrailArgument,
    cleaning_up_on_sigterm,
    flag,
    open_trail,
    option,
    print_json,
    say,
)
from sealtrail.cli.filters import one_run, run_option
from sealtrail.text import count

app = typer.Typer()


@app.command()
def prove(
    location: TrailArgument,
    index: Annotated[int | None, option("N", "Prove this record.")] = None,
    run: Annotated[str | None, run_option("Prove this run")] = None,
    output: Annotated[
        Path | None, option("FILE", "A new file. Default: standard output.", "--output", "-o")
    ] = None,
    content: Annotated[
        bool, flag(help="Show the records' content, or only their permanent fields.")
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Write a bundle that proves one record or one run, and shows nothing else.

    Anyone with the verifier key checks it with `sealtrail verify FILE --key VKEY`.
    """
    from sealtrail.evidence import bundle

    with open_trail(location) as trail:
        run = one_run(trail, run)
        made = bundle(trail, index, run=run, content=content)
    if output is None or str(output) == "-":
        sys.stdout.buffer.write(made.to_json())
        return
    with cleaning_up_on_sigterm():
        made.write(output)
    subject = made.subject.to_dict()
    if as_json:
        print_json({"file": str(output), "records": len(made.records), "subject": subject})
        return
    what = f"record {index}" if run is None else f"run {run}, {count(len(made.records), 'record')}"
    shown = any(entry.disclosure == "shown" for entry in made.records)
    say(f"Wrote {output}: {what}, {'with' if shown else 'without'} content.", "green")
    if subject.get("complete") is False:
        say("The run is unfinished, so the bundle cannot show that no record was left out.")
    say(f"To check it: sealtrail verify {shlex.quote(str(output))} --key {made.signer}")
