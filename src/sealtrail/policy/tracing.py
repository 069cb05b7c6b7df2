"""A rule's tests as straight-line Python, so that Cedar's answers can be remembered.

A rule is made of tests, such as `amount > 100`, joined by `&&`, `||`, `!` and `if`. Two calls on
which the same tests are reached, with the same results, get the same answer from Cedar. Those
results are the rule's trace. It holds nothing but true, false and None, for "not reached".

A rule has no trace if it reaches a value that is missing or of an unexpected type, or a function
that is Cedar's alone, such as `ip`. Cedar is then asked each time.

The generated source holds no text of the policy's: every literal is a name in its namespace.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from sealtrail.policy import values
from sealtrail.policy.syntax import IF, Node, kind_of
from sealtrail.policy.values import BOOL, NUMBER, TEXT, Path

Entity = tuple[str, str]
Request = dict[str, Entity]  # The principal, the action and the resource.
# One test's result; or the result of the whole, followed by that of each test; or no trace.
Trace = bool | tuple[bool | None, ...] | None
Tracer = Callable[[Mapping[str, Any], Request], tuple[Trace, ...]]

_ENTITY = "an entity"
_ONLY_STR = frozenset([str])
_JOINS = {"&&": "and", "||": "or"}
_KINDS = {"number": NUMBER, "sum": NUMBER, "decimal": NUMBER, "Var": _ENTITY, "entity": _ENTITY}
# When a value can be used as it is, without a call to convert it.
_IS_PLAIN = {
    BOOL: "type({0}) is bool",
    NUMBER: "type({0}) is int and -1000000000 < {0} < 1000000000",
    TEXT: "type({0}) is str and {0}.isascii()",
}


def tracer(conditions: Iterable[Node]) -> Tracer:
    """A function that gives the trace of each condition. It reads each value once."""
    return _Writer().function(conditions)


def truth_of(trace: Trace) -> bool | None:
    """What the tests say of the whole condition."""
    return trace[0] if isinstance(trace, tuple) else trace


class _Unusable:
    """Stands for a value that no test here can use. Any test that reaches it raises."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError

    __eq__ = __ne__ = __hash__ = __bool__ = _refuse


_UNUSABLE = _Unusable()


class _Unsupported(Exception):
    """A test that is left to Cedar."""


class _Writer:
    def __init__(self) -> None:
        self._namespace: dict[str, Any] = dict(_HELPERS)
        self._reads: dict[str, str] = {}  # Each expression that is shared, and its variable.
        self._constants: dict[tuple[type, Any], str] = {}
        self._tests = 0

    def function(self, conditions: Iterable[Node]) -> Tracer:
        body, results = [], ""
        for number, condition in enumerate(conditions):
            self._tests = 0
            trace = self._logic(condition)
            if self._tests > 1:
                tests = [f"t{n}" for n in range(self._tests)]
                body.append(f"{' = '.join(tests)} = None")
                trace = f"{trace}, {', '.join(tests)}"
            body += [f"try: r{number} = {trace}", f"except Exception: r{number} = None"]
            results += f"r{number}, "
        reads = [f"{variable} = {expression}" for expression, variable in self._reads.items()]
        lines = ["def trace(context, request):", *reads, *body, f"return ({results})"]
        exec(compile("\n ".join(lines), "<policy tests>", "exec"), self._namespace)
        function: Tracer = self._namespace["trace"]
        return function

    def _logic(self, node: Node) -> str:
        op, args, _ = node
        if op in _JOINS:
            return f"({self._logic(args[0])} {_JOINS[op]} {self._logic(args[1])})"
        if op == "!":
            return f"(not {self._logic(args[0])})"
        if op == IF:
            return "({1} if {0} else {2})".format(*map(self._logic, args))
        try:
            test = self._test(node)
        except _Unsupported:
            test = "bool(UNUSABLE)"
        self._tests += 1
        return f"(t{self._tests - 1} := {test})"

    def _test(self, node: Node) -> str:
        op, args, data = node
        if op in ("Value", "read"):
            return f"bool({self._scalar(node, BOOL)})"
        if op == "has":
            value = self._read(data)
            return f"({value} is not None and ({value} is not UNUSABLE or bool({value})))"
        if op in ("<", "<=", ">", ">="):
            return f"{self._scalar(args[0], NUMBER)} {op} {self._scalar(args[1], NUMBER)}"
        if op in ("==", "!=") or (op == "in" and args[1].op != "Set"):
            sign = "!=" if op == "!=" else "=="
            if kind := _kind(args[0]) or _kind(args[1]):
                return f"{self._scalar(args[0], kind)} {sign} {self._scalar(args[1], kind)}"
            if op != "in" and args[0].op == args[1].op == "read":
                return f"equal({self._read(args[0].data)}, {self._read(args[1].data)}) {sign} True"
        elif op in ("in", "contains"):
            member, group = args if op == "in" else args[::-1]
            kind = _kind(member) or _kind_of_members(group) or _guess(node)
            return f"{self._scalar(member, kind)} in {self._set(group, kind)}"
        elif op in ("containsAll", "containsAny"):
            kind = _kind_of_members(args[0]) or _kind_of_members(args[1]) or _guess(node)
            left, right = (self._set(arg, kind) for arg in args)
            return (
                f"{left} >= {right}" if op == "containsAll" else f"not {left}.isdisjoint({right})"
            )
        elif op == "like":
            return self._like(self._scalar(args[0], TEXT), values.pattern_of(data))
        elif op == "is":
            return f"{self._scalar(args[0], _ENTITY)}[0] == {self._constant(data)}"
        elif op == "isEmpty" and args[0].op == "read":
            return f"is_empty({self._read(args[0].data)})"
        raise _Unsupported

    def _like(self, text: str, pattern: values.Pattern) -> str:
        match pattern:
            case ("", part, ""):
                return f"{self._constant(part)} in {text}"
            case (start, ""):
                return f"{text}.startswith({self._constant(start)})"
            case ("", end):
                return f"{text}.endswith({self._constant(end)})"
        return f"is_like({text} + '', {self._constant(pattern)})"

    def _scalar(self, node: Node, kind: str) -> str:
        op, args, data = node
        if _kind(node) not in (None, kind):
            raise _Unsupported
        if op in ("Value", "number", "entity"):
            return self._constant(data)
        if op == "Var":
            return f"request[{self._constant(data)}]"
        if op == "read" and kind in _IS_PLAIN:
            value = self._read(data)
            converted = f"scalar({value}, {self._constant(kind)})"
            return self._shared(f"{value} if {_IS_PLAIN[kind].format(value)} else {converted}")
        if op == "decimal":
            return self._shared(f"decimal({self._read(data)})")
        if op == "sum":
            terms = ", ".join(self._scalar(arg, NUMBER) for arg in args)
            return f"calculate({self._constant(data)}, {terms})"
        if op == IF:
            then, otherwise = (self._scalar(arm, kind) for arm in args[1:])
            return f"({then} if {self._logic(args[0])} else {otherwise})"
        raise _Unsupported

    def _set(self, node: Node, kind: str) -> str:
        if node.op == "read" and kind in _IS_PLAIN:
            return self._shared(f"members({self._read(node.data)}, {self._constant(kind)})")
        if node.op != "Set" or any(_kind(arg) not in (None, kind) for arg in node.args):
            raise _Unsupported
        if all(arg.op in ("Value", "number", "entity") for arg in node.args):
            return self._constant(frozenset(arg.data for arg in node.args))
        return f"{{{', '.join(self._scalar(arg, kind) for arg in node.args)}}}"

    def _read(self, path: Path) -> str:
        if not path:
            return "context"
        holder, name = self._read(path[:-1]), self._constant(path[-1])
        record = self._shared(f"{holder} if type({holder}) is dict else record({holder})")
        return self._shared(
            f"{record}.get({name}) if type({record}) is dict else look_up({record}, {name})"
        )

    def _shared(self, expression: str) -> str:
        return self._reads.setdefault(expression, f"v{len(self._reads)}")

    def _constant(self, value: Any) -> str:
        # With its type, as Python takes 1 and true for the same key.
        name = self._constants.setdefault((type(value), value), f"k{len(self._constants)}")
        self._namespace.setdefault(name, value)
        return name


def _kind(node: Node) -> str | None:
    if node.op == "Value":
        return BOOL if isinstance(node.data, bool) else TEXT
    if node.op == IF:
        return _kind(node.args[1]) or _kind(node.args[2])
    return kind_of(node.data) if node.op == "read" else _KINDS.get(node.op)


def _kind_of_members(node: Node) -> str | None:
    return next(filter(None, map(_kind, node.args)), None) if node.op == "Set" else None


def _guess(test: Node) -> str:
    """The kind of a list's members where the rule does not say. Others are left to Cedar."""
    if any(node.op == IF for node in test.walk()):
        raise _Unsupported  # The arm that is not taken has a say in the kind.
    return TEXT


def _or_unusable(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Values are read before any test is reached, so a fault must wait until one is."""

    def converted(*args: Any) -> Any:
        try:
            return convert(*args)
        except Exception:
            return _UNUSABLE

    return converted


def _scalar(value: Any, kind: str) -> Any:
    found, value = values.plain(value)
    return value if found == kind else _UNUSABLE


def _decimal(value: Any) -> Any:
    return values.parse_decimal(value) if isinstance(value, str) else _scalar(value, NUMBER)


def _members(value: Any, kind: str) -> Any:
    if not values.is_list(value) or len(value) > values.MAX_ITEMS:
        return _UNUSABLE
    if kind == TEXT and _ONLY_STR.issuperset(map(type, value)) and all(map(str.isascii, value)):
        return frozenset(value)
    return frozenset([_scalar(member, kind) for member in value])


def _equal(one: Any, other: Any) -> Any:
    kind, one = values.plain(one)
    return one == (_scalar(other, kind) if kind in _IS_PLAIN else _UNUSABLE)


def _is_empty(value: Any) -> bool:
    return not (len(value) if values.is_list(value) else _UNUSABLE)


_HELPERS = {
    "UNUSABLE": _UNUSABLE,
    "record": _or_unusable(values.record_of),
    "look_up": _or_unusable(lambda record, name: record.get(name)),
    "scalar": _or_unusable(_scalar),
    "decimal": _or_unusable(_decimal),
    "members": _or_unusable(_members),
    "equal": _equal,
    "is_empty": _is_empty,
    "is_like": values.is_like,
    "calculate": values.calculate,
}
