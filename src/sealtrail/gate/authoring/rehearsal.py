"""The gate's own judging and counting, on calls that are only described."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any, cast

from sealtrail.gate.call import Call
from sealtrail.gate.decision import Decision, judge
from sealtrail.gate.limits import SECONDS, Limits
from sealtrail.gate.unsealed import MemoryState
from sealtrail.policy import Evaluation, Policy, Rule, Unknown, clock
from sealtrail.trail.query import microseconds


class CannotJudge(Exception):
    """The outcome depends on something that is not known."""


class Rehearsal:
    """Decides calls in order, with limits that start empty."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._limits, self._state = Limits(policy, ""), MemoryState()
        self._made: set[tuple[object, bytes]] = set()
        self._unsure_until: dict[tuple[str, object], float] = {}

    def decide(
        self, call: Call, when: datetime | Unknown, *, runs: bool = True, lossy: bool = False
    ) -> Decision:
        """`runs` is False if a person refused it; `lossy`, if its types may have become text."""
        view = _AsOf(self._policy, when)
        decision = judge(cast(Policy, view), call, timezone.utc)
        now = microseconds(when) if isinstance(when, datetime) else 0
        limited = [rule for rule in decision.rules if rule.limit]
        try:
            view.require_certainty(lossy)
            if decision.outcome == "deny":
                return decision
            for rule in limited:
                _require_amount(call.args, rule, lossy)
        except CannotJudge:
            for rule in limited:
                period = SECONDS.get(rule.limit.per if rule.limit else "run", math.inf)
                self._unsure_until[_total(rule, call)] = now + period * 1e6
            raise
        once = None
        if any(rule.once for rule in decision.rules) and not _holds_unknown(call.args):
            once = call.run and call.run.id, call.fingerprint()
            if once in self._made:
                return Decision("allow", "A repeat: it gets the first result", "once")
        charge = runs or decision.outcome != "approve"
        decision = self._limits.apply(self._state, now, call, decision, charge=charge)
        if decision.outcome != "deny":
            if once and charge:
                self._made.add(once)
            for rule in limited:
                if now < self._unsure_until.get(_total(rule, call), -math.inf):
                    raise CannotJudge(f"Limit {rule.id} may count earlier calls that are not known")
        return decision


class _AsOf:
    """A policy as `judge` uses it, with the clock set, that keeps each evaluation."""

    def __init__(self, policy: Policy, when: datetime | Unknown) -> None:
        self._policy, self.reads = policy, policy.reads - {"time"}
        self._time = clock(when) if isinstance(when, datetime) else when
        self._found: list[Evaluation] = []

    def evaluate(self, action: str, actor: str, name: str, context: dict[str, Any]) -> Evaluation:
        found = self._policy.evaluate(action, actor, name, {**context, "time": self._time})
        self._found.append(found)
        return found

    def require_certainty(self, lossy: bool) -> None:
        denials = [found for found in self._found if found.outcome == "deny"]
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
