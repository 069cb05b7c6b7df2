"""Copies any value into JSON data, redacting and cutting on the way."""

from __future__ import annotations

import base64
import codecs
import math
import re
from collections.abc import Mapping
from typing import Any

from sealtrail.capture.convert import SECRET, Items, first_items, simplify, unreadable
from sealtrail.capture.exact import LONGEST_INT, Limits, decode, encode, encode_if_plain
from sealtrail.capture.rules.values import MARK
from sealtrail.capture.scanner import Scanner
from sealtrail.errors import SealtrailError

SMALLEST = 64  # bytes; any value can be cut to fit in this

_MARK_SIZE = 48
_SIBLING_SHARE = 4096
_SMALL_PART = 4096
_CUT_MARK = re.compile(r"…?\[cut: \d{1,19} \w{1,10} in all\]\Z")
_CUT_KEY = "…"
_LAST_WORD = re.compile(r"\s\S*\Z")


class _TooBig(Exception):
    pass


class Snapshot:
    """Takes copies, and notes how they differ from the originals.

    Each method gets a `floor`: the bytes that it must leave for what comes after its value.
    """

    def __init__(self, scanner: Scanner | None) -> None:
        self.cut = self.redacted = self.lossy = self.dropped_items = False
        self.cut_texts: dict[int, str | memoryview] = {}
        self._scanner = scanner
        self._last: tuple[object, str] = (
            None,
            "",
        )  # A text that redaction makes too long is met twice.

    def take(self, value: object, limits: Limits) -> Any:
        self._limits = limits
        try:
            return self._attempt(value, cutting=False)
        except _TooBig:
            # Only now is room held back for marks and siblings, so what fits is never cut.
            self.cut = True
            return self._attempt(value, cutting=True)

    def _attempt(self, value: object, cutting: bool) -> Any:
        self._cutting = cutting
        self._left = self._limits.size
        self._ancestors: set[int] = set()
        return self._copy(value, 0)

    def _copy(self, value: Any, floor: int, in_list: bool = False) -> Any:
        kind = type(value)
        if kind is str:
            return self._text(value, floor)
        if value is None or kind is bool or kind is int or kind is float:
            return self._scalar(value, floor)
        if id(value) in self._ancestors:
            return self._cut_here("cycle")
        left = self._left
        try:
            simple = value
            if kind is not dict and kind is not list:
                self.lossy = True
                simple = simplify(value)
            elif part := self._small_clean_part(value, floor):
                return decode(part)
            if simple is SECRET:
                self.redacted = True
                return self._spend(MARK)
            if type(simple) is memoryview:
                return self._text(simple, floor)
            if type(simple) is Items:
                simple = simple.source
            elif kind is not list and not isinstance(simple, Mapping):
                return self._copy(simple, floor)
            if len(self._ancestors) >= self._limits.depth:
                self.dropped_items = True
                return self._cut_here("too deep")
            self._ancestors.add(id(value))
            try:
                if isinstance(simple, Mapping):
                    return self._mapping(simple, floor)
                return self._list(simple, floor, may_be_pair=in_list or kind is tuple)
            finally:
                self._ancestors.discard(id(value))
        except (_TooBig, SealtrailError):  # The key of the pseudonyms may be out of reach.
            raise
        except Exception:
            self.lossy, self._left = True, left
            return self._text(unreadable(value), floor)

    def _small_clean_part(self, value: object, floor: int) -> bytes | None:
        """Most of a value that needs work needs none. Trying only near the top keeps it linear."""
        depth = len(self._ancestors)
        if not self._scanner or not 0 < depth <= 3 or self._left - floor < _SMALL_PART:
            return None
        part = encode_if_plain(value, Limits(_SMALL_PART, self._limits.depth - depth), encode)
        if part is None or self._scanner.suspects(part):
            return None
        self._left -= len(part)
        return part

    def _spend(self, data: Any) -> Any:
        self._left -= len(encode(data))
        if self._left < 0 and not self._cutting:
            raise _TooBig
        return data

    def _cut_here(self, why: str) -> Any:
        self.cut = True
        return self._spend(f"[cut: {why}]")

    def _scalar(self, value: Any, floor: int) -> Any:
        if type(value) is float and not math.isfinite(value):
            self.lossy = True
            value = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        elif type(value) is int and value.bit_length() > 64:
            if value.bit_length() > LONGEST_INT:
                self.lossy = True
                return self._text(hex(value), floor)
            if self._cutting and len(str(value)) > self._left - floor:
                return self._text(str(value), floor)
        return self._spend(value)

    def _text(self, value: str | memoryview, floor: int) -> Any:
        room = self._left - floor
        if len(value) <= room:
            if self._last[0] is not value:
                self._last = value, self._redacted(value, len(value))
            text = self._last[1]
            if not self._cutting or len(encode(text)) <= room:
                return self._spend(text)
        elif not self._cutting:
            raise _TooBig
        else:
            text = self._redacted(value, room)
        if isinstance(value, str):
            self.cut_texts[id(value)] = value
            mark = _earlier_mark(value) or f"…[cut: {len(value)} characters in all]"
        else:
            self.cut_texts[id(value.obj)] = value
            mark = f"…[cut: {len(value)} bytes in all]"
        return self._spend(_shorten(text, room - len(mark.encode())) + mark)

    def _redacted(self, value: str | memoryview, keep: int) -> str:
        """The first `keep` characters or bytes as valid text, with no part of a secret."""
        scanner = self._scanner
        raw = head = self._utf8(value[:keep])
        if scanner:
            if beyond := value[keep : keep + scanner.lookahead]:
                raw = scanner.redact(head + self._utf8(beyond), len(head))
            else:
                raw = scanner.redact(head)
            self.redacted |= raw != head
        if isinstance(value, str):
            return raw.decode(errors="replace")
        try:
            return codecs.utf_8_decode(raw, "strict", keep >= len(value))[0]
        except UnicodeDecodeError:
            return "base64:" + base64.b64encode(raw).decode()

    def _utf8(self, value: str | memoryview) -> bytes:
        if not isinstance(value, str):
            return bytes(value)
        try:
            return value.encode()
        except UnicodeEncodeError:
            self.lossy = True
            return value.encode(errors="backslashreplace")

    def _open(self, source: Any, floor: int) -> tuple[list[Any], int]:
        """As many of a container's items as could fit, and how many it has."""
        most = max(self._left - floor, 0) // (2 + self._limits.item_cost) + 1
        if len(source) > most and not self._cutting:
            raise _TooBig
        items = first_items(source, most)
        self._left -= 1 if items else 2  # each item pays for the comma or bracket after it
        if self._left < 0 and not self._cutting:
            raise _TooBig
        return items, len(items) if len(items) < most else max(most, len(source))

    def _next_floor(self, floor: int, later: int, least: int) -> int | None:
        """The floor for a container's next item, or None if the container must end here."""
        self._left -= 1 + self._limits.item_cost
        if not self._cutting:
            return 0
        spare = self._left - floor - _MARK_SIZE - least
        if spare < 0:
            self._left += self._limits.item_cost
            self.dropped_items = True
            return None
        # One long value must not crowd out the status or the total that follows it.
        return floor + _MARK_SIZE + min(spare // 2, later * _SIBLING_SHARE)

    def _list(self, source: Any, floor: int, may_be_pair: bool) -> list[Any]:
        items, count = self._open(source, floor)
        changes = self._scanner.in_list(items, may_be_pair, self._left) if self._scanner else {}
        copy: list[Any] = []
        for index, item in enumerate(items):
            item_floor = self._next_floor(floor, count - index - 1, SMALLEST)
            if item_floor is None:
                mark = _earlier_mark(source[-1]) if type(source) is list else None
                copy.append(self._spend(mark or f"[cut: {count} items in all]"))
                break
            self.redacted |= index in changes
            copy.append(self._copy(changes.get(index, item), item_floor, in_list=True))
        return copy

    def _mapping(self, source: Mapping[Any, Any], floor: int) -> dict[str, Any]:
        items, count = self._open(source, floor)
        changes = self._scanner.in_mapping(items) if self._scanner else {}
        copy: dict[str, Any] = {}
        for index, (key, item) in enumerate(items):
            item_floor = self._next_floor(floor, count - index - 1, 3 * SMALLEST)
            if item_floor is None:
                mark = _earlier_mark(source.get(_CUT_KEY)) if type(source) is dict else None
                copy.update(self._spend({_CUT_KEY: mark or f"[cut: {count} keys in all]"}))
                self._left += 2
                break
            name = self._key(key, (self._left + item_floor) // 2 if self._cutting else 0)
            self._left -= 1
            while name in copy:
                suffix = f" ({index + 1})"
                name += suffix
                self._left -= len(suffix)
            self.redacted |= index in changes
            copy[name] = self._copy(changes.get(index, item), item_floor)
        return copy

    def _key(self, key: object, floor: int) -> str:
        left = self._left
        name = self._copy(key, floor)
        self.lossy |= type(key) is not str
        if isinstance(name, str):
            return name
        self._left = left
        return str(self._text(encode(name).decode(), floor))


def _earlier_mark(value: object) -> str | None:
    """What is cut a second time keeps its first mark, which has the true size."""
    found = _CUT_MARK.search(value[-_MARK_SIZE:]) if type(value) is str else None
    return found[0] if found and len(found[0].encode()) <= _MARK_SIZE - 8 else None


def _shorten(text: str, size: int) -> str:
    """A start of `text` that takes at most `size` bytes as JSON, ending at a word if it can."""
    while text and (excess := len(encode(text)) - size) > 0:
        text = text[: min(len(text) - 1, len(text) * size // (size + excess))]
    tail = max(len(text) - 64, len(text) // 2)
    last_word = _LAST_WORD.search(text, tail)
    return text[: last_word.start() + 1] if last_word else text
