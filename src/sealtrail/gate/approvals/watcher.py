"""One thread for each trail wakes the calls that wait there, however many they are.

It reads only the new records, and takes them as hints. A call that is woken looks at the signed
state itself.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Collection
from itertools import islice
from typing import Protocol

from sealtrail.errors import StorageError
from sealtrail.gate.approvals import states
from sealtrail.gate.no_trail import MemoryTrail
from sealtrail.trail import Trail

_HINTS = ("approval.answer", "approval.claim", "policy.publish", "stop")
_POLL = 0.04  # Seconds between looks at a file, which cannot tell of a change.
_PAUSE = 0.01  # Seconds, at least, between reads of a server that does.
_TICK = 0.1  # Seconds, at most, between looks at whether calls are still wanted.
_IDLE_SHARE = 0.005  # Of a core. With very many calls, those looks are spaced out to keep to it.
_AUDIT_EVERY = 1.0


class Waiting(Protocol):
    trail: Trail

    def wake(self, failure: Exception | None = None) -> None: ...

    def is_wanted(self) -> bool: ...


class Watcher:
    def __init__(self, trail_id: str) -> None:
        self._trail_id = trail_id
        self._reading = threading.Lock()
        self._ids: dict[Waiting, Collection[str]] = {}
        self._by_request: dict[str, set[Waiting]] = {}
        self._size: int | None = None
        self._next_poll = self._next_audit = 0.0
        self._audited = 0

    def _run(self) -> None:
        while trail := self._trail_in_use():
            try:
                self._poll()
                if isinstance(trail, MemoryTrail):  # Only an approver can answer there.
                    time.sleep(_TICK)
                    continue
                with self._reading:
                    if self._ids:
                        self._read(trail)
                if os.path.isabs(self._trail_id):  # `store.wait` would read it after the last call.
                    time.sleep(_POLL)
                else:
                    time.sleep(_PAUSE)
                    trail.store.wait(_TICK)
            except StorageError:  # An outage. The calls go on waiting, until they expire.
                self._size = None  # The trail may come back as another copy, so all look again.
                time.sleep(_TICK)
            except Exception as error:
                for call in self._all():
                    call.wake(error)
                time.sleep(_TICK)

    def _trail_in_use(self) -> Trail | None:
        """That of a call that still waits, as another's may have been closed."""
        with _lock:
            if not self._ids:
                del _watchers[self._trail_id]
            return next((call.trail for call in reversed(self._ids)), None)

    def _read(self, trail: Trail) -> None:
        size = trail.size
        if self._size is None or size < self._size:
            self._wake(self._all())
        elif size > self._size:
            for record in trail.query(kind=_HINTS, start=self._size, end=size):
                request_id = record.meta.get("request")  # With none, it may concern any call.
                with _lock:
                    woken = list(self._by_request.get(request_id, ()) if request_id else self._ids)
                self._wake(woken)
        self._size = size
        self._audit(trail)

    def _audit(self, trail: Trail) -> None:
        """Read one request's row now and then, so that an edit to the state is noticed."""
        if time.monotonic() >= self._next_audit:
            self._next_audit = time.monotonic() + _AUDIT_EVERY
            with _lock:
                self._audited = (self._audited + 1) % (len(self._by_request) or 1)
                chosen = list(islice(self._by_request, self._audited, self._audited + 1))
            with trail.signed_state() as view:
                for request_id in chosen:
                    states.load(view.state, request_id)

    def _poll(self) -> None:
        if time.monotonic() >= self._next_poll:
            began = time.thread_time()
            for call in self._all():
                try:
                    if not call.is_wanted():
                        call.wake()
                except Exception as error:  # It comes from one caller's function.
                    call.wake(error)
            self._next_poll = time.monotonic() + (time.thread_time() - began) / _IDLE_SHARE

    def _all(self) -> list[Waiting]:
        with _lock:
            return list(self._ids)

    def _wake(self, calls: Collection[Waiting]) -> None:
        for call in calls:
            call.wake()

    def _forget(self, call: Waiting) -> None:
        for request_id in self._ids.pop(call, ()):
            self._by_request[request_id].discard(call)
            if not self._by_request[request_id]:
                del self._by_request[request_id]


_lock = threading.Lock()
_watchers: dict[str, Watcher] = {}


def watch(trail_id: str, call: Waiting, request_ids: Collection[str]) -> None:
    """Wake `call` when one of these requests changes. Call it before the commit that files them."""
    with _lock:
        if (watcher := _watchers.get(trail_id)) is None:
            watcher = Watcher(trail_id)
            threading.Thread(target=watcher._run, name="sealtrail-watcher", daemon=True).start()
            _watchers[trail_id] = watcher
        watcher._forget(call)
        watcher._ids[call] = request_ids
        for request_id in request_ids:
            watcher._by_request.setdefault(request_id, set()).add(call)


def unwatch(trail_id: str, call: Waiting) -> None:
    with _lock:
        if watcher := _watchers.get(trail_id):
            watcher._forget(call)
    # The last call lets a read end, or that could open the trail again once it has been closed.
    if watcher and not watcher._ids and watcher._reading.acquire(timeout=_TICK):
        watcher._reading.release()


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    _watchers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
