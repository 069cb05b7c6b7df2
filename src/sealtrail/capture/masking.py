"""Takes secrets out of a tool's result, and leaves it the object that its caller expects.

Unlike what a record stores, the result is never cut, and is not converted to JSON data.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import ipaddress
import numbers
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from sealtrail.capture.convert import describe, first_items
from sealtrail.capture.exact import Limits, encode, encode_if_plain
from sealtrail.capture.known import current_scanner, spellings_of, with_concealed
from sealtrail.capture.personal import PersonalScanner
from sealtrail.capture.rules.values import MARK, MARK_BYTES
from sealtrail.capture.scanner import Scanner, in_json
from sealtrail.fields import fields_of, with_fields

_DEEPEST = 100
_ALL = 1 << 62
_AT_ONCE = Limits(size=16 << 20, depth=_DEEPEST)
# Their text shows all that they hold.
_SHOWN_WHOLE = (
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, decimal.Decimal),
    *(numbers.Number, uuid.UUID, PurePath, range, ipaddress.IPv4Address, ipaddress.IPv6Address),
)


def mask(value: Any, *, personal: bool) -> Any:
    """The value with its secrets replaced, and with `personal` its personal data too.

    It is the same object if it holds none. An object that cannot be looked into becomes its
    text, masked.
    """
    scanner = with_concealed(current_scanner())
    scanner = PersonalScanner(scanner, None) if personal else scanner
    encoded = encode_if_plain(value, _AT_ONCE, encode)
    if encoded and scanner.is_clean(encoded):
        return value
    return _Masker(scanner.redact, scanner).apply(value)


def without_secrets(value: Any, secrets: Sequence[str]) -> Any:
    """The value with these exact strings replaced, also where they are escaped.

    It is the same object if it holds none. An object that cannot be looked into is judged by
    its `str` and `repr`, which are what a model would be shown.
    """
    if value is None or type(value) in (bool, int, float):
        return value
    rewrite, in_documents = _replacing(tuple(secrets))
    encoded = encode_if_plain(value, _AT_ONCE, encode)
    if encoded and not any(map(encoded.__contains__, in_documents)):
        return value
    return _Masker(rewrite, None).apply(value)


@lru_cache(maxsize=16)
def _replacing(secrets: tuple[str, ...]) -> tuple[Callable[[bytes], bytes], set[bytes]]:
    """What replaces them in a text, and how they would stand in a value's JSON."""
    longest_first = sorted(spellings_of(set(secrets)), key=len, reverse=True)

    def rewrite(text: bytes) -> bytes:
        for secret in longest_first:
            text = text.replace(secret, MARK_BYTES)
        return text

    return rewrite, set(map(in_json, longest_first))


def _is_only_attributes(value: object) -> bool:
    """Whether it is of an ordinary class, so that `vars` shows all that it holds."""
    kind = type(value)
    has_more = any(vars(base).get("__slots__") for base in kind.__mro__) or callable(value)
    is_ordinary = kind.__new__ is object.__new__ and not isinstance(value, Iterator)
    return is_ordinary and hasattr(value, "__dict__") and not has_more


class _Masker:
    """Rewrites each text in a value, and copies only the containers above one that changes.

    With a scanner, names mark secrets too, and what cannot be looked into does not pass.
    """

    def __init__(self, rewrite: Callable[[bytes], bytes], scanner: Scanner | None) -> None:
        self._rewrite = rewrite
        self._scanner = scanner
        self._ancestors: set[int] = set()
        self._done: dict[int, tuple[object, object]] = {}  # Holds the original, for its id.
        self._met_cycle = self._cuts_cycles = False
        self._opaque = 0  # How many objects had to be turned into text.

    def apply(self, value: Any) -> Any:
        masked = self._value(value)
        if masked is not value and self._met_cycle:  # The copy leads back to the original.
            self._done, self._cuts_cycles = {}, True
            return self._value(value)
        return masked

    def _value(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return self._text(value)
        if value is None or kind is bool or kind is int or kind is float:
            return value
        key = id(value)
        if key in self._done:
            return self._done[key][1]
        if key in self._ancestors:
            self._met_cycle = True
            return "[cut: cycle]" if self._cuts_cycles else value
        if len(self._ancestors) >= _DEEPEST:
            return MARK if self._scanner else self._by_its_text(value)
        self._ancestors.add(key)
        try:
            masked = self._object(value)
        except Exception:  # It cannot be read, or cannot be copied.
            masked = MARK if self._scanner else self._by_its_text(value)
        self._ancestors.discard(key)
        self._done[key] = value, masked
        return masked

    def _text(self, text: str) -> str:
        raw = str.encode(text, errors="surrogatepass")
        masked = self._rewrite(raw)
        return text if masked == raw else masked.decode(errors="replace")

    def _object(self, value: Any) -> Any:
        if type(value) is dict:
            return self._mapping(value)
        if isinstance(value, enum.Enum):
            masked = self._value(value.value)
            return value if masked is value.value else masked
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, bytes | bytearray | memoryview):
            masked = self._rewrite(raw := bytes(value))
            return value if masked == raw else type(value)(masked)
        if self._scanner and hasattr(type(value), "get_secret_value"):
            return MARK
        if (fields := fields_of(value)) is not None:
            return self._mapping(value) if fields is value else self._with_fields(value, fields)
        if isinstance(value, list | tuple | set | frozenset | deque):
            return self._items(value)
        if not self._scanner or isinstance(value, _SHOWN_WHOLE):
            return self._by_its_text(value)
        if _is_only_attributes(value):
            opaque, masked = self._opaque, self._with_fields(value, vars(value))
            if opaque == self._opaque:  # Or the copy would be a broken object.
                return self._by_its_text(masked)
        self._opaque += 1
        return self._text(describe(value))

    def _with_fields(self, value: Any, fields: Mapping[Any, Any]) -> Any:
        if (masked := self._mapping(fields)) is fields:
            return value
        pairs = zip(fields.items(), masked.values(), strict=True)
        return with_fields(value, {name: new for (name, old), new in pairs if new is not old})

    def _by_its_text(self, value: Any) -> Any:
        try:
            texts = str(value), repr(value)
        except Exception:  # Then no model can be shown it either.
            return value
        return value if all(self._text(text) is text for text in texts) else self._text(texts[0])

    def _mapping(self, source: Mapping[Any, Any]) -> Any:
        items = first_items(source, _ALL)
        changes = self._scanner.in_mapping(items) if self._scanner else {}
        masked, changed = {}, False
        for index, (key, item) in enumerate(items):
            new_key, new = self._value(key), self._value(changes.get(index, item))
            changed = changed or new is not item or new_key is not key
            masked[f"{new_key} ({index + 1})" if new_key in masked else new_key] = new
        return masked if changed else source

    def _items(self, source: Any) -> Any:
        items = first_items(source, _ALL)
        may_be_pair = type(source) is tuple or len(self._ancestors) > 1
        changes = self._scanner.in_list(items, may_be_pair, _ALL) if self._scanner else {}
        masked = [self._value(changes.get(index, item)) for index, item in enumerate(items)]
        if all(new is old for new, old in zip(masked, items, strict=True)):
            return source
        kind = next(k for k in (list, tuple, set, frozenset, deque) if isinstance(source, k))
        return kind(masked)
