"""What a fork, and the end of the process, mean for open trails."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, suppress
from typing import Protocol

from sealtrail.errors import SealtrailError
from sealtrail.store import Store
from sealtrail.store.sqlite_file import opening
from sealtrail.trail.commits import CommitQueue


class Writing(Protocol):
    queue: CommitQueue
    store: Store

    def release(self) -> None: ...
    def forget_parent(self) -> None: ...
    def close(self) -> None: ...


_writers: weakref.WeakSet[Writing] = weakref.WeakSet()
_forking = threading.RLock()  # One fork at a time, and no new writer meanwhile.
_held: list[Callable[[], object]] = []  # How to release the locks of the fork under way.
_forked = False
_thread = threading.local()


def register(writer: Writing) -> None:
    with _forking:
        _writers.add(writer)


def seal_if_worker(queue: CommitQueue) -> None:
    """A pool ends its workers by `os._exit` or a signal, so they must leave nothing queued.

    An event loop is not held up: its queue is sealed in the background, or as the loop ends.
    """
    if not _forked:
        processes = sys.modules.get("multiprocessing.process")
        if not (processes and processes.parent_process()):
            return
    asyncio = sys.modules.get("asyncio")
    if not (loop := asyncio and asyncio._get_running_loop()):
        if not queue.in_commit():
            queue.flush()
    elif getattr(_thread, "loop", None) is not loop:
        _thread.loop, _thread.closer = loop, _flush_when_closed()
        with suppress(StopIteration):
            _thread.closer.asend(None).send(None)


async def _flush_when_closed() -> AsyncGenerator[None, None]:
    """A loop has no hook for its end, but it closes the generators that were started on it."""
    try:
        yield
    finally:
        for writer in list(_writers):
            with suppress(SealtrailError):  # They stay queued, and the next call raises.
                writer.queue.flush()


@atexit.register
def _close_all() -> None:
    with ExitStack() as closing:  # One that fails does not keep the others from closing.
        for writer in list(_writers):
            closing.callback(writer.close)


def _before_fork() -> None:
    """No open file may cross a fork: both sides would believe that they hold its locks."""
    _forking.acquire()
    # In the order in which a transaction on several trails takes them.
    for writer in sorted(_writers, key=lambda writer: writer.store.identity):
        writer.queue.alone.acquire()
        _held.append(writer.queue.alone.release)
        writer.release()
    opening.acquire()  # Last, as a commit takes it too.
    _held.append(opening.release)


def _after_fork() -> None:
    while _held:
        _held.pop()()
    _forking.release()


def _in_child() -> None:
    global _forked
    _forked = True
    for writer in _writers:
        writer.forget_parent()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
