"""Lets a repeat wait for the result of a first call that is under way in this process."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from time import monotonic
from typing import NamedTuple

from sealtrail.gate.steps import Blocking, Signal, Steps, Wait, give

_LOOK_EVERY = 0.25
_under_way: dict[Hashable, _Caller] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_under_way.clear)


class _Caller(NamedTuple):
    thread: int
    task: object
    done: Signal


class Turn:
    """It ends with its call, or when that is dropped. `task` is the caller's async task, if any."""

    _keys: tuple[Hashable, ...] = ()

    def __init__(self, task: object) -> None:
        self._caller = _Caller(threading.get_ident(), task, Signal())

    def take(self, key: Hashable, seconds: float, gives_up: Callable[[], object]) -> Steps[None]:
        """Wait until no other call has `key`, or until waiting is of no use."""
        caller, deadline = self._caller, monotonic() + seconds
        self._keys += (key,)
        while (first := _under_way.setdefault(key, caller)) is not caller:
            # Nobody can wait for a call that their own waiting holds up.
            if first.thread == caller.thread and caller.task in (None, first.task):
                return
            if monotonic() > deadline or (yield Blocking(gives_up)):
                return
            yield Wait(first.done, _LOOK_EVERY)

    def end(self) -> None:
        if keys := self._keys:
            for key in keys:
                if _under_way.get(key) is self._caller:
                    del _under_way[key]
            give(self._caller.done)
            self._keys = ()

    def __del__(self) -> None:  # A generator that nobody reads never ends.
        self.end()
