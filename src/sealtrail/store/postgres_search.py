"""The index of memories on PostgreSQL's text search. `postgres_schema` has its table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from sealtrail.errors import Tampered
from sealtrail.store.postgres_link import Statement
from sealtrail.store.postgres_session import PostgresSession
from sealtrail.store.search import INDEX_COLUMNS, Clauses, IndexRow, SearchIndex, listed
from sealtrail.store.session import Row

_ROWS_PER_INSERT = 256
_SWEEP_SECONDS = 3600.0


def _distinct(row: IndexRow) -> str:
    return " ".join({*row.labels.split(), *row.terms.split()})


class PostgresIndex(SearchIndex):
    session: PostgresSession

    def _sweep(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        self.session.allow(_SWEEP_SECONDS)
        return self.session.execute(sql, parameters)

    def _select(self, columns: str, table: str, indexes: Iterable[int]) -> list[Row]:
        # One statement for any number of rows, which the server need not plan each time.
        sql = f"SELECT {columns} FROM {table} WHERE idx = ANY (CAST(? AS bigint[]))"
        wanted = list(indexes)
        return self.session.run(Statement(sql, [wanted], frequent=True))[-1] if wanted else []

    def add(self, rows: Sequence[IndexRow]) -> None:
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            chunk = rows[start : start + _ROWS_PER_INSERT]
            values = ", ".join(["(?, ?, ?, ?, ?, CAST(? AS tsvector))"] * len(chunk))
            self.session.execute(
                f"INSERT INTO memories ({INDEX_COLUMNS}, words) VALUES {values}",
                [value for row in chunk for value in (*row, _distinct(row))],
            )

    def remove(self, indexes: Sequence[int]) -> None:
        self.session.execute(f"DELETE FROM memories WHERE idx IN ({listed(indexes)})")

    def replace_all(self, batches: Iterable[Sequence[IndexRow]]) -> None:
        self._sweep("WITH gone AS (DELETE FROM memories) SELECT 1")  # Sent now, not held back.
        for rows in batches:
            self.add(rows)

    def purge(self) -> None:
        """Only VACUUM can, and it runs in no transaction."""

    def _matching(self, clauses: Clauses) -> tuple[str, str, str]:
        query = " & ".join([f"({' | '.join(clause)})" for clause in clauses])
        return "idx", "memories WHERE words @@ CAST(? AS tsquery)", query

    def shortest(self, clauses: Clauses, limit: int, phrase: str = "") -> list[tuple[int, int]]:
        _, source, query = self._matching(clauses)
        holding, given = (" AND strpos(terms, ?) > 0", [phrase]) if phrase else ("", [])
        rows = self._sweep(
            f"SELECT length, idx FROM {source}{holding} ORDER BY length, idx DESC LIMIT ?",
            (query, *given, limit),
        )
        return [(length, idx) for length, idx in rows]

    def lookup_cost(self, rows: int) -> int:
        return 50 + rows // 2000

    def filed(self, row: IndexRow) -> list[tuple[int, str]]:
        return [(row.idx, _distinct(row))]

    def postings(self) -> Iterator[tuple[str, Sequence[int]]]:
        execute = self._sweep
        # The same sum through each index: only `important` reads the second, so check it here.
        by_key, by_importance = (
            execute(
                "SELECT sum(hashfloat8extended(importance, idx))"
                f" FROM (SELECT importance, idx FROM memories ORDER BY {order} OFFSET 0) walk"
            )
            for order in ("idx", "importance, idx")
        )
        if by_key != by_importance:
            raise Tampered("its order of importance is not that of its rows")
        execute(
            "DECLARE postings NO SCROLL CURSOR FOR SELECT token, idx"
            " FROM (SELECT DISTINCT unnest(tsvector_to_array(words)) AS token FROM memories) AS t,"
            " LATERAL (SELECT idx FROM memories"
            " WHERE words @@ CAST(quote_literal(token) AS tsquery) OFFSET 0) AS found"
        )
        while rows := execute("FETCH 8192 FROM postings"):
            yield from ((token, [index]) for token, index in rows)
        execute("CLOSE postings")
