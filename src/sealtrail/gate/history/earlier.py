"""Each tool's successful calls, to find the latest that agrees with another call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from sealtrail.gate.history.sources import RecordRef
from sealtrail.gate.history.values import text_of

MAX_SIZE = 32_000_000
CALL_SIZE = 500  # What a call counts for besides its values.


class Forgotten(Exception):
    """The call that is looked for may be one that is no longer known."""


class EarlierCall(NamedTuple):
    args: Mapping[str, Any]
    result: Any
    record: RecordRef | None
    size: int
    hidden: frozenset[str] = frozenset()  # The arguments whose values are not known.


class _Shape(NamedTuple):
    known: frozenset[str]
    hidden: frozenset[str]


class _Calls:
    """Those of one tool, oldest first."""

    def __init__(self, *, has_forgotten: bool = False) -> None:
        self.has_forgotten = has_forgotten
        self.calls: list[EarlierCall] = []
        self.size = 0
        self._values: list[dict[str, Hashable]] = []
        self._latest: dict[_Shape, int] = {}
        self._having: dict[tuple[_Shape, str, Hashable], list[int]] = defaultdict(list)

    def add(self, call: EarlierCall) -> None:
        values = {k: _comparable(v) for k, v in call.args.items() if k not in call.hidden}
        shape, number = _Shape(frozenset(values), call.hidden), len(self.calls)
        self.calls.append(call)
        self._values.append(values)
        self.size += call.size + CALL_SIZE
        self._latest[shape] = number
        for name, value in values.items():
            self._having[shape, name, value].append(number)

    def agreeing(self, args: Mapping[str, Any], hidden: Collection[str]) -> EarlierCall | None:
        best, is_sure = -1, not self.has_forgotten
        for shape, latest in self._latest.items():
            names = shape.known.intersection(args).difference(hidden)
            shared = {name: _comparable(args[name]) for name in names}.items()
            lists = [self._having.get((shape, *each), []) for each in shared]
            numbers = reversed(min(lists, key=len, default=[latest]))
            number = next((n for n in numbers if shared <= self._values[n].items()), -1)
            if number > best:
                best = number
                is_sure = shape.hidden.isdisjoint(args) and shape.known.isdisjoint(hidden)
        if not is_sure:
            raise Forgotten
        return self.calls[best] if best >= 0 else None


class EarlierCalls:
    def __init__(self) -> None:
        self._by_tool: dict[str, _Calls] = defaultdict(_Calls)
        self.size = 0

    def add(self, tool: str, call: EarlierCall) -> None:
        """Past the bound, the tool that takes most room loses the older half of its calls."""
        self._by_tool[tool].add(call)
        self.size += call.size + CALL_SIZE
        while self.size > MAX_SIZE:
            largest = max(self._by_tool, key=lambda name: self._by_tool[name].size)
            calls = self._by_tool[largest].calls
            self.forget(largest)
            for kept in calls[(len(calls) + 1) // 2 :]:
                self._by_tool[largest].add(kept)
            self.size += self._by_tool[largest].size

    def forget(self, tool: str) -> None:
        """A call of the tool is not known. It may stand in front of any older one."""
        self.size -= self._by_tool[tool].size
        self._by_tool[tool] = _Calls(has_forgotten=True)

    def agreeing(
        self, tool: str, args: Mapping[str, Any], hidden: Collection[str] = ()
    ) -> EarlierCall | None:
        """The latest with the same value for each argument name they share. Raises `Forgotten`."""
        calls = self._by_tool.get(tool)
        return calls.agreeing(args, hidden) if calls else None


def _comparable(value: Any) -> Hashable:
    """Numbers agree by value, and all else by its text, as a record would have it."""
    if type(value) is dict:
        return frozenset((key, _comparable(item)) for key, item in value.items())
    if type(value) is list:
        return tuple(map(_comparable, value))
    if value is None or type(value) is bool:
        return bool, value  # Python takes True for 1.
    if type(value) is int:
        return value
    if isinstance(value, float | Decimal) and (number := Decimal(str(value))).is_finite():
        return number
    return text_of(value)
