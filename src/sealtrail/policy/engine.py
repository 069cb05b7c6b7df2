"""A loaded policy, and its decisions."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cedarpy
import msgspec

from sealtrail.errors import BadInput
from sealtrail.policy import syntax
from sealtrail.policy.annotations import read_annotations
from sealtrail.policy.compiler import Compiler, Json
from sealtrail.policy.rules import Evaluation, Mistake, Rule, strictest
from sealtrail.policy.source import Errors, Statement, read, statements
from sealtrail.policy.spelling import Miss, Name, Spelling
from sealtrail.policy.syntax import RESOURCE_OF, Node, Scope
from sealtrail.policy.values import Site, Slots

_NO_ENTITIES = cedarpy.Entities.from_json_str("[]")
_REMEMBERED_ANSWERS = 4096
_FAILURE = re.compile(r"error while evaluating policy `(\d+)`: (.*)", re.DOTALL)
_EMPTY_SLOT = re.compile(r"record does not have the attribute `(v\d+_\d+)`")
_EXTENSION = re.compile(r"error while evaluating `(\w+)` extension function")


@dataclass(frozen=True)
class Clause:
    """A rule, with what it applies to."""

    rule: Rule
    scope: Scope
    condition: Node | None

    @property
    def paths(self) -> frozenset[tuple[str, ...]]:
        """The parts of the context that the condition reads or tests for."""
        nodes = self.condition.walk() if self.condition else ()
        return frozenset(node.data for node in nodes if node.op in ("read", "has", "decimal"))


@dataclass(frozen=True, slots=True, eq=False)
class _Plan:
    """What is the same for every call of one tool or task by one agent."""

    always: tuple[str, ...]  # The rules that match with no condition, by their index as text.
    conditional: cedarpy.PolicySet | None
    sites: tuple[Site, ...]
    request: dict[str, Any]
    miss: Miss | None
    needs_permit: bool


class Policy:
    """A Cedar policy, parsed and checked once. Threads may share it."""

    def __init__(self, text: str, source: str = "<policy>") -> None:
        if not isinstance(text, str):
            raise BadInput("Policy takes a policy's text. For a file, use Policy.load(path).")
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        self.source = source
        parsed, errors = [], Errors()
        for statement in statements(self.text, source):
            with errors.of(statement):
                parsed.append((statement, _clause(statement)))
        self.digest = hashlib.sha256(self.text.encode()).hexdigest()
        self.clauses = tuple(clause for _, clause in parsed)
        self.rules = tuple(clause.rule for clause in self.clauses)
        self.reads = frozenset(
            [path[0] for clause in self.clauses for path in clause.paths if path]
            + [part for clause in self.clauses for part in _read_by_limit(clause)]
        )
        self.judges_models = any("model" in clause.scope.actions for clause in self.clauses)
        self._known: frozenset[Name] = frozenset()
        self._compiler = Compiler(c.condition for c in self.clauses if c.condition)
        self._compiled: dict[str, tuple[Json, frozenset[int]]] = {}
        first_with: dict[str, Rule] = {}
        for index, (statement, clause) in enumerate(parsed):
            with errors.of(statement):
                first = first_with.setdefault(clause.rule.id, clause.rule)
                if first is not clause.rule:
                    advice = "Give each rule an @id of its own"
                    raise Mistake(f"{first.id!r} is the id on line {first.line}. {advice}", "@id")
                if clause.condition:
                    self._compile(str(index), clause.condition)
        errors.check()
        self.spelling = Spelling((c.rule, c.scope, c.condition) for c in self.clauses)
        self._plan = lru_cache(maxsize=4096)(self._make_plan)
        self._policy_set = lru_cache(maxsize=1024)(self._make_policy_set)
        self._outcome = lru_cache(maxsize=4096)(self._make_outcome)
        self._answers: dict[tuple[_Plan, bytes], Evaluation] = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Policy:
        """Read a policy file. A `PolicyError` names the file and line of each mistake."""
        return cls(read(Path(path).expanduser()), source=os.fspath(path))

    def __repr__(self) -> str:
        return f"<Policy {self.source}: {len(self.rules)} rules>"

    def __reduce__(self) -> tuple[type[Policy], tuple[str, str]]:
        return type(self), (self.text, self.source)

    def evaluate(
        self,
        action: str,
        actor: str,
        name: str,
        context: Mapping[str, Any],
        real: frozenset[Name] = frozenset(),
    ) -> Evaluation:
        """What the rules say of a call. `context` holds Python values of any type.

        `real` comes from `real_names`: a rule that names one of them is not taken for a near miss.
        """
        plan = self._plan(action, actor, name, real or self._known)
        if plan.conditional is None:
            evaluation = self._outcome(plan.always, plan.needs_permit)
        else:
            slots = Slots(self._compiler.literals)
            for site in plan.sites:
                site.fill(context, slots)
            evaluation = self._answer(plan, slots)
        if plan.miss and evaluation.outcome != "deny":
            message = f"Near miss: {plan.miss}"
            return Evaluation("deny", evaluation.rules, plan.miss.rule, message, error=message)
        return evaluation

    def know(
        self, agents: Iterable[str] = (), tools: Iterable[str] = (), tasks: Iterable[str] = ()
    ) -> None:
        """Note that these names are real, so that no rule naming one is taken for a near miss."""
        self._known |= self.real_names(agents, tools, tasks)

    def real_names(
        self, agents: Iterable[str] = (), tools: Iterable[str] = (), tasks: Iterable[str] = ()
    ) -> frozenset[Name]:
        """Those of these names that the rules write, to be passed as `real`."""
        return self.spelling.written.intersection(_names(agents, tools, tasks))

    def near_misses(
        self,
        agents: Iterable[str] = (),
        tools: Iterable[str] = (),
        tasks: Iterable[str] = (),
        real: frozenset[Name] = frozenset(),
    ) -> list[str]:
        """A message for each rule that misspells one of these names."""
        misses = self.misses(agents, tools, tasks, real)
        return [f"{self.source}:{miss.rule.line}: {miss}" for miss in misses]

    def misses(
        self,
        agents: Iterable[str] = (),
        tools: Iterable[str] = (),
        tasks: Iterable[str] = (),
        real: frozenset[Name] = frozenset(),
    ) -> list[Miss]:
        """The near misses of these names. They all exist, as do those in `real`."""
        names = dict.fromkeys(_names(agents, tools, tasks))
        known = self.spelling.real = real.union(names)
        return [miss for name in names for miss in self.spelling.misses(*name, known)]

    def _answer(self, plan: _Plan, slots: Slots) -> Evaluation:
        """Cedar's answer, remembered by a digest of the slots, as they may hold secrets."""
        values = msgspec.json.encode(slots.values)
        key = plan, hashlib.sha256(values).digest()
        if (evaluation := self._answers.get(key)) is not None:
            return evaluation
        assert plan.conditional is not None
        request = {**plan.request, "context": values.decode()}
        answer = cedarpy.is_authorized(request, plan.conditional, _NO_ENTITIES).diagnostics
        evaluation = self._outcome((*plan.always, *sorted(answer.reasons)), plan.needs_permit)
        if answer.errors:
            return self._failed(evaluation, answer.errors, slots)
        if len(self._answers) >= _REMEMBERED_ANSWERS:
            self._answers.clear()
        self._answers[key] = evaluation
        return evaluation

    def _compile(self, key: str, condition: Node) -> None:
        self._compiled[key] = self._compiler.compile(condition)
        try:
            self._make_policy_set((key,))
        except ValueError:
            raise Mistake("the rule is nested too deep for Cedar. Split it") from None
        for node in condition.walk():
            if node.op in ("ip", "datetime", "duration") and node.args[0].op == "Value":
                _check_literal(node.op, node.args[0].data)

    def _make_policy_set(self, keys: tuple[str, ...]) -> cedarpy.PolicySet:
        return _permits({key: self._compiled[key][0] for key in keys})

    def _make_plan(self, action: str, actor: str, name: str, real: frozenset[Name]) -> _Plan:
        if action not in RESOURCE_OF:
            raise BadInput(f'The action is "tool", "task" or "model", not {action!r}.')
        keys = [str(i) for i, c in enumerate(self.clauses) if c.scope.covers(action, actor, name)]
        conditional = tuple(key for key in keys if key in self._compiled)
        sites = {index for key in conditional for index in self._compiled[key][1]}
        return _Plan(
            tuple(key for key in keys if key not in self._compiled),
            self._policy_set(conditional) if conditional else None,
            tuple(self._compiler.sites[index] for index in sites),
            _request(action, actor, name),
            self._miss(action, actor, name, real),
            needs_permit=action != "model",
        )

    def _make_outcome(self, keys: tuple[str, ...], needs_permit: bool) -> Evaluation:
        matched = tuple(self.rules[index] for index in sorted(map(int, keys)))
        return strictest(matched, needs_permit=needs_permit)

    def _miss(self, action: str, actor: str, name: str, real: frozenset[Name]) -> Miss | None:
        """A protecting rule that would apply to this call if it were spelled right."""
        misses = [*self.spelling.misses("Agent", actor, real)]
        misses += self.spelling.misses(RESOURCE_OF[action], name, real)
        for miss in misses:
            scope = self.clauses[self.rules.index(miss.rule)].scope
            meant = {(m.kind == "Agent", m.written) for m in misses if m.rule is miss.rule}
            as_actor = scope.actor if (True, scope.actor) in meant else None
            as_name = scope.name if (False, scope.name) in meant else None
            if miss.protects and scope.covers(action, as_actor or actor, as_name or name):
                return miss
        return None

    def _failed(self, evaluation: Evaluation, errors: list[str], slots: Slots) -> Evaluation:
        """Cedar skips a rule that fails; here it denies. Cedar's own words may quote a value."""
        failures = []
        for error in errors:
            failure = _FAILURE.match(error)
            if failure is None:
                message = "The policy engine could not read this call"
                return Evaluation("deny", reason=message, error=message)
            cause, unknown = "its condition cannot be evaluated on these values", False
            if empty := _EMPTY_SLOT.match(failure[2]):
                fault = slots.faults[empty[1]]
                cause, unknown = f"{self._compiler.subjects[empty[1]]} {fault}", fault.unknown
            elif failure[2].startswith("integer overflow"):
                cause = "its arithmetic has too many digits to be exact"
            elif extension := _EXTENSION.match(failure[2]):
                cause = f"a value is not valid for {extension[1]}"
            failures.append((unknown, int(failure[1]), cause))
        unknown, index, cause = min(failures)
        rule = self.rules[index]
        message = f"Policy {rule.id} cannot judge this call: {cause}"
        if evaluation.deciding and evaluation.outcome == "deny":
            return replace(evaluation, error=message)
        return Evaluation("deny", evaluation.rules, rule, message, error=message, unknown=unknown)


def _clause(statement: Statement) -> Clause:
    parsed = statement.parse()
    scope, tree = syntax.scope(parsed), syntax.condition(parsed)
    fields = read_annotations(parsed.get("annotations", {}), parsed["effect"], scope.actions)
    if tree and "model" not in scope.actions and any(map(syntax.names_models, tree.walk())):
        raise Mistake(syntax.MODELS_ARE_NAMED, "when")
    condition = statement.condition
    if limit := fields.get("limit"):
        # Totals are kept by id, so it must survive edits to the rest of the file.
        parts = ("".join(condition.split()), limit.of, limit.per, *filter(None, [limit.by]))
        counted = repr(parts).encode()
        fields.setdefault("id", f"limit-{hashlib.sha256(counted).hexdigest()[:8]}")
    fields.setdefault("id", f"policy{statement.number}")
    rule = Rule(effect=parsed["effect"], condition=condition, line=statement.line, **fields)
    return Clause(rule, scope, tree)


def _read_by_limit(clause: Clause) -> Iterator[str]:
    if limit := clause.rule.limit:
        if limit.of and "model" not in clause.scope.actions:
            yield "args"
        if limit.by and limit.by != "principal":
            yield limit.by.partition(".")[0]


def _permits(conditions: Mapping[str, Json]) -> cedarpy.PolicySet:
    """Every rule goes to Cedar as a permit, so that its answer lists all that matched."""
    anything = {variable: {"op": "All"} for variable in syntax.TYPES_OF}
    policies = {
        key: {"effect": "permit", **anything, "conditions": [{"kind": "when", "body": body}]}
        for key, body in conditions.items()
    }
    document = {"staticPolicies": policies, "templates": {}, "templateLinks": []}
    return cedarpy.PolicySet.from_json_str(msgspec.json.encode(document).decode())


def _request(action: str, actor: str, name: str) -> dict[str, Any]:
    def entity(kind: str, text: str) -> dict[str, str]:
        return {"type": kind, "id": text.encode(errors="backslashreplace").decode()}

    return {
        "principal": entity("Agent", actor),
        "action": entity("Action", action),
        "resource": entity(RESOURCE_OF[action], name),
    }


def _check_literal(function: str, text: str) -> None:
    value = {function: [{"Value": text}]}
    policies = _permits({"0": {"==": {"left": value, "right": value}}})
    if not cedarpy.is_authorized(_request("tool", "", ""), policies, _NO_ENTITIES).allowed:
        example = {"ip": "10.0.0.0/8", "datetime": "2027-01-31T09:00:00Z", "duration": "1h30m"}
        advice = f'Write it as in {function}("{example[function]}")'
        raise Mistake(f"{text!r} is not a valid {function}. {advice}", f'"{text}"')


def _names(*groups: Iterable[str]) -> Iterator[tuple[str, str]]:
    for kind, names in zip(("Agent", "Tool", "Task"), groups, strict=True):
        yield from ((kind, name) for name in names)
