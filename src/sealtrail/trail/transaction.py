"""How drafts and changes of state become one signed commit."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256

import msgspec

from sealtrail.errors import BadInput
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.store import Row, Session
from sealtrail.trail.head import Head
from sealtrail.trail.record import LEAF, Draft, seal_entry
from sealtrail.trail.state import DELETED, NodeCache, PendingState, State
from sealtrail.trail.totals import Totals, count_draft, new_stats
from sealtrail.trail.tree import grow

OPEN_RUNS = "run"
"""The state table with each unfinished run's statistics and number of records."""

_encode = msgspec.json.Encoder().encode


class Transaction:
    """Records and changes of state that are sealed together, or not at all."""

    def __init__(self, batch: Batch) -> None:
        self.state = PendingState(batch.state)
        self.now = batch.session.now()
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
        _encode([(draft.meta, draft.outcome) for draft in self.drafts])


class Batch:
    """Everything that one commit adds to a checked head."""

    def __init__(self, session: Session, head: Head, cache: NodeCache) -> None:
        self.session = session
        self.head = head
        self.size = head.frontier.size
        self._stored = State(session, head.checkpoint.state if head.checkpoint else None, cache)
        self.state = PendingState(self._stored)
        self._rows: list[Row] = []
        self._writes: list[Callable[[Session], None]] = []
        self._totals = Totals()
        self._runs: dict[str, dict[str, int] | None] = {}

    def apply(self, transaction: Transaction) -> None:
        self.state.absorb(transaction.state)
        self._writes += transaction.writes
        for draft in transaction.drafts:
            self.add(draft)

    def add(self, d: Draft) -> None:
        seq = self._number(d) if d.run else -1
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
        d.row = (*entry, seal_entry(entry), d.salt, d.body)
        self._rows.append(d.row)
        self._totals.add(d.kind, d.actor, d.name, d.outcome, d.provenance, d.meta)
        self.size += 1

    def _number(self, draft: Draft) -> int:
        """Count a record into its run. The run's last record seals the count."""
        if draft.kind == "run.start":
            self._runs[draft.run] = {"records": 0, **new_stats()}
        elif draft.run not in self._runs:
            self._runs[draft.run] = self.state.get(OPEN_RUNS, draft.run)
        if (stats := self._runs[draft.run]) is None:
            return -1
        seq = stats["records"]
        stats["records"] += 1
        count_draft(stats, draft)
        if draft.kind in ("run.end", "run.error"):
            draft.meta.update(records=stats.pop("records"), stats=stats)
            self._runs[draft.run] = None
        return seq

    @property
    def last_row(self) -> Row | None:
        return self._rows[-1] if self._rows else None

    def seal(self) -> Head:
        """Write the records, the tree, the state and the checkpoint that signs them."""
        head = self.head
        if head.checkpoint and not self._rows:
            self._finish_writes()
            return head
        self._totals.add_to(self.state)
        for run, stats in self._runs.items():
            self.state.put(OPEN_RUNS, run, stats or DELETED)
        frontier = head.frontier.copy()
        nodes = grow(frontier, [row[LEAF] for row in self._rows])
        self.session.insert("records", self._rows)
        self.session.insert("tree", nodes)
        state = self._stored.commit(self.state.changes)
        checkpoint = Checkpoint.sign(
            head.origin, frontier.size, frontier.root(), state, head.signer
        )
        self.session.set_head(str(checkpoint.signer), checkpoint.note)
        self._finish_writes()
        witnessed = head.witnessed or "witness" in self.state.changes
        return Head(head.origin, frontier, head.signer, head.secret, checkpoint, witnessed)

    def _finish_writes(self) -> None:
        for write in self._writes:
            write(self.session)
