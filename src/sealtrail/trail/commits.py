"""Lets concurrent appends share a commit: whoever finds nobody writing writes for all."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from itertools import repeat
from queue import Empty, SimpleQueue
from typing import Any

from sealtrail.errors import BadInput, SealtrailError
from sealtrail.store import ConnectionLost
from sealtrail.trail.record import Draft
from sealtrail.trail.transaction import Transaction

QUEUE_RECORDS = 4096
QUEUE_BYTES = 16 * 1024 * 1024
QUEUE_SECONDS = 0.05


class Job:
    """A transaction whose caller waits for it."""

    __slots__ = ("_bell", "context", "done", "drafts", "error", "result", "work")

    def __init__(self, work: Callable[[Transaction], Any]) -> None:
        self.work = work
        self.context = copy_context()
        """The caller's, with its run and the secrets to conceal: another thread may do the work."""
        self.done = False
        self.result: Any = None
        self.error: Exception | None = None
        self.drafts: list[Draft] = []
        self._bell: SimpleQueue[None] = SimpleQueue()

    def doze(self) -> bool:
        """Whether it was woken in time. Only speed depends on that, so it may never happen."""
        with suppress(Empty):
            self._bell.get(timeout=1)
            return True
        return False

    def wake(self) -> None:
        self._bell.put(None)


Item = Draft | Job


class CommitQueue:
    """`commit` seals a list of items, removing from it those whose fate it has settled.

    Ctrl-C can strike between any two calls, so all that matters rests on one built-in lock.
    """

    def __init__(self, commit: Callable[[list[Item]], None]) -> None:
        self._commit = commit
        self.reset()

    def reset(self) -> None:
        """Start empty, as a forked child must: what was queued is its parent's to seal."""
        self.alone = threading.RLock()
        """Held by the one thread that uses the store's writing side."""
        self._waiting: deque[Item] = deque()
        self._taken: list[Item] = []
        self._dozing: deque[Job] = deque()
        self._bytes = 0
        self._commits = 0
        self._failed = False
        self._leader: int | None = None
        self._timer: threading.Thread | None = None
        self._starting = threading.Lock()
        self._hurry: SimpleQueue[None] = SimpleQueue()

    def __bool__(self) -> bool:
        return bool(self._waiting or self._taken)

    def run(self, job: Job) -> Any:
        """Return once `job`, and all that was queued before it, is on disk."""
        self._refuse_reentry()
        try:
            self._waiting.append(job)
            # The lock is unfair: a thread that waits on it may miss many commits after its own.
            while self._leader is not None and not job.done:
                self._dozing.append(job)
                if self._leader is None or job.done or not job.doze():
                    break
            if not job.done:
                with self.alone:
                    if not job.done:
                        self._lead()
        finally:
            job.done = True  # If the caller was interrupted, nobody else starts its work.
        if job.error:
            raise job.error
        return job.result

    def put(self, draft: Draft) -> None:
        """Queue a record. Raises, without queueing it, while earlier ones cannot be written."""
        if self._failed or len(self._waiting) >= QUEUE_RECORDS or self._bytes >= QUEUE_BYTES:
            self.flush()
        self._waiting.append(draft)
        self._bytes += len(draft.body)
        if self._timer is None:
            self._start_timer()

    def flush(self) -> None:
        if self:
            self._refuse_reentry()
            with self.alone:
                if self:
                    self._lead()

    def stop_timer(self) -> None:
        if (timer := self._timer) and timer is not threading.current_thread():
            self._hurry.put(None)
            timer.join()

    def take_waiting(self) -> None:
        """Add all that waits to the list that is being committed."""
        self._bytes = 0
        # One call, so that no item is ever in both or in neither.
        self._taken.extend(map(deque.popleft, repeat(self._waiting, len(self._waiting))))

    def _refuse_reentry(self) -> None:
        if self._leader == threading.get_ident():
            raise BadInput("The trail cannot be used from inside one of its own commits.")

    def _lead(self) -> None:
        try:
            self._leader = threading.get_ident()
            self._commits += 1
            self.take_waiting()
            self._commit(self._taken)
            self._failed = False
        except Exception as error:
            if isinstance(error, ConnectionLost):  # Or each would wait as long all over again.
                self.take_waiting()
            for item in self._taken:
                if isinstance(item, Job) and not item.done:
                    item.error, item.done = error, True
            # Queued records stay, for the next attempt.
            self._taken = [item for item in self._taken if isinstance(item, Draft)]
            self._failed = bool(self._taken)
            raise
        finally:
            self._leader = None
            while self._dozing:  # Wake those that are done, and one to lead the next commit.
                job = self._dozing.popleft()
                job.wake()
                if not job.done:
                    break

    def _start_timer(self) -> None:
        with self._starting, suppress(RuntimeError):  # No thread starts during shutdown.
            if self._timer is None:
                # Not a daemon, so that even a worker process that skips `atexit` waits for it.
                timer = threading.Thread(target=self._seal_soon, name="sealtrail", daemon=False)
                timer.start()
                self._timer = timer
            return
        self.flush()

    def _seal_soon(self) -> None:
        try:
            # While callers commit anyway, the queue goes with theirs and needs none of its own.
            seen = None
            while seen != self._commits:
                seen = self._commits
                with suppress(Empty):
                    self._hurry.get(timeout=QUEUE_SECONDS)
                    break
                if not self:
                    break
            self.flush()
        except SealtrailError:
            pass  # The next call tries again, and raises in its caller.
        finally:
            with self._starting:
                self._timer = None
        if self and not self._failed:
            self._start_timer()
