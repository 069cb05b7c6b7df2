"""Reading records so that what is handed on is what was verified."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sealtrail.errors import NoTrail, Tampered
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.merkle import Frontier
from sealtrail.trail import Problem, Record, Trail
from sealtrail.trail.query import PAGE_ROWS
from sealtrail.trail.reading import Keys
from sealtrail.trail.record import LEAF
from sealtrail.trail.scan import MAX_PROBLEMS, Progress
from sealtrail.trail.snapshot import Snapshot
from sealtrail.views.records import EVERYTHING, Selection

_CHANGED = "the trail was changed while it was being read"


class VerifiedReading:
    """Verifies a trail, then proves each record that it gives out against that checkpoint.

    `verdict` is true of all that was given out so far, so look at it again at the end. A damaged
    trail still gives what can be read of it. Records sealed after the verification are left out.
    Naming the `selection` that will be read usually spares a second verification.
    """

    def __init__(
        self,
        trail: Trail,
        key: Keys | None = None,
        progress: Progress | None = None,
        selection: Selection = EVERYTHING,
    ) -> None:
        self.trail, self._key, self._progress = trail, key, progress
        self._tallied = _tally(trail, selection) if selection.given else None
        self.verdict = trail.verify(key, None, progress)
        if self.verdict.status == "missing":
            raise NoTrail(self.verdict.problems[0])

    def records(self, selection: Selection = EVERYTHING) -> Iterator[Record]:
        size = self.verdict.records
        frontier, count, erased = Frontier(), 0, 0
        for page in self._pages(selection.within(end=size)):
            if self.sound and not self._proved(page, frontier):
                self.condemn(Problem.at(page[0].index, page[-1].index, _CHANGED))
            count += len(page)
            erased += sum(record.erased for record in page)
            yield from page
            if self._progress:
                self._progress(page[-1].index + 1, size)
        # A proof cannot show that no match was taken away, nor that an erasure is on record.
        # That the same matches were there before the verification does.
        as_before = self._tallied == (selection, size, count, erased)
        if self.sound and not as_before and (erased or count != size):
            again = self.trail.verify(self._key, self.verdict.checkpoint, self._progress)
            lost = not selection.given and count != size
            if lost or again.status in ("tampered", "missing"):
                self.condemn(Problem(_CHANGED), *again.problems)

    def condemn(self, *problems: Problem) -> None:
        """Make the verdict `tampered`, for what was found after the verification."""
        known = self.verdict.problems if self.verdict.status == "tampered" else []
        listed = [*known, *problems][: 2 * MAX_PROBLEMS]
        self.verdict = replace(self.verdict, status="tampered", problems=listed)

    @property
    def sound(self) -> bool:
        return self.verdict.status != "tampered"

    def _pages(self, selection: Selection) -> Iterator[list[Record]]:
        page: list[Record] = []
        try:
            for record in selection.read(self.trail):
                page.append(record)
                if len(page) == PAGE_ROWS:
                    yield page
                    page = []
        except Tampered as error:
            self.condemn(Problem(f"reading stopped early: {error}"))
        if page:
            yield page

    def _proved(self, page: list[Record], frontier: Frontier) -> bool:
        checkpoint = self.verdict.checkpoint
        try:
            with self.trail.snapshot() as snapshot:
                return checkpoint is not None and signed_by(checkpoint, page, snapshot, frontier)
        except Tampered:
            return False


def _tally(trail: Trail, selection: Selection) -> tuple[Selection, int, int, int] | None:
    """The trail's size, how many records match, and how many of those are erased."""
    try:
        size = trail.size
        erased = Counter(record.erased for record in selection.within(end=size).read(trail))
    except Tampered:
        return None
    return selection, size, erased.total(), erased[True]


def signed_by(
    checkpoint: Checkpoint, records: list[Record], snapshot: Snapshot, frontier: Frontier
) -> bool:
    """Whether these records, in order, with stored hashes for those between, give its root.

    `frontier` is of the records before them, and is moved past them.
    """
    indexes = [record.index for record in records]
    # Before each record, and after the last, lies a span of others that is often empty.
    gaps = list(
        zip([frontier.size, *(i + 1 for i in indexes)], [*indexes, checkpoint.size], strict=True)
    )
    if any(start > end for start, end in gaps) or not all(each.consistent for each in records):
        return False
    snapshot.tree.prefetch(gap for gap in gaps if gap[0] < gap[1])
    leaves: list[bytes] = []
    for record, (start, end) in zip(records, gaps, strict=False):
        if start < end:
            frontier.extend(leaves)
            leaves = []
            for level, node in snapshot.tree.covering(start, end):
                frontier.extend([node], level)
        leaves.append(record.row[LEAF])
    frontier.extend(leaves)
    return snapshot.tree.extended(frontier, checkpoint.size).root() == checkpoint.root
