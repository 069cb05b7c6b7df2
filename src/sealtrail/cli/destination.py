"""Where `export` and `report` write without losing a file, and how they end."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NoReturn

import typer

from sealtrail.cli.common import EXIT_CODES, cleaning_up_on_sigterm, say
from sealtrail.errors import BadInput
from sealtrail.files import writing
from sealtrail.trail import Trail, Verdict

_SQLITE = b"SQLite format 3\0"
_IN_HOME = ("signing.key", "keys", "trusted", "seen", "tokens")
_BESIDE = ("-wal", "-shm", "-journal")


@contextmanager
def writing_to(path: Path | None, trail: Trail) -> Iterator[BinaryIO]:
    """Standard output, a device, or a private file that takes the place of `path` once whole."""
    if path is None:
        yield sys.stdout.buffer
        return
    named = Path(os.path.expanduser(path))
    target = Path(os.path.realpath(named))
    _refuse_precious(named, target, trail)
    if named.is_fifo() or named.is_char_device() or str(named).startswith(("/dev/std", "/dev/fd/")):
        with named.open("ab") as stream:
            yield stream
        return
    with cleaning_up_on_sigterm(), ExitStack() as stack:
        try:
            file = stack.enter_context(writing(target, replace=True))
        except OSError as error:
            why = error.strerror
            raise BadInput(f"{named} cannot be written: {why}. Check its folder.") from None
        yield file


def exit_as_verify(verdict: Verdict, trail: Trail, what: str) -> NoReturn:
    if not verdict:
        said = f"{verdict.status.upper()}: {trail.location} did not verify, and the {what} says so."
        say(said, "red" if verdict.status == "tampered" else "yellow", stderr=True)
        for problem in verdict.problems[:10]:
            say(f"  - {problem}", stderr=True)
    raise typer.Exit(EXIT_CODES[verdict.status])


def _refuse_precious(named: Path, target: Path, trail: Trail) -> None:
    if target.is_dir():
        raise BadInput(f"{named} is a folder. Name a file in it.")
    owners = [Path(str(target).removesuffix(ending)) for ending in _BESIDE]
    if any(_is_database(owner, trail) for owner in owners):
        raise BadInput(f"{named} is part of a trail or other database. Write to another file.")
    home = trail.keys.home.resolve()
    if target.exists() and any(target.is_relative_to(home / name) for name in _IN_HOME):
        raise BadInput(f"{named} is among sealtrail's keys and checkpoints. Write to another file.")


def _is_database(path: Path, trail: Trail) -> bool:
    if not path.is_file():
        return False
    # Asked first, since closing a descriptor of an open database drops this process's locks.
    if os.path.isfile(trail.store.identity) and path.samefile(trail.store.identity):
        return True
    with path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE
