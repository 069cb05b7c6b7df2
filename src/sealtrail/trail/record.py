"""A record before it is sealed, and as it is read back."""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec

from sealtrail.errors import Tampered
from sealtrail.proof.merkle import leaf_hash
from sealtrail.store import COLUMNS, Row
from sealtrail.trail.provenance import Provenance

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
SALT_BYTES = 16
DIGEST, LEAF, SALT, BODY = 13, 14, 15, 16
"""Positions in a row. The leaf hashes every column before it."""

_KEPT_BYTES = 2048
"""Decoded JSON takes up to 15 times its size, so a record keeps only a small body decoded."""
_TYPES = tuple(COLUMNS.values())
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
pack_entry = msgspec.msgpack.Encoder().encode
"""MessagePack, as it is quick and binds each column's type as well as its value."""


_random: list[bytes] = []
_split_random = struct.Struct(f"{SALT_BYTES}s" * 128).unpack
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.clear)


def new_salt() -> bytes:
    """From a stock, as each call of `os.urandom` hands the interpreter to another thread."""
    while True:
        try:
            return _random.pop()
        except IndexError:
            _random.extend(_split_random(os.urandom(SALT_BYTES * 128)))


def new_id() -> str:
    """An id for a run, task or call. It has a letter, so that it never passes for a number."""
    # With the time, clones of one virtual machine differ though they have the same stock.
    made = "%016x" % (int.from_bytes(new_salt()[:8], "big") ^ time.time_ns())
    return new_id() if made.isdigit() else made


def seal_entry(entry: Sequence[object]) -> bytes:
    return leaf_hash(pack_entry(entry))


def body_matches(row: Row) -> bool:
    """Whether a row holds the very content that its digest seals."""
    salt = row[SALT]
    return bool(len(salt) == SALT_BYTES and sha256(salt + row[BODY]).digest() == row[DIGEST])


def without_content(row: Row) -> Row:
    """The row as an erasure would leave it. Its leaf is unchanged."""
    return (*row[:SALT], b"", b"")


class Draft(msgspec.Struct, eq=False, gc=False):
    """A record that is captured but has no place in the trail yet."""

    time: int
    kind: str
    run: str
    task: str
    call: str
    about: int
    actor: str
    name: str
    outcome: str
    provenance: str
    meta: dict[str, Any]
    salt: bytes
    body: bytes
    row: Row = ()
    """Set when it is given its place."""

    @classmethod
    def own(cls, kind: str, meta: dict[str, Any], run: str = "") -> Draft:
        """A record of the trail's own, with nothing in it to redact or erase."""
        return cls(time.time_ns() // 1000, kind, run, "", "", -1, "", "", "", "", meta, b"", b"")


class Record:
    """One sealed event. Reading a record does not verify the trail."""

    __slots__ = ("_body", "_meta", "row")

    def __init__(self, row: Row) -> None:
        if tuple(map(type, row)) != _TYPES:
            raise _damaged(row[0])
        self.row = row
        self._meta: dict[str, Any] | None = None
        self._body: dict[str, Any] | None = None

    @property
    def index(self) -> int:
        return int(self.row[0])

    @property
    def time(self) -> datetime:
        try:
            return EPOCH + timedelta(0, 0, self.row[1])
        except OverflowError:
            raise _damaged(self.index) from None

    @property
    def kind(self) -> str:
        return str(self.row[2])

    @property
    def run(self) -> str | None:
        return self.row[3] or None

    @property
    def seq(self) -> int | None:
        """Its number in its run, from 0. `None` outside a run, or after the run's end."""
        return self.row[4] if self.row[4] >= 0 else None

    @property
    def task(self) -> str | None:
        return self.row[5] or None

    @property
    def call(self) -> str | None:
        return self.row[6] or None

    @property
    def about(self) -> int | None:
        """The index of the earlier record that this one concerns."""
        return self.row[7] if self.row[7] >= 0 else None

    @property
    def actor(self) -> str | None:
        return self.row[8] or None

    @property
    def name(self) -> str | None:
        return self.row[9] or None

    @property
    def outcome(self) -> str | None:
        return self.row[10] or None

    @property
    def provenance_status(self) -> str:
        return self.row[11] or "missing"

    @property
    def meta(self) -> dict[str, Any]:
        if self._meta is None:
            self._meta = self._decode(self.row[12])
        return self._meta

    @property
    def content(self) -> Any:
        """`None` if there was none, if it was not stored, or if it is erased."""
        return self._envelope().get("content")

    @property
    def provenance(self) -> Provenance | None:
        stated = self._envelope().get("provenance")
        return Provenance.from_dict(stated) if isinstance(stated, dict) else None

    @property
    def capture(self) -> dict[str, Any]:
        """How the content was stored: `cut`, `redacted`, `mode`, `size` and so on, where so."""
        held = ("content", "provenance", "search")
        return {k: v for k, v in self._envelope().items() if k not in held}

    @property
    def erased(self) -> bool:
        return bool(self.row[DIGEST]) and not self.row[BODY]

    @property
    def consistent(self) -> bool:
        """Whether it agrees with its own hashes. Only `verify` ties those to the signature."""
        row = self.row
        return seal_entry(row[:LEAF]) == row[LEAF] and (
            not (row[SALT] or row[BODY]) or body_matches(row)
        )

    def _envelope(self) -> dict[str, Any]:
        if self._body is None:
            if len(self.row[BODY]) > _KEPT_BYTES:
                return _large_envelope(self, id(self))
            self._body = self._decode(self.row[BODY])
        return self._body

    def _decode(self, text: str | bytes) -> dict[str, Any]:
        try:
            return _decode_object(text) if text else {}
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise _damaged(self.index) from None

    def to_dict(self) -> dict[str, Any]:
        """Everything that a reader is shown, as JSON data."""
        envelope = self._envelope()
        bare = envelope.keys() <= {"content"}  # The usual case, which exports meet a million times.
        provenance = None if bare else self.provenance
        return {
            "index": self.index,
            "time": self.time.isoformat("T", "microseconds"),
            "kind": self.kind,
            "run": self.run,
            "seq": self.seq,
            "task": self.task,
            "call": self.call,
            "about": self.about,
            "actor": self.actor,
            "name": self.name,
            "outcome": self.outcome,
            "meta": self.meta,
            "content": envelope.get("content"),
            "capture": {} if bare else self.capture,
            "erased": self.erased,
            "provenance": provenance and provenance.to_dict(),
            "provenance_status": self.provenance_status,
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self.row == other.row

    def __hash__(self) -> int:
        return hash(self.row[LEAF])

    def __repr__(self) -> str:
        shown = ("index", "kind", "actor", "name", "run", "outcome")
        fields = (f"{n}={getattr(self, n)!r}" for n in shown if getattr(self, n) is not None)
        return f"Record({', '.join(fields)})"


@lru_cache(maxsize=4)
def _large_envelope(record: Record, identity: int) -> dict[str, Any]:
    """The identity keeps two reads of one record from sharing what a caller may change."""
    return record._decode(record.row[BODY])


def _damaged(index: object) -> Tampered:
    return Tampered(f"Record {index!r} is damaged. Run `sealtrail verify` on the trail.")
