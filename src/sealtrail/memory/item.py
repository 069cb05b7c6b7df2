"""A memory before it is saved, and as it is read back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sealtrail.errors import Tampered
from sealtrail.trail import Provenance, Record, Snapshot
from sealtrail.trail.search import entries_of, index_of, proved

Tags = str | Iterable[str] | None


@dataclass(frozen=True)
class Note:
    """Something to remember. The fields are the arguments of `Memory.save`."""

    content: str
    agent: str | None = None
    tags: Tags = None
    importance: float = 0.5
    id: str | None = None
    scope: str = "/"
    metadata: Mapping[str, Any] | None = None
    provenance: Provenance | None = None
    vector: Sequence[float] | None = None


@dataclass(frozen=True, slots=True)
class MemoryItem:
    """A living memory, from a record that was checked against the signed state."""

    id: str
    content: str
    agent: str | None
    tags: list[str]
    importance: float
    scope: str
    metadata: dict[str, Any]
    record: Record = field(repr=False)
    """The `memory.save` record that holds its present text."""
    score: float | None = field(default=None, compare=False)
    """How well it matched: BM25 from `search`, cosine similarity from `similar`."""

    @classmethod
    def of(cls, record: Record, importance: float, score: float | None = None) -> MemoryItem:
        saved = record.content
        return cls(
            record.name or "",
            saved["text"],
            record.actor,
            saved.get("tags", []),
            importance,
            saved.get("scope", "/"),
            saved.get("metadata", {}),
            record,
            score,
        )

    @property
    def index(self) -> int:
        return self.record.index

    @property
    def time(self) -> datetime:
        return self.record.time

    @property
    def run(self) -> str | None:
        return self.record.run

    @property
    def task(self) -> str | None:
        return self.record.task

    @property
    def provenance(self) -> Provenance | None:
        return self.record.provenance

    def to_dict(self) -> dict[str, Any]:
        shown = ("id", "content", "agent", "tags", "importance", "scope", "metadata", "score")
        provenance = self.provenance
        return {
            **{name: getattr(self, name) for name in (*shown, "index", "run", "task")},
            "time": self.time.isoformat(timespec="microseconds"),
            "provenance": provenance and provenance.to_dict(),
        }


def living(snapshot: Snapshot, scores: Mapping[int, float | None]) -> list[MemoryItem]:
    """The memories in the records that the index pointed to. Raises unless each is living."""
    records = {row[0]: Record(row) for row in index_of(snapshot.session).records(scores)}
    ids = {idx: record.name or "" for idx, record in records.items()}
    entries = entries_of(snapshot.state, ids.values())
    items = []
    for idx, score in scores.items():
        entry = entries.get(ids[idx]) if idx in ids else None
        if entry is None or entry.record != idx:
            raise stale_index()
        items.append(MemoryItem.of(proved(records[idx].row, entry), entry.importance, score))
    return items


def stale_index() -> Tampered:
    return Tampered(
        "The memory index disagrees with the signed records. Run `sealtrail verify` on the trail;"
        " `sealtrail memory TRAIL --rebuild` makes the index anew."
    )
