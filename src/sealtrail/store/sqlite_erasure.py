"""Keeps an erasure on SQLite from stranding copies of content, and frees the space it leaves.

`secure_delete` zeroes what is deleted. But where SQLite moves rows between pages, it leaves copies
in the unused part of a page, which no later erasure reaches. So a row with content must not move.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sealtrail.store.session import COLUMNS, Session

_SMALLEST_ROW = 64  # bytes
_FEWEST_TO_PACK = 32
_ROWS_PER_STEP = 8192
_LEAST_TO_GIVE_BACK = 1 << 20
_MOST_TO_REWRITE = 128 << 20  # Writers wait while the file is rewritten.


def may_split(session: Session, indexes: Sequence[int]) -> bool:
    """Whether erasing these can split a page, after which the file must be rewritten.

    A row too long for a page keeps as little as an eighth of a page there. If more than that is
    left of it after erasing, it grows on its page.
    """
    page = _pragma(session, "page_size")
    texts = " || ".join(name for name, kind in COLUMNS.items() if kind is str)
    kept = f"length(CAST({texts} AS BLOB))"
    return bool(
        session.execute(
            "SELECT 1 FROM records WHERE idx IN (SELECT value FROM json_each(?))"
            f" AND {kept} > ? AND {kept} + length(body) > ? LIMIT 1",
            [str(list(indexes)), page // 8 - 248, page - 384],
        )
    )


def pack(session: Session, indexes: Sequence[int]) -> bool:
    """Put rows that were just erased on fewer pages, so that new records can have the rest.

    Returns whether so much of the file is now free that it is worth rewriting.
    """
    if len(indexes) < _FEWEST_TO_PACK:
        return False
    page = _pragma(session, "page_size")
    # SQLite balances a page with two beside it, so rows this far from any content move alone.
    margin = 3 * page // _SMALLEST_ROW
    for first, last in _clusters(indexes, margin):
        # Twice the margin, to take in what the erasure before this one had to leave.
        for start, end in _without_content(session, first - 2 * margin, last + 1 + margin, margin):
            for at in range(start, end, _ROWS_PER_STEP):
                where, step = (
                    "FROM records WHERE idx >= ? AND idx < ?",
                    (at, min(at + _ROWS_PER_STEP, end)),
                )
                rows = session.execute(f"SELECT * {where} ORDER BY idx", step)
                session.execute(f"DELETE {where}", step)
                session.insert("records", rows)
    free = page * _pragma(session, "freelist_count")
    used = page * _pragma(session, "page_count") - free
    return free >= max(used, _LEAST_TO_GIVE_BACK) and used <= _MOST_TO_REWRITE


def _clusters(indexes: Sequence[int], gap: int) -> Iterator[tuple[int, int]]:
    """The first and last of each large group of indexes that lie close together."""
    breaks = [at for at in range(1, len(indexes)) if indexes[at] - indexes[at - 1] > gap]
    for start, end in pairwise([0, *breaks, len(indexes)]):
        if end - start >= _FEWEST_TO_PACK:
            yield indexes[start], indexes[end - 1]


def _without_content(
    session: Session, start: int, end: int, margin: int
) -> Iterator[tuple[int, int]]:
    """The ranges of rows that are a margin away from any with content, and from those not read."""
    [(size,)] = session.execute("SELECT max(idx) + 1 FROM records")
    sql = "SELECT idx FROM records WHERE idx >= ? AND idx < ? AND length(body) > 0 ORDER BY idx"
    held = [index for (index,) in session.execute(sql, (start, end))]
    edges = [start - 1 if start > 0 else -1 - margin, *held, end if end < size else size + margin]
    for before, after in pairwise(edges):
        if after - before > 2 * margin + 1:
            yield before + 1 + margin, after - margin


def _pragma(session: Session, name: str) -> int:
    return int(session.execute(f"PRAGMA {name}")[0][0])
