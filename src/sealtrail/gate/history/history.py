"""What one piece of work has been given, has called and has read."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from sealtrail.gate.history.earlier import EarlierCall, EarlierCalls
from sealtrail.gate.history.sources import Lineage, RecordRef, Sources
from sealtrail.gate.history.values import Kept, input_source, keep, part_of, source_of

_QUEUED = 64  # The record of any older result has its index by now.


class Inputs(NamedTuple):
    values: Mapping[str, Any]
    prefix: str
    given_to: Lineage | None  # None for those that an outermost run opens with.
    after_calls: bool = False
    is_own: Callable[[str], bool] | None = None  # Of a later input: no model wrote this value.


class History:
    """A call counts from the moment that it is decided, under the trail's write lock.

    `version` then changes, and a call that was judged before that is judged again. So parallel
    calls are decided as if one came after the other.

    Until it `keeps` values, it holds only the tools' names. Hold `lock` to read it.
    """

    def __init__(self, *, keeps: bool = False) -> None:
        self.lock = threading.RLock()
        self.version = 0
        self.keeps = keeps
        self.indexes = False  # Whether results are indexed as they come, so no decision waits.
        self.begun: Counter[str] = Counter()  # The calls that were decided in this process.
        self.called: Counter[str] = Counter()
        self.sources, self.earlier = Sources(), EarlierCalls()
        self.unread: list[Inputs] = []  # Those given while it keeps no values.
        self._open: dict[str, Kept | None] = {}  # The arguments of each call under way.
        self._recent: deque[RecordRef] = deque()

    def give(self, inputs: Inputs) -> None:
        with self.lock:
            self.version += 1
            if not self.keeps:
                self.unread.append(inputs._replace(after_calls=bool(self.called)))
                return
            for name, value in inputs.values.items():
                if kept := keep(value):
                    source = input_source(inputs.prefix, str(name))
                    self.sources.read(source, kept.value, None, inputs.given_to, inputs.is_own)
                else:
                    self.sources.is_whole = False

    def begin(self, call_id: str, tool: str, args: Mapping[str, Any]) -> None:
        """Each run around a call may say this, and it counts once."""
        with self.lock:
            if call_id in self._open:
                return
            self.version += 1
            self.begun[tool] += 1
            self.called[tool] += 1
            kept = self._open[call_id] = keep(args) if self.keeps else None
            if kept:
                self.sources.passed(kept.value)
            elif self.keeps:
                self.sources.close()

    def cancel(self, call_id: str, tool: str) -> None:
        """The commit that was to start a call has failed. Its values still count as passed."""
        with self.lock:
            if call_id in self._open:
                del self._open[call_id]
                self.version += 1
                self.begun -= Counter([tool])
                self.called -= Counter([tool])

    def fail(self, call_id: str) -> None:
        self._open.pop(call_id, None)

    def end(
        self,
        call_id: str,
        tool: str,
        args: Mapping[str, Any],
        result: object,
        record: RecordRef,
        *,
        read: str = "",
        by_model: bool = False,
    ) -> None:
        """A tool has returned. `read` is the part of the result that is the tool's own.

        `by_model` says that an agent or a model ran inside it.
        """
        with self.lock:
            if call_id not in self._open:
                return
            given = self._open.pop(call_id)
            self.version += 1
            if not self.keeps:
                return
            given, kept = given or keep(args), keep(part_of(result, read))
            if given and kept:
                size = given.size + kept.size
                self.earlier.add(tool, EarlierCall(given.value, kept.value, record, size))
            else:
                self.earlier.forget(tool)
            if not kept:
                self.sources.is_whole = False
            elif not by_model:
                self.sources.read(source_of(tool), kept.value, record)
            if self.indexes:
                self.sources.index()
            self._recent.append(record)
            if len(self._recent) > _QUEUED:
                self._recent.popleft().drop_drafts()

    def forget_calls(self, tools: Iterable[str]) -> None:
        """Some calls of these tools are known by name alone."""
        with self.lock:
            self.version += 1
            self.sources.close()
            for tool in tools:
                self.earlier.forget(tool)
