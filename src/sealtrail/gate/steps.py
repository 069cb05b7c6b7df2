"""Code that waits, written once for callers that block and callers that await.

Such code is a generator. It yields what it needs done, and is sent the result.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import os
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any, TypeVar

from sealtrail.trail import Trail, Transaction

T = TypeVar("T")
Signal = concurrent.futures.Future[None]


class Commit:
    """Run `work` as a transaction."""

    __slots__ = ("_trail", "_work", "sealed")

    def __init__(self, trail: Trail, work: Callable[[Transaction], Any]) -> None:
        self._trail, self._work = trail, work
        self.sealed = False  # Set if it was committed although its task was cancelled.

    def run(self) -> Any:
        return self._trail.transact(self._work)

    def arun(self) -> Any:
        return self._trail.atransact(self._work, self._note_sealed)

    def _note_sealed(self, _: object) -> None:
        self.sealed = True


class Wait:
    """Wait for `signal`, for at most so many seconds."""

    def __init__(self, signal: Signal, seconds: float) -> None:
        self._signal, self._seconds = signal, max(seconds, 0)

    def run(self) -> None:
        # A Ctrl-C that comes just before a wait begins is seen only when that wait ends.
        step = 0.5 if threading.current_thread() is threading.main_thread() else self._seconds
        end = monotonic() + self._seconds
        while not self._signal.done() and (left := end - monotonic()) > 0:
            with suppress(concurrent.futures.TimeoutError):
                self._signal.result(min(left, step))

    async def arun(self) -> None:
        await asyncio.wait([asyncio.wrap_future(self._signal)], timeout=self._seconds)


class Blocking:
    """Call a function that may wait for the disk."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.run = work

    def arun(self) -> Any:
        return in_thread(self.run)


Steps = Generator[Commit | Wait | Blocking, Any, T]


def give(signal: Signal) -> None:
    with suppress(concurrent.futures.InvalidStateError):  # It was given before.
        signal.set_result(None)


def block(steps: Steps[T]) -> T:
    advance, given = steps.send, None
    try:
        while True:
            step = advance(given)
            try:
                advance, given = steps.send, step.run()
            except BaseException as error:
                advance, given = steps.throw, error
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        given = None  # An error would keep this frame, and the frame that error.


async def await_steps(steps: Steps[T]) -> T:
    advance, given = steps.send, None
    try:
        while True:
            step = advance(given)
            try:
                advance, given = steps.send, await step.arun()
            except BaseException as error:
                advance, given = steps.throw, error
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        given = None


@cache
def _threads() -> concurrent.futures.ThreadPoolExecutor:
    """Not the loop's own pool, which may be full of crews that wait for approval."""
    return concurrent.futures.ThreadPoolExecutor(32, "sealtrail-gate")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)


async def in_thread(work: Callable[..., T], *args: object) -> T:
    """Do what waits for the disk off the event loop, to its end even if the caller is cancelled."""
    future = asyncio.wrap_future(_threads().submit(contextvars.copy_context().run, work, *args))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.shield(future)
        raise
