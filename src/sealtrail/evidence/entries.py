"""A record as a bundle shows it, and the way back to the bytes that were sealed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any, Literal, overload

import msgspec

from sealtrail.errors import Tampered
from sealtrail.evidence.documents import Document, readable, require_fit
from sealtrail.store import Row
from sealtrail.trail import Record
from sealtrail.trail.record import BODY, DIGEST, EPOCH, LEAF, SALT, without_content

Disclosure = Literal["shown", "withheld", "erased", "none"]
_texts = itemgetter(2, 3, 5, 6, 8, 9, 10, 12)  # The columns that an entry shows as they are.
_LEAST_ENTRY_BYTES = 480  # Its keys, its time and its leaf take more than this.
# By a number's mark in a layout. Only one is applied, as not every integer fits a float.
_NUMBERS: tuple[Callable[[Any], float], ...] = (int, float, lambda _: -0.0)
# What turning an entry into a row, or a row into an entry, raises if it was edited.
_MISFITS = (
    ValueError,
    TypeError,
    OverflowError,
    IndexError,
    StopIteration,
    RecursionError,
    msgspec.DecodeError,
    Tampered,
)


class Entry(Document):
    """Every field is part of the record's leaf hash, or of the digest in it."""

    index: int
    time: str
    kind: str
    run: str | None
    seq: int | None
    task: str | None
    call: str | None
    about: int | None
    actor: str | None
    name: str | None
    outcome: str | None
    provenance_status: str
    meta: dict[str, Any]
    disclosure: Disclosure
    body: dict[str, Any] | None
    layout: str
    salt: str | None
    digest: str | None
    leaf: str

    @classmethod
    def of(cls, row: Row, *, erased: bool = False) -> Entry:
        """It shows whatever content the row has."""
        record = Record(row)
        shown = bool(row[BODY])
        absence: Disclosure = "none" if not row[DIGEST] else "erased" if erased else "withheld"
        body = msgspec.json.decode(row[BODY]) if shown else None
        return cls(
            record.index,
            record.time.isoformat(timespec="microseconds"),
            record.kind,
            record.run,
            record.seq,
            record.task,
            record.call,
            record.about,
            record.actor,
            record.name,
            record.outcome,
            record.provenance_status,
            record.meta,
            "shown" if shown else absence,
            body,
            " ".join(_layout([record.meta, body], [])),
            row[SALT].hex() if shown else None,
            row[DIGEST].hex() or None,
            row[LEAF].hex(),
        )

    def text(self) -> bytes:
        """As it stands in a bundle's file, on lines of its own."""
        return (b"\n" + readable(self)).replace(b"\n", b"\n    ")

    def record(self) -> Record:
        """What this stands for. Only the bundle's proof ties that to a signature."""
        try:
            record = Record(self._row())
            # Only one spelling of a record is accepted, so that every edit changes its hash.
            erased = self.disclosure == "erased"
            sound = record.consistent and self == Entry.of(record.row, erased=erased)
        except _MISFITS:
            sound = False
        if not sound:
            raise Tampered(f"record {self.index}: its content or a field was edited")
        return record

    def _row(self) -> Row:
        meta, body = _arranged([self.meta, self.body], map(int, self.layout.split()))
        return (
            self.index,
            (datetime.fromisoformat(self.time) - EPOCH) // timedelta(microseconds=1),
            self.kind,
            self.run or "",
            -1 if self.seq is None else self.seq,
            self.task or "",
            self.call or "",
            -1 if self.about is None else self.about,
            self.actor or "",
            self.name or "",
            self.outcome or "",
            "" if self.provenance_status == "missing" else self.provenance_status,
            msgspec.json.encode(meta).decode() if meta else "",
            *(bytes.fromhex(text or "") for text in (self.digest, self.leaf, self.salt)),
            b"" if body is None else msgspec.json.encode(body),
        )


class Entries(Sequence[Entry]):
    """Entries kept as their records, which take far less memory. Each is made when asked for."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.disclosures: list[Disclosure] = []
        self.text_bytes = 0
        """How much of a file they take, where `of` has measured that."""

    @classmethod
    def of(cls, records: Iterable[Record], *, content: bool, must_fit: bool = True) -> Entries:
        """A trail's records. Raises `Tampered` for one that a reader could not check.

        With `must_fit`, it raises `BadInput` as soon as their text is too long for a file.
        """
        entries = cls()
        for record in records:
            row = record.row if content else without_content(record.row)
            try:
                entry = Entry.of(row, erased=record.erased)
                sound = record.consistent and entry._row() == row
            except _MISFITS:
                sound = False
            if not sound:
                raise Tampered(
                    f"Record {record.index} was altered. Run `sealtrail verify` on the trail."
                )
            entries.records.append(Record(row))
            entries.disclosures.append(entry.disclosure)
            if must_fit:
                entries.text_bytes += len(entry.text()) + len(b",")
                require_fit(entries.text_bytes)
        return entries

    @classmethod
    def checked(cls, given: Iterable[Entry], *, content: bool = True) -> Entries:
        """A file's entries, each checked against its own hashes. Raises `Tampered`."""
        if isinstance(given, Entries):
            return given
        entries = cls()
        for entry in given:
            record = entry.record()
            entries.records.append(record if content else Record(without_content(record.row)))
            entries.disclosures.append(entry.disclosure)
        return entries

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __len__(self) -> int:
        return len(self.records)

    @overload
    def __getitem__(self, at: int) -> Entry: ...

    @overload
    def __getitem__(self, at: slice) -> list[Entry]: ...

    def __getitem__(self, at: int | slice) -> Entry | list[Entry]:
        if isinstance(at, slice):
            return [self[each] for each in range(len(self))[at]]
        return Entry.of(self.records[at].row, erased=self.disclosures[at] == "erased")


def require_room(records: Iterable[Record], *, content: bool) -> None:
    """Refuse records whose stored size shows that no file holds them. None is kept or decoded."""
    least = 0
    for record in records:
        row = record.row
        least += _LEAST_ENTRY_BYTES + sum(map(len, _texts(row))) + 2 * len(row[DIGEST])
        if content:
            least += 2 * len(row[SALT]) + len(row[BODY])
        require_fit(least)


def _layout(value: Any, found: list[str]) -> list[str]:
    """Add to `found` what JSON tools do not keep: the order of keys, and 1.0 as against 1."""
    kind = type(value)
    if kind is dict:
        ranks = {key: rank for rank, key in enumerate(sorted(value))}
        for key, item in value.items():
            found.append(str(ranks[key]))
            _layout(item, found)
    elif kind is list:
        for item in value:
            _layout(item, found)
    elif kind is int:
        found.append("0")
    elif kind is float:
        found.append("2" if not value and str(value) == "-0.0" else "1")
    return found


def _arranged(value: Any, layout: Iterator[int]) -> Any:
    """The value as it was sealed, given its layout."""
    if type(value) is dict:
        keys = sorted(value)
        return {(key := keys[next(layout)]): _arranged(value[key], layout) for _ in keys}
    if type(value) is list:
        return [_arranged(item, layout) for item in value]
    if type(value) in (int, float):
        return _NUMBERS[next(layout)](value)
    return value
