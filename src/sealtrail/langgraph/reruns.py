"""What a node needs so that running it again repeats no call.

LangGraph resumes a node from its beginning. So each call in it gets a key that is the same the
next time, and when the node pauses, the results so far go into its checkpoint. The trail could not
give them all back: it redacts, may store no content, and holds only JSON.
"""

from __future__ import annotations

import asyncio
import threading
import uuid
from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import Any

from langgraph.prebuilt import ToolNode
from langgraph.types import Interrupt

from sealtrail.gate.identity import Unidentifiable, fingerprint
from sealtrail.langgraph.states import requested_calls

_CHANNEL = "__sealtrail__"


class Rerun:
    """One attempt at one node of a graph that has a checkpointer."""

    def __init__(self, loop: Any, task: Any, body: object) -> None:
        self._loop, self._task, self._body = loop, task, body
        self._lock = threading.Lock()
        self._made: Counter[bytes] = Counter()
        self._notes: dict[str, tuple[Any, bool]] = {}
        self.requests: dict[str, Interrupt[Any]] = {}
        self.under_way: set[asyncio.Future[None]] = set()
        self.paused = False

    def asks_for(self, tool_call_id: str | None) -> bool:
        """Whether that call is in the node's input, so that its id will be the same next time."""
        return tool_call_id in self._requested

    def key(self, *identity: object) -> str | None:
        """For the next call with this identity, or None if that cannot be compared."""
        try:
            same = fingerprint(identity)
        except Unidentifiable:
            return None
        with self._lock:
            self._made[same] += 1
            return f"{self._name}/{same.hex()}/{self._made[same]}"

    def note(self, key: str, value: object, *, lasting: bool) -> None:
        """Hold a value for the node's next run. Only what is `lasting` survives its failure."""
        with suppress(TypeError):  # What the checkpointer cannot store, the gate has to recall.
            self._notes[key] = list(self._loop.checkpointer.serde.dumps_typed(value)), lasting

    def recall(self, key: str) -> Any:
        stored = self._stored.get(key)
        return stored and self._loop.checkpointer.serde.loads_typed(tuple(stored))

    def error_key(self, key: str) -> str:
        """Where a call's error is noted. Once the node itself fails, the call may be tried anew."""
        return f"{key}/error/{sum(write['failed'] for write in self._writes)}"

    def keep_errors_before(self, key: str) -> None:
        """A retry has succeeded, so the attempts before it must never be made anew."""
        name, _, number = key.rpartition("/")
        for attempt in (f"{name}/{each}" for each in range(1, int(number))):
            error = self.error_key(attempt)
            if note := self._notes[error][0] if error in self._notes else self._stored.get(error):
                self._notes[attempt] = note, True

    def save(self, *, failed: bool) -> None:
        notes = {
            key: note
            for key, (note, lasting) in self._notes.copy().items()
            if lasting or not failed
        }
        if notes or (failed and self._writes):
            write = {"task": self._task.id, "notes": notes, "failed": failed}
            self._loop.put_writes(str(uuid.uuid4()), [(_CHANNEL, write)])

    @cached_property
    def _writes(self) -> list[dict[str, Any]]:
        return [
            write
            for _, channel, write in self._loop.checkpoint_pending_writes
            if channel == _CHANNEL and write["task"] == self._task.id
        ]

    @cached_property
    def _stored(self) -> dict[str, Any]:
        return {key: note for write in self._writes for key, note in write["notes"].items()}

    @cached_property
    def _requested(self) -> dict[str, str | None]:
        return dict(requested_calls(self._task.input))

    @cached_property
    def _name(self) -> str:
        name: str = self._task.config["configurable"]["checkpoint_ns"]
        # `update_state` gives a paused node a new id, while its calls stay those of one message.
        if isinstance(self._body, ToolNode) and all(messages := [*self._requested.values()]):
            path = self._task.path
            return f"{name.rpartition(':')[0]}/{path}/{messages[:1]}" if messages else name
        return name
