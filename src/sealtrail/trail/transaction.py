"""How drafts and changes of state become one signed commit."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256

import msgspec

from sealtrail.errors import BadInput
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.merkle import Frontier, leaf_hash
from sealtrail.store import Row, Session
from sealtrail.trail import periods
from sealtrail.trail.head import Head
from sealtrail.trail.open_runs import OpenRuns
from sealtrail.trail.record import LEAF, Draft, pack_entry
from sealtrail.trail.state import DELETED, NodeCache, PendingState, State
from sealtrail.trail.totals import Totals
from sealtrail.trail.tree import grow

_encode = msgspec.json.Encoder().encode


class Transaction:
    """Records and changes of state that are sealed together, or not at all."""

    __slots__ = ("_first", "drafts", "now", "origin", "session", "state", "writes")

    def __init__(self, batch: Batch) -> None:
        self.state = PendingState(batch.state)
        self.now = batch.session.now()
        self.origin = batch.head.origin
        """Changes with a restore, which may have given up what was sealed earlier."""
        self.session = batch.session
        """For reading rows of earlier commits. Write through `then`."""
        self.drafts: list[Draft] = []
        self.writes: list[Callable[[Session], None]] = []
        self._first = batch.size

    def append(self, draft: Draft) -> int:
        """Add a record, and return the index that it will have."""
        self.drafts.append(draft)
        return self._first + len(self.drafts) - 1

    def then(self, write: Callable[[Session], None]) -> None:
        """Change other rows in the same commit, once its records are inserted."""
        self.writes.append(write)

    def check(self) -> None:
        """Refuse now what would otherwise fail the whole commit."""
        if self.state.changes and not self.drafts:
            raise BadInput("A transaction that changes the state must also append a record.")
        for table in self.state.changes.values():
            _encode({key: value for key, value in table.items() if value is not DELETED})
        for draft in self.drafts:
            if draft.meta or not draft.outcome.isascii():
                _encode((draft.meta, draft.outcome))


class Batch:
    """Everything that one commit adds to a checked head."""

    __slots__ = (
        "_runs",
        "_stored",
        "_totals",
        "_writes",
        "head",
        "rows",
        "session",
        "size",
        "state",
    )

    def __init__(
        self, session: Session, head: Head, cache: NodeCache, closed_runs: set[str] | None = None
    ) -> None:
        self.session = session
        self.head = head
        self.size = head.frontier.size
        self._stored = State(session, head.checkpoint.state if head.checkpoint else None, cache)
        self.state = PendingState(self._stored)
        self.rows: list[Row] = []
        self._writes: list[Callable[[Session], None]] = []
        self._totals = Totals()
        self._runs = OpenRuns(session, self.state, set() if closed_runs is None else closed_runs)

    def apply(self, transaction: Transaction) -> None:
        if transaction.state.changes:
            self.state.absorb(transaction.state)
        self._writes += transaction.writes
        for draft in transaction.drafts:
            self.add(draft)

    def add(self, d: Draft) -> None:
        seq = self._runs.number(d) if d.run else -1
        entry = (
            self.size,
            d.time,
            d.kind,
            d.run,
            seq,
            d.task,
            d.call,
            d.about,
            d.actor,
            d.name,
            d.outcome,
            d.provenance,
            _encode(d.meta).decode() if d.meta else "",
            sha256(d.salt + d.body).digest() if d.body else b"",
        )
        d.row = row = entry + (leaf_hash(pack_entry(entry)), d.salt, d.body)  # noqa: RUF005
        self.rows.append(row)
        self._totals.add(d.kind, d.actor, d.name, d.outcome, d.provenance, d.meta)
        self.size += 1

    def seal(self) -> Head:
        """Write the records, the tree, the state and the checkpoint that signs them."""
        head, session = self.head, self.session
        # After a migration the checkpoint is signed again, which tells older releases of it.
        if self.rows or session.migrated or not head.checkpoint:
            frontier = head.frontier.copy()
            self._insert(frontier)
            state = self._stored.commit(self.state.changes)
            checkpoint = Checkpoint.sign(
                head.origin, frontier.size, frontier.root(), state, head.signer
            )
            session.set_head(str(checkpoint.signer), checkpoint.note)
            witnessed = head.witnessed or "witness" in self.state.changes
            head = Head(head.origin, frontier, head.signer, head.secret, checkpoint, witnessed)
        for write in self._writes:
            write(session)
        return head

    def _insert(self, frontier: Frontier) -> None:
        session, before = self.session, frontier.size
        now = session.now()
        if self._runs.started:  # Only a new run makes the table of runs grow.
            for draft in self._runs.silent(now):
                self.add(draft)
        self._runs.save(now)
        self._totals.add_to(self.state)
        session.insert("records", self.rows)
        if nodes := grow(frontier, [row[LEAF] for row in self.rows]):
            session.insert("tree", nodes)
        if before // periods.STEP != self.size // periods.STEP:
            periods.update_periods(session, self.state, self.size)
