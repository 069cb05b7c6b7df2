"""`sealtrail otel`."""

from __future__ import annotations

import signal
import threading
from dataclasses import asdict
from typing import Annotated

import typer

from sealtrail.cli.common import (
    EXIT_CODES,
    Headers,
    JsonOption,
    KeyOption,
    TrailArgument,
    fail,
    flag,
    open_trail,
    option,
    parse_headers,
    print_json,
    say,
)
from sealtrail.cli.filters import RunOption
from sealtrail.errors import KeyProblem

app = typer.Typer()


@app.command()
def otel(
    location: TrailArgument,
    endpoint: Annotated[str, option("URL", "An OTLP/HTTP collector.")],
    run: RunOption = None,
    follow: Annotated[
        bool, flag("--follow", "-f", help="Go on with new records, until Ctrl-C.")
    ] = False,
    content: Annotated[
        bool, flag("--content", help="Send arguments, results and error messages too.")
    ] = False,
    header: Headers = None,
    service: Annotated[str, option("NAME", "service.name.")] = "sealtrail",
    start: Annotated[int, option("INDEX", "Skip spans that ended before this record.", min=0)] = 0,
    key: KeyOption = None,
    timeout: Annotated[float, option("SECONDS", "How long to try a collector that is down.")] = 30,
    as_json: JsonOption = False,
) -> None:
    """Verify a trail and send its runs to an OpenTelemetry collector, as spans."""
    from sealtrail.otel import export
    from sealtrail.text import count

    stop = threading.Event()

    def finish(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one does not wait for the collector.
        threading.Thread(target=stop.set).start()  # This thread may hold the event's lock.

    for number in (signal.SIGINT, signal.SIGTERM) if follow else ():
        signal.signal(number, finish)
    with open_trail(location) as trail:
        try:
            done = export(
                trail,
                endpoint,
                run=run,
                follow=follow,
                stop=stop,
                content=content,
                headers=parse_headers(header),
                service=service,
                start=start,
                key=key,
                timeout=timeout,
            )
        except KeyProblem as error:
            fail(str(error), EXIT_CODES["untrusted"])
    if as_json:
        print_json(asdict(done))
    else:
        unfinished = f", {done.unfinished:,} unfinished" if done.unfinished else ""
        say(f"Sent {count(done.spans, 'span')}{unfinished}. Go on with --start {done.next_start}.")
