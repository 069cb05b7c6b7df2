"""`sealtrail export`."""

from __future__ import annotations

from enum import Enum
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from sealtrail.cli.common import (
    KeyOption,
    TrailArgument,
    flag,
    open_trail,
    option,
    print_json,
    progress,
    say,
    until_reader_leaves,
)
from sealtrail.cli.filters import Filters, with_filters
from sealtrail.errors import BadInput
from sealtrail.text import count

app = typer.Typer()
_SUFFIXES = {".ndjson": "jsonl", ".markdown": "md"}


class Format(str, Enum):
    json = "json"
    jsonl = "jsonl"
    csv = "csv"
    md = "md"


@app.command()
@with_filters
def export(
    filters: Filters,
    location: TrailArgument,
    chosen: Annotated[
        Format | None,
        option(
            "FORMAT",
            "json, jsonl, csv or md. Default: as the file is named, or jsonl.",
            "--format",
            case_sensitive=False,
        ),
    ] = None,
    output: Annotated[
        Path | None, option("FILE", "Default: standard output.", "--output", "-o")
    ] = None,
    key: KeyOption = None,
    as_json: Annotated[
        bool, flag("--json", help="With -o, print the outcome as JSON. Else export JSON.")
    ] = False,
) -> None:
    """Verify a trail and write its records as JSON, JSON Lines, CSV or Markdown.

    The file states the verdict. Exits as `verify` does: 0 if intact, 1 if tampered with, and 3
    if its key is not trusted here.
    """
    from sealtrail.cli.destination import exit_as_verify, writing_to
    from sealtrail.views import VerifiedReading
    from sealtrail.views.exports import write_export

    output = None if output == Path("-") else output
    format = chosen.value if chosen else _implied_format(output, as_json)
    done = None
    with open_trail(location) as trail:
        selection = filters.selection(trail)
        with (
            until_reader_leaves(),
            writing_to(output, trail) as file,
            progress("Exporting") as report,
        ):
            # Elsewhere than in a file, the records may end up under the bar.
            reading = VerifiedReading(trail, key, report if _is_file(file) else None, selection)
            own = output is not None and file.mode != "ab"  # A device is appended to.
            done = write_export(reading, file, format, selection, own=own)
    verdict = reading.verdict
    if done and output and as_json:
        outcome = {"path": str(output), "format": format, "count": done.records}
        print_json({**outcome, "integrity": verdict.to_dict()})
    elif done and output:
        sound = " The trail is intact." if verdict else ""
        say(f"Wrote {count(done.records, 'record')} to {output}.{sound}", stderr=True)
    exit_as_verify(verdict, trail, "export")


def _is_file(file: BinaryIO) -> bool:
    return file.seekable() and not file.isatty()


def _implied_format(output: Path | None, as_json: bool) -> str:
    suffix = output.suffix.lower() if output else ""
    if not suffix:
        return "json" if as_json and not output else "jsonl"
    if (format := _SUFFIXES.get(suffix, suffix[1:])) not in Format.__members__:
        raise BadInput(f"No format goes by {suffix}. Add --format json, jsonl, csv or md.")
    return format
