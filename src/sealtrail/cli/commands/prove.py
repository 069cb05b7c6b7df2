"""`sealtrail prove`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from sealtrail.errors import KeyProblem
from sealtrail.text import count

if TYPE_CHECKING:
    from sealtrail.proof.cosignature import Cosignature
    from sealtrail.trail import Trail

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
    timeout: Annotated[float, option("SECONDS", "How long to wait for a witness.")] = 10.0,
    as_json: JsonOption = False,
) -> None:
    """Write a bundle that proves one record or one run, and shows nothing else.

    Anyone with the verifier key checks it with `sealtrail verify FILE --key VKEY`. A run's
    bundle holds the policies that judged it. The trail's witnesses are asked to cosign first.
    """
    from sealtrail.evidence import proving
    from sealtrail.evidence.cosignatures import coverage

    with open_trail(location) as trail:
        run = one_run(trail, run)
        fresh = _fresh_cosignatures(trail, timeout)
        made, proved = proving.prove(trail, index, run, content, fresh)
        witnesses = trail.witnesses.status()
    indexes = [record.index for record in proved.records]
    last = max(record.index for record in (proved.records[-1], *proved.erasures))
    covering = {each.witness: each for each in proved.cosignatures if each.head.size > last}
    for witness in witnesses:
        if witness.key not in covering:
            warning = f"{witness.name} has not cosigned all of it, so `verify --witness` exits 3."
            say(warning, "yellow", stderr=True)
    if output is None or str(output) == "-":
        sys.stdout.buffer.write(made.to_json())
        return
    with cleaning_up_on_sigterm():
        made.write(output)
    subject = made.subject.to_dict()
    if as_json:
        print_json(
            {
                "file": str(output),
                "records": len(made.records),
                "subject": subject,
                "witnesses": list(map(str, covering)),
            }
        )
        return
    what = f"record {index}" if run is None else f"run {run}, {count(len(made.records), 'record')}"
    shown = "shown" in proved.disclosures
    say(f"Wrote {output}: {what}, {'with' if shown else 'without'} content.", "green")
    if subject.get("complete") is False:
        say("The run is unfinished, so the bundle cannot show that no record was left out.")
    for cosignature in covering.values():
        say(coverage(cosignature, indexes))
    check = ["sealtrail", "verify", str(output), "--key", made.signer]
    check += [word for key in covering for word in ("--witness", str(key))]
    say(f"To check it: {shlex.join(check)}")


def _fresh_cosignatures(trail: Trail, timeout: float) -> list[Cosignature]:
    """They go in the bundle alone. Sealing one in a backup would make that a second history."""
    from sealtrail.trail.witness_client import WitnessFailed

    try:
        answers = list(trail.witnesses.ask_all(timeout).values())
    except KeyProblem as problem:
        answers = [WitnessFailed(str(problem))]
    for answer in answers:
        if isinstance(answer, WitnessFailed):
            say(f"No fresh cosignature: {answer}", "yellow", stderr=True)
    return [answer for answer in answers if not isinstance(answer, WitnessFailed)]
