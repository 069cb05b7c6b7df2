"""One transaction on SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

from sealtrail.errors import SealtrailError, StorageError, Tampered
from sealtrail.store.base import schema_changes
from sealtrail.store.session import COLUMNS, Filter, Row, Session, insertion
from sealtrail.store.sqlite_erasure import may_split, pack
from sealtrail.store.sqlite_layout import (
    FILL_LOOKUP,
    LOOKUP_COLUMNS,
    SCHEMA,
    SCHEMA_1,
    SEARCH_TABLES,
    SHADOW_TABLES,
)

_ALL = ", ".join(COLUMNS)
_LOOKUP_BATCH = 256
_ROWS_PER_INSERT = 256
# What SQLite says when the cause lies outside the file's contents, and what to do about it.
_ADVICE = {
    "locked": "Another program holds it; close that program and try again.",
    "locking protocol": "Try again.",
    "disk is full": "Free some space and try again.",
    "disk I/O": "Check that the disk is sound and has space.",
    "readonly": "Make the file and its folder writable.",
    "unable to open": "Check the permissions of the file and its folder.",
}


class SqliteSession(Session):
    # Any failure undoes the whole transaction, so SQLite need not journal each statement's pages.
    insert_verb = "INSERT OR FAIL"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            return self.connection.execute(sql, parameters).fetchall()
        except FAILURES as error:
            raise explain(error, "The trail") from error

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        # One statement for many rows: it is faster, and lets other threads run meanwhile.
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            chunk = rows[start : start + _ROWS_PER_INSERT]
            sql = insertion(self.insert_verb, table, len(chunk[0]), len(chunk))
            self.execute(sql, [*chain.from_iterable(chunk)])
        if table == "records" and rows and rows[0][0] % _LOOKUP_BATCH + len(rows) >= _LOOKUP_BATCH:
            self.execute(FILL_LOOKUP)

    def has_lookup(self) -> bool:
        """False in format 1, whose indexes are on `records` itself."""
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = 'lookup'"))

    def _indexed(self) -> tuple[str, int]:
        """The table that has the indexes, and the index of the first record that it lacks."""
        if not self.has_lookup():
            return "records", 2**62
        return "lookup", self.execute("SELECT coalesce(max(idx), -1) + 1 FROM lookup")[0][0]

    def select(self, wanted: Filter, limit: int, newest_first: bool = False) -> list[Row]:
        order = f"ORDER BY idx {'DESC' if newest_first else 'ASC'}"
        column, where, parameters = self.condition(wanted)
        plain = f"SELECT {_ALL} FROM records NOT INDEXED WHERE {where} {order} LIMIT ?"
        if not (column or wanted.times):
            return self.execute(plain, [*parameters, limit])
        table, edge = self._indexed()
        among = {name: values for name, values in wanted.among.items() if name in LOOKUP_COLUMNS}
        narrow = replace(wanted, end=min(wanted.end, edge), among=among, like=None)
        _, looked_up, its_parameters = self.condition(narrow)
        # The record itself must match too, so an edit of `lookup` can only hide it.
        indexed = f"""
            SELECT {_ALL} FROM records NOT INDEXED WHERE idx IN (
                SELECT idx FROM {table} AS found {f"INDEXED BY by_{column}" if column else ""}
                WHERE {looked_up}
                AND EXISTS (SELECT 1 FROM records NOT INDEXED WHERE idx = found.idx AND {where})
                {order} LIMIT ?
            ) {order}"""
        parts = [(indexed, [*its_parameters, *parameters])] if wanted.start < edge else []
        if wanted.end > edge:
            parts.append((plain, self.condition(replace(wanted, start=max(wanted.start, edge)))[2]))
        rows: list[Row] = []
        for sql, values in reversed(parts) if newest_first else parts:
            if len(rows) < limit:
                rows += self.execute(sql, [*values, limit - len(rows)])
        return rows

    def next_run(self, after: str, *, or_same: bool) -> Any:
        table, edge = self._indexed()
        found = (
            self._next_run(f"{table} INDEXED BY by_run", after, or_same),
            self._next_run("records NOT INDEXED", after, or_same, edge),
        )
        return min((run for run in found if isinstance(run, str)), default=None)

    def lookup_faults(self) -> list[str]:
        """Whether `lookup` is an exact copy of its columns of the first records."""
        if not self.has_lookup():
            return []
        same = " AND ".join(f"found.{name} IS records.{name}" for name in LOOKUP_COLUMNS[1:])
        [(rows, first, last, matching)] = self.execute(
            "SELECT count(*), min(found.idx), max(found.idx), count(records.idx)"
            " FROM lookup AS found NOT INDEXED"
            f" LEFT JOIN records ON records.idx = found.idx AND {same}"
        )
        if not rows or (first, last, matching) == (0, rows - 1, rows):
            return []
        return ["the table 'lookup', through which queries find records, does not match them"]

    def scan(self) -> Iterator[Row]:
        try:
            rows = self.connection.execute("SELECT * FROM records NOT INDEXED ORDER BY idx")
            # Bare, the cursor is closed with this generator: after Ctrl-C, later than its database.
            yield from chain(rows)
        except FAILURES as error:
            raise explain(error, "The trail") from error

    def erase(self, indexes: Sequence[int]) -> None:
        is_at_risk = may_split(self, indexes)
        super().erase(indexes)
        # The mark is committed with the erasure, so that a crash cannot lose it.
        if pack(self, indexes) or is_at_risk:
            self.execute(f"PRAGMA user_version = {self.splits() + 1}")

    def splits(self) -> int:
        """How many erasures have called for a rewrite of the file since the last one."""
        return int(self.execute("PRAGMA user_version")[0][0])

    def schema(self) -> set[Row]:
        # The statistics that ANALYZE keeps change no result.
        sql = "SELECT type, name, tbl_name, sql FROM sqlite_master"
        return {self._portable(row) for row in self.execute(sql) if row[:2] not in _STATISTICS}

    def _portable(self, row: Row) -> Row:
        """FTS5's own tables are known by their columns: each SQLite words their SQL its way."""
        if row[0] != "table" or row[1] not in SHADOW_TABLES:
            return row
        columns = self.execute(f"PRAGMA table_xinfo({row[1]})")
        return (*row[:3], tuple((name, *key) for _, name, _, _, _, *key in columns))

    def schema_faults(self, rebuildable: bool = True) -> list[str]:
        """Without `rebuildable`, faults that a new search index would mend are left out."""

        def judged(schema: set[Row]) -> dict[tuple[str, str], object]:
            return {
                (kind, name): (table, definition)
                for kind, name, table, definition in schema
                if rebuildable or kind == "trigger" or table not in SEARCH_TABLES
            }

        expected = _expected_schema(self.has_lookup())
        return schema_changes(judged(expected), judged(self.schema()))


_STATISTICS = {("table", "sqlite_stat1"), ("table", "sqlite_stat4")}
FAILURES = (sqlite3.Error, OSError, UnicodeDecodeError)


@cache
def _expected_schema(has_lookup: bool) -> set[Row]:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(";".join(SCHEMA if has_lookup else SCHEMA_1))
        return SqliteSession(connection).schema()


def explain(error: Exception, subject: str) -> SealtrailError:
    if isinstance(error, OSError):
        return StorageError(f"{subject} cannot be used: {error}. Check its path and permissions.")
    # After a decoding error SQLite's message goes on to quote the cell.
    cause = str(error).partition(" with text ")[0]
    for symptom, advice in _ADVICE.items():
        if symptom in cause:
            return StorageError(f"{subject} cannot be used: {cause}. {advice}")
    return Tampered(f"{subject} is damaged: {cause}. Run `sealtrail verify` on it.")
