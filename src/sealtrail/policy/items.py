"""The items that `@each` finds in a call's arguments."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from typing import Any

from sealtrail.policy.rules import Each, Item
from sealtrail.policy.values import (
    MAX_DEPTH,
    MAX_EACH,
    MAX_ITEMS,
    Unfit,
    field,
    fields,
    is_list,
    record_of,
)

MAX_TEXT = 2_000_000
MAX_PATH = 4_096

Resolver = Callable[[str], str]

_WITHOUT_TEXT = (numbers.Number, date, time, timedelta)


def resolve_path(text: str) -> str:
    """The absolute path, with `~`, `..` and symbolic links resolved. It reads the file system."""
    if len(text) > MAX_PATH or "\0" in text:
        raise Unfit("holds something that is not a file's path")
    expanded = os.path.expanduser(text)
    path = os.path.realpath(expanded)
    # Some programs take `link/..` to be the folder of the link, and others that of its target.
    tidied = os.path.realpath(os.path.normpath(expanded)) if ".." in text else path
    if tidied != path or "://" in text or text.lower().startswith("file:"):
        raise Unfit("holds a path that could be read in more than one way")
    return path


def find_items(each: Each, args: Any, resolve: Resolver | None = None) -> list[Item]:
    """The items of a call, in order. Raises `Unfit` if an argument cannot be read for sure."""
    items: list[Item] = []
    path: tuple[str, ...] = ("args",)
    try:
        for argument in each.within or list(record_of(args)):
            path = ("args", argument)
            values = _select(args, argument) if each.within else [field(args, argument)]
            found = (item for value in values for item in _find(each, value, resolve))
            for number, (written, value, host) in enumerate(found, 1):
                items.append(Item(each.kind, argument, number, value, host, written))
                if len(items) > MAX_EACH:
                    raise Unfit(f"brings the call to more than {MAX_EACH:,} items")
    except Exception as error:  # A caller's own mapping or model can raise anything.
        raise Unfit.of(error, path) from None
    return items


def texts_in(
    value: Any, *, keys: bool = True, skip_opaque: bool = False
) -> Iterator[tuple[str, bool]]:
    """Each text at any depth, and whether it is the value itself or a member of it.

    An object with no fields and no text of its own is `Unfit`, unless `skip_opaque` is set.
    """
    ahead, count, length = [(value, True, 0)], 0, 0
    while ahead:
        value, is_member, depth = ahead.pop()
        if depth > MAX_DEPTH:
            raise Unfit(f"is nested more than {MAX_DEPTH} deep")
        if isinstance(value, Enum):
            value = value.value
        if (text := _text(value, is_member)) is not None:
            if (length := length + len(text)) > MAX_TEXT:
                raise Unfit(f"holds more than {MAX_TEXT:,} characters")
            yield text, is_member
        elif isinstance(value, Collection) or fields(value) is not None:
            record = fields(value)
            if (count := count + len(value if record is None else record)) > MAX_ITEMS:
                raise Unfit(f"holds more than {MAX_ITEMS:,} items")
            inside = list(value) if record is None else [*record.values()]
            if keys and isinstance(value, Mapping):
                inside += value
            ahead += [(item, is_member and record is None, depth + 1) for item in inside[::-1]]
        elif not (skip_opaque or value is None or isinstance(value, _WITHOUT_TEXT)):
            raise Unfit("holds an object that a policy cannot read; name the arguments with @in")


def _text(value: Any, is_member: bool) -> str | None:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="surrogateescape")
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, _WITHOUT_TEXT):
        return str(value) if is_member else None
    if value is None or isinstance(value, Collection) or fields(value) is not None:
        return None
    has_text = any("__str__" in vars(cls) for cls in type(value).__mro__[:-1])
    return str(value) if has_text else None  # Such as a URL object.


def _select(value: Any, name: str) -> list[Any]:
    """What `order.lines` names. A list on the way adds nothing to the name."""
    if is_list(value):
        return [found for member in value for found in _select(member, name)]
    record = record_of(value)
    head, dot, tail = name.partition(".")
    found = [] if (whole := record.get(name)) is None else [whole]
    if dot and (inner := record.get(head)) is not None:
        found += _select(inner, tail)
    return found


def _find(
    each: Each, value: Any, resolve: Resolver | None
) -> Iterator[tuple[Any, Any, str | None]]:
    """Each item as it was written, its value, and its host."""
    if each.kind == "item":
        fields(value)  # Refuses an unknown value, which may have been a list.
        members = value if is_list(value) else [] if value is None else [value]
        yield from ((member, member, None) for member in members)
    elif each.kind == "path":
        if resolve is None:
            raise Unfit("cannot be resolved without the file system", unknown=True)
        yield from ((text, resolve(text), None) for text, _ in texts_in(value, keys=False))
    else:
        from sealtrail.policy import hosts  # Only these rules pay for loading the parsers.

        parse = hosts.addresses_in if each.kind == "address" else hosts.links_in
        for text, is_member in texts_in(value):
            for found, host in parse(text, named=is_member and bool(each.within)):
                yield found, found, host
