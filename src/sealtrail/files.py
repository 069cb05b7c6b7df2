"""Files that several processes may reach for at once."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl


def lock(descriptor: int) -> None:
    """Wait for sole use of an open file, until it is closed."""
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Have a folder to oneself, and make the names created in it durable."""
    if sys.platform == "win32":
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        lock(descriptor)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(path: Path, *, replace: bool = False) -> Iterator[BinaryIO]:
    """A private file that appears at `path` whole when the block ends, or not at all.

    Without `replace`, a file that is there by then is kept, and `FileExistsError` is raised.
    """
    draft = path.with_name(f".sealtrail-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
            return
        with locked_folder(path.parent):
            if os.path.lexists(path):
                raise FileExistsError(f"{path} exists already")
            draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)


def write_new(path: Path, data: bytes) -> None:
    """Make a private file appear whole, or raise `FileExistsError`."""
    with writing(path) as file:
        file.write(data)
