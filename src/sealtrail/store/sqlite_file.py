"""Opening a SQLite file so that neither a reader nor a copy of it can do harm."""

from __future__ import annotations

import os
import sqlite3
import struct
import sys
import threading
from pathlib import Path

from sealtrail.files import FolderWatch, alone_in, status

if sys.platform == "linux":
    import fcntl

_SHARED_LOCK_BYTES = (0x40000002, 510)  # Where SQLite takes its shared lock.
opening = threading.RLock()
"""Held to open or close a file, as closing a descriptor drops the locks of every thread."""


class Connection(sqlite3.Connection):
    """A connection that knows which files it has open, and keeps its claim on them."""

    path: str
    _folder: FolderWatch
    _inode: int
    _log_inode: int
    _changed: int
    frozen = False
    """It takes no locks and sees no later commit, so it serves once."""
    _claim: int | None = None

    def hold(self) -> None:
        """Keep other processes from deleting the write-ahead log under this connection.

        SQLite's own lock is dropped when this process closes any descriptor of the file, as
        `shutil.copy` does. Linux has locks that outlast that.
        """
        self.execute("PRAGMA schema_version").fetchall()
        self._folder = FolderWatch(os.path.dirname(self.path))
        self._inode, self._changed = status(self.path)
        self._log_inode = _log_inode(self.path)
        # Without a log, as while a trail is being made, the claim would only block its writer.
        if sys.platform == "linux" and not self.frozen and self._log_inode:
            self._claim = os.open(self.path, os.O_RDONLY)
            request = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, *_SHARED_LOCK_BYTES, 0)
            fcntl.fcntl(self._claim, fcntl.F_OFD_SETLKW, request)

    def refresh(self) -> bool:
        """Forget what an edit of the file has outdated. Close it if this returns false:
        its path leads elsewhere now.
        """
        inode, changed = status(self.path)
        if changed != self._changed:
            self._changed = changed
            self.execute("PRAGMA shrink_memory")
        if self._folder.changed() and _log_inode(self.path) != self._log_inode:
            return False
        return inode == self._inode

    def close(self) -> None:
        with opening:
            if self._claim is not None:
                os.close(self._claim)
                self._claim = None
            super().close()

    def __del__(self) -> None:
        if self._claim is not None:
            self.close()


def _log_inode(path: str | Path) -> int:
    return status(f"{path}-wal")[0]


def _is_ours(connection: Connection) -> bool:
    names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    return not names or names >= {"head", "records"}


def _connect(
    path: Path, options: str, timeout: float, setup: str, writes: bool = False
) -> Connection:
    with opening:
        connection = sqlite3.connect(
            f"{path.as_uri()}?{options}",
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            factory=Connection,
            uri=True,
        )
        try:
            connection.path, connection.frozen = str(path), options == "immutable=1"
            connection.executescript(f"PRAGMA trusted_schema = OFF; {setup}")
            if writes and _is_ours(connection):  # A copy by VACUUM INTO has lost this setting.
                connection.execute("PRAGMA journal_mode = WAL")
            connection.hold()
        except BaseException:
            connection.close()
            raise
    return connection


def connect_reader(path: Path, timeout: float) -> Connection:
    """Open a file so that it is not changed and nothing is left beside it."""
    if _log_inode(path):
        options = "mode=ro"  # Never folds a crashed writer's log into the file.
    elif os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        options = "mode=rw"  # Only such a connection removes the empty log that it has to make.
    else:
        options = "immutable=1"
    return _connect(path, options, timeout, "PRAGMA query_only = ON")


def connect_writer(path: Path, timeout: float) -> Connection:
    """Open a file for synced commits, first creating it if need be."""

    def connect() -> Connection:
        if not path.exists():
            for leftover in ("-wal", "-shm"):  # Of a deleted trail that is still open somewhere.
                Path(f"{path}{leftover}").unlink(missing_ok=True)
            path.touch(0o600)
        setup = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
        if not path.stat().st_size:
            path.chmod(0o600)
            setup += "PRAGMA page_size = 8192;"
        return _connect(path, "mode=rw", timeout, setup, writes=True)

    path.parent.mkdir(parents=True, exist_ok=True)
    return alone_in(path.parent, connect)
