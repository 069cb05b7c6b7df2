"""The SQL that every store shares."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

Row = tuple[Any, ...]
"""A record's `COLUMNS`. Its types are whatever the database holds, which may have been edited."""

COLUMNS: dict[str, type] = {
    "idx": int,
    "time": int,
    "kind": str,
    "run": str,
    "seq": int,
    "task": str,
    "call": str,
    "about": int,
    "actor": str,
    "name": str,
    "outcome": str,
    "provenance": str,
    "meta": str,
    "digest": bytes,
    "leaf": bytes,
    "salt": bytes,
    "body": bytes,
}
"""No column is ever NULL: an absent text or blob is empty, and an absent number is -1."""

INDEXES = {
    "about": "about <> -1",
    "run": "run <> ''",
    "outcome": "outcome <> ''",
    "provenance": "provenance <> ''",
    "name": "name <> ''",
    "actor": "actor <> ''",
    "kind": "",
}
"""The columns with an index for equality, most selective first, and the rows that each covers."""

TEXTS = "kind || actor || name || meta || run || task || call || outcome"


@dataclass(frozen=True)
class Filter:
    """Which rows to select. Every range includes its start and excludes its end."""

    start: int
    end: int
    among: Mapping[str, Sequence[str | int]] = field(default_factory=dict)
    times: tuple[int, int] | None = None
    like: Sequence[str] | None = None
    """Patterns, with `\\` as their escape. The body or the other texts must match one."""


class Session(ABC):
    """One transaction."""

    fresh = False
    """This transaction created the tables."""
    migrated = False
    """This transaction changed the tables to the present format."""
    insert_verb = "INSERT"
    body_like = "CAST(body AS TEXT) LIKE ? ESCAPE '\\'"
    text_like = f"({TEXTS}) LIKE ? ESCAPE '\\'"

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run one statement, whose parameters are written `?`."""

    @abstractmethod
    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Add whole rows. Raises `Tampered` if one is there already."""

    @abstractmethod
    def scan(self) -> Iterator[Row]:
        """Every row of `records` in order, in constant memory and through no secondary index."""

    def now(self) -> int:
        """Microseconds since 1970, by a clock that all the trail's writers share."""
        return time.time_ns() // 1000

    def time_range(self, start: int, end: int) -> tuple[int, int]:
        """The earliest and the latest time among these records."""
        # The sums keep PostgreSQL from walking its index of times.
        sql = "SELECT min(time + 0), max(time + 0) FROM records WHERE idx >= ? AND idx < ?"
        [(earliest, latest)] = self.execute(sql, (start, end))
        return (earliest, latest) if type(earliest) is type(latest) is int else (0, 0)

    def heads(self) -> list[Row]:
        """(signer, note): a sound trail has exactly one."""
        return self.execute("SELECT signer, note FROM head LIMIT 2")

    def set_head(self, signer: str, note: str) -> None:
        if self.fresh:
            self.insert("head", [(signer, note)])
        else:
            self.execute("UPDATE head SET signer = ?, note = ?", (signer, note))

    @abstractmethod
    def select(self, wanted: Filter, limit: int, newest_first: bool = False) -> list[Row]:
        """The first rows that match, in order of index."""

    def condition(self, wanted: Filter) -> tuple[str | None, str, list[object]]:
        """The column whose index suits a filter, and the filter as SQL with its parameters."""
        terms = ["idx >= ?", "idx < ?"]
        parameters: list[object] = [wanted.start, wanted.end]
        for column, values in wanted.among.items():
            terms.append(f"{column} IN ({_marks(values)})")
            parameters += values
        indexed = next(
            (c for c in INDEXES if c in wanted.among and not {"", -1} & set(wanted.among[c])), None
        )
        if indexed and INDEXES[indexed]:
            terms.append(INDEXES[indexed])
        if wanted.times:
            terms.append("time >= ? AND time < ?")
            parameters += wanted.times
        if wanted.like:
            either = [self.body_like, self.text_like]
            terms.append(f"({' OR '.join(either * len(wanted.like))})")
            parameters += [pattern for pattern in wanted.like for _ in either]
        return indexed, " AND ".join(terms), parameters

    def next_run(self, after: str, *, or_same: bool) -> Any:
        """The run id that follows this text in byte order, in one step through the index."""
        return self._next_run("records", after, or_same)

    def _next_run(self, source: str, after: str, or_same: bool, start: int = 0) -> Any:
        rows = self.execute(
            f"SELECT run FROM {source} WHERE {INDEXES['run']} AND idx >= {start:d}"
            f" AND run {'>=' if or_same else '>'} ? ORDER BY run LIMIT 1",
            (after,),
        )
        return rows[0][0] if rows else None

    def leaves(self, start: int, end: int) -> dict[int, Any]:
        sql = "SELECT idx, leaf FROM records WHERE idx >= ? AND idx < ?"
        return dict(self.execute(sql, (start, end)))

    def nodes(self, ids: Sequence[int]) -> dict[int, Any]:
        return dict(self.execute(f"SELECT id, hash FROM tree WHERE id IN ({_marks(ids)})", ids))

    def state_node(self, path: str) -> Any:
        rows = self.execute("SELECT node FROM state WHERE path = ?", (path,))
        return rows[0][0] if rows else None

    def state_nodes(self, paths: Sequence[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for some in _chunks(paths):
            sql = f"SELECT path, node FROM state WHERE path IN ({_marks(some)})"
            found.update(self.execute(sql, some))
        return found

    def save_state(self, nodes: Mapping[str, bytes | None]) -> None:
        """Write these nodes, and delete those that are `None`."""
        kept: list[object] = []
        gone = []
        for path, node in nodes.items():
            if node is None:
                gone.append(path)
            else:
                kept += path, node
        for paths in _chunks(gone) if gone else ():
            self.execute(f"DELETE FROM state WHERE path IN ({_marks(paths)})", paths)
        for start in range(0, len(kept), 800):
            values = kept[start : start + 800]
            self.execute(_upsert_state(self.insert_verb, len(values) // 2), values)

    def count(self, table: str) -> int:
        return int(self.execute(f"SELECT count(*) FROM {table}")[0][0])

    def may_erase(self) -> bool:
        """Whether this database user has the right to. A worker's role may lack it."""
        return True

    def erase(self, indexes: Sequence[int]) -> None:
        for chunk in _chunks(indexes):
            sql = f"UPDATE records SET salt = ?, body = ? WHERE idx IN ({_marks(chunk)})"
            self.execute(sql, [b"", b"", *chunk])


@lru_cache(maxsize=256)
def insertion(verb: str, table: str, columns: int, rows: int) -> str:
    return f"{verb} INTO {table} VALUES " + ",".join([f"({','.join('?' * columns)})"] * rows)


@lru_cache(maxsize=64)
def _upsert_state(verb: str, rows: int) -> str:
    replacing = " ON CONFLICT (path) DO UPDATE SET node = excluded.node"
    return insertion(verb, "state", 2, rows) + replacing


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _chunks(values: Sequence[Any], size: int = 400) -> Iterable[Sequence[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))
