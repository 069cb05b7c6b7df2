"""Exact nearest neighbours, on FAISS.

The vectors live in the sealed records and nowhere else on disk. Each process keeps its own copy
in half precision, and before a search reads only what was saved since its last.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sealtrail.errors import BadInput
from sealtrail.extras import needs_extra
from sealtrail.memory.item import MemoryItem, living, stale_index
from sealtrail.memory.selection import Selection
from sealtrail.trail import Snapshot
from sealtrail.trail.record import BODY
from sealtrail.trail.search import census_of, index_of, searchable

with needs_extra("vectors", "Search by meaning"):
    import faiss
    import numpy as np

MAX_DIMENSIONS = 16_384
_FEW = 2_000  # A selection this small is searched by itself, rather than picked out afterwards.
_PAGE = 512
_HALF_PRECISION = 0.01  # More than a score can be off by, until it is taken from the record.


def embed(
    embedder: Callable[[list[str]], Iterable[Sequence[float]]], texts: list[str]
) -> list[Sequence[float]]:
    answer = embedder(texts)
    vectors = list(answer) if isinstance(answer, Iterable) else []
    if len(vectors) != len(texts):
        raise BadInput("The embedder must return one vector for each text that it is given.")
    return vectors


def pack(vector: Sequence[float]) -> bytes:
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(vector, dtype="<f4")
    except (TypeError, ValueError, OverflowError):
        values = np.empty(0, dtype="<f4")
    if values.ndim != 1 or not 0 < len(values) <= MAX_DIMENSIONS or not np.isfinite(values).all():
        raise BadInput(
            f"A vector is a list of 1 to {MAX_DIMENSIONS:,} finite numbers. Check the embedder."
        )
    return values.tobytes()


def _unit(packed: Sequence[bytes]) -> Any:
    rows = np.frombuffer(b"".join(packed), "<f4").reshape(len(packed), -1).astype(float)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows / np.where(lengths, lengths, 1)).astype(np.float32)


@contextmanager
def _one_thread() -> Iterator[None]:
    """One query gains nothing from OpenMP's threads, and a forked child would wait for them."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


def _sealed_vector(item: MemoryItem) -> bytes:
    return searchable(item.index, item.record.row[BODY]).vector


def vector_of(item: MemoryItem) -> list[float] | None:
    return np.frombuffer(_sealed_vector(item), "<f4").tolist() or None


class OtherEmbedder(BadInput):
    """A vector's length is not that of the stored ones."""

    def __init__(self, stored: int, given: int) -> None:
        super().__init__(
            f"These memories have vectors of {stored} dimensions, and this one has {given}."
            " Use the embedder that saved them, or delete them first."
        )
        self.stored, self.given = stored, given


class Vectors:
    """This process's copy of the vectors. It only proposes: each answer comes from its record."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._made_for: tuple[str, int] | None = None  # A trail's origin, and the dimensions.
        self._index: Any = None
        self._size = 0  # How many of the trail's records have been looked at.

    def nearest(
        self,
        snapshot: Snapshot,
        vector: bytes,
        selection: Selection,
        limit: int,
        min_score: float,
        where: Callable[[MemoryItem], bool] | None,
    ) -> list[MemoryItem]:
        dimensions = census_of(snapshot.state).dimensions
        if not dimensions or not limit:
            return []
        if len(vector) != 4 * dimensions:
            raise OtherEmbedder(dimensions, len(vector) // 4)
        query = _unit([vector])
        items: list[MemoryItem] = []
        for idx, rough in self._candidates(snapshot, dimensions, query, selection, limit):
            if rough < min_score - _HALF_PRECISION or len(items) == limit:
                break
            [item] = living(snapshot, {idx: None})
            if len(sealed := _sealed_vector(item)) != len(vector):
                raise stale_index()
            item = replace(item, score=(score := float(_unit([sealed])[0] @ query[0])))
            if score >= min_score and selection.holds(item) and (where is None or where(item)):
                items.append(item)
        return sorted(items, key=lambda item: (item.score, item.index), reverse=True)

    def _candidates(
        self, snapshot: Snapshot, dimensions: int, query: Any, selection: Selection, limit: int
    ) -> Iterator[tuple[int, float]]:
        """The living rows of the selection, nearest first, for as long as more are asked for."""
        index, options = index_of(snapshot.session), faiss.SearchParameters()
        if selection.clauses and len(few := index.newest(selection.clauses, _FEW)) < _FEW:
            options.sel = faiss.IDSelectorBatch(np.array(few, dtype=np.int64))
        wanted, met = 4 * limit + 16, set[int]()
        while True:
            with self._lock, _one_thread():
                self._catch_up(snapshot, dimensions)
                asked = min(wanted, self._index.ntotal + 1)
                scores, ids = self._index.search(query, asked, params=options)
            hits = zip(ids[0].tolist(), scores[0].tolist(), strict=True)
            new = {i: score for i, score in hits if 0 <= i < snapshot.size and i not in met}
            met.update(new)
            labels = {row[0]: str(row[4]) for row in index.rows(new)}
            if gone := [idx for idx in new if idx not in labels]:
                with self._lock, _one_thread():
                    self._index.remove_ids(np.array(gone, dtype=np.int64))
            yield from (
                (i, s) for i, s in new.items() if i in labels and selection.admits(labels[i])
            )
            if ids[0][-1] < 0:  # FAISS pads its answer when it has no more.
                return
            wanted *= 8

    def _catch_up(self, snapshot: Snapshot, dimensions: int) -> None:
        if self._made_for != (snapshot.checkpoint.origin, dimensions):
            flat = faiss.IndexScalarQuantizer(
                dimensions, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
            )
            self._index, self._size = faiss.IndexIDMap(flat), 0
            self._made_for = snapshot.checkpoint.origin, dimensions
        index, end = index_of(snapshot.session), snapshot.size
        while page := index.newest([], _PAGE, start=self._size, end=end, oldest_first=True):
            packed = {idx: searchable(idx, body).vector for idx, body in index.bodies(page)}
            if fitting := {idx: v for idx, v in packed.items() if len(v) == 4 * dimensions}:
                ids = np.array(list(fitting), dtype=np.int64)
                self._index.add_with_ids(_unit(list(fitting.values())), ids)
            self._size = page[-1] + 1
        self._size = max(self._size, end)
