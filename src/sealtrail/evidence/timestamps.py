"""Checkpoints that an outside authority has dated."""

from __future__ import annotations

import atexit
import logging
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from sealtrail.errors import SealtrailError, Tampered
from sealtrail.evidence.authority import Authority, Certificate, TimestampFailed
from sealtrail.proof.checkpoint import Checkpoint
from sealtrail.proof.note import NoteError, Verifier, from_base64, to_base64
from sealtrail.text import count, utc
from sealtrail.trail import Draft, Problem, Record, Trail, Verdict
from sealtrail.trail.verdict import Status

KIND = "timestamp"
EXIT_WAIT_SECONDS = 3.0


@dataclass(frozen=True)
class Stamp:
    """A `timestamp` record's checkpoint and token."""

    record: Record
    checkpoint: Checkpoint
    token: bytes

    @classmethod
    def open(cls, record: Record, keys: Iterable[Verifier]) -> Stamp:
        try:
            if not holds_stamp(record):
                raise NoteError("it holds no token")
            checkpoint = Checkpoint.open(str(record.meta["checkpoint"]), keys)
            return cls(record, checkpoint, from_base64(str(record.meta["token"])))
        except NoteError as error:
            raise Tampered(f"record {record.index}: its timestamp is false: {error}") from None


def holds_stamp(record: Record) -> bool:
    return record.kind == KIND and record.meta.keys() >= {"checkpoint", "token"}


def timestamp(
    trail: Trail,
    url: str,
    *,
    certificate: str | os.PathLike[str] | None = None,
    timeout: float = 10.0,
) -> Record:
    """Have an authority date the newest checkpoint, and seal its answer.

    The authority is sent only a hash. With `certificate`, an answer that does not verify is
    refused now, rather than found out by an auditor.
    """
    authority = Authority(url, timeout)
    trusted = None if certificate is None else Certificate(certificate)
    trail.checkpoint()  # Raises where there is no trail, which `ready` would create.
    trail.ready()
    checkpoint = trail.checkpoint()
    token, stated = authority.stamp(checkpoint.note.encode())
    if trusted:
        try:
            trusted.time_of(token, checkpoint.note.encode())
        except ValueError as error:
            raise TimestampFailed(
                f"The answer of {authority.name} does not verify with {certificate}: {error}."
                " Give the authority's root certificate."
            ) from None
    with trail.snapshot() as snapshot:
        if fault := snapshot.difference_from(checkpoint):
            raise Tampered(f"The trail changed while it was being stamped: {fault}.")
    meta = {"size": checkpoint.size, "time": stated.isoformat(), "checkpoint": checkpoint.note}
    draft = Draft.own(KIND, {**meta, "token": to_base64(token)})  # Redaction would break these.
    draft.name = trail.capture.label(authority.name)
    trail.transact(lambda tx: tx.append(draft))
    trail.settle()
    return Record(draft.row)


def check_timestamps(trail: Trail, certificate: str | os.PathLike[str]) -> Verdict:
    """Check a trail's timestamps. The rest of the trail is for `trail.verify`."""
    trusted = Certificate(certificate)
    try:
        records = list(filter(holds_stamp, trail.query(KIND)))
        with trail.snapshot() as snapshot:
            keys = snapshot.signers()
            stamps = [Stamp.open(record, keys) for record in records]
            for stamp in stamps:
                snapshot.prove(stamp.record)
                if fault := snapshot.difference_from(stamp.checkpoint):
                    raise Tampered(f"against the timestamp in record {stamp.record.index}, {fault}")
    except Tampered as error:
        return Verdict("tampered", problems=[Problem(error)])
    dated, notes, problems = check_stamps(stamps, trusted)
    if len(dated) > 2:
        notes.append(f"{len(dated):,} timestamps verify. These are the first and the last.")
        del dated[1:-1]
    notes += [
        f"The first {count(stamp.checkpoint.size, 'record')} existed by {utc(when)}"
        f" (timestamp in record {stamp.record.index})."
        for stamp, when in dated
    ]
    status: Status = "untrusted" if problems else "intact"
    return Verdict(status, snapshot.size, problems, notes, snapshot.checkpoint)


def with_timestamps(verdict: Verdict, trail: Trail, certificate: str | os.PathLike[str]) -> Verdict:
    """A trail's verdict, and if its records are sound, that on its timestamps as well."""
    if verdict.status in ("tampered", "missing"):
        return verdict
    times = check_timestamps(trail, certificate)
    return replace(
        verdict,
        status=verdict.status if times.intact else times.status,
        problems=verdict.problems + times.problems,
        notes=verdict.notes + times.notes,
    )


def check_stamps(
    stamps: list[Stamp], trusted: Certificate
) -> tuple[list[tuple[Stamp, datetime]], list[str], list[Problem]]:
    """The stamps that verify, with their times; a note of the others, or a problem if none does."""
    dated, failures = [], []
    for stamp in stamps:
        try:
            dated.append((stamp, trusted.time_of(stamp.token, stamp.checkpoint.note.encode())))
        except ValueError as error:
            failures.append(f"record {stamp.record.index}: {error}")
    if not stamps:
        return [], [], [Problem("it holds no timestamp; make one with `sealtrail timestamp`")]
    if not dated:
        problem = "no timestamp verifies with that certificate, which must be the authority's root"
        return [], [], [Problem(f"{problem} ({failures[0]})")]
    others = f"Timestamps that do not verify with that certificate: {len(failures):,}"
    return dated, [f"{others} (the first is {failures[0]})."] if failures else [], []


class _Background:
    """At most one request at a time for each trail and authority, however many runs end."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._wanted: dict[tuple[str, str], Trail | None] = {}

    def request(self, trail: Trail, url: str) -> None:
        key = trail.store.identity, url
        with self._changed:
            if key not in self._wanted:
                name = "sealtrail-timestamp"
                threading.Thread(target=self._work, args=(key,), name=name, daemon=True).start()
            self._wanted[key] = trail

    def _work(self, key: tuple[str, str]) -> None:
        while trail := self._next(key):
            try:
                timestamp(trail, key[1])
            except Exception as error:
                logging.getLogger("sealtrail").warning(
                    "%s was not timestamped; its next timestamp will cover these records. %s",
                    trail.location,
                    error,
                    exc_info=not isinstance(error, SealtrailError),
                )

    def _next(self, key: tuple[str, str]) -> Trail | None:
        with self._changed:
            trail, self._wanted[key] = self._wanted[key], None
            if trail is None:
                del self._wanted[key]
                self._changed.notify_all()
            return trail

    def wait(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._wanted, timeout)


_background = _Background()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_background.reset)


def timestamp_soon(trail: Trail, url: str) -> None:
    """`timestamp`, on a thread of its own. A failure is logged as a warning."""
    _background.request(trail, url)


def wait_for_timestamps(timeout: float) -> bool:
    """Wait for the requests that runs have started. False if `timeout` seconds pass first."""
    return _background.wait(timeout)


@atexit.register
def _finish() -> None:
    if not wait_for_timestamps(EXIT_WAIT_SECONDS):
        logging.getLogger("sealtrail").warning(
            "The timestamp authority had not answered by exit. Run `sealtrail timestamp` later."
        )
