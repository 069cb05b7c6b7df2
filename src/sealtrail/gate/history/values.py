"""The texts inside a value, and the name of the source that each stands in."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from sealtrail.capture.convert import SECRET, Items, simplify
from sealtrail.jsondata import parse_strictly

INPUT = "input"
LATER_INPUT = "later_input"  # Given after a model has run, so a model may have written it.

MAX_SIZE = 16_000_000
MAX_DEPTH = 64
ITEM_SIZE = 50
"""A value's size is its characters, and this much for each item in it."""
_LONGEST_SOURCE = 256
_has_number = re.compile(r"\d{5}").search
_AS_THEY_ARE = (Decimal, date, timedelta)  # Rules compare these by their type.


class Kept(NamedTuple):
    """A copy of a value, as dicts, lists and scalars."""

    value: Any
    size: int


def keep(value: object) -> Kept | None:
    """JSON text is read as JSON. None if the value is too large, or cannot be read."""
    size = 0
    around: set[int] = set()

    def copy(value: Any) -> Any:
        nonlocal size
        size += ITEM_SIZE + (len(value) if type(value) is str else 0)
        if size > MAX_SIZE or len(around) > MAX_DEPTH:
            raise OverflowError
        if value is None or type(value) in (str, int, float, bool):
            return value
        if id(value) in around:  # It holds itself, and all of it is being copied already.
            return None
        around.add(id(value))
        copied = copy_object(value)
        around.remove(id(value))
        return copied

    def copy_object(value: Any) -> Any:
        if isinstance(value, _AS_THEY_ARE):
            return value
        simple = value if type(value) is dict else simplify(value)
        if isinstance(simple, Mapping):
            return {copy(str(key)): copy(item) for key, item in simple.items()}
        if isinstance(simple, Items):
            return [copy(item) for item in simple.source]
        if isinstance(simple, memoryview):
            return copy(str(simple[: MAX_SIZE + 1], errors="surrogateescape"))
        return copy(value.get_secret_value() if simple is SECRET else simple)

    try:
        return Kept(copy(_parsed(value)), size)
    except Exception:  # A caller's own object can raise anything.
        return None


def part_of(value: Any, path: str) -> Any:
    """What a dotted path names. A list adds nothing to it, and a list of one is its member."""
    for name in path.split(".") if path else ():
        if isinstance(value, list):
            value = [each[name] for each in value if isinstance(each, Mapping) and name in each]
            value = value[0] if len(value) == 1 else value
        elif isinstance(value, Mapping):
            value = value.get(name)
    return value


def source_of(tool: str) -> str:
    """A name that could pass for an input, or for another tool's field, goes in brackets."""
    return f"[{tool}]" if tool in (INPUT, LATER_INPUT) else _one_part(tool)


def input_source(prefix: str, name: str) -> str:
    return f"{prefix}.{_one_part(name)}"


def leaves(value: Any, source: str) -> Iterator[tuple[str, Any]]:
    """Each text or number in a kept value, with its source."""
    ahead = [(source, value)]
    while ahead:
        source, value = ahead.pop()
        value = _parsed(value)
        if type(value) is dict:
            for key, item in value.items():
                is_name = key.isidentifier() and not _has_number(key)
                if is_name and len(source) + len(key) < _LONGEST_SOURCE:
                    ahead.append((f"{source}.{key}", item))
                else:  # A key that is data, such as a hotel's name or an account's number.
                    yield source, key
                    ahead.append((source, item))
        elif type(value) is list:
            ahead += [(source, item) for item in value]
        elif value is not None and type(value) is not bool:
            yield source, value


def all_texts(args: Mapping[str, Any]) -> Iterator[Any]:
    """All that a tool could echo of its kept arguments: also keys, and JSON text as written."""
    ahead = list(args.values())
    while ahead:
        value = ahead.pop()
        if type(value) is dict:
            ahead += [*value, *value.values()]
        elif type(value) is list:
            ahead += value
        elif value is not None and type(value) is not bool:
            yield value
            if (parsed := _parsed(value)) is not value:
                ahead.append(parsed)


def text_of(leaf: Any) -> str:
    if type(leaf) is str:
        return leaf
    try:
        return leaf.isoformat() if isinstance(leaf, date) else str(leaf)
    except ValueError:  # A number with more digits than Python will print.
        return ""


def spellings(leaf: Any) -> set[str]:
    """A framework turns 100 into 100.0 to fit a tool, so a number has its usual forms."""
    found = {text_of(leaf)}
    if isinstance(leaf, int | float | Decimal) and "" not in found:
        number = Decimal(str(leaf))
        if number.is_finite() and number.adjusted() < 20:
            forms = (f"{number:.{places}f}" for places in range(3))
            found.update(form for form in forms if Decimal(form) == number)
    return found


def _one_part(name: str) -> str:
    return f"[{name}]" if "." in name or name.startswith("[") else name


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and value[:1] in ("{", "[") and len(value) <= MAX_SIZE:
        try:
            return parse_strictly(value)
        except (ValueError, RecursionError):
            pass
    return value
