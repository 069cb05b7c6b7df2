"""The index of memories on SQLite's FTS5.

FTS5 lists matches only in the order of their keys. So a memory is filed twice: its labels by
`idx`, and its terms by a key that puts the shortest first, and the newest first among equals.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import cast

from sealtrail.errors import StorageError, Tampered
from sealtrail.store.search import EVERYTHING, Clauses, IndexRow, SearchIndex, listed
from sealtrail.store.sqlite_layout import (
    BY_IMPORTANCE,
    MEMORIES,
    SEARCH_SCHEMA,
    SEARCH_TABLES,
    SHADOW_TABLES,
)
from sealtrail.store.sqlite_session import SqliteSession

_BITS = 40  # The key of a row's terms has its length above so many bits, and `_LAST - idx` in them.
_LAST = 2**_BITS - 1
_FILED = (
    "SELECT idx AS key, labels AS tokens FROM memories WHERE {0} UNION ALL"
    f" SELECT (length + 1 << {_BITS}) + {_LAST} - idx, terms FROM memories WHERE {{0}} ORDER BY 1"
)
_FILE = f"INSERT INTO memory_words (rowid, tokens) {_FILED}"
_PAGE = 8192


class SqliteIndex(SearchIndex):
    session: SqliteSession

    def add(self, rows: Sequence[IndexRow]) -> None:
        self._insert(rows)
        self.session.execute(_FILE.format(f"idx IN ({listed(row.idx for row in rows)})"))

    def _insert(self, rows: Sequence[IndexRow]) -> None:
        stored = [(row.idx, row.importance, row.length, row.labels, row.terms) for row in rows]
        self.session.insert("memories", stored)

    def remove(self, indexes: Sequence[int]) -> None:
        chosen = f"idx IN ({listed(indexes)})"
        self.session.execute(
            "INSERT INTO memory_words (memory_words, rowid, tokens)"
            f" SELECT 'delete', * FROM ({_FILED.format(chosen)})"
        )
        self.session.execute(f"DELETE FROM memories WHERE {chosen}")

    def replace_all(self, batches: Iterable[Sequence[IndexRow]]) -> None:
        execute = self.session.execute
        # DROP TABLE would first open the FTS5 table, which fails if that is damaged.
        execute("PRAGMA writable_schema = ON")
        execute("DELETE FROM sqlite_master WHERE name = 'memory_words' AND rootpage = 0")
        execute("PRAGMA writable_schema = RESET")
        for table in SEARCH_TABLES:
            execute(f"DROP TABLE IF EXISTS {table}")
        for statement in SEARCH_SCHEMA:
            execute(statement)
        for rows in batches:
            self._insert(rows)
        execute(_FILE.format("1"))
        # Also writes out what FTS5 holds in RAM, so that this very transaction can be verified.
        execute("INSERT INTO memory_words (memory_words) VALUES ('optimize')")

    def purge(self) -> None:
        # A page that was rearranged keeps copies of its rows where secure_delete never looks, so
        # the rows move to new pages and the old ones are zeroed. FTS5 keeps deleted tokens, and
        # does not promise that 'optimize' drops them all, so it is emptied and filled again.
        for statement in (
            "ALTER TABLE memories RENAME TO old_memories",
            "DROP INDEX IF EXISTS by_importance",
            MEMORIES,
            "INSERT INTO memories SELECT * FROM old_memories",
            BY_IMPORTANCE,
            "DROP TABLE old_memories",
            "INSERT INTO memory_words (memory_words) VALUES ('delete-all')",
            _FILE.format("1"),
        ):
            self.session.execute(statement)

    def _matching(self, clauses: Clauses) -> tuple[str, str, str]:
        query = " AND ".join([f"({' OR '.join(clause)})" for clause in clauses])
        return "rowid", "memory_words WHERE memory_words MATCH ?", query

    def shortest(self, clauses: Clauses, limit: int, phrase: str = "") -> list[tuple[int, int]]:
        _, source, query = self._matching(clauses)
        terms = f"SELECT terms FROM memories WHERE idx = ~memory_words.rowid & {_LAST}"
        holding, given = (f" AND instr(({terms}), ?)", [phrase]) if phrase else ("", [])
        sql = f"SELECT (rowid >> {_BITS}) - 1, ~rowid & {_LAST} FROM {source}{holding}"
        rows = self.session.execute(f"{sql} ORDER BY rowid LIMIT ?", (query, *given, limit))
        return cast("list[tuple[int, int]]", rows)

    def lookup_cost(self, rows: int) -> int:
        return 10 + rows // 25_000

    def filed(self, row: IndexRow) -> list[tuple[int, str]]:
        return [(row.idx, row.labels), (((row.length + 1) << _BITS) + _LAST - row.idx, row.terms)]

    def postings(self) -> Iterator[tuple[str, Sequence[int]]]:
        # FTS5's own check passes an index whose look-ups miss tokens, so each is looked up.
        for token in self._checked_tokens():
            if not (isinstance(token, str) and token.isascii() and token.isalnum()):
                raise Tampered("it holds a word that no memory has")
            end = EVERYTHING
            while found := self.newest([[token]], _PAGE, end=end):
                if found != sorted(set(found), reverse=True) or found[0] >= end:
                    raise Tampered("it is out of order")
                yield token, found
                if len(found) < _PAGE:
                    break
                end = found[-1]

    def _checked_tokens(self) -> Iterator[object]:
        """FTS5 checks itself only where it may write, so it gets a temporary copy."""
        try:
            with closing(sqlite3.connect("")) as copy:
                copy.executescript(";".join(SEARCH_SCHEMA))
                for table, columns in SHADOW_TABLES.items():
                    copy.execute(f"DELETE FROM {table}")
                    copy.executemany(
                        f"INSERT INTO {table} VALUES ({','.join('?' * columns)})",
                        self.session.connection.execute(f"SELECT * FROM {table}"),
                    )
                copy.executescript(
                    "PRAGMA writable_schema = RESET;"  # Has FTS5 read its tables anew.
                    "INSERT INTO memory_words (memory_words) VALUES ('integrity-check');"
                    "CREATE VIRTUAL TABLE tokens USING fts5vocab(memory_words, row)"
                )
                yield from (row[0] for row in copy.execute("SELECT term FROM tokens"))
        except (sqlite3.Error, MemoryError) as error:
            if "disk is full" in str(error) or "I/O" in str(error) or "unable to" in str(error):
                raise StorageError(
                    f"Checking the memory index needs temporary space: {error}."
                    " Set SQLITE_TMPDIR to a folder that has some."
                ) from error
            raise Tampered("it is damaged") from error
