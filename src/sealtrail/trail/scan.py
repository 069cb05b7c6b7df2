"""Checks every stored record, and the tree above them, against a checkpoint."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from operator import add, itemgetter

import msgspec

from sealtrail.errors import Tampered
from sealtrail.proof.merkle import Frontier
from sealtrail.store import Filter, Row
from sealtrail.trail.periods import Periods
from sealtrail.trail.record import (
    DIGEST,
    LEAF,
    SALT,
    SALT_BYTES,
    Record,
    pack_entry,
    without_content,
)
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.tree import grow
from sealtrail.trail.verdict import Problem

Progress = Callable[[int, int], None]
"""Told how many records are checked, and how many there are."""

MAX_PROBLEMS = 100
_PAGE_ROWS = 128
_LEAVES_PER_STEP = 8192
_NO_CONTENT = {b"": sha256().digest()}
_digest = type(sha256()).digest


class Scan:
    def __init__(self, snapshot: Snapshot, progress: Progress | None) -> None:
        self._snapshot = snapshot
        self._progress = progress
        self._found: list[tuple[int, int, str]] = []
        self._unlisted = 0
        self._next = 0
        self._leaves: list[bytes] = []
        self._frontier = Frontier()
        self._leaves_sound = True
        self._nodes = 0
        self._first_bad_node: tuple[int, int] | None = None
        self._emptied = bytearray()  # One for each record whose content is gone.
        self._times: list[tuple[int, int]] = []  # The earliest and latest of each page.
        self.erased = 0

    def problems(self) -> list[Problem]:
        self._check_rows()
        loose = self._check_tree() if self._leaves_sound else []
        self._check_erasures()
        listed = [Problem.at(*found) for found in sorted(self._found)]
        if self._unlisted:
            listed.append(Problem(f"and {self._unlisted:,} more"))
        return listed + loose

    def period_faults(self) -> list[str]:
        """For a trail without other problems: whether time filters would miss records."""
        signed = Periods.of(self._snapshot.state)
        found = Periods(signed.covered, signed.width, [])
        for first, times in zip(range(0, signed.covered, _PAGE_ROWS), self._times, strict=False):
            found.including(first, *times)
        return [] if found == signed else ["the signed periods differ from the records' times"]

    def _report(self, first: int, last: int, what: str) -> None:
        if self._found and self._found[-1][1:] == (first - 1, what):
            self._found[-1] = (self._found[-1][0], last, what)
        elif len(self._found) < MAX_PROBLEMS:
            self._found.append((first, last, what))
        else:
            self._unlisted += 1

    def _check_rows(self) -> None:
        size = self._snapshot.size
        stream = self._snapshot.session.scan()
        while True:
            rows: list[Row] = []
            try:
                rows.extend(islice(stream, _PAGE_ROWS))
            except Tampered:
                self._check_page(rows)
                last = max(self._next, size - 1)
                return self._break(self._next, last, "cannot be read, as the file is damaged")
            if not rows:
                break
            self._check_page(rows)
            if len(self._leaves) >= _LEAVES_PER_STEP:
                self._grow()
                if self._progress:
                    self._progress(self._next, size)
        if self._next < size:
            self._break(self._next, size - 1, "cut off the end")
        return self._grow()

    def _check_page(self, rows: list[Row]) -> None:
        size = self._snapshot.size
        with suppress(TypeError, ValueError):  # Such rows are reported below.
            times = [row[1] for row in rows]
            self._times.append((min(times), max(times)))
        if self._next + len(rows) <= size and (leaves := _sound_leaves(rows, self._next)):
            self._leaves += leaves
            self._next += len(rows)
            return
        for row in rows:
            if type(row[0]) is int and self._next <= row[0] < size:
                self._examine(row, self._next)
                self._leaves.append(row[LEAF])
                self._next = row[0] + 1
            else:
                self._report_extra(row[0])

    def _report_extra(self, index: object) -> None:
        at = index if isinstance(index, int) else -1
        self._report(at, at, "inserted; the checkpoint does not sign it")

    def _break(self, first: int, last: int, what: str) -> None:
        """Report a fault that makes the tree above it differ, which need not be said again."""
        self._leaves_sound = False
        self._report(first, last, what)

    def _examine(self, row: Row, expected: int) -> None:
        index = row[0]
        if index > expected:
            self._break(expected, index - 1, "deleted")
        try:
            entry_sound = Record(without_content(row)).consistent
        except Tampered:
            entry_sound = False
        if not entry_sound:
            self._break(index, index, "fields edited, or moved from another place")
        elif row[SALT:] == (b"", b""):
            if row[DIGEST] and self._leaves_sound:
                self._emptied += bytes(index - len(self._emptied)) + b"\x01"
        elif tuple(map(type, row[SALT:])) != (bytes, bytes) or not Record(row).consistent:
            self._report(index, index, "content edited")

    def _grow(self) -> None:
        if self._leaves_sound and (nodes := dict(grow(self._frontier, self._leaves))):
            self._nodes += len(nodes)
            stored = self._snapshot.session.nodes(list(nodes))
            wrong = next((n for n, node in nodes.items() if stored.get(n) != node), None)
            if wrong is not None and not self._first_bad_node:
                width = (wrong + 1) & ~wrong
                first = (wrong + 1 - width) // 2
                self._first_bad_node = first, first + width - 1
        self._leaves.clear()

    def _check_tree(self) -> list[Problem]:
        snapshot = self._snapshot
        if self._frontier.root() != snapshot.checkpoint.root:
            suspects = self._first_bad_node or (0, max(snapshot.size - 1, 0))
            self._report(*suspects, "at least one was rewritten, with its hashes")
        elif self._first_bad_node:
            self._report(*self._first_bad_node, "the stored hash over them was edited or deleted")
        elif snapshot.session.count("tree") != self._nodes:
            return [Problem("rows were added to the tree")]
        return []

    def _check_erasures(self) -> None:
        """Content is absent exactly where a sealed record says that it was erased."""
        if not self._leaves_sound:
            return
        size = self._snapshot.size
        excused = bytearray(size)
        start = 0
        erasures = {"kind": ["erasure"]}
        while rows := self._snapshot.session.select(Filter(start, size, erasures), 64):
            for row in rows:
                for first, last in _ranges(row):
                    excused[first : last + 1] = b"\x01" * (last + 1 - first)
            start = rows[-1][0] + 1
        self.erased = excused.count(1)
        emptied = self._emptied.ljust(size, b"\0")
        if emptied != excused:
            for index, (gone, sealed) in enumerate(zip(emptied, excused, strict=True)):
                if gone != sealed:
                    what = (
                        "removed with no erasure record" if gone else "put back after its erasure"
                    )
                    self._report(index, index, f"content {what}")


def _sound_leaves(rows: list[Row], first: int) -> tuple[bytes, ...] | None:
    """The leaves, if the rows are in order, whole and consistent; else each needs a look.

    This is most of the cost of verifying, so it goes column by column, without a Python loop.
    """
    try:
        columns = list(zip(*rows, strict=True))
        digests, leaves, salts, bodies = columns[DIGEST:]
        entries = map(b"\x00".__add__, map(pack_entry, map(itemgetter(slice(LEAF)), rows)))
        sound = (
            columns[0] == tuple(range(first, first + len(rows)))
            and tuple(map(_digest, map(sha256, entries))) == leaves
            and list(map(_digest, map(sha256, map(add, salts, bodies))))
            == list(map(_NO_CONTENT.get, digests, digests))
            and list(map(len, salts)).count(SALT_BYTES) == len(rows) - digests.count(b"")
        )
    except (TypeError, ValueError):
        return None
    return leaves if sound else None


def _ranges(row: Row) -> list[tuple[int, int]]:
    meta = Record(without_content(row)).meta
    try:
        ranges = msgspec.convert(meta.get("ranges"), list[tuple[int, int]])
    except msgspec.ValidationError:
        return []
    return [(first, last) for first, last in ranges if 0 <= first <= last < row[0]]
