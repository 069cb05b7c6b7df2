"""One transaction on PostgreSQL, in as few round trips as it can take."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from itertools import chain, count
from operator import length_hint
from typing import Any

from psycopg.copy import Copy, FileWriter

from sealtrail.store.postgres_link import Link, Statement
from sealtrail.store.postgres_schema import TYPES
from sealtrail.store.session import COLUMNS, INDEXES, TEXTS, Filter, Row, Session, insertion

HEADS = "SELECT signer, note FROM head ORDER BY signer LIMIT 2"
_ALL = ", ".join(COLUMNS)
_CHANGE = re.compile(r"(INSERT|UPDATE|DELETE)\b(?!.*\bRETURNING\b)", re.DOTALL)
_COPY_FROM_ROWS = 33
_COPY_BYTES = 2 * 1024 * 1024  # Each statement shows the other writers that this one is alive.
_MAX_HELD = 64
_SCAN_ROWS = 256
_SCAN_BYTES = 2 * 1024 * 1024
_SLOWEST_ROWS_PER_SECOND = 10_000
_MAX_EXTRA_SECONDS = 3600.0


class PostgresSession(Session):
    """Changes are held back until the next question or the commit, and travel with it."""

    body_like = "convert_from(body, 'SQL_ASCII') COLLATE \"C\" ILIKE ?"
    text_like = f"({TEXTS}) ILIKE ?"

    def __init__(self, link: Link, clock: int) -> None:
        self.link = link
        self._clock_ahead = clock - time.monotonic_ns() // 1000
        self.known_heads: list[Row] | None = None
        self.known_leaves: dict[int, Any] = {}
        self.known_state: dict[str, Any] = {}
        self.size: int | None = None
        """The number of records, once this transaction has added some."""
        self.first = 0
        """The index of the first that it has added."""
        self.used_paths: dict[str, None] = {}
        """The nodes of the state that it has read or written."""
        self._held: list[Statement] = []
        self._page: list[list[Row]] | None = None  # Where the answer that is on its way belongs.
        self._cursors = count()
        self._extra = 0.0

    def may_erase(self) -> bool:
        rights = (f"has_column_privilege('records', '{c}', 'UPDATE')" for c in ("salt", "body"))
        return all(self.execute(f"SELECT {', '.join(rights)}")[0])

    def now(self) -> int:
        """Microseconds by the server's clock, the only one that all workers share."""
        return time.monotonic_ns() // 1000 + self._clock_ahead

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        if _CHANGE.match(sql):
            self._hold(Statement(sql, parameters, frequent=0 < len(parameters) < 1000))
            return []
        return self.run(Statement(sql, parameters))[-1]

    def _hold(self, change: Statement) -> None:
        self._held.append(change)
        if len(self._held) == _MAX_HELD:
            self.run()

    def run(self, *statements: Statement) -> list[list[Row]]:
        self._collect_page()
        held, self._held = self._held, []
        extra, self._extra = self._extra, 0.0
        return self.link.run(*held, *statements, extra=extra)

    def allow(self, seconds: float) -> None:
        """Let the server take this much longer than usual over the next question."""
        self._extra = seconds

    def _without_sorting(self, *statements: Statement) -> list[Row]:
        """The rows of the last statement, whose ORDER BY then decides which index is used."""
        off, on = (Statement(f"SET LOCAL enable_sort = {value}") for value in ("off", "on"))
        return self.run(off, *statements, on)[-2]

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if not rows:
            return
        if table == "records":
            self.first, self.size = rows[0][0], rows[-1][0] + 1
        if len(rows) < _COPY_FROM_ROWS:
            sql = insertion(self.insert_verb, table, len(rows[0]), len(rows))
            self._hold(Statement(sql, list(chain.from_iterable(rows)), True, adds=len(rows)))
            return
        if self._held or self._page is not None:
            self.run()
        left = iter(rows)
        for first in left:
            data = BytesIO()
            with Copy(self.link.connection.cursor(), binary=True, writer=FileWriter(data)) as copy:
                copy.set_types([TYPES[type(value)] for value in first])
                adds = 0
                for row in chain([first], left):
                    copy.write_row(row)
                    adds += 1
                    if data.tell() > _COPY_BYTES:
                        break
            self.link.copy_in(table, data.getvalue(), adds)

    def scan(self) -> Iterator[Row]:
        cursor = f"scan_{next(self._cursors)}"
        sql = f"DECLARE {cursor} NO SCROLL CURSOR FOR SELECT {_ALL} FROM records ORDER BY idx"
        pages = [self._without_sorting(Statement(sql), Statement(f"FETCH 16 FROM {cursor}"))]
        while rows := pages.pop():
            size = sum([length_hint(row[-1]) for row in rows]) + 1
            page = min(_SCAN_ROWS, _SCAN_BYTES * len(rows) // size + 1)
            # The server reads the next page while the caller has this one.
            self._collect_page()
            self.link.send(Statement(f"FETCH {page} FROM {cursor}"))
            self._page = pages
            yield from rows
            self._collect_page()

    def _collect_page(self) -> None:
        if (pages := self._page) is not None:
            self._page = None
            pages += self.link.receive()

    def heads(self) -> list[Row]:
        return self.execute(HEADS) if self.known_heads is None else self.known_heads

    def set_head(self, signer: str, note: str) -> None:
        if self.fresh:
            super().set_head(signer, note)
        else:
            self.execute("UPDATE head SET signer = ?, note = ? WHERE signer > ''", (signer, note))
        self.known_heads = None

    def leaves(self, start: int, end: int) -> dict[int, Any]:
        if start in self.known_leaves and end - 1 in self.known_leaves:
            return {i: leaf for i, leaf in self.known_leaves.items() if start <= i < end}
        return super().leaves(start, end)

    def state_node(self, path: str) -> Any:
        self.used_paths[path] = None
        return self.known_state[path] if path in self.known_state else super().state_node(path)

    def save_state(self, nodes: Mapping[str, bytes | None]) -> None:
        super().save_state(nodes)
        self.known_state.update(nodes)
        self.used_paths.update(dict.fromkeys(nodes))

    def select(self, wanted: Filter, limit: int, newest_first: bool = False) -> list[Row]:
        rows = max(wanted.end - wanted.start, 0)
        self.allow(min(rows / _SLOWEST_ROWS_PER_SECOND, _MAX_EXTRA_SECONDS))
        column, where, parameters = self.condition(wanted)
        way = "DESC" if newest_first else "ASC"
        by_index = f"ORDER BY idx {way} LIMIT {limit:d}"
        if not column:
            sql = f"SELECT {_ALL} FROM records WHERE {where} {by_index}"
            return self._without_sorting(Statement(sql, parameters))
        # One short walk of the column's index for each value. Given a plain `=`, the planner
        # would drop the column from the order, and might walk the whole primary key instead.
        others = {name: values for name, values in wanted.among.items() if name != column}
        _, where, parameters = self.condition(replace(wanted, among=others))
        sql = f"""
            SELECT found.* FROM unnest(?) AS value, LATERAL (
                SELECT {_ALL} FROM records
                WHERE {column} = ANY (ARRAY[value]) AND {INDEXES[column] or "true"} AND {where}
                ORDER BY {column} {way}, idx {way} LIMIT {limit:d}
            ) AS found {by_index}"""
        values = list(set(wanted.among[column]))
        return self._without_sorting(Statement(sql, [values, *parameters]))
