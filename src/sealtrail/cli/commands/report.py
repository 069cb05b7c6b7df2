"""`sealtrail report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from sealtrail.cli.common import (
    JsonOption,
    KeyOption,
    TrailArgument,
    flag,
    open_trail,
    option,
    print_json,
    progress,
    say,
)
from sealtrail.cli.filters import one_run, run_option
from sealtrail.errors import BadInput

app = typer.Typer()


@app.command()
def report(
    location: TrailArgument,
    output: Annotated[Path, option("FILE", "`-` is standard output.", "--output", "-o")] = Path(
        "sealtrail-report.html"
    ),
    run: Annotated[str | None, run_option("Only this run")] = None,
    key: KeyOption = None,
    open_it: Annotated[bool, flag("--open", help="Show it in a browser.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Verify a trail and write one self-contained HTML report of it.

    The report states the verdict. Exits as `verify` does: 0 if intact, 1 if tampered with, and
    3 if its key is not trusted here.
    """
    from sealtrail.cli.destination import exit_as_verify, writing_to
    from sealtrail.web.report import make_report

    piped = output == Path("-")
    if piped and (open_it or as_json):
        raise BadInput("--open and --json need a file. Give one with -o.")
    with (
        open_trail(location) as trail,
        writing_to(None if piped else output, trail) as file,
        progress("Verifying") as verifying,
    ):
        made = make_report(trail, one_run(trail, run), key, verifying)
        file.write(made.html.encode())
    verdict = made.verdict
    if as_json:
        print_json({"path": str(output), "integrity": verdict.to_dict()})
    elif not piped:
        say(f"Wrote {output}.{' The trail is intact.' if verdict else ''}")
    if open_it:
        import webbrowser

        if not webbrowser.open(output.expanduser().resolve().as_uri()):
            say("No browser was found here. Open the file yourself.", "yellow", stderr=True)
    exit_as_verify(verdict, trail, "report")
