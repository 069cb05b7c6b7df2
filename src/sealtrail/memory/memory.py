"""`Memory`: saving, changing and forgetting. `reading` has the ways to find."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from types import TracebackType
from typing import Any

from sealtrail.errors import BadInput
from sealtrail.memory import changes
from sealtrail.memory.changes import Author, Embedder
from sealtrail.memory.checks import (
    check_where,
    checked_id,
    checked_ids,
    checked_importance,
    checked_notes,
)
from sealtrail.memory.item import MemoryItem, Note, Tags
from sealtrail.memory.names import Names
from sealtrail.memory.reading import PAGE, MemoryReader
from sealtrail.memory.selection import Match, Selection, agent_name
from sealtrail.store.search import EVERYTHING
from sealtrail.trail import Provenance, Trail, erasure
from sealtrail.trail.search import SAVED, rebuild_index


class Memory(MemoryReader):
    """Memories in a trail. Every change is durable on return; processes may share them.

    `embedder` turns a list of texts into a list of vectors, for `similar`.
    """

    def __init__(
        self, trail: Trail | str | os.PathLike[str], embedder: Embedder | None = None
    ) -> None:
        if embedder is not None and not callable(embedder):
            raise BadInput("An embedder is a function from a list of texts to a list of vectors.")
        super().__init__(trail if isinstance(trail, Trail) else Trail(trail), embedder)
        self._owns_trail = self.trail is not trail

    def acting_as(
        self, actor: str | None, *, task: str | None = None, call: str | None = None
    ) -> Memory:
        """The same memories, with this agent named as the one who reads and changes them."""
        view = copy.copy(self)
        view._author = Author(agent_name(actor, self.trail.capture), task, call)
        return view

    def unrecorded(self) -> Memory:
        """The same memories, for a caller that passes what an agent gets to `record_reads`."""
        view = copy.copy(self)
        view._recording = False
        return view

    def save(
        self,
        content: str,
        agent: str | None = None,
        tags: Tags = None,
        importance: float = 0.5,
        *,
        id: str | None = None,
        scope: str = "/",
        metadata: Mapping[str, Any] | None = None,
        provenance: Provenance | None = None,
        vector: Sequence[float] | None = None,
    ) -> MemoryItem:
        """Seal a memory and return it as stored. With the `id` of another, it replaces that."""
        note = Note(content, agent, tags, importance, id, scope, metadata, provenance, vector)
        return self.save_many([note])[0]

    def save_many(self, notes: Iterable[Note | str]) -> list[MemoryItem]:
        """Seal several memories in one commit: all of them, or none."""
        listed = checked_notes(notes)
        return changes.save(self.trail, self._author, listed, self._embedder) if listed else []

    def update_importance(self, id: str, importance: float) -> bool:
        """False if there is no such memory."""
        id, importance = checked_id(id), checked_importance(importance)
        return bool(len(self)) and changes.set_importance(self.trail, self._author, id, importance)

    def delete(self, id: str) -> bool:
        """End a memory; its text stays in its history. False if there is no such memory."""
        doomed = {checked_id(id): None}
        return bool(len(self) and changes.delete(self.trail, self._author, doomed))

    def clear(self, agent: str) -> int:
        """Delete one agent's memories, and return how many there were."""
        return self.delete_where(agent or "")

    def delete_where(
        self,
        agent: str | None = None,
        tags: Tags = None,
        *,
        match: Match = "any",
        scope: str | None = None,
        ids: Iterable[str] | None = None,
        where: Callable[[MemoryItem], bool] | None = None,
    ) -> int:
        """Delete the memories that pass every filter, and count them. `scope="/"` is all."""
        chosen = Selection(self.trail.capture, agent, tags, match, scope)
        if not chosen.clauses and scope is None and ids is None and where is None:
            raise BadInput("Name what to delete. To delete every memory, pass scope='/'.")
        check_where(where)
        if ids is None:
            found = self._stream(chosen, EVERYTHING, PAGE)
        else:
            named = map(self.unrecorded().get, checked_ids(ids))
            found = (item for item in named if item and chosen.holds(item))
        items, deleted = filter(where, found), 0
        while page := {item.id: item.index for item in islice(items, PAGE)}:
            deleted += changes.delete(self.trail, self._author, page)
        return deleted

    def erase(self, id: str, reason: str | None = None) -> bool:
        """Remove every text that a memory has had, deleted or not. False if it never had one."""
        saves = list(self.trail.query(SAVED, name=checked_id(id)))
        if saves:
            erasure.erase(self.trail, saves, reason, self._author.actor, dry_run=False)
        return bool(saves)

    def rebuild(self) -> int:
        """Make the index anew from the signed records, and return the number of memories."""
        self.trail.checkpoint()  # Raises where there is no trail.
        self.trail.ready()
        # In a commit of its own: rows that a shared one has yet to add would be added twice.
        with self.trail.paused(), self.trail.store.writing() as session:
            rebuild_index(session)
        self.trail.scrub()
        self._caches.names, self._caches.words, self._caches.vectors = Names(), {}, None
        return len(self)

    def close(self) -> None:
        """Close the trail, if it was opened here."""
        if self._owns_trail:
            self.trail.close()

    def __enter__(self) -> Memory:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._owns_trail:
            self.trail.__exit__(kind, error, _)

    def __repr__(self) -> str:
        return f"Memory({self.trail.location!r})"
