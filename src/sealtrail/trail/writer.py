"""The one path by which records enter a trail."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from sealtrail.errors import NoTrail, StorageError, Tampered
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.store import ConnectionLost, Row, Session, Store
from sealtrail.trail import lifetime
from sealtrail.trail.commits import CommitQueue, Item
from sealtrail.trail.head import Head, adopt
from sealtrail.trail.jobs import Job, TaskJob, ThreadJob
from sealtrail.trail.keys import Keyring
from sealtrail.trail.record import LEAF, Draft
from sealtrail.trail.seen import Seen
from sealtrail.trail.snapshot import TRAIL_TABLE, Snapshot
from sealtrail.trail.state import NodeCache
from sealtrail.trail.transaction import Batch, Transaction
from sealtrail.trail.witness_submitter import Submitter
from sealtrail.trail.witnesses import Witnesses


class _Doubt(NamedTuple):
    """A commit that was sent, but not seen to succeed."""

    items: list[Item]
    last_row: Row


class Writer:
    def __init__(self, store: Store, keys: Keyring, seen: Seen) -> None:
        self.store = store
        self.keys = keys
        self.seen = seen
        self.queue = CommitQueue(self._commit)
        self.head: Head | None = None
        self._cache: NodeCache = {}
        self._closed_runs: set[str] = set()
        self._doubt: _Doubt | None = None
        self._submitter: Submitter | None = None
        lifetime.register(self)

    def _transact(self, work: Callable[[Transaction], object]) -> object:
        self.queue.run(job := ThreadJob(work))
        if job.error:
            raise job.error
        return job.result

    def _commit(self, items: list[Item]) -> None:
        deadline = time.monotonic() + self.store.patience
        retried = False  # Once at least, as this process itself may have been frozen.
        while True:
            try:
                return self._attempt(items)
            except ConnectionLost:
                if retried and time.monotonic() > deadline:
                    raise
                retried = True
                time.sleep(0.05)
            except Tampered:
                # Tables that this release does not know may be those of a newer format.
                with suppress(Tampered, NoTrail), self.store.reading() as session:
                    Snapshot(session)
                raise
            except BaseException as error:
                if not isinstance(error, Exception):  # Ctrl-C can skip a rollback.
                    self.store.close()
                raise

    def _attempt(self, items: list[Item]) -> None:
        with self.store.writing() as session:
            self.queue.take_waiting()  # Those that came while another process held the lock.
            batch = self._begin(session)
            self._resolve_doubt(session, items)
            for item in items:
                if isinstance(item, Draft):
                    batch.add(item)
                elif not item.done and item.start():
                    _run(item, batch)
            head, now = batch.seal(), session.now()
            if batch.rows:
                self._doubt = _Doubt(items.copy(), batch.rows[-1])
        _mark_done(items)
        items.clear()
        self._doubt = None
        self.advance(head, now)

    def advance(self, head: Head, now: int) -> None:
        """Take note of a head that is committed."""
        assert head.checkpoint
        self.head, head.time = head, now
        self.seen.remember(head.checkpoint, now)
        if head.witnessed:
            if self._submitter is None:
                witnesses = Witnesses(self.store, self.keys, self._transact)
                self._submitter = Submitter(witnesses, self.settle)
            self._submitter.committed(head.checkpoint.size)

    def _begin(self, session: Session) -> Batch:
        if not session.fresh:
            head, lost = adopt(session, self.store.location, self.head, self.keys, self.seen)
            batch = Batch(session, head, self._cache, self._closed_runs)
            if lost:
                cite(batch, "trail.lost", lost)
            return batch
        if self.head:  # A new trail would lift the stop switch and refill every limit.
            raise Tampered(
                f"{self.store.location} was deleted while in use. Put it back, or open it again"
                " to start a new trail."
            )
        batch = Batch(session, Head.first(self.keys.default()), self._cache)
        batch.state.put(TRAIL_TABLE, "secret", batch.head.wrapped_secret())
        if predecessor := self.seen.here():
            cite(batch, "trail.start", [predecessor])
        return batch

    def _resolve_doubt(self, session: Session, items: list[Item]) -> None:
        if self._doubt:
            sent, row = self._doubt
            if session.leaves(row[0], row[0] + 1).get(row[0]) == row[LEAF]:
                _mark_done(sent)
                sealed = set(sent)
                items[:] = [item for item in items if item not in sealed]
            self._doubt = None

    def paused(self) -> AbstractContextManager[object]:
        """Seal the queue, and keep this process's commits out until the block ends."""
        self.queue.flush()
        return self.queue.alone  # Bare: Ctrl-C could leave a generator suspended with it held.

    def settle(self) -> None:
        """Seal the queue, and leave the trail in the form in which people copy it.

        If a long read prevents that, it is done in the background once the read has ended.
        """
        self.queue.flush()
        self.store.settle(self.paused)
        if self._submitter:
            self._submitter.hurry()

    def release(self) -> None:
        """Let go of every file and connection. The next commit opens them again."""
        self.store.close()
        self.seen.close()

    def forget_parent(self) -> None:
        """In a forked child: what was queued or in doubt is the parent's to settle."""
        self.queue.reset()
        self._doubt = None

    def release_if_idle(self) -> None:
        if not self.queue:
            with self.queue.alone:
                self.release()

    def close(self) -> None:
        self.queue.stop_background()
        self.queue.flush()
        if self._submitter:
            self._submitter.close()
        self.store.settle(self.paused, last=True)
        with self.paused():
            self.release()


def cite(batch: Batch, kind: str, earlier: list[Checkpoint]) -> None:
    """Record that this trail takes the place of others."""
    follows = dict(batch.state.get(TRAIL_TABLE, "follows", {}))
    for checkpoint in earlier:
        follows[checkpoint.origin] = max(checkpoint.size, follows.get(checkpoint.origin, 0))
    batch.state.put(TRAIL_TABLE, "follows", follows)
    cited = [{"origin": c.origin, "size": c.size, "note": c.note} for c in earlier]
    batch.add(Draft.own(kind, {"follows": cited}))


def _run(job: Job, batch: Batch) -> None:
    transaction = Transaction(batch)
    try:
        job.result, job.error = job.context.run(job.work, transaction), None
        transaction.check()
    except StorageError:
        raise
    except Exception as error:  # It fails alone; the others in this commit go on.
        job.error = error
    except BaseException as error:
        # Ctrl-C is not the work's doing, but strikes only the main thread.
        if not isinstance(job, TaskJob) or threading.current_thread() is threading.main_thread():
            raise
        job.error = error
    else:
        job.drafts = transaction.drafts
        batch.apply(transaction)


def _mark_done(sealed: list[Item]) -> None:
    for item in sealed:
        if isinstance(item, Job):
            item.done = True
