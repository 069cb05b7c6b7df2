"""The half of `Memory` that finds and counts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from sealtrail.memory import changes, lookups
from sealtrail.memory.changes import Author, Embedder
from sealtrail.memory.checks import (
    check_where,
    checked_id,
    checked_limit,
    checked_score,
)
from sealtrail.memory.item import MemoryItem, Tags
from sealtrail.memory.names import Names
from sealtrail.memory.ranking import WordCounts
from sealtrail.memory.selection import Match, Selection, tag_list
from sealtrail.memory.words import parse
from sealtrail.store.search import EVERYTHING
from sealtrail.trail import Record, Snapshot, State, Trail
from sealtrail.trail.state import NodeCache

if TYPE_CHECKING:
    from sealtrail.memory.vectors import Vectors

T = TypeVar("T")
PAGE = 500


@dataclass
class _Caches:
    """What a `Memory` shares with the views that `acting_as` and `unrecorded` make of it."""

    nodes: NodeCache = field(default_factory=dict)
    names: Names = field(default_factory=Names)
    words: WordCounts = field(default_factory=dict)
    vectors: Vectors | None = None


class MemoryReader:
    def __init__(self, trail: Trail, embedder: Embedder | None) -> None:
        self.trail = trail
        self._embedder = embedder
        self._author = Author()
        self._recording = True
        self._caches = _Caches()

    def search(
        self,
        query: str,
        limit: int = 10,
        agent: str | None = None,
        tags: Tags = None,
        *,
        match: Match = "any",
        scope: str | None = None,
    ) -> list[MemoryItem]:
        """The memories that best match the words of a query, best first."""
        parsed, limit = parse(query), checked_limit(limit)
        chosen = Selection(self.trail.capture, agent, tags, match, scope)
        items = self._find(lambda at: lookups.search(at, parsed, chosen, limit, self._caches.words))
        return self._shown(items, "search", query)

    def similar(
        self,
        query: str | Sequence[float],
        limit: int = 10,
        agent: str | None = None,
        tags: Tags = None,
        *,
        match: Match = "any",
        scope: str | None = None,
        min_score: float = -1.0,
        where: Callable[[MemoryItem], bool] | None = None,
    ) -> list[MemoryItem]:
        """The memories nearest in meaning to a text or a vector, by cosine similarity."""
        from sealtrail.memory.vectors import Vectors, pack

        limit = checked_limit(limit)
        chosen = Selection(self.trail.capture, agent, tags, match, scope)
        min_score = checked_score(min_score)
        check_where(where)
        text = query if isinstance(query, str) else None
        if isinstance(query, str):
            query = changes.query_vector(self.trail, query, self._embedder)
        vector = pack(query)
        vectors = self._caches.vectors = self._caches.vectors or Vectors()
        items = self._find(lambda at: vectors.nearest(at, vector, chosen, limit, min_score, where))
        return self._shown(items, "similar", text)

    def get(self, id: str) -> MemoryItem | None:
        """One memory, or `None` if there is none by this id, or it is deleted or erased."""
        id = checked_id(id)
        items = self._find(lambda snapshot: lookups.by_id(snapshot, id))
        return next(iter(self._shown(items, "get")), None)

    def recent(
        self,
        limit: int | None = 10,
        agent: str | None = None,
        tags: Tags = None,
        *,
        match: Match = "any",
        scope: str | None = None,
        before: int | None = None,
    ) -> list[MemoryItem]:
        """Newest first. For the next page, give the last item's `index` as `before`."""
        chosen = Selection(self.trail.capture, agent, tags, match, scope)
        most = EVERYTHING if limit is None else checked_limit(limit)
        end = EVERYTHING if before is None else checked_limit(before, "`before`")
        return self._shown(list(islice(self._stream(chosen, end, most), most)), "recent")

    def oldest(self, limit: int = 10, *, scope: str | None = None) -> list[MemoryItem]:
        """Oldest first."""
        limit, chosen = checked_limit(limit), Selection(self.trail.capture, scope=scope)
        items = self._find(lambda snapshot: lookups.oldest(snapshot, chosen, limit))
        return self._shown(items, "oldest")

    def by_agent(self, agent: str, limit: int | None = None) -> list[MemoryItem]:
        """One agent's memories, newest first."""
        return self.recent(limit, agent or "")

    def by_tags(
        self, tags: Tags, match: Match = "any", limit: int | None = None
    ) -> list[MemoryItem]:
        """The memories with any, or all, of these tags, newest first."""
        listed = tag_list(tags)
        return self.recent(limit, tags=listed, match=match) if listed else []

    def important(
        self,
        limit: int = 10,
        agent: str | None = None,
        tags: Tags = None,
        *,
        match: Match = "any",
        scope: str | None = None,
    ) -> list[MemoryItem]:
        """Most important first, and newest first among equals."""
        limit = checked_limit(limit)
        chosen = Selection(self.trail.capture, agent, tags, match, scope)
        items = self._find(lambda snapshot: lookups.important(snapshot, chosen, limit))
        return self._shown(items, "important")

    def count(
        self,
        agent: str | None = None,
        tags: Tags = None,
        *,
        match: Match = "any",
        scope: str | None = None,
    ) -> int:
        chosen = Selection(self.trail.capture, agent, tags, match, scope)
        return self._read(lambda snapshot: lookups.count(snapshot, chosen), 0)

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True  # So that `memory or default` does not drop an empty one.

    def agents(self, scope: str | None = None) -> dict[str, int]:
        """How many memories each agent has."""
        return self._names("a", scope)

    def tags(self, scope: str | None = None) -> dict[str, int]:
        """How many memories each tag has."""
        return self._names("t", scope)

    def scopes(self, scope: str | None = None) -> dict[str, int]:
        """How many memories each scope has, with those beneath it."""
        return self._names("s", scope)

    def _names(self, kind: str, scope: str | None) -> dict[str, int]:
        chosen = Selection(self.trail.capture, scope=scope)
        return self._read(lambda snapshot: self._caches.names.counted(snapshot, chosen, kind), {})

    def history(self, id: str, limit: int | None = None) -> list[Record]:
        """Each save, change, read, deletion and erasure of a memory, oldest first, proved.

        With a limit, the newest so many.
        """
        id, most = checked_id(id), EVERYTHING if limit is None else checked_limit(limit)
        self.trail.flush()
        return self._read(lambda snapshot: lookups.history(snapshot, id, most), [])

    def record_reads(self, items: Sequence[MemoryItem], via: str, query: str | None = None) -> None:
        """Note in each run under way that these memories were read."""
        changes.log_reads(self.trail, self._author, items, via, query)

    def _shown(
        self, items: list[MemoryItem], via: str, query: str | None = None
    ) -> list[MemoryItem]:
        """Record that the caller was given these items."""
        if self._recording:
            self.record_reads(items, via, query)
        return items

    def _stream(self, chosen: Selection, end: int, page: int) -> Iterator[MemoryItem]:
        """Newest first from before record `end`, with a short read for each page."""
        page = min(page, PAGE)
        while items := self._find(partial(lookups.newest, chosen=chosen, limit=page, end=end)):
            yield from items
            end = items[-1].index

    def _find(self, look: Callable[[Snapshot], list[MemoryItem]]) -> list[MemoryItem]:
        return self._read(look, [])

    def _read(self, look: Callable[[Snapshot], T], nothing: T) -> T:
        # Changes are never queued, so this need not wait for the trail's queue to be sealed.
        with self.trail._empty_until_written(), self.trail.store.reading() as session:
            snapshot = Snapshot(session)
            snapshot.state = State(session, snapshot.checkpoint.state, self._caches.nodes)
            return look(snapshot)
        return nothing
