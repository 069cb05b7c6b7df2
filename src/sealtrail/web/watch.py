"""Checking a trail in the background, and saying what is known of it."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from sealtrail.errors import NoTrail, SealtrailError, StorageError, Tampered
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.merkle import Frontier
from sealtrail.store import ConnectionLost
from sealtrail.trail import Problem, Record, Trail, Verdict
from sealtrail.trail.query import PAGE_ROWS
from sealtrail.trail.reading import Keys
from sealtrail.views.verified import signed_by
from sealtrail.web.shown import why_unproved

SMALL = 5000
"""Up to this many records, a page waits for a check of its own."""
_PATIENCE = 1.0
_LEAST_REST = 3.0
_REST_PER_SECOND_OF_WORK = 100
"""After a check of t seconds the rest is this times t squared, as a long check holds up writers."""
_LONGEST_REST = 3600.0


@dataclass(frozen=True)
class Integrity:
    verdict: Verdict | None = None
    """`None` until the first check has ended."""
    checked: datetime | None = None
    """When the check that gave the verdict began."""
    proved: int = 0
    """Records sealed since then, and proved against the signed head."""
    newer: int = 0
    """Records sealed after those, and not checked yet."""
    percent: int | None = None
    """How far a check under way has come."""
    damaged_at: datetime | None = None
    """When damage was last seen, though it may have been put right since."""

    @property
    def status(self) -> str:
        return "checking" if self.verdict is None else self.verdict.status


class _Stopped(Exception):
    pass


class Watch:
    def __init__(self, trail: Trail, key: Keys | None = None) -> None:
        self._trail, self._key = trail, key
        self._known = Integrity()
        self._last_sound: Checkpoint | None = None
        self._outage: Integrity | None = None
        self._changed = threading.Condition()
        # Checks are numbered from 1: the last to begin, the last to end, and the last asked for.
        self._begun = self._ended = self._wanted = 0
        self._doubted = 0  # The last check that began before a page met damage.
        self._stopped = False

    def start(self) -> None:
        threading.Thread(target=self._keep_checking, name="sealtrail-watch", daemon=True).start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def check_again(self, wait: float = 0) -> None:
        """Ask for a check that begins after now."""
        with self._changed:
            wanted = self._wanted = self._begun + 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._ended >= wanted, wait)

    def condemn(self, problem: str) -> None:
        """Take note of damage that a page came upon. It stands until a later check has ended."""
        with self._changed:
            if self._known.status != "tampered":
                verdict = Verdict("tampered", problems=[Problem(problem)])
                self._known = Integrity(verdict, _now(), damaged_at=_now())
                self._doubted = self._begun
                self.check_again()

    def take_note(self, error: SealtrailError) -> None:
        """Learn from an error that a read raised: of damage, or that the database is down."""
        if isinstance(error, Tampered):
            self.condemn(str(error))
        elif isinstance(error, ConnectionLost):
            self._outage = Integrity(Verdict("missing", problems=[Problem(error)]), _now())

    def require_database(self) -> None:
        """A read of a database that is down waits long, so only the watch keeps trying."""
        if (outage := self._outage) and outage.verdict is not None:
            raise StorageError(outage.verdict.problems[0])

    def prove(self, records: list[Record]) -> None:
        """Condemn the trail unless its head signs these records, which are in order."""
        if not records or self._known.status == "tampered":
            return
        try:
            with self._trail.snapshot() as snapshot:
                if fault := why_unproved(records, snapshot):
                    self.condemn(fault)
        except SealtrailError as error:
            self.take_note(error)

    def status(self, *, fresh: bool = False) -> Integrity:
        """The last verdict, unless the signed head no longer goes on from what was verified."""
        if self._outage:
            return self._outage
        earlier, size = self._last_sound, 0
        try:
            with self._trail.snapshot() as snapshot:
                size = snapshot.size
                if earlier and (fault := snapshot.departure_from(earlier)):
                    self.condemn(fault)
        except Tampered as error:
            self.condemn(str(error))
        except SealtrailError as error:
            self.take_note(error)
            replaced = isinstance(error, NoTrail) and error.occupied
            verdict = Verdict("tampered" if replaced else "missing", problems=[Problem(error)])
            return Integrity(verdict, _now())
        if fresh and size <= SMALL:
            self.check_again(_PATIENCE)
        known = self._known
        sound = known.verdict is not None and known.status in ("intact", "untrusted")
        verified = known.verdict.records if sound and known.verdict is not None else size
        return replace(known, newer=max(size - verified - known.proved, 0))

    def _keep_checking(self) -> None:
        while not self._stopped:
            with self._changed:
                self._begun += 1
            began, clock = _now(), time.monotonic()
            try:
                verdict = self._trail.verify(self._key, self._last_sound, self._progress)
                self._outage = None
            except _Stopped:
                return
            except Exception as error:  # Were this thread to end, its last verdict would stand.
                if not isinstance(error, SealtrailError):
                    logging.getLogger("sealtrail").exception("The trail could not be verified.")
                elif isinstance(error, ConnectionLost):
                    self.take_note(error)
                verdict = Verdict("missing", problems=[Problem(error)])
            rest = (time.monotonic() - clock) ** 2 * _REST_PER_SECOND_OF_WORK
            with self._changed:
                self._conclude(verdict, began)
            self._rest(0 if verdict.status == "missing" else min(rest, _LONGEST_REST))

    def _rest(self, seconds: float) -> None:
        """Follow the trail until a whole check is due, is asked for, or is needed."""
        due = time.monotonic() + seconds
        while True:
            with self._changed:
                if self._changed.wait_for(
                    lambda: self._stopped or self._wanted > self._begun, _LEAST_REST
                ):
                    return
            try:
                if time.monotonic() >= due or not self._follow():
                    return
                self._outage = None
            except ConnectionLost as error:
                self.take_note(error)
            except SealtrailError:
                return

    def _follow(self) -> bool:
        """Prove the new records, in reads too short to hold up a writer. False if in doubt."""
        head, earlier = self._trail.checkpoint(), self._last_sound
        if earlier is None or self._known.status != "intact":
            return True
        frontier = Frontier()
        with self._trail.snapshot() as snapshot:
            if head.signer != earlier.signer or snapshot.difference_from(earlier):
                return False
        for start in range(earlier.size, head.size, PAGE_ROWS):
            end = min(start + PAGE_ROWS, head.size)
            page = list(self._trail.query(start=start, end=end))
            with self._trail.snapshot() as snapshot:
                signed = signed_by(head, page, snapshot, frontier)
            # Only a whole check can tell whether an erasure is on record.
            if not signed or len(page) < end - start or any(record.erased for record in page):
                return False
        with self._changed:
            if self._known.status == "intact":
                proved = self._known.proved + head.size - earlier.size
                self._known, self._last_sound = replace(self._known, proved=proved), head
        return True

    def _conclude(self, verdict: Verdict, began: datetime) -> None:
        damaged = verdict.status == "tampered"
        if damaged or self._begun > self._doubted:
            damaged_at = began if damaged else self._known.damaged_at
            self._known = Integrity(verdict, began, damaged_at=damaged_at)
        if verdict.intact:
            self._last_sound = verdict.checkpoint
        self._ended = self._begun
        self._changed.notify_all()

    def _progress(self, done: int, total: int) -> None:
        with self._changed:
            if self._stopped:
                raise _Stopped
            self._outage = None
            self._known = replace(self._known, percent=min(99, 100 * done // total))


def _now() -> datetime:
    return datetime.now(timezone.utc)
