"""Where a record's content came from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import date
from typing import Any, TypeVar, cast

from sealtrail.errors import BadInput

T = TypeVar("T")
STATUSES = ("valid", "incomplete", "missing")
_SOURCE_NAMES = ("source_url", "url", "website_url", "uri", "link", "source")
_PATH_NAMES = ("file_path", "filepath")
_NAMES = _SOURCE_NAMES + _PATH_NAMES
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]{1,20}://\S{1,2000}")


@dataclass(frozen=True)
class Provenance:
    """Valid when it states a source, an author and a time, and was not inferred."""

    source_url: str | None = None
    author: str | None = None
    created_at: date | str | None = None
    version: str | None = None
    license: str | None = None
    inferred: bool = False

    @property
    def status(self) -> str:
        stated = self.to_dict()
        if not stated.keys() - {"inferred"}:
            return "missing"
        complete = stated.keys() >= {"source_url", "author", "created_at"}
        return "valid" if complete and not self.inferred else "incomplete"

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value and str(value).strip()}

    @classmethod
    def from_dict(cls, stated: Mapping[str, Any]) -> Provenance:
        return cls(**{f.name: stated[f.name] for f in fields(cls) if f.name in stated})

    def attach(self, result: T) -> T:
        """A tool returns this in place of a text, dict or list, to state where it came from."""
        if type(result) not in _CARRIERS:
            raise BadInput(
                f"Provenance cannot be attached to a {type(result).__name__}."
                " Give the object an attribute named `provenance` instead."
            )
        carrier = _CARRIERS[type(result)](result)
        carrier.provenance = self
        return cast(T, carrier)


class _Text(str):
    provenance: Provenance


class _Dict(dict[Any, Any]):
    provenance: Provenance


class _List(list[Any]):
    provenance: Provenance


_CARRIERS: dict[type, Any] = {str: _Text, dict: _Dict, list: _List}


def of_call(args: Mapping[str, Any], result: object) -> Provenance | None:
    """What a tool stated about its result, or else the source that it or its arguments name."""
    try:
        stated = getattr(result, "provenance", None)
    except Exception:  # A result's own property must not turn a success into a failure.
        stated = None
    if isinstance(stated, Provenance):
        return stated
    for values in (result, args):
        named = isinstance(values, dict) and not dict.keys(values).isdisjoint(_NAMES)
        if named and (source := _source_in(values)):
            return Provenance(source, inferred=True)
    return None


def _source_in(values: Any) -> str | None:
    for name in _SOURCE_NAMES:
        if isinstance(value := values.get(name), str) and _URL.fullmatch(value):
            return value
    for name in _PATH_NAMES:
        if isinstance(value := values.get(name), str) and 0 < len(value) <= 2000:
            return f"file:{value}"
    return None
