"""A trail's witnesses: choosing them, sealing their answers, and how far each has cosigned.

An answer is sealed as a record, which no cosignature covers yet. A witness is behind only while
it lacks a record of another kind, so an idle trail neither submits nor grows.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from typing import Annotated, Any, get_args

import msgspec

from sealtrail.errors import BadInput, Tampered
from sealtrail.proof.cosignature import Cosignature, WitnessKey
from sealtrail.proof.note import NoteError
from sealtrail.store import Filter, Store
from sealtrail.text import count, utc
from sealtrail.trail.keys import Keyring
from sealtrail.trail.record import EPOCH, Draft, Record
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.state import PendingState, State
from sealtrail.trail.transaction import Transaction
from sealtrail.trail.witness_client import (
    Cause,
    WitnessClient,
    WitnessFailed,
    allow_command,
    parse_witness_key,
    parse_witness_url,
)

WITNESS_TABLE = "witness"
"""The state table with each witness's address, newest cosignature and failure, by its key."""
COSIGN, FAILURE, REMOVE = "witness.cosign", "witness.failure", "witness.remove"
MAX_WITNESSES = 16
TIMEOUT_SECONDS = 10.0
_BY_GRAVITY = get_args(Cause)

_Time = Annotated[int, msgspec.Meta(ge=0, le=2**57)]  # `datetime` ends a little later.
Answer = Cosignature | WitnessFailed
GivenKey = str | os.PathLike[str] | WitnessKey


@dataclass(frozen=True)
class Failure:
    """Why a witness has given no cosignature since `time`."""

    cause: Cause
    message: str
    time: datetime


@dataclass(frozen=True)
class WitnessStatus:
    """How far one witness has cosigned a trail, by the trail's own word. `str` says it."""

    key: WitnessKey
    url: str | None
    """`None` once it is removed."""
    origin: str
    size: int
    """It has cosigned this many records, so up to the index before this."""
    time: datetime | None
    """When it did, by its own clock."""
    behind: int
    """How many records wait for it: the first that is no witness's answer, and all after."""
    lag: float
    """For how many seconds the first of those has waited."""
    failure: Failure | None

    @property
    def name(self) -> str:
        return self.key.name

    def __str__(self) -> str:
        if not self.time:
            return f"Not yet witnessed by {self.name}."
        said = f"Witnessed up to record {self.size - 1} by {self.name} at {utc(self.time)}."
        return f"{said} Not yet: {count(self.behind, 'record')}." if self.behind else said

    def to_dict(self) -> dict[str, Any]:
        failure = self.failure
        return {
            "name": self.name,
            **vars(self),
            "key": str(self.key),
            "time": self.time and self.time.isoformat(),
            "failure": failure and {**vars(failure), "time": failure.time.isoformat()},
        }


class _Row(msgspec.Struct, omit_defaults=True):
    """A witness in the state. Its times are microseconds since 1970."""

    url: str | None = None
    origin: str = ""
    """Of the history that the rest is about."""
    size: int = 0
    time: _Time = 0
    index: int | None = None
    """Of the record with the newest cosignature, which was sealed at `sealed`."""
    sealed: _Time = 0
    failure: tuple[Cause, str, _Time] | None = None


def _row(state: State | PendingState, key: WitnessKey, origin: str | None = None) -> _Row:
    """With `origin`, what holds for that history: no witness has seen any of a restored one."""
    try:
        row = msgspec.convert(state.get(WITNESS_TABLE, str(key), {}), _Row)
    except msgspec.ValidationError as error:
        raise Tampered(f"What the trail says of {key.name} is malformed: {error}.") from None
    return row if origin in (None, row.origin) else _Row(row.url, str(origin))


def _put(tx: Transaction, key: WitnessKey, row: _Row, **changes: object) -> None:
    changed = msgspec.structs.replace(row, **changes)
    tx.state.put(WITNESS_TABLE, str(key), msgspec.to_builtins(changed))


def _keys(state: State | PendingState) -> list[WitnessKey]:
    try:
        return [WitnessKey.parse(key) for key in sorted(dict(state.items(WITNESS_TABLE)))]
    except NoteError as error:
        raise Tampered(f"The key of one of the trail's witnesses is malformed: {error}.") from None


def witnessed(snapshot: Snapshot, *, removed: bool = False) -> list[WitnessStatus]:
    """The status of each of a trail's witnesses. It reads no more in a long trail."""
    origin = snapshot.checkpoint.origin
    rows = {key: _row(snapshot.state, key, origin) for key in _keys(snapshot.state)}
    return [_status(snapshot, key, row) for key, row in rows.items() if row.url or removed]


def _status(snapshot: Snapshot, key: WitnessKey, row: _Row) -> WitnessStatus:
    waiting = first_waiting(snapshot, row.size)
    return WitnessStatus(
        key,
        row.url,
        row.origin,
        row.size,
        _moment(row.time) if row.size else None,
        snapshot.size - waiting.index if waiting else 0,
        max(0.0, (_moment(snapshot.now) - waiting.time).total_seconds()) if waiting else 0.0,
        Failure(*row.failure[:2], _moment(row.failure[2])) if row.failure else None,
    )


def newest_cosignature(snapshot: Snapshot, key: WitnessKey) -> Cosignature | None:
    """The newest one that is sealed for this origin. Its tree is for the caller to compare."""
    if (index := _row(snapshot.state, key).index) is None:
        return None
    found = _sealed(snapshot.record(index), key)
    return found if found.head.origin == snapshot.checkpoint.origin else None


def first_cosignature(snapshot: Snapshot, key: WitnessKey, index: int) -> Cosignature | None:
    """The earliest one that covers a record, which shows when that was fixed; else the newest."""
    newest = newest_cosignature(snapshot, key)
    if newest is None or newest.head.size <= index:
        return newest
    select = snapshot.session.select
    restore = select(Filter(index, snapshot.size, {"kind": ["trail.restore"]}), 1, True)
    for record in _records_of(snapshot, key, COSIGN, restore[0][0] if restore else index):
        found = _sealed(record, key)
        if found.head.size > index and found.head.origin == newest.head.origin:
            return found
    return newest


def removed_since(snapshot: Snapshot, key: WitnessKey, start: int) -> bool:
    """Whether a record from `start` on removes this witness, even if a later one adds it again."""
    return next(_records_of(snapshot, key, REMOVE, start), None) is not None


def _records_of(snapshot: Snapshot, key: WitnessKey, kind: str, start: int) -> Iterator[Record]:
    its = {"kind": [kind], "name": [key.name]}
    while rows := snapshot.session.select(Filter(start, snapshot.size, its), 4):
        yield from (each for each in map(Record, rows) if each.meta.get("witness") == str(key))
        start = rows[-1][0] + 1


def _sealed(record: Record, key: WitnessKey) -> Cosignature:
    try:
        return Cosignature.open(str(record.meta.get("note")), [key])
    except NoteError as error:
        raise Tampered(f"The cosignature in record {record.index} is false: {error}.") from None


def since_cosigned(snapshot: Snapshot, key: WitnessKey) -> float:
    """Seconds since a writer sealed this witness's newest cosignature."""
    elapsed = snapshot.now - _row(snapshot.state, key).sealed
    return abs(elapsed) / 1e6  # A clock that was put back must not stop submissions.


def first_waiting(snapshot: Snapshot, start: int) -> Record | None:
    """The first record from `start` on that is not itself a witness's answer."""
    while rows := snapshot.session.select(Filter(start, snapshot.size), 4):
        for record in map(Record, rows):
            if record.kind not in (COSIGN, FAILURE):
                return record
        start = rows[-1][0] + 1
    return None


def _moment(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)


def _draft(kind: str, key: WitnessKey, **meta: object) -> Draft:
    draft = Draft.own(kind, {"witness": str(key), **meta})
    draft.name = key.name
    return draft


@dataclass(frozen=True)
class Witnesses:
    """`trail.witnesses`."""

    store: Store
    keys: Keyring
    transact: Callable[[Callable[[Transaction], Any]], Any]

    def status(self) -> list[WitnessStatus]:
        """How far each has cosigned. Nobody is contacted."""
        with self.store.reading() as session:
            return witnessed(Snapshot(session))

    def allow_command(self) -> str:
        """What a witness's operator runs to let this trail in."""
        with self.store.reading() as session:
            snapshot = Snapshot(session)
            return allow_command(snapshot.checkpoint, snapshot.follows())

    def add(self, url: str, key: GivenKey) -> bool:
        """Have the trail's writers submit to a witness. False if they do already, at this URL."""
        url, witness = parse_witness_url(url), parse_witness_key(key)

        def seal(tx: Transaction) -> bool:
            row = _row(tx.state, witness)
            if row.url == url:
                return False
            active = sum(bool(_row(tx.state, each).url) for each in _keys(tx.state))
            if active >= MAX_WITNESSES and not row.url:
                raise BadInput(f"A trail has at most {MAX_WITNESSES} witnesses. Remove one first.")
            _put(tx, witness, row, url=url)
            tx.append(_draft("witness.add", witness, url=url))
            return True

        return bool(self.transact(seal))

    def remove(self, key: GivenKey) -> None:
        """Stop submitting to a witness. What it has cosigned stays on record."""
        witness = parse_witness_key(key)

        def seal(tx: Transaction) -> None:
            row = _row(tx.state, witness)
            if not row.url:
                raise BadInput("That is no witness of this trail. See `sealtrail witness status`.")
            _put(tx, witness, row, url=None)
            tx.append(_draft(REMOVE, witness))

        self.transact(seal)

    def sync(self, timeout: float = TIMEOUT_SECONDS) -> list[WitnessStatus]:
        """Submit to every witness now. One that gives no cosignature has a `failure`."""
        self.status()  # Raises where there is no trail, which a transaction would create.
        self.transact(lambda tx: None)  # Seals the queue, and refuses a trail that was put back.
        answers = self.ask_all(timeout)
        failures = {}
        for before, answer in answers.items():
            self.keep(before, answer)
            if isinstance(answer, WitnessFailed):
                since = before.failure.time if before.failure else datetime.now(timezone.utc)
                failures[before.key] = Failure(answer.cause, str(answer), since)
        return [replace(each, failure=failures.get(each.key)) for each in self.status()]

    def ask_all(self, timeout: float) -> dict[WitnessStatus, Answer]:
        """Every witness's answer, with its status from before. Nothing is sealed."""
        if not 0 < timeout <= 3600:
            raise BadInput(f"The timeout is above 0 and at most 3600 seconds, not {timeout}.")
        before = self.status()
        with ThreadPoolExecutor(MAX_WITNESSES) as pool:
            answers = pool.map(lambda witness: self.ask(witness, timeout), before)
            return dict(zip(before, answers, strict=True))

    def ask(self, witness: WitnessStatus, timeout: float) -> Answer:
        client = WitnessClient(self.store, self.keys, str(witness.url), witness.key, timeout)
        try:
            return client.submit(witness.size, again=not witness.behind)
        except WitnessFailed as failure:
            return failure

    def keep(self, before: WitnessStatus, answer: Answer) -> bool:
        """Seal an answer, if it is news. Another worker may have sealed a better one."""
        if not before.behind:
            return False

        def seal(tx: Transaction) -> bool:
            key, row = before.key, _row(tx.state, before.key, before.origin)
            if isinstance(answer, Cosignature):
                head = answer.head
                if head.origin != row.origin or head.size <= row.size:
                    return False
                index = tx.append(_draft(COSIGN, key, size=head.size, note=answer.note))
                time = int(answer.time.timestamp()) * 10**6
                _put(tx, key, _Row(row.url, row.origin, head.size, time, index, tx.now))
                return True
            # Only a graver failure follows another, so that a witness cannot make a trail grow.
            standing = _BY_GRAVITY.index(row.failure[0]) if row.failure else -1
            if row.size != before.size or _BY_GRAVITY.index(answer.cause) <= standing:
                return False
            tx.append(_draft(FAILURE, key, cause=answer.cause, message=str(answer)))
            _put(tx, key, row, failure=(answer.cause, str(answer), tx.now))
            return True

        return bool(self.transact(seal))
