"""Lets a repeat wait for the result of a first call that is under way in this process."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from time import monotonic

from sealtrail.gate.steps import Blocking, Signal, Steps, Wait, give

_LOOK_EVERY = 0.25
_under_way: dict[Hashable, Turn] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_under_way.clear)


class Turn:
    """`task` is the caller's async task, if it has one."""

    def __init__(self, task: object) -> None:
        self._thread, self._task = threading.get_ident(), task
        self._keys: list[Hashable] = []
        self._over = Signal()

    def take(self, key: Hashable, seconds: float, gives_up: Callable[[], object]) -> Steps[None]:
        """Wait until no other call has `key`, or until waiting is of no use."""
        deadline = monotonic() + seconds
        while (first := _under_way.setdefault(key, self)) is not self:
            # Nobody can wait for a call that their own waiting holds up.
            if first._thread == self._thread and self._task in (None, first._task):
                return
            if monotonic() > deadline or (yield Blocking(gives_up)):
                return
            yield Wait(first._over, _LOOK_EVERY)
        self._keys.append(key)

    def end(self) -> None:
        for key in self._keys:
            if _under_way.get(key) is self:
                del _under_way[key]
        give(self._over)
