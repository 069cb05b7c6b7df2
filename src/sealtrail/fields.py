"""The named fields of an object. Rules, limits, records and comparisons all read them here."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import msgspec


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """A mapping's items, or the fields of a model, a dataclass or their like. Otherwise None."""
    kind = type(value)
    if kind is dict or isinstance(value, Mapping):
        return value  # type: ignore[no-any-return]
    if hasattr(kind, "__pydantic_fields_set__"):
        # Not model_dump, which masks secrets, has no bound on its work and refuses cycles.
        return dict(iter(value))
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__struct_fields__"):
        names = kind.__struct_fields__
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        names = kind._fields
    else:
        return None
    return {name: getattr(value, name, None) for name in names}


def excluded_fields(value: Any) -> set[str]:
    """The fields that a pydantic model keeps out of its dumps."""
    kind = type(value)
    declared = kind.model_fields if hasattr(kind, "__pydantic_fields_set__") else {}
    return {name for name, field in declared.items() if field.exclude}


def with_fields(value: Any, changes: Mapping[str, Any]) -> Any:
    """A shallow copy of an object with some fields replaced, unvalidated, even if it is frozen."""
    kind = type(value)
    if hasattr(kind, "__pydantic_fields_set__"):
        return value.model_copy(update=changes)
    if isinstance(value, tuple):
        return value._replace(**changes)  # type: ignore[attr-defined]
    if hasattr(kind, "__struct_fields__"):
        return msgspec.structs.replace(value, **changes)
    twin = copy.copy(value)
    if twin is value:
        raise TypeError(f"A {kind.__name__} cannot be copied.")
    for name, item in changes.items():
        object.__setattr__(twin, name, item)
    return twin
