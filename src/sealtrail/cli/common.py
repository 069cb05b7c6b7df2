"""What every command shares: its arguments, and safe ways to write to a terminal."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from sealtrail.errors import BadInput
from sealtrail.text import visible

if TYPE_CHECKING:
    from sealtrail.trail import Trail, Verdict


def option(metavar: str, text: str, *names: str, **settings: Any) -> Any:
    """An option that takes a value, which the help calls `metavar`."""
    return typer.Option(*names, metavar=metavar, help=text, **settings)


def flag(*names: str, **settings: Any) -> Any:
    """An option that takes no value, so the help names none."""
    return typer.Option(*names, metavar="", **settings)


def argument(metavar: str, text: str, show_default: bool = False, **settings: Any) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=show_default, **settings)


TrailArgument = Annotated[str, argument("TRAIL", "A trail's path or PostgreSQL URL.")]
JsonOption = Annotated[bool, flag("--json", help="Print JSON, for scripts.")]
KeyOption = Annotated[
    list[str] | None, option("VKEY", "Trust only this verifier key, or the keys in this file.")
]
By = Annotated[str | None, typer.Option(help="Who does this.", show_default="your user name")]
Reason = Annotated[str, typer.Option(help="Why, for the record.", show_default=False)]
Headers = Annotated[
    list[str] | None,
    option(
        "'NAME: VALUE'",
        "An HTTP header to send. ${NAME} in it is read from the environment.",
        "--header",
    ),
]
EXIT_CODES = {"intact": 0, "tampered": 1, "missing": 2, "untrusted": 3}


def open_trail(location: str, *, write: bool = False) -> Trail:
    """A trail that exists already: no command starts one at a mistyped path."""
    from sealtrail.trail import Trail

    trail = Trail(location, readonly=True)
    trail.readonly = not write
    return trail


def open_for_person(location: str, *, write: bool = True) -> Trail:
    """A trail that is about to be given someone's name, and their reason."""
    from sealtrail.views.pseudonyms import follow_pseudonyms

    trail = open_trail(location, write=write)
    if write:
        follow_pseudonyms(trail)
    return trail


@contextmanager
def until_reader_leaves() -> Iterator[None]:
    """A reader that has had enough, as `head` does, is no error. Typer would exit with 1."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def reading(location: str) -> Iterator[Trail]:
    """A trail whose records are about to be printed."""
    with open_trail(location) as trail, until_reader_leaves():
        yield trail


@contextmanager
def cleaning_up_on_sigterm() -> Iterator[None]:
    """Schedulers end slow work with SIGTERM. An unfinished file is then removed, as on Ctrl-C."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def parse_headers(typed: list[str] | None) -> dict[str, str]:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise BadInput(f"A --header reads the variable {match[1]}, which is not set.")
        return os.environ[match[1]].strip()

    headers = {}
    for text in typed or ():
        filled = re.sub(r"\$\{(\w+)\}", variable, text).strip()
        if not (match := re.fullmatch(r"([\w.-]+) *[:=] *([ -~]+)", filled, re.ASCII)):
            raise BadInput("Write --header as 'Name: value', on one line and in ASCII.")
        headers[match[1]] = match[2]
    return headers


def say(text: str, style: str | None = None, *, stderr: bool = False, lines: bool = False) -> None:
    """Print a message as text, unwrapped, so that keys and paths can be copied.

    Without `lines` a line break is spelled out, so that a name cannot pose as a line of ours.
    """
    typer.secho(visible(text, keep_lines=lines), fg=style, err=stderr)


def say_signer(verdict: Verdict) -> None:
    """Whose trail a verdict is of, and what else a reader should know of it."""
    if verdict.checkpoint:
        say(f"  origin  {verdict.checkpoint.origin}")
        say(f"  signer  {verdict.checkpoint.signer}")
    for note in verdict.notes:
        say(f"  note    {note}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))  # ASCII only, so it is safe on a terminal too.


def without_passwords(message: str) -> str:
    """For errors that quote an argument, which may be a URL typed in the wrong place."""
    for typed in sys.argv[1:]:
        for found in re.finditer(r"://[^:/]*(:.+@)|(password=[^&]+)", typed):
            message = message.replace(found[found.lastindex or 0], "@" if found[1] else "password")
    return message


def fail(message: str, code: int) -> NoReturn:
    say(f"Error: {without_passwords(message)}", "red", stderr=True, lines=True)
    sys.exit(code)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `report(done, total)`. A bar appears on a terminal once it is first called."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(label)

    def report(done: int, total: int) -> None:
        bar.start()
        bar.update(task, completed=done, total=total)

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
