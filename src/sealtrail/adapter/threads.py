"""Keeps threads that a `with` block starts inside the block.

Python gives a new thread an empty context, so a call made there would meet no gate.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Thread
from typing import Any

from sealtrail.adapter.patching import Original, Patches
from sealtrail.errors import MissingExtra
from sealtrail.gate.context import OUTSIDE, Context, current_context

_patches = Patches(MissingExtra)
follow_threads = _patches.install


def _followed() -> Context | None:
    context = current_context()
    return context if context and any(r.follows_threads for r in context.governed_runs) else None


def _run_in(context: Context, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with context.entered():
        return work(*args, **kwargs)


@_patches.wrap(Thread, "start")
def _start(original: Original, thread: Thread, /) -> None:
    if context := _followed():
        vars(thread)["run"] = partial(_run_in, context, thread.run)
    original(thread)


@_patches.wrap(ThreadPoolExecutor, "submit")
def _submit(original: Original, pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (context := _followed()):
        return original(pool, work, *args, **kwargs)
    with OUTSIDE.entered():  # The pool may start a thread now, which will also serve other callers.
        return original(pool, partial(_run_in, context, work), *args, **kwargs)
