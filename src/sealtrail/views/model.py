"""What the views share. Anyone may log any `meta`, so no field of it is taken on trust."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import islice
from typing import Any, Generic, TypeVar

from sealtrail.errors import BadInput
from sealtrail.jsondata import mapping
from sealtrail.trail import Record
from sealtrail.trail.record import EPOCH

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """Part of a list, newest first."""

    items: list[T]
    before: int | None = None
    """Pass this as `before` for the next page. `None` on the last."""


def page_of(found: Iterable[tuple[int, T]], limit: int) -> Page[T]:
    """The first `limit` of these items, each of which comes with its index."""
    if limit < 1:
        raise BadInput(f"A page holds at least one item, not {limit}.")
    taken = list(islice(found, min(limit, 2**62) + 1))
    before = taken[limit - 1][0] if len(taken) > limit else None
    return Page([item for _, item in taken[:limit]], before)


def number(values: Mapping[str, Any], key: str) -> int | None:
    value = values.get(key)
    return value if type(value) is int and 0 <= value < 2**53 else None


def word(values: Mapping[str, Any], key: str) -> str | None:
    value = values.get(key)
    return value if isinstance(value, str) and value else None


def texts(values: Mapping[str, Any], key: str) -> list[str]:
    value = values.get(key)
    return list(map(str, value)) if isinstance(value, list) else []


def name_of(record: Record) -> str | None:
    """For an unnamed task, its description while that is kept, and then its neutral name."""
    if record.meta.get("unnamed") is not True:
        return record.name
    content = mapping(record.content)
    return word(mapping(content.get("args", content)), "name") or record.name


def expiry_of(request: Record) -> datetime | None:
    expires = number(request.meta, "expires_us")
    return None if expires is None else EPOCH + timedelta(microseconds=expires)


def ends_wait(answer: Record) -> bool:
    """False for an approval that leaves its request waiting for others."""
    return answer.meta.get("verdict") != "partial" or bool(answer.meta.get("edited"))


def any_altered(*records: Record | None) -> bool:
    return any(record is not None and not record.consistent for record in records)


def as_data(view: Any) -> Any:
    """A view, or a list of views, as JSON data."""
    if isinstance(view, list | tuple):
        return [as_data(item) for item in view]
    if isinstance(view, datetime):
        return view.isoformat(timespec="microseconds")
    if isinstance(view, Record):
        return view.to_dict() if view.consistent else {**view.to_dict(), "altered": True}
    if is_dataclass(view):
        return {name: as_data(part) for name, part in parts_of(view)}
    return view


def parts_of(view: Any) -> Iterator[tuple[str, Any]]:
    """A view's public fields and properties, by name."""
    kind: type = type(view)
    return ((name, getattr(view, name)) for name in _public_names(kind))


@cache
def _public_names(kind: type) -> list[str]:
    stored = [field.name for field in fields(kind) if not field.name.startswith("_")]
    return stored + [name for name, each in vars(kind).items() if isinstance(each, property)]
