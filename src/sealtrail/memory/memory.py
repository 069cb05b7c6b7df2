"""`Memory`: saving, finding and forgetting."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from sealtrail.errors import BadInput
from sealtrail.memory import changes, lookups
from sealtrail.memory.changes import Author, Embedder
from sealtrail.memory.item import MemoryItem, Note, Tags
from sealtrail.memory.selection import Match, Selection, agent_name, tag_list
from sealtrail.memory.words import parse
from sealtrail.store.search import EVERYTHING
from sealtrail.trail import Provenance, Record, Snapshot, State, Trail, erasure
from sealtrail.trail import search as sealed
from sealtrail.trail.run import current_runs
from sealtrail.trail.state import NodeCache

if TYPE_CHECKING:
    from sealtrail.memory.vectors import Vectors

T = TypeVar("T")
_PAGE = 500
_KNOWN_SCOPES = 256


class Memory:
    """Memories in a trail. Every change is durable on return; processes may share them.

    `embedder` turns a list of texts into a list of vectors, for `similar`.
    """

    def __init__(
        self, trail: Trail | str | os.PathLike[str], embedder: Embedder | None = None
    ) -> None:
        if embedder is not None and not callable(embedder):
            raise BadInput("An embedder is a function from a list of texts to a list of vectors.")
        self.trail = trail if isinstance(trail, Trail) else Trail(trail)
        self._owns_trail = self.trail is not trail
        self._embedder = embedder
        self._author = Author()
        self._recording = True
        self._nodes: NodeCache = {}
        self._known_names: dict[str, lookups.Names] = {}  # By scope.
        self._vectors: list[Vectors] = []  # Made on first use, and shared with views.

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
        if isinstance(notes, str):
            raise BadInput("`save_many` takes a list. For one text, use `save`.")
        listed = [note if isinstance(note, Note) else Note(note) for note in notes]
        return changes.save(self.trail, self._author, listed, self._embedder) if listed else []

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
        parsed, limit = parse(query), _checked(limit)
        chosen = Selection(self.trail.capture, agent, tags, match, scope)
        items = self._find(lambda snapshot: lookups.search(snapshot, parsed, chosen, limit))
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

        limit, chosen = _checked(limit), Selection(self.trail.capture, agent, tags, match, scope)
        if not isinstance(query, str):
            vector = pack(query)
        elif self._embedder:
            vector = pack(next(iter(self._embedder([query])), ()))
        else:
            raise BadInput("To search by meaning, pass Memory(trail, embedder=...) or a vector.")
        if not self._vectors:
            self._vectors.append(Vectors())
        nearest = self._vectors[0].nearest
        items = self._find(lambda at: nearest(at, vector, chosen, limit, min_score, where))
        return self._shown(items, "similar", query if isinstance(query, str) else None)

    def get(self, id: str) -> MemoryItem | None:
        """One memory, or `None` if there is none by this id, or it is deleted or erased."""
        id = changes.checked_id(id)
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
        most = EVERYTHING if limit is None else _checked(limit)
        end = EVERYTHING if before is None else _checked(before, "`before`")
        return self._shown(list(islice(self._stream(chosen, end, most), most)), "recent")

    def oldest(self, limit: int = 10, *, scope: str | None = None) -> list[MemoryItem]:
        limit, chosen = _checked(limit), Selection(self.trail.capture, scope=scope)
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
        limit, chosen = _checked(limit), Selection(self.trail.capture, agent, tags, match, scope)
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
        return self._names("t", scope)

    def scopes(self, scope: str | None = None) -> dict[str, int]:
        """How many memories each scope has, with those beneath it."""
        return self._names("s", scope)

    def _names(self, kind: str, scope: str | None) -> dict[str, int]:
        chosen = Selection(self.trail.capture, scope=scope)
        known = self._known_names.get(scope or "/")
        if not (names := self._read(partial(lookups.names, chosen=chosen, known=known), None)):
            return {}
        if len(self._known_names) > _KNOWN_SCOPES:
            self._known_names.clear()
        self._known_names[scope or "/"] = names
        return names.of(kind)

    def history(self, id: str, limit: int | None = None) -> list[Record]:
        """Each save, change, read, deletion and erasure of a memory, oldest first, proved.

        With a limit, the newest so many.
        """
        id, most = changes.checked_id(id), EVERYTHING if limit is None else _checked(limit)
        self.trail.flush()
        return self._read(lambda snapshot: lookups.history(snapshot, id, most), [])

    def update_importance(self, id: str, importance: float) -> bool:
        """False if there is no such memory."""
        id, importance = changes.checked_id(id), changes.checked_importance(importance)
        return bool(len(self)) and changes.set_importance(self.trail, self._author, id, importance)

    def delete(self, id: str) -> bool:
        """End a memory; its text stays in its history. False if there is no such memory."""
        doomed = {changes.checked_id(id): None}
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
        if ids is None:
            found = self._stream(chosen, EVERYTHING, _PAGE)
        else:
            named = map(self.unrecorded().get, [ids] if isinstance(ids, str) else ids)
            found = (item for item in named if item and chosen.holds(item))
        items, deleted = filter(where, found), 0
        while page := {item.id: item.index for item in islice(items, _PAGE)}:
            deleted += changes.delete(self.trail, self._author, page)
        return deleted

    def erase(self, id: str, reason: str | None = None) -> bool:
        """Remove every text that a memory has had, deleted or not. False if it never had one."""
        saves = list(self.trail.query(sealed.SAVED, name=changes.checked_id(id)))
        if saves:
            erasure.erase(self.trail, saves, reason, self._author.actor, dry_run=False)
        return bool(saves)

    def rebuild(self) -> int:
        """Make the index anew from the signed records, and return the number of memories."""
        self.trail.checkpoint()  # Raises where there is no trail.
        self.trail.ready()
        # In a commit of its own: rows that a shared one has yet to add would be added twice.
        with self.trail.paused():
            sealed.rebuild(self.trail.store)
        self.trail.scrub()
        self._vectors.clear()
        self._known_names.clear()
        return len(self)

    def record_reads(self, items: Sequence[MemoryItem], via: str, query: str | None = None) -> None:
        """Note in each run under way that these memories were read."""
        actor, task, call = self._author
        for identity, run in (current_runs.get() or {}).items():
            here = identity == self.trail.store.identity
            for place, item in enumerate(items, 1):
                elsewhere = {} if here else {"trail": self.trail.location, "record": item.index}
                run.trail.log(
                    sealed.READ,
                    {"query": query} if query else None,
                    name=item.id,
                    actor=actor,
                    meta={"via": via, "rank": place, **elsewhere},
                    run=run,
                    task=task,
                    call=call,
                    about=item.index if here else None,
                    wait=False,
                )

    def _shown(
        self, items: list[MemoryItem], via: str, query: str | None = None
    ) -> list[MemoryItem]:
        if self._recording:
            self.record_reads(items, via, query)
        return items

    def _stream(self, chosen: Selection, end: int, page: int) -> Iterator[MemoryItem]:
        page = min(page, _PAGE)
        while items := self._find(partial(lookups.newest, chosen=chosen, limit=page, end=end)):
            yield from items
            end = items[-1].index

    def _find(self, look: Callable[[Snapshot], list[MemoryItem]]) -> list[MemoryItem]:
        return self._read(look, [])

    def _read(self, look: Callable[[Snapshot], T], nothing: T) -> T:
        # Changes are never queued, so this need not wait for the trail's queue to be sealed.
        with self.trail._empty_until_written(), self.trail.store.reading() as session:
            snapshot = Snapshot(session)
            snapshot.state = State(session, snapshot.checkpoint.state, self._nodes)
            return look(snapshot)
        return nothing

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


def _checked(number: int, what: str = "The limit") -> int:
    if type(number) is not int or number < 0:
        raise BadInput(f"{what} is a whole number from 0, not {number!r:.60}.")
    return min(number, 2**40)
