"""What makes two calls the same call."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from decimal import Decimal
from types import ModuleType
from typing import Any

from sealtrail.capture import plain
from sealtrail.errors import BadInput

_DEEPEST = 128
_OBJECTS_DEEP = 3  # Beyond this lie a client's sockets and caches, not the meaning of a call.


class Unidentifiable(BadInput):
    """A value cannot be told from others of its type."""


def fingerprint(value: object) -> bytes:
    """Equal for equal values, secrets included. It is never stored without a key."""
    return hashlib.sha256(_spell(value, (), 0).encode()).digest()


def _spell(value: Any, within: tuple[int, ...], objects: int) -> str:
    """One text for each value: key order and 5 against 5.0 do not matter; "5" against 5 does."""
    if value is None or isinstance(value, bool | bytes | bytearray):
        return ascii(value)
    if isinstance(value, str):
        return ascii(str.__str__(value))
    if isinstance(value, int):
        return f"{int(value):x}/1"
    if isinstance(value, float | Decimal):
        number = Decimal(str(value) if isinstance(value, Decimal) else float.__repr__(value))
        if number.is_finite() and abs(number.adjusted()) < 1000:
            return "{:x}/{:x}".format(*number.as_integer_ratio())
        return str(number)
    if id(value) in within:
        return f"^{within.index(id(value))}"
    if len(within) > _DEEPEST:
        raise Unidentifiable(f"The arguments are nested more than {_DEEPEST} deep")
    inner = (*within, id(value)), objects
    if isinstance(value, Mapping):
        pairs = [f"{_spell(key, *inner)}:{_spell(item, *inner)}" for key, item in value.items()]
        return "{" + ",".join(sorted(pairs)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join([_spell(item, *inner) for item in value]) + "]"
    if isinstance(value, set | frozenset):
        return "<" + ",".join(sorted([_spell(item, *inner) for item in value])) + ">"
    if isinstance(value, Iterator) and not objects:
        raise Unidentifiable("An argument is an iterator, which cannot be seen. Pass a list")
    if (fields := _declared(value)) is None:
        fields = plain(value), _attributes(value) if objects < _OBJECTS_DEEP else None
        inner = inner[0], objects + 1
    return f"{type(value).__name__}({_spell(fields, *inner)})"


def _declared(value: Any) -> Any:
    # Models are opened here, since their JSON form masks secrets that tell two calls apart.
    kind = type(value)
    if hasattr(kind, "get_secret_value"):
        return [value.get_secret_value()]
    if hasattr(kind, "model_fields"):
        return dict(value)
    if dataclasses.is_dataclass(kind):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(kind)}
    return None


def _attributes(value: object) -> dict[str, object]:
    """An object's text may say only what type it is, so its attributes count as well."""
    kind = type(value)
    if isinstance(value, type | ModuleType):
        return {}
    declared = (getattr(base, "__slots__", ()) for base in kind.__mro__)
    slots = [name for each in declared for name in ([each] if isinstance(each, str) else each)]
    names = [name for name in (*getattr(value, "__dict__", ()), *slots) if name[:2] != "__"]
    if kind.__repr__ is not object.__repr__:  # Then what is private is mostly a cache.
        names = [name for name in names if not name.startswith("_")]
    return {name: getattr(value, name, None) for name in names}
