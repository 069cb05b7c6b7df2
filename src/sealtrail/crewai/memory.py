"""The trail as CrewAI's memory backend.

Crew(..., memory=crewai.Memory(storage=TrailStorage("audit.db"), embedder=embed, llm=llm))
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from crewai.memory.storage.backend import EmbeddingDimensionMismatchError
from crewai.memory.types import MemoryMatch, MemoryRecord, ScopeInfo
from crewai.memory.unified_memory import Memory as CrewMemory
from pydantic import PrivateAttr

from sealtrail.adapter import Original, current_context
from sealtrail.crewai.patches import install, wrap
from sealtrail.memory import Memory, MemoryItem, Note
from sealtrail.memory.changes import require_full_capture
from sealtrail.memory.selection import scopes_of
from sealtrail.memory.vectors import OtherEmbedder, vector_of
from sealtrail.trail import Trail

_OWN = "crewai"
"""The key in an item's metadata for the fields that only CrewAI has."""


class _Recalled(MemoryRecord):
    _item: MemoryItem = PrivateAttr()


class TrailStorage:
    """CrewAI's `StorageBackend`, on a trail or its location."""

    def __init__(self, trail: Memory | Trail | str | os.PathLike[str]) -> None:
        self.memory = trail if isinstance(trail, Memory) else Memory(trail)
        # CrewAI saves in the background and only logs a failure, so fail here instead.
        if not self.memory.trail.readonly:
            require_full_capture(self.memory.trail)
            self.memory.trail.ready()
        # Most of what CrewAI looks at, as before each save, never reaches an agent.
        self._quiet = self.memory.unrecorded()
        install()

    def __deepcopy__(self, memo: object) -> TrailStorage:
        return self

    def _as_agent(self) -> Memory:
        """CrewAI's threads inherit the context, which names the agent and its task."""
        if (context := current_context()) is None:
            return self._quiet
        frame = context.frames[-1]
        task = frame.task.id if frame.task else None
        return self._quiet.acting_as(context.actor or None, task=task, call=frame.call)

    def save(self, records: list[MemoryRecord]) -> None:
        try:
            self._as_agent().save_many(map(_note, records))
        except OtherEmbedder as error:
            raise EmbeddingDimensionMismatchError(error.stored, error.given) from error

    def update(self, record: MemoryRecord) -> None:
        self.save([record])

    def search(
        self,
        query_embedding: list[float],
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        metadata_filter: dict[str, Any] | None = None,
        limit: int = 10,
        min_score: float = 0.0,
    ) -> list[tuple[MemoryRecord, float]]:
        try:
            items = self._quiet.similar(
                query_embedding,
                limit,
                tags=categories,
                scope=scope_prefix,
                min_score=min_score if min_score > 0 else -1.0,
                where=_passing(metadata_filter),
            )
        except OtherEmbedder as error:
            raise EmbeddingDimensionMismatchError(error.stored, error.given) from error
        return [(_record(item), max(item.score or 0.0, 0.0)) for item in items]

    def delete(
        self,
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        record_ids: list[str] | None = None,
        older_than: datetime | None = None,
        metadata_filter: dict[str, Any] | None = None,
    ) -> int:
        where = _passing(metadata_filter, older_than)
        return self._as_agent().delete_where(
            tags=categories, scope=scope_prefix or "/", ids=record_ids, where=where
        )

    def reset(self, scope_prefix: str | None = None) -> None:
        self.delete(scope_prefix)

    def get_record(self, record_id: str) -> MemoryRecord | None:
        item = self._quiet.get(record_id)
        self._as_agent().record_reads([item] if item else [], "get")
        return _record(item) if item else None

    def list_records(
        self, scope_prefix: str | None = None, limit: int = 200, offset: int = 0
    ) -> list[MemoryRecord]:
        items = self._quiet.recent(offset + limit, scope=scope_prefix)[offset:]
        self._as_agent().record_reads(items, "recent")
        return [_record(item) for item in items]

    def get_scope_info(self, scope: str) -> ScopeInfo:
        items = [*self._quiet.oldest(1, scope=scope), *self._quiet.recent(1, scope=scope)]
        ends = [_record(item).created_at for item in items]
        return ScopeInfo(
            path="".join(scopes_of(scope)[-1:]) or "/",
            record_count=self.count(scope),
            categories=sorted(self.list_categories(scope)),
            oldest_record=min(ends, default=None),
            newest_record=max(ends, default=None),
            child_scopes=self.list_scopes(scope),
        )

    def list_scopes(self, parent: str = "/") -> list[str]:
        depth = len(scopes_of(parent)) + 1
        return sorted(path for path in self._quiet.scopes(parent) if path.count("/") == depth)

    def list_categories(self, scope_prefix: str | None = None) -> dict[str, int]:
        return self._quiet.tags(scope_prefix)

    def count(self, scope_prefix: str | None = None) -> int:
        return self._quiet.count(scope=scope_prefix)

    def close(self) -> None:
        self.memory.close()

    async def asave(self, records: list[MemoryRecord]) -> None:
        await asyncio.to_thread(self.save, records)

    async def asearch(self, *args: Any, **options: Any) -> list[tuple[MemoryRecord, float]]:
        return await asyncio.to_thread(self.search, *args, **options)

    async def adelete(self, *args: Any, **options: Any) -> int:
        return await asyncio.to_thread(self.delete, *args, **options)


@wrap(CrewMemory, "recall")
def _recall(original: Original, memory: CrewMemory, query: str, *args: Any, **options: Any) -> Any:
    """A backend is told neither the query nor which of its candidates the agent was given."""
    matches: list[MemoryMatch] = original(memory, query, *args, **options)
    if isinstance(memory._storage, TrailStorage):
        items = [match.record._item for match in matches if isinstance(match.record, _Recalled)]
        memory._storage._as_agent().record_reads(items, "recall", query)
    return matches


def _note(record: MemoryRecord) -> Note:
    own = record.model_dump(mode="json", include={"source", "private", "created_at"})
    return Note(
        record.content,
        tags=[category for category in record.categories if category.strip()],
        importance=record.importance,
        id=record.id,
        scope=record.scope,
        metadata={**record.metadata, _OWN: own},
        vector=record.embedding or None,
    )


def _record(item: MemoryItem) -> MemoryRecord:
    metadata = dict(item.metadata)
    own = metadata.pop(_OWN) if isinstance(metadata.get(_OWN), dict) else {}
    saved = item.time.replace(tzinfo=None)  # CrewAI's times are UTC, without a zone.
    record = _Recalled(
        id=item.id,
        content=item.content,
        scope=item.scope,
        categories=item.tags,
        metadata=metadata,
        importance=item.importance,
        last_accessed=saved,
        embedding=vector_of(item),
        **{"created_at": saved, **own},
    )
    record._item = item
    return record


def _passing(
    metadata: dict[str, Any] | None, older_than: datetime | None = None
) -> Callable[[MemoryItem], bool]:
    def passes(item: MemoryItem) -> bool:
        return all(item.metadata.get(key) == value for key, value in (metadata or {}).items()) and (
            older_than is None or _aware(_record(item).created_at) < _aware(older_than)
        )

    return passes


def _aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
