"""The gate's own `decide`, on calls that are only described."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Call
from sealtrail.gate.counters import SECONDS
from sealtrail.gate.decide import decide, judge
from sealtrail.gate.decision import Decision
from sealtrail.gate.facts import Facts
from sealtrail.gate.once import Fate
from sealtrail.policy import Policy, Rule, Unknown, clock
from sealtrail.trail.query import microseconds


class CannotJudge(Exception):
    """The outcome depends on something that is not known."""


class _Described(Facts):
    when: datetime | Unknown

    def time(self) -> object:
        return clock(self.when) if isinstance(self.when, datetime) else self.when

    def totals_gone(self) -> None:
        return None

    def is_whole(self, index: int) -> bool:
        return True

    def fate_under_once(self) -> Fate | None:
        return None if _holds_unknown(self.call.args) else super().fate_under_once()


class Rehearsal:
    """Decides calls in order, with limits that start empty. The names are known to be real."""

    def __init__(
        self,
        policy: Policy,
        agents: Iterable[str] = (),
        tools: Iterable[str] = (),
        tasks: Iterable[str] = (),
    ) -> None:
        self._policy, self._gate = policy, BaseGate(None, policy)
        self._gate.know(agents, tools, tasks)
        self._unsure_until: dict[tuple[str, object], float] = {}

    def decide(
        self, call: Call, when: datetime | Unknown, *, runs: bool = True, lossy: bool = False
    ) -> Decision:
        """`runs` is False if a person refused it; `lossy`, if its types may have become text."""
        memory: Any = self._gate.log
        facts = _Described(self._gate, call)
        now = memory.now = microseconds(when) if isinstance(when, datetime) else 0
        facts.when, facts.state, facts.now, facts.approves = when, memory.state, now, runs
        judged = judge(call, self._policy, facts)
        limited = [rule for rule in judged.rules if rule.limit]
        try:
            _require_certainty(judged, lossy)
            for rule in limited if judged.outcome != "deny" else ():
                _require_amount(call.args, rule, lossy)
        except CannotJudge:
            for rule in limited:
                period = SECONDS.get(rule.limit.per if rule.limit else "run", math.inf)
                self._unsure_until[_total(rule, call)] = now + period * 1e6
            raise
        decision, changes = decide(call, self._policy, facts, judged)
        for row in facts.apply(memory, changes, set()):
            row.close(memory.state, 0)  # As if it had finished, with a result to give again.
        if decision.outcome != "deny" and decision.repeats is None:
            for rule in limited:
                if now < self._unsure_until.get(_total(rule, call), -math.inf):
                    raise CannotJudge(f"Limit {rule.id} may count earlier calls that are not known")
        return decision


def _require_certainty(judged: Decision, lossy: bool) -> None:
    denials = [found for found in judged.evaluations if found.outcome == "deny"]
    if denials and all(found.unknown for found in denials):
        raise CannotJudge(denials[0].reason)
    if lossy and denials and all(found.reason == found.error for found in denials):
        raise CannotJudge(f"{denials[0].reason}, but its type may have changed when stored")


def _total(rule: Rule, call: Call) -> tuple[str, object]:
    return rule.id, call.run.id if call.run and rule.limit and rule.limit.per == "run" else None


def _require_amount(value: Any, rule: Rule, lossy: bool) -> None:
    if not (rule.limit and (of := rule.limit.of)):
        return
    for step in [of] if isinstance(value, Mapping) and of in value else of.split("."):
        value = value.get(step) if isinstance(value, Mapping) else value
    if isinstance(value, Unknown) or (lossy and isinstance(value, str)):
        why = value.why if isinstance(value, Unknown) else "was stored as text"
        raise CannotJudge(f"Limit {rule.id} adds up `{of}`, which {why}")


def _holds_unknown(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_unknown, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Unknown)
