"""What a gate with no trail keeps in memory, so that it decides by the same code as any other."""

from __future__ import annotations

import hmac
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import time_ns
from typing import Any, TypeVar

import msgspec

from sealtrail.capture import Capture
from sealtrail.trail import Draft, Record, State, Trail
from sealtrail.trail.reading import StateView

T = TypeVar("T")
_READ_AGAIN = ("approval.request", "approval.answer", "tool.end", "task.end", "once.result")


class MemoryState(State):
    def __init__(self) -> None:
        self._tables: dict[str, dict[str, Any]] = {}

    def get(self, table: str, key: str, default: Any = None) -> Any:
        return self._tables.get(table, {}).get(key, default)

    def items(self, table: str) -> Iterator[tuple[str, Any]]:
        return iter(self._tables.get(table, {}).items())

    def put(self, table: str, key: str, value: Any) -> None:
        self._tables.setdefault(table, {})[key] = value

    def delete(self, table: str, key: str) -> None:
        self._tables.get(table, {}).pop(key, None)


class MemoryTrail(Trail):
    """Stands in for a trail, and for its transactions and snapshots too."""

    origin, session = "", None

    def __init__(self) -> None:
        self.location, self.capture = "no trail", Capture()
        self.state, self.now = MemoryState(), 0
        self._records: dict[int, Record] = {}
        self._size = 0
        self._lock = threading.RLock()
        self._secret = os.urandom(32)

    @property
    def current_run(self) -> None:
        return None

    @property
    def size(self) -> int:
        return self._size

    def query(self, *args: Any, **filters: Any) -> Iterator[Record]:
        return iter(())

    def queue(self, draft: Draft) -> None:
        pass

    def keyed_digest(self, data: bytes) -> str:
        return hmac.digest(self._secret, data, "sha256").hex()

    def transact(self, work: Callable[[Any], T]) -> T:
        with self.snapshot():
            return work(self)

    async def atransact(self, work: Callable[[Any], T], if_cancelled: object = None) -> T:
        return self.transact(work)

    @contextmanager
    def snapshot(self, *, flush: bool = True) -> Iterator[Any]:
        with self._lock:
            self.now = time_ns() // 1000
            yield self

    @contextmanager
    def signed_state(self, *, flush: bool = True) -> Iterator[StateView]:
        with self.snapshot():
            yield StateView(self.state, self.now, self._size)

    def append(self, d: Draft) -> int:
        index, self._size = self._size, self._size + 1
        if d.kind in _READ_AGAIN:
            links = d.run, -1, d.task, d.call, d.about, d.actor, d.name, d.outcome, d.provenance
            meta = msgspec.json.encode(d.meta).decode()
            d.row = (index, d.time, d.kind, *links, meta, b"", b"", d.salt, d.body)
            self._records[index] = Record(d.row)
        return index

    def get(self, index: int) -> Record:
        return self._records[index]

    def record(self, index: int) -> Record:
        return self._records[index]
