"""A transaction whose caller waits for it: a thread, or an async task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from sealtrail.trail.record import Draft
from sealtrail.trail.transaction import Transaction

if TYPE_CHECKING:
    from asyncio import Future


class Job:
    __slots__ = ("context", "done", "drafts", "error", "result", "started", "withdrawn", "work")

    def __init__(self, work: Callable[[Transaction], Any]) -> None:
        self.work = work
        self.context = copy_context()
        """The caller's, with its run and the secrets to conceal: another thread may do the work."""
        self.started = self.withdrawn = self.done = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.drafts: Sequence[Draft] = ()

    # `start` and `withdraw` each set their own flag before they read the other's. So they need no
    # lock: it cannot be that the work runs and `withdraw` says that it will not.

    def start(self) -> bool:
        """Whether the work is to run."""
        self.started = True
        if self.withdrawn:
            self.error = InterruptedError("The transaction was withdrawn.")
        return not self.withdrawn

    def withdraw(self) -> bool:
        """Keep the work from starting. False if that may be too late."""
        self.withdrawn = True
        return not self.started


class ThreadJob(Job):
    __slots__ = ("bell",)

    bell: SimpleQueue[None]
    """Set before it dozes."""

    def doze(self) -> bool:
        """Whether it was woken in time. Only speed depends on that, so it may never happen."""
        try:
            self.bell.get(timeout=1)
        except Empty:
            return False
        return True


class TaskJob(Job):
    __slots__ = ("future",)

    future: Future[None]
    """Finished once the job is done."""

    def start(self) -> bool:
        if self.future.get_loop().is_closed():  # Its task will never act on the result.
            self.withdrawn = True
        return Job.start(self)


def wake_tasks(jobs: list[TaskJob]) -> None:
    """From any thread, with one call to each event loop."""
    by_loop: dict[Any, list[TaskJob]] = {}
    for job in jobs:
        by_loop.setdefault(job.future.get_loop(), []).append(job)
    for loop, its_jobs in by_loop.items():
        try:
            loop.call_soon_threadsafe(_finish, its_jobs)
        except RuntimeError:  # The loop is closed, so nobody waits.
            continue


def _finish(jobs: list[TaskJob]) -> None:
    for job in jobs:
        if not job.future.done():
            job.future.set_result(None)
