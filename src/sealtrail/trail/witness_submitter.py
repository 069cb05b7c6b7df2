"""Submitting to a trail's witnesses in the background.

Workers need no lock to share this job: it falls to whichever made the trail's newest commit.
The others watch, and take over if their own records stay uncovered, as that worker may have died.
"""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from random import SystemRandom
from time import monotonic

from sealtrail.errors import SealtrailError
from sealtrail.proof.cosignature import WitnessKey
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.witness_client import WitnessFailed
from sealtrail.trail.witnesses import Answer, Witnesses, WitnessStatus, since_cosigned, witnessed

INTERVAL_SECONDS = 2.0
"""The least time between two of a fleet's submissions to one witness, unless a writer closes."""
CLOSE_SECONDS = 2.0
"""The longest that closing a trail, or exit, waits for its witnesses."""
_TIMEOUT_SECONDS = 5.0
_TAKEOVER_SECONDS = (8.0, 16.0)
_RETRY_SECONDS, _IDLE_RETRY_SECONDS = 4.0, 60.0
_TICK_SECONDS = 0.1
_THREAD_NAME = "sealtrail-witness"

_log = logging.getLogger("sealtrail")
_uniform = SystemRandom().uniform  # Workers that were forked, or seeded, must still differ.


class Submitter:
    """A writer makes one when it finds that its trail has witnesses. Only `close` blocks."""

    def __init__(self, witnesses: Witnesses, settle: Callable[[], None]) -> None:
        self.witnesses = witnesses
        self.settle = settle
        self.size = 0
        """The trail's size after this writer's last commit."""
        self._reset()
        _submitters.add(self)

    def _reset(self) -> None:
        self._starting = threading.Lock()
        self._worker: _Worker | None = None

    def committed(self, size: int) -> None:
        self.size = size
        if self._worker is None:
            self._start()

    def hurry(self) -> None:
        """A run has ended, so do not wait for more records."""
        if worker := self._worker:
            worker.hurry()

    def close(self) -> None:
        """Submit what is still uncovered, and seal nothing after that."""
        if worker := self._worker:
            worker.close()

    def _start(self) -> None:
        with self._starting:
            if self._worker is None:
                self._worker = _Worker(self)
                with suppress(RuntimeError):  # No thread starts during shutdown; `close` stands in.
                    self._worker.thread.start()

    def finished(self, looked_at: int | None) -> None:
        """The worker's last act. A commit may have come since it last looked."""
        self._worker = None
        if looked_at is not None and looked_at != self.size:
            self._start()


@dataclass
class _Pace:
    """When one witness may next be asked."""

    size: int
    takeover: float = field(default_factory=lambda: monotonic() + _uniform(*_TAKEOVER_SECONDS))
    failed_at: float | None = None
    failed_size: int = 0
    backoff: float = _RETRY_SECONDS / 4

    def rested(self, size: int) -> bool:
        """After a failure the wait doubles, but new records cut it short."""
        wait = self.backoff if size == self.failed_size else min(self.backoff, _RETRY_SECONDS)
        return self.failed_at is None or monotonic() - self.failed_at >= wait

    def failed(self, size: int) -> None:
        self.failed_at, self.failed_size = monotonic(), size
        self.backoff = min(2 * self.backoff, _IDLE_RETRY_SECONDS)
        self.takeover = self.failed_at + _IDLE_RETRY_SECONDS


class _Worker:
    """Lives while a witness is behind this writer. It alone seals; other threads only ask."""

    def __init__(self, submitter: Submitter) -> None:
        self._submitter, self._witnesses = submitter, submitter.witnesses
        self._events: SimpleQueue[tuple[WitnessStatus, Answer | Exception] | None] = SimpleQueue()
        self._asking: set[WitnessKey] = set()
        self._paces: dict[WitnessKey, _Pace] = {}
        self._due = monotonic() + _uniform(0.5, 1) * INTERVAL_SECONDS
        self._deadline: float | None = None
        self._settles = self._in_fleet = False
        # Not a daemon, so that even a worker process that skips `atexit` waits for it.
        self.thread = threading.Thread(target=self._run, name=_THREAD_NAME, daemon=False)

    def hurry(self) -> None:
        if threading.current_thread() is not self.thread:
            self._settles = True
            self._due = min(self._due, monotonic() + _uniform(1, 3) * _TICK_SECONDS)

    def close(self) -> None:
        self._deadline = self._deadline or monotonic() + CLOSE_SECONDS
        self._events.put(None)
        if self.thread.ident is None:
            self._run()
        else:
            self.thread.join(2 * CLOSE_SECONDS)  # It ends sooner, unless the database holds it up.

    def _run(self) -> None:
        covered = None
        try:
            while self._deadline is None and covered is None:
                self._receive(_TICK_SECONDS)
                if _exiting():
                    self._deadline = monotonic() + CLOSE_SECONDS
                elif self._deadline is None and monotonic() >= self._due:
                    self._due = monotonic() + _uniform(0.25, 0.75) * INTERVAL_SECONDS
                    covered = self._look()
            if self._deadline is not None:
                covered = self._finish(self._deadline)
        except SealtrailError as error:  # The next commit starts another worker.
            _log.warning("%s was not submitted to its witnesses. %s", self._location, error)
        finally:
            self._submitter.finished(covered)

    @property
    def _location(self) -> str:
        return self._witnesses.store.location

    def _look(self) -> int | None:
        """Ask the witnesses that are due. Once none is behind this writer, return its size."""
        size = self._submitter.size
        behind, newest, recent = self._survey(size)
        for witness in behind:
            pace = self._paces.get(witness.key)
            if pace is None or pace.size != witness.size:
                pace = self._paces[witness.key] = _Pace(witness.size)
                if witness.failure:  # Another worker is at it, and taking over would not help.
                    pace.takeover += _IDLE_RETRY_SECONDS
            ours = newest or monotonic() > pace.takeover
            if ours and pace.rested(size) and witness.key not in recent:
                self._ask(witness, _TIMEOUT_SECONDS)
        return None if behind or self._asking else size

    def _finish(self, deadline: float) -> int | None:
        if self._in_fleet:  # Of workers that stop together, only the last need submit.
            self._receive(_TICK_SECONDS)
            self._receive(_TICK_SECONDS)
        self._paces.clear()
        self._settles = True
        while (left := deadline - monotonic()) > 0:
            size = self._submitter.size
            behind, newest, _ = self._survey(size)
            for witness in behind if newest else ():
                if witness.key not in self._paces:  # It has not failed since closing began.
                    self._ask(witness, 0.9 * left)
            if not self._asking:
                return size
            self._receive(left)
        return None

    def _survey(self, size: int) -> tuple[list[WitnessStatus], bool, set[WitnessKey]]:
        """Who is behind this writer; whether it made the newest commit; who cosigned just now."""
        with self._witnesses.store.reading() as session:
            snapshot = Snapshot(session)
            others = max(0, snapshot.size - size)  # Records that were sealed after ours.
            behind = [each for each in witnessed(snapshot) if each.behind > others]
            recent = {w.key for w in behind if since_cosigned(snapshot, w.key) < INTERVAL_SECONDS}
        newest = snapshot.size <= self._submitter.size
        self._in_fleet |= not newest
        return behind, newest, recent

    def _ask(self, witness: WitnessStatus, timeout: float) -> None:
        """On a thread of its own, so that a slow witness holds up neither the others nor exit."""

        def ask() -> None:
            try:
                self._events.put((witness, self._witnesses.ask(witness, timeout)))
            except Exception as error:
                self._events.put((witness, error))

        if witness.key not in self._asking:
            self._asking.add(witness.key)
            try:
                threading.Thread(target=ask, name=_THREAD_NAME, daemon=True).start()
            except RuntimeError:  # No thread starts during shutdown.
                ask()

    def _receive(self, timeout: float) -> None:
        """Seal the next answer, if one comes in time."""
        try:
            event = self._events.get(timeout=timeout)
        except Empty:
            return
        if event is None:
            return
        witness, answer = event
        self._asking.remove(witness.key)
        if isinstance(answer, Exception) and not isinstance(answer, WitnessFailed):
            raise answer
        sealed = self._witnesses.keep(witness, answer)
        if sealed and self._settles:  # As the run's end had left it, for whoever copies the file.
            self._submitter.settle()
        if isinstance(answer, WitnessFailed):
            self._paces.setdefault(witness.key, _Pace(witness.size)).failed(self._submitter.size)
            if sealed:
                _log.warning("%s is not being witnessed. %s", self._location, answer)


def _exiting() -> bool:
    """Whether only sealtrail's own threads keep the process alive."""
    return not threading.main_thread().is_alive() and not any(
        thread.is_alive() and not thread.daemon and not thread.name.startswith("sealtrail")
        for thread in threading.enumerate()
    )


_submitters: weakref.WeakSet[Submitter] = weakref.WeakSet()


def _in_child() -> None:
    for submitter in _submitters:
        submitter._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
