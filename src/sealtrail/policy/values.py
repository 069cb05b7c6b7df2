"""A call's Python values, as Cedar must see them for one comparison.

Cedar has no fractions, no null and no integer past 64 bits, and it compares unlike types without
complaint. So each value that a rule reads gets a slot of its own in Cedar's context. A value that
is unfit is left out of its slot: the rule then fails if, and only if, Cedar comes to read it.

Numbers are sent in one of two exact forms. Where they are only compared, each is replaced by its
rank among the policy's literals and the other numbers compared. Where there is arithmetic, all
are multiplied by their common denominator, and an overflow denies.

Text that meets a `like` is sent as whether it matches. With ranks, this makes most calls look the
same to Cedar, so that its answers can be remembered.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

MAX_DEPTH = 32
MAX_ITEMS = 100_000
MAX_DIGITS = 4_000

BOOL, NUMBER, TEXT, SET, RECORD = "true or false", "a number", "text", "a list", "a record"
DATETIME, DURATION = "a datetime", "a duration"

Number = int | Decimal | Fraction
Path = tuple[str, ...]
Position = tuple[str | None, ...]  # Inside what is compared: a field's name, or None for an item.
Kinds = dict[Position, frozenset[str]]
Pattern = tuple[str, ...]  # The texts before, between and after the wildcards of a `like`.

# Put before each key of a record, so that Cedar never takes one for `__entity` or `__extn`.
FIELD = "."

_LONG = 2**63
_TOO_LONG = 10**MAX_DIGITS
_DECIMAL = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,100})?")


@dataclass(frozen=True)
class Unknown:
    """Stands for a value that is not at hand, as when a recorded call is judged again."""

    why: str


class Unfit(Exception):
    """A value cannot be used. The message goes after its path, and never quotes it."""

    def __init__(self, message: str, *, unknown: bool = False) -> None:
        super().__init__(message)
        self.unknown = unknown


class Read(NamedTuple):
    """What goes in one slot."""

    how: str  # "value", "has", "shell" (a list without its items), "decimal" or "constant"
    what: Any  # A path in the context, or the constant.
    position: Position = ()
    power: int = 0  # How many times a number is multiplied by the common denominator.


@dataclass(frozen=True, slots=True)
class Site:
    """The values that meet in one comparison, and the types that its literals require."""

    reads: tuple[tuple[str, Read], ...]
    kinds: Kinds
    scaled: bool
    pattern: Pattern | None = None  # If given, the one slot holds whether its text matches.

    def fill(self, context: Mapping[str, Any], into: Slots) -> None:
        into.kinds, into.numbers = self.kinds.copy(), []
        for slot, read in self.reads:
            found = len(into.numbers)
            try:
                into.put(slot, read, context)
                if self.pattern:
                    into.values[slot] = _is_like(into.values[slot], self.pattern)
            except Exception as error:  # A caller's own mapping or model can raise anything.
                del into.numbers[found:]
                into.refuse(slot, error if isinstance(error, Unfit) else Unfit("cannot be read"))
        if into.numbers:
            into.scale() if self.scaled else into.rank()


class Slots:
    """Cedar's context for one call, and why each missing slot is missing."""

    __slots__ = ("_items", "_literals", "_read", "faults", "kinds", "numbers", "values")
    kinds: Kinds
    numbers: list[tuple[Number, Any, Any, tuple[str, Read]]]  # Each, with where it goes.

    def __init__(self, literals: Sequence[Number]) -> None:
        self._literals = literals
        self.values: dict[str, Any] = {}
        self.faults: dict[str, Unfit] = {}

    def refuse(self, slot: str, fault: Unfit) -> None:
        self.values.pop(slot, None)
        self.faults[slot] = fault.with_traceback(None)

    def put(self, slot: str, read: Read, context: Mapping[str, Any]) -> None:
        how, value, position, _ = read
        if how == "has":
            self.values[slot] = _field(_find(context, value[:-1]), value[-1]) is not None
            return
        if how != "constant":
            value = _find(context, value)
        if how == "decimal" and isinstance(value, str):
            value = parse_decimal(value)
        elif how == "shell" and _is_list(value):
            value = [True] * bool(len(value))
        self._read, self._items = (slot, read), 0
        self._convert(value, position, self.values, slot)

    def rank(self) -> None:
        ranks: dict[Number, int] = {}
        if len(self.numbers) > 1:
            ranks = {n: i for i, n in enumerate(sorted({found[0] for found in self.numbers}))}
        for value, holder, key, _ in self.numbers:
            holder[key] = rank(value, self._literals, ranks[value] if ranks else 0)

    def scale(self) -> None:
        ratios = [_ratio(found[0]) for found in self.numbers]
        common = 1
        for _, denominator in ratios:
            common = min(math.lcm(common, denominator), _LONG)
        for (top, bottom), (_, holder, key, (slot, read)) in zip(ratios, self.numbers, strict=True):
            holder[key] = scaled = top * common**read.power // bottom
            if common == _LONG or not -_LONG <= scaled < _LONG:
                self.refuse(slot, Unfit("has too many digits for exact arithmetic"))

    def _convert(self, value: Any, position: Position, holder: Any, key: Any) -> None:
        cls = type(value)
        if cls is str:
            kind = TEXT
            if not value.isascii():
                _check_unicode(value)
        elif cls is bool:
            kind = BOOL
        elif cls is int or cls is float or cls is Decimal or cls is Fraction:
            kind = NUMBER
            self.numbers.append((_exact(value), holder, key, self._read))
        else:
            kind, value = _other(value, TEXT in self.kinds.get(position, ()))
            if not kind:
                return self._convert(value, position, holder, key)
        wanted = self.kinds.get(position)
        if wanted is None:
            self.kinds[position] = frozenset([kind])
        elif kind not in wanted:
            verb = "is" if holder is self.values else "holds"
            raise Unfit(f"{verb} {kind} where the rule needs {' or '.join(sorted(wanted))}")
        holder[key] = self._container(value, position) if kind in (SET, RECORD) else value
        return None

    def _container(self, value: Any, position: Position) -> Any:
        self._items += len(value)
        if self._items > MAX_ITEMS:
            raise Unfit(f"holds more than {MAX_ITEMS:,} items")
        if len(position) >= MAX_DEPTH:
            raise Unfit(f"is nested more than {MAX_DEPTH} deep")
        if isinstance(value, Mapping):
            record: dict[str, Any] = {}
            for name, item in value.items():
                if not isinstance(name, str):
                    raise Unfit("holds a key that is not text")
                if item is not None:
                    _check_unicode(name)
                    self._convert(item, (*position, name), record, FIELD + name)
            return record
        items, inside = [None] * len(value), (*position, None)
        for index, item in enumerate(value):
            self._convert(item, inside, items, index)
        return items


def rank(value: Number, literals: Sequence[Number], order: int = 0) -> int:
    """An integer that compares with other ranks as `value` does with their numbers.

    `order` sets apart the values that fall between the same two literals.
    """
    below = bisect_left(literals, value)
    if below < len(literals) and literals[below] == value:
        return (below + 1) << 32
    return (below << 32) + 1 + order


def parse_decimal(text: str) -> Decimal:
    if not _DECIMAL.fullmatch(text):
        raise Unfit("is not a plain decimal number")
    return Decimal(text)


def _is_like(text: str, pattern: Pattern) -> bool:
    if len(pattern) == 1:
        return text == pattern[0]
    first, *middle, last = pattern
    if not text.startswith(first):
        return False
    at = len(first)
    for part in middle:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text.endswith(last, at)


def _exact(value: Number | float) -> Number:
    """A float counts as the digits that it prints: 19.99, not the binary fraction nearest it."""
    if isinstance(value, float):
        value = int(value) if value.is_integer() else Decimal(repr(value))
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise Unfit("is not a finite number")
    elif abs(value.numerator) >= _TOO_LONG or value.denominator >= _TOO_LONG:
        raise Unfit(f"has more than {MAX_DIGITS:,} digits")
    return value


def _ratio(value: Number) -> tuple[int, int]:
    # Expanding 1E+999999999 would take minutes, and it could only overflow.
    if isinstance(value, Decimal) and value and max(abs(value.adjusted()), len(str(value))) > 200:
        return _LONG, 1
    return value.as_integer_ratio()


def _find(context: Any, path: Path) -> Any:
    for name in path:
        context = context.get(name) if type(context) is dict else _field(context, name)
        if context is None:
            raise Unfit("is missing or null; test for it with `has`")
    return context


def _field(value: Any, name: str) -> Any:
    fields = _fields(value)
    if fields is None:
        raise Unfit("is looked for in something that is not a record")
    return fields.get(name)


def _fields(value: Any) -> Mapping[str, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Unknown):
        raise Unfit(value.why, unknown=True)
    if hasattr(type(value), "__pydantic_fields__"):
        return dict(iter(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | Set)


def _other(value: Any, as_text: bool) -> tuple[str, Any]:
    """The kind and form of what is not a plain scalar; no kind if the form is such a scalar."""
    if _is_list(value):
        return SET, value
    if (fields := _fields(value)) is not None:
        return RECORD, fields
    if value is None:
        raise Unfit("holds a null")
    if isinstance(value, Enum):
        return "", value.value
    if isinstance(value, str):
        return "", str.__str__(value)
    if isinstance(value, numbers.Integral):
        return "", int(value)
    if isinstance(value, float | Decimal):
        return "", float(value) if isinstance(value, float) else Decimal(value)
    if isinstance(value, PurePath | UUID | IPv4Address | IPv6Address):
        return "", str(value)
    if isinstance(value, date):
        text = _instant(value) if isinstance(value, datetime) else value.isoformat()
        return ("", text) if as_text else (DATETIME, {"__extn": {"fn": "datetime", "arg": text}})
    if isinstance(value, timedelta):
        text = f"{value // timedelta(milliseconds=1)}ms"
        return DURATION, {"__extn": {"fn": "duration", "arg": text}}
    raise Unfit("is of a type that a policy cannot read")


def _instant(value: datetime) -> str:
    if value.utcoffset() is None:
        raise Unfit("is a time without a time zone")
    if (value.utcoffset() or timedelta()) % timedelta(minutes=1):
        value = value.astimezone(timezone.utc)
    text = value.isoformat(timespec="milliseconds")
    return text[:-3] + text[-2:]  # Cedar writes an offset without the colon.


def _check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Unfit("is not valid Unicode") from None
