"""The rules that apply to one agent's calls of one tool, and what they say of each call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from sealtrail.policy.condition import Condition
from sealtrail.policy.items import find_items
from sealtrail.policy.rules import Each, Evaluation, Item, Match, Rule, strictest
from sealtrail.policy.syntax import Node, Scope, show
from sealtrail.policy.tracing import Request, Trace, Tracer, tracer
from sealtrail.policy.values import Path, Unfit, find

_REMEMBERED_EVALUATIONS = 256


@dataclass(frozen=True, eq=False)
class Clause:
    """A rule, with what it applies to."""

    rule: Rule
    scope: Scope
    test: Condition | None
    paths: frozenset[Path]  # The parts of the context that the condition reads or tests for.

    @property
    def condition(self) -> Node | None:
        return self.test.tree if self.test else None

    @cached_property
    def trace_item(self) -> Tracer:
        return tracer([self.test.tree] if self.test else [])


@dataclass(frozen=True, slots=True)
class _Failure:
    rule: Rule
    fault: Unfit
    item: Item | None = None


class Plan:
    """Judges calls by some clauses. It is shared by all the calls to which just those apply."""

    def __init__(self, clauses: tuple[Clause, ...], *, needs_permit: bool) -> None:
        self._clauses = clauses
        self._needs_permit = needs_permit
        self._tests = [each.test for each in clauses if each.test and not each.rule.each]
        self._has_items = any(clause.rule.each for clause in clauses)
        self._outcome = lru_cache(_REMEMBERED_EVALUATIONS)(self._make_outcome)
        self.trace = tracer(test.tree for test in self._tests)
        self.remembered: dict[tuple[Trace, ...], Evaluation] = {}

    def judge(
        self, context: Mapping[str, Any], request: Request, traces: tuple[Trace, ...]
    ) -> Evaluation:
        """The evaluation of a call whose traces are not yet `remembered`."""
        matched: list[int] = []
        failures: list[_Failure] = []
        matches: list[Match] = []
        items: dict[Each, list[Item]] = {}
        ahead, confirmed = iter(traces), not self._has_items
        for index, clause in enumerate(self._clauses):
            rule, test = clause.rule, clause.test
            try:
                if rule.each:
                    if rule.each not in items:
                        args, resolve = context.get("args"), context.get("resolve_path")
                        items[rule.each] = find_items(rule.each, args, resolve)
                    found = _matching(clause, items[rule.each], context, request, failures)
                    matches += found
                    holds = bool(found)
                elif test:
                    trace = next(ahead)
                    holds = test.holds(context, request, trace)
                    confirmed = confirmed and trace in test.answers
                else:
                    holds = True
            except Unfit as fault:
                failures.append(_Failure(rule, fault))
                continue
            if holds:
                matched.append(index)
        evaluation = self._outcome(tuple(matched))
        if matches:
            evaluation = replace(evaluation, items=tuple(matches))
        if failures:
            return _failed(evaluation, failures)
        if confirmed:
            if len(self.remembered) >= _REMEMBERED_EVALUATIONS:
                self.remembered.clear()
            self.remembered[traces] = evaluation
        return evaluation

    def _make_outcome(self, matched: tuple[int, ...]) -> Evaluation:
        rules = tuple(self._clauses[index].rule for index in matched)
        return strictest(rules, needs_permit=self._needs_permit)


class _EachContext(Mapping[str, Any]):
    """`context.each`. An item's sources are looked up only for a rule that reads them."""

    def __init__(self, item: Item, context: Mapping[str, Any]) -> None:
        self._item, self._context = item, context

    def __getitem__(self, name: str) -> Any:
        if name == "sources":
            return find(self._context, ("sources_of",))(self._item.written)
        return {"value": self._item.value, "host": self._item.host}[name]

    def __iter__(self) -> Iterator[str]:
        return iter(("value", "host", "sources"))

    def __len__(self) -> int:
        return 3


def _matching(
    clause: Clause,
    items: list[Item],
    context: Mapping[str, Any],
    request: Request,
    failures: list[_Failure],
) -> list[Match]:
    """The items for which a rule holds. The first that it cannot judge is added to `failures`."""
    rule, test = clause.rule, clause.test
    if test is None:
        return [Match(rule, item) for item in items]
    inner = {path[0]: context.get(path[0]) for path in clause.paths}
    matches, failure = [], None
    for item in items:
        inner["each"] = _EachContext(item, context)
        try:
            if test.holds(inner, request, *clause.trace_item(inner, request)):
                matches.append(Match(rule, item))
        except Unfit as fault:
            if failure is None or failure.fault.unknown > fault.unknown:
                failure = _Failure(rule, fault, item)
    failures += filter(None, [failure])
    return matches


def _failed(evaluation: Evaluation, failures: list[_Failure]) -> Evaluation:
    """Cedar skips a rule that fails; here it denies."""
    failure = min(failures, key=lambda each: each.fault.unknown)
    rule, fault, item = failure.rule, failure.fault, failure.item
    cause = f"{show(fault.path)} {fault}" if fault.path else str(fault)
    message = f"Policy {rule.id} cannot judge {item or 'this call'}: {cause}"
    items = evaluation.items + ((Match(rule, item, failed=True),) if item else ())
    if evaluation.deciding and evaluation.outcome == "deny":
        return replace(evaluation, error=message, items=items)
    return Evaluation(
        "deny", evaluation.rules, rule, message, error=message, unknown=fault.unknown, items=items
    )
