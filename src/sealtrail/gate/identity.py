"""What makes two calls the same call."""

from __future__ import annotations

import hashlib
import os
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from types import ModuleType
from typing import Any

from sealtrail.capture import plain
from sealtrail.errors import BadInput
from sealtrail.fields import fields_of

_DEEPEST = 128
_OBJECTS_DEEP = 3  # Beyond this lie a client's sockets and caches, not the meaning of a call.
_HELD_OBJECTS = 4096

_identities: dict[int, bytes] = {}
_held: OrderedDict[int, object] = OrderedDict()  # Objects that allow no weak reference.


class Unidentifiable(BadInput):
    """A value cannot be told from others of its type."""


def fingerprint(value: object) -> bytes:
    """Equal for equal values, secrets included. It is never stored without a key."""
    return hashlib.sha256(_spell(value, (), 0).encode()).digest()


def object_state(instance: object) -> bytes:
    """The fingerprint of a method's object. One that has none is like no other."""
    private = getattr(instance, "__pydantic_private__", None)  # A model's `==` compares them, too.
    try:
        return fingerprint((instance, private) if isinstance(private, dict) else instance)
    except Unidentifiable:
        return os.urandom(32)


def object_identity(instance: object) -> bytes:
    """An object's state when it was first seen, as its methods may well change it."""
    key = id(instance)
    if key not in _identities:
        _identities.setdefault(key, object_state(instance))
        try:
            weakref.finalize(instance, _identities.pop, key, None)
        except TypeError:
            _held[key] = instance
            if len(_held) > _HELD_OBJECTS:
                _identities.pop(_held.popitem(last=False)[0], None)
    return _identities[key]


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
    if hasattr(type(value), "get_secret_value"):
        return [value.get_secret_value()]
    return fields_of(value)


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
