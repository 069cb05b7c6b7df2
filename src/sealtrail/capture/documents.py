"""The quick way for JSON data that fits its limits, but may hold a secret."""

from __future__ import annotations

import sys
from typing import Any

from sealtrail.capture.exact import Limits, decode, encode
from sealtrail.capture.scanner import Scanner
from sealtrail.capture.snapshot import Snapshot

_AT_ONCE = 32  # items
_SCANS = 4  # of the whole, at most, so that deep nesting cannot multiply the work


def redact_json(document: bytes, scanner: Scanner, limits: Limits) -> tuple[bytes, bool]:
    """The redacted document, and whether it was cut because the marks made it too long."""
    data = _Document(scanner, len(document)).redacted(decode(document))
    if len(redacted := encode(data)) <= limits.size:
        return redacted, False
    return encode(Snapshot(None).take(data, limits)), True


class _Document:
    """Redacts data in place, and does not walk the parts that one scan shows to be clean."""

    def __init__(self, scanner: Scanner, size: int) -> None:
        self._scanner = scanner
        self._left = _SCANS * size
        self._keys: dict[str, str] = {}  # Rows repeat their keys, so each is redacted once.

    def redacted(self, value: Any, in_list: bool = False) -> Any:
        """Two items `in_list` may be a name and its value."""
        if type(value) is str:
            return self._scanner.redact(value.encode()).decode(errors="replace")
        if type(value) is list:
            for index, new in self._scanner.in_list(value, in_list, sys.maxsize).items():
                value[index] = new
            for index in self._suspects(value, list):
                value[index] = self._item(value[index], in_list=True)
        elif type(value) is dict:
            items = list(value.items())
            for index, new in self._scanner.in_mapping(items).items():
                value[items[index][0]] = new
            is_renamed = False
            for index in self._suspects(items, dict):
                key = items[index][0]
                value[key] = self._item(value[key], in_list=False)
                if key not in self._keys:
                    self._keys[key] = self.redacted(key)
                is_renamed |= self._keys[key] != key
            return self._renamed(value) if is_renamed else value
        return value

    def _item(self, item: Any, in_list: bool) -> Any:
        is_small = type(item) in (list, dict) and len(item) <= _AT_ONCE
        return item if is_small and self._is_clean(item) else self.redacted(item, in_list)

    def _suspects(self, items: list[Any], kind: type) -> range | list[int]:
        """The positions of the items that may hold a secret. `kind` makes JSON data of a slice."""
        indexes = range(len(items))
        if len(items) <= _AT_ONCE:
            return indexes
        parts = (slice(start, start + _AT_ONCE) for start in indexes[::_AT_ONCE])
        return [i for part in parts if not self._is_clean(kind(items[part])) for i in indexes[part]]

    def _is_clean(self, part: object) -> bool:
        if self._left < 0:
            return False
        encoded = encode(part)
        self._left -= len(encoded)
        return not self._scanner.suspects(encoded)

    def _renamed(self, mapping: dict[str, Any]) -> dict[str, Any]:
        """With its keys redacted. One that then collides gets its position."""
        renamed: dict[str, Any] = {}
        for position, (key, item) in enumerate(mapping.items(), 1):
            name = self._keys.get(key, key)
            while name in renamed:
                name += f" ({position})"
            renamed[name] = item
        return renamed
