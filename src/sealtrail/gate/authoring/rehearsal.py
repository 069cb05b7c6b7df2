"""The gate's own `decide`, on calls that are only described."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from sealtrail.gate import limits
from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Call
from sealtrail.gate.counters import SECONDS
from sealtrail.gate.decide import decide, judge
from sealtrail.gate.decision import Changes, Charge, Decision
from sealtrail.gate.facts import Facts
from sealtrail.gate.history.lookups import Lookups
from sealtrail.gate.history.recorded import holds_unknown
from sealtrail.gate.once import Fate
from sealtrail.policy import Policy, Rule, Unknown, clock
from sealtrail.trail.query import microseconds


class CannotJudge(Exception):
    """The outcome depends on something that is not known."""


class Circumstances(NamedTuple):
    """What is known of a call besides the call itself."""

    when: datetime | Unknown
    runs: bool = True  # False if a person refused it.
    lossy: bool = False  # Its types may have become text.
    resumed: bool = False  # It was paused, and its limits were charged then.
    has_all_of_run: bool = True  # Whether every earlier call of its run or series was rehearsed.
    context: Mapping[str, object] = {}  # In place of those parts of a rule's context.
    lookups: Callable[[Call, Policy], Lookups] | None = None


class _Described(Facts):
    is_sealed = False

    def __init__(self, gate: BaseGate, call: Call, known: Circumstances) -> None:
        super().__init__(gate, call)
        memory: Any = gate.log
        self.now = memory.now = microseconds(known.when) if isinstance(known.when, datetime) else 0
        self.known, self.state, self.approves = known, memory.state, known.runs
        self.stops = {}

    def context(self, policy: Policy) -> dict[str, Any]:
        return super().context(policy) | dict(self.known.context)

    def look_up(self, policy: Policy) -> Lookups:
        recorded = self.known.lookups
        return recorded(self.call, policy) if recorded else super().look_up(policy)

    def time(self) -> object:
        when = self.known.when
        return clock(when) if isinstance(when, datetime) else when

    def own_file_named(self) -> None:
        return None

    def has_price(self) -> bool:
        return True

    def totals_gone(self) -> None:
        return None

    def is_whole(self, index: int) -> bool:
        return True

    def fate_under_once(self) -> Fate | None:
        return None if holds_unknown(self.call.args) else super().fate_under_once()


class Rehearsal:
    """Decides calls in order, with limits that start empty. The names are known to be real."""

    def __init__(
        self,
        policy: Policy,
        agents: Iterable[str] = (),
        tools: Iterable[str] = (),
        tasks: Iterable[str] = (),
    ) -> None:
        self.policy, self._gate = policy, BaseGate(None, policy)
        self._gate.know(agents, tools, tasks)
        self._unsure_until: dict[tuple[str, object], float] = {}

    def lacks_calls(self, until: datetime | None) -> None:
        """Other runs may have drawn on the limits until then, or with None at any time."""
        for rule in self.policy.rules:
            if rule.limit and rule.limit.per != "run":
                self._doubt(rule, None, microseconds(until) if until else math.inf)

    def judge(self, call: Call, known: Circumstances) -> Decision:
        """What the rules say, with no limit counted or charged."""
        judged = judge(call, self.policy, _Described(self._gate, call, known))
        _require_certainty(judged, known.lossy)
        return judged

    def decide(self, call: Call, known: Circumstances) -> Decision:
        facts = _Described(self._gate, call, known)
        judged = judge(call, self.policy, facts)
        limited = [rule for rule in judged.rules if rule.limit and not known.resumed]
        try:
            _require_certainty(judged, known.lossy)
            for rule in limited if judged.outcome != "deny" else ():
                _require_values(call, rule, known.lossy)
        except CannotJudge:
            for rule in limited:
                self._doubt(rule, call, facts.now)
            raise
        if known.resumed:
            return judged
        decision, changes = decide(call, self.policy, facts, judged)
        memory: Any = self._gate.log
        for row in facts.apply(memory, changes, set()):
            row.close(memory.state, 0)  # As if it had finished, with a result to give again.
        if decision.outcome != "deny" and decision.repeats is None:
            for rule in limited:
                lacks_run = _is_per_run(rule) and not known.has_all_of_run
                if lacks_run or facts.now < self._unsure_until.get(_total(rule, call), -math.inf):
                    raise CannotJudge(f"Limit {rule.id} may count earlier calls that are not known")
        return decision

    def charge(
        self, call: Call, known: Circumstances, tokens: int | None, cost: Decimal | None
    ) -> None:
        """Charge a model call's reply to its budgets. None is an amount that is not known."""
        facts = _Described(self._gate, call, known)
        judged, due = judge(call, self.policy, facts), []
        for rule in judged.rules:
            if not (rule.limit and rule.limit.of):
                continue
            amount = cost if rule.limit.of == "cost" else tokens
            judged_as = zip(call.agents, judged.evaluations, strict=False)
            agents = [agent for agent, found in judged_as if rule in found.rules]
            try:
                keys = limits.keys_of(call, rule, agents)
            except limits.Uncountable:
                keys = []
            if amount is None or not keys:
                self._doubt(rule, call, facts.now)
            due += [Charge(rule, key, Decimal(amount or 0)) for key in keys]
        memory: Any = self._gate.log
        facts.apply(memory, Changes(tuple(due)), set())

    def _doubt(self, rule: Rule, call: Call | None, now: float) -> None:
        assert rule.limit
        until = now + SECONDS.get(rule.limit.per, math.inf) * 1e6
        total = _total(rule, call)
        self._unsure_until[total] = max(until, self._unsure_until.get(total, until))


def explained(decision: Decision) -> str:
    """Its reason, and what the rules found."""
    return (
        " ".join([f"{decision.reason.rstrip('.')}.", *decision.why])
        if decision.why
        else decision.reason
    )


def _require_certainty(judged: Decision, lossy: bool) -> None:
    denials = [found for found in judged.evaluations if found.outcome == "deny"]
    if denials and all(found.unknown for found in denials):
        raise CannotJudge(denials[0].reason)
    if lossy and denials and all(found.reason == found.error for found in denials):
        raise CannotJudge(f"{denials[0].reason}, but its type may have changed when stored")


def _is_per_run(rule: Rule) -> bool:
    return rule.limit is not None and rule.limit.per == "run"


def _total(rule: Rule, call: Call | None) -> tuple[str, object]:
    return rule.id, call.run.id if call and call.run and _is_per_run(rule) else None


def _require_values(call: Call, rule: Rule, lossy: bool) -> None:
    """Those that a limit adds up, and counts by."""
    assert rule.limit
    if (of := rule.limit.of) and call.action != "model":
        value = _at(call.args, of)
        if isinstance(value, Unknown) or (lossy and isinstance(value, str)):
            why = value.why if isinstance(value, Unknown) else "was stored as text"
            raise CannotJudge(f"Limit {rule.id} adds up `{of}`, which {why}")
    part, _, path = (rule.limit.by or "").partition(".")
    holder = call.args if part == "args" else call.run.sealed_metadata if call.run else {}
    if path and isinstance(value := _at(holder, path), Unknown):
        raise CannotJudge(f"Limit {rule.id} counts by `{rule.limit.by}`, which {value.why}")


def _at(value: Any, path: str) -> Any:
    for step in [path] if isinstance(value, Mapping) and path in value else path.split("."):
        value = value.get(step) if isinstance(value, Mapping) else value
    return value
