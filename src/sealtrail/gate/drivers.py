"""The two ways to see an admission through: blocking a thread, or awaiting."""

from __future__ import annotations

import asyncio
import contextvars
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from typing import TypeVar

from sealtrail.gate.admission import Steps
from sealtrail.gate.permit import Permit

T = TypeVar("T")


@cache
def workers() -> ThreadPoolExecutor:
    """Threads for commits. The loop's own pool may be full of crews that wait for approval."""
    return ThreadPoolExecutor(32, "sealtrail-gate")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=workers.cache_clear)


def block(steps: Steps) -> Permit:
    with closing(steps):
        while not isinstance(outcome := _step(steps), Permit):
            time.sleep(outcome)
    return outcome


async def run(steps: Steps) -> Permit:
    variables = contextvars.copy_context()
    while True:
        step = workers().submit(variables.run, _step, steps)
        try:
            if isinstance(outcome := await asyncio.wrap_future(step), Permit):
                return outcome
            await asyncio.sleep(outcome)
        except asyncio.CancelledError as error:
            # In a copy of the context, which the step under way may still be in.
            abandoned = workers().submit(variables.copy().run, _abandon, steps, step, error)
            await asyncio.shield(asyncio.wrap_future(abandoned))
            raise


async def aside(work: Callable[..., T], *args: object) -> T:
    """Do what waits for the disk off the event loop, to its end even if the caller is cancelled."""
    future = asyncio.wrap_future(workers().submit(contextvars.copy_context().run, work, *args))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.shield(future)
        raise


def _step(steps: Steps) -> float | Permit:
    try:
        return next(steps)
    except StopIteration as end:
        permit: Permit = end.value
        return permit


def _abandon(steps: Steps, step: Future[float | Permit], error: BaseException) -> None:
    """The step under way may yet seal a start, for a body that will now never run."""
    with suppress(Exception):
        if not step.cancel() and isinstance(outcome := step.result(), Permit):
            outcome.fail(error)
    steps.close()
