"""Everything that can be asked of a trail. None of it creates or alters a trail or a key."""

from __future__ import annotations

import hmac
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, NamedTuple

from sealtrail.capture import Capture
from sealtrail.errors import BadInput, NoTrail
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.note import Verifier
from sealtrail.store import Filter, open_store
from sealtrail.trail import query as queries
from sealtrail.trail.head import stored_secret
from sealtrail.trail.keys import Keyring, parse_verifiers
from sealtrail.trail.mentions import Mention
from sealtrail.trail.provenance import STATUSES
from sealtrail.trail.query import FOREVER, PAGE_ROWS, Moment
from sealtrail.trail.record import Record
from sealtrail.trail.run import BaseRun
from sealtrail.trail.scan import Progress
from sealtrail.trail.seen import Seen
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.state import EMPTY, State
from sealtrail.trail.totals import Total, Totals, stored_rule_totals, stored_totals, summarize
from sealtrail.trail.verdict import Verdict
from sealtrail.trail.verify import SavedCheckpoint, verify
from sealtrail.trail.writer import Writer

Labels = str | Iterable[str] | None
"""One value, or any of several."""
Keys = str | os.PathLike[str] | Verifier | Iterable[str | Verifier]
MAX_ALTERNATIVES = 500


class StateView(NamedTuple):
    state: State
    now: int
    """The time by the clock of `Transaction.now`."""
    size: int


class TrailReader:
    """The reading half of `Trail`. Each read first seals this object's own queue."""

    def __init__(self, location: str | os.PathLike[str], capture: Capture) -> None:
        self.store = open_store(location)
        self.location = self.store.location
        self.capture = capture.keyed(self.keyed_digest)
        self.keys = Keyring()
        self._writer = Writer(self.store, self.keys, Seen(self.keys.home, self.store.identity))

    def flush(self) -> None:
        """Seal what is queued, or raise why that cannot be done."""
        self._writer.queue.flush()

    @contextmanager
    def snapshot(self, *, flush: bool = True) -> Iterator[Snapshot]:
        """One unchanging view, for the signed state and for proofs. Hold it briefly.

        Without `flush`, it may lack the records that this process has queued.
        """
        if flush:
            self.flush()
        with self.store.reading() as session:
            yield Snapshot(session)

    @contextmanager
    def signed_state(self, *, flush: bool = True) -> Iterator[StateView]:
        """The signed state as it is now. It is empty where nothing is written yet."""
        with ExitStack() as reading:
            view = StateView(EMPTY, time.time_ns() // 1000, 0)
            with self._empty_until_written():
                snapshot = reading.enter_context(self.snapshot(flush=flush))
                view = StateView(snapshot.state, snapshot.now, snapshot.size)
            yield view

    @contextmanager
    def _empty_until_written(self) -> Iterator[None]:
        try:
            yield
        except NoTrail as error:
            if error.foreign or self._writer.head:
                raise

    def keyed_digest(self, data: bytes) -> str:
        """A digest that only a holder of the trail's key can compute. Rotation keeps it."""
        return self._stored_digest(data)

    def _stored_digest(self, data: bytes) -> str:
        if head := self._writer.head:
            return hmac.digest(head.secret, data, "sha256").hex()
        with self.store.reading() as session:
            secret = stored_secret(Snapshot(session), self.keys)
        return hmac.digest(secret, data, "sha256").hex()

    def is_copy(self) -> bool:
        """Whether this machine has written the trail, but only at another location."""
        seen, origin = self._writer.seen, self.checkpoint().origin
        here = seen.here()
        return seen.of(origin) is not None and (here is None or here.origin != origin)

    def checkpoint(self) -> Checkpoint:
        """The newest checkpoint. `str` gives its signed note."""
        with self.snapshot() as snapshot:
            return snapshot.checkpoint

    @property
    def size(self) -> int:
        """How many records are sealed."""
        with self._empty_until_written():
            return self.checkpoint().size
        return 0

    def get(self, index: int) -> Record:
        """One record, proved against the checkpoint."""
        with self.snapshot() as snapshot:
            return snapshot.record(index)

    def query(
        self,
        kind: Labels = None,
        actor: Labels = None,
        name: Labels = None,
        run: Labels | BaseRun[Any] = None,
        limit: int | None = None,
        *,
        task: Labels = None,
        call: Labels = None,
        outcome: Labels = None,
        provenance: Labels = None,
        about: int | Iterable[int] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        text: str | None = None,
        start: int = 0,
        end: int | None = None,
        newest_first: bool = False,
    ) -> Iterator[Record]:
        """Stream the records that match every filter given, oldest first.

        Times run from `since` up to `until`, and indexes from `start` up to `end`. `text` is
        looked for in any letter case. It has no index, nor have `task` and `call`, so give
        `run` with them where you can.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise BadInput(f"The limit is a whole number from 0, not {limit!r}.")
        labels = {"kind": kind, "actor": actor, "name": name, "task": task, "call": call}
        labels |= {"run": run.id if isinstance(run, BaseRun) else run, "outcome": outcome}
        among: dict[str, list[Any]] = {
            column: self.capture.stored_forms(_each(values), named=column in ("actor", "name"))
            for column, values in labels.items()
            if values is not None
        }
        if about is not None:
            among["about"] = [_clamp(index) for index in _each(about)]
        if provenance is not None:
            if not set(statuses := _each(provenance)) <= set(STATUSES):
                raise BadInput(f"A provenance status is one of {', '.join(STATUSES)}.")
            among["provenance"] = ["" if status == "missing" else status for status in statuses]
        times = None
        if since is not None or until is not None:
            times = (
                -FOREVER if since is None else queries.microseconds(since),
                FOREVER if until is None else queries.microseconds(until),
            )
        mention = Mention(text, self._stored_digest) if text else None
        like = mention.patterns if mention else None
        wanted = Filter(_clamp(start), FOREVER if end is None else _clamp(end), among, times, like)
        self.flush()
        if not all(among.values()):
            return iter(())
        records = self._stream(wanted, newest_first, min(limit or PAGE_ROWS, PAGE_ROWS))
        if mention:
            records = filter(mention.is_in, records)
        return islice(records, None if limit is None else _clamp(limit))

    def _stream(self, wanted: Filter, newest_first: bool, page: int) -> Iterator[Record]:
        with self._empty_until_written():
            yield from queries.stream(self.store, wanted, newest_first, page)

    def totals(self, run: str | BaseRun[Any] | None = None) -> list[Total]:
        """Counts, tokens and time by kind, actor, tool or model, for the trail or one run."""
        if run is not None:
            totals = Totals()
            for record in self.query(run=run):
                actor, name, outcome, provenance = record.row[8:12]
                totals.add(record.kind, actor, name, outcome, provenance, record.meta)
            return sorted(totals)
        with self.signed_state() as view:
            return stored_totals(view.state)

    def rule_totals(self) -> dict[tuple[str, str], int]:
        """By rule and outcome, how many decisions the rule matched in."""
        with self.signed_state() as view:
            return stored_rule_totals(view.state)

    def summary(self, run: str | BaseRun[Any] | None = None) -> dict[str, Any]:
        """Counts by kind, actor, decision and provenance, with tasks, calls, tokens and time."""
        return summarize(self.totals(run))

    def verify(
        self,
        key: Keys | None = None,
        since: SavedCheckpoint | None = None,
        progress: Progress | None = None,
    ) -> Verdict:
        """Check everything that is stored.

        `key` replaces the keys that this machine trusts. `since` is a checkpoint saved earlier,
        all of whose records must still be there.
        """
        self.flush()  # First, as it may make the key.
        trusted = self.keys.trusted() if key is None else parse_verifiers(key)
        return verify(self.store, trusted, self._writer.seen, since, progress)

    def wait_for_change(self, size: int, timeout: float) -> bool:
        """Wait until there are more than `size` records. False if `timeout` seconds pass first."""
        deadline = time.monotonic() + timeout
        while self.size <= size:
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.store.wait(left)
        return True


def _each(values: Any) -> list[Any]:
    given = [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
    each = list(islice(given, MAX_ALTERNATIVES + 1))
    if len(each) > MAX_ALTERNATIVES:
        raise BadInput(f"A filter takes at most {MAX_ALTERNATIVES} values. Split the query.")
    return each


def _clamp(index: int) -> int:
    return max(-2, min(index, FOREVER))
