"""The tables of a trail on PostgreSQL, and how to tell that they are still as they were made."""

from __future__ import annotations

import re

from sealtrail.errors import NoTrail, StorageError
from sealtrail.store.base import schema_changes
from sealtrail.store.postgres_link import Link, Statement
from sealtrail.store.session import COLUMNS, INDEXES

TYPES = {int: "bigint", str: "text", bytes: "bytea"}
TABLES: dict[str, dict[str, str]] = {
    "head": {"signer": "text", "note": "text"},
    "state": {"path": "text", "node": "bytea"},
    "tree": {"id": "bigint", "hash": "bytea"},
    "records": {name: TYPES[kind] for name, kind in COLUMNS.items()},
    "memories": {
        "idx": "bigint",
        "importance": "double precision",
        "length": "bigint",
        "terms": "text",
        "labels": "text",
        "words": "tsvector",
    },
}
_KEYS = {"state": "path", "tree": "id", "records": "idx", "memories": "idx"}
# ANALYZE would keep samples of these where erasure does not reach.
_UNSAMPLED = {"records": ["salt", "body"], "memories": ["terms", "labels"]}
_SECONDARY = {**INDEXES, "time": ""}
_INDEXES = {
    f"by_{column}": f"records USING btree ({column}, idx){f' WHERE {rows}' if rows else ''}"
    for column, rows in _SECONDARY.items()
} | {
    # For one row: a long transaction elsewhere bloats its table, which then seldom shrinks.
    "by_signer": "head USING btree (signer)",
    "by_importance": "memories USING btree (importance, idx)",
    "by_length": "memories USING btree (length, idx DESC)",
    # Without a list of pending entries, which every search would have to read through.
    "by_words": "memories USING gin (words) WITH (fastupdate=off)",
}
# It has no key, and a table that is published cannot be updated without an identity.
_HEAD_IDENTITY = "ALTER TABLE head REPLICA IDENTITY FULL"
_HEAD_BLOCKED = """
SELECT pg_has_role(relowner, 'USAGE') FROM pg_class
WHERE oid = 'head'::regclass AND relreplident <> 'f' AND EXISTS (
    SELECT FROM pg_publication_tables JOIN pg_publication USING (pubname)
    WHERE schemaname = ? AND tablename = 'head' AND pubupdate)
"""
_SLOW = 3600.0  # Seconds for a statement that reads a whole table.

# Everything in the schema or on its tables, as (kind, name, definition).
_CATALOG = """
WITH space AS (SELECT oid FROM pg_namespace WHERE nspname = ?),
own AS (SELECT * FROM pg_class WHERE relnamespace = (SELECT oid FROM space))
SELECT CASE relkind WHEN 'r' THEN 'table' WHEN 'v' THEN 'view' ELSE 'relation' END, relname::text,
    concat_ws(' ', (
        SELECT string_agg(concat_ws(' ', attname, format_type(atttypid, atttypmod),
            'COLLATE ' || (SELECT collname FROM pg_collation WHERE oid = attcollation),
            nullif(attgenerated::text, '')), ', ' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = own.oid AND attnum > 0 AND NOT attisdropped),
        nullif(relpersistence::text, 'p'),
        (SELECT amname FROM pg_am WHERE oid = relam AND amname <> 'heap'))
    FROM own WHERE relkind NOT IN ('i', 'I')
UNION ALL SELECT 'index', (SELECT relname FROM pg_class WHERE oid = indexrelid),
    concat_ws(' ', CASE WHEN indisunique THEN 'UNIQUE' END, relname,
        substring(pg_get_indexdef(indexrelid) FROM 'USING .*'))
    FROM own JOIN pg_index ON indrelid = own.oid WHERE indisvalid AND indisready
UNION ALL SELECT 'row security of', relname, '' FROM own WHERE relrowsecurity
UNION ALL SELECT 'inheritance of', relname, ''
    FROM own JOIN pg_inherits ON own.oid IN (inhrelid, inhparent)
UNION ALL SELECT 'trigger', tgname, ''
    FROM own JOIN pg_trigger ON tgrelid = own.oid WHERE NOT tgisinternal
UNION ALL SELECT 'rule', rulename, ''
    FROM own JOIN pg_rewrite ON ev_class = own.oid WHERE relkind = 'r'
UNION ALL SELECT 'policy', polname, '' FROM own JOIN pg_policy ON polrelid = own.oid
UNION ALL SELECT 'constraint', conname, ''
    FROM own JOIN pg_constraint ON conrelid = own.oid WHERE contype NOT IN ('p', 'n')
UNION ALL SELECT object.type, object.identity, ''
    FROM pg_depend, pg_identify_object(classid, objid, 0) object
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = (SELECT oid FROM space)
    AND deptype = 'n' AND classid <> 'pg_class'::regclass
"""
_ABILITIES = """
SELECT e::text, pg_encoding_max_length(pg_char_to_encoding(e)), EXISTS (
    SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals))
FROM getdatabaseencoding() e
"""
_CONTENTS = """
SELECT has_schema_privilege(oid, 'USAGE'),
    ARRAY(SELECT relname::text FROM pg_class WHERE relnamespace = pg_namespace.oid)
FROM pg_namespace WHERE nspname = ?
"""


def _columns(table: str) -> str:
    # "C" compares bytes, so no upgrade of the server's locales can disorder an index.
    typed = (f"{name} {kind}" for name, kind in TABLES[table].items())
    return ", ".join(c + ' COLLATE "C"' if c.endswith(" text") else c for c in typed)


def _plain(definition: str) -> str:
    """Without the quotes, brackets and casts that the server adds."""
    return re.sub(r"::(text|integer)\b|[\"'()]", "", definition)


def _ask_catalog(link: Link, sql: str) -> list[tuple[str, ...]]:
    """With the trail's schema out of sight, so that no function in it can answer instead."""
    path = "SELECT pg_catalog.set_config('search_path', ?, true)"
    return link.run(
        Statement(path, ["pg_catalog, pg_temp"]),
        Statement(sql, [link.address.schema]),
        Statement(path, [search_path(link)]),
    )[1]


def search_path(link: Link) -> str:
    return f'"{link.address.schema}", pg_temp'


def require_trail(link: Link) -> None:
    """Raise unless the schema holds a trail, or the remains of one."""
    shown, schema = link.address.shown, link.address.schema
    if not (found := _ask_catalog(link, _CONTENTS)):
        raise NoTrail(f"There is no trail at {shown}. Check the database and the trail's name.")
    [(allowed, names)] = found
    if not allowed:
        raise StorageError(
            f"{shown} cannot be used: permission denied for schema {schema}."
            " Grant the role what docs/postgres.md lists."
        )
    if not names:
        raise NoTrail(f"There is no trail at {shown}: its schema is empty.", occupied=True)
    if len(TABLES.keys() & set(names)) < 2:
        raise NoTrail(
            f"The schema {schema} at {shown} holds something else. Give the trail another name.",
            foreign=True,
        )


def create(link: Link, *, with_schema: bool) -> None:
    [[(encoding, width, has_lz4)]] = link.run(Statement(_ABILITIES))
    if encoding != "UTF8" and width > 1:
        raise StorageError(
            f"{link.address.shown} is in the encoding {encoding}, which cannot hold every text."
            " Use a database that was created with ENCODING 'UTF8'."
        )
    statements = [
        *([f'CREATE SCHEMA "{link.address.schema}"'] if with_schema else []),
        *(f"CREATE TABLE {table} ({_columns(table)})" for table in TABLES),
        *(f"ALTER TABLE {table} ADD PRIMARY KEY ({key})" for table, key in _KEYS.items()),
        *(f"CREATE INDEX {name} ON {definition}" for name, definition in _INDEXES.items()),
        *(
            f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0"
            for table, columns in _UNSAMPLED.items()
            for column in columns
        ),
        _HEAD_IDENTITY,
    ]
    if has_lz4:  # The default compression is most of the cost of a large record.
        statements.append("ALTER TABLE records ALTER body SET COMPRESSION lz4")
    link.run(*map(Statement, statements))


def allow_publication(link: Link) -> None:
    """Let a trail that was made in format 1 be written where its tables are published."""
    for (owns,) in link.run(Statement(_HEAD_BLOCKED, [link.address.schema]))[0]:
        if not owns:
            raise StorageError(
                f"{link.address.shown} is in a publication, so its table `head` needs a replica"
                f" identity. As the table's owner, in its schema, run: {_HEAD_IDENTITY}"
            )
        link.run(Statement(_HEAD_IDENTITY))


def faults(link: Link) -> list[str]:
    expected = {
        **{("table", table): _columns(table) for table in TABLES},
        **{("index", f"{t}_pkey"): f"UNIQUE {t} USING btree ({key})" for t, key in _KEYS.items()},
        **{("index", name): definition for name, definition in _INDEXES.items()},
    }
    return schema_changes(
        {key: _plain(definition) for key, definition in expected.items()},
        {(kind, name): _plain(text) for kind, name, text in _ask_catalog(link, _CATALOG)},
    )


def index_faults(link: Link) -> list[str]:
    """Compare what each index of `records` leads to with what the table holds."""
    indexes = {"records_pkey": ("idx", "idx", "true")}
    indexes |= {f"by_{c}": (c, f"{c}, idx", rows or "true") for c, rows in _SECONDARY.items()}

    def checksum(column: str) -> str:
        return f"sum(hash{'int8' if COLUMNS[column] is int else 'text'}extended({column}, idx))"

    link.run(Statement("SET LOCAL enable_sort = off"))
    through_indexes = [
        link.run(
            Statement(
                f"SELECT {checksum(column)} FROM"
                f" (SELECT {order} FROM records WHERE {rows} ORDER BY {order} OFFSET 0) walk"
            ),
            extra=_SLOW,
        )[0][0][0]
        for column, order, rows in indexes.values()
    ]
    sums = ", ".join(f"{checksum(c)} FILTER (WHERE {rows})" for c, _, rows in indexes.values())
    *_, [in_table] = link.run(
        Statement("SET LOCAL enable_seqscan = on"),
        Statement("SET LOCAL enable_indexscan = off"),
        Statement(f"SELECT {sums} FROM records"),
        extra=_SLOW,
    )
    return [
        f"the index {name!r} does not match its table"
        for name, one, other in zip(indexes, through_indexes, in_table, strict=True)
        if one != other
    ]


def vacuum(link: Link) -> None:
    """Free dead rows. The server skips, with a warning, tables that the role does not own."""
    schema = f'"{link.address.schema}"'
    # The indexes of records hold no content, so the server may put off reading through them.
    # Starting parallel workers would take longer than all the rest.
    link.run(Statement(f"VACUUM (TRUNCATE false, PARALLEL 0) {schema}.records"), extra=_SLOW)
    link.run(
        Statement(f"VACUUM (TRUNCATE false, INDEX_CLEANUP true) {schema}.memories"), extra=_SLOW
    )
    # The commonest words of memories are in the statistics, which searches need.
    link.run(Statement(f'ANALYZE "{link.address.schema}".memories'), extra=_SLOW)
