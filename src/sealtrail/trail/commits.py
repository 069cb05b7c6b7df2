"""Lets concurrent appends share a commit: whoever finds nobody writing writes for all.

A thread that waits for its transaction may lead a commit. Queued records and async tasks have no
thread to lend, so one background thread leads for them, and lives while there is such work.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from queue import Empty, SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING

from sealtrail.errors import BadInput, SealtrailError
from sealtrail.store import ConnectionLost
from sealtrail.trail.jobs import Job, TaskJob, ThreadJob, wake_tasks
from sealtrail.trail.record import Draft

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

QUEUE_RECORDS = 4096
QUEUE_BYTES = 16 * 1024 * 1024
QUEUE_SECONDS = 0.05
_BULK_RECORDS = 1024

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
        self._dozing: deque[ThreadJob] = deque()
        self._woken: ThreadJob | None = None
        self._woken_at = 0.0
        self._tasks: deque[TaskJob] = deque()
        self._gathering: AbstractEventLoop | None = None
        self._bytes = 0
        self._commits = 0
        self._failed = False
        self._leader: int | None = None
        self._claimed = False
        """A thread is about to lead a commit, or has yet to wake the others after one."""
        self._background: threading.Thread | None = None
        self._starting = threading.Lock()
        self._hurry: SimpleQueue[bool] = SimpleQueue()
        """Has the background thread commit now. False also ends it."""

    def __bool__(self) -> bool:
        return bool(self._waiting or self._taken)

    def run(self, job: ThreadJob) -> None:
        """Return once `job`, and all that was queued before it, is on disk."""
        self._refuse_reentry()
        try:
            self._waiting.append(job)
            # The lock is unfair: a thread that waits on it may miss many commits after its own.
            while self._is_busy_for(job):
                job.bell = SimpleQueue()
                self._dozing.append(job)
                if not (self._is_busy_for(job) and job.doze()):
                    break
            if not job.done:
                self._lead_for(job)
        finally:
            job.withdrawn = True  # If the caller was interrupted, nobody else starts its work.
            if self._woken is job:
                self._wake_next(together=monotonic() - self._woken_at > sys.getswitchinterval())

    def _is_busy_for(self, job: ThreadJob) -> bool:
        """Whether another thread will either commit `job` or wake it."""
        woken = self._woken
        return bool(self._claimed or self._leader or (woken and woken is not job)) and not job.done

    def submit(self, job: TaskJob, loop: AbstractEventLoop) -> None:
        """Have `job` committed in the background, with those of every task that is ready now."""
        job.future = loop.create_future()
        self._tasks.append(job)
        self._waiting.append(job)
        if self._gathering is not loop:
            self._gathering = loop
            loop.call_soon(self._commit_for_tasks)

    def _commit_for_tasks(self) -> None:
        self._gathering = None
        self._hurry.put(True)
        if self._background is None:
            with suppress(SealtrailError):  # Each task has it from its job.
                self._start_background()

    def put(self, draft: Draft) -> None:
        """Queue a record. Raises, without queueing it, while earlier ones cannot be written."""
        waiting = len(self._waiting)
        if self._failed or waiting >= QUEUE_RECORDS or self._bytes >= QUEUE_BYTES:
            self.flush()
        elif waiting == _BULK_RECORDS:  # The database then works while the caller goes on.
            self._hurry.put(True)
        self._waiting.append(draft)
        self._bytes += len(draft.body)
        if self._background is None:
            self._start_background()

    def flush(self) -> None:
        if self._waiting or self._taken:
            self._refuse_reentry()
            self._lead_for(None)

    def stop_background(self) -> None:
        if (thread := self._background) and thread is not threading.current_thread():
            self._hurry.put(False)
            thread.join()

    def take_waiting(self) -> None:
        """Add all that waits to the list that is being committed."""
        self._bytes = 0
        # One call, so that no item is ever in both or in neither.
        self._taken.extend(map(deque.popleft, repeat(self._waiting, len(self._waiting))))

    def in_commit(self) -> bool:
        return self._leader == threading.get_ident()

    def _refuse_reentry(self) -> None:
        if self.in_commit():
            raise BadInput("The trail cannot be used from inside one of its own commits.")

    def _lead_for(self, job: ThreadJob | None) -> None:
        """Lead a commit, unless another has meanwhile sealed `job`, or without one the queue."""
        try:
            self._claimed = True
            with self.alone:
                if not job.done if job else self:
                    self._lead()
        finally:
            # Only now, or those that are woken could come back while the lock is still held.
            self._claimed = False
            if self._dozing or self._woken:
                self._wake_next()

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
            if self._tasks:
                self._wake_tasks()

    def _wake_next(self, *, together: bool = False) -> None:
        """Wake one thread, which wakes the next. The first that is not done leads a commit.

        Woken together, they would fight for the interpreter, and commits would be half as full.
        But beside a thread that computes, each in turn would wait a whole switch interval for it.
        Once one has, the rest that are done are woken `together`.
        """
        self._woken, self._woken_at = None, monotonic()
        with suppress(IndexError):
            while self._dozing:
                job = self._woken = self._dozing.popleft()
                job.bell.put(None)
                if not (job.withdrawn or (together and job.done)):
                    return
                self._woken = None

    def _wake_tasks(self) -> None:
        jobs = [self._tasks.popleft() for _ in range(len(self._tasks))]
        done = [job for job in jobs if job.done]
        self._tasks.extend([job for job in jobs if not job.done])
        wake_tasks(done)

    def _start_background(self) -> None:
        with self._starting, suppress(RuntimeError):  # No thread starts during shutdown.
            if self._background is None:
                # Not a daemon, so that even a worker process that skips `atexit` waits for it.
                thread = threading.Thread(target=self._serve, name="sealtrail", daemon=False)
                thread.start()
                self._background = thread
            return
        self.flush()

    def _serve(self) -> None:
        try:
            while self._take_turn():
                pass
        finally:
            with self._starting:
                self._background = None
            # Also after an error that ends this thread, or the tasks would wait for ever.
            if self._tasks or (self and not self._failed):
                self._start_background()

    def _take_turn(self) -> bool:
        """Wait for a reason to commit, and commit. False if the thread is no longer needed."""
        commits = self._commits
        try:
            go_on = self._hurry.get(timeout=QUEUE_SECONDS)
        except Empty:
            # While callers commit anyway, the queue goes with theirs and needs none of its own.
            if commits != self._commits and self and not self._tasks:
                return True
            go_on = False
        try:
            self.flush()
        except SealtrailError:
            return False  # The next call tries again, and raises in its caller.
        if self._tasks:  # In case Ctrl-C struck the thread that committed for them.
            with self.alone:
                self._wake_tasks()
        # Or a daemon thread's event loop would keep the process from ending.
        return go_on and threading.main_thread().is_alive()
