"""A trail in one schema of a PostgreSQL database, which any number of machines may share."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice

from sealtrail.errors import NoTrail, SealtrailError, StorageError, Tampered
from sealtrail.store import postgres_schema as schema
from sealtrail.store.base import ConnectionLost, Pause, Store, Turns
from sealtrail.store.postgres_address import parse
from sealtrail.store.postgres_link import Link, LockTimeout, Statement
from sealtrail.store.postgres_listener import Listener
from sealtrail.store.postgres_session import HEADS, PostgresSession
from sealtrail.store.session import Session

_READERS = 8
_RETRY_SECONDS = 0.1
# Set in each transaction, as a pooler may give every one another session. Every query is written
# for an index, and is to use it even when the statistics still say that the table is empty.
# A session that waits for a lock does not notice that its client left, so it must give up itself.
_SETTINGS = """
SELECT pg_catalog.set_config('search_path', ?, true),
    pg_catalog.set_config('lock_timeout', ?, true),
    pg_catalog.set_config('row_security', 'off', true),
    pg_catalog.set_config('enable_seqscan', 'off', true),
    pg_catalog.set_config('max_parallel_workers_per_gather', '0', true),
    pg_catalog.set_config('jit', 'off', true)
"""
_WRITER_SETTINGS = f"""{_SETTINGS},
    pg_catalog.set_config('idle_in_transaction_session_timeout', ?, true),
    pg_catalog.set_config('statement_timeout', '0', true),
    CASE pg_catalog.current_setting('synchronous_commit')
        WHEN 'off' THEN pg_catalog.set_config('synchronous_commit', 'on', true) END
"""
_CLOCK = "(pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) * 1e6)::bigint"
_READER_SETTINGS = f"{_SETTINGS}, {_CLOCK}"
_HEADS = Statement(HEADS, frequent=True)
# What a commit is likely to ask for, if others have written since this process last did.
_CATCH_UP = f"""
SELECT NULL::bigint, signer, note, NULL::bytea FROM ({HEADS}) AS heads
UNION ALL (SELECT idx, NULL, NULL, leaf FROM records WHERE idx >= ? ORDER BY idx LIMIT 128)
UNION ALL SELECT NULL, path, NULL, node FROM state WHERE path = ANY (string_to_array(?, ' '))
"""
_ALONE_AFTER = 64  # Commits in a row with no other writer's between.
_MAX_CATCH_UP_PATHS = 16
_FITNESS = """
SELECT current_setting('fsync') = 'on', current_setting('transaction_read_only') = 'off'
    AND has_table_privilege('records', 'INSERT') AND has_table_privilege('head', 'UPDATE')
"""
# The server's own timeout does not run while it waits for the rest of a statement.
_EVICT = """
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND database = datid AND datname = current_database()
    AND (classid::bigint, objid::bigint, objsubid) = (?, ?, 2) AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - make_interval(secs => ?)
"""


class PostgresStore(Store):
    patience = 15.0
    """A writer may stall for a third of this, and the server be silent for two thirds."""

    def __init__(self, url: str) -> None:
        self._address = parse(url)
        self.location = self._address.shown
        self.identity = self._address.identity
        lock = f"SELECT {_CLOCK} FROM pg_catalog.pg_advisory_xact_lock{self._address.lock}"
        self._lock = Statement(lock, frequent=True)
        self._notify = Statement(
            f"SELECT pg_notify('{self._address.schema}', '')"
            f" WHERE NOT pg_try_advisory_xact_lock{self._address.listening_lock}",
            frequent=True,
        )
        self._reached = False
        self._writers: list[Link] = []  # One at most.
        self._readers: list[Link] = []
        self._turns = Turns(_READERS)
        self._listener = Listener(self._connect)
        self._last_size = 2**62  # Nothing to catch up from yet.
        self._last_paths = ""
        self._in_a_row = 0

    @property
    def passwords(self) -> tuple[str, ...]:  # type: ignore[override]
        """Not an attribute, which a debugger or an error report would show."""
        options = self._address.options
        given = options.get("password") or os.environ.get("PGPASSWORD"), options.get("sslpassword")
        return tuple(filter(None, given))

    def _connect(self) -> Link:
        link = Link(self._address, self.patience)
        self._reached = True
        return link

    def _take(self, idle: list[Link]) -> Link:
        """A connection for the caller alone, who puts it back only after a clean end."""
        with suppress(IndexError):
            while not (link := idle.pop()).usable():
                link.close()
            link.patience = self.patience
            return link
        return self._connect()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        self._listener.mark()
        turns = self._turns
        had_turn = turns.take()
        try:
            session = self._begin_reading()
            try:
                yield session
            finally:
                self._end_reading(session)
        finally:
            turns.give_back(had_turn)

    def _begin_reading(self) -> PostgresSession:
        deadline = time.monotonic() + self.patience
        while True:
            try:
                return self._snapshot()
            except ConnectionLost:
                _close_all(self._readers)  # They may be as dead, and each take as long to show it.
                # A server that has never answered is more likely mistyped than restarting.
                if not self._reached or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _snapshot(self) -> PostgresSession:
        link = self._take(self._readers)
        settings = [schema.search_path(link), _milliseconds(self.patience / 2)]
        begin = (
            Statement("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", frequent=True),
            Statement(_READER_SETTINGS, settings, frequent=True),
        )
        try:
            _, [(*_, clock)], heads = link.run(*begin, _HEADS)
            session = PostgresSession(link, clock)
            session.known_heads = heads
            if not session.known_heads:  # The tables may be newer than the snapshot.
                schema.require_trail(link)
            return session
        except Tampered as error:
            damage = error
        except BaseException:
            link.close()
            raise
        with closing(self._connect()) as link:
            link.run(*begin)
            schema.require_trail(link)
            if faults := schema.faults(link):
                raise self._altered(faults)
            with suppress(Tampered):  # Nothing is amiss, so the trail was made just now.
                link.run(_HEADS)
                raise NoTrail(f"There was no trail at {self.location} a moment ago. Try again.")
        raise damage

    def _end_reading(self, session: PostgresSession) -> None:
        with suppress(SealtrailError):  # What was read stands.
            session.run(Statement("ROLLBACK", frequent=True))
            if len(self._readers) < _READERS:
                return self._readers.append(session.link)
        return session.link.close()

    @contextmanager
    def writing(self) -> Iterator[Session]:
        link = self._take(self._writers)
        try:
            session = self._begin_writing(link)
            yield session
            session.run(self._notify, Statement("COMMIT", frequent=True))
        except BaseException as error:
            link.close()  # That rolls back, in whatever state the connection is.
            if isinstance(error, LockTimeout):
                self._evict()
            raise
        link.checked = True
        self._writers.append(link)
        if session.size is not None:
            self._in_a_row = self._in_a_row + 1 if session.first == self._last_size else 0
            self._last_size = session.size
            self._last_paths = " ".join(islice(session.used_paths, _MAX_CATCH_UP_PATHS))

    def _begin_writing(self, link: Link) -> PostgresSession:
        stall = _milliseconds(self.patience / 3)
        begin = (
            # At this level, each statement after the lock sees the commit before it.
            Statement("BEGIN ISOLATION LEVEL READ COMMITTED", frequent=True),
            Statement(_WRITER_SETTINGS, [schema.search_path(link), stall, stall], frequent=True),
            self._lock,
        )
        if not link.checked:
            *_, [(clock,)] = link.run(*begin)
            session = PostgresSession(link, clock)
            session.fresh = self._prepare(link)
            return session
        if self._in_a_row >= _ALONE_AFTER:
            *_, [(clock,)], heads = link.run(*begin, _HEADS)
            session = PostgresSession(link, clock)
            session.known_heads = heads
            return session
        catch_up = Statement(_CATCH_UP, [self._last_size, self._last_paths], frequent=True)
        *_, [(clock,)], news = link.run(*begin, catch_up)
        session = PostgresSession(link, clock)
        session.known_heads = []
        for index, name, note, value in news:
            if index is not None:
                session.known_leaves[index] = value
            elif value is not None:
                session.known_state[name] = value
            else:
                session.known_heads.append((name, note))
        return session

    def _prepare(self, link: Link) -> bool:
        """Create the tables and return true, or check those that are there."""
        vacancy = None
        try:
            schema.require_trail(link)
        except NoTrail as error:
            if error.foreign:
                raise
            vacancy = error
        if vacancy:
            schema.create(link, with_schema=not vacancy.occupied)
        elif faults := schema.faults(link):
            raise self._altered(faults)
        [[(syncs, may_write)]] = link.run(Statement(_FITNESS))
        if not may_write:
            raise StorageError(
                f"{self.location} is read-only for this role, or is a standby. Use the primary"
                " server, and grant the role what docs/postgres.md lists."
            )
        schema.allow_publication(link)
        if not syncs:
            logging.getLogger("sealtrail").warning(
                "%s runs with fsync = off: a power cut there can lose sealed records.",
                self.location,
            )
        return bool(vacancy)

    def _evict(self) -> None:
        """End the session of a writer that holds the lock and has stopped, if this role may."""
        with suppress(SealtrailError), closing(self._connect()) as link:
            link.run(Statement(_EVICT, [*self._address.lock, self.patience / 3]))

    def audit(self) -> list[str]:
        with self.reading() as session:
            assert isinstance(session, PostgresSession)
            return schema.faults(session.link) or schema.index_faults(session.link)

    def settle(self, pause: Pause, *, last: bool = False) -> None:
        """A commit leaves nothing to do."""

    def scrub(self, pause: Pause) -> None:
        with closing(self._connect()) as link:
            schema.vacuum(link)

    def wait(self, timeout: float) -> None:
        self._listener.wait(timeout)

    def close(self) -> None:
        # New ones, as a forked child must not inherit locks that other threads hold.
        listener, self._listener = self._listener, Listener(self._connect)
        self._turns = Turns(_READERS)
        _close_all(self._readers)
        _close_all(self._writers)
        listener.close()


def _close_all(idle: list[Link]) -> None:
    with suppress(IndexError):  # Other threads take from it too.
        while True:
            idle.pop().close()


def _milliseconds(seconds: float) -> str:
    return f"{max(seconds * 1000, 1):.0f}"
