"""Turns one Python object into something nearer to JSON, without descending into it."""

from __future__ import annotations

import array
import datetime
import enum
import sys
from collections import UserString
from collections.abc import Collection, Iterator, Mapping, MappingView, Sequence, Set
from itertools import islice
from typing import Any, NamedTuple

from sealtrail.fields import excluded_fields, fields_of

SECRET = object()

_LARGEST_SORTED_SET = 100_000


class Items(NamedTuple):
    """A collection to be read as a list, only as far as there is room."""

    source: Collection[Any]


def simplify(value: Any) -> object:
    """A JSON scalar, bytes, a mapping, `Items` or `SECRET`. Raises whatever the object raises."""
    while isinstance(value, enum.Enum):
        value = value.value
    kind = type(value)
    if value is None or kind is bool:
        return value
    if hasattr(kind, "get_secret_value"):
        return SECRET
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        view = memoryview(value)
        return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
    if isinstance(value, datetime.date | datetime.time):
        return str(value.isoformat())
    if isinstance(value, BaseException):
        return {"type": kind.__name__, "message": describe(value)}
    if hasattr(kind, "__pydantic_root_model__") and kind.__pydantic_root_model__:
        return simplify(value.root)
    if (fields := fields_of(value)) is not None:
        excluded = excluded_fields(value)
        return {k: v for k, v in fields.items() if k not in excluded} if excluded else fields
    if isinstance(value, Set) and not isinstance(value, MappingView):
        return Items(_in_order(value) if len(value) <= _LARGEST_SORTED_SET else value)
    if isinstance(value, Sequence | MappingView | array.array) and kind is not UserString:
        return Items(value)  # type: ignore[arg-type]
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(value)
    return describe(value)


def first_items(source: Any, count: int) -> list[Any]:
    """The first items (or pairs, of a mapping), even while another thread changes them."""

    def read() -> list[Any]:
        return list(islice(source.items() if isinstance(source, Mapping) else source, count))

    for _ in range(8):
        try:
            return read()
        except RuntimeError:
            continue
    return read()


def _in_order(members: Set[Any]) -> list[Any]:
    """A set's own order differs between processes, and a digest must not."""
    items = list(members)
    if set(map(type, items)) in ({int}, {str}, {float}):
        return sorted(items)
    return sorted(items, key=describe)


def _from_numpy(value: Any) -> object:
    if value.ndim:
        return Items(value.tolist() if value.size <= 1024 and value.dtype.kind != "M" else value)
    if value.dtype.kind in "Mmc":
        return str(value)
    return float(value) if value.dtype.kind == "f" else simplify(value.item())


def describe(value: object) -> str:
    kind = type(value)
    only_an_address = kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__
    if only_an_address or isinstance(value, Iterator):
        return f"<{kind.__name__}>"
    try:
        return str.__str__(str(value))
    except Exception:
        return unreadable(value)


def unreadable(value: object) -> str:
    return f"<unreadable {type(value).__name__}>"
