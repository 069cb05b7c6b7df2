"""One transaction on SQLite, and the tables that it expects."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import chain

from sealtrail.errors import SealtrailError, StorageError, Tampered
from sealtrail.store.base import schema_changes
from sealtrail.store.session import COLUMNS, INDEXES, Row, Session, insertion
from sealtrail.store.sqlite_search import SEARCH_SCHEMA, SEARCH_TABLES, SHADOW_TABLES

_TYPES = {int: "INTEGER", str: "TEXT", bytes: "BLOB"}
SCHEMA = [
    "CREATE TABLE head (signer TEXT, note TEXT)",
    "CREATE TABLE state (path TEXT PRIMARY KEY, node BLOB)",
    "CREATE TABLE tree (id INTEGER PRIMARY KEY, hash BLOB)",
    "CREATE TABLE records (idx INTEGER PRIMARY KEY, {})".format(
        ", ".join(f"{name} {_TYPES[kind]}" for name, kind in COLUMNS.items() if name != "idx")
    ),
    *(
        f"CREATE INDEX by_{column} ON records ({column}){f' WHERE {rows}' if rows else ''}"
        for column, rows in {**INDEXES, "time": ""}.items()
    ),
    *SEARCH_SCHEMA,
]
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

    def scan(self) -> Iterator[Row]:
        try:
            rows = self.connection.execute("SELECT * FROM records NOT INDEXED ORDER BY idx")
            # Bare, the cursor is closed with this generator: after Ctrl-C, later than its database.
            yield from chain(rows)
        except FAILURES as error:
            raise explain(error, "The trail") from error

    def erase(self, indexes: Sequence[int]) -> None:
        # A long row keeps as little as 2 KB on its page. If more than that is left after erasing,
        # the page may split, which strands copies of its neighbours where secure_delete never
        # looks. The mark is committed with the erasure, so that a crash cannot lose it.
        texts = " || ".join(name for name, kind in COLUMNS.items() if kind is str)
        kept = f"length(CAST({texts} AS BLOB))"
        if self.execute(
            "SELECT 1 FROM records WHERE idx IN (SELECT value FROM json_each(?))"
            f" AND {kept} > 1800 AND {kept} + length(body) > 16000 LIMIT 1",
            [str(list(indexes))],
        ):
            self.execute(f"PRAGMA user_version = {self.splits() + 1}")
        super().erase(indexes)

    def splits(self) -> int:
        """How many erasures may have split a page since the file was last rewritten."""
        return int(self.execute("PRAGMA user_version")[0][0])

    def records_by(self, column: str | None) -> str:
        return f"records INDEXED BY by_{column}" if column else "records NOT INDEXED"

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

        return schema_changes(judged(_expected_schema()), judged(self.schema()))


_STATISTICS = {("table", "sqlite_stat1"), ("table", "sqlite_stat4")}
FAILURES = (sqlite3.Error, OSError, UnicodeDecodeError)


@cache
def _expected_schema() -> set[Row]:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(";".join(SCHEMA))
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
