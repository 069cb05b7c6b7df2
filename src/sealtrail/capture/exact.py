"""The quick way for a value that is JSON data already: check it, and encode it in one call."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode

LONGEST_INT = 2048  # bits; Python can be set to refuse to parse longer ones
_LARGE = 1 << 64


class Limits(NamedTuple):
    size: int  # bytes of JSON
    depth: int
    item_cost: int = 0  # charged for each item besides its size, to bound time as well


def encode_if_plain(value: object, limits: Limits, encoder: Callable[[Any], bytes]) -> bytes | None:
    """The value's JSON, if that is an exact copy and within the limits."""
    try:
        if type(value) is str:
            if len(value) > limits.size:
                return None
        elif not (_is_small_and_flat(value, limits) or _is_plain(value, limits)):
            return None
        encoded = encoder(value)
    except Exception:  # a lone surrogate, or another thread changed the value
        return None
    return encoded if len(encoded) <= limits.size else None


def _is_small_and_flat(value: Any, limits: Limits) -> bool:
    """A quicker yes for most arguments and meta."""
    if type(value) is not dict or len(value) > 32 or not limits.depth:
        return False
    for key, item in value.items():
        kind = type(item)
        if kind is str:
            if len(item) > 4096:
                return False
        elif (
            not (kind is int and -_LARGE < item < _LARGE) and kind is not bool and item is not None
        ):
            return False
        if type(key) is not str or len(key) > 256:
            return False
    return True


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


_ESCAPE = re.compile(r"""\\(?:u([0-9a-fA-F]{4})|([/"\\bfnrt]))""")
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_MOST_ESCAPINGS = 5


def unescapings(text: str) -> list[str]:
    """A text, and what it says if it is JSON or part of JSON, for each time that it was encoded."""
    texts = [text]
    while "\\" in text and len(texts) <= _MOST_ESCAPINGS:
        text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else _ESCAPED.get(m[2], m[2]), text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins pairs.
        if text == texts[-1]:
            break
        texts.append(text)
    return texts
