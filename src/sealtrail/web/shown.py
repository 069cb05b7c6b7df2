"""Finding the records that a page is about to show, so that they can be checked first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import is_dataclass

from sealtrail.proof.merkle import Frontier
from sealtrail.trail import Record, Snapshot
from sealtrail.trail.record import LEAF
from sealtrail.views.verified import signed_by


def _parts(value: object) -> Iterator[object]:
    stack = [value]
    while stack:
        part = stack.pop()
        if part is None or type(part) in (str, int, bool):
            continue
        if isinstance(part, dict):
            stack += part.values()
        elif isinstance(part, list | tuple):
            stack += part
        elif isinstance(part, Record):
            yield part
        elif is_dataclass(part):
            yield part
            stack += [getattr(part, name) for name in part.__dataclass_fields__]


def records_in(views: object) -> list[Record]:
    """Oldest first, each once."""
    found = {part for part in _parts(views) if isinstance(part, Record)}
    return sorted(found, key=lambda record: record.index)


def any_part_altered(views: object) -> bool:
    return any(getattr(part, "altered", False) for part in _parts(views))


def why_unproved(records: list[Record], snapshot: Snapshot) -> str | None:
    """What is wrong with these records, which are in order, unless the checkpoint signs them."""
    # One that was erased while the page was read may be here twice: with content, and without.
    once = list({record.row[LEAF]: record for record in records}.values())
    signed = signed_by(snapshot.checkpoint, once, snapshot, Frontier())
    if signed and len(once) == len(records):
        return None
    for record in records:
        if not record.consistent:
            return f"record {record.index}: it differs from what was signed"
    return None if signed else "a record that was shown differs from what was signed"
