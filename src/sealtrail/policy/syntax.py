"""Cedar's JSON form of a rule, as a small tree in which each read of the context is one node."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sealtrail.policy.rules import Mistake, choices
from sealtrail.policy.source import quote
from sealtrail.policy.values import (
    BOOL,
    DATETIME,
    DURATION,
    NUMBER,
    OPERATORS,
    RECORD,
    SET,
    TEXT,
    Path,
    Unfit,
    parse_decimal,
)

_ANY_NAME = "*"
CONTEXT: dict[str, Any] = {
    "args": RECORD,
    "metadata": RECORD,
    "task": dict.fromkeys(("name", "description", "expected_output"), TEXT)
    | dict.fromkeys(("consequential", "irreversible"), BOOL),
    "tool": dict.fromkeys(("consequential", "irreversible", "changed"), BOOL),
    "usage": dict.fromkeys(
        ("tokens", "input_tokens", "output_tokens", "tool_calls", "model_calls", "cost"), NUMBER
    ),
    "time": dict.fromkeys(("hour", "minute", "weekday", "epoch"), NUMBER)
    | {"date": TEXT, "now": DATETIME, "offset": DURATION},
    "delegators": SET,
    "sources": {_ANY_NAME: SET},
    "called": SET,
    "earlier": {_ANY_NAME: {"args": RECORD, "result": None}},
    "each": {"value": None, "host": TEXT, "sources": SET},
}
SETS_OF_TEXT = ("delegators", "sources", "called")
RESOURCE_OF = {"tool": "Tool", "task": "Task", "model": "Model"}
TYPES_OF = {"principal": ("Agent",), "action": ("Action",), "resource": (*RESOURCE_OF.values(),)}
MODELS_ARE_NAMED = 'a rule applies to model calls only if it starts with action == Action::"model"'
IF = "if-then-else"

_MAX_BRANCHES = 32
_ORDERINGS = {
    "lessThan": "<",
    "lessThanOrEqual": "<=",
    "greaterThan": ">",
    "greaterThanOrEqual": ">=",
}


class Node(NamedTuple):
    """`op` is Cedar's, or "read", "has", "decimal" (all with a path), "number" or "entity".

    A "sum" is arithmetic that needs nothing of Cedar's, with its operator as `data`.
    """

    op: str
    args: tuple[Node, ...] = ()
    data: Any = None

    def walk(self) -> Iterator[Node]:
        ahead = [self]
        while ahead:
            yield (node := ahead.pop())
            ahead += node.args[::-1]


@dataclass(frozen=True)
class Scope:
    """The calls that a rule applies to. None stands for any."""

    actions: frozenset[str]
    actor: str | None
    name: str | None
    # Those of the names that follow `in`.
    groups: tuple[tuple[str, str], ...] = field(default=(), compare=False, repr=False)

    def covers(self, action: str, actor: str, name: str) -> bool:
        return action in self.actions and self.actor in (None, actor) and self.name in (None, name)


def scope(rule: dict[str, Any]) -> Scope:
    """No entity has a parent here, so `in` means the same as `==`."""
    named: dict[str, list[str]] = {}
    actions = set(RESOURCE_OF)
    for variable, allowed in TYPES_OF.items():
        part = rule[variable]
        one = part.get("in", part).get("entity")
        entities = [one] if one else part.get("entities", [])
        named[variable] = [_entity(entity).data[1] for entity in entities]
        types = [entity["type"] for entity in entities]
        for kind in types + ([part["entity_type"]] if "entity_type" in part else []):
            if _type(kind) not in allowed:
                raise Mistake(f"the {variable} is {' or '.join(allowed)}, never {kind}", kind)
            if variable == "resource":
                actions &= {kind.lower()}
    if rule["action"]["op"] != "All":
        actions &= set(named["action"])
    elif actions == {"model"}:
        raise Mistake(f"this rule can never apply: {MODELS_ARE_NAMED}", "action")
    else:
        actions.discard("model")
    if not actions:
        advice = 'Action::"tool" goes with Tool, "task" with Task, and "model" with Model'
        raise Mistake(f"this rule can never apply: {advice}", "action")
    actor, name = (next(iter(named[variable]), None) for variable in ("principal", "resource"))
    parts = (rule[variable].get("in") or rule[variable] for variable in ("principal", "resource"))
    groups = (_entity(part["entity"]).data for part in parts if part.get("op", "in") == "in")
    return Scope(frozenset(actions), actor, name, tuple(groups))


def condition(rule: dict[str, Any]) -> Node | None:
    """All of a rule's `when` and `unless` clauses, joined."""
    clauses = [
        _node(clause["body"]) if clause["kind"] == "when" else Node("!", (_node(clause["body"]),))
        for clause in rule["conditions"]
    ]
    return _balanced("&&", clauses) if clauses else None


def texts_compared_with(tree: Node | None) -> Iterator[tuple[Path, str]]:
    """Each text that a condition writes to compare with a part of the context, after that part."""
    for node in tree.walk() if tree else ():
        if node.op in ("==", "!=", "contains", "containsAny", "containsAll"):
            for one, other in (node.args, node.args[::-1]):
                for each in (other, *other.args) if one.op == "read" else ():
                    if each.op == "Value" and isinstance(each.data, str):
                        yield one.data, each.data


def names_models(node: Node) -> bool:
    if node.op == "entity":
        return bool(node.data[0] == "Model" or node.data == ("Action", "model"))
    return node.op == "is" and node.data == "Model"


def clock(now: datetime) -> dict[str, Any]:
    """`context.time` at that moment, in its time zone."""
    return {
        "hour": now.hour,
        "minute": now.minute,
        "weekday": now.isoweekday(),
        "date": now.date().isoformat(),
        "epoch": int(now.timestamp()),
        "now": now,
        "offset": now.utcoffset(),
    }


def kind_of(path: Path) -> str | None:
    """The type of a part of the context, where that is the same for every call."""
    known: Any = CONTEXT
    for depth, name in enumerate(path):
        if known in (RECORD, None):
            return None
        if not isinstance(known, dict):
            advice = '. For a field, use @each("item") @in("argument.field")' * (
                path[0] == "sources"
            )
            raise Mistake(f"{show(path[:depth])} is {known}, and has no {name!r}{advice}", name)
        if _ANY_NAME in known:
            name = _ANY_NAME
        if name not in known:
            advice = choices(name, known, show(path[:depth]) + ".")
            if not depth and advice.startswith("Use"):
                advice += f". An argument is {show(('args', name))}"
            raise Mistake(f"there is no {show(path[: depth + 1])}. {advice}", name)
        known = known[name]
    kind: str | None = RECORD if isinstance(known, dict) else known
    return kind


def show(path: Path) -> str:
    steps = (f".{s}" if re.fullmatch(r"[A-Za-z_]\w*", s) else f"[{quote(s)}]" for s in path)
    return "context" + "".join(steps)


def _node(expression: dict[str, Any]) -> Node:
    ((op, body),) = expression.items()
    if op == "Value":
        if isinstance(body, dict):
            return _entity(body["__entity"])
        return Node("number" if type(body) is int else op, data=body)
    if op == "Var":
        return Node("read", data=()) if body == "context" else Node(op, data=body)
    if op in ("&&", "||"):
        terms = []
        while op in expression:
            terms.append(_node(expression[op]["right"]))
            expression = expression[op]["left"]
        return _balanced(op, [_node(expression), *reversed(terms)])
    if op in (".", "has"):
        return _attribute(_node(body["left"]), body["attr"], op)
    if op == "like":
        return Node(op, (_node(body["left"]),), body["pattern"])
    if op == "is":
        left = _node(body["left"])
        test = Node(op, (left,), _type(body["entity_type"]))
        if "in" not in body:
            return test
        if left.op not in ("Var", "entity", "read"):  # It is used twice, so it must be small.
            raise Mistake("write `x is T in y` as `x is T && x in y` here", "is")
        return Node("&&", (test, Node("in", (left, _node(body["in"])))))
    args = tuple(map(_node, body if isinstance(body, list) else body.values()))
    if op == "decimal" and len(args) == 1:
        return _decimal(args[0])
    if op in OPERATORS:
        return _arithmetic(op, args)
    if op in ("toDate", "toTime") and len(args) == 1:
        return Node(op, (_local(args[0]),))
    return Node(_ORDERINGS.get(op, op), args, tuple(body) if op == "Record" else None)


def _arithmetic(op: str, args: tuple[Node, ...]) -> Node:
    """An `if` is moved outside, so that each of its arms can be a sum."""
    if math.prod(map(_branches, args)) <= _MAX_BRANCHES:
        for index, arg in enumerate(args):
            if arg.op == IF:
                arms = ((*args[:index], arm, *args[index + 1 :]) for arm in arg.args[1:])
                return Node(IF, (arg.args[0], *(_arithmetic(op, arm) for arm in arms)))
    if all(arg.op in ("read", "decimal", "number", "sum") for arg in args):
        return Node("sum", args, op)
    return Node(op, args)


def _branches(node: Node) -> int:
    return sum(map(_branches, node.args[1:])) if node.op == IF else 1


def _local(moment: Node) -> Node:
    """Cedar takes a date and a time of day in UTC. Those of `now` are in the gate's zone."""
    if moment.op == IF:
        return Node(IF, (moment.args[0], *map(_local, moment.args[1:])))
    if moment.op == "offset" and moment.args:
        return Node("offset", (_local(moment.args[0]), *moment.args[1:]))
    if moment == Node("read", data=("time", "now")):
        return Node("offset", (moment, Node("read", data=("time", "offset"))))
    return moment


def _balanced(op: str, terms: list[Node]) -> Node:
    """The same order of evaluation in a shallow tree: Cedar reads JSON only so deep."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return Node(op, (_balanced(op, terms[:half]), _balanced(op, terms[half:])))


def _attribute(of: Node, name: str, op: str) -> Node:
    if of.op == "read":
        kind_of((*of.data, name))
        return Node("read" if op == "." else "has", data=(*of.data, name))
    if of.op == IF:
        return Node(IF, (of.args[0], *(_attribute(arm, name, op) for arm in of.args[1:])))
    if of.op == "Record" and op == "has":
        return Node("Value", data=name in of.data)
    if of.op == "Record" and name in of.data:
        return of.args[int(of.data.index(name))]
    advice = 'Only the context has attributes; test a name as in principal == Agent::"..."'
    raise Mistake(f"there is no attribute {name!r} here. {advice}", name)


def _decimal(of: Node) -> Node:
    if of.op == "read":
        return Node("decimal", data=of.data)
    if of.op == IF:
        return Node(IF, (of.args[0], *map(_decimal, of.args[1:])))
    try:
        return Node("number", data=parse_decimal(of.data if isinstance(of.data, str) else ""))
    except Unfit:
        raise Mistake('decimal takes a plain number, as in decimal("19.99")', "decimal") from None


def _entity(entity: dict[str, str]) -> Node:
    kind, name = _type(entity["type"]), entity["id"]
    if kind == "Action" and name not in RESOURCE_OF:
        advice = f'Use Action::"tool", "task" or "model"; a tool is resource == Tool::{quote(name)}'
        raise Mistake(f"unknown action {quote(name)}. {advice}", quote(name))
    return Node("entity", data=(kind, name))


def _type(name: str) -> str:
    known = [kind for kinds in TYPES_OF.values() for kind in kinds]
    if name not in known:
        raise Mistake(f"unknown entity type {name}. {choices(name, known)}", name)
    return name
