"""A trail's witnesses: choosing them, sealing their answers, and how far each has cosigned.

An answer is sealed as a record, which no cosignature covers yet. A witness is behind only while
it lacks a record of another kind, so an idle trail neither submits nor grows.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from typing import Any, get_args

from sealtrail.errors import BadInput
from sealtrail.proof.cosignature import Cosignature, WitnessKey
from sealtrail.store import Filter, Store
from sealtrail.text import count, utc
from sealtrail.trail.keys import Keyring
from sealtrail.trail.record import EPOCH, Draft, Record
from sealtrail.trail.snapshot import Snapshot
from sealtrail.trail.transaction import Transaction
from sealtrail.trail.witness_client import (
    Cause,
    WitnessClient,
    WitnessFailed,
    parse_witness_key,
    parse_witness_url,
)

WITNESS_TABLE = "witness"
"""The state table with each witness's address, newest cosignature and failure, by its key."""
COSIGN, FAILURE = "witness.cosign", "witness.failure"
MAX_WITNESSES = 16
TIMEOUT_SECONDS = 10.0
_BY_GRAVITY = get_args(Cause)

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


def witnessed(snapshot: Snapshot, *, removed: bool = False) -> list[WitnessStatus]:
    """The status of each of a trail's witnesses. It reads no more in a long trail."""
    return [
        _status(snapshot, WitnessKey.parse(key), row)
        for key, row in sorted(snapshot.state.items(WITNESS_TABLE))
        if row["url"] or removed
    ]


def _status(snapshot: Snapshot, key: WitnessKey, row: dict[str, Any]) -> WitnessStatus:
    row = _under(snapshot.checkpoint.origin, row)
    size, failure = row.get("size", 0), row.get("failure")
    waiting = first_waiting(snapshot, size)
    return WitnessStatus(
        key,
        row["url"],
        size,
        _moment(row["time"]) if size else None,
        snapshot.size - waiting.index if waiting else 0,
        max(0.0, (_moment(snapshot.now) - waiting.time).total_seconds()) if waiting else 0.0,
        failure and Failure(failure["cause"], failure["message"], _moment(failure["time"])),
    )


def since_cosigned(snapshot: Snapshot, key: WitnessKey) -> float:
    """Seconds since a writer sealed this witness's newest cosignature."""
    kept: int = snapshot.state.get(WITNESS_TABLE, str(key)).get("kept", 0)
    return abs(snapshot.now - kept) / 1e6  # A clock that was put back must not stop submissions.


def first_waiting(snapshot: Snapshot, start: int) -> Record | None:
    """The first record from `start` on that is not itself a witness's answer."""
    while rows := snapshot.session.select(Filter(start, snapshot.size), 4):
        for record in map(Record, rows):
            if record.kind not in (COSIGN, FAILURE):
                return record
        start = rows[-1][0] + 1
    return None


def _under(origin: str, row: dict[str, Any]) -> dict[str, Any]:
    """A restore starts a new history, of which no witness has seen anything."""
    return row if row.get("origin") == origin else {"url": row["url"], "origin": origin}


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

    def add(self, url: str, key: GivenKey) -> bool:
        """Have the trail's writers submit to a witness. False if they do already, at this URL."""
        url, witness = parse_witness_url(url), parse_witness_key(key)

        def seal(tx: Transaction) -> bool:
            rows = dict(tx.state.items(WITNESS_TABLE))
            row = rows.pop(str(witness), {})
            if row.get("url") == url:
                return False
            if sum(bool(other["url"]) for other in rows.values()) >= MAX_WITNESSES:
                raise BadInput(f"A trail has at most {MAX_WITNESSES} witnesses. Remove one first.")
            tx.state.put(WITNESS_TABLE, str(witness), {**row, "url": url})
            tx.append(_draft("witness.add", witness, url=url))
            return True

        return bool(self.transact(seal))

    def remove(self, key: GivenKey) -> None:
        """Stop submitting to a witness. What it has cosigned stays on record."""
        witness = parse_witness_key(key)

        def seal(tx: Transaction) -> None:
            row = tx.state.get(WITNESS_TABLE, str(witness), {})
            if not row.get("url"):
                raise BadInput("That is no witness of this trail. See `sealtrail witness status`.")
            tx.state.put(WITNESS_TABLE, str(witness), {**row, "url": None})
            tx.append(_draft("witness.remove", witness))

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
            row = _under(origin, tx.state.get(WITNESS_TABLE, str(before.key)))
            if isinstance(answer, Cosignature):
                row = _with_cosignature(tx, row, answer)
            else:
                row = _with_failure(tx, row, before, answer)
            if row:
                tx.state.put(WITNESS_TABLE, str(before.key), row)
            return bool(row)

        with self.store.reading() as session:
            origin = Snapshot(session).checkpoint.origin
        return bool(self.transact(seal))


def _with_cosignature(tx: Transaction, row: dict[str, Any], answer: Cosignature) -> dict[str, Any]:
    head = answer.head
    if head.origin != row["origin"] or head.size <= row.get("size", 0):
        return {}
    index = tx.append(_draft(COSIGN, answer.witness, size=head.size, note=answer.note))
    time = (answer.time - EPOCH) // timedelta(microseconds=1)
    return {**row, "size": head.size, "time": time, "index": index, "kept": tx.now, "failure": None}


def _with_failure(
    tx: Transaction, row: dict[str, Any], before: WitnessStatus, answer: WitnessFailed
) -> dict[str, Any]:
    """Only a graver failure follows another, so that a witness cannot make a trail grow."""
    standing = _BY_GRAVITY.index(row["failure"]["cause"]) if row.get("failure") else -1
    if row.get("size", 0) != before.size or _BY_GRAVITY.index(answer.cause) <= standing:
        return {}
    failure = {"cause": answer.cause, "message": str(answer)}
    tx.append(_draft(FAILURE, before.key, **failure))
    return {**row, "failure": {**failure, "time": tx.now}}
