"""Rewrite conditions to read slots (see `values`), and refuse those whose types never fit."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from sealtrail.policy.rules import Mistake
from sealtrail.policy.syntax import IF, SETS_OF_TEXT, TYPES_OF, Node, kind_of, show
from sealtrail.policy.values import (
    BOOL,
    DATETIME,
    DURATION,
    FIELD,
    NUMBER,
    OPERATORS,
    RECORD,
    SET,
    TEXT,
    Kinds,
    Number,
    Position,
    Read,
    Site,
    rank,
)

Json = dict[str, Any]

_ENTITY = {"Agent": "an Agent", "Action": "an Action"}
_ENTITY |= dict.fromkeys(TYPES_OF["resource"], "a resource")
_ADDRESS = "an IP address"
_READINGS = {"has": BOOL, "decimal": NUMBER, "shell": SET}
_UNITS = ("toMilliseconds", "toSeconds", "toMinutes", "toHours", "toDays")
_FUNCTIONS: dict[str, tuple[tuple[str, ...], str]] = {
    "ip": ((TEXT,), _ADDRESS),
    "datetime": ((TEXT,), DATETIME),
    "duration": ((TEXT,), DURATION),
    "isInRange": ((_ADDRESS, _ADDRESS), BOOL),
    "offset": ((DATETIME, DURATION), DATETIME),
    "durationSince": ((DATETIME, DATETIME), DURATION),
    "toDate": ((DATETIME,), DATETIME),
    "toTime": ((DATETIME,), DURATION),
    **dict.fromkeys(("isIpv4", "isIpv6", "isLoopback", "isMulticast"), ((_ADDRESS,), BOOL)),
    **dict.fromkeys(_UNITS, ((DURATION,), NUMBER)),
}
# For each comparison: what its left side may be, and where the right side sits within it.
_COMPARISONS: dict[str, tuple[tuple[str, ...], Position]] = {
    **dict.fromkeys(("==", "!="), ((), ())),
    **dict.fromkeys(("<", "<=", ">", ">="), ((NUMBER, DATETIME, DURATION), ())),
    **dict.fromkeys(("containsAll", "containsAny"), ((SET,), ())),
    "contains": ((SET,), (None,)),
}


@dataclass
class _Draft:
    """A site while its operands are rewritten. Slots are named once it is complete."""

    scaled: bool
    reads: list[tuple[Read, Json]] = field(default_factory=list)

    def slot(self, read: Read) -> Json:
        access: Json = {"left": {"Var": "context"}}
        self.reads.append((read, access))
        return {".": access}


class Compiler:
    """Rewrites one rule's condition. Tests that read a value alike share its slot."""

    def __init__(self, condition: Node) -> None:
        self._condition = condition
        found = {node.data for node in condition.walk() if node.op == "number"}
        self.literals: list[Number] = sorted(found)
        self.sites: list[Site] = []
        self._known: dict[object, int] = {}

    def compile(self) -> Json:
        """The condition for Cedar. Each of `sites` must be filled for it."""
        return self._typed(self._condition, BOOL)

    def _typed(self, node: Node, kind: str) -> Json:
        return self._site([(node, ())], {(): frozenset([kind])})[0][0]

    def _site(
        self, operands: list[tuple[Node, Position]], kinds: Kinds
    ) -> tuple[list[Json], Kinds]:
        draft = _Draft(any(_calculates(node) for node, _ in operands))
        power = max(_power(node) for node, _ in operands) if draft.scaled else 0
        rewritten = []
        for node, position in operands:
            expression, found = self._operand(node, draft, position, power)
            rewritten.append(expression)
            kinds = _agree(kinds, found, node)
        if reads := tuple(dict.fromkeys(read for read, _ in draft.reads)):
            key = (reads, frozenset(kinds.items()), draft.scaled)
            index = self._known.setdefault(key, len(self.sites))
            slots = {read: f"v{index}_{n}" for n, read in enumerate(reads)}
            if index == len(self.sites):
                named = tuple((slot, read) for read, slot in slots.items())
                self.sites.append(Site(named, kinds, draft.scaled))
            for read, access in draft.reads:
                access["attr"] = slots[read]
        return rewritten, kinds

    def _operand(self, node: Node, draft: _Draft, at: Position, power: int) -> tuple[Json, Kinds]:
        """An expression whose numbers are scaled `power` times, and what is known of its type."""
        op, args, data = node

        def being(kind: str | None) -> Kinds:
            return {at: frozenset([kind])} if kind else {}

        if op == "read":
            kinds = being(_kind_of_read(data))
            if data[0] in SETS_OF_TEXT or data == ("each", "sources"):
                kinds[(*at, None)] = frozenset([TEXT])
            return draft.slot(Read("value", data, at, power)), kinds
        if op == "sum":
            for part in node.walk():
                if part.op in ("read", "decimal"):
                    kind = _kind_of_read(part.data)
                    _agree(being(NUMBER), being(kind if part.op == "read" else None), part)
            return draft.slot(Read(op, node, at, power)), being(NUMBER)
        if op in _READINGS and data:
            return draft.slot(Read(op, data, at, power)), being(_READINGS[op])
        if op == "number":
            if power:
                return draft.slot(Read("constant", data, at, power)), being(NUMBER)
            return {"Value": data if draft.scaled else rank(data, self.literals)}, being(NUMBER)
        if op == "Set":
            items = [self._operand(arg, draft, (*at, None), power) for arg in args]
            kinds = being(SET)
            for _, found in items:
                for position, allowed in found.items():
                    kinds[position] = kinds.get(position, allowed) | allowed
            return {op: [item for item, _ in items]}, kinds
        if op == "Record":
            fields, kinds = {}, being(RECORD)
            for name, arg in zip(data, args, strict=True):
                fields[FIELD + name], found = self._operand(arg, draft, (*at, name), power)
                kinds |= found
            return {op: fields}, kinds
        if op == IF:
            (then, one), (otherwise, other) = (self._operand(a, draft, at, power) for a in args[1:])
            arms = {"if": self._typed(args[0], BOOL), "then": then, "else": otherwise}
            return {op: arms}, _agree(one, other, node)
        if op in OPERATORS:
            powers = [_power(args[0]), power - _power(args[0])] if op == "*" else [power] * 2
            terms = []
            for arg, share in zip(args, powers, strict=False):
                term, found = self._operand(arg, draft, at, share)
                _agree(being(NUMBER), found, arg)
                terms.append(term)
            return _applied(op, terms), being(NUMBER)
        expression, kind = self._closed(node)
        if kind == NUMBER and power:
            expression = _applied("*", [expression, draft.slot(Read("constant", 1, at, power))])
        return expression, being(kind)

    def _closed(self, node: Node) -> tuple[Json, str]:
        """An expression whose type is fixed, and whose operands meet nothing outside it."""
        op, args, data = node
        if op == "Value":
            return {op: data}, BOOL if isinstance(data, bool) else TEXT
        if op == "Var":
            return {op: data}, _ENTITY[TYPES_OF[data][0]]
        if op == "entity":
            return {"Value": {"__entity": {"type": data[0], "id": data[1]}}}, _ENTITY[data[0]]
        if op in ("&&", "||", "!"):
            return _applied(op, [self._typed(arg, BOOL) for arg in args]), BOOL
        if op in _COMPARISONS and len(args) == 2:
            allowed, position = _COMPARISONS[op]
            kinds: Kinds = {(): frozenset(allowed)} if allowed else {}
            return _applied(op, self._site([(args[0], ()), (args[1], position)], kinds)[0]), BOOL
        if op == "like":
            return {op: {"left": self._typed(args[0], TEXT), "pattern": data}}, BOOL
        if op == "is":
            return {op: {"left": self._typed(args[0], _ENTITY[data]), "entity_type": data}}, BOOL
        if op == "in":
            return self._membership(*args), BOOL
        if op == "isEmpty":
            (arg,) = args
            if arg.op == "read" and kind_of(arg.data) is None:
                arg = arg._replace(op="shell")
            return _applied(op, [self._typed(arg, SET)]), BOOL
        if op not in _FUNCTIONS:
            raise Mistake(f"{op} is not supported in this form", op)
        takes, gives = _FUNCTIONS[op]
        if len(args) != len(takes):
            raise Mistake(f"wrong number of arguments for {op}", op)
        return {op: [self._typed(*pair) for pair in zip(args, takes, strict=True)]}, gives

    def _membership(self, member: Node, group: Node) -> Json:
        entities = frozenset(_ENTITY.values())
        try:
            (left,), kinds = self._site([(member, ())], {(): entities})
            (right,), _ = self._site([(group, ())], {(): kinds[()] | {SET}, (None,): kinds[()]})
        except Clash as clash:
            advice = '`in` is for agents, tools and tasks; for values write ["a", "b"].contains(x)'
            raise Mistake(f"{clash}. {advice}", "in ") from None
        return _applied("in", [left, right])


class Clash(Mistake):
    """Two types meet that can never be the same."""


def _agree(kinds: Kinds, found: Kinds, node: Node) -> Kinds:
    agreed = kinds | found
    for position in kinds.keys() & found.keys():
        agreed[position] = kinds[position] & found[position]
        if not agreed[position]:
            wanted, given = (" or ".join(sorted(side[position])) for side in (kinds, found))
            near = show(node.data) if node.op == "read" else f'"{node.data}"'
            raise Clash(f"the rule has {given} where it needs {wanted}", near)
    return agreed


def _kind_of_read(path: tuple[str, ...]) -> str | None:
    # The gate finds these on demand, so none of them can be read whole.
    examples = {(): "args", ("sources",): "iban", ("earlier",): "look_up", ("each",): "value"}
    if path in examples:
        example = show((*path, examples[path]))
        raise Mistake(f"name a part of {show(path)}, such as {example}", "context")
    return kind_of(path)


def _applied(op: str, args: list[Json]) -> Json:
    return {op: {"arg": args[0]} if len(args) == 1 else {"left": args[0], "right": args[1]}}


def _terms(node: Node) -> tuple[Node, ...]:
    """The operands whose numbers can end up in this node's value."""
    if node.op == IF:
        return node.args[1:]
    return node.args if node.op in ("Set", "Record", *OPERATORS) else ()


def _calculates(node: Node) -> bool:
    return node.op in OPERATORS or node.op in _UNITS or any(map(_calculates, _terms(node)))


def _power(node: Node) -> int:
    """How many times the common denominator is needed to make this node's value whole."""
    is_fraction = node.op == "number" and type(node.data) is not int
    if is_fraction or node.op in ("read", "decimal", "sum"):
        return 1
    powers = [_power(term) for term in _terms(node)]
    return sum(powers) if node.op == "*" else max(powers, default=0)
