"""`@limit`: totals in the signed state, checked and charged under the trail's write lock."""

from __future__ import annotations

import hashlib
import numbers
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from sealtrail.gate.accounts import NO_RUN, PER_RUN
from sealtrail.gate.approvals import AnyState
from sealtrail.gate.call import Call
from sealtrail.gate.decision import Decision
from sealtrail.gate.window import EXACT, Window
from sealtrail.trail import Trail, Transaction

if TYPE_CHECKING:
    from sealtrail.policy import Policy, Rule
    from sealtrail.policy.syntax import Scope

POLICIES = "policy"  # digest -> the index of its record, and its limits
_LIVE = ("policy.live", "digest")
_WINDOWS = "limit.window"
SECONDS = {"hour": 3600, "day": 86400}
_UNNAMED = re.compile("limit-[0-9a-f]{8}")
Definition = dict[str, Any]


@dataclass(frozen=True)
class Usage:
    """How much of a limit is used."""

    policy: str
    limit: Decimal
    used: Decimal
    of: str | None  # The argument that is added up; None counts calls.
    per: str
    run: str | None = None  # For a limit per run: a run under way, or None outside any run.

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "limit": f"{self.limit:f}", "used": f"{self.used:f}"}


class Limits:
    """One policy's limits, and the counters on one trail that they draw on."""

    def __init__(self, policy: Policy | None, prefix: str) -> None:
        self._policy, self._prefix = policy, prefix
        self._counters: dict[str, str] = {}
        self.enrolled = False  # Set once a commit that `enrol` took part in is sealed.

    def enrol(self, trail: Trail, tx: Transaction) -> None:
        """Seal the policy's text if this trail lacks it. The caller appends a record."""
        if self.enrolled or self._policy is None:
            return
        digest = self._policy.digest
        if tx.state.get(POLICIES, digest) is None:
            capture = trail.capture.full(room=8 * len(self._policy.text))  # Escapes take room.
            meta = {"policy_digest": digest}
            draft = trail.draft("policy", self._policy.text, run=None, meta=meta, capture=capture)
            limits = _inherit(self._policy, tx.state)
            tx.state.put(POLICIES, digest, {"index": tx.append(draft), "limits": limits})
        if not self._prefix and tx.state.get(*_LIVE) != digest:
            tx.state.put(*_LIVE, digest)

    def apply(
        self, state: AnyState, now: int, call: Call, decision: Decision, *, charge: bool = False
    ) -> Decision:
        """Refuse the call if it would pass any limit; otherwise charge all of them, if asked."""
        due = []
        for rule in decision.rules:
            if (limit := rule.limit) is None:
                continue
            amount = _amount(call.args, limit.of)
            if amount is None:
                reason = f"Limit {rule.id} adds up `{limit.of}`, which is missing or not a number"
                return decision.refuse("limit", reason, rule)
            run = call.account
            counter = _counter(state, self._prefix, self._key(state, rule), limit.per, run, now)
            if amount > EXACT.subtract(limit.amount, min(counter.used, limit.amount)):
                return decision.refuse(
                    "limit", _passed(rule, call), rule, _left(rule, counter.used)
                )
            due.append((counter, amount))
        for counter, amount in due if charge else ():
            if amount:
                counter.charge(amount)
        return decision

    def _key(self, state: AnyState, rule: Rule) -> str:
        if self._counters:
            return self._counters[rule.id]
        assert self._policy
        sealed = state.get(POLICIES, self._policy.digest)
        limits = sealed["limits"] if sealed else _inherit(self._policy, state)
        counters: dict[str, str] = {each["id"]: each["counter"] for each in limits}
        if sealed and self.enrolled:
            self._counters = counters
        return counters[rule.id]


def _inherit(policy: Policy, state: AnyState) -> list[Definition]:
    """Give each limit the counter that it had in earlier texts, so that no edit refills it."""
    mine = [_define(each.rule, each.scope) for each in policy.clauses if each.rule.limit]
    earlier = list(_definitions(state))
    taken = set()
    for likeness in (_same_name, _same_text, _same_scope):
        for new in mine:
            for old in earlier:
                free = "counter" not in new and old["counter"] not in taken
                alike = (new["of"], new["per"]) == (old["of"], old["per"])
                if free and alike and likeness(new, old):
                    new["counter"] = old["counter"]
                    taken.add(old["counter"])
    for new in mine:
        new.setdefault("counter", _short(policy.digest + new["id"]))
    return mine


def usage(trail: Trail) -> list[Usage]:
    """Each limit of the policy last enforced, and any other that still has something charged."""
    with trail.snapshot() as snapshot:
        state, now = snapshot.state, snapshot.now
        live = state.get(POLICIES, state.get(*_LIVE) or NO_RUN)
        limits = {each["counter"]: each for each in (live["limits"] if live else ())}
        current = set(limits)
        for each in _definitions(state):
            limits.setdefault(each["counter"], each)
        runs = dict(state.items(PER_RUN))
        found = []
        for key, each in limits.items():
            charged = [run for run in runs if key in runs[run]] or [NO_RUN]
            for run in charged:
                used = _counter(state, "", key, each["per"], run, now).used
                if used or key in current:
                    limit, which = Decimal(each["limit"]), None if run == NO_RUN else run
                    found.append(Usage(each["id"], limit, used, each["of"], each["per"], which))
    return found


class _RunTotal:
    def __init__(self, state: Any, table: str, key: str, run: str) -> None:
        self._state, self._table, self._key, self._run = state, table, key, run
        self.used = Decimal(self._totals().get(key, 0))

    def _totals(self) -> dict[str, str]:
        return self._state.get(self._table, self._run) or {}

    def charge(self, amount: Decimal) -> None:
        totals = {**self._totals(), self._key: str(EXACT.add(self.used, amount))}
        self._state.put(self._table, self._run, totals)


def _counter(
    state: AnyState, prefix: str, key: str, per: str, run: str, now: int
) -> Window | _RunTotal:
    if per == "run":
        return _RunTotal(state, prefix + PER_RUN, key, run)
    return Window(state, prefix + _WINDOWS, key, SECONDS[per], now)


def _amount(args: Mapping[str, Any], of: str | None) -> Decimal | None:
    """What a call costs: never less than nothing, and None if that cannot be told."""
    if of is None:
        return Decimal(1)
    if "." in of and of in args and of.partition(".")[0] in args:
        return None  # Either could be the one that the tool reads.
    value: Any = args
    for step in [of] if of in args else of.split("."):
        value = value.get(step) if isinstance(value, Mapping) else getattr(value, step, None)
    if isinstance(value, bool):
        return None
    if isinstance(value, numbers.Integral):
        return Decimal(max(int(value), 0))
    if isinstance(value, float):
        value = Decimal(float.__repr__(value))  # 19.99 as it was written, not as it is stored.
    if not isinstance(value, Decimal) or not value.is_finite():
        return None
    return max(value, Decimal(0))


def _passed(rule: Rule, call: Call) -> str:
    assert rule.limit
    what = f"{rule.limit.amount:f} " + (f"in `{rule.limit.of}`" if rule.limit.of else "calls")
    reason = f"This would pass the limit of {what} per {rule.limit.per}"
    if rule.limit.per == "run" and call.run is None:
        reason += " (calls outside `trail.run` share one total)"
    return f"{rule.reason.rstrip('.')}. {reason}" if rule.reason else reason


def _left(rule: Rule, used: Decimal) -> str:
    assert rule.limit
    return f"{max(EXACT.subtract(rule.limit.amount, used), Decimal(0)):f} left"


def _definitions(state: AnyState) -> Iterator[Definition]:
    """The limits of every policy on the trail, newest first."""
    for _, policy in sorted(state.items(POLICIES), key=lambda item: -item[1]["index"]):
        yield from policy["limits"]


def _define(rule: Rule, scope: Scope) -> Definition:
    assert rule.limit
    return {
        "id": rule.id,
        "named": not _UNNAMED.fullmatch(rule.id),
        "text": _short(rule.condition),
        "scope": _short(repr((sorted(scope.actions), scope.actor, scope.name))),
        "limit": str(rule.limit.amount),
        "of": rule.limit.of,
        "per": rule.limit.per,
    }


def _short(text: str) -> str:
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]


def _same_name(new: Definition, old: Definition) -> bool:
    return bool(new["named"] and old["named"] and new["id"] == old["id"])


def _same_text(new: Definition, old: Definition) -> bool:
    return bool(new["text"] == old["text"])


def _same_scope(new: Definition, old: Definition) -> bool:
    return bool(new["scope"] == old["scope"] and not (new["named"] and old["named"]))
