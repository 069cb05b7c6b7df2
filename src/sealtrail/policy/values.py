"""A call's Python values, as Cedar must see them for one comparison.

Cedar has no fractions, no null and no integer past 64 bits, and it compares unlike types without
complaint. So each value that a rule reads gets a slot of its own in Cedar's context. A value that
is unfit is left out of its slot: the rule then fails if, and only if, Cedar comes to read it.

Numbers are sent in one of two exact forms. Most are replaced by their rank among the rule's
literals and the other numbers compared; a sum of such numbers is worked out here first. Where only
Cedar can do the sum, as with a duration's hours, all are multiplied by their common denominator,
and an overflow denies.
"""

from __future__ import annotations

import math
import numbers
import operator
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Context, Decimal, Inexact
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from sealtrail.fields import fields_of

MAX_DEPTH = 32
MAX_ITEMS = 100_000
MAX_EACH = 10_000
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

_EXACT = Context(prec=MAX_DIGITS, Emin=-MAX_DIGITS, Emax=MAX_DIGITS, traps=[Inexact])
OPERATORS: dict[str, tuple[Any, Any]] = {
    "+": (_EXACT.add, operator.add),
    "-": (_EXACT.subtract, operator.sub),
    "*": (_EXACT.multiply, operator.mul),
    "neg": (_EXACT.minus, operator.neg),
}

_LISTS = (set, frozenset, list, Set)
_INEXACT = "has too many digits for exact arithmetic"
_LONG = 2**63
_TOO_LONG = 10**MAX_DIGITS
_DECIMAL = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,100})?")


@dataclass(frozen=True)
class Unknown:
    """Stands for a value that is not at hand, as when a recorded call is judged again."""

    why: str


class Unfit(Exception):
    """A value cannot be used. The message goes after its `path`, and never quotes it."""

    def __init__(self, message: str, *, unknown: bool = False, path: Path = ()) -> None:
        super().__init__(message)
        self.unknown = unknown
        self.path = path

    @staticmethod
    def of(error: Exception, path: Path) -> Unfit:
        """The fault that `error` is. It has no traceback, which would keep the call's values."""
        if isinstance(error, Unfit):
            return Unfit(str(error), unknown=error.unknown, path=error.path or path)
        return Unfit("cannot be read", path=path)


class Unavailable(Unfit):
    """Raised by a lookup in the context whose answer is forgotten or unknown, like `Unknown`.

    `why` goes after the value's path, as in "was forgotten".
    """

    def __init__(self, why: str) -> None:
        super().__init__(why, unknown=True)


class Read(NamedTuple):
    """What goes in one slot."""

    how: str  # "value", "has", "shell" (a list without its items), "decimal", "sum", "constant"
    what: Any  # A path in the context, the tree of a sum, or the constant.
    position: Position = ()
    power: int = 0  # How many times a number is multiplied by the common denominator.

    @property
    def path(self) -> Path:
        return () if self.how in ("sum", "constant") else self.what


@dataclass(frozen=True, slots=True)
class Site:
    """The values that meet in one comparison, and the types that its literals require."""

    reads: tuple[tuple[str, Read], ...]
    kinds: Kinds
    scaled: bool

    def fill(self, context: Mapping[str, Any], into: Slots) -> None:
        into.kinds, into.numbers = self.kinds.copy(), []
        for slot, read in self.reads:
            found = len(into.numbers)
            try:
                into.put(slot, read, context)
            except Exception as error:  # A caller's own mapping or model can raise anything.
                del into.numbers[found:]
                into.refuse(slot, Unfit.of(error, read.path))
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
        self.faults[slot] = fault

    def put(self, slot: str, read: Read, context: Mapping[str, Any]) -> None:
        how, value, position, _ = read
        if how == "has":
            self.values[slot] = field(find(context, value[:-1]), value[-1]) is not None
            return
        if how == "sum":
            value = _total(value, context)
        elif how != "constant":
            value = find(context, value)
        if how == "decimal" and isinstance(value, str):
            value = parse_decimal(value)
        elif how == "shell" and is_list(value):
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
                subject = "" if read.path else "a number in it "
                self.refuse(slot, Unfit(subject + _INEXACT, path=read.path))

    def _convert(self, value: Any, position: Position, holder: Any, key: Any) -> None:
        kind, value = plain(value, as_text=TEXT in self.kinds.get(position, ()))
        if kind == NUMBER:
            self.numbers.append((value, holder, key, self._read))
        wanted = self.kinds.get(position)
        if wanted is None:
            self.kinds[position] = frozenset([kind])
        elif kind not in wanted:
            verb = "is" if holder is self.values else "holds"
            raise Unfit(f"{verb} {kind} where the rule needs {' or '.join(sorted(wanted))}")
        holder[key] = self._container(value, position) if kind in (SET, RECORD) else value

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


def plain(value: Any, *, as_text: bool = False) -> tuple[str, Any]:
    """A value's kind, and the form in which it is compared. A date can be read `as_text`."""
    cls = type(value)
    if cls is str:
        if not value.isascii():
            _check_unicode(value)
        return TEXT, value
    if cls is bool:
        return BOOL, value
    if cls is int or cls is float or cls is Decimal or cls is Fraction:
        return NUMBER, _exact(value)
    kind, value = _other(value, as_text)
    return (kind, value) if kind else plain(value, as_text=as_text)


def calculate(op: str, *terms: Number) -> Number:
    """Arithmetic without rounding."""
    in_decimals, in_fractions = OPERATORS[op]
    try:
        result: Number = in_decimals(*terms)
    except TypeError:
        result = _exact(in_fractions(*map(_term, terms)))
    except Inexact:
        raise Unfit(f"a sum in it {_INEXACT}") from None
    return result


def _term(number: Number) -> int | Fraction:
    if not isinstance(number, Decimal):
        return number
    # Expanding 1E+999999999 would take minutes.
    if number and max(abs(number.adjusted()), len(str(number))) > MAX_DIGITS:
        raise Unfit(_INEXACT)
    return Fraction(*number.as_integer_ratio())


def _total(tree: Any, context: Mapping[str, Any]) -> Number:
    op, args, data = tree
    if op == "sum":
        return calculate(data, *(_total(arg, context) for arg in args))
    if op == "number":
        return _exact(data)
    try:
        value = find(context, data)
        is_text = op == "decimal" and isinstance(value, str)
        kind, number = plain(parse_decimal(value) if is_text else value)
        if kind != NUMBER:
            raise Unfit(f"is {kind} where the rule needs {NUMBER}")
        return _exact(number)
    except Exception as error:
        raise Unfit.of(error, data) from None


def pattern_of(elements: list[Any]) -> Pattern:
    """The pattern that Cedar's JSON form of a `like` stands for."""
    parts = [""]
    for element in elements:
        if element == "Wildcard":
            parts.append("")
        else:
            parts[-1] += element["Literal"]
    return tuple(parts)


def is_like(text: str, pattern: Pattern) -> bool:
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
    try:
        return _term(value).as_integer_ratio()
    except Unfit:
        return _LONG, 1  # It could only overflow.


def find(context: Any, path: Path) -> Any:
    for name in path:
        context = context.get(name) if type(context) is dict else field(context, name)
        if context is None:
            raise Unfit("is missing or null; test for it with `has`")
    return context


def field(value: Any, name: str) -> Any:
    """A record's field, or None if it has none of that name."""
    return record_of(value).get(name)


def record_of(value: Any) -> Mapping[str, Any]:
    if (record := fields(value)) is None:
        raise Unfit("is looked for in something that is not a record")
    return record


def fields(value: Any) -> Mapping[str, Any] | None:
    if isinstance(value, Unknown):
        raise Unavailable(value.why)
    return fields_of(value)


def is_list(value: Any) -> bool:
    if type(value) is list:
        return True
    if isinstance(value, tuple):
        return fields_of(value) is None
    return isinstance(value, _LISTS)


def _other(value: Any, as_text: bool) -> tuple[str, Any]:
    """The kind and form of what is not a plain scalar; no kind if the form is such a scalar."""
    if is_list(value):
        return SET, value
    if (record := fields(value)) is not None:
        return RECORD, record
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
