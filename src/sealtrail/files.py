"""Files that several processes may reach for at once."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

if sys.platform != "win32":
    import fcntl

T = TypeVar("T")
_TICK_NS = 50_000_000  # A file system's clock may give two changes this close the same time.


def lock(descriptor: int) -> None:
    """Wait for sole use of an open file. Closing does not end it while a forked child lives."""
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def unlock(descriptor: int) -> None:
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def read_start(descriptor: int, size: int) -> bytes:
    if sys.platform != "win32":
        return os.pread(descriptor, size, 0)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return os.read(descriptor, size)


def write_start(descriptor: int, data: bytes) -> None:
    if sys.platform != "win32":
        os.pwrite(descriptor, data, 0)
    else:
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, data)


def status(path: str) -> tuple[int, int]:
    """A file's inode and when it last changed, or zeros if it is out of reach."""
    try:
        found = os.stat(path)
    except OSError:
        return 0, 0
    return found.st_ino, found.st_ctime_ns


class FolderWatch:
    """Tells whether files that are open may have lost their names, without looking at them.

    Once Linux is asked for a file's status, it gives the next write an exact time. Asking before
    each commit would add a fifth to the commit's cost.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._last: tuple[int, int] | None = None

    def changed(self) -> bool:
        """Whether a name in the folder may have come or gone since the last call."""
        now, found = time.time_ns(), status(self._folder)
        if found == self._last:
            return False
        # Whole seconds mean a file system that keeps no finer time, or a folder that is not there.
        self._last = found if found[1] % 10**9 and now - found[1] > _TICK_NS else None
        return True


def alone_in(folder: Path, work: Callable[[], T]) -> T:
    """Do `work` with a folder to oneself, and make the names that it creates there durable.

    This is no context manager, because Ctrl-C can keep one from ending, and so from unlocking.
    """
    if sys.platform == "win32":
        return work()
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        lock(descriptor)
        result = work()
        os.fsync(descriptor)
        return result
    finally:
        try:
            unlock(descriptor)
        finally:
            os.close(descriptor)


def rename_new(draft: Path, path: Path) -> None:
    """Give a file a name that no other has, or raise `FileExistsError`."""

    def rename() -> None:
        if os.path.lexists(path):
            raise FileExistsError(f"{path} exists already")
        draft.rename(path)

    if os.access(path.parent, os.R_OK):
        alone_in(path.parent, rename)
    else:  # A drop box cannot be locked.
        os.link(draft, path)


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
        else:
            rename_new(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_new(path: Path, data: bytes) -> None:
    """Make a private file appear whole, or raise `FileExistsError`."""
    with writing(path) as file:
        file.write(data)
