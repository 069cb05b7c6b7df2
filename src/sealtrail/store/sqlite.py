"""A trail in one SQLite file."""

from __future__ import annotations

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sealtrail.errors import NoTrail, SealtrailError, StorageError
from sealtrail.store.base import Pause, Store, Turns
from sealtrail.store.session import Session
from sealtrail.store.sqlite_file import Connection, connect_reader, connect_writer
from sealtrail.store.sqlite_layout import MIGRATION, SCHEMA
from sealtrail.store.sqlite_session import FAILURES, SqliteSession, explain

_READERS = 12
_POLL_SECONDS = 0.04
_RECHECK_SECONDS = 1.0
_SETTLE_SECONDS = 0.1  # Enough for a query to end, and little for an event loop to lose.
_LAST_WAIT_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 1.0


class SqliteStore(Store):
    def __init__(self, location: str) -> None:
        self.location = location
        self.path = Path(location).expanduser().resolve()
        self.identity = str(self.path)
        self._writer: Connection | None = None
        self._readers: list[Connection] = []
        self._turns = Turns(_READERS)
        self._waiter = threading.local()
        """The head that ended each thread's last wait."""
        self._held_up = False
        """A read has outlasted a wait for it, so the next would be in vain too."""
        self._settler: threading.Thread | None = None
        self._folded = True
        """False while the last attempt to fold the log has failed, even after `close`."""

    @contextmanager
    def reading(self) -> Iterator[Session]:
        turns = self._turns
        had_turn = turns.take()
        try:
            connection = self._reader()
            try:
                connection.execute("BEGIN")
                yield SqliteSession(connection)
            finally:
                connection.rollback()
                if connection.frozen or len(self._readers) >= _READERS:
                    connection.close()
                else:
                    self._readers.append(connection)
        except sqlite3.Error as error:
            raise explain(error, self.location) from error
        finally:
            turns.give_back(had_turn)

    def _reader(self) -> Connection:
        try:
            while True:
                connection = self._readers.pop()
                if connection.refresh():
                    return connection
                connection.close()
        except IndexError:
            pass
        try:
            if not self.path.is_file():
                raise NoTrail(f"There is no trail at {self.location}. Check the path.")
            connection = connect_reader(self.path, self.patience)
        except FAILURES as error:
            raise self._refusal(error) from error
        try:
            if not self._holds_trail(SqliteSession(connection)):
                raise NoTrail(f"There is no trail in {self.location}: it is empty.", occupied=True)
        except BaseException:
            connection.close()
            raise
        return connection

    def _refusal(self, error: Exception) -> SealtrailError:
        if "not a database" in str(error):
            return NoTrail(f"{self.location} is not a trail. Check the path.", foreign=True)
        return explain(error, self.location)

    def _holds_trail(self, session: SqliteSession) -> bool:
        tables = {row[1] for row in session.schema()}
        if tables and len(tables & {"head", "state", "tree", "records"}) < 2:
            raise NoTrail(
                f"{self.location} is some other database, not a trail. Check the path.",
                foreign=True,
            )
        return bool(tables)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        first_use = self._writer is None
        if self._writer is None:
            if self.path.is_dir():
                raise NoTrail(f"{self.location} is a folder. Name a file in it, such as audit.db.")
            try:
                self._writer = connect_writer(self.path, self.patience)
            except FAILURES as error:
                raise self._refusal(error) from error
        connection = self._writer
        session = SqliteSession(connection)
        try:
            if not connection.refresh():
                first_use = True
                raise StorageError(
                    f"{self.location} was deleted, moved or replaced while it was open."
                    " Put it back, or open the trail again."
                )
            connection.execute("BEGIN IMMEDIATE")
            if first_use:
                self._prepare(session)
            yield session
            connection.execute("COMMIT")
        except BaseException as error:
            if connection is self._writer:
                connection.rollback()
                if first_use:
                    self.close()
            if isinstance(error, sqlite3.Error):
                raise explain(error, self.location) from error
            raise

    def _prepare(self, session: SqliteSession) -> None:
        if not self._holds_trail(session):
            session.fresh = True
            for statement in SCHEMA:
                session.execute(statement)
        elif faults := session.schema_faults(rebuildable=False):
            raise self._altered(faults)
        elif not session.has_lookup():
            session.migrated = True
            for statement in MIGRATION:
                session.execute(statement)

    def audit(self) -> list[str]:
        with self.reading() as session:
            assert isinstance(session, SqliteSession)
            if faults := session.schema_faults():
                return faults
            findings = [str(row[0]) for row in session.execute("PRAGMA integrity_check(5)")]
        return [f"the file is damaged: {found}" for found in findings if found != "ok"]

    def lookup_faults(self) -> list[str]:
        with self.reading() as session:
            assert isinstance(session, SqliteSession)
            return session.lookup_faults()

    def settle(self, pause: Pause, *, last: bool = False) -> None:
        known = self._held_up
        seconds = 0 if known else _LAST_WAIT_SECONDS if last else _SETTLE_SECONDS
        self._held_up = not self._await_fold("FULL", seconds, pause)
        if self._held_up and (last or not known):
            logging.getLogger("sealtrail").warning(
                "A long read keeps the newest records of %s in its -wal file. Copy both files.",
                self.location,
            )
        if last:
            self._settler = None
        elif self._held_up and not (self._settler and self._settler.is_alive()):
            self._settler = threading.Thread(
                target=self._settle_later, args=[pause], name="sealtrail", daemon=True
            )
            with suppress(RuntimeError):  # No thread starts during shutdown.
                self._settler.start()

    def _settle_later(self, pause: Pause) -> None:
        with suppress(SealtrailError):
            while self._held_up:
                time.sleep(0.25)
                with pause():
                    if self._settler is not threading.current_thread():
                        return
                    self._reopen()
                    self._held_up = not self._fold_log("FULL")

    def scrub(self, pause: Pause) -> None:
        with pause():
            self._reopen()
            session = self._writer and SqliteSession(self._writer)
            if session and (splits := session.splits()):
                session.execute("VACUUM")
                with self.writing():
                    if session.splits() == splits:  # Or another process has just made more.
                        session.execute("PRAGMA user_version = 0")
        if not self._await_fold("TRUNCATE", _LAST_WAIT_SECONDS, pause):
            raise StorageError(
                f"The content is erased, but a long read of {self.location} keeps a copy in its"
                " -wal file. Erase again when that has ended."
            )

    def _reopen(self) -> None:
        """A fork or another thread may have closed the file since the caller's commit."""
        if self._writer is None and self.path.is_file():
            with self.writing():
                pass

    def _await_fold(self, mode: str, seconds: float, pause: Pause) -> bool:
        """Try until readers allow it, in turns with the commits of other threads.

        Each commit leaves the reads under way behind, so the turns grow until one outlasts a read.
        """
        deadline, turn = time.monotonic() + seconds, 0.02
        while True:
            with pause():
                if not self._folded:
                    self._reopen()
                if self._fold_log(mode, min(turn, seconds)):
                    return True
            if time.monotonic() > deadline:
                return False
            time.sleep(turn)
            turn = min(2 * turn, _LONGEST_PAUSE_SECONDS)

    def _fold_log(self, mode: str, seconds: float = 0) -> bool:
        """Move the write-ahead log into the file itself. False if readers prevent it."""
        if self._writer is None:
            return True
        session, deadline = SqliteSession(self._writer), time.monotonic() + seconds
        try:
            # Other processes wait for as long.
            session.execute(f"PRAGMA busy_timeout = {20 if seconds else 0}")
            while True:
                self._folded = not session.execute(f"PRAGMA wal_checkpoint({mode})")[0][0]
                if self._folded or time.monotonic() > deadline:
                    return self._folded
                time.sleep(0.01)
        finally:
            session.execute(f"PRAGMA busy_timeout = {self.patience * 1000:.0f}")

    def wait(self, timeout: float) -> None:
        deadline = time.monotonic() + min(timeout, _RECHECK_SECONDS)
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            heads = None
            with suppress(SealtrailError), self.reading() as session:  # The caller will meet it.
                heads = session.heads()
            if heads is None or heads != getattr(self._waiter, "heads", None):
                self._waiter.heads = heads
                return

    def close(self) -> None:
        with suppress(SealtrailError):  # A log left behind would be replayed over a restored copy.
            self._fold_log("TRUNCATE", 0.001)
        self._turns = Turns(_READERS)  # A forked child lacks the threads that have turns.
        readers, self._readers = self._readers, []
        writer, self._writer = self._writer, None
        for connection in (*readers, writer):  # The last to close removes the log, if it may write.
            if connection:
                connection.close()
