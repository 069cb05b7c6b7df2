"""The quick way for a value that is JSON data already: check it, and encode it in one call."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode

LONGEST_INT = 2048  # bits; Python can be set to refuse to parse longer ones


class Limits(NamedTuple):
    size: int  # bytes of JSON
    depth: int
    item_cost: int = 0  # charged for each item besides its size, to bound time as well


def encode_if_plain(value: object, limits: Limits, encoder: Callable[[Any], bytes]) -> bytes | None:
    """The value's JSON, if that is an exact copy and within the limits."""
    try:
        if not (len(value) <= limits.size if type(value) is str else _is_plain(value, limits)):
            return None
        encoded = encoder(value)
    except Exception:  # a lone surrogate, or another thread changed the value
        return None
    return encoded if len(encoded) <= limits.size else None


def _is_plain(value: Any, limits: Limits) -> bool:
    """The encoder would quietly convert other types, and has no bound on its work."""
    room, depth, item_cost = limits
    item_cost += 2
    keys: set[Any] = set()
    level = [value]
    while level:
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                room -= len(item)
            elif kind is int:
                if item.bit_length() > LONGEST_INT:
                    return False
            elif kind is dict:
                room -= len(item) * item_cost
                if room < 0 or not depth:
                    return False
                keys.update(item)
                below += item.values()
            elif kind is list:
                room -= len(item) * item_cost
                if room < 0 or not depth:
                    return False
                below += item
            elif kind is float:
                if item - item:  # NaN or infinite
                    return False
            elif kind is not bool and item is not None:
                return False
        level = below
        depth -= 1
    for key in keys:
        if type(key) is not str or len(key) > 256:
            return False
    return room >= 0


_ESCAPE = re.compile(r"""(?<!\\)\\+(?:u([0-9a-fA-F]{4})|([/"bfnrt]))""")
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def unescaped(text: str) -> str:
    """What a text says if it is JSON, or part of JSON, however often that was encoded."""
    text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else _ESCAPED.get(m[2], m[2]), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins pairs.
