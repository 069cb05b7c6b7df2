"""The index of memories, as far as every store shares it.

It holds tokens, which are short runs of lowercase ASCII letters and digits, and no text.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sealtrail.store.session import COLUMNS, Row, Session

Clauses = Sequence[Sequence[str]]
"""A row matches if it holds at least one token of every clause."""

EVERYTHING = 2**62
_COUNTS_AT_ONCE = 64


class IndexRow(NamedTuple):
    idx: int
    """The record that holds the memory."""
    importance: float
    length: int
    """In words."""
    terms: str
    """The tokens of its words in order, then others that ranking looks up, between spaces."""
    labels: str
    """The tokens of its agent, tags and scopes."""


INDEX_COLUMNS = ", ".join(IndexRow._fields)


class SearchIndex(ABC):
    def __init__(self, session: Session) -> None:
        self.session = session

    @abstractmethod
    def add(self, rows: Sequence[IndexRow]) -> None: ...

    @abstractmethod
    def remove(self, indexes: Sequence[int]) -> None: ...

    @abstractmethod
    def replace_all(self, batches: Iterable[Sequence[IndexRow]]) -> None:
        """Hold exactly these rows, whatever state the index is in."""

    @abstractmethod
    def purge(self) -> None:
        """Drop the tokens of removed rows, as far as that can be done in a transaction."""

    @abstractmethod
    def postings(self) -> Iterator[tuple[str, Sequence[int]]]:
        """Each token with the keys that a look-up finds for it, in pieces of bounded size."""

    @abstractmethod
    def filed(self, row: IndexRow) -> list[tuple[int, str]]:
        """The keys under which `postings` should find a row, each with its tokens."""

    @abstractmethod
    def shortest(self, clauses: Clauses, limit: int, phrase: str = "") -> list[tuple[int, int]]:
        """The length and `idx` of the rows whose terms match, shortest first and then newest."""

    @abstractmethod
    def lookup_cost(self, rows: int) -> int:
        """About how many rows can be read in the time of one `shortest`."""

    @abstractmethod
    def _matching(self, clauses: Clauses) -> tuple[str, str, str]:
        """For the text index: its key, a FROM and WHERE clause, and that clause's parameter."""

    def _sweep(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run a statement that may read the whole index."""
        return self.session.execute(sql, parameters)

    def newest(
        self,
        clauses: Clauses,
        limit: int,
        *,
        start: int = 0,
        end: int = EVERYTHING,
        oldest_first: bool = False,
    ) -> list[int]:
        """The rows whose labels match, from `start` up to `end`, in order of age."""
        key, source, parameters = self._source(clauses)
        rows = self.session.execute(
            f"SELECT {key} FROM {source} AND {key} >= ? AND {key} < ?"
            f" ORDER BY {key} {'ASC' if oldest_first else 'DESC'} LIMIT ?",
            (*parameters, start, end, limit),
        )
        return [row[0] for row in rows]

    def count(self, clauses: Clauses) -> int:
        _, source, parameters = self._source(clauses)
        return int(self._sweep(f"SELECT count(*) FROM {source}", parameters)[0][0])

    def counts(self, tokens: Sequence[str]) -> list[int]:
        """How many rows hold each token."""
        counts: list[int] = []
        for start in range(0, len(tokens), _COUNTS_AT_ONCE):
            some = tokens[start : start + _COUNTS_AT_ONCE]
            each = f"(SELECT count(*) FROM {self._matching([])[1]})"
            counts += self._sweep(f"SELECT {', '.join([each] * len(some))}", some)[0]
        return counts

    def _source(self, clauses: Clauses) -> tuple[str, str, list[str]]:
        if not clauses:
            return "idx", "memories WHERE 1 = 1", []
        key, source, query = self._matching(clauses)
        return key, source, [query]

    def most_important(self, labels: Clauses, limit: int, among: Sequence[int] = ()) -> list[int]:
        where, parameters = _labelled(labels)
        if among:
            where += f" AND idx IN ({listed(among)})"
        rows = self._sweep(
            f"SELECT idx FROM memories WHERE {where} ORDER BY importance DESC, idx DESC LIMIT ?",
            (*parameters, limit),
        )
        return [row[0] for row in rows]

    def label_groups(self, labels: Clauses, start: int) -> list[Row]:
        """From `start` on, each combination of labels with its number of rows and their last."""
        where, parameters = _labelled(labels)
        return self._sweep(
            f"SELECT labels, count(*), max(idx) FROM memories WHERE idx >= ? AND {where}"
            " GROUP BY labels",
            (start, *parameters),
        )

    def rows_from(self, start: int) -> int:
        return int(self._sweep("SELECT count(*) FROM memories WHERE idx >= ?", [start])[0][0])

    def rows(self, indexes: Iterable[int]) -> list[Row]:
        return self._select(INDEX_COLUMNS, "memories", indexes)

    def records(self, indexes: Iterable[int]) -> list[Row]:
        return self._select(", ".join(COLUMNS), "records", indexes)

    def bodies(self, indexes: Iterable[int]) -> list[Row]:
        return self._select("idx, body", "records", indexes)

    def _select(self, columns: str, table: str, indexes: Iterable[int]) -> list[Row]:
        wanted = listed(indexes)
        sql = f"SELECT {columns} FROM {table} WHERE idx IN ({wanted})"
        return self.session.execute(sql) if wanted else []

    def set_importance(self, index: int, importance: float) -> None:
        sql = "UPDATE memories SET importance = ? WHERE idx = ?"
        self.session.execute(sql, (importance, index))


def listed(indexes: Iterable[int]) -> str:
    """Whole numbers, for an IN clause of any length."""
    return ",".join(map(int.__repr__, indexes))


def _labelled(labels: Clauses) -> tuple[str, list[str]]:
    terms = [f"({' OR '.join(['labels LIKE ?'] * len(clause))})" for clause in labels]
    return " AND ".join(terms) or "1 = 1", [f"%{token}%" for clause in labels for token in clause]
