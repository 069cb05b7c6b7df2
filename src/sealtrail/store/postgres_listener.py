"""Wakes the threads that wait for a trail to grow, over one connection that LISTENs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from sealtrail.errors import SealtrailError
from sealtrail.store.postgres_link import Link, Statement

_POLL_SECONDS = 0.05  # Where nothing can be heard: behind a pooler, or on a standby.
_RECHECK_SECONDS = 1.0  # In case the connection died without a word.
_LINGER_SECONDS = 3.0  # An unread listener would keep the server from emptying its queue.
_RETRY_SECONDS = 5.0


class Listener:
    def __init__(self, connect: Callable[[], Link]) -> None:
        self._connect = connect
        self._news = threading.Condition()
        self._heard = 0
        self._listening = False
        self._wanted_until = 0.0
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._reader = threading.local()

    def mark(self) -> None:
        """This thread is about to read. Its next wait ends at once for any later commit."""
        self._reader.heard = self._heard

    def wait(self, timeout: float) -> None:
        with self._news:
            self._wanted_until = time.monotonic() + _LINGER_SECONDS
            if not (self._thread and self._thread.is_alive()):
                thread = threading.Thread(target=self._run, name="sealtrail", daemon=True)
                thread.start()
                self._thread = thread  # Only now may `close`, on another thread, join it.
            if getattr(self._reader, "heard", self._heard) == self._heard:
                self._news.wait(
                    min(timeout, _RECHECK_SECONDS if self._listening else _POLL_SECONDS)
                )
            self.mark()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        with suppress(SealtrailError), closing(self._connect()) as link:
            if link.direct:
                return self._listen(link)
        self._closed.wait(_RETRY_SECONDS)
        return None

    def _listen(self, link: Link) -> None:
        # Writers notify only while this lock is held, as a NOTIFY queues up all the commits on
        # the server that make one. It is granted once a commit that did not see it has ended.
        lock = "SELECT pg_catalog.pg_advisory_lock_shared({}, {})"
        link.run(Statement(f'LISTEN "{link.address.schema}"'))
        link.run(Statement(lock.format(*link.address.listening_lock)))
        try:
            self._wake(listening=True)
            while time.monotonic() < self._wanted_until and not self._closed.is_set():
                if link.notified(_POLL_SECONDS):
                    self._wake(listening=True)
        finally:
            self._wake(listening=False)

    def _wake(self, *, listening: bool) -> None:
        with self._news:
            self._listening = listening
            self._heard += 1
            self._news.notify_all()
