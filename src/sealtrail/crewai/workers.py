"""Threads for work that may wait for a person.

CrewAI runs blocking work on the event loop's default pool, which has a handful of threads.
A handful of calls waiting for approval there would stall every other run on that loop.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import ModuleType
from typing import Any

from sealtrail.crewai.names import marks_on
from sealtrail.gate.base import BaseGate


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=4096, thread_name_prefix="sealtrail-crewai")


if hasattr(os, "register_at_fork"):  # A child would wait for threads that only its parent has.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def may_wait(gates: Iterable[BaseGate], tools_and_tasks: Iterable[Any]) -> bool:
    return any(gate.may_ask for gate in gates) or any(
        marks_on(each).need_approval for each in tools_and_tasks
    )


def own_asyncio(module: ModuleType) -> ModuleType:
    """Give `module` an `asyncio` whose `to_thread` can be wrapped for that module alone."""
    stand_in = ModuleType("asyncio")
    vars(stand_in).update(__getattr__=partial(getattr, asyncio), to_thread=asyncio.to_thread)
    vars(module)["asyncio"] = stand_in
    return stand_in


async def in_own_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    work = partial(contextvars.copy_context().run, function, *args, **kwargs)
    return await asyncio.get_running_loop().run_in_executor(_pool(), work)
