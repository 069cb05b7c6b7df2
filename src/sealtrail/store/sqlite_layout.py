"""The tables of a trail on SQLite, in each format, and the way from one to the next."""

from __future__ import annotations

from sealtrail.store.session import COLUMNS, INDEXES

LOOKUP_COLUMNS = ("idx", "time", *INDEXES)
_TYPES = {int: "INTEGER", str: "TEXT", bytes: "BLOB"}


def _table(name: str, columns: tuple[str, ...]) -> str:
    typed = ", ".join(f"{column} {_TYPES[COLUMNS[column]]}" for column in columns[1:])
    return f"CREATE TABLE {name} (idx INTEGER PRIMARY KEY, {typed})"


def _indexes(table: str, covering: dict[str, str]) -> list[str]:
    return [
        f"CREATE INDEX by_{column} ON {table} ({column}){f' WHERE {rows}' if rows else ''}"
        for column, rows in covering.items()
    ]


MEMORIES = (
    "CREATE TABLE memories"
    " (idx INTEGER PRIMARY KEY, importance REAL, length INTEGER, labels TEXT, terms TEXT)"
)
BY_IMPORTANCE = "CREATE INDEX by_importance ON memories (importance)"
SEARCH_SCHEMA = [
    MEMORIES,
    BY_IMPORTANCE,
    "CREATE VIRTUAL TABLE memory_words USING"
    " fts5(tokens, content='', tokenize=ascii, detail=none, columnsize=0)",
]
SHADOW_TABLES = {"memory_words_config": 2, "memory_words_data": 2, "memory_words_idx": 3}
"""FTS5's own tables, whose SQL is SQLite's to word, and how many columns each has."""
SEARCH_TABLES = {"memories", "memory_words", *SHADOW_TABLES}
_TABLES = [
    "CREATE TABLE head (signer TEXT, note TEXT)",
    "CREATE TABLE state (path TEXT PRIMARY KEY, node BLOB)",
    "CREATE TABLE tree (id INTEGER PRIMARY KEY, hash BLOB)",
    _table("records", tuple(COLUMNS)),
    *SEARCH_SCHEMA,
]
_INDEXES_1 = {**INDEXES, "time": ""}
_NEW_IN_2 = [
    # A release that knows only format 1 refuses the file, and quotes this name as it does so.
    'CREATE TABLE "format 2: upgrade sealtrail to use this trail" (unused)',
    # An index on `records` would cost each commit a page. This table is filled in batches.
    _table("lookup", LOOKUP_COLUMNS),
]
FILL_LOOKUP = (
    f"INSERT OR FAIL INTO lookup SELECT {', '.join(LOOKUP_COLUMNS)} FROM records"
    " WHERE idx > (SELECT coalesce(max(idx), -1) FROM lookup)"
)

SCHEMA_1 = [*_TABLES, *_indexes("records", _INDEXES_1)]
SCHEMA = [*_TABLES, *_NEW_IN_2, *_indexes("lookup", INDEXES)]
MIGRATION = [
    *(f"DROP INDEX by_{column}" for column in _INDEXES_1),
    *_NEW_IN_2,
    FILL_LOOKUP,
    *_indexes("lookup", INDEXES),
]
"""From format 1 to 2, in one transaction. No record is moved or changed."""
