"""A loaded policy, and its decisions."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from sealtrail.errors import BadInput
from sealtrail.policy import syntax
from sealtrail.policy.annotations import read_annotations
from sealtrail.policy.condition import Condition
from sealtrail.policy.plan import Clause, Plan
from sealtrail.policy.rules import Evaluation, Mistake, Rule
from sealtrail.policy.source import Errors, Statement, read, statements
from sealtrail.policy.spelling import Miss, Name, Spelling, earlier_tools
from sealtrail.policy.syntax import RESOURCE_OF
from sealtrail.policy.tracing import Request


@dataclass(frozen=True)
class Published:
    """Stands for the policy that was last published on a trail under this name."""

    name: str

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()):
            raise BadInput('Name the published policy, as in Policy.published("payments").')


class Policy:
    """A Cedar policy, parsed and checked once. Threads may share it.

    `reads` names the parts of the context that it needs.
    """

    def __init__(self, text: str, source: str = "<policy>") -> None:
        if not isinstance(text, str):
            raise BadInput("Policy takes a policy's text. For a file, use Policy.load(path).")
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        self.source = source
        self.digest = hashlib.sha256(self.text.encode(errors="surrogatepass")).hexdigest()
        self.clauses = _clauses(self.text, source)
        self.rules = tuple(clause.rule for clause in self.clauses)
        self.reads = frozenset(part for clause in self.clauses for part in _parts_read(clause))
        self.judges_models = any("model" in clause.scope.actions for clause in self.clauses)
        self.spelling = Spelling((c.rule, c.scope, c.condition) for c in self.clauses)
        self._prepare = lru_cache(maxsize=4096)(self._make_call)
        self._reads_calls = not self.reads.isdisjoint(("called", "earlier"))
        self._miss_in = lru_cache(maxsize=1024)(self._find_miss_in)
        self._plan = lru_cache(maxsize=1024)(Plan)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Policy:
        """Read a policy file. A `PolicyError` names the file and line of each mistake."""
        return cls(read(Path(path).expanduser()), source=os.fspath(path))

    @staticmethod
    def published(name: str) -> Published:
        """Have a gate follow what `sealtrail policy publish` seals on its trail under `name`."""
        return Published(name)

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
        plan, request, miss = self._prepare(action, actor, name, real)
        traces = plan.trace(context, request)
        evaluation = plan.remembered.get(traces) or plan.judge(context, request, traces)
        if self._reads_calls and not miss and isinstance(called := context.get("called"), Set):
            miss = self._miss_in(frozenset(called), action, actor, name, real)
        if miss and evaluation.outcome != "deny":
            message = f"Near miss: {miss}"
            return Evaluation("deny", evaluation.rules, miss.rule, message, error=message)
        return evaluation

    def real_names(
        self, agents: Iterable[str] = (), tools: Iterable[str] = (), tasks: Iterable[str] = ()
    ) -> frozenset[Name]:
        """Those of these names that the rules write, to be passed as `real`."""
        return self.spelling.written.intersection(_names(agents, tools, tasks))

    def meant(self, kind: str, name: str) -> str | None:
        """The "Agent", "Tool" or "Task" of the rules that `name` seems to misspell, if any."""
        return self.spelling.meant(kind, name)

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
        known = real.union(names)
        return [miss for name in names for miss in self.spelling.misses(*name, known)]

    def _make_call(
        self, action: str, actor: str, name: str, real: frozenset[Name]
    ) -> tuple[Plan, Request, Miss | None]:
        """What is the same for every call of one tool or task by one agent."""
        if action not in RESOURCE_OF:
            raise BadInput(f'The action is "tool", "task" or "model", not {action!r}.')
        clauses = tuple(c for c in self.clauses if c.scope.covers(action, actor, name))
        plan = self._plan(clauses, needs_permit=action != "model")
        return plan, _request(action, actor, name), self._miss(action, actor, name, real)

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

    def _find_miss_in(
        self, called: frozenset[str], action: str, actor: str, name: str, real: frozenset[Name]
    ) -> Miss | None:
        """A rule for this call that nearly names a tool which the run has called."""
        known = real.union(("Tool", tool) for tool in called)
        for tool in sorted(called):
            for miss in self.spelling.misses("Tool", tool, known):
                clause = self.clauses[self.rules.index(miss.rule)]
                is_read = miss.written in earlier_tools(clause.condition)
                if is_read and clause.scope.covers(action, actor, name):
                    return miss
        return None


def _clauses(text: str, source: str) -> tuple[Clause, ...]:
    clauses: dict[str, Clause] = {}
    errors = Errors()
    for statement in statements(text, source):
        with errors.of(statement):
            clause = _clause(statement)
            first = clauses.setdefault(clause.rule.id, clause).rule
            if first is not clause.rule:
                advice = "Give each rule an @id of its own"
                raise Mistake(f"{first.id!r} is the id on line {first.line}. {advice}", "@id")
    errors.check()
    return tuple(clauses.values())


def _clause(statement: Statement) -> Clause:
    parsed = statement.parse()
    scope, tree = syntax.scope(parsed), syntax.condition(parsed)
    fields = read_annotations(parsed.get("annotations", {}), parsed["effect"], scope.actions)
    nodes = list(tree.walk()) if tree else []
    paths = frozenset(node.data for node in nodes if node.op in ("read", "has", "decimal"))
    if "model" not in scope.actions and any(map(syntax.names_models, nodes)):
        raise Mistake(syntax.MODELS_ARE_NAMED, "when")
    condition = statement.condition
    if limit := fields.get("limit"):
        # Totals are kept by id, so it must survive edits to the rest of the file.
        parts = ("".join(condition.split()), limit.of, limit.per, *filter(None, [limit.by]))
        counted = repr((*parts, fields["each"]) if "each" in fields else parts).encode()
        fields.setdefault("id", f"limit-{hashlib.sha256(counted).hexdigest()[:8]}")
    fields.setdefault("id", f"policy{statement.number}")
    fields["sources"] = tuple(sorted({p[1] for p in paths if p[:1] == ("sources",) and p[1:]}))
    fields["reads_item_sources"] = ("each", "sources") in paths
    rule = Rule(effect=parsed["effect"], condition=condition, line=statement.line, **fields)
    _check_each(rule, paths)
    return Clause(rule, scope, Condition(tree) if tree else None, paths)


def _check_each(rule: Rule, paths: frozenset[tuple[str, ...]]) -> None:
    if rule.each is None:
        if any(path[:1] == ("each",) for path in paths):
            raise Mistake('context.each needs an annotation such as @each("address")', "each")
    elif rule.grants:
        advice = "Put it on a forbid, with `unless`"
        raise Mistake(f"with @each, one good item would permit the whole call. {advice}", "@each")
    elif ("each", "host") in paths and rule.each.kind not in ("address", "link"):
        raise Mistake('only @each("address") and @each("link") have a host', "host")


def _parts_read(clause: Clause) -> Iterator[str]:
    rule = clause.rule
    yield from (path[0] for path in clause.paths if path[0] != "each")
    if rule.each:
        yield "args"
        if rule.each.kind == "path":
            yield "resolve_path"
        if rule.reads_item_sources:
            yield "sources_of"
    if limit := rule.limit:
        if limit.of and "model" not in clause.scope.actions:
            yield "args"
        if limit.by and limit.by != "principal":
            yield limit.by.partition(".")[0]


def _request(action: str, actor: str, name: str) -> Request:
    actor, name = (text.encode(errors="backslashreplace").decode() for text in (actor, name))
    resource = RESOURCE_OF[action], name
    return {"principal": ("Agent", actor), "action": ("Action", action), "resource": resource}


def _names(*groups: Iterable[str]) -> Iterator[tuple[str, str]]:
    for kind, names in zip(("Agent", "Tool", "Task"), groups, strict=True):
        yield from ((kind, name) for name in names)
